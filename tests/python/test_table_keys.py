"""Equal keys meet, different keys spread, and a caller's own placement is followed."""

import datetime
import decimal
from fractions import Fraction

import faro
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from harness import run_threads
from hypothesis import example, given
from hypothesis import strategies as st
from tables import BINARIES, INTEGERS, STRINGS, errors, random_array, read, shuffle

PARTITIONS = 251


def placement(*columns, ranks=1, partitions=PARTITIONS):
    """The partition of each row of these key columns."""
    names = [f"k{number}" for number in range(len(columns))]
    kind = pl.DataFrame if isinstance(columns[0], pl.Series) else pa.table
    table = kind({**dict(zip(names, columns, strict=True)), "row": np.arange(len(columns[0]))})

    def body(comm):
        data = table if comm.rank == 0 else None
        with faro.shuffle_table(comm, data, names, partitions=partitions) as result:
            used = [part for part in result if part.num_rows]
            return [(row, part.id) for part in used for row in rows_of(part)]

    def rows_of(part):
        return (
            list(pl.DataFrame(part)["row"])
            if kind is pl.DataFrame
            else read(part)["row"].to_pylist()
        )

    return [id for _, id in sorted(pair for rank in run_threads(ranks, body) for pair in rank)]


def assert_meet(columns):
    assert len(columns) > 1
    placements = {str(getattr(c, "type", None) or c.dtype): tuple(placement(c)) for c in columns}
    assert len(set(placements.values())) == 1, placements


def spellings(number):
    """Every numeric array of one row that holds exactly this number."""
    found = []
    if number.denominator == 1:
        whole = int(number)
        for type in INTEGERS:
            limits = np.iinfo(type.to_pandas_dtype())
            if limits.min <= whole <= limits.max:
                found.append(pa.array([whole], type))
        found.append(pl.Series([whole], dtype=pl.Int128))
        if whole >= 0:
            found.append(pl.Series([whole], dtype=pl.UInt128))
    for dtype in (np.float16, np.float32, np.float64):
        if abs(number) <= float(np.finfo(dtype).max) and Fraction(float(dtype(number))) == number:
            found.append(pa.array(np.array([number], dtype)))
    widths = {pa.decimal32: 9, pa.decimal64: 18, pa.decimal128: 38, pa.decimal256: 76}
    for make, digits in widths.items():
        for scale in (-2, 0, 3, 30):
            units = number * Fraction(10) ** scale
            if units.denominator == 1 and abs(units) < 10**digits:
                type = make(digits, scale)
                value = int(units).to_bytes(type.byte_width, "little", signed=True)
                found.append(pa.Array.from_buffers(type, 1, [None, pa.py_buffer(value)]))
    return found


@given(st.integers(-(1 << 64), 1 << 64) | st.integers(-3000, 3000), st.integers(-24, 50))
@example(0, 0)
@example(-1, 0)
@example(-1, 63)
@example(1, -24)
@example((1 << 64) - 1, 0)
@example((1 << 61) - 1, 0)
@example(1 - (1 << 61), 0)
@example(-1200, 0)
def test_equal_numbers_meet_whatever_their_type(whole, doublings):
    assert_meet(spellings(whole * Fraction(2) ** doublings))


def test_null_meets_nan_and_zero_meets_minus_zero():
    nans = np.array([0x7FF8 << 48, (0xFFF0 << 48) + 1], np.uint64).view(np.float64)
    nulls = [pa.nulls(2, type) for type in (pa.null(), pa.int8(), pa.string(), pa.timestamp("s"))]
    encoded = [pa.nulls(2, pa.string()).dictionary_encode(way) for way in ("mask", "encode")]
    halves = pa.array(np.full(2, np.nan, np.float16))
    columns = [pa.array(nans), halves, *nulls, *encoded]
    assert len({id for column in columns for id in placement(column)}) == 1
    assert_meet([pa.array([0, 0]), pa.array([0.0, -0.0]), pa.array([-0.0, 0.0], pa.float32())])
    assert_meet([pa.array([np.inf, -np.inf], type) for type in (pa.float32(), pa.float64())])


@given(st.lists(st.none() | st.text(max_size=30), min_size=1, max_size=20))
def test_equal_strings_meet_whatever_their_layout(texts):
    columns = [pa.array(["cut off", *texts], type).slice(1) for type in STRINGS + BINARIES]
    encoded = [columns[0].dictionary_encode(), pc.run_end_encode(columns[0])]
    categories = pl.Series(texts, dtype=pl.Categorical)
    extension = pa.ExtensionArray.from_storage(pa.json_(), columns[0])
    assert_meet([*columns, *encoded, categories, extension])


def test_fixed_size_binaries_meet_others():
    assert_meet([pa.array([b"abc", b"xyz"], type) for type in (pa.binary(3), pa.binary())])


@given(st.integers(-100_000, 100_000), st.integers(0, 86_399))
def test_equal_times_meet_whatever_their_unit_and_zone(days, seconds):
    units = ["s", "ms", "us", "ns"]
    span = datetime.timedelta(days, seconds)
    moment = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + span
    zones = [None, "UTC", "Asia/Tokyo"]
    assert_meet([pa.array([moment], pa.timestamp(unit, zone)) for unit in units for zone in zones])
    assert_meet([pa.array([span], pa.duration(unit)) for unit in units])
    assert_meet([pa.array([moment.date()], type) for type in (pa.date32(), pa.date64())])
    clocks = [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]
    assert_meet([pa.array([moment.time()], type) for type in clocks])


