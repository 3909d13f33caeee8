"""What survives plain Arrow survives faro: pandas' dtypes, labels and indexes, and row counts."""

import datetime
import decimal
import io
import json

import faro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import run_threads
from tables import errors, read, shuffle

BIG = 2**60 + 1
TIMES = pd.to_datetime(["2024-03-31 00:30", None, "1969-12-31 00:00", "2024-10-27 00:30"], utc=True)
COLUMNS = {
    "Int64": pd.array([BIG, None, BIG + 1, -1], "Int64"),
    "UInt64": pd.array([2**64 - 1, None, 2**64 - 2, 0], "UInt64"),
    "Int8": pd.array([1, 2, 3, 4], "Int8"),
    "Float32": pd.array([0.5, None, 1, 2], "Float32"),
    "boolean": pd.array([True, None, False, True], "boolean"),
    "string": pd.array(["007", None, "", "7"], "string"),
    "str": pd.array(["007", None, "", "7"], "str"),
    "arrow int": pd.array([BIG, None, BIG + 1, 0], "int64[pyarrow]"),
    "arrow float": pd.array([0.5, None, 1, 2], "float32[pyarrow]"),
    "arrow bool": pd.array([True, None, False, True], "bool[pyarrow]"),
    "arrow date": pd.array([datetime.date(1, 1, 1), None] * 2, "date32[pyarrow]"),
    "arrow time": pd.array(TIMES, pd.ArrowDtype(pa.timestamp("ms", "Asia/Tokyo"))),
    "arrow binary": pd.array([b"\xff", None, b"", b"a"], "binary[pyarrow]"),
    "category": pd.Categorical(["b", None, "a", "b"], ["z", "b", "a"]),
    "ordered": pd.Categorical([3, None, 1, 3], [3, 2, 1], ordered=True),
    "many categories": pd.Categorical.from_codes([5, 1, -1, 5], np.arange(20_000)[::-1]),
    "zone": TIMES.tz_convert("Europe/Lisbon").as_unit("ms"),
    "timedelta": pd.to_timedelta([1, None, -5, 0], "s"),
    "period": pd.PeriodIndex(["2024-01", None, "1999-12", "2024-01"], freq="M"),
    "interval": pd.interval_range(0, 4),
    "decimal": [decimal.Decimal("1.10"), None] * 2,
}
FRAME = pd.DataFrame({"p": [0, 1, 0, 1], "c": COLUMNS["Int64"]})


def plain(data):
    return pd.DataFrame.from_arrow(data)


def assert_same(got, wanted):
    pd.testing.assert_frame_equal(got, wanted, check_exact=True)
    assert got.attrs == wanted.attrs


def concat(frames):
    return pd.concat(frames, ignore_index=frames[0].index.names == [None])


def gather(*inputs):
    """The frame that all ranks get."""
    tables = run_threads(
        len(inputs), lambda comm: read(faro.allgather_table(comm, inputs[comm.rank]))
    )
    assert all(table.schema.equals(tables[0].schema, check_metadata=True) for table in tables)
    return plain(tables[0])


