"""Queries with `faro.enabled` beside each other, and while workers come and go."""

import concurrent.futures
import os
import signal

import dask
import dask.dataframe as dd
import distributed
import faro.dask
import numpy as np
import pandas as pd
import pytest
from samples import FRAME, assert_same, collection, cut
from watching import assert_nothing_is_left, die_once, eventually, groups, with_hook


@pytest.fixture(autouse=True)
def enabled():
    with dask.config.set({"faro.enabled": True}):
        yield


def assert_whole(frame):
    assert_same(frame[["k", "row"]].sort_values("row", ignore_index=True), FRAME)


def held_back():
    """FRAME, whose last partition waits for the event. The others can be sent meanwhile."""
    gate = distributed.Event()

    def piece(at):
        if at == 3:
            distributed.secede()
            gate.wait()
        return FRAME[at * 50 : at * 50 + 50]

    return dd.from_map(piece, range(4), meta=FRAME[:0]), gate


def await_open_run(cluster):
    eventually(lambda: "faro" in cluster.scheduler.plugins)
    eventually(lambda: cluster.scheduler.plugins["faro"].runs)


def test_many_shuffles_run_at_once_on_one_communicator(workers, cluster):
    client = workers(3)

    def query(offset):
        frame = collection(cut(FRAME + offset, 50, 120))
        joined = frame.shuffle("k").merge(frame[["row"]], on="row").drop_duplicates("row")
        with (other if offset % 2 else client).as_current():
            assert_whole(distributed.default_client().compute(joined).result() - offset)

    slow, gate = held_back()
    waiting = client.compute(slow.shuffle("k"))
    await_open_run(cluster)
    before = groups(client)
    with (
        distributed.Client(cluster, set_as_default=False) as other,
        concurrent.futures.ThreadPoolExecutor(4) as threads,
    ):
        list(threads.map(query, [0, 1, 2, 2]))
    assert not waiting.done()
    gate.set()
    assert_whole(waiting.result())
    assert groups(client) == before
    assert_nothing_is_left(client)


def test_an_error_is_that_of_its_task(workers):
    client = workers(3)
    with pytest.raises(ZeroDivisionError):
        with_hook(lambda: 1 / 0).shuffle("k").compute()
    assert_nothing_is_left(client)


def test_a_task_that_is_retried_sends_its_rows_once(workers, tmp_path):
    def fail_once():
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("once")

    # Row 16 is in a later partition than rows that go before it.
    query = with_hook(fail_once, at=16).shuffle("row", npartitions=40)
    assert_whole(workers(3).compute(query, retries=1).result())
    assert (tmp_path / "failed").exists()


def test_a_communicator_that_fails_is_replaced_but_not_for_ever(workers, tmp_path):
    def abort(times):
        def hook():
            if len(list(tmp_path.iterdir())) < times:
                (tmp_path / os.urandom(8).hex()).touch()
                for group in distributed.get_worker().plugins["faro"].groups.values():
                    group._joined.result()[0].abort("a link was cut")

        return with_hook(hook).shuffle("k")

    client = workers(3)
    assert_whole(abort(1).compute())
    with pytest.raises(faro.Aborted, match="a link was cut"):
        abort(99).compute()
    assert_whole(abort(0).compute())
    assert_nothing_is_left(client)


def test_a_worker_may_join_and_another_retire(workers, cluster):
    client = workers(2)
    first = set(client.nthreads())
    frame, gate = held_back()
    future = client.compute(frame.shuffle("k"))
    await_open_run(cluster)
    (run,) = cluster.scheduler.plugins["faro"].runs.values()
    (newcomer,) = set(workers(3).nthreads()) - first
    last = next(
        key
        for key in list(cluster.scheduler.tasks)
        if str(key).startswith("('faro-transfer") and key[2] == 3
    )
    client.sync(cluster.scheduler_comm.set_restrictions, worker={last: newcomer})
    gate.set()
    assert_whole(future.result())
    assert last in run.pinned

    frame, gate = held_back()
    future = client.compute(frame.merge(collection(cut(FRAME[["row"]], 9)), on="row"))
    await_open_run(cluster)
    workers(2)
    gate.set()
    assert_whole(future.result())
    assert_nothing_is_left(client)


@pytest.mark.parametrize("when", ["sending", "reading"])
def test_a_worker_may_die(workers, tmp_path, when):
    client = workers(3)
    die = die_once(tmp_path)
    frame = with_hook(die if when == "sending" else lambda: None, at=120)
    query = frame.merge(collection(cut(FRAME[["row"]], 9)), on="row", npartitions=6).shuffle("k")
    if when == "reading":
        query = frame.shuffle("row", npartitions=6)
        query = query.map_partitions(lambda piece: die() or piece, meta=query._meta).shuffle("k")
    result = query.persist()
    distributed.wait(result)
    if when == "reading":
        # And another, once the result is complete.
        address = min(client.who_has(distributed.futures_of(result)).values())[0]
        os.kill(client.run(os.getpid)[address], signal.SIGKILL)
        eventually(lambda: address not in client.nthreads())
    assert_whole(result.compute())
    assert (tmp_path / "died").exists()
    assert_nothing_is_left(workers(3))


@pytest.mark.skipif(not os.environ.get("LARGE_SHUFFLES"), reason="needs LARGE_SHUFFLES=1")
def test_a_frame_of_three_times_the_workers_memory(workers):
    workers(2)
    rows, count = 1 << 20, 192

    def piece(at):
        return pd.DataFrame({name: np.arange(at * rows, (at + 1) * rows) for name in "kabc"})

    shuffled = dd.from_map(piece, range(count)).shuffle("k")
    sums = shuffled.map_partitions(lambda one: one.sum().to_frame().T).compute()
    assert list(sums.sum()) == [count * rows * (count * rows - 1) // 2] * 4
