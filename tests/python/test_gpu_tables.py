"""Tables in GPU memory. gpus.py says what these run on."""

import contextlib
import ctypes
import decimal
import sys
import types

import faro
import gpu_tables
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from gpu_tables import GpuBatch, GpuStream, from_device_array, from_device_stream
from gpus import ON_HARDWARE, needs_gpus, run_on_gpus

pytestmark = needs_gpus

ROWS = 200_000 if ON_HARDWARE else 5_000


def flat_table(rank, rows=ROWS):
    """The layouts that the GPU partitions. "row" numbers the rows of all ranks."""
    draw = np.random.default_rng(rank)

    def with_nulls(values, kind=None):
        return pa.array(values, kind, mask=draw.random(rows) < 0.1)

    numbers = draw.integers(0, 1000, rows)
    words = np.array(["", "a", "é" * 9, *(f"word {n}" * (n % 7) for n in range(997))], object)
    return pa.table(
        {
            "row": np.arange(rows) + rank * rows,
            "key": with_nulls(numbers),
            "place": pa.array(numbers % 5, pa.int32()),
            "small": with_nulls(numbers.astype("i1")),
            "real": pa.array(numbers / 8, pa.float32()),
            "flag": with_nulls(numbers % 3 == 0),
            "time": with_nulls(numbers, pa.timestamp("us", "UTC")),
            "money": with_nulls(numbers.astype("i4")).cast(pa.decimal128(20, 2)),
            "text": with_nulls(words[draw.integers(0, 1000, rows)], pa.string()),
            "long": pa.array(words[numbers], pa.large_string()),
        }
    )


def in_batches(table):
    """Slices, so that offsets are not multiples of 8. One is empty."""
    (whole,) = table.to_batches()
    return pa.Table.from_batches([whole[:3], whole[3:3], whole[3:1001], whole[1001:]])


def assert_same(got, expected):
    assert got.schema == expected.schema
    assert [name for name in got.column_names if not got[name].equals(expected[name])] == []


@pytest.mark.parametrize(
    "settings",
    [{}, {"gpu_direct": "off"}, {"device_memory_limit": "64KiB"}, {"transports": "tcp"}],
    ids=str,
)
def test_rows_reach_the_partition_that_a_column_names(settings):
    def body(comm):
        tables = [flat_table(rank) for rank in range(2)]
        everything, source = pa.concat_tables(tables), GpuStream(in_batches(tables[comm.rank]))
        with faro.shuffle_table(comm, source, partition_column="place", partitions=6) as result:
            assert source.released and not gpu_tables.unreleased
            parts = [everything.filter(pc.field("place") == partition.id) for partition in result]
            for partition, expected in zip(result, parts, strict=True):
                for read in (from_device_stream, from_device_array, pa.table):
                    assert_same(read(partition), expected)
            for read in (from_device_stream, from_device_array):
                assert_same(read(result), pa.concat_tables(parts))
            return result.statistics()

    for statistics in run_on_gpus(body, **settings):
        if "device_memory_limit" not in settings:
            assert statistics["device_partitioned_rows"] == ROWS
            assert (statistics["device_direct_bytes"] > 0) == (not settings)


@pytest.mark.parametrize("by", [["key"], ["text"], ["flag", "real", "money", "long"]], ids=str)
def test_keys_go_where_the_host_sends_them_also_beside_a_host_rank(by):
    def body(comm):
        mine = flat_table(comm.rank)
        on_gpu = GpuBatch(mine.to_batches()[0])
        with faro.shuffle_table(comm, mine, by, partitions=7) as result:
            expected = [pa.table(partition) for partition in result]
        for source in (on_gpu, on_gpu if comm.rank else mine):
            with faro.shuffle_table(comm, source, by, partitions=7) as result:
                parts = [from_device_array(partition) for partition in result]
                assert result.statistics()["device_partitioned_rows"] == ROWS * (source is on_gpu)
            for part, on_host in zip(parts, expected, strict=True):
                assert_same(part, on_host)
        return parts

    parts = [part for of_rank in run_on_gpus(body) for part in of_rank]
    everything = pa.concat_tables(flat_table(rank) for rank in range(2))
    assert_same(pa.concat_tables(parts).sort_by("row"), everything)
    *in_parts, in_all = (rows.group_by(by).aggregate([]).num_rows for rows in [*parts, everything])
    assert sum(in_parts) == in_all


def test_other_layouts_go_through_the_host():
    def body(comm):
        rows = pa.record_batch(
            {
                "place": [0, 1, 1, 0],
                "list": [[1, None], None, [], [4]],
                "struct": [{"a": 1, "b": "x"}, {"a": None, "b": "yz"}, None, {"a": 4, "b": None}],
                "coded": pa.array(["u", None, "v", "u"]).dictionary_encode(),
                "nothing": pa.nulls(4),
            }
        )
        with faro.shuffle_table(comm, GpuBatch(rows), partition_column="place") as result:
            expected = [row for row in rows.to_pylist() if row["place"] == comm.rank] * 2
            assert from_device_stream(result).to_pylist() == expected
            assert from_device_array(result).to_pylist() == expected

    run_on_gpus(body)


