"""Every Arrow layout arrives as it was sent, in few bytes and in batches of a useful size."""

import faro
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from harness import run_threads
from hypothesis import given
from hypothesis import strategies as st
from tables import LEAVES, NESTINGS, nest, random_array, read, sent_bytes, shuffle, types


def random_batch(column_types, length, partitions, rng):
    columns = {f"c{n}": random_array(type, length, rng) for n, type in enumerate(column_types)}
    return pa.record_batch({"p": rng.integers(0, partitions, length), **columns})


def check_travel(column_types, lengths, partitions, rng, **options):
    """`lengths` has those of each rank's batches."""
    schema = random_batch(column_types, 0, 1, rng).schema
    batches = [[random_batch(column_types, n, partitions, rng) for n in rank] for rank in lengths]
    inputs = [pa.Table.from_batches(rank, schema) for rank in batches]
    outputs = shuffle(inputs, partition_column="p", partitions=partitions, **options)
    rows = [row for table in inputs for row in table.to_pylist()]
    for id, table in enumerate(outputs):
        assert table.schema == schema
        assert table.to_pylist() == [row for row in rows if row["p"] == id]


@given(
    st.lists(types, min_size=1, max_size=3),
    st.lists(st.lists(st.integers(0, 150), max_size=3), min_size=1, max_size=3),
    st.sampled_from([1, 2, 7, 100]),
    st.integers(0, 1 << 32),
)
def test_any_type_travels_unchanged(column_types, lengths, partitions, seed):
    check_travel(column_types, lengths, partitions, np.random.default_rng(seed))


def test_every_flat_type_travels_unchanged():
    check_travel(LEAVES, [[130, 1], [0, 65]], 3, np.random.default_rng(1))


@pytest.mark.parametrize("outer", range(len(NESTINGS)))
def test_every_nesting_of_every_nesting_travels_unchanged(outer):
    column_types = [nest(NESTINGS[outer], inner(pa.string_view())) for inner in NESTINGS]
    check_travel(column_types, [[20, 3], [9]], 3, np.random.default_rng(outer))


def test_large_pieces_travel_unchanged():
    rng = np.random.default_rng(2)
    column_types = [pa.bool_(), pa.string(), *(nesting(pa.int16()) for nesting in NESTINGS)]
    batch = random_batch(column_types, 10_000, 1, rng).drop_columns("p")
    batch = batch.append_column("p", pa.array(rng.choice(3, 10_000, p=[0.8, 0.15, 0.05])))

    def body(comm):
        data = batch if comm.rank == 0 else None
        with faro.shuffle_table(comm, data, partition_column="p", partitions=3) as result:
            return {part.id: [c.to_pylist() for c in read(part).columns] for part in result}

    columns = [column.to_pylist() for column in batch.columns]
    for id, got in (pair for rank in run_threads(2, body) for pair in rank.items()):
        rows = np.flatnonzero(batch["p"].to_numpy() == id)
        assert got == [[column[row] for row in rows] for column in columns]


@pytest.mark.parametrize("nesting", range(len(NESTINGS)))
def test_a_row_larger_than_the_limit_travels_unchanged(nesting):
    rng = np.random.default_rng(nesting)
    items = random_array(NESTINGS[nesting](pa.string_view()), 5000, rng)
    lists = pa.ListArray.from_arrays([0, 3, 4998, 5000], items)
    table = pa.table({"p": [0, 0, 0], "list": lists, "blob": [b"a", rng.bytes(300_000), None]})
    got, _ = shuffle([None, table], partition_column="p", memory_limit="64KiB")
    assert got.to_pylist() == table.to_pylist()


def test_rows_of_very_different_sizes_keep_their_order_when_spilled():
    rng = np.random.default_rng(3)
    sizes = rng.choice([3, 40, 700_000], 60_000, p=[0.6, 0.3998, 0.0002])
    table = pa.table({"p": rng.integers(0, 5, len(sizes)), "blob": list(map(rng.bytes, sizes))})
    outputs = shuffle([table, table], partition_column="p", partitions=5, memory_limit="4MiB")
    for id, got in enumerate(outputs):
        assert got == pa.concat_tables([table.filter(pc.field("p") == id)] * 2)


