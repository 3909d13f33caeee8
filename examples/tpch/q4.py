"""TPC-H 4, order priority. A semi-join of two large tables."""

from datetime import date

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, join, main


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
    joined = join(comm, orders, late, ("o_orderkey", "l_orderkey"), "semi")
    counts = (some.group_by("o_orderpriority").len("order_count") for some in joined)
    return gather(comm, counts).group_by("o_orderpriority").sum().sort("o_orderpriority")


if __name__ == "__main__":
    main(query)
