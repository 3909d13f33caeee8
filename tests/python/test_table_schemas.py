"""The ranks' schemas become one, or the shuffle says where they differ."""

import datetime
import itertools
import threading
from decimal import Decimal

import faro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import run_threads
from hypothesis import given
from hypothesis import strategies as st
from tables import (
    BINARIES,
    INTEGERS,
    LEAVES,
    NESTINGS,
    STRINGS,
    errors,
    nest,
    random_array,
    read,
    shuffle,
    types,
)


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


def test_a_rank_with_no_columns_or_rows_adopts_the_schema():
    table = table_of(pa.array(["a"]))
    inputs = [None, pa.table({}), [], table, pd.DataFrame(index=[])]
    outputs = shuffle(inputs, partition_column="p")
    assert outputs == [table, *[table.schema.empty_table()] * 4]
    assert [got.shape for got in shuffle([None, None], by="anything")] == [(0, 0)] * 2


def test_a_stream_with_no_rows_gives_its_schema():
    empty = pa.RecordBatchReader.from_batches(table_of(pa.array(["a"])).schema, [])
    assert together([None, empty]).schema == empty.schema


def check_adoption(type, rng, nulls=70):
    column = random_array(type, 5, rng)
    blank = table_of(pa.nulls(nulls))
    got = together([blank, [blank, table_of(column), blank], blank.slice(0, 0)])
    assert got["c"].type == type
    assert got["c"].to_pylist() == [None] * 2 * nulls + column.to_pylist() + [None] * nulls


@given(types, st.integers(0, 1 << 32))
def test_a_null_column_adopts_any_type(type, seed):
    check_adoption(type, np.random.default_rng(seed))


def test_a_null_column_adopts_each_layout():
    for type in LEAVES + [nesting(pa.string()) for nesting in NESTINGS]:
        check_adoption(type, np.random.default_rng(0))
    check_adoption(pa.run_end_encoded(pa.int16(), pa.int8()), np.random.default_rng(0), 40_000)


@pytest.mark.parametrize("nesting", range(len(NESTINGS)))
def test_a_nested_null_adopts_a_type(nesting):
    rng = np.random.default_rng(nesting)
    columns = [random_array(NESTINGS[nesting](item), 9, rng) for item in (pa.null(), pa.string())]
    got = together([table_of(column) for column in columns])["c"]
    assert got.type == columns[1].type
    assert got.to_pylist() == columns[0].to_pylist() + columns[1].to_pylist()


def test_adopting_makes_a_column_nullable():
    strict = table_of(pa.array([1]), nullable=False)
    assert together([strict, strict]).schema == strict.schema
    assert together([table_of(pa.nulls(1)), strict, strict]) == table_of(pa.array([None, 1, 1]))


def test_a_null_key_column_meets_the_others_nulls():
    inputs = [pa.table({"k": pa.nulls(2)}), pa.table({"k": ["a", None, "b"]})]
    assert sorted(got["k"].null_count for got in shuffle(inputs, by="k", partitions=5))[-1] == 3


def test_pandas_ranks_may_have_different_numbers_of_categories():
    words = [[f"w{word}" for word in range(count)] for count in (3, 300)]
    got = together([pd.DataFrame({"p": 0, "c": pd.Categorical(some)}) for some in words])
    assert got["c"].type.index_type == pa.int16()
    assert got["c"].num_chunks == 1
    assert list(got.to_pandas()["c"]) == words[0] + words[1]


def test_libraries_may_name_a_lists_items_differently():
    lists = [pa.list_(pa.field(name, pa.int8())) for name in ("item", "element")]
    got = together([table_of(pa.array([[1]], type)) for type in lists])
    assert got["c"].to_pylist() == [[1], [1]]


def words(index, values=None, **options):
    return pa.dictionary(index, values or pa.string(), **options)


LISTS = NESTINGS[:5]

