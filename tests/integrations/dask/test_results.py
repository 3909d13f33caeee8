"""On a real cluster, results equal Dask's and pandas' own."""

import contextlib

import dask
import dask.dataframe as dd
import distributed
import faro.dask
import numpy as np
import pandas as pd
import pytest
from harness import first_program
from samples import COLUMNS, ROWS, assert_same, assert_same_rows, collection, cut, partitions

RNG = np.random.default_rng(7)
LEFT = pd.DataFrame(
    {
        "k": RNG.choice([*range(20), np.nan], 90),
        "s": RNG.choice(["a", "b", None], 90),
        "l": range(90),
        "v": RNG.random(90),
    }
).astype({"s": "str"})
RIGHT = pd.DataFrame(
    {
        "k": RNG.choice([*range(10, 30), np.nan], 50),
        "s": RNG.choice(["a", "c", None], 50),
        "r": range(50),
        "v": RNG.random(50),
    }
).astype({"s": "str"})


@pytest.fixture
def client(workers):
    return workers(2)


def check_merge(left, right, index=False, npartitions=None, **terms):
    frames = collection(cut(left, 9, 9, 40)), collection(cut(right, 20))
    got = faro.dask.merge(*frames, npartitions=npartitions, **terms)
    wanted = left.merge(right, **terms)
    assert got.npartitions == (npartitions or 4)
    assert list(got.columns) == list(wanted.columns)
    assert_same_rows(got.compute(), wanted, ["l", "r"], index)
    return got


@pytest.mark.parametrize("npartitions", [None, 1, 9])
def test_shuffle_equals_p2p(client, npartitions):
    frame = collection(cut(LEFT[LEFT["l"] % 4 != 0], 5, 5, 30, 31))
    got = faro.dask.shuffle(frame, ["k", "s"], npartitions)
    wanted = frame.shuffle(["k", "s"], npartitions=npartitions, shuffle_method="p2p")
    assert_same(got._meta, wanted._meta)
    for one, other in zip(partitions(got), partitions(wanted), strict=True):
        assert_same(one, other)


@pytest.mark.parametrize(
    ("size", "how", "npartitions"),
    [(1, "inner", None), (2, "left", 1), (3, "right", 7), (4, "outer", None)],
)
def test_merge_equals_pandas(workers, size, how, npartitions):
    workers(size)
    check_merge(LEFT, RIGHT, on="k", how=how, npartitions=npartitions)


def test_workers_with_no_input_get_their_partitions(workers):
    client = workers(4)
    first = min(client.nthreads())
    frame = dd.from_delayed(client.scatter(cut(LEFT, 40), workers=[first], hash=False), LEFT[:0])
    got = faro.dask.shuffle(frame, "l", npartitions=8)
    holders = client.who_has(distributed.futures_of(got))
    assert len(holders) == 8
    assert {address for one in holders.values() for address in one} == set(client.nthreads())
    assert_same(got.compute().sort_index(), LEFT)


def test_the_first_program_in_the_docs(client, capsys):
    program = first_program("docs/dask.md")
    start = "distributed.Client(n_workers=2)"
    assert start in program
    names = {"__name__": "__main__", "running": contextlib.nullcontext(client)}
    with dask.config.set({"faro.enabled": False}):
        exec(program.replace(start, "running"), names)
        assert "FaroHashJoin" in names["joined"].optimize(fuse=False).expr.tree_repr()
    printed = capsys.readouterr().out
    assert "x_mean" in printed and "rank 1: " in printed


def test_frames_as_users_have_them(client):
    frame = pd.DataFrame({0: range(ROWS), **COLUMNS}).set_index(["unused", "zone"], drop=False)
    frame.index.names = ["i", None]
    got = faro.dask.shuffle(collection(cut(frame, 10, 45)), 0, npartitions=5)
    assert_same(pd.concat(partitions(got)).sort_values(0), frame)


