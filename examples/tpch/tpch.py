"""What the queries share: reading a rank's rows, moving frames, and printing the answer."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import faro
import polars as pl
import pyarrow.parquet as pq

# Each partition must fit in memory. With more data, use more.
PARTITIONS = 64

Frames = Iterator[pl.DataFrame]
Scan = Callable[..., Frames]


def files(directory: Path, table: str) -> list[Path]:
    """As tpchgen-cli writes them: one file, or with --parts a folder."""
    found = sorted([*directory.glob(f"{table}.parquet"), *directory.glob(f"{table}/*.parquet")])
    return found or sys.exit(f"{directory} has no {table}.parquet; tpchgen-cli makes it")


def read(partition: faro.Partition) -> pl.DataFrame:
    frame = pl.DataFrame(partition)
    partition.release()
    return frame


def gather(comm: faro.Communicator, frames: Frames) -> pl.DataFrame:
    """Every rank's rows."""
    return pl.DataFrame(faro.allgather_table(comm, frames))


def shuffle(comm: faro.Communicator, frames: Frames, by: str) -> Frames:
    """This rank's partitions, one at a time. Each has all the rows of its keys."""
    return map(read, faro.shuffle_table(comm, frames, by, partitions=PARTITIONS))


def join(
    comm: faro.Communicator,
    left: Frames,
    right: Frames,
    on: tuple[str, str],
    how: Literal["inner", "left", "semi"],
) -> Frames:
    """This rank's part of a join, one partition at a time."""
    keys: dict[str, Any] = {"left_on": on[0], "right_on": on[1], "how": how}
    pairs = faro.join_shuffle(comm, left, right, **keys, partitions=PARTITIONS)
    return (read(some).join(read(others), **keys) for some, others in pairs)


def main(query: Callable[[faro.Communicator, Scan], pl.DataFrame]) -> None:
    """Runs a query on every rank. Rank 0 prints its answer as CSV."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("directory", type=Path, help="the tables, as Parquet")
    directory = parser.parse_args().directory

    def scan(table: str, *columns: str) -> Frames:
        """This rank's share of the table's row groups, one at a time."""
        parts = map(pq.ParquetFile, files(directory, table))
        groups = [(part, group) for part in parts for group in range(part.num_row_groups)]
        for part, group in groups[comm.rank :: comm.size]:
            batch = pl.DataFrame(part.read_row_group(group, columns))
            yield batch.cast({pl.selectors.decimal(): pl.Float64})

    with faro.init() as comm:
        answer = query(comm, scan)
        if comm.rank == 0:
            print(answer.write_csv(), end="")
