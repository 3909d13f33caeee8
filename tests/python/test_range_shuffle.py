"""Partitions are in order and even. The oracle is Python's own comparison of the values."""

import datetime
import decimal
import functools
import itertools
import math

import duckdb
import faro
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from harness import run_threads
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import LEAVES, fields, nest, random_array, read


def in_ranges(inputs, by, reader=read, **options):
    def body(comm):
        with faro.range_shuffle(comm, inputs[comm.rank], by, **options) as result:
            return {partition.id: reader(partition) for partition in result}

    found = {id: table for rank in run_threads(len(inputs), body) for id, table in rank.items()}
    return [found[id] for id in range(len(found))]


def comparable(value):
    """Inside a list or struct, null is above every value."""
    if value is None:
        return (2,)
    if isinstance(value, pa.MonthDayNano):
        return (0, (value.months * 30 + value.days) * 86_400 * 10**9 + value.nanoseconds)
    if isinstance(value, dict | list):
        return (0, [*map(comparable, value.values() if isinstance(value, dict) else value)])
    return (1,) if isinstance(value, float) and math.isnan(value) else (0, value)


def assert_ordered(parts, by, descending, nulls_last, *, strictly=False):
    def compare(one, other):
        for a, b, down, last in zip(one, other, descending, nulls_last, strict=True):
            if (a is None) != (b is None):
                return 1 if (a is None) == last else -1
            if (a := comparable(a)) != (b := comparable(b)):
                return 1 if (a > b) != down else -1
        return 0

    key = functools.cmp_to_key(compare)
    keys = [[*zip(*(part[name].to_pylist() for name in by), strict=True)] for part in parts]
    for before, after in itertools.pairwise(filter(None, keys)):
        assert compare(max(before, key=key), min(after, key=key)) <= (-1 if strictly else 0)


NESTINGS = [
    pa.list_,
    pa.large_list_view,
    lambda item: pa.list_(item, 2),
    lambda item: pa.struct(fields([item, pa.string()])),
    lambda item: pa.run_end_encoded(pa.int16(), item),
    lambda item: pa.dictionary(pa.int8(), item),
]
key_types = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(nest, st.sampled_from(NESTINGS), inner),
    max_leaves=2,
)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(key_types, st.booleans(), st.booleans()), min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([None, "64KiB"]),
    st.integers(0, 2**32),
)
def test_every_key_type_in_every_order(keys, keep_ties, limit, seed):
    rng = np.random.default_rng(seed)
    types, descending, nulls_last = zip(*keys, strict=True)
    by = [f"k{number}" for number in range(len(keys))]
    inputs = [
        pa.table(
            [*(random_array(type, 60, rng) for type in types), np.arange(60) + 60 * rank],
            [*by, "row"],
        )
        for rank in range(2)
    ]
    options = {"descending": descending, "nulls_last": nulls_last, "keep_ties": keep_ties}
    parts = in_ranges(inputs, by, partitions=30, memory_limit=limit, **options)
    assert sorted(row for part in parts for row in part["row"].to_pylist()) == list(range(120))
    assert_ordered(parts, by, descending, nulls_last, strictly=keep_ties)
    assert keep_ties or {part.num_rows for part in parts} == {4}


def decimals(type, *texts):
    return pa.array(map(decimal.Decimal, texts), type)


NAN, BIG = float("nan"), 2**63
CLOSE_VALUES = {
    "floats": [pa.array([NAN, -NAN, math.inf, -math.inf, 0.0, -0.0, 5e-324, -5e-324, None, 1.0])],
    "signed": [pa.array([BIG - 1, BIG - 2, -BIG, 1 - BIG, 2**53, 2**53 + 1, -(2**53) - 1, None])],
    "unsigned": [pa.array([2 * BIG - 1, 2 * BIG - 2, BIG, BIG + 1, 0, None], pa.uint64())],
    "wide": [
        decimals(
            pa.decimal256(76, 0),
            *(s * (10**n + d) for s in (1, -1) for n in (19, 70) for d in (0, 1)),
        )
    ],
    "bytes": [
        pa.array([b"", b"\0", b"\0\0", b"\0\1", b"\1", b"\xff" * 8, b"\xff" * 9, b"\0" * 9, None])
    ],
    "widths": [pa.array([-128, 5, 127], pa.int8()), pa.array([-129, 4, 5, 6, BIG - 1])],
    "scales": [
        decimals(pa.decimal128(5, 1), "1.5", "-1.5", "1000"),
        decimals(pa.decimal128(30, 20), "1.50000000000000000001", "-1.49", "1.5", "999.9"),
    ],
    "layouts": [pa.array(["b", "d" * 20]), pa.array(["a", "c", "d" * 21], pa.string_view())],
    "blank": [pa.array([None, None], pa.float64()), pa.array(["b", None, "a"])],
}


@pytest.mark.parametrize("name", CLOSE_VALUES)
@pytest.mark.parametrize("flag", [False, True])
def test_values_that_are_close_or_written_differently(name, flag):
    inputs = [pa.table({"k": column}) for column in CLOSE_VALUES[name]]
    parts = in_ranges(inputs, "k", partitions=12, descending=flag, nulls_last=flag, keep_ties=True)
    assert_ordered(parts, ["k"], [flag], [flag], strictly=True)
    values = [comparable(value) for table in inputs for value in table["k"].to_pylist()]
    assert sum(part.num_rows > 0 for part in parts) == len(set(values))