@pytest.mark.parametrize(
    "type",
    [
        pa.bool_(),
        pa.month_day_nano_interval(),
        pa.dictionary(pa.uint8(), pa.string_view()),
        pa.run_end_encoded(pa.int32(), pa.decimal128(9, 2)),
    ],
)
def test_a_partition_depends_on_the_key_alone(type):
    column = random_array(type, 700, np.random.default_rng(0))
    placed = placement(column, partitions=13)
    assert placed == placement(column, ranks=3, partitions=13)
    assert len(set(zip(column.to_pylist(), placed, strict=True))) == len(set(column.to_pylist()))
    assert len(set(placed)) > 1


ROWS = np.arange(32_000)


@pytest.mark.parametrize(
    "columns",
    [
        [ROWS],
        [ROWS << 40],
        [ROWS * 64],
        [ROWS / 1000],
        [ROWS.astype(str)],
        [pa.array(ROWS * 86_400, pa.timestamp("s"))],
        [pa.array([decimal.Decimal(int(row)).scaleb(-3) for row in ROWS])],
        [ROWS, ROWS],
        [ROWS, -ROWS],
        [ROWS // 200, ROWS % 200],
    ],
)
def test_different_keys_spread_evenly(columns):
    table = pa.table({f"k{number}": column for number, column in enumerate(columns)})
    sizes = [len(got) for got in shuffle([table], by=table.column_names, partitions=64)]
    assert min(sizes) > 400
    assert max(sizes) < 600


def test_partition_column_and_owners_place_each_row():
    owners = [2, 2, 0, 2, 0]

    def body(comm):
        p = pa.array([4, 0, 0, 2, 1], pa.uint8())
        table = pa.table({"p": p, "from": [comm.rank] * 5})
        options = {"partition_column": "p", "partitions": 5, "owners": owners}
        with faro.shuffle_table(comm, table, **options) as result:
            return {part.id: read(part).to_pydict() for part in result}

    once = {id: {"p": [id] * 3, "from": [0, 1, 2]} for id in (1, 2, 4)}
    twice, never = {"p": [0] * 6, "from": [0, 0, 1, 1, 2, 2]}, {"p": [], "from": []}
    assert run_threads(3, body) == [{2: once[2], 4: once[4]}, {}, {0: twice, 1: once[1], 3: never}]


def test_equal_lists_and_structs_meet():
    lists = [None, [], [None], [1], [1, 2], [2, 1], [1, None], list(range(100)) * 11]
    layouts = [pa.list_(pa.int8()), pa.large_list(pa.float64()), pa.list_view(pa.uint32())]
    assert_meet([pa.array([[0], *lists], type).slice(1) for type in layouts])
    assert len(set(placement(pa.array(lists)))) > 6
    pairs = [[1, 2], None, [2, 1]]
    assert_meet([pa.array(pairs), pa.array([[0, 0], *pairs], pa.list_(pa.int8(), 2)).slice(1)])

    structs = [None, {}, {"a": 1}, {"a": 1, "b": ["x"]}, {"a": 2, "b": ["x"]}, {"b": []}]
    one = pa.struct([("a", pa.int64()), ("b", pa.list_(pa.string()))])
    other = pa.struct([("b", pa.large_list(pa.string_view())), ("a", pa.int8())])
    assert_meet([pa.array(structs, one), pa.array([{}, *structs], other).slice(1)])
    assert len(set(placement(pa.array(structs, one)))) > 4


TAGS = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))
TABLE = pa.table({"id": [1], "tags": TAGS, "x": [0.5], "p": [-1], "q": pa.nulls(1, pa.int8())})
COLUMNS = '"id" (int64), "tags" (map<'


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"by": ["id", "Id"]}, faro.InvalidArgument, ['no column "Id"', COLUMNS]),
        ({"by": "tags"}, faro.Unsupported, ["cannot be a key", "integers, floats", COLUMNS]),
        ({"partition_column": "x"}, faro.InvalidArgument, ["must be an integer", COLUMNS]),
        ({"partition_column": "p"}, faro.InvalidArgument, ["holds -1", "2 partitions"]),
        ({"partition_column": "id", "partitions": 1}, faro.InvalidArgument, ["holds 1"]),
        ({"partition_column": "q"}, faro.InvalidArgument, ["holds null"]),
    ],
)
def test_a_bad_key_on_one_rank_is_an_error_on_all(options, kind, words):
    for error in errors([None, TABLE], kind, **options):
        assert error.peer == 1
        for word in ["rank 1", *words]:
            assert word in str(error)


def test_an_ambiguous_key_is_refused():
    table = pa.table([[1], [2]], ["k", "k"])
    [error] = errors([table], faro.InvalidArgument, by="k")
    assert 'more than one column "k"' in str(error)


@pytest.mark.parametrize("options", [{}, {"by": []}, {"by": "id", "partition_column": "id"}])
def test_one_way_of_placing_rows_must_be_given(options):
    for error in errors([TABLE, None], faro.InvalidArgument, **options):
        assert "either" in str(error)


def test_ranks_must_name_the_same_keys():
    def body(comm):
        with pytest.raises(faro.Mismatch, match='by "id", "x", but rank 1 a table by "x", "id"'):
            faro.shuffle_table(comm, TABLE, ["x", "id"] if comm.rank else ["id", "x"])
        comm.barrier()

    run_threads(2, body)
