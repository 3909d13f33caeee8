"""TPC-H 13, customer distribution. An outer join, and then a count of counts."""

import faro
import polars as pl
from polars import col
from tpch import PARTITIONS, Scan, frames, main


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    customers = scan("customer", "c_custkey")
    orders = (
        batch.filter(~col("o_comment").str.contains("special.*requests")).select("o_custkey")
        for batch in scan("orders", "o_custkey", "o_comment")
    )
    with (
        faro.shuffle_table(comm, customers, by="c_custkey", partitions=PARTITIONS) as left,
        faro.shuffle_table(comm, orders, by="o_custkey", partitions=PARTITIONS) as right,
    ):
        counts = (
            some.join(
                theirs.group_by("o_custkey").len("c_count"),
                left_on="c_custkey",
                right_on="o_custkey",
                how="left",
            )
            .group_by(col("c_count").fill_null(0))
            .len("custdist")
            for some, theirs in zip(frames(left), frames(right), strict=True)
        )
        everyone = pl.DataFrame(faro.allgather_table(comm, counts))
    return everyone.group_by("c_count").sum().sort("custdist", "c_count", descending=True)


if __name__ == "__main__":
    main(query)