# Two types, and the one that holds both.
SETTLED = [
    (pa.int8(), pa.int64(), pa.int64()),
    (pa.uint16(), pa.uint64(), pa.uint64()),
    (pa.uint8(), pa.int8(), pa.int16()),
    (pa.uint16(), pa.int8(), pa.int32()),
    (pa.uint32(), pa.int32(), pa.int64()),
    (pa.uint8(), pa.int32(), pa.int32()),
    (pa.float16(), pa.float32(), pa.float32()),
    (pa.float32(), pa.float64(), pa.float64()),
    (pa.decimal32(7, 2), pa.decimal32(5, 3), pa.decimal32(8, 3)),
    (pa.decimal32(9, 2), pa.decimal32(9, 4), pa.decimal64(11, 4)),
    (pa.decimal64(15, 2), pa.decimal128(4, 2), pa.decimal128(15, 2)),
    (pa.decimal128(38, 2), pa.decimal128(38, 30), pa.decimal256(66, 30)),
    *((a, b, pa.large_string()) for a, b in itertools.combinations(STRINGS, 2)),
    *((a, b, pa.large_binary()) for a, b in itertools.combinations([*BINARIES, pa.binary(3)], 2)),
    (pa.binary(3), pa.binary(0), pa.large_binary()),
    *(
        (a(pa.int8()), b(pa.int16()), pa.large_list(pa.int16()))
        for a, b in itertools.combinations(LISTS, 2)
    ),
    (words(pa.int8()), pa.string(), pa.string()),
    (words(pa.int8(), pa.int16()), pa.uint16(), pa.int32()),
    (words(pa.int8(), pa.string_view()), words(pa.uint8()), words(pa.uint8(), pa.large_string())),
    (words(pa.int8(), pa.list_(words(pa.int8()))), *[pa.list_(words(pa.int16()))] * 2),
    (words(pa.int32(), pa.uuid()), pa.uuid(), pa.uuid()),
    (pa.json_(), pa.json_(pa.string_view()), pa.json_(pa.large_string())),
]


class FewNulls(np.random.Generator):
    """With this, random_array() leaves no field without values."""

    def choice(self, options, *args, **keywords):
        return 0.2 if options == [0, 0.2, 0.9] else super().choice(options, *args, **keywords)


def check_settling(cases, rows, seed):
    """Either type may come first, and from another rank or another stream."""
    rng = FewNulls(np.random.PCG64(seed))
    cases = cases + [(b, a, both) for a, b, both in cases]
    tables = [wide([random_array(case[n], rows, rng) for case in cases]) for n in (0, 1)]
    got = together([tables[0], tables[::-1]])
    assert got.schema.types[1:] == [both for _, _, both in cases]
    assert values_of([got]) == values_of([tables[0], *tables[::-1]])


def test_widths_and_layouts_are_settled():
    check_settling(SETTLED, 70, 0)


def test_large_pieces_are_settled():
    check_settling(SETTLED[::7], 4200, 1)


# Lists of length 0, which are number 5, hold no values.
@pytest.mark.parametrize("nesting", [n for n in range(len(NESTINGS)) if n != 5])
def test_types_are_settled_inside_each_layout(nesting):
    cases = [
        [NESTINGS[nesting](type) for type in case]
        for case in SETTLED[nesting % 2 :: 2]
        if all(nest(NESTINGS[nesting], type) != type for type in case)
    ]
    check_settling(cases, 40, nesting)


def extremes(type):
    if pa.types.is_decimal(type):
        return [Decimal((sign, [9] * type.precision, -type.scale)) for sign in (0, 1)]
    limits = (np.finfo if pa.types.is_floating(type) else np.iinfo)(type.to_pandas_dtype())
    return np.array([limits.min, limits.max], type.to_pandas_dtype())


def test_the_extremes_of_each_width_survive():
    tables = [wide([pa.array(extremes(case[n]), case[n]) for case in SETTLED[:12]]) for n in (0, 1)]
    assert values_of([together(tables)]) == values_of(tables)


def test_columns_and_struct_fields_may_come_in_any_order():
    first = pa.table({"p": [0], "a": [1], "s": [{"x": "one", "y": [{"m": 1, "n": 2.5}]}]})
    second = pa.table({"s": [{"y": [{"n": 4.5, "m": 3}], "x": "two"}], "p": [0], "a": [2]})
    got = together([first, [second, first]])
    assert got.schema == first.schema
    assert got.to_pylist() == first.to_pylist() + second.to_pylist() + first.to_pylist()