def test_inserts_mix_and_a_result_is_shuffled_again_where_its_input_was():
    def body(comm):
        (mine,) = flat_table(comm.rank, 300).to_batches()
        with faro.TableShuffle(comm, partition_column="place", partitions=5) as first:
            first.insert([GpuBatch(mine[:100]), None, mine[100:200]])
            first.insert(GpuStream(pa.table(mine[200:])))
            first.finish()
            assert first.statistics()["device_partitioned_rows"] == 200
            on_host = faro.shuffle_table(comm, pa.table(first), "key")
            for source in (first, list(first)):
                with faro.shuffle_table(comm, source, "key") as second:
                    assert second.statistics()["device_partitioned_rows"] == first.num_rows
                    assert_same(from_device_stream(second), pa.table(on_host))
        with on_host, faro.shuffle_table(comm, [on_host, mine], "text") as third:
            assert third.statistics()["device_partitioned_rows"] == 0
            return on_host.num_rows

    assert sum(run_on_gpus(body)) == 600


@contextlib.contextmanager
def cudf_stand_ins():
    """These hand a table over as cuDF 26.10 does."""

    class Table:
        def __init__(self, batch):
            self.batch = batch.rename_columns([""] * batch.num_columns)

        def __arrow_c_array__(self, requested_schema=None):
            raise AssertionError("this would copy to the host")

        def __arrow_c_device_array__(self, requested_schema=None):
            schema, array = GpuBatch(self.batch).__arrow_c_device_array__()
            # Like pylibcudf's callback, this function must not be called without the GIL.
            needs_gil = ctypes.cast(ctypes.pythonapi.PyThreadState_Get, ctypes.c_void_p)
            gpu_tables.array_in(array).array.release = needs_gil
            return schema, array

    class DataFrame:
        def __init__(self, table, stored, index_name=None):
            self.table, self.stored, self.copied = table, stored, False
            self.index = types.SimpleNamespace(names=[index_name])

        def head(self, rows):
            return DataFrame(self.table[:rows], self.stored)

        def to_arrow(self, preserve_index=None):
            return self.table

        def to_pylibcudf(self):
            columns = [column.chunk(0) for column in self.table.columns]
            columns = [column.cast(kind) for column, kind in zip(columns, self.stored, strict=True)]
            return Table(pa.record_batch(columns, self.table.column_names)), {}

        def __arrow_c_stream__(self, requested_schema=None):
            self.copied = True
            return self.table.__arrow_c_stream__()

    sys.modules["pylibcudf"] = types.SimpleNamespace(Table=Table)
    sys.modules["cudf"] = types.SimpleNamespace(DataFrame=DataFrame)
    try:
        yield Table, DataFrame
    finally:
        del sys.modules["pylibcudf"], sys.modules["cudf"]
        gpu_tables.unreleased.clear()


def test_cudf_tables_get_their_column_names():
    def body(comm):
        declared = pa.table(
            {
                "place": [0, 1],
                "text": pa.array(["a", "b"], pa.large_string()),
                "time": pa.array([1, 2], pa.timestamp("ms", "UTC")),
                "money": pa.array([decimal.Decimal("1.25"), None], pa.decimal128(5, 2)),
            },
            metadata={"note": "kept"},
        )
        stored = [pa.int64(), pa.string(), pa.timestamp("ms"), pa.decimal128(38, 2)]
        coded = declared.set_column(1, "text", declared["text"].dictionary_encode())

        def shuffled(source, place="place"):
            with faro.shuffle_table(comm, source, partition_column=place) as result:
                return from_device_array(result)

        with cudf_stand_ins() as (Table, DataFrame):
            numbered = shuffled(Table(declared.to_batches()[0]), "0")
            assert numbered.column_names == ["0", "1", "2", "3"]
            assert numbered["1"].to_pylist() == ["ab"[comm.rank]] * 2

            frame = DataFrame(declared, stored)
            rows = shuffled(frame)
            assert not frame.copied and rows.schema.metadata == {b"note": b"kept"}
            assert rows.schema.types == [*stored[:2], *declared.schema.types[2:]]
            assert rows.cast(declared.schema).equals(declared.take([comm.rank] * 2))

            narrower = [*stored[:3], pa.decimal64(18, 2)]
            for frame in (
                DataFrame(declared, stored, "id"),
                DataFrame(coded, None),
                DataFrame(declared, narrower),
            ):
                assert shuffled(frame).schema == frame.table.schema and frame.copied

    run_on_gpus(body)


def test_errors():
    def body(comm):
        table = flat_table(comm.rank, 10)
        on_gpu = GpuBatch(table.to_batches()[0])
        mine = on_gpu if comm.rank else table
        for call in (
            lambda: faro.range_shuffle(comm, mine, "key"),
            lambda: faro.join_shuffle(comm, table, [mine], "key"),
            lambda: faro.allgather_table(comm, mine),
        ):
            with pytest.raises(faro.Error, match=r"GpuBatch.* takes only tables in host memory"):
                call()

        source = GpuStream(table, "the source broke" if comm.rank else None)
        with pytest.raises(faro.Error, match="the source broke"):
            faro.shuffle_table(comm, source, "key")
        assert not gpu_tables.unreleased
        with pytest.raises(faro.Error, match="place"):
            faro.shuffle_table(comm, on_gpu, partition_column="place", partitions=1)
        wrong = types.SimpleNamespace(
            __arrow_c_device_array__=table.to_batches()[0].__arrow_c_array__
        )
        with pytest.raises(faro.Error, match="arrow_device_array"):
            faro.shuffle_table(comm, wrong, "key")

        with faro.shuffle_table(comm, on_gpu, "key") as result:
            result.__arrow_c_device_stream__(None, future_option=None)
            with pytest.raises(NotImplementedError, match="future_option"):
                result.__arrow_c_device_array__(future_option=1)

    run_on_gpus(body)