@pytest.mark.parametrize("partitions", [129, 32_769, 1_000_000])
def test_any_number_of_partitions(partitions):
    chosen = np.random.default_rng(4).integers(0, partitions, 50_000)
    table = pa.table({"p": chosen, "row": np.arange(len(chosen))})

    def body(comm):
        data = table.slice(25_000 * comm.rank, 25_000)
        with faro.shuffle_table(comm, data, partition_column="p", partitions=partitions) as result:
            return pa.table(result)

    for rank, got in enumerate(run_threads(2, body)):
        assert got == table.filter(chosen % 2 == rank).sort_by("p")
        assert got["p"].num_chunks < 10


def test_small_pieces_are_joined_and_large_ones_are_not_copied():
    table = pa.table({"key": np.arange(200_000), "x": np.ones(200_000)})
    for got in shuffle([table.to_reader(500)], by="key", partitions=50):
        assert got["key"].num_chunks == 1

    def addresses(comm):
        with faro.shuffle_table(comm, table, by="key", partitions=2) as result:
            once, again = pa.table(result), pa.table(result)
            return [[c.buffers()[1].address for c in t["x"].chunks] for t in (once, again)]

    [(once, again)] = run_threads(1, addresses)
    assert once == again


def test_joined_batches_do_not_overflow_narrow_types():
    def batch(number):
        words = pa.array([f"{number} {word}" for word in range(100)])
        indices = pa.array(np.arange(4000) % 100, pa.int8())
        ends = pa.array([4000], pa.int16())
        return pa.record_batch(
            {
                "p": np.zeros(4000, int),
                "word": pa.DictionaryArray.from_arrays(indices, words),
                "run": pa.RunEndEncodedArray.from_arrays(ends, pa.array([number])),
            }
        )

    table = pa.Table.from_batches(map(batch, range(12)))
    for name in ("word", "run"):
        [got] = shuffle([table.select(["p", name])], partition_column="p")
        assert got[name].to_pylist() == table[name].to_pylist()


def test_joined_batches_do_not_overflow_32_bit_offsets():
    # Nulls take no memory, so each of these rows can have 2^30 items.
    nulls = pa.Array.from_buffers(pa.null(), 1 << 30, [None])
    row = pa.record_batch({"p": [0], "list": pa.ListArray.from_arrays([0, 1 << 30], nulls)})
    [got] = shuffle([[row] * 5], partition_column="p")
    assert pc.list_value_length(got["list"]).to_pylist() == [1 << 30] * 5


@pytest.mark.parametrize(
    ("batch_rows", "nulls", "type"),
    [(20_000, 0, pa.int8()), (200, 0.1, pa.int8()), (4000, 0.1, pa.string())],
)
def test_a_wide_table_in_many_partitions_does_not_swell(batch_rows, nulls, type):
    rng = np.random.default_rng(7)
    rows = max(2000, batch_rows)
    values = rng.integers(-128, 128, (500, rows), np.int8)
    columns = {
        f"c{n}": pa.array(row, mask=rng.random(rows) < nulls).cast(type)
        for n, row in enumerate(values)
    }
    table = pa.table({"p": rng.integers(0, 1000, rows, np.int16), **columns})

    def body(comm):
        options = {"partition_column": "p", "partitions": 1000, "memory_limit": "16MiB"}
        with faro.shuffle_table(comm, table.to_reader(batch_rows), **options) as result:
            numbers = result.statistics()
            assert numbers["sent_bytes"] < 2 * table.nbytes
            assert numbers["spilled_bytes"] < 2 * table.nbytes
            assert read(result) == table.sort_by("p")

    run_threads(1, body)


def test_a_slice_sends_only_its_own_bytes():
    words = pl.int_range(200_000, eager=True).cast(pl.String) + " and a tail that is not inline"
    frame = pl.DataFrame({"view": words, "category": words.cast(pl.Categorical)})
    frame = frame.with_columns(list=pl.concat_list("view"), key=pl.int_range(pl.len()))
    for whole in (frame, frame.to_arrow()):
        assert sent_bytes([whole.slice(100_000, 10), None], by="key") < 10_000