def test_columns_of_one_name_keep_their_order():
    got = together(
        [pa.table([[0], [1], ["a"]], list("pcc")), pa.table([[2], [0], ["b"]], list("cpc"))]
    )
    assert got == pa.table([[0, 0], [1, 2], ["a", "b"]], list("pcc"))


def test_dictionaries_with_the_same_bytes_in_different_types_stay_apart():
    def table(type, value):
        return table_of(pa.DictionaryArray.from_arrays([0], pa.array([value], type)))

    got = together([[table(pa.int8(), -1), table(pa.uint8(), 255)], table(pa.uint8(), 255)])
    assert got["c"].to_pylist() == [-1, 255, 255]


def test_a_decoded_dictionary_comes_in_batches_of_bounded_size():
    column = pa.DictionaryArray.from_arrays(np.zeros(800, np.int8), ["x" * 100_000])
    got = together([table_of(column), one(pa.string(), "y")])["c"]
    assert len(got) == 801
    assert max(chunk.nbytes for chunk in got.chunks) <= 64 << 20


def test_nullability_and_field_metadata_are_settled():
    first = one(pa.int8(), 1, nullable=False, metadata={"PARQUET:field_id": "1", "unit": "m"})
    second = one(pa.int8(), None, metadata={"unit": "m", "PARQUET:field_id": "7", "more": ""})
    second = pa.concat_tables([second, one(pa.int8(), 2).cast(second.schema)])
    wanted = table_of(pa.array([1, None, 2], pa.int8()), metadata={"unit": "m"})
    assert together([first, second]).equals(wanted, check_metadata=True)


def test_order_nullability_and_metadata_cost_no_copy():
    first = table_of(pa.array(np.arange(5000)), nullable=False, metadata={"PARQUET:field_id": "1"})
    second = table_of(pa.array(np.arange(5000))).select(["c", "p"])

    def body(comm):
        with faro.shuffle_table(comm, [first, second], partition_column="p") as result:
            reads = [read(result), read(result)]
            assert reads[0]["c"].to_pylist() == [*range(5000)] * 2
            return [[chunk.buffers()[1].address for chunk in got["c"].chunks] for got in reads]

    [(once, again)] = run_threads(1, body)
    assert once == again


def test_a_column_with_no_values_adopts_any_type_whatever_its_own():
    rng = np.random.default_rng(2)
    # Unions and runs have no nulls of their own.
    guesses = [*LEAVES, *(nesting(pa.string()) for nesting in NESTINGS[:8] + NESTINGS[12:])]
    blank = wide([pa.nulls(70, type) for type in guesses])
    for shift in (1, 20):
        wanted = guesses[shift:] + guesses[:shift]
        wanted = [pa.bool_() if type == pa.null() else type for type in wanted]
        full = wide([random_array(type, 150, rng) for type in wanted])
        got = together([blank.slice(0, 0), [blank, full], blank])
        assert got.schema == full.schema
        assert values_of([got]) == values_of([blank, full, blank])


def test_only_the_values_that_rows_use_count():
    hidden = pa.StructArray.from_arrays([["x", None]], ["f"], mask=pa.array([True, False]))
    pairs = [
        (pa.array([[], None], pa.list_(pa.float64())), [["a"], []]),
        (pa.array([[1.5], [None], [None]]).slice(1), [["a"], []]),
        (hidden, [{"f": 1}, None]),
        (pa.array([1.5, None, None]).slice(1), ["a", "b"]),
        (pa.DictionaryArray.from_arrays([1, 1], ["unused", None]), [1, 2]),
    ]
    tables = [wide([pair[0] for pair in pairs]), wide([pa.array(pair[1]) for pair in pairs])]
    got = together(tables)
    assert got.schema == tables[1].schema
    assert values_of([got]) == values_of(tables)


def test_types_that_no_rank_has_values_for_are_settled_too():
    inputs = [table_of(pa.nulls(1, type)) for type in (pa.int8(), pa.string(), pa.int64())]
    assert together(inputs) == table_of(pa.nulls(3, pa.int64()))


