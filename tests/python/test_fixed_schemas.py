"""With `schema`, each value is converted exactly, or the shuffle names one that does not fit."""

import datetime
import itertools
from decimal import Decimal

import faro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import run_threads
from schemas import LISTS, one, table_of, together, values_of, wide, words
from tables import (
    BINARIES,
    INTEGERS,
    NESTINGS,
    STRINGS,
    errors,
    random_array,
    read,
)


def test_a_fixed_schema_is_the_results_even_with_no_rows():
    schema = one(pa.int8(), 1, nullable=False, metadata={"a": "b"}).schema.with_metadata({"c": "d"})
    for inputs in ([None, None], [one(pa.string(), "a")[:0], pd.DataFrame()]):
        assert together(inputs, schema=schema).equals(schema.empty_table(), check_metadata=True)


def test_values_that_fit_a_fixed_schema_are_converted():
    numbers = [*INTEGERS, pa.float16(), pa.float32(), pa.float64()]
    binaries = [*BINARIES, words(pa.int16(), pa.binary())]
    cases = [
        *itertools.permutations(numbers, 2),
        *((type, pa.decimal32(6, 3)) for type in INTEGERS),
        (pa.decimal256(60, 30), pa.decimal32(3, 2)),
        *itertools.permutations([*STRINGS, words(pa.int64()), words(pa.int8(), STRINGS[2])], 2),
        *itertools.permutations([*binaries, words(pa.int8(), pa.binary())], 2),
        *((pa.binary(3), type) for type in binaries),
        *((a(pa.int64()), b(pa.uint8())) for a in LISTS for b in LISTS[:4]),
        *((nesting(pa.int64()), nesting(pa.int8())) for nesting in NESTINGS),
        *((pa.int64(), words(pa.int8(), type)) for type in (pa.int64(), pa.int8())),
        (pa.list_(pa.int64()), words(pa.int16(), pa.large_list(pa.int8()))),
        (words(pa.int8(), ordered=True), pa.string()),
    ]
    rng = np.random.default_rng(3)
    table = wide([random_array(source, 70, rng) for source, _ in cases])
    schema = wide([pa.nulls(0, target) for _, target in cases]).schema
    got = together([table, table.select(table.column_names[::-1])], schema=schema)
    assert got.schema == schema
    assert values_of([got]) == values_of([table, table])


NOON = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)

# A type, a fixed type, a value that fits it, one that does not, and how the error shows that one.
LIMITS = [
    (pa.int64(), pa.int8(), -128, -129, "-129"),
    (pa.int64(), pa.int8(), 127, 128, "128"),
    (pa.int8(), pa.uint64(), 127, -1, "-1"),
    (pa.uint64(), pa.int64(), 2**63 - 1, 2**63, str(2**63)),
    (pa.int64(), pa.float64(), -(2**63), 2**53 + 1, str(2**53 + 1)),
    (pa.int32(), pa.float16(), 65504, 65536, "65536"),
    (pa.float64(), pa.int64(), -(2.0**63), 2.0**63, "9.223372036854776e+18"),
    (pa.float64(), pa.int8(), 3.0, 3.5, "3.5"),
    (pa.float64(), pa.int8(), -0.0, float("nan"), "nan"),
    (pa.float64(), pa.float32(), float("inf"), 0.1, "0.1"),
    (pa.decimal128(9, 3), pa.decimal32(4, 2), Decimal("-99.99"), Decimal("-0.001"), "-0.001"),
    (pa.decimal128(9, 3), pa.decimal32(4, 2), Decimal("99.99"), 100, "100.000"),
    (pa.decimal256(76, 0), pa.decimal256(76, 40), 10**36 - 1, 10**75, str(10**75)),
    (pa.decimal64(9, 1), pa.int8(), Decimal("-128"), Decimal("0.5"), "0.5"),
    (pa.int64(), pa.decimal64(4, 2), 99, 100, "100"),
    (pa.timestamp("s", "UTC"), pa.timestamp("ns", "Asia/Tokyo"), NOON, 10**10, str(10**10)),
    (pa.duration("ms"), pa.duration("s"), -2000, 1500, "1500"),
    (pa.date64(), pa.date32(), NOON.date(), 86_400_000 << 31, str(86_400_000 << 31)),
    (pa.timestamp("s"), pa.timestamp("s", "UTC"), None, 1, None),
    (pa.binary(), pa.binary(2), b"ab", b"abc", "a value of length 3"),
    (pa.list_(pa.int8()), pa.list_(pa.int64(), 2), [1, None], [1], "a value of length 1"),
    (pa.list_(pa.int16()), pa.list_(pa.int8()), [1], [1, 300], "300"),
    (pa.list_(pa.int8()), pa.list_(pa.field("item", pa.int8(), False)), [1], [None], "a null"),
    (words(pa.int8(), pa.int16()), pa.int8(), 1, 300, "300"),
    (words(pa.int8(), pa.int16()), words(pa.int8(), pa.int8()), 1, 300, "300"),
    (pa.string(), pa.int64(), None, "1", None),
    (pa.binary(), pa.string(), None, b"\xff", None),
    (pa.string(), words(pa.int8(), ordered=True), None, "a", None),
]