def check_every_way(frame, partition_column="p"):
    """`frame` has 0, 1, 0, 1 in its partition column. Plain Arrow is the oracle."""
    wanted = plain(frame)

    def body(comm):
        assert_same(plain(faro.allgather_table(comm, frame)), concat([wanted] * 2))
        with faro.shuffle_table(comm, frame, partition_column=partition_column) as result:
            for rows in (result, *result):
                batches = list(pa.RecordBatchReader.from_stream(rows))
                for got in (plain(rows), concat([batch.to_pandas() for batch in batches])):
                    assert_same(got, concat([wanted.take([comm.rank, comm.rank + 2])] * 2))

    run_threads(2, body)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_values_and_dtype(name):
    frame = pd.DataFrame({"p": FRAME["p"], name: COLUMNS[name]})
    assert_same(plain(frame), frame)
    check_every_way(frame)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(list("abcd"), name="customer"),
        pd.Index([5, 3, 9, 1], name="c"),
        pd.RangeIndex(4, name="id"),
        pd.RangeIndex(BIG, BIG - 11, -3, name="id"),
        pd.RangeIndex(4, name="c"),
        pd.RangeIndex(4, name=0),
        pd.MultiIndex.from_arrays([list("aabb"), [1, 2, 1, 2]], names=["x", "y"]),
        *(pd.Index(COLUMNS[name], name=name) for name in ("zone", "period", "ordered")),
    ],
    ids=lambda index: f"{type(index).__name__}{list(index.names)}",
)
def test_a_named_index_is_kept(index):
    check_every_way(FRAME.set_axis(index))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([7, 3]),
        pd.RangeIndex(2),
        pd.Index([0.5, np.nan], name="level"),
        pd.to_datetime(["2024-01-01", "2024-01-02"]),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["x", "y"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_column_labels_are_kept(labels):
    frame = FRAME.set_axis(labels, axis=1).rename_axis("id")
    check_every_way(frame, pa.table(frame).column_names[0])


def test_attrs_need_not_be_strict_json():
    frame = FRAME.copy()
    frame.attrs = {"z": float("inf"), "a": [10**30, 0.1, '\udc80"NaN', "é\U0001f600", "\1token:1"]}
    check_every_way(frame)


def test_unnamed_levels_are_dropped():
    levels = pd.MultiIndex.from_arrays([list("abcd"), range(4)], names=[None, "id"])
    assert_same(gather(FRAME.set_axis(levels)), FRAME.set_axis(levels.droplevel(0)))
    inputs = [FRAME, FRAME.iloc[[2, 0, 1]], FRAME.set_axis(list("abcd")), FRAME.iloc[2:]]
    assert_same(gather(*inputs), pd.concat(inputs, ignore_index=True))


def test_an_index_is_a_key_whether_or_not_it_is_a_range():
    inputs = [FRAME.set_axis(pd.Index(ids, name="id")) for ids in (range(4), [3, 0, 1, 2])]
    parts = [plain(part) for part in shuffle(inputs, by="id", partitions=3)]
    assert sum(part.index.nunique() for part in parts) == 4
    got, wanted = (pd.concat(all).sort_index(kind="stable") for all in (parts, inputs))
    assert_same(got, wanted)


@pytest.mark.parametrize("index", [pd.Index(list("abcd")), pd.RangeIndex(10, 14)])
def test_an_index_comes_through_parquet_batch_by_batch(index):
    frame = FRAME.set_axis(index.rename("id"))
    frame.to_parquet(file := io.BytesIO(), row_group_size=3)
    parquet = pq.ParquetFile(file)
    reader = pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches(1))
    assert_same(gather(reader, None), frame)


def test_a_range_that_is_out_of_date_is_not_believed():
    table = pa.table(FRAME.rename_axis("id"))
    for inputs in ([table[1:], table[:0]], [pa.concat_tables([table] * 2)]):
        assert_same(gather(*inputs), concat([plain(one) for one in inputs]))
    assert_same(gather(table[:0], table), FRAME.rename_axis("id"))


def test_an_index_on_one_rank_only():
    indexed = FRAME.assign(id=list("abcd")).set_index("id")
    as_column = FRAME.assign(id=list("abcd"))
    assert_same(gather(indexed, as_column), concat([as_column] * 2))
    assert_same(gather(FRAME[:0], indexed, FRAME[:0].rename_axis("id")), indexed)
    for error in errors([indexed, FRAME], faro.Mismatch, by="p"):
        assert '"id" is large_string on rank 0, but missing on rank 1' in str(error)


@pytest.mark.parametrize("index", [pd.RangeIndex(0, name="id"), pd.Index([], name="id")])
def test_a_frame_with_only_an_empty_index_adopts_the_others_schema(index):
    empty = pd.DataFrame(index=index)
    assert_same(gather(empty, FRAME, empty), FRAME)
    assert_same(gather(empty, empty), plain(empty))
    [rows] = shuffle([empty, FRAME], by="p", partitions=1)
    assert_same(plain(rows), FRAME)