def test_unknown_categories(client):
    frame = collection(cut(LEFT.assign(c=LEFT["l"] // 20), 25, 50)).astype({"c": "category"})
    wanted = frame.shuffle("c", shuffle_method="tasks")
    got = faro.dask.shuffle(frame, "c")
    assert not got["c"].cat.known
    assert [list(one["l"]) for one in partitions(got)] == [
        list(one["l"]) for one in partitions(wanted)
    ]
    assert_same(got.compute().sort_index(), frame.compute())


def test_ignore_index_numbers_each_partition(client):
    got = faro.dask.shuffle(collection(cut(LEFT.set_index("l"), 40)), "l", ignore_index=True)
    assert got.index.name is None
    pieces = partitions(got)
    assert all(one.index.equals(pd.RangeIndex(len(one))) for one in pieces)
    assert_same_rows(pd.concat(pieces), LEFT.drop(columns="l"), "v")


def test_no_rows_at_all(client):
    nothing = collection([LEFT[:0], LEFT[:0]])
    assert_same(faro.dask.shuffle(nothing, "k").compute(), LEFT[:0])
    got = faro.dask.merge(nothing, RIGHT, on="k", how="right").compute()
    assert_same_rows(got, LEFT[:0].merge(RIGHT, on="k", how="right"), "r")


def test_shuffles_mix_with_dasks(client):
    left = faro.dask.shuffle(collection(cut(LEFT, 40)), "k", npartitions=5)
    right = collection(cut(RIGHT, 9)).shuffle("k", npartitions=5, shuffle_method="p2p")
    pieces = [a.merge(b, on="k") for a, b in zip(partitions(left), partitions(right), strict=True)]
    assert_same_rows(pd.concat(pieces), LEFT.merge(RIGHT, on="k"), ["l", "r"])


def test_merge_equals_p2p_partition_by_partition(client):
    left, right = collection(cut(LEFT, 9, 40)), collection(cut(RIGHT, 20))
    terms = {"on": ["s", "k"], "how": "outer", "suffixes": ("", "_r"), "indicator": True}
    got = faro.dask.merge(left, right, **terms)
    wanted = left.merge(right, shuffle_method="p2p", broadcast=False, **terms)
    assert_same(got._meta, wanted._meta)
    for one, other in zip(partitions(got), partitions(wanted), strict=True):
        assert_same(one, other)


@pytest.mark.parametrize("how", ["left_anti", "right_anti", "cross"])
def test_hows_that_only_pandas_has(client, how):
    check_merge(LEFT, RIGHT, how=how, **({} if how == "cross" else {"on": "k"}))


def test_leftsemi(client):
    left, right = collection(cut(LEFT, 40)), collection(cut(RIGHT.rename(columns={"k": "j"}), 20))
    got = faro.dask.merge(left, right, left_on="k", right_on="j", how="leftsemi")
    assert_same_rows(got.compute(), LEFT[LEFT["k"].isin(RIGHT["k"])], "l")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Int32", "float32"),
        ("M8[s]", "M8[ns]"),
        (object, "int64"),
    ],
    ids=str,
)
def test_keys_of_different_dtypes(client, one, other):
    def keyed(frame, dtype):
        keys = frame["k"].fillna(99).astype("int64")
        return frame.assign(k=(keys.astype("M8[s]") if "M8" in str(dtype) else keys).astype(dtype))

    check_merge(keyed(LEFT, one), keyed(RIGHT, other), on="k")


def test_categorical_keys(client):
    left, right = LEFT.astype({"s": "category"}), RIGHT.astype({"s": "category"})
    check_merge(left, RIGHT, on="s", how="left")
    check_merge(left, right, on="s", how="outer")


@pytest.mark.parametrize("name", ["s", "t"])
def test_keys_of_unknown_categories_stay_categorical(client, name):
    right = RIGHT.rename(columns={"s": name})
    frames = (
        collection(cut(LEFT, 40)).astype({"s": "category"}),
        collection([right]).astype({name: "category"}),
    )
    terms = {"left_on": "s", "right_on": name, "how": "outer"}
    got = faro.dask.merge(*frames, npartitions=5, **terms)
    assert {one["s"].dtype.name for one in [got._meta, *partitions(got)]} == {"category"}
    as_text = got.compute().astype({"s": "str", name: "str"})
    assert_same_rows(as_text, LEFT.merge(right, **terms), ["l", "r"])


def test_a_merge_leaves_other_columns_alone(client):
    left = pd.concat([LEFT, LEFT["s"].astype("category").rename(0)], axis=1)
    left = left.astype({"s": "category"})
    right = RIGHT.astype({"s": "category"}).assign(l=0.5)
    check_merge(left, right, on="k", suffixes=(None, "_right"))


def test_a_merge_keeps_repeated_names_in_order_where_a_side_is_empty(client):
    left = LEFT[:2].set_axis(["k", "x", "l", "x"], axis=1)
    got = faro.dask.merge(left, RIGHT, on="k", how="right", npartitions=5)
    for one in partitions(got):
        assert list(one.columns) == ["k", "x", "l", "x", "s", "r", "v"]


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_index_keys(client, how):
    left, right = LEFT.set_index("k"), RIGHT.set_index("k")
    check_merge(left, right, index=True, left_index=True, right_index=True, how=how)
    check_merge(left, RIGHT, on="k", how=how)


def test_other_ways_to_name_keys(client):
    check_merge(LEFT, RIGHT.set_index("k"), index=True, left_on="k", right_index=True, how="left")
    check_merge(LEFT.set_index("k"), RIGHT, index=True, left_index=True, right_on="k")
    left, right = LEFT.dropna().set_index(["k", "s"]), RIGHT.dropna().set_index(["k", "s"])
    check_merge(left, right, index=True, left_index=True, right_index=True, how="outer")
    check_merge(left, right, index=True, on=["s", "k"])
    check_merge(LEFT, RIGHT.drop(columns="v"))
    check_merge(LEFT.rename(columns={"k": 0}), RIGHT.rename(columns={"k": 0}), on=0)
    check_merge(LEFT, RIGHT.rename(columns={"k": "j"}), left_on="k", right_on="j", how="outer")


def test_indexes_with_other_names_join_on_those_that_they_share(client):
    left, right = LEFT.dropna().set_index(["k", "s"]), RIGHT.dropna()
    for levels in (["s", "k"], ["s", "v"], "k"):
        other = right.drop_duplicates(levels).set_index(levels)
        check_merge(left, other, index=True, left_index=True, right_index=True)


def test_pandas_frames_keep_their_objects(client):
    left = pd.DataFrame({"l": range(ROWS), "o": COLUMNS["mixed"]})
    left.index = pd.Index(range(ROWS), dtype=object)
    right = pd.DataFrame({"j": range(0, ROWS, 2), "d": COLUMNS["dicts"][: ROWS // 2]})
    right = right.set_index([right["j"] + 1, right["j"] + 2]).rename_axis(["a", "b"])
    terms = {"left_index": True, "right_on": "j"}
    got = faro.dask.merge(left, right, npartitions=3, **terms)
    assert_same(got.compute().sort_values("l"), left.merge(right, **terms))


def test_a_result_feeds_the_next_call(client):
    first = check_merge(LEFT, RIGHT, on="k", how="outer")
    second = faro.dask.shuffle(first, "r", npartitions=3)
    assert_same_rows(second.compute(), first.compute(), ["l", "r"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: faro.dask.shuffle(f, "nope"), r"on has 'nope', but the frame has only \['k',"),
        (lambda f: faro.dask.shuffle(f, []), "on names no column"),
        (lambda f: faro.dask.shuffle(f, f["k"]), "on takes names"),
        (lambda f: faro.dask.shuffle(f, "k", 0), "npartitions"),
        (lambda f: faro.dask.shuffle(f["k"], "k"), "frame is a Series"),
        (lambda f: faro.dask.merge(f, f, how="sideways"), "how is 'sideways'"),
        (lambda f: faro.dask.merge(f, f, on="k", how="cross"), "takes no keys"),
        (lambda f: faro.dask.merge(f, f, on="k", left_on="k"), "not both"),
        (lambda f: faro.dask.merge(f, f, on="k", left_index=True), "not both"),
        (lambda f: faro.dask.merge(f, f, left_on="k"), "needs right_on or right_index"),
        (lambda f: faro.dask.merge(f, f, left_on="k", right_on=["k", "s"]), "left has the keys"),
        (lambda f: faro.dask.merge(f, f, left_on="k", right_on="s"), "You are trying to merge"),
        (lambda f: faro.dask.describe("tcp://host"), "must be a distributed.Client"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(collection([LEFT]))