def test_the_last_value_that_fits_a_fixed_schema_is_kept():
    table = wide([pa.array([None, fits], source) for source, _, fits, _, _ in LIMITS])
    schema = wide([pa.nulls(0, case[1]) for case in LIMITS]).schema
    assert values_of([together([table], schema=schema)]) == values_of([table])


def test_a_value_that_does_not_fit_a_fixed_schema_fails_every_rank():
    def body(comm):
        for source, target, fits, lost, shown in LIMITS:
            mine = table_of(pa.array([fits, None, lost if comm.rank else fits], source))
            with pytest.raises(faro.Mismatch, match=r'column "c" is .* on rank 1') as error:
                faro.shuffle_table(comm, mine, "p", schema=table_of(pa.nulls(0, target)).schema)
            assert (f"and has {shown}, which" if shown else "does not convert") in str(error.value)

    run_threads(2, body)


def test_a_fixed_enum_takes_only_its_own_categories():
    def frame(*categories):
        return pl.DataFrame({"c": pl.Series(categories, dtype=pl.Enum(categories))})

    ours, other = frame("a", "b"), frame("x", "y")

    def body(comm):
        with pytest.raises(faro.Mismatch, match="rank 1 and has the categories of another Enum"):
            faro.shuffle_table(comm, other if comm.rank else ours, "c", schema=ours.schema)
        with pytest.raises(faro.Mismatch, match="give every rank the same"):
            faro.shuffle_table(comm, None, "c", schema=(other if comm.rank else ours).schema)
        with faro.shuffle_table(comm, ours, "c", partitions=1, schema=ours.schema) as result:
            return pl.DataFrame(result)

    assert run_threads(2, body)[0].equals(pl.concat([ours, ours]))


def test_a_sort_with_a_fixed_schema_finds_a_range_index():
    frame = pd.DataFrame({"v": [5, 6, 7]}).rename_axis("id")

    def body(comm):
        with faro.range_shuffle(comm, frame, "id", schema=pa.Schema.from_pandas(frame)) as result:
            return read(result).to_pandas()

    pd.testing.assert_frame_equal(run_threads(1, body)[0], frame)


def test_what_no_row_uses_need_not_fit_a_fixed_schema():
    hidden = pa.StructArray.from_arrays([[300, None, 1]], ["f"], mask=pa.array([True, True, False]))
    unused = pa.DictionaryArray.from_arrays([1, 1, 1], [300, 1])
    table = wide([hidden, pa.array([[300], [1], [], [2]]).slice(1), unused])
    targets = [pa.struct([pa.field("f", pa.int8(), False)]), pa.list_(pa.int8()), pa.int8()]
    schema = wide([pa.array([], type) for type in targets]).schema
    assert values_of([together([table], schema=schema)]) == values_of([table])


def test_a_dictionary_too_long_for_fixed_indices_is_cut_unless_it_is_ordered():
    text = [str(number) for number in range(300)]
    for source in (pa.string(), words(pa.int16())):
        got = together([table_of(pa.array(text, source))], schema=one(words(pa.int8()), "").schema)
        assert got["c"].to_pylist() == text
    ordered = table_of(pa.array(text, words(pa.int16(), ordered=True)))
    schema = one(words(pa.int8(), ordered=True), "").schema
    [error] = errors([ordered], faro.Mismatch, by="p", schema=schema)
    assert "has 300 ordered values" in str(error)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (one(pa.int8(), None), "has a null, which int8 not null in `schema`"),
        (one(pa.null(), None), "has a null"),
        (one(pa.int8(), 1).select(["p"]), '"c" is missing on rank 1, but int8 in `schema`'),
        (one(pa.int8(), 1).append_column("d", [[1]]), '"d" is int64 on rank 1, but missing in'),
    ],
)
def test_a_fixed_schema_refuses_nulls_and_other_columns(table, message):
    schema = one(pa.int8(), 1, nullable=False).schema
    for error in errors([None, table], faro.Mismatch, by="p", schema=schema):
        assert message in str(error)


def test_ranks_must_fix_the_same_schema():
    table = one(pa.int8(), 1)

    def body(comm):
        for other, message in [
            (one(pa.int16(), 1).schema, r'"c" \(int8\) on rank 0, but "c" \(int16\) on rank 1'),
            (None, "rank 0 was given `schema`, but rank 1 was not"),
        ]:
            with pytest.raises(faro.Mismatch, match=message):
                faro.shuffle_table(comm, table, "p", schema=other if comm.rank else table.schema)

    run_threads(2, body)
