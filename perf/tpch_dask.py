"""The TPC-H examples' queries in plain Dask DataFrame: python tpch_dask.py QUERY DIRECTORY

Each has the same plan as its example. Prints the answer as CSV, and then a line with the seconds
that the query took on a cluster that was already up. With DASK_FARO__ENABLED=True, faro does its
shuffles.
"""

import sys
import time
from datetime import date
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import distributed
import pandas as pd
import pyarrow as pa


def read(table: str, *columns: str) -> Any:
    parts = Path(sys.argv[2], table)
    frame = dd.read_parquet(
        parts if parts.is_dir() else parts.with_suffix(".parquet"),
        columns=list(columns),
        # Or each date and decimal could become a Python object.
        dtype_backend="pyarrow",
        # pandas cannot compute on string views.
        arrow_to_pandas={"types_mapper": {pa.string_view(): pd.StringDtype("pyarrow")}.get},
    )
    kinds = {name: str(dtype) for name, dtype in frame.dtypes.items()}
    decimals = [name for name in columns if kinds[name].startswith("decimal")]
    integers = [name for name in columns if kinds[name].startswith("int")]
    # pandas computes fastest on NumPy's numbers, but would get there through Python's decimals.
    return frame.astype(dict.fromkeys(decimals, "float64[pyarrow]")).map_partitions(
        pd.DataFrame.astype, dict.fromkeys(decimals, "float64") | dict.fromkeys(integers, "int64")
    )


def q1() -> Any:
    keys = ["l_returnflag", "l_linestatus"]
    numbers = ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]
    items = read("lineitem", *keys, *numbers, "l_shipdate")
    items = items[items.l_shipdate <= date(1998, 9, 2)]
    discounted = items.l_extendedprice * (1 - items.l_discount)
    items = items.assign(discounted=discounted, charge=discounted * (1 + items.l_tax))
    sums = items.groupby(keys).agg(
        sum_qty=("l_quantity", "sum"),
        sum_base_price=("l_extendedprice", "sum"),
        sum_disc_price=("discounted", "sum"),
        sum_charge=("charge", "sum"),
        avg_qty=("l_quantity", "mean"),
        avg_price=("l_extendedprice", "mean"),
        avg_disc=("l_discount", "mean"),
        count_order=("l_quantity", "count"),
    )
    return sums.compute().sort_index().reset_index()


def q4() -> Any:
    orders = read("orders", "o_orderkey", "o_orderdate", "o_orderpriority")
    first, last = date(1993, 7, 1), date(1993, 10, 1)
    orders = orders[(orders.o_orderdate >= first) & (orders.o_orderdate < last)]
    items = read("lineitem", "l_orderkey", "l_commitdate", "l_receiptdate")
    late = items[items.l_commitdate < items.l_receiptdate][["l_orderkey"]]
    late = late.map_partitions(pd.DataFrame.drop_duplicates)
    found = orders.merge(late, left_on="o_orderkey", right_on="l_orderkey", how="leftsemi")
    counts = found.groupby("o_orderpriority").size().compute()
    return counts.sort_index().reset_index(name="order_count")


def q13() -> Any:
    orders = read("orders", "o_custkey", "o_comment")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    each = orders.groupby("o_custkey").size().to_frame("c_count").reset_index()
    customers = read("customer", "c_custkey")
    joined = customers.merge(each, left_on="c_custkey", right_on="o_custkey", how="left")
    counts = joined.c_count.fillna(0).astype("float64").value_counts(split_out=1).compute()
    counts = counts.rename_axis("c_count").reset_index(name="custdist").astype("int64")
    return counts.sort_values(["custdist", "c_count"], ascending=False)


def q17() -> Any:
    parts = read("part", "p_partkey", "p_brand", "p_container")
    parts = parts[(parts.p_brand == "Brand#23") & (parts.p_container == "MED BOX")]
    items = read("lineitem", "l_partkey", "l_quantity", "l_extendedprice")
    items = items.merge(parts[["p_partkey"]].compute(), left_on="l_partkey", right_on="p_partkey")
    mine = items.compute()
    small = mine.l_quantity < 0.2 * mine.groupby("l_partkey").l_quantity.transform("mean")
    return pd.DataFrame({"avg_yearly": [mine.l_extendedprice[small].sum() / 7]})


def q18() -> Any:
    items = read("lineitem", "l_orderkey", "l_quantity")
    sums = items.groupby("l_orderkey").l_quantity.sum(split_out=True)
    large = sums[sums > 300].compute().reset_index(name="quantity")
    orders = read("orders", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
    orders = orders.merge(large, left_on="o_orderkey", right_on="l_orderkey").compute()
    named = read("customer", "c_name", "c_custkey")
    named = named.merge(orders, left_on="c_custkey", right_on="o_custkey").compute()
    named = named.sort_values(["o_totalprice", "o_orderdate"], ascending=[False, True])
    return named.drop(columns=["o_custkey", "l_orderkey"]).head(100)


def q21() -> Any:
    def several(items: pd.DataFrame) -> Any:
        suppliers = items.groupby("l_orderkey").l_suppkey
        return suppliers.transform("min") != suppliers.transform("max")

    def blamed(items: pd.DataFrame) -> Any:
        items = items[several(items) & items.late]
        return items[~several(items)][["l_suppkey"]]

    nations = read("nation", "n_nationkey", "n_name").compute()
    saudi = nations[nations.n_name == "SAUDI ARABIA"]
    suppliers = read("supplier", "s_suppkey", "s_name", "s_nationkey")
    suppliers = suppliers.merge(saudi, left_on="s_nationkey", right_on="n_nationkey").compute()
    items = read("lineitem", "l_orderkey", "l_suppkey", "l_receiptdate", "l_commitdate")
    items = items.assign(late=items.l_receiptdate > items.l_commitdate)
    orders = read("orders", "o_orderkey", "o_orderstatus")
    finished = orders[orders.o_orderstatus == "F"][["o_orderkey"]]
    joined = items[["l_orderkey", "l_suppkey", "late"]].merge(
        finished, left_on="l_orderkey", right_on="o_orderkey", broadcast=False, npartitions=64
    )
    found = joined.map_partitions(blamed).merge(
        suppliers, left_on="l_suppkey", right_on="s_suppkey"
    )
    counts = found.groupby("s_name").size().compute().reset_index(name="numwait")
    return counts.sort_values(["numwait", "s_name"], ascending=[False, True]).head(100)


QUERIES = {1: q1, 4: q4, 13: q13, 17: q17, 18: q18, 21: q21}

if __name__ == "__main__":
    workers = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": "ERROR"}
    with distributed.Client(**workers, host="127.0.0.1", dashboard_address=None) as client:
        client.run(lambda: dd.__name__)
        start = time.perf_counter()
        answer = QUERIES[int(sys.argv[1])]()
        print(f"{answer.to_csv(index=False)}{time.perf_counter() - start}")
