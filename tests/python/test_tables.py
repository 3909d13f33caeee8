"""Tables from and to each engine. The test_table_* files go through Arrow's layouts and keys."""

import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import faro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import run_threads


def rows_of(rank, count=300):
    row = np.arange(count) + 1_000_000 * rank
    return pa.table({"key": row % 17, "row": row, "text": [f"text number {n}" for n in row]})


def as_rows(table):
    return sorted(zip(*table.to_pydict().values(), strict=True))


def all_rows(size, count=300):
    return as_rows(pa.concat_tables(rows_of(rank, count) for rank in range(size)))


def through_duckdb(source):
    return duckdb.connect().sql("select * from source")


SOURCES = {
    "table": lambda table: table,
    "batches": lambda table: iter(table.to_batches(7)),
    "reader": lambda table: pa.RecordBatchReader.from_batches(table.schema, table.to_batches(50)),
    "list": lambda table: [table[:10], None, table[10:]],
    "pandas": lambda table: table.to_pandas().set_axis([f"i{n}" for n in range(len(table))]),
    "polars": pl.DataFrame,
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
}
READERS = {
    "pyarrow": pa.table,
    "batches": lambda rows: pa.RecordBatchReader.from_stream(rows).read_all(),
    "pandas": lambda rows: pa.table(pd.DataFrame.from_arrow(rows)),
    "polars": lambda rows: pl.DataFrame(rows).to_arrow(),
    "duckdb": lambda rows: pa.table(through_duckdb(rows)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_to_every_reader(source):
    def body(comm):
        data = SOURCES[source](rows_of(comm.rank))
        with faro.shuffle_table(comm, data, by=["key"], partitions=5) as result:
            parts = {partition.id: as_rows(pa.table(partition)) for partition in result}
            for read in READERS.values():
                assert {part.id: as_rows(read(part)) for part in result} == parts
                assert as_rows(read(result)) == sorted(sum(parts.values(), []))  # noqa: RUF017
        gathered = faro.allgather_table(comm, SOURCES[source](rows_of(comm.rank)))
        for read in READERS.values():
            assert as_rows(read(gathered)) == all_rows(2)
        return parts

    first, second = run_threads(2, body)
    assert (list(first), list(second)) == ([0, 2, 4], [1, 3])
    parts = (first | second).values()
    assert sorted(row for part in parts for row in part) == all_rows(2)
    assert sum(len({row[0] for row in part}) for part in parts) == 17


def test_own_placement_and_a_rank_with_no_data(run):
    def body(comm):
        data = None if comm.rank == 1 else rows_of(comm.rank)
        owners = [2] * 10 + [1] * 10
        result = faro.shuffle_table(
            comm, data, partition_column="key", partitions=20, owners=owners
        )
        assert pa.schema(result) == rows_of(0).schema
        assert len(result) == owners.count(comm.rank)
        for partition in result:
            table = pa.table(result.partition(partition.id))
            expected = [*range(300), *range(2_000_000, 2_000_300)]
            assert table["row"].to_pylist() == [n for n in expected if n % 17 == partition.id]
            assert (pa.schema(partition), partition.num_rows) == (table.schema, len(table))
            assert table.nbytes / 2 <= partition.nbytes <= 2 * table.nbytes + 1024
        return result.num_rows, faro.allgather_table(comm, data).num_rows

    rows, gathered = zip(*run(3, body), strict=True)
    assert (rows[0], sum(rows), gathered) == (0, 600, (600,) * 3)


def test_a_stream_outlives_its_result_on_any_thread(tmp_path):
    with faro.init() as comm:
        terms = {"memory_limit": "1MiB", "spill_dir": tmp_path}
        with faro.shuffle_table(comm, rows_of(0, 100_000), "key", **terms) as result:
            assert result.statistics()["spilled_bytes"] > 0
            (partition,) = result
            readers = [pa.RecordBatchReader.from_stream(rows) for rows in (partition, result)]
            partition.__arrow_c_stream__()
    with ThreadPoolExecutor(2) as pool:
        for table in pool.map(pa.RecordBatchReader.read_all, readers):
            assert table.equals(rows_of(0, 100_000))
    with pytest.raises(faro.InvalidArgument, match="closed"):
        pa.table(partition)


def test_a_released_partition_cannot_be_read_again():
    (partition,) = faro.shuffle_table(faro.init(), rows_of(0), "key")
    table = pa.table(partition)
    partition.release()
    assert table.equals(rows_of(0))
    with pytest.raises(faro.InvalidArgument, match="released"):
        pa.table(partition)


def failing(error):
    yield from rows_of(1).to_batches()
    raise error


def failing_reader(error):
    return pa.RecordBatchReader.from_batches(rows_of(1).schema, failing(error))


class NoCapsule:
    def __arrow_c_stream__(self, requested_schema=None):
        return 3


@pytest.mark.parametrize(
    "move", [faro.allgather_table, lambda *args: faro.shuffle_table(*args, "key")]
)
@pytest.mark.parametrize(
    ("data", "raised", "words"),
    [
        (lambda: failing(OSError("disk on fire")), OSError, "disk on fire"),
        (lambda: failing_reader(OSError("disk on fire")), faro.Error, "disk on fire"),
        (lambda: failing_reader(KeyboardInterrupt()), KeyboardInterrupt, None),
        (lambda: {"key": [1]}, faro.InvalidArgument, "data is a dict"),
        (lambda: ["a.parquet"], faro.InvalidArgument, "data holds a str"),
        (NoCapsule, faro.InvalidArgument, "must return a capsule"),
    ],
)
def test_an_error_in_the_data_reaches_every_rank(move, data, raised, words):
    def body(comm):
        with pytest.raises(raised if comm.rank else faro.Error, match=words):
            move(comm, data() if comm.rank else rows_of(0))
        assert comm.allreduce(1) == 2

    run_threads(2, body)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "partition_column"),
        ({"by": "key", "partition_column": "key"}, "partition_column"),
        ({"by": [0]}, "by has 0"),
        ({"by": "kye"}, "kye.*key.*row.*text"),
        ({"by": "key", "partitions": 0}, "partitions"),
        ({"by": "key", "memory_limit": 0}, "memory_limit"),
        ({"by": "key", "owners": [1]}, "owners"),
        ({"by": "key", "owners": []}, "owners is empty"),
        ({"by": "\udc80"}, "UTF-8"),
        ({"by": "key", "spill_dir": "/tmp\0x"}, "null byte"),
        ({"by": "kye", "progress": 300}, "kye"),
        ({"by": "key", "spill_dir": 3}, "spill_dir is 3"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(faro.InvalidArgument, match=words):
        faro.shuffle_table(faro.init(), rows_of(0), **arguments)


def test_ctrl_c_ends_a_shuffle_that_never_waits(ctrl_c):
    # Far more than can be read in the test's time, and no Python code runs for it.
    endless = duckdb.connect().sql("select null::boolean as key from range(1000000000000)")
    stream = endless.to_arrow_reader(1000)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        faro.shuffle_table(faro.init(), stream, "key")


def test_input_is_read_on_the_calling_thread():
    threads = set()

    def batches():
        for batch in rows_of(0).to_batches(100):
            threads.add(threading.get_ident())
            yield batch

    reader = pa.RecordBatchReader.from_batches(rows_of(0).schema, batches())
    assert faro.shuffle_table(faro.init(), reader, "key").num_rows == 300
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize(
    ("source", "words"), [("table", "100%"), ("polars", "100%"), ("batches", "300 rows")]
)
def test_rank_0_alone_shows_progress(source, words, capsys):
    def body(comm):
        data = SOURCES[source](rows_of(comm.rank))
        faro.shuffle_table(comm, data, "key", progress=True).close()
        faro.shuffle_table(comm, rows_of(comm.rank), "key").close()

    run_threads(2, body)
    shown = capsys.readouterr()
    assert (shown.out, shown.err.count("\n")) == ("", 1)
    assert words in shown.err