def column_of(values, dtype):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize(
    ("other", "values", "dtype"),
    [
        (column_of([BIG + 1, None], "Int64"), [BIG + 1, None], "Int64"),
        (column_of([BIG + 1, None], "int64[pyarrow]"), [BIG + 1, None], "int64[pyarrow]"),
        (column_of([BIG + 1, None], object), [BIG + 1, None], "Int64"),
        (column_of([None], object), [None], "Int64"),
        (column_of([None], "null[pyarrow]"), [None], "Int64"),
        (pa.table({"c": pa.nulls(1)}), [None], "Int64"),
        (pa.table({"c": [5]}), [5], "int64"),
        (column_of([], object), [], "int64"),
        (column_of([], "float64"), [], "int64"),
        (column_of([np.nan], "float64"), [None], "Int64"),
        (column_of([None], "str"), [None], "Int64"),
        (column_of([None], "datetime64[s, UTC]"), [None], "Int64"),
        (column_of([7], "int8"), [7], "int64"),
        (column_of([7, None], "UInt8"), [7, None], "Int64"),
        (column_of([7, None], "int8[pyarrow]"), [7, None], "int64[pyarrow]"),
        (column_of([7], "category"), [7], "int64"),
        (None, [], "int64"),
    ],
)
def test_ranks_that_differ_get_a_dtype_that_holds_all_values(other, values, dtype):
    mine = column_of([BIG], "int64")
    assert_same(gather(mine, other), column_of([BIG, *values], dtype))
    assert_same(gather(other, mine, mine), column_of([*values, BIG, BIG], dtype))
    assert_same(gather([other, mine], None), column_of([*values, BIG], dtype))


@pytest.mark.parametrize(
    ("narrow", "value", "wide"),
    [
        ("UInt8", BIG, "Int64"),
        ("Float32", 0.1, "Float64"),
        ("int8[pyarrow]", BIG, "int64[pyarrow]"),
    ],
)
def test_a_dtype_from_before_a_cast_does_not_narrow_other_rows(narrow, value, wide):
    before, other = pa.table(column_of([1, None], narrow)), pa.table({"c": [value]})
    cast = before.cast(other.schema.with_metadata(before.schema.metadata))
    assert_same(gather(cast, other), column_of([1, None, value], wide))


def decimals(*texts):
    return [decimal.Decimal(text) for text in texts]


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (column_of([-1, None], "Int8"), column_of([255], "UInt8"), "Int16"),
        (column_of([-1], "int8"), column_of([255], "uint8"), "int16"),
        (column_of([0.5, None], "Float32"), column_of([0.1], "float64"), "Float64"),
        (column_of(decimals("12.50"), object), column_of(decimals("1.125"), object), object),
        (column_of(["a"], "category"), column_of(["b"], "str"), "str"),
        (column_of(["a"], "category"), column_of(["b"], "string"), "string"),
        (column_of(["a"], object), column_of(["b"], "str"), "str"),
        (
            column_of([b"a"], "binary[pyarrow]"),
            column_of([b"b"], "large_binary[pyarrow]"),
            "large_binary[pyarrow]",
        ),
        (pd.read_csv(io.StringIO("c,d\n,"))[["c"]], column_of(["a"], "str"), "str"),
        (column_of([np.nan], "float64"), column_of(["a"], "category"), "category"),
        (column_of([np.nan], "float64"), column_of([True], "boolean"), "boolean"),
        (column_of([None], "Int8"), column_of(TIMES, TIMES.dtype), TIMES.dtype),
    ],
    ids=lambda case: str(case["c"].dtype if isinstance(case, pd.DataFrame) else ""),
)
def test_a_settled_column_gets_a_dtype_for_its_new_type(first, second, dtype):
    for frames in ([first, second], [second, first]):
        values = [None if pd.isna(value) else value for frame in frames for value in frame["c"]]
        assert_same(gather(*frames), column_of(values, dtype))


def test_dtypes_follow_columns_that_come_in_another_order():
    first = pd.DataFrame({"a": pd.array([None, BIG], "Int64"), "b": [1, 2], "id": ["x", "y"]})
    second = pd.DataFrame({"b": [None], "a": [3], "id": ["z"]})
    frames = [frame.set_index("id") for frame in (first, second)]
    assert_same(gather(*frames), pd.concat(frames).astype("Int64"))


