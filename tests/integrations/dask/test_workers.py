"""Sharing a cluster, changing it, and losing parts of it."""

import concurrent.futures
import os
import signal

import dask
import distributed
import faro.dask
import numpy as np
import pandas as pd
import pytest
from harness import python, run_command, started
from samples import FRAME, assert_same, collection, cut
from watching import assert_nothing_is_left, eventually, groups, with_hook


def check_shuffle(frame=FRAME):
    got = faro.dask.shuffle(collection(cut(frame, 50, 100, 150)), "k")
    assert_same(got.compute().sort_index(), frame)
    return got


def test_describe(workers, capsys):
    client = workers(4)
    faro.dask.describe(client)
    text = capsys.readouterr().out
    directories = client.run(lambda dask_worker: dask_worker.local_directory)
    for rank, address in enumerate(sorted(directories)):
        assert f"rank {rank}: {address}\n" in text
        assert f"spill directory: {directories[address]}\n" in text
    assert text.count("51.20 MiB (the worker has 1.00 GiB)") == 4
    assert text.count("shm") >= 4


def test_the_communicator_lasts_until_the_workers_change(workers):
    client = workers(4)
    check_shuffle()
    first = groups(client)
    check_shuffle()
    assert groups(client) == first
    workers(3)
    check_shuffle()
    assert len(groups(client) | first) == 2
    assert_nothing_is_left(client)


def test_threads_clients_and_tasks_call_at_once(workers, cluster):
    client = workers(3)

    def in_a_task(offset):
        frame = dask.dataframe.from_pandas(pd.DataFrame({"k": range(offset, offset + 9)}), 3)
        return sorted(faro.dask.shuffle(frame, "k")["k"].compute())

    def in_a_thread(offset):
        with (other if offset % 2 else client).as_current():
            check_shuffle(FRAME + offset)

    # As many tasks as the cluster has threads.
    tasks = client.map(in_a_task, range(3))
    with (
        distributed.Client(cluster, set_as_default=False) as other,
        concurrent.futures.ThreadPoolExecutor(6) as threads,
    ):
        list(threads.map(in_a_thread, range(6)))
    assert client.gather(tasks) == [list(range(at, at + 9)) for at in range(3)]


def test_a_busy_worker_does_not_tie_up_the_others(workers):
    client = workers(3)
    frame = collection(cut(FRAME, 100)).persist()
    distributed.wait(frame)
    busy, free = sorted(client.nthreads())[:2]
    began, go = distributed.Event(), distributed.Event()
    blocker = client.submit(lambda: (began.set() and None) or go.wait(), workers=[busy])
    began.wait()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        call = thread.submit(faro.dask.shuffle, frame, "k", 6)
        eventually(lambda: "faro-" in str(client.processing()[busy]))
        client.submit(lambda: go.set(), workers=[free]).result()
        assert_same(call.result().compute().sort_index(), FRAME)
    assert blocker.result()


def test_an_error_reaches_the_caller_and_the_next_call_works(workers):
    client = workers(3)
    with pytest.raises(ZeroDivisionError):
        faro.dask.shuffle(with_hook(lambda: 1 / 0), "k")
    with pytest.raises(KeyError, match="in the input"):
        broken = collection([FRAME]).map_partitions(lambda _: {}["in the input"], meta=FRAME[:0])
        faro.dask.shuffle(broken, "k")
    assert_nothing_is_left(client)
    check_shuffle()


def test_memory_stays_within_the_share(workers):
    client = workers(3)
    rows = 1 << 20

    def piece(at):
        return pd.DataFrame({name: np.arange(at * rows, (at + 1) * rows) for name in "kabc"})

    def watch(dask_worker):
        rank = dask_worker.plugins["faro"]

        def close(group, barrier):
            rank.seen = rank.runs[barrier]._opened.result()[1][0]._tables.statistics()
            dask_worker.stream_handlers["faro-close"] = rank.close
            rank.close(group, barrier)

        dask_worker.stream_handlers["faro-close"] = close

    check_shuffle()
    assert_nothing_is_left(client)
    client.run(watch)
    got = faro.dask.shuffle(dask.dataframe.from_map(piece, range(8)), "k", npartitions=12)
    assert got["a"].sum().compute() == 8 * rows * (8 * rows - 1) // 2
    assert_nothing_is_left(client)
    for seen in client.run(lambda dask_worker: dask_worker.plugins["faro"].seen).values():
        assert seen["spilled_bytes"] > 0
        assert seen["peak_bytes"] <= 2**30 / 5 / 3


def test_workers_that_keep_dying_are_an_error(workers, cluster, monkeypatch):
    workers(3)
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 1)
    with pytest.raises(faro.PeerLost):
        faro.dask.shuffle(with_hook(lambda: os.kill(os.getpid(), signal.SIGKILL)), "k")
    check_shuffle()


