"""The joins of all pairs are the whole join, whatever is spread. The oracle is Polars, alone."""

import decimal
import json

import faro
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from harness import run_threads
from hypothesis import given, settings
from hypothesis import strategies as st

KINDS = ["inner", "left", "right", "outer", "semi", "anti"]


def in_pairs(left, right, ranks=3, **options):
    """All pairs of partitions as frames, and the left side's statistics on rank 0."""

    def body(comm):
        def share(frame):
            step = -(-len(frame) // ranks)
            return frame[comm.rank * step : (comm.rank + 1) * step]

        with faro.join_shuffle(comm, share(left), share(right), **options) as pairs:
            frames = [tuple(map(pl.DataFrame, pair)) for pair in pairs]
            assert [(a.num_rows, b.num_rows) for a, b in pairs] == [
                (len(a), len(b)) for a, b in frames
            ]
            numbers = pairs.left.statistics()
            assert numbers["peak_bytes"] <= numbers["limit_bytes"]
            return frames, numbers

    results = run_threads(ranks, body)
    return [pair for frames, _ in results for pair in frames], results[0][1]


def assert_exact(left, right, pairs, how):
    # With the pair's number as one more key, one join does the work of all.
    numbered = [
        pl.concat(pair[side] for pair in pairs).with_columns(
            pair=np.repeat(np.arange(len(pairs)), [len(pair[side]) for pair in pairs])
        )
        for side in (0, 1)
    ]
    rows = ["a"] if how in ("semi", "anti") else ["a", "b"]
    for nulls_equal in (False, True):
        options = {"how": how.replace("outer", "full"), "nulls_equal": nulls_equal}
        whole = left.join(right, "k", **options).select(rows)
        parts = numbered[0].join(numbered[1], ["k", "pair"], **options).select(rows)
        assert parts.sort(rows).equals(whole.sort(rows))


def side(keys, name, dtype=None):
    return pl.DataFrame({"k": pl.Series(keys, dtype=dtype)}).with_row_index(name)


COUNTS = st.sampled_from([0, 1, 5, 70, 200])


@settings(max_examples=50)
@given(
    st.sampled_from(KINDS),
    st.lists(st.tuples(COUNTS, COUNTS), min_size=4, max_size=4),
    st.sampled_from([2, 7, 90]),
    st.sampled_from([pl.Float64, pl.Int64, pl.String]),
    st.randoms(use_true_random=False),
)
def test_every_kind_of_join_is_exact(how, counts, partitions, dtype, random):
    # As integers, the first two have one hash.
    hot = {pl.Float64: [0.5, float("nan")], pl.Int64: [3, 2**63 - 1], pl.String: ["", "\0"]}[dtype]
    make = {pl.Float64: float, pl.Int64: int, pl.String: str}[dtype]
    rng = np.random.default_rng(random.getrandbits(32))
    sides = []
    for index, name in enumerate("ab"):
        keys = [make(n) for n in rng.integers(10, 90, 60)]
        for key, count in zip([*hot, None, make(9)], counts, strict=True):
            keys += [key] * count[index]
        sides.append(side([keys[at] for at in rng.permutation(len(keys))], name, dtype))
    pairs, _ = in_pairs(*sides, on="k", how=how, partitions=partitions)
    assert_exact(*sides, pairs, how)


ROWS = 100_000


def skewed(shape):
    rng = np.random.default_rng(3)
    keys = pl.Series(rng.integers(0, ROWS, ROWS))
    if shape == "zipf":
        return pl.Series(rng.zipf(1.3, ROWS))
    if shape == "at the end":
        return keys.scatter(np.arange(ROWS * 7 // 10, ROWS), 5)
    hot = {"one key": 5, "null": None, "no match": -1}[shape]
    return keys.scatter(np.flatnonzero(rng.random(ROWS) < 0.9), hot)


@pytest.mark.parametrize("shape", ["one key", "zipf", "at the end", "null", "no match"])
@pytest.mark.parametrize(
    ("how", "hot_side", "limit"),
    [("inner", 0, "512KiB"), ("outer", 0, None), ("left", 1, None), ("anti", 1, None)],
)
def test_hot_keys_are_spread(shape, how, hot_side, limit):
    keys = [skewed(shape), np.arange(ROWS // 2)][:: -1 if hot_side else 1]
    sides = side(keys[0], "a"), side(keys[1], "b")
    pairs, numbers = in_pairs(*sides, on="k", how=how, partitions=32, memory_limit=limit)
    assert numbers["hot_keys"] > 0
    for index in (0, 1):
        assert max(len(pair[index]) for pair in pairs) <= 2 * len(sides[index]) / 32
    assert_exact(*sides, pairs, how)


def test_with_no_skew_the_partitions_are_those_of_a_plain_shuffle():
    sides = [side(np.arange(20_000) % 2000, name) for name in "ab"]
    pairs, numbers = in_pairs(*sides, ranks=1, on="k", partitions=16)
    assert numbers["hot_keys"] == numbers["repeated_rows"] == 0
    [plain] = run_threads(
        1, lambda comm: [*map(pl.DataFrame, faro.shuffle_table(comm, sides[0], "k", partitions=16))]
    )
    assert all(pair[0].equals(part) for pair, part in zip(pairs, plain, strict=True))


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("small", [0, 1])
def test_a_small_side_is_repeated_where_that_is_exact(how, small):
    keys = [np.arange(6000) % 1000, np.arange(990, 1020)][:: 1 if small else -1]
    sides = side(keys[0], "a"), side(keys[1], "b")
    pairs, numbers = in_pairs(*sides, on="k", how=how, partitions=6)
    assert_exact(*sides, pairs, how)
    repeatable = how in ("inner", "left", "semi", "anti") if small else how in ("inner", "right")
    assert all(pair[small].equals(sides[small]) for pair in pairs) == repeatable
    if repeatable and small:
        assert {len(pair[0]) for pair in pairs} == {1000}
        assert numbers["shm_bytes"] < 2000


def test_a_dictionary_that_many_batches_share_does_not_make_its_side_large():
    names = pa.array([f"a long name {n}" for n in range(20_000)]).dictionary_encode()
    left = pa.table({"k": np.arange(20_000), "name": names}).to_batches(100)

    def body(comm):
        right = pa.table({"k": np.arange(100_000)})
        return faro.join_shuffle(comm, left, right, "k", partitions=8).right.statistics()

    assert run_threads(1, body)[0]["repeated_rows"] == 0


def test_the_side_with_fewer_bytes_of_a_key_is_repeated():
    left = side([0] * 2000 + [*range(1, 38_000)], "a")
    right = side([0] * 1800 + [*range(1, 200)], "b").with_columns(text=pl.lit("x" * 1000))
    pairs, numbers = in_pairs(left, right, on="k", partitions=8)
    assert numbers["repeated_rows"] == 2000
    assert max(len(b) for _, b in pairs) < 2 * len(right) / 8


def test_a_key_that_is_hot_on_both_sides_draws_a_warning(capfd):
    rows = pa.table({"k": np.zeros(600_000, int)})
    run_threads(2, lambda comm: faro.join_shuffle(comm, rows, rows, "k", partitions=8).close())
    assert capfd.readouterr().err.count("Aggregate one side first") == 1


def test_a_rank_may_own_no_partition():
    sides = side(np.arange(6000) % 100, "a"), side(np.arange(50), "b")
    pairs, _ = in_pairs(*sides, on="k", owners=[2, 0, 2, 2], partitions=4)
    assert [len(pair[0]) for pair in pairs] == [1500] * 4
    assert_exact(*sides, pairs, "inner")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pa.int8(), pa.uint64()),
        (pa.int64(), pa.float32()),
        (pa.decimal128(30, 20), pa.int32()),
        (pa.decimal128(9, 0), pa.float64()),
        (pa.date32(), pa.timestamp("ns")),
    ],
)
def test_a_hot_key_is_found_in_both_types(one, other):
    def table(numbers, type, name):
        source = pa.date32() if pa.types.is_temporal(type) else pa.int8()
        keys = pa.array(numbers, source).cast(type)
        return pa.table({name: pa.StructArray.from_arrays([keys], ["n"]), "n": numbers})

    left, right = table([120] * 500 + [*range(100)], one, "x"), table([*range(127)], other, "y")
    pairs, _ = in_pairs(left, right, left_on="x", right_on="y", how="outer", partitions=5)
    assert all(120 in a["n"] and set(a["n"]) <= set(b["n"]) for a, b in pairs)
    assert sum(len(b) for _, b in pairs) == 127 + 4


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        ([1], ["1"], 'left key "k" is int64, but the right key "k" is string'),
        ([decimal.Decimal(1)], pa.array([1], pa.date32()), "decimal128.*date32"),
        (pa.array([1], pa.duration("s")), pa.array([1], pa.timestamp("s")), "duration"),
        ([{"a": 1}], [{"b": 1}], "struct"),
        ([[1]], [["1"]], "list"),
        ([0.1], [decimal.Decimal("0.1")], "such as 0.1"),
    ],
)
def test_keys_that_can_never_meet_are_refused(one, other, words):
    def body(comm):
        left, right = pa.table({"k": one}), pa.table({"k": other})
        with pytest.raises(faro.Mismatch, match=words):
            faro.join_shuffle(comm, None if comm.rank else left, right if comm.rank else None, "k")
        with faro.join_shuffle(comm, left, right.slice(0, 0), "k", how="outer") as pairs:
            assert json.loads(pairs.report().json)["left"]["rows"] == 2

    run_threads(2, body)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "give either `on`"),
        ({"on": "k", "left_on": "k"}, "give either `on`"),
        ({"left_on": ["k", "a"], "right_on": "k"}, "equally many"),
        ({"on": "a"}, 'no column "a"'),
        ({"on": "k", "how": "full"}, "'outer'"),
        ({"on": "k", "schema": pa.schema([])}, "a pair"),
    ],
)
def test_wrong_arguments(options, words):
    def body(comm):
        with pytest.raises(faro.InvalidArgument, match=words):
            faro.join_shuffle(comm, side([1], "a"), side([1], "b"), **options)

    run_threads(1, body)
