"""Hash-shuffles one in-memory table on two workers, as each engine does it.

    python table_shuffle.py dask|spark
    mpirun -np 2 python table_shuffle.py mpi4py
    faro run -n 2 python table_shuffle.py faro|disk

The table has four 8-byte columns and is in memory before the clock starts. The clock stops when
every output partition has been read. Prints the seconds of three runs, as JSON.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

ROW_BYTES = 32
Report = dict[str, Any]


def columns(first: int, rows: int) -> dict[str, npt.NDArray[Any]]:
    rng = np.random.default_rng(first)
    return {
        "key": rng.integers(0, 1 << 40, rows),
        "row": np.arange(first, first + rows),
        "x": rng.random(rows),
        "y": rng.random(rows),
    }


def three_runs(run: Callable[[], int], expected: int) -> Report:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        total = run()
        times.append(time.perf_counter() - start)
        if total != expected:
            sys.exit("rows were lost or repeated")
    return {"seconds": times}


def sum_of_rows(rows: int) -> int:
    return rows * (rows - 1) // 2


def with_dask(args: argparse.Namespace) -> Report | None:
    import dask.dataframe as dd
    import distributed
    import pandas as pd

    workers = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": "ERROR"}
    with distributed.Client(**workers, host="127.0.0.1", dashboard_address=None):
        step = args.rows // 16
        starts = range(0, args.rows, step)
        frame = dd.from_map(lambda at: pd.DataFrame(columns(at, step)), starts).persist()
        distributed.wait(frame)

        def run() -> int:
            shuffled = frame.shuffle(
                "key", npartitions=args.partitions, shuffle_method="p2p", ignore_index=True
            )
            sums = shuffled.map_partitions(
                lambda part: pd.Series([part["row"].sum()]), meta=(None, "int64")
            )
            return int(sums.sum().compute())

        return three_runs(run, sum_of_rows(args.rows))


def with_spark(args: argparse.Namespace) -> Report | None:
    from pyspark.sql import SparkSession
    from pyspark.sql import functions as f

    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.memory", "8g")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    frame = spark.range(args.rows, numPartitions=16).select(
        (f.rand(1) * (1 << 40)).cast("long").alias("key"),
        f.col("id").alias("row"),
        f.rand(2).alias("x"),
        f.rand(3).alias("y"),
    )
    frame.cache().count()
    sums = [f.sum("row"), f.max("key"), f.max("x"), f.max("y")]

    def run() -> int:
        return int(frame.repartition(args.partitions, "key").agg(*sums).first()[0])

    return three_runs(run, sum_of_rows(args.rows))


def with_mpi4py(args: argparse.Namespace) -> Report | None:
    from mpi4py import MPI

    world, partitions = MPI.COMM_WORLD, args.partitions
    table = columns(world.rank * (args.rows // world.size), args.rows // world.size)

    def partition_of(keys: npt.NDArray[Any]) -> npt.NDArray[np.uint16]:
        hashes = (keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)
        return (hashes % np.uint64(partitions)).astype(np.uint16)

    def run() -> int:
        part = partition_of(table["key"])
        order = np.argsort(part, kind="stable")
        owner = np.arange(partitions) * world.size // partitions
        send = np.bincount(owner, np.bincount(part, minlength=partitions), world.size).astype(int)
        receive = np.array(world.alltoall(send.tolist()))
        result = {name: np.empty(receive.sum(), column.dtype) for name, column in table.items()}
        for name, column in table.items():
            world.Alltoallv([column[order], send], [result[name], receive])
        order = np.argsort(partition_of(result["key"]), kind="stable")
        grouped = {name: column[order] for name, column in result.items()}
        return int(world.allreduce(int(grouped["row"].sum())))

    world.Barrier()
    report = three_runs(run, sum_of_rows(args.rows))
    return report if world.rank == 0 else None


def with_faro(args: argparse.Namespace) -> Report | None:
    import faro
    import pyarrow as pa
    import pyarrow.compute as pc

    comm = faro.init()
    table = pa.table(columns(comm.rank * (args.rows // comm.size), args.rows // comm.size))
    if args.string_keys:
        table = table.set_column(0, "key", table["key"].cast(pa.string()))
    terms = {"partitions": args.partitions, "memory_limit": args.limit, "spill_dir": args.directory}
    numbers: dict[str, int] = {}

    def run() -> int:
        total = 0
        with faro.shuffle_table(comm, table, by=["key"], **terms) as result:
            for partition in result:
                total += pc.sum(pa.table(partition)["row"], min_count=0).as_py()
                partition.release()
            numbers.update(result.statistics())
        return int(comm.allreduce(total))

    if args.free_first:
        # A hypervisor takes free memory back after a few seconds, and is slow to return it.
        memory = np.ones(2 * table.nbytes, np.uint8)
        comm.barrier()
        del memory
    comm.barrier()
    report = three_runs(run, sum_of_rows(args.rows))
    report["spilled_bytes"] = int(comm.allreduce(numbers.get("spilled_bytes", 0)))
    return report if comm.rank == 0 else None


def with_disk(args: argparse.Namespace) -> Report | None:
    """No shuffle: each rank writes its share of the bytes to a file, and reads them back."""
    import faro

    comm = faro.init()
    block = np.random.default_rng(0).integers(0, 256, 4 << 20, np.uint8).data
    share = args.rows * ROW_BYTES // comm.size

    def run() -> int:
        with tempfile.TemporaryFile(buffering=0, dir=args.directory) as file:
            while file.tell() < share:
                file.write(block[: share - file.tell()])
            file.seek(0)
            total = sum(iter(lambda: file.readinto(block), 0))
        return int(comm.allreduce(total))

    comm.barrier()
    report = three_runs(run, share * comm.size)
    return report if comm.rank == 0 else None


ENGINES = {
    "dask": with_dask,
    "spark": with_spark,
    "mpi4py": with_mpi4py,
    "faro": with_faro,
    "disk": with_disk,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("--rows", type=int, default=1 << 25, help="in all; a multiple of 16")
    parser.add_argument("--partitions", type=int, default=64)
    parser.add_argument("--string-keys", action="store_true", help="faro: the keys as decimal text")
    parser.add_argument("--free-first", action="store_true", help="faro: use and free memory first")
    parser.add_argument("--limit", help="faro: each rank's memory limit")
    parser.add_argument("--directory", help="faro and disk: where to write")
    arguments = parser.parse_args()
    if outcome := ENGINES[arguments.engine](arguments):
        print(json.dumps(outcome))
