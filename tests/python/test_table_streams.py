"""Tables stream through a shuffle in bounded memory, and can be read again."""

import os

import faro
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from harness import faro_run, python, run_command, run_threads
from tables import errors, read, sent_bytes, shuffle

GROWTH = """
    import re
    import faro, numpy as np, pyarrow as pa

    def mebibytes(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

    comm = faro.init()
    rows = 1 << 21
    blob = pa.py_buffer(np.ones(100 << 20, np.uint8))
    ends = pa.py_buffer(np.array([0, len(blob)], np.int32))
    value = pa.Array.from_buffers(pa.binary(), 1, [None, ends, blob])
    large = pa.table({"key": np.arange(rows), "x": np.ones(rows), "y": np.ones(rows, np.int8)})
    one_row = pa.table({"key": [1], "value": value})
    for data, partitions in ([large] * 2, 3), (large[: 1 << 17], 20_000), (one_row, 1):
        open("/proc/self/clear_refs", "w").write("5")
        before = mebibytes("VmRSS")
        options = {"partitions": partitions, "memory_limit": "16MiB"}
        with faro.shuffle_table(comm, data, "key", **options) as result:
            # Whoever reads a value holds all of it.
            batches = pa.RecordBatchReader.from_stream(result) if partitions > 1 else []
            got = comm.allreduce(sum(map(len, batches)))
            print(mebibytes("VmHWM") - before, got)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_no_batch_or_value_is_too_large_for_the_limit(transport):
    environment = {**os.environ, "FARO_TRANSPORTS": transport}
    done = run_command([*faro_run(2), *python(GROWTH)], env=environment)
    assert done.returncode == 0, done.stderr
    lines = [tuple(map(int, line.split()[-2:])) for line in done.stdout.splitlines()]
    assert sorted({rows for _, rows in lines}) == [0, 1 << 18, 1 << 23]
    assert max(growth for growth, _ in lines) <= 16 + 48, lines


def test_streams_are_independent_and_spilling_changes_nothing():
    table = pa.table({"key": np.arange(300_000) % 1000, "text": np.arange(300_000).astype(str)})

    def body(comm):
        with faro.shuffle_table(comm, table, "key", partitions=6, memory_limit="1MiB") as result:
            assert result.statistics()["spilled_bytes"] > table.nbytes / 2
            readers = [pa.RecordBatchReader.from_stream(result) for _ in range(2)]
            first = readers[0].read_next_batch()
        whole = readers[1].read_all()
        assert pa.Table.from_batches([first, *readers[0]]) == whole
        return whole

    in_memory = shuffle([table, table], by="key", partitions=6)
    assert run_threads(2, body) == [pa.concat_tables(in_memory[rank::2]) for rank in range(2)]


def test_sizes_read_nothing_from_disk():
    table = pa.table({"key": np.arange(300_000)})

    def body(comm):
        with faro.shuffle_table(comm, table, "key", memory_limit="256KiB") as result:
            [partition] = result
            before = result.statistics()["disk_read_bytes"]
            assert result.num_rows == table.num_rows
            assert partition.nbytes == 8 * partition.num_rows == table.nbytes
            assert result.statistics()["disk_read_bytes"] == before

    run_threads(1, body)


def test_what_lies_under_nulls_stays_behind():
    valid = pa.py_buffer(np.packbits(np.arange(1000) % 100 == 0, bitorder="little"))
    ends = pa.py_buffer(np.arange(0, 1_001_000, 1000, np.int32))
    items = pa.array(np.ones(1_000_000, np.int8))
    blobs = pa.Array.from_buffers(pa.binary(), 1000, [valid, ends, items.buffers()[1]])
    lists = pa.Array.from_buffers(pa.list_(pa.int8()), 1000, [valid, ends], children=[items])
    table = pa.table({"key": np.arange(1000), "blob": blobs, "list": lists})
    for partitions in (1, 3):
        assert sent_bytes([table], by="key", partitions=partitions) < 50_000


def ordered(words, rows):
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), words, ordered=True)
    return pa.record_batch({"p": np.zeros(rows, int), "rank": column})


def test_a_new_ordered_dictionary_costs_one_more_batch():
    [got] = shuffle([[ordered(["a"], 1), *[ordered(["b"], 1000)] * 50]], partition_column="p")
    assert list(map(len, got["rank"].chunks)) == [1, 50_000]


def test_more_ordered_dictionaries_than_the_limit_holds_are_an_error():
    batches = (ordered([f"{number:0300000}"], 1) for number in range(100))
    options = {"partition_column": "p", "memory_limit": "1MiB"}
    for error in errors([batches, None], faro.OutOfResources, **options):
        assert '"rank" has had 4 different ordered dictionaries' in str(error)


@pytest.mark.skipif("LARGE_TABLES" not in os.environ, reason="takes 8 GiB; set LARGE_TABLES=1")
@pytest.mark.parametrize("type", [pa.large_binary(), pa.large_list(pa.binary_view())])
def test_a_row_past_2_gib(type):
    blob = pa.py_buffer(np.tile(np.arange(251, dtype=np.uint8), 9_000_000))
    ends = np.linspace(0, len(blob), 2 if type == pa.large_binary() else 8).astype(np.int64)
    column = pa.Array.from_buffers(
        pa.large_binary(), len(ends) - 1, [None, pa.py_buffer(ends), blob]
    )
    if type != column.type:
        views = pa.concat_arrays([pa.array([value.as_py()], pa.binary_view()) for value in column])
        column = pa.LargeListArray.from_arrays([0, len(views)], views)
    table = pa.table({"key": [1], "value": column})

    def body(comm):
        with faro.shuffle_table(comm, table, "key", memory_limit="64MiB") as result:
            assert read(result).equals(table)

    run_threads(1, body, deadline=600)


def test_one_scan_feeds_two_shuffles():
    def body(comm):
        with (
            faro.TableShuffle(comm, by="a", partitions=3) as one,
            faro.TableShuffle(comm, by="b") as other,
        ):
            with pytest.raises(faro.InvalidArgument, match="has not finished"):
                one.report()
            for number in range(4):
                batch = pa.record_batch({"a": [number], "b": [comm.rank]})
                one.insert(batch)
                other.insert(batch)
            other.finish()
            one.finish()
            return [pa.table(part)["a"].to_pylist() for part in one], other.num_rows

    results = run_threads(2, body)
    parts = [part for mine, _ in results for part in mine]
    assert sorted(number for part in parts for number in set(part)) == [0, 1, 2, 3]
    assert sum(map(len, parts)) == sum(rows for _, rows in results) == 8


class OnlyAnArray:
    def __init__(self, batch):
        self.__arrow_c_array__ = batch.__arrow_c_array__


def test_arrays_lazy_frames_and_datasets_are_streams(tmp_path):
    batch = pa.record_batch({"k": [1, 2, 3]})
    ds.write_dataset(batch, tmp_path, format="parquet")
    dataset = ds.dataset(tmp_path)
    sources = [
        OnlyAnArray(batch),
        batch.to_struct_array(),
        pl.scan_parquet(tmp_path),
        dataset,
        dataset.scanner(filter=ds.field("k") > 0),
    ]

    def body(comm):
        for source in [*sources, sources]:
            rows = pa.table(faro.shuffle_table(comm, source, "k"))["k"].to_pylist()
            assert rows == [1, 2, 3] * (len(sources) if source is sources else 1)
        assert pa.schema(faro.allgather_table(comm, sources[2].filter(False))).names == ["k"]

    run_threads(1, body)
