"""TPC-H 18, large-volume customers. A group for each order, of which a few are kept and joined."""

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, main, shuffle


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    sums = (
        batch.group_by("l_orderkey").sum() for batch in scan("lineitem", "l_orderkey", "l_quantity")
    )
    totals = (some.group_by("l_orderkey").sum() for some in shuffle(comm, sums, "l_orderkey"))
    large = gather(comm, (some.filter(col("l_quantity") > 300) for some in totals))
    matches = (
        batch.join(large, left_on="o_orderkey", right_on="l_orderkey")
        for batch in scan("orders", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
    )
    orders = gather(comm, matches)
    named = (
        batch.join(orders, left_on="c_custkey", right_on="o_custkey")
        for batch in scan("customer", "c_name", "c_custkey")
    )
    everyone = gather(comm, named).rename({"l_quantity": "quantity"})
    return everyone.sort("o_totalprice", "o_orderdate", descending=[True, False]).head(100)


if __name__ == "__main__":
    main(query)