ROWS = 300_000
SHAPES = {
    "sorted": lambda rng: np.arange(ROWS),
    "periodic": lambda rng: np.arange(ROWS) % 64,
    "one key": lambda rng: np.where(rng.random(ROWS) < 0.9, 7, rng.integers(0, 99, ROWS)),
    "zipf": lambda rng: rng.zipf(1.2, ROWS),
    "long prefix": lambda rng: np.char.add(
        "the same long start ", rng.integers(0, ROWS, ROWS).astype(str)
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", [None, "1MiB"])
def test_one_pass_gives_even_partitions_and_a_stable_sort(shape, limit):
    table = pa.table({"k": SHAPES[shape](np.random.default_rng(1)), "row": np.arange(ROWS)})
    shares = [table.slice(0, 1000), table.slice(0, 0), table.slice(1000)]

    def body(comm):
        batches = iter(shares[comm.rank].to_batches(10_000))
        with faro.range_shuffle(comm, batches, "k", partitions=50, memory_limit=limit) as result:
            numbers = result.statistics()
            assert numbers["peak_bytes"] <= numbers["limit_bytes"]
            assert (numbers["spilled_bytes"] > 0) == (limit is not None)
            return {partition.id: read(partition) for partition in result}

    parts = {id: part for rank in run_threads(3, body) for id, part in rank.items()}
    assert max(part.num_rows for part in parts.values()) <= 1.25 * ROWS / 50
    assert pa.concat_tables(parts[id].sort_by("k") for id in range(50)) == table.sort_by("k")


def test_polars_and_duckdb_agree_with_the_order():
    rng = np.random.default_rng(2)
    sizes = pl.Enum(["small", "medium", "large"])
    frame = pl.DataFrame(
        {
            "size": pl.Series(rng.choice(sizes.categories, 3000), dtype=sizes),
            "day": [
                datetime.date(1970, 1, 9) - datetime.timedelta(n % 17) if n % 5 else None
                for n in range(3000)
            ],
            "id": pl.Series(
                [(n - 1500) << 62 for n in rng.permutation(3000).tolist()], dtype=pl.Int128
            ),
        }
    )
    order = {"descending": [True, False, True], "nulls_last": True}
    halves = [frame[:1000].lazy(), frame[1000:].lazy()]
    parts = in_ranges(halves, frame.columns, pl.DataFrame, partitions=70, **order)
    expected = frame.sort(frame.columns, **order)
    assert pl.concat(part.sort(frame.columns, **order) for part in parts).equals(expected)

    nested = duckdb.sql("select [i % 3, nullif(i % 4, 2)] as k from range(200) t(i)")
    parts = in_ranges([nested], "k", partitions=9)
    ordered = [duckdb.from_arrow(part).order("k").fetchall() for part in parts]
    assert [row for part in ordered for row in part] == nested.order("k").fetchall()


def test_filtered_frames_count_with_the_strings_that_they_keep_alive():
    def frames():
        for _ in range(4):
            text = pl.select(k=pl.int_range(50_000).cast(pl.String) + "x" * 100)
            yield text.filter(pl.int_range(pl.len()) % 1000 == 0)

    def body(comm):
        return faro.range_shuffle(comm, frames(), "k").statistics()["peak_bytes"]

    assert run_threads(1, body)[0] > 4 * 50_000 * 100


def test_a_null_in_an_ordered_dictionary_sorts_as_null():
    column = pa.DictionaryArray.from_arrays([0, 1, 2], ["b", None, "a"], ordered=True)
    parts = in_ranges([pa.table({"k": column})], "k", partitions=3, nulls_last=True)
    assert [part["k"].to_pylist() for part in parts] == [["b"], ["a"], [None]]


def test_no_rows_anywhere():
    schema = pa.schema([("k", pa.string()), ("v", pa.int8())])
    assert [part.schema for part in in_ranges([None, None], "k", schema=schema)] == [schema] * 2
    assert [part.schema for part in in_ranges([None, schema.empty_table()], "k")] == [schema] * 2


def ordered(*values):
    return pa.table({"k": pa.DictionaryArray.from_arrays([0], values, ordered=True)})


def broken():
    yield pa.table({"k": [1]})
    raise OSError("the disk is gone")


ONE = pa.table({"k": [1]})


@pytest.mark.parametrize(
    ("inputs", "options", "kind", "words"),
    [
        ([ONE, pa.table({"j": [1]})], {}, faro.InvalidArgument, 'rank 1.*no column "k"'),
        ([ONE, pa.table({"k": ["1"]})], {}, faro.Mismatch, '"k"'),
        ([ONE, ONE], {"descending": [True, False]}, faro.InvalidArgument, "has 2 values"),
        ([ordered("a", "b"), ordered("b", "a")], {}, faro.Mismatch, "no one order"),
        ([[ordered("a"), ordered("b")]], {}, faro.Mismatch, "no one order"),
        ([ONE, broken()], {}, (faro.Aborted, OSError), "the disk is gone"),
    ],
)
def test_an_error_reaches_every_rank_and_spares_the_communicator(inputs, options, kind, words):
    def body(comm):
        with pytest.raises(kind, match=words):
            faro.range_shuffle(comm, inputs[comm.rank], "k", **options)
        comm.barrier()

    run_threads(len(inputs), body)


def test_ranks_must_ask_for_one_order():
    def body(comm):
        with pytest.raises(faro.Mismatch, match='"k" descending'):
            faro.range_shuffle(comm, ONE, "k", descending=comm.rank == 1)

    run_threads(2, body)
