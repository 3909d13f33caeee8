"""Small tables for the tests of schemas. Their column "p" sends every row to partition 0."""

import numpy as np
import pyarrow as pa
from tables import NESTINGS, shuffle

LISTS = NESTINGS[:5]


def table_of(column, **field):
    schema = pa.schema([("p", pa.int64()), pa.field("c", column.type, **field)])
    return pa.table([np.zeros(len(column), int), column], schema)


def one(type, value, **field):
    return table_of(pa.array([value], type), **field)


def together(inputs, **options):
    return shuffle(inputs, partition_column="p", partitions=1, **options)[0]


def wide(columns):
    """Many cases in one shuffle, as its columns."""
    named = {f"c{number}": column for number, column in enumerate(columns)}
    return pa.table({"p": np.zeros(len(columns[0]), int), **named})


def values_of(tables):
    return {
        name: [value for table in tables for value in table[name].to_pylist()]
        for name in tables[0].column_names
    }


def words(index, values=None, **options):
    return pa.dictionary(index, values or pa.string(), **options)