@pytest.mark.parametrize("streams", [1, 50])
def test_a_dictionary_travels_once_to_each_rank(streams):
    words = pa.array([f"{number:0100}" for number in range(20_000)])
    indices = np.random.default_rng(5).integers(0, len(words), 200_000, np.int32)
    table = pa.table({"word": pa.DictionaryArray.from_arrays(indices, words)})
    data = table.to_reader(4000) if streams == 1 else table.to_batches(4000)
    assert sent_bytes([data, None], by="word", partitions=64) < 4 * words.nbytes


def test_a_value_is_not_repeated_for_each_row_of_a_piece():
    words = pa.array(["x" * 10_000, *map(str, range(100_000))])
    table = pa.table({"word": pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), words)})
    assert sent_bytes([table], by="word") < 100_000


def test_endless_different_dictionaries_arrive_when_few_can_be_kept():
    def batch(number):
        words = pa.array([f"{number} {word:0200}" for word in range(100)] + ["common", None])
        return pa.record_batch({"p": np.arange(102) % 3, "word": words.dictionary_encode("encode")})

    table = pa.Table.from_batches(map(batch, range(40)))
    outputs = shuffle([table, None], partition_column="p", partitions=3, memory_limit="1MiB")
    for id, got in enumerate(outputs):
        assert got["word"].to_pylist() == table["word"].to_pylist()[id::3]
        for chunk in got["word"].chunks:
            assert len(chunk) > 500
            assert len(chunk.dictionary.unique()) == len(chunk.dictionary)


@pytest.mark.parametrize("ordered", [False, True])
def test_pandas_categories_keep_their_order_and_unused_values(ordered):
    dtype = pd.CategoricalDtype(["small", "unused", "large"], ordered)
    frames = [
        pd.DataFrame({"key": 0, "size": pd.Series([s], dtype=dtype)}) for s in ("large", "small")
    ]
    [got] = shuffle(frames, by="key", partitions=1)
    assert got["size"].num_chunks == 1
    pd.testing.assert_frame_equal(got.to_pandas(), pd.concat(frames, ignore_index=True))


def test_different_ordered_dictionaries_stay_apart():
    def table(words):
        return pa.table({"p": [0], "w": pa.DictionaryArray.from_arrays([1], words, ordered=True)})

    got, _ = shuffle([table(["a", "b"]), table(["b", "a"])], partition_column="p")
    assert [chunk.dictionary.to_pylist() for chunk in got["w"].chunks] == [["a", "b"], ["b", "a"]]


def test_polars_types_come_back_to_polars():
    frame = pl.DataFrame(
        {
            "row": range(6),
            "wide": pl.Series([1 << 100, -1, None, 0, -(1 << 127), 7], dtype=pl.Int128),
            "unsigned": pl.Series([1 << 127, 1, None, 0, 5, 7], dtype=pl.UInt128),
            "category": pl.Series(["a", "b", None, "a", "long " * 9, "b"], dtype=pl.Categorical),
            "enum": pl.Series(["z", "a", None, "a", "z", "z"], dtype=pl.Enum(["z", "q", "a"])),
            "nested": [[{"text": "x" * n, "none": None}] * n for n in range(0, 24, 4)],
            "array": pl.Series([[n, n] for n in range(6)], dtype=pl.Array(pl.Int8, 2)),
            "none": None,
        }
    )

    def body(comm):
        with faro.shuffle_table(comm, frame.slice(3 * comm.rank, 3), "wide", partitions=9) as parts:
            return pl.concat(map(pl.DataFrame, parts))

    got = pl.concat(run_threads(2, body)).sort("row")
    assert got.schema == frame.schema
    assert got.equals(frame)


def test_allgather_gives_every_rank_all_rows_in_rank_order():
    rng = np.random.default_rng(6)
    small = [random_batch([pa.dictionary(pa.int8(), pa.string())], n, 9, rng) for n in (5, 0, 70)]
    inputs = [small[:2], None, [small[2]] * 2]
    large = pa.table({"row": np.arange(300_000)})

    def body(comm):
        assert read(faro.allgather_table(comm, large)) == pa.concat_tables([large] * 3)
        assert read(faro.allgather_table(comm, None)).shape == (0, 0)
        return read(faro.allgather_table(comm, inputs[comm.rank])).to_pylist()

    assert run_threads(3, body) == [small[0].to_pylist() + small[2].to_pylist() * 2] * 3