def test_a_worker_may_die_after_one_call_and_as_the_next_begins(workers, monkeypatch):
    client = workers(3)
    got = check_shuffle()
    address, pid = min(client.run(os.getpid).items())
    prepare = faro.dask._cluster._prepare

    def prepare_and_kill(*arguments, **terms):
        monkeypatch.undo()
        joined = prepare(*arguments, **terms)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: address not in client.nthreads())
        return joined

    monkeypatch.setattr(faro.dask._cluster, "_prepare", prepare_and_kill)
    check_shuffle()
    assert_same(got.compute().sort_index(), FRAME)


def test_a_result_survives_a_worker_that_retires(workers):
    client = workers(3)
    got = check_shuffle()
    client.retire_workers([min(client.nthreads())], close_workers=False, remove=False)
    # That worker stays, but takes no more tasks.
    check_shuffle()
    assert_same(got.compute().sort_index(), FRAME)
    client.restart()


def test_a_client_that_dies_frees_the_workers(workers, cluster, tmp_path):
    client = workers(2)
    check_shuffle()
    assert_nothing_is_left(client)
    coordinator = cluster.scheduler.plugins["faro"]
    gate = distributed.Event()
    busy = min(client.nthreads())
    program = f"""
        import dask, dask.dataframe as dd, distributed, faro.dask, pandas as pd
        client = distributed.Client({cluster.scheduler_address!r})
        frame = dd.from_pandas(pd.DataFrame({{"k": range(9)}}), 2).persist()
        distributed.wait(frame)
        began, gate = distributed.Event(), distributed.Event({gate.name!r})
        blocker = client.submit(lambda: (began.set(), gate.wait()), workers=[{busy!r}])
        began.wait()
        faro.dask.shuffle(frame, "k")
    """
    try:
        with started(python(program)):
            eventually(lambda: "faro-" in str(client.processing()[busy]) and coordinator.runs)
        eventually(lambda: not coordinator.runs)
    finally:
        gate.set()
    assert_nothing_is_left(client)
    check_shuffle()


def test_a_paused_worker_is_left_out_in_the_end(workers):
    client = workers(2)
    frame = collection(cut(FRAME, 50, 100, 150)).persist()
    distributed.wait(frame)
    paused, running = sorted(client.nthreads())

    def pause_at(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    # Joined beforehand, since the short timeout would limit that too.
    faro.dask.describe(client)
    client.run(pause_at, 0.001, workers=[paused])
    eventually(lambda: client.scheduler_info()["workers"][paused]["status"] == "paused")
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        got = faro.dask.shuffle(frame, "k")
    assert set(map(tuple, client.who_has(distributed.futures_of(got)).values())) == {(running,)}
    client.run(pause_at, 0.8, workers=[paused])
    assert_same(got.compute().sort_index(), FRAME)


def test_encryption_between_hosts_is_not_undone_silently():
    refuse = faro.dask._scheduler.encryption_refusal
    assert refuse(["tls://127.0.0.1:1", "tls://127.0.0.1:2"]) is None
    assert refuse(["tcp://127.0.0.1:1", "tcp://127.0.0.2:1"]) is None
    assert "in the clear" in refuse(["tls://127.0.0.1:1", "tls://127.0.0.2:1"])


def test_no_workers_is_an_error(workers):
    workers(0)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(faro.Timeout, match="no running worker for 1 s"),
    ):
        check_shuffle()


def test_workers_may_be_threads_and_close_in_the_middle_of_a_call():
    program = """
        import threading, time
        import dask.dataframe as dd, distributed, faro, pandas as pd

        frame = dd.from_pandas(pd.DataFrame({"k": range(100)}), 4)
        try:
            faro.dask.shuffle(frame, "k")
        except faro.InvalidArgument as error:
            print(error)
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "CRITICAL"}
        options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        client = distributed.Client(n_workers=2, processes=False, protocol="tcp", **options)
        print(faro.dask.merge(frame, frame, on="k")["k"].sum().compute())

        def call():
            try:
                faro.dask.shuffle(frame, "k")
            except BaseException:
                print("failed")

        # One rank never runs its tasks.
        frame = frame.persist()
        distributed.wait(frame)
        first, second = client.cluster.workers.values()
        while first.plugins["faro"].runs:
            time.sleep(0.01)
        second.state.nthreads = 0
        thread = threading.Thread(target=call)
        thread.start()
        while not first.plugins["faro"].runs:
            time.sleep(0.01)
        client.shutdown()
        thread.join()
    """
    outcome = run_command(python(program))
    assert outcome.stdout.splitlines() == [
        "faro.dask needs a cluster: make a distributed.Client",
        "4950",
        "failed",
    ], outcome.stderr
    assert outcome.returncode == 0
