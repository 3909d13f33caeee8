"""TPC-H 13, customer distribution. A count, an outer join, and then a count of counts."""

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, join, main, shuffle


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    orders = (
        batch.filter(~col("o_comment").str.contains("special.*requests")).select("o_custkey")
        for batch in scan("orders", "o_custkey", "o_comment")
    )
    placed = (
        some.group_by("o_custkey").len("c_count") for some in shuffle(comm, orders, "o_custkey")
    )
    joined = join(comm, scan("customer", "c_custkey"), placed, ("c_custkey", "o_custkey"), "left")
    counts = (some.group_by(col("c_count").fill_null(0)).len("custdist") for some in joined)
    return (
        gather(comm, counts).group_by("c_count").sum().sort("custdist", "c_count", descending=True)
    )


if __name__ == "__main__":
    main(query)
