"""Compares a query's answer, as CSV on standard input, with DuckDB's from the same files.

faro run -n 2 python q21.py DIRECTORY | python check.py 21 DIRECTORY
"""

import argparse
import csv
import decimal
import math
import sys
from pathlib import Path

import duckdb

TABLES = ["customer", "lineitem", "nation", "orders", "part", "supplier"]

SQL = {
    1: """
        select l_returnflag, l_linestatus,
            sum(l_quantity) as sum_qty,
            sum(l_extendedprice) as sum_base_price,
            sum(l_extendedprice * (1 - l_discount)) as sum_disc_price,
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as sum_charge,
            avg(l_quantity) as avg_qty,
            avg(l_extendedprice) as avg_price,
            avg(l_discount) as avg_disc,
            count(*) as count_order
        from lineitem where l_shipdate <= date '1998-12-01' - interval 90 day
        group by all order by l_returnflag, l_linestatus""",
    4: """
        select o_orderpriority, count(*) as order_count from orders
        where o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'
            and exists (
                from lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate)
        group by all order by o_orderpriority""",
    13: """
        select c_count, count(*) as custdist from (
            select c_custkey, count(o_orderkey) as c_count
            from customer left join orders
                on c_custkey = o_custkey and o_comment not like '%special%requests%'
            group by all)
        group by all order by custdist desc, c_count desc""",
    17: """
        select sum(l_extendedprice) / 7 as avg_yearly
        from lineitem join part on p_partkey = l_partkey
        where p_brand = 'Brand#23' and p_container = 'MED BOX'
            and l_quantity < (
                select 0.2 * avg(l_quantity) from lineitem where l_partkey = p_partkey)""",
    18: """
        select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice,
            sum(l_quantity) as quantity
        from customer join orders on c_custkey = o_custkey join lineitem on o_orderkey = l_orderkey
        where o_orderkey in (
            select l_orderkey from lineitem group by all having sum(l_quantity) > 300)
        group by all order by o_totalprice desc, o_orderdate limit 100""",
    21: """
        select s_name, count(*) as numwait
        from supplier join nation on s_nationkey = n_nationkey
            join lineitem mine on s_suppkey = mine.l_suppkey
            join orders on o_orderkey = mine.l_orderkey
        where n_name = 'SAUDI ARABIA' and o_orderstatus = 'F'
            and mine.l_receiptdate > mine.l_commitdate
            and exists (
                from lineitem other
                where other.l_orderkey = mine.l_orderkey and other.l_suppkey <> mine.l_suppkey)
            and not exists (
                from lineitem other
                where other.l_orderkey = mine.l_orderkey and other.l_suppkey <> mine.l_suppkey
                    and other.l_receiptdate > other.l_commitdate)
        group by all order by numwait desc, s_name limit 100""",
}

Rows = list[tuple[object, ...]]


def expected(query: int, directory: Path) -> Rows:
    """The columns' names, and then the rows."""
    with duckdb.connect(config={"temp_directory": ""}) as database:
        for table in TABLES:
            parts = directory / table
            source = parts / "*.parquet" if parts.is_dir() else directory / f"{table}.parquet"
            database.read_parquet(str(source)).create_view(table)
        answer = database.sql(SQL[query])
        return [tuple(answer.columns), *answer.fetchall()]


def difference(answer: str, wanted: Rows) -> str | None:
    """None if they are equal. The queries add in floating point, and DuckDB in decimals."""

    def equal(text: str, value: object) -> bool:
        if isinstance(value, float | decimal.Decimal):
            return math.isclose(float(text), value, rel_tol=1e-11)
        return text == str(value)

    rows = list(csv.reader(answer.splitlines()))
    for number, (row, other) in enumerate(zip(rows, wanted, strict=False), 1):
        if len(row) != len(other) or not all(map(equal, row, other)):
            return f"line {number} is {row}, but DuckDB has {other}"
    if len(rows) != len(wanted):
        return f"there are {len(rows)} lines, but DuckDB has {len(wanted)}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("query", type=int, choices=SQL)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    if fault := difference(sys.stdin.read(), expected(arguments.query, arguments.directory)):
        sys.exit(fault)
    print("equal to DuckDB's answer")