def test_a_stream_with_no_rows_may_have_any_type_of_key():
    table = pa.table({"k": [0]})
    assert shuffle([pd.DataFrame({"k": []}), table], partition_column="k")[0]["k"] == table["k"]


def test_the_early_check_accepts_what_settles_later():
    """Each rank goes on until the other has surely had its first batch's types."""
    begun = threading.Barrier(2)

    def batches(first, later):
        yield first
        begun.wait(30)
        yield from [later] * 200

    blank, text = one(pa.float64(), None), one(pa.string(), "a")
    got = together([batches(blank, blank), batches(text, text)])
    assert got["c"].to_pylist() == [None] * 201 + ["a"] * 201


class Unit(pa.ExtensionType):
    def __init__(self, unit):
        self.unit = unit
        super().__init__(pa.int8(), "test.unit")

    def __arrow_ext_serialize__(self):
        return self.unit

    @classmethod
    def __arrow_ext_deserialize__(cls, _, serialized):
        return cls(serialized)


@pytest.mark.parametrize(
    ("first", "second", "first_words", "second_words"),
    [
        (one(pa.int64(), 1), one(pa.float64(), 1), '"c" is int64', "double"),
        (one(pa.int8(), 1), one(pa.uint64(), 1), '"c" is int8', "uint64"),
        (one(pa.string(), ""), one(pa.binary(), b""), '"c" is string', "binary"),
        (one(pa.decimal256(76, 0), 1), one(pa.decimal128(9, 3), 1), "(76, 0)", "decimal128(9, 3)"),
        (one(pa.timestamp("s"), 1), one(pa.timestamp("s", "UTC"), 1), "timestamp[s]", "tz=UTC]"),
        (one(pa.timestamp("s"), 1), one(pa.timestamp("ns"), 1), "timestamp[s]", "timestamp[ns]"),
        (one(None, [1]), one(None, ["a"]), "item: int64>", "item: string>"),
        (one(None, {"a": 1}), one(None, {"b": 1}), "a: int64>", "b: int64>"),
        (one(pa.int8(), 1), one(words(pa.int8()), "a"), "is int8", "indices=int8>"),
        (one(pa.string(), "a"), one(words(pa.int8(), ordered=True), "a"), "string", "ordered>"),
        (one(pa.binary(16), bytes(16)), one(pa.uuid(), bytes(16)), "[16]", "[16]>"),
        (one(Unit(b"m"), 1), one(Unit(b"km"), 1), "with m", "with km"),
        (one(pa.int8(), 1), one(pa.int8(), 1).select(["p"]), '"c" is int8', "missing"),
        (one(pa.int8(), 1).select(["p"]), one(pa.int8(), 1)[:0], '"c" is missing', "int8"),
    ],
)
def test_what_could_lose_a_value_is_a_mismatch(first, second, first_words, second_words):
    for error in errors([None, first, None, second], faro.Mismatch, by="p"):
        assert f"{first_words} on rank 1" in str(error)
        assert f"{second_words} on rank 3" in str(error)


def test_a_mismatch_names_types_that_ranks_really_have():
    inputs = [one(pa.null(), None), one(pa.int8(), 1), one(pa.uint8(), 1), None, one(None, True)]
    for error in errors(inputs, faro.Mismatch, by="p"):
        assert "int8 on rank 1, but bool on rank 4" in str(error)


def test_a_value_in_a_streams_last_batch_counts():
    late = pa.concat_tables([table_of(pa.nulls(300, pa.float64())), one(pa.float64(), 1)])
    for error in errors([late, one(pa.string(), "a")], faro.Mismatch, by="p"):
        assert "double on rank 0, but string on rank 1" in str(error)


def test_a_ranks_own_streams_must_agree():
    for error in errors([None, [one(pa.int8(), 1), one(None, True)]], faro.Mismatch, by="p"):
        assert "int8 on rank 1, but bool on rank 1" in str(error)


