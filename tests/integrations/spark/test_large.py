"""The sizes at which other accelerated shuffles have crashed. They need 6 GB of disk."""

import contextlib
import os
import threading
from pathlib import Path

import pytest
from spark_cluster import session, statistics, with_faro
from workloads import QUICK_START, jobs

pytestmark = [
    pytest.mark.skipif(not os.environ.get("SPARK_LARGE"), reason="slow; set SPARK_LARGE=1"),
    pytest.mark.timeout(3600),
]
MIB = 2**20
# Mappers, records for each, and bytes in each: 3.6 GB and 2.3 GB.
MANY, HUGE = (448, 2000, 4000), (1, 22_000, 100 * 1024)
SETTINGS = {
    "spark.locality.wait": "0",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    # With the heap all there from the start, any growth is native memory.
    "spark.executor.extraJavaOptions": f"-Xms1g -XX:+AlwaysPreTouch {QUICK_START}",
}
# faro's buffers, UCX's pools, and the JVM's compiled code.
ALLOWANCE = 160 * MIB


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


def total(digests):
    return [
        sum(map(int, column)) for column in zip(*(one.split(":") for one in digests), strict=True)
    ]


@pytest.fixture(scope="module")
def expected(folder):
    with session({}, "local[2]") as spark:
        return {size: total(jobs(spark).unshuffled(spark._jsc, *size)) for size in [MANY, HUGE]}


@pytest.fixture(scope="module", params=["shm", "tcp", "ucx"])
def path(request):
    return request.param


@pytest.fixture(scope="module")
def spark(expected, path):
    with session(SETTINGS | with_faro(path)) as spark:
        jobs(spark).checkedSort(spark._jsc, 4, 1000, 4000, 4)
        yield spark


def test_one_block_past_2_gib(spark, folder, expected, path):
    before = statistics(spark)
    with flat_memory(folder):
        digests = jobs(spark).oneBlock(spark._jsc, *HUGE[1:])
    print(after := statistics(spark))
    assert [total([one]) for one in digests] == 2 * [expected[HUGE]]
    assert after["fetched_blocks"] == before["fetched_blocks"] + 1
    assert after[f"{path}_bytes"] > before[f"{path}_bytes"] + 2**31


def test_448_mappers_and_224_reducers(spark, folder, expected, path):
    before = statistics(spark)
    with flat_memory(folder):
        digests = jobs(spark).checkedSort(spark._jsc, *MANY, 224)
    print(after := statistics(spark))
    assert total(digests) == expected[MANY]
    assert after[f"{path}_bytes"] > before[f"{path}_bytes"] + 10**9
