"""Joins clicks with users, where one user may have most of the clicks. Memory stays the same.

FARO_MEMORY_LIMIT=64MiB faro run -n 4 python skewed_join.py --skew 0.9
"""

import argparse
import resource
from collections.abc import Iterator

import faro
import numpy as np
import polars as pl

BATCH = 1 << 16


def clicks(comm: faro.Communicator, rows: int, users: int, skew: float) -> Iterator[pl.DataFrame]:
    for first in range(0, rows, BATCH)[comm.rank :: comm.size]:
        rng, count = np.random.default_rng(first), min(BATCH, rows - first)
        user = np.where(rng.random(count) < skew, 0, rng.integers(0, users, count))
        yield pl.DataFrame({"user": user, "seconds": rng.integers(0, 100, count)})


def countries(comm: faro.Communicator, users: int) -> Iterator[pl.DataFrame]:
    for first in range(0, users, BATCH)[comm.rank :: comm.size]:
        user = np.arange(first, min(first + BATCH, users))
        yield pl.DataFrame({"user": user, "country": user % 5})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=40_000_000, help="the number of clicks")
parser.add_argument("--skew", type=float, default=0.9, help="the share of the busiest user")
args = parser.parse_args()
users = max(args.rows // 10, 1)

with faro.init() as comm:
    left, right = clicks(comm, args.rows, users, args.skew), countries(comm, users)
    with faro.join_shuffle(comm, left, right, on="user", partitions=64) as pairs:
        sums = (
            pl.DataFrame(some)
            .join(pl.DataFrame(others), on="user")
            .group_by("country")
            .agg(pl.col("seconds").sum(), clicks=pl.len())
            for some, others in pairs
        )
        answer = pl.DataFrame(faro.allgather_table(comm, sums)).group_by("country").sum()
        report = pairs.report()
    peak = comm.allreduce(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, "max")
    if comm.rank == 0:
        print(answer.sort("country").write_csv(), report, sep="\n")
        print(f"\nThe largest resident set of any rank was {peak // 1024} MiB.")
