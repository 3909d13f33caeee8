"""TPC-H 1, pricing summary. With so few groups, each batch is summed and the sums are gathered."""

from datetime import date

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, main


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    keys = ["l_returnflag", "l_linestatus"]
    numbers = ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]
    discounted = col("l_extendedprice") * (1 - col("l_discount"))
    sums = (
        batch.filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by(keys)
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=discounted.sum(),
            sum_charge=(discounted * (1 + col("l_tax"))).sum(),
            discount=col("l_discount").sum(),
            count=pl.len().cast(pl.Int64),
        )
        for batch in scan("lineitem", *keys, *numbers, "l_shipdate")
    )
    total = gather(comm, sums).group_by(keys).sum()
    return total.sort(keys).select(
        pl.exclude("discount", "count"),
        avg_qty=col("sum_qty") / col("count"),
        avg_price=col("sum_base_price") / col("count"),
        avg_disc=col("discount") / col("count"),
        count_order="count",
    )


if __name__ == "__main__":
    main(query)