def test_a_fixed_schema_from_pandas_brings_its_dtypes_and_index():
    for frame in (FRAME, FRAME.iloc[[3, 1, 0]], FRAME.rename_axis("id")):
        schema = pa.Schema.from_pandas(frame)
        [rows] = shuffle([frame.astype(object), None], by="p", partitions=1, schema=schema)
        assert_same(plain(rows), concat([frame]))


def test_a_rank_without_pandas_gets_the_dtypes_too():
    frame = column_of([BIG, None], "Int64")
    got = gather(pl.DataFrame({"c": [None, 1]}), frame)
    assert_same(got, column_of([None, 1, BIG, None], "Int64"))


def test_a_dtype_that_pandas_could_not_apply_is_left_out():
    lists = column_of([[1], None], pd.ArrowDtype(pa.list_(pa.int8())))
    assert gather(lists)["c"][0].tolist() == [1]
    text = pa.table(column_of(["7"], "str"))
    cast = text.cast(pa.schema({"c": pa.int64()}, text.schema.metadata))
    assert_same(gather(cast), column_of([7], "int64"))


@pytest.mark.parametrize(
    "notes",
    [
        {"index_columns": [7, None, "gone", {"kind": "range", "name": "id"}], "columns": [7, {}]},
        {"index_columns": [], "columns": [], "deep": json.loads("[" * 300 + "]" * 300)},
    ],
)
def test_damaged_metadata_changes_no_column(notes):
    table = pa.table({"c": [BIG]}, metadata={"pandas": json.dumps(notes)})
    assert_same(gather(table, table), column_of([BIG] * 2, "int64"))


def no_columns(rows):
    return pa.table({"unused": np.zeros(rows)}).select([])


def test_rows_with_no_columns_are_rows(run):
    def body(comm):
        frames = [pd.DataFrame(index=["an", "index"]), pl.DataFrame(height=3)]
        mine = [None, [no_columns(0), no_columns(200_000)], frames][comm.rank]
        gathered = faro.allgather_table(comm, mine)
        return gathered.num_rows, pa.table(gathered).shape, plain(gathered).shape

    assert run(3, body) == [(200_005, (200_005, 0), (200_005, 0))] * 3


def test_rows_with_no_columns_have_no_key_and_fit_no_other_rows():
    for error in errors([no_columns(5), None], faro.InvalidArgument, by="p"):
        assert 'no column "p"' in str(error)
    with pytest.raises(faro.Mismatch, match='"p" is missing on rank 0, but int64 on rank 1'):
        gather(no_columns(5), FRAME)


OBJECTS = pl.DataFrame({"p": [0, 1], "o": pl.Series([object(), object()], dtype=pl.Object)})


@pytest.mark.parametrize(
    "data",
    [
        lambda: OBJECTS,
        lambda: [None, OBJECTS],
        lambda: OBJECTS.lazy().collect_batches(),
        lambda: pl.DataFrame({"p": [0], "o": OBJECTS["o"].reshape((1, 2))}),
        lambda: OBJECTS.with_columns(OBJECTS["o"].ext.to(pl.Extension("x", pl.Object))),
    ],
)
def test_polars_objects_are_refused_on_every_rank(data):
    def body(comm):
        for move in (faro.allgather_table, lambda *args: faro.shuffle_table(*args, "p")):
            kind = faro.InvalidArgument if comm.rank else faro.Aborted
            with pytest.raises(kind, match=r'column "o" has the Polars type .*Object.*pointers'):
                move(comm, data() if comm.rank else None)
        comm.barrier()

    run_threads(2, body)


@pytest.mark.parametrize("rows", [0, 5])
def test_a_polars_query_is_read_batch_by_batch(rows):
    query = pl.LazyFrame({"c": range(5)}).filter(pl.col("c") < rows)
    assert_same(gather(query.collect_batches(chunk_size=2)), column_of(range(rows), "int64"))