def test_a_mismatch_does_not_wait_for_the_input_to_end():
    def endless(table):
        return pa.RecordBatchReader.from_batches(table.schema, itertools.cycle(table.to_batches()))

    inputs = [endless(one(pa.int8(), 1)), endless(one(None, True))]
    for error in errors(inputs, faro.Mismatch, by="p"):
        assert "int8 on rank 0, but bool on rank 1" in str(error)


def test_allgather_settles_schemas_too():
    def body(comm):
        with pytest.raises(faro.Mismatch, match="int8 on rank 0, but bool on rank 1"):
            faro.allgather_table(comm, one(None, True) if comm.rank else one(pa.int8(), 1))
        mine = [one(pa.int8(), -7), [one(pa.uint8(), 200), one(pa.string(), None)]][comm.rank]
        return read(faro.allgather_table(comm, mine))

    assert run_threads(2, body) == [table_of(pa.array([-7, 200, None], pa.int16()))] * 2


@pytest.mark.parametrize("limit", ["64KiB", "64MiB"])
def test_sorts_and_joins_settle_schemas_too(limit):
    numbers = np.random.default_rng(4).integers(-128, 128, 3000)
    text = pa.array(numbers.astype(str))
    inputs = [
        [
            pa.table({"k": pa.nulls(9, pa.string()), "v": pa.nulls(9, pa.float64())}),
            pa.table({"k": numbers.astype(np.int8), "v": text.dictionary_encode()}),
        ],
        [pa.table({"v": text.cast(pa.string_view()), "k": numbers.astype(np.uint8)})],
    ]
    schema = pa.schema({"k": pa.int16(), "v": pa.large_string()})
    whole = pa.table(values_of([*inputs[0], *inputs[1]]), schema)
    other = pa.table({"k": pa.array(range(-128, 256), pa.int16())})
    order = [("k", "ascending"), ("v", "ascending")]

    def body(comm):
        mine, options = inputs[comm.rank], {"partitions": 4, "memory_limit": limit}
        with faro.range_shuffle(comm, mine, by=["k", "v"], nulls_last=True, **options) as result:
            ranges = {part.id: read(part).sort_by(order) for part in result}
        with faro.join_shuffle(
            comm, mine, other if comm.rank else None, on="k", **options
        ) as pairs:
            return ranges, [
                read(left).join(read(right), "k", join_type="inner") for left, right in pairs
            ]

    ranges, joins = zip(*run_threads(2, body), strict=True)
    ranges = ranges[0] | ranges[1]
    assert pa.concat_tables(ranges[id] for id in range(4)) == whole.sort_by(order)
    assert pa.concat_tables(joins[0] + joins[1]).sort_by(order) == whole.drop_null().sort_by(order)


def test_a_row_larger_than_the_limit_is_settled():
    inputs = [[one(pa.large_binary(), b"a"), one(pa.binary_view(), b"b" * 400_000)]]
    assert values_of([together(inputs, memory_limit="64KiB")]) == values_of(inputs[0])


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


def test_types_with_no_conversion_between_them_are_not_settled():
    inner = pa.array(["1", "2"], pa.json_())
    encoded = pa.DictionaryArray.from_arrays([0, 1], inner)
    outer = pa.ExtensionArray.from_storage(pa.opaque(encoded.type, "x", "y"), encoded)
    for error in errors([table_of(outer), table_of(inner)], faro.Mismatch, by="p"):
        assert "on rank 0, which faro does not convert" in str(error)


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


@pytest.mark.parametrize("pandas", ["not JSON", "[]", '{"index_columns": 7}'])
def test_other_metadata_is_kept(pandas):
    table = table_of(pa.array([1]), metadata={"unit": "m", b"\0\xff": b""})
    kept = {"source": "rank one"}
    inputs = [table.replace_schema_metadata({**kept, "pandas": pandas}), table]
    got = together([None, *inputs])
    assert got.schema.equals(table.schema.with_metadata(kept), check_metadata=True)


def test_a_column_is_not_a_table():
    [error] = errors([pa.chunked_array([[1]])], faro.InvalidArgument, by="c")
    assert "a column of int64, not a table" in str(error)
    [error] = errors([pa.chunked_array([[{"c": 1}, None]])], faro.InvalidArgument, by="c")
    assert "a whole row is null" in str(error)
