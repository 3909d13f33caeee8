"""Times sorts and joins of the table of table_shuffle.py, on two cores.

    faro run -n 2 python planned_shuffles.py range|sort|join|twice|skewed
    python planned_shuffles.py polars-sort|dask-sort

The table is in memory before the clock starts, and the clock stops when every output partition
has been read. A join's two sides have half of the rows each. Prints three runs' seconds, as JSON.
"""

import argparse
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from table_shuffle import Report, columns, sum_of_rows, three_runs

PARTITIONS = 64


def polars_sort(rows: int) -> Report:
    import polars as pl

    frame = pl.DataFrame(columns(0, rows))
    return three_runs(lambda: int(frame.sort("key")["row"].sum()), sum_of_rows(rows))


def dask_sort(rows: int) -> Report:
    import dask.dataframe as dd
    import distributed
    import pandas as pd

    workers = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": "ERROR"}
    with distributed.Client(**workers, host="127.0.0.1", dashboard_address=None):
        step = rows // 16
        frame = dd.from_map(lambda at: pd.DataFrame(columns(at, step)), range(0, rows, step))
        frame = frame.persist()
        distributed.wait(frame)

        def run() -> int:
            sums = frame.sort_values("key").map_partitions(
                lambda part: pd.Series([part["row"].sum()]), meta=(None, "int64")
            )
            return int(sums.sum().compute())

        return three_runs(run, sum_of_rows(rows))


def with_faro(case: str, rows: int) -> Report | None:
    os.environ["POLARS_MAX_THREADS"] = "1"
    import faro
    import polars as pl
    import pyarrow as pa

    with faro.init() as comm:
        share = rows // comm.size
        data = columns(comm.rank * share, share)
        if case == "skewed":
            data["key"][: share // 2][data["x"][: share // 2] < 0.9] = 7
        table = pa.table(data)
        sides = table.slice(0, share // 2), table.slice(share // 2)

        def total(partitions: Iterable[Any]) -> int:
            if case == "sort":
                return sum(int(pl.DataFrame(part).sort("key")["row"].sum()) for part in partitions)
            batches = (batch for part in partitions for batch in pa.table(part).to_batches())
            return sum(int(np.sum(batch["row"].to_numpy())) for batch in batches)

        def run() -> int:
            if case in ("range", "sort"):
                results = [faro.range_shuffle(comm, table, "key", partitions=PARTITIONS)]
            elif case == "twice":
                results = [
                    faro.shuffle_table(comm, side, "key", partitions=PARTITIONS) for side in sides
                ]
            else:
                pairs = faro.join_shuffle(comm, *sides, on="key", partitions=PARTITIONS)
                results = [pairs.left, pairs.right]
            mine = sum(map(total, results))
            for result in results:
                result.close()
            return int(comm.allreduce(mine))

        report = three_runs(run, sum_of_rows(rows))
        return report if comm.rank == 0 else None


if __name__ == "__main__":
    alone = {"polars-sort": polars_sort, "dask-sort": dask_sort}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=["range", "sort", "join", "twice", "skewed", *alone])
    parser.add_argument("--rows", type=int, default=1 << 25)
    args = parser.parse_args()
    result = alone[args.case](args.rows) if args.case in alone else with_faro(args.case, args.rows)
    if result is not None:
        print(json.dumps(result))
