"""TPC-H 4, order priority. A semi-join of two large tables: both are shuffled by the key."""

from datetime import date

import faro
import polars as pl
from polars import col
from tpch import PARTITIONS, Scan, frames, main


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    in_quarter = col("o_orderdate").is_between(date(1993, 7, 1), date(1993, 10, 1), closed="left")
    orders = (
        batch.filter(in_quarter).drop("o_orderdate")
        for batch in scan("orders", "o_orderkey", "o_orderdate", "o_orderpriority")
    )
    late = (
        batch.filter(col("l_commitdate") < col("l_receiptdate")).select("l_orderkey").unique()
        for batch in scan("lineitem", "l_orderkey", "l_commitdate", "l_receiptdate")
    )
    with (
        faro.shuffle_table(comm, orders, by="o_orderkey", partitions=PARTITIONS) as left,
        faro.shuffle_table(comm, late, by="l_orderkey", partitions=PARTITIONS) as right,
    ):
        counts = (
            some.join(items, left_on="o_orderkey", right_on="l_orderkey", how="semi")
            .group_by("o_orderpriority")
            .len("order_count")
            for some, items in zip(frames(left), frames(right), strict=True)
        )
        everyone = pl.DataFrame(faro.allgather_table(comm, counts))
    return everyone.group_by("o_orderpriority").sum().sort("o_orderpriority")


if __name__ == "__main__":
    main(query)
