"""TPC-H 17, small-quantity revenue. Every rank gets the few parts, and filters before shuffling."""

import faro
import polars as pl
from polars import col
from tpch import Scan, gather, main


def query(comm: faro.Communicator, scan: Scan) -> pl.DataFrame:
    wanted = (
        batch.filter(p_brand="Brand#23", p_container="MED BOX").select("p_partkey")
        for batch in scan("part", "p_partkey", "p_brand", "p_container")
    )
    parts = gather(comm, wanted)
    items = (
        batch.join(parts, left_on="l_partkey", right_on="p_partkey", how="semi")
        for batch in scan("lineitem", "l_partkey", "l_quantity", "l_extendedprice")
    )
    mine = pl.DataFrame(faro.shuffle_table(comm, items, by="l_partkey"))
    small = mine.filter(col("l_quantity") < 0.2 * col("l_quantity").mean().over("l_partkey"))
    revenue = comm.allreduce(float(small["l_extendedprice"].sum()))
    return pl.DataFrame({"avg_yearly": [revenue / 7]})


if __name__ == "__main__":
    main(query)
