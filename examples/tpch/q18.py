"""TPC-H 18, large-volume customers. A group for each order, of which a few are kept and joined."""

import faro
import polars as pl
from polars import col
from tpch import PARTITIONS, Scan, frames, main


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    sums = (
        batch.group_by("l_orderkey").sum() for batch in scan("lineitem", "l_orderkey", "l_quantity")
    )
    with faro.shuffle_table(comm, sums, by="l_orderkey", partitions=PARTITIONS) as shuffled:
        kept = (
            some.group_by("l_orderkey").sum().filter(col("l_quantity") > 300)
            for some in frames(shuffled)
        )
        large = pl.DataFrame(faro.allgather_table(comm, kept))

    matches = (
        batch.join(large, left_on="o_orderkey", right_on="l_orderkey")
        for batch in scan("orders", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
    )
    orders = pl.DataFrame(faro.allgather_table(comm, matches))
    named = (
        batch.join(orders, left_on="c_custkey", right_on="o_custkey")
        for batch in scan("customer", "c_name", "c_custkey")
    )
    everyone = pl.DataFrame(faro.allgather_table(comm, named)).rename({"l_quantity": "quantity"})
    return everyone.sort("o_totalprice", "o_orderdate", descending=[True, False]).head(100)


if __name__ == "__main__":
    main(query)
