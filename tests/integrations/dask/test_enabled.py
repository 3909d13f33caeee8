"""With `faro.enabled`, unchanged queries give the partitions that Dask's P2P method gives."""

import json
import os
import time
import warnings

import dask
import dask.dataframe as dd
import distributed
import faro.dask
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from harness import python, run_command
from samples import FRAME, assert_same, collection, cut, partitions

pytestmark = pytest.mark.filterwarnings("ignore:Merging dataframes with merge column data type")

RNG = np.random.default_rng(20)
ORDERS = pd.DataFrame(
    {
        "k": RNG.integers(0, 30, 200),
        "f": RNG.choice([*range(40), np.nan], 200),
        "s": pd.array(RNG.choice(["a", "bb", "c", "d", None], 200), "str"),
        "c": pd.Categorical(RNG.choice(["x", "y", "z"], 200)),
        "t": pd.to_datetime(RNG.integers(0, 10**6, 200), unit="s"),
        "row": range(200),
    },
    pd.Index(RNG.permutation(200) % 90, name="i"),
)
PEOPLE = pd.DataFrame(
    {"k": np.arange(10, 50, dtype="int32"), "s": ["a", "d"] * 20, "age": range(40)}
)


@pytest.fixture
def client(workers):
    return workers(2)


@pytest.fixture
def enabled():
    with dask.config.set({"faro.enabled": True}):
        yield


@pytest.fixture(autouse=True)
def no_warning_yet(monkeypatch):
    monkeypatch.setattr(faro.dask._switch, "_warned", set())


def frames():
    return collection(cut(ORDERS, 60, 60, 150)), collection(cut(PEOPLE, 10, 25))


def task_names(frame):
    return {key_split(key) for key in frame.optimize().__dask_graph__()}


def miscast(frame):
    """Its meta declares floats and strings, but it holds integers and objects."""
    meta = frame._meta.astype({"row": "float64"})
    return frame.map_partitions(lambda piece: piece.astype({"s": object}), meta=meta)


QUERIES = {
    "outer merge": lambda a, b: a.merge(b, on=["s", "k"], how="outer", indicator=True),
    "semi merge": lambda a, b: a.merge(b[["k"]], on="k", how="leftsemi"),
    "merge on an index": lambda a, b: a.merge(b, left_on="i", right_on="age", how="right"),
    "join": lambda a, b: a.join(b, rsuffix="_b"),
    "merge, merge": lambda a, b: a.merge(b, on="k").merge(b, left_on="f", right_on="age"),
    "sort_values": lambda a, b: a.sort_values(["f", "row"], ascending=False),
    "sort strings": lambda a, b: a.dropna().sort_values("s", ignore_index=True),
    "set_index": lambda a, b: a.set_index("t").partitions[1:],
    "set_index of a series": lambda a, b: a.set_index(a["row"] % 7, npartitions=3),
    "shuffle": lambda a, b: a.shuffle(["c", "f"], npartitions=7, ignore_index=True),
    "shuffle on the index": lambda a, b: a.shuffle(on_index=True),
    "shuffle on a series": lambda a, b: a.shuffle(a["row"] % 5),
    "some partitions": lambda a, b: a.shuffle("k", npartitions=5).partitions[[3, 1]],
    "wrong meta": lambda a, b: miscast(a).shuffle("k"),
    "drop_duplicates": lambda a, b: a.drop_duplicates(["k", "s"], keep="last"),
    "unique": lambda a, b: a["k"].unique().to_frame(),
    "groupby": lambda a, b: a.groupby(["k", "s"])[["f"]].sum(split_out=3),
}


@pytest.mark.parametrize("name", QUERIES)
def test_partitions_equal_dasks(client, name):
    query = QUERIES[name](*frames())
    wanted = partitions(query)
    with dask.config.set({"faro.enabled": True}):
        names = task_names(query)
        got = partitions(query)
    assert "faro-transfer" in names and "shuffle-barrier" not in names
    assert sum(map(len, wanted))
    for one, other in zip(got, wanted, strict=True):
        assert_same(one, other)


def test_some_partitions_of_a_merge(client, enabled):
    merged = dd.merge(*frames(), on="k")
    assert_same(merged.partitions[2].compute(), partitions(merged)[2])


def test_the_optimizer_still_applies(client, enabled):
    def shuffles(frame):
        plan = frame.optimize(fuse=False).expr.walk()
        return [one for one in plan if type(one).__name__.startswith("Faro")]

    orders, people = frames()
    merged = orders.merge(people, on="k")
    (join,) = shuffles(merged[merged["age"] > 5][["row"]])
    assert join.left.columns == ["k", "row"] and "Filter" in join.right.tree_repr()
    assert not shuffles(orders.merge(people.repartition(npartitions=1), on="k"))
    assert len(shuffles(merged.groupby("k")[["age"]].sum(split_out=4))) == 1
    # Ranges are not hashes, so this shuffles again.
    ranged = orders.set_index("k", drop=False).optimize(fuse=False).reset_index(drop=True)
    assert len(ranged.merge(people, on="k").compute()) == len(ORDERS.merge(PEOPLE, on="k"))
    assert not shuffles(orders.shuffle("k", shuffle_method="tasks"))


def test_enable_sets_the_key_which_is_read_when_planning(client):
    query = frames()[0].shuffle("k")
    with dask.config.set({"faro.enabled": False}):
        assert "faro-transfer" not in task_names(query)
        faro.dask.enable()
        assert "faro-transfer" in task_names(query)
    assert "faro-transfer" not in task_names(query)
    with dask.config.set({"faro.enabled": "no"}), pytest.raises(ValueError, match="is 'no'"):
        query.compute()


