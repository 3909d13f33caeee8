"""TPC-H 21, suppliers who kept orders waiting.

Every line item is shuffled, and spills if it must. With an order's items in one place, the query's
two self-joins are two counts.
"""

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, main, shuffle


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    saudi = gather(comm, scan("nation", "n_nationkey", "n_name")).filter(n_name="SAUDI ARABIA")
    local = (
        batch.join(saudi, left_on="s_nationkey", right_on="n_nationkey", how="semi")
        for batch in scan("supplier", "s_suppkey", "s_name", "s_nationkey")
    )
    suppliers = gather(comm, local)

    def blamed(items: pl.DataFrame, orders: pl.DataFrame) -> pl.DataFrame:
        several = (col("l_suppkey").min() != col("l_suppkey").max()).over("l_orderkey")
        return (
            items.join(orders, left_on="l_orderkey", right_on="o_orderkey", how="semi")
            .filter(several, "late")
            .filter(~several)
            .join(suppliers, left_on="l_suppkey", right_on="s_suppkey")
            .group_by("s_name")
            .len("numwait")
        )

    items = (
        batch.select("l_orderkey", "l_suppkey", late=col("l_receiptdate") > col("l_commitdate"))
        for batch in scan("lineitem", "l_orderkey", "l_suppkey", "l_receiptdate", "l_commitdate")
    )
    finished = (
        batch.filter(o_orderstatus="F").select("o_orderkey")
        for batch in scan("orders", "o_orderkey", "o_orderstatus")
    )
    counts = map(blamed, shuffle(comm, items, "l_orderkey"), shuffle(comm, finished, "o_orderkey"))
    everyone = gather(comm, counts).group_by("s_name").sum()
    return everyone.sort("numwait", "s_name", descending=[True, False]).head(100)


if __name__ == "__main__":
    main(query)
