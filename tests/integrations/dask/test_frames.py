"""Frames come out of an exchange as they went in, and equal keys meet. Ranks are threads here."""

import datetime
import decimal
import fractions
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import faro
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.dataframe.shuffle import set_partitions_pre
from dask.dataframe.utils import clear_known_categories
from faro.dask import _hash
from faro.dask._frames import Shuffled, Side
from faro.dask._placement import Keys, for_merge, for_shuffle
from faro.dask._ranges import Ranged
from harness import run_threads
from hypothesis import given
from hypothesis import strategies as st
from samples import COLUMNS, HASHABLE, ROWS, assert_same, collection, cut, cycle, partitions


def by_row(frame, source):
    yield frame["row"].to_numpy() % 3


def exchange(
    pieces, meta=None, holders=(1, 0, 1, 0, 1), keep_index=True, again=(), selected=None, **settings
):
    """Four partitions: by the column "row" modulo 3, and an empty one. All ranks send `again`."""
    side = Side(pieces[0].iloc[:0] if meta is None else meta, keep_index, by_row)
    size = max(holders) + 1

    def body(comm):
        shuffled = Shuffled(comm, side, len(pieces), [at % size for at in range(4)], selected)
        for at, piece in enumerate(pieces):
            if holders[at] == comm.rank or at in again:
                shuffled.insert(at, piece)
        shuffled.finish()
        return {at: shuffled.take(at) for at in range(comm.rank, 4, size)}

    outputs = {at: one for rank in run_threads(size, body, **settings) for at, one in rank.items()}
    return [outputs[at] for at in range(4)]


def assert_exchanged(outputs, frame):
    for at, got in enumerate(outputs):
        wanted = frame.take(np.flatnonzero(frame["row"] % 3 == at))
        for one in (got, wanted) if isinstance(wanted.index, pd.MultiIndex) else ():
            one.index = one.index.remove_unused_levels()
        assert_same(got, wanted)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_unchanged(name):
    frame = pd.DataFrame({"row": range(ROWS), name: COLUMNS[name]})
    assert_exchanged(exchange(cut(frame, 7, 7, 30)), frame)


@pytest.mark.parametrize("columns", [["a"], []])
def test_a_named_range_is_kept_with_or_without_columns(columns):
    frame = pd.DataFrame(1, pd.RangeIndex(ROWS, name="id"), columns)
    side = Side(frame.iloc[:0], True, lambda piece, source: [np.zeros(len(piece), int)])
    with faro.init() as comm:
        shuffled = Shuffled(comm, side, 2, [0])
        for at, piece in enumerate(cut(frame, 7)):
            shuffled.insert(at, piece)
        shuffled.finish()
        assert_same(shuffled.take(0), frame)


@pytest.mark.parametrize("x", [0, 0.5], ids=["as the meta", "pickled whole"])
def test_a_source_that_several_ranks_send_counts_once(x):
    frame = pd.DataFrame({"row": range(ROWS), "x": x, **COLUMNS})
    meta = frame[:0].astype({"x": "int64"})
    outputs = exchange(cut(frame, 7, 30), meta, again=(0, 1))
    for at in range(3):
        assert list(outputs[at]["row"]) == list(range(at, ROWS, 3))
        assert_same(outputs[at][["mixed", "unused"]], frame[["mixed", "unused"]][at::3])


