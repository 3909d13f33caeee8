"""The ranks' schemas become one, or the shuffle says where they differ."""

import itertools
import threading
from decimal import Decimal

import faro
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from harness import run_threads
from hypothesis import given
from hypothesis import strategies as st
from schemas import LISTS, one, table_of, together, values_of, wide, words
from tables import (
    BINARIES,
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


def test_types_with_no_conversion_between_them_are_not_settled():
    inner = pa.array(["1", "2"], pa.json_())
    encoded = pa.DictionaryArray.from_arrays([0, 1], inner)
    outer = pa.ExtensionArray.from_storage(pa.opaque(encoded.type, "x", "y"), encoded)
    for error in errors([table_of(outer), table_of(inner)], faro.Mismatch, by="p"):
        assert "on rank 0, which faro does not convert" in str(error)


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