def test_input_streams_through(client, cluster, enabled):
    def piece(at):
        return FRAME + at

    assert (
        len(dd.from_map(piece, range(40), label="piece").shuffle("k", npartitions=2).compute())
        == 8000
    )
    held = most = 0
    for step in list(cluster.scheduler.transition_log):
        if key_split(step.key) == "piece":
            held += (step.finish == "memory") - (step.start == "memory")
            most = max(most, held)
    assert 0 < most < 20


def test_a_graph_may_be_rewritten_and_restricted(client, enabled):
    shuffled = dd.from_pandas(FRAME, 2).shuffle("k", npartitions=4)
    assert shuffled["row"].to_dask_array().cumsum(0).compute()[-1] == FRAME["row"].sum()
    # The scheduler adds the workers of a host to those that a task is pinned to.
    assert len(client.compute(shuffled, workers=["127.0.0.1"]).result()) == len(FRAME)
    only = min(client.nthreads())
    held = client.persist(shuffled, workers=[only])
    distributed.wait(held)
    assert set(map(tuple, client.who_has(distributed.futures_of(held)).values())) == {(only,)}


def falls_back(match):
    """A shuffle and a join give the right rows by Dask's own method, with one warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = collection(cut(FRAME, 50))
        query = frame.shuffle("k").merge(frame, on="row")
        assert "faro-transfer" not in task_names(query)
        assert len(query.compute()) == len(FRAME)
    (message,) = [str(one.message) for one in caught if "faro" in str(one.message)]
    assert match in message


def test_an_unknown_dask_uses_its_own_method(client, enabled, monkeypatch):
    monkeypatch.setattr(dask, "__version__", "2026.110.0")
    falls_back("this is dask 2026.110.0")


def test_a_cluster_that_is_refused_uses_its_own_method(client, enabled, monkeypatch):
    # The scheduler is in this process.
    monkeypatch.setattr(faro.dask._scheduler, "encryption_refusal", lambda _: "in the clear")
    falls_back("in the clear")
    with pytest.raises(faro.Unsupported, match="in the clear"):
        faro.dask.shuffle(FRAME, "k")
    with dask.config.set({"faro.allow-unencrypted": True}):
        assert len(faro.dask.shuffle(FRAME, "k").compute()) == len(FRAME)


def test_workers_that_cannot_join_use_dasks_own_method(client, cluster, enabled, monkeypatch):
    monkeypatch.setattr(faro.dask._scheduler, "_NEWS", 0)

    def set_limit(value):
        os.environ["FARO_MEMORY_LIMIT"] = value

    faro.dask.describe(client)
    cluster.scheduler.plugins["faro"]._newest = None
    client.run(set_limit, "plenty", workers=[max(client.nthreads())])
    try:
        falls_back("FARO_MEMORY_LIMIT")
    finally:
        client.run(lambda: os.environ.pop("FARO_MEMORY_LIMIT", None))
    # An eager call asks the workers again.
    faro.dask.describe(client)
    assert "faro-transfer" in task_names(frames()[0].shuffle("k"))


def test_describing_does_not_block_a_worker_that_is_still_joining(client, cluster):
    def report_twice_once():
        report = faro.dask._worker.Group._report

        def twice(self, error):
            faro.dask._worker.Group._report = report
            report(self, error)
            # The client's question arrives meanwhile, on the event loop that a report needs.
            time.sleep(0.5)
            report(self, error)

        faro.dask._worker.Group._report = twice

    faro.dask.describe(client)
    client.run(report_twice_once)
    cluster.scheduler.plugins["faro"]._newest = None
    assert len(faro.dask._cluster.Cluster(client).describe()) == len(client.nthreads())


def test_a_program_need_not_import_faro(client, cluster):
    program = f"""
        import asyncio, json, warnings
        import dask.dataframe as dd, distributed, pandas as pd

        frame = dd.from_pandas(pd.DataFrame({{"k": range(100)}}), 4)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            alone = [len(frame.shuffle("k").compute()), len(frame.merge(frame).compute())]

        async def main():
            async with distributed.Client({cluster.scheduler_address!r}, asynchronous=True) as c:
                query = frame.merge(frame).optimize()
                return len(await c.compute(query)), "faro-merge" in query._name

        told = [str(one.message) for one in caught if "faro" in str(one.message)]
        print(json.dumps([alone, told, asyncio.run(main())]))
    """
    outcome = run_command(python(program), env={**os.environ, "DASK_FARO__ENABLED": "true"})
    assert outcome.returncode == 0, outcome.stderr
    warning = "faro.enabled is set, but Dask's own shuffle is used: there is no distributed.Client"
    assert json.loads(outcome.stdout) == [[100, 100], [warning], [100, True]]


def test_a_file_can_set_the_key_and_other_programs_are_left_alone(tmp_path):
    program = "import dask, sys; print([m for m in sys.modules if 'faro' in m], sys.meta_path)"
    for setting in ("false", "true"):
        (tmp_path / "faro.yaml").write_text(f"faro: {{enabled: {setting}}}")
        printed = run_command(python(program), env={**os.environ, "DASK_CONFIG": tmp_path}).stdout
        assert printed.startswith("['faro_dask']")
        assert ("_AfterDataFrame" in printed) == (setting == "true")
