"""The sizes at which other accelerated shuffles have crashed. They need 12 GB of disk."""

import contextlib
import os
import threading
from pathlib import Path

import pytest
from spark_cluster import session, statistics, with_faro
from workloads import jobs

pytestmark = [
    pytest.mark.skipif(not os.environ.get("SPARK_LARGE"), reason="slow; set SPARK_LARGE=1"),
    pytest.mark.timeout(3600),
]
MIB = 2**20
SETTINGS = {
    "spark.locality.wait": "0",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    # With the heap all there from the start, any growth is native memory.
    "spark.executor.extraJavaOptions": "-Xms1g -XX:+AlwaysPreTouch -XX:+UseSerialGC",
}
# faro's buffers, UCX's pools, and the JVM's compiled code.
ALLOWANCE = 256 * MIB


def executors(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").resolve().is_relative_to(folder):
                found.append(process)
    return found


def resident(process):
    lines = (process / "status").read_text().splitlines()
    return sum(
        int(line.split()[1]) << 10 for line in lines if line.startswith(("RssAnon", "RssSh"))
    )


@contextlib.contextmanager
def flat_memory(folder):
    peaks = {process: resident(process) for process in executors(folder)}
    start, done = dict(peaks), threading.Event()

    def watch():
        while not done.wait(0.1):
            peaks.update({process: max(peak, resident(process)) for process, peak in peaks.items()})

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    growth = [peaks[process] - start[process] for process in start]
    print("each executor's memory grew by at most, in MiB:", [one // MIB for one in growth])
    assert len(growth) == 2 and max(growth) < ALLOWANCE


@pytest.fixture(scope="module")
def sorted_by_stock(folder):
    with session(SETTINGS, "local[2]") as spark:
        return list(jobs(spark).teraSort(spark._jsc, 448, 90_000, 224))


@pytest.mark.parametrize("path", ["shm", "tcp", "ucx"])
def test_448_mappers_and_224_reducers_sort_4_gb(folder, sorted_by_stock, path):
    with session(SETTINGS | with_faro(path)) as spark:
        jobs(spark).teraSort(spark._jsc, 8, 90_000, 224)
        with flat_memory(folder):
            assert list(jobs(spark).teraSort(spark._jsc, 448, 90_000, 224)) == sorted_by_stock
        print(numbers := statistics(spark))
    assert numbers[f"{path}_bytes"] > 1.5e9


@pytest.mark.parametrize("path", ["shm", "tcp", "ucx"])
def test_one_block_past_2_gib(folder, path):
    with session(SETTINGS | with_faro(path)) as spark:
        expected = list(jobs(spark).oneBlockUnshuffled(spark._jsc, 2200))
        with flat_memory(folder):
            assert list(jobs(spark).oneBlock(spark._jsc, 2200, 2)) == 2 * expected
        print(numbers := statistics(spark))
    assert numbers["fetched_blocks"] == 1 and numbers[f"{path}_bytes"] > 2200 * MIB