def test_only_selected_partitions_get_rows():
    frame = pd.DataFrame({"row": range(ROWS), "o": COLUMNS["mixed"]})
    outputs = exchange(cut(frame, 7, 30), selected=[1])
    assert [len(one) for one in outputs] == [0, ROWS // 3, 0, 0]
    assert_same(outputs[1], frame.take(range(1, ROWS, 3)))


def test_threads_insert_at_once_and_a_missing_source_is_noticed():
    frame = pd.DataFrame({"row": range(1 << 20)})
    pieces = cut(frame, 1 << 18, 2 << 18, 3 << 18)
    with faro.init(memory_limit="8MiB") as comm, ThreadPoolExecutor(4) as threads:
        whole, short = (Shuffled(comm, Side(frame[:0], True, by_row), n, [0] * 3) for n in (4, 5))
        for shuffled in (whole, short):
            list(threads.map(shuffled.insert, range(4), pieces))
        whole.finish()
        assert_exchanged(map(whole.take, range(3)), frame)
        with pytest.raises(faro.Aborted, match="earlier run"):
            short.finish()


@pytest.mark.parametrize("name", HASHABLE)
def test_an_index_is_unchanged(name):
    index = pd.Index(HASHABLE[name], dtype=HASHABLE[name].dtype, name=name)
    frame = pd.DataFrame({"row": range(ROWS)}, index)
    assert_exchanged(exchange(cut(frame, 7, 30)), frame)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(500, 500 - 2 * ROWS, -2, name="row"),
        pd.Index([(1, 2), (3,)] * (ROWS // 2), tupleize_cols=False),
        pd.date_range("2024", periods=ROWS, tz="Asia/Tokyo"),
        pd.MultiIndex.from_arrays([range(ROWS), HASHABLE["str"]], names=[1, 0]),
        pd.MultiIndex.from_arrays([HASHABLE[name] for name in ("unused", "zone", "Int64")]),
        pd.MultiIndex.from_arrays([HASHABLE["object ints"]], names=["only"]),
        pd.MultiIndex([[1, 2], ["a"]], [[0, 1, -1] * (ROWS // 3), [0] * ROWS]),
    ],
    ids=["range", "tuples", "dates", "multi", "multi dtypes", "one level", "null level"],
)
def test_other_indexes_are_unchanged(index):
    frame = pd.DataFrame({"row": range(ROWS)}, index)
    assert_exchanged(exchange(cut(frame, 7, 30)), frame)


@pytest.mark.parametrize("names", [[0, "a"], ["a", "a"], [None, (1, 2)], ["source", "partition"]])
def test_column_names_are_unchanged(names):
    frame = pd.DataFrame(np.arange(ROWS * 3).reshape(ROWS, 3) // 3)
    frame.columns = pd.Index(["row", *names], dtype=object, name="title", tupleize_cols=False)
    assert_exchanged(exchange(cut(frame, 30)), frame)


@given(st.data())
def test_rows_keep_their_order_wherever_the_input_is(data):
    names = data.draw(st.lists(st.sampled_from(list(COLUMNS)), max_size=4, unique=True))
    frame = pd.DataFrame({"row": range(ROWS), **{name: COLUMNS[name] for name in names}})
    frame = frame.take(sorted(data.draw(st.sets(st.integers(0, ROWS - 1)))))
    edges = sorted(data.draw(st.lists(st.integers(0, len(frame)), max_size=5)))
    holders = data.draw(st.lists(st.integers(0, 3), min_size=6, max_size=6))
    assert_exchanged(exchange(cut(frame, *edges), holders=holders), frame)


def test_unknown_categories_are_united_as_by_compute():
    values = [["b", "a", None], [None] * 3, ["c", "b", "b"], []]
    pieces = [pd.DataFrame({"c": pd.Categorical(one)}) for one in values]
    pieces[0]["c"] = pieces[0]["c"].cat.set_categories(["b", "unused", "a"])
    pieces = [one.assign(row=range(len(one))).set_index("c", drop=False) for one in pieces]
    meta = clear_known_categories(pieces[0].iloc[:0])
    pieces[3] = meta
    united = pd.Categorical(["b", "a", *[None] * 4, "c", "b", "b"], ["b", "unused", "a", "c"])
    wanted = pd.DataFrame({"c": united, "row": [0, 1, 2] * 3}).set_index("c", drop=False)
    assert_exchanged(exchange(pieces, meta), wanted)
    assert [list(one["c"].cat.categories) for one in exchange([meta], meta)] == [[]] * 4


def test_categories_in_another_order_keep_their_values():
    pieces = [
        pd.DataFrame({"row": [0, 3], "c": pd.Categorical(["a", "b"], order)})
        for order in (["a", "b"], ["b", "a"])
    ]
    assert list(exchange(pieces)[0]["c"]) == ["a", "b", "a", "b"]


@pytest.mark.parametrize("keep_index", [True, False])
def test_a_partition_may_differ_from_the_meta(keep_index):
    frame = pd.DataFrame({"row": range(ROWS), "x": range(ROWS), "o": COLUMNS["mixed"]})
    pieces = cut(frame, 10, 20, 40)
    pieces[1] = pieces[1].assign(x=np.nan)
    pieces[3] = pieces[3][["x", "o", "row"]]
    whole = pd.concat(pieces)
    for at, got in enumerate(exchange(pieces, keep_index=keep_index)[:3]):
        wanted = whole[whole["row"] % 3 == at]
        assert_same(got, wanted if keep_index else wanted.reset_index(drop=True))


def test_a_partition_with_other_columns_is_an_error():
    pieces = [pd.DataFrame({"row": [1]}), pd.DataFrame({"row": [1], "extra": [2]})]
    with pytest.raises(faro.InvalidArgument, match=r"partition 1 has \['row', 'extra'\]"):
        exchange(pieces)


def test_results_can_be_written_to():
    frame = pd.DataFrame({"row": range(ROWS), **COLUMNS}).drop(columns=["sparse", "lists"])
    got = exchange([frame])[0]
    for at in range(got.shape[1]):
        got.iloc[0, at] = None if got.dtypes.iloc[at] == "object" else got.iloc[1, at]
    assert got["row"].iloc[0] == 3


def test_frames_larger_than_the_limit_spill(tmp_path):
    rows = 300_000
    frame = pd.DataFrame({name: cycle(list(range(999)), dtype, rows) for name, dtype in DTYPES})
    frame["row"] = range(rows)
    outputs = exchange(cut(frame, 1000, 200_000), memory_limit="2MiB", spill_dir=tmp_path)
    pd.testing.assert_frame_equal(pd.concat(outputs).sort_index(), frame)


DTYPES = [("a", "float64"), ("b", "str"), ("c", object), ("d", "Int64")]


@pytest.mark.parametrize(
    "on", [*([name] for name in HASHABLE), ["str", "i", "Int64"], ["i"]], ids=str
)
def test_rows_are_placed_as_by_dask(on, monkeypatch):
    monkeypatch.setitem(dd.dask.config.config["dataframe"], "convert-string", False)
    frame = pd.DataFrame({name: HASHABLE[name] for name in on if name != "i"}, range(ROWS))
    frame = frame.assign(row=range(ROWS)).rename_axis("i")
    shuffled = collection([frame]).shuffle(on, npartitions=7, shuffle_method="tasks")
    (placed,) = for_shuffle(Keys(on), frame.iloc[:0], 7)(frame, 0)
    for at, wanted in enumerate(partitions(shuffled, scheduler="sync")):
        assert list(np.flatnonzero(placed == at)) == list(wanted["row"])


@pytest.mark.parametrize("count", [1, 64, 127, 128, 40_000, 2**31 - 1])
def test_the_quick_hash_is_dasks(count):
    assert _hash.is_as_known()
    bits = np.random.default_rng(count).integers(0, 2**64, 40_000, np.uint64)
    keys = [bits, bits.view("i1")[::8], bits.view("f8"), bits.view("f4")[::2], bits % 2 == 0]
    for some in (keys[:1], keys[2:3], keys):
        with np.errstate(invalid="ignore"):
            wanted = _hash.partitions_of([pd.Series(key.astype("f8")) for key in some], count)
            assert np.array_equal(_hash.partitions_of_numbers(some, count), wanted)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float64", "M8[s]", "m8[ns]"])
@pytest.mark.parametrize("ascending", [True, False])
def test_the_quick_ranges_are_dasks(dtype, ascending):
    keys = pd.Series(np.arange(140).astype(dtype))
    frame = pd.DataFrame({"k": keys if "int" in dtype else keys.where(keys.index % 9 != 0)})
    for divisions in (keys[5:135:2], keys[[7, 7]], keys[[3, 50, 90, 90]], keys[:70]):
        (got,) = Ranged("k", divisions, ascending, "last")(frame, 0)
        assert list(got) == list(set_partitions_pre(frame["k"], divisions, ascending))


def objects(*values):
    return cycle(values, object, len(values))


NUMBERS = pd.Series([0, 1, 2, None, 100], dtype="Int64")
TEXTS = pd.Series(["a", "", None, "é", "5"], dtype="str")
TIMES = pd.Series(["2024-01-01", None, "1960-01-01 01:02:03", "2000-01-01"], dtype="M8[s]")
ZONED = TIMES.dt.tz_localize("UTC")
SPANS = pd.Series([1, None, -5, 86400], dtype="m8[s]")


@pytest.mark.parametrize(
    "forms",
    [
        [
            *(NUMBERS.astype(kind) for kind in ("UInt8", "float32", "category", "int16[pyarrow]")),
            objects(False, 1.0, decimal.Decimal("2.00"), None, fractions.Fraction(100)),
            objects(-0.0, True, np.int8(2), np.nan, 100),
        ],
        [
            TEXTS.astype(kind)
            for kind in ("str", "string[python]", "category", object, pd.ArrowDtype(pa.string()))
        ],
        [
            TIMES.astype(kind)
            for kind in ("M8[s]", "M8[ns]", "category", object, "timestamp[ms][pyarrow]")
        ],
        [
            ZONED,
            ZONED.dt.as_unit("ns").dt.tz_convert("Asia/Tokyo"),
            ZONED.dt.tz_convert("America/Lima").astype(object),
            ZONED.astype(pd.ArrowDtype(pa.timestamp("us", "UTC"))),
        ],
        [SPANS.astype(kind) for kind in ("m8[s]", "m8[ns]", object, "duration[ms][pyarrow]")],
        [
            objects(
                "a", (1, "b"), b"c", datetime.date.min, uuid.UUID(int=1), frozenset("xy"), 9**999
            ),
            objects(
                "a", (1.0, "b"), b"c", datetime.date.min, uuid.UUID(int=1), frozenset("yx"), 9**999
            ),
        ],
        [
            objects(datetime.date(2024, 1, 1), None, datetime.date(1999, 1, 1)).astype(kind)
            for kind in (object, "date32[pyarrow]")
        ],
    ],
    ids=["numbers", "strings", "times", "zones", "spans", "objects", "dates"],
)
def test_equal_keys_of_any_two_dtypes_meet(forms):
    keys, frames = Keys(["k"]), [pd.DataFrame({"k": form}) for form in forms]
    for left in frames:
        for right in frames:
            metas = [clear_known_categories(left[:0]), right[:0]]
            places = for_merge(keys, metas[0], keys, metas[1], 1000)
            (one,), (other,) = places[0](left, 0), places[1](right, 0)
            assert list(one) == list(other), (left.dtypes, right.dtypes)
            assert len(set(one)) > 2
