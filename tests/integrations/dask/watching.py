"""Looking into a cluster, and acting in the middle of its shuffles."""

import os
import signal
import time

import distributed
import pandas as pd
from samples import FRAME, collection, cut


def groups(client):
    held = client.run(lambda dask_worker: list(dask_worker.plugins["faro"].groups))
    return {group for one in held.values() for group in one}


def eventually(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def assert_nothing_is_left(client):
    def left(dask_worker):
        rank = dask_worker.plugins.get("faro")
        return rank is not None and bool(rank.runs or len(rank.groups) > 1)

    eventually(lambda: not any(client.run(left).values()))


def with_hook(hook, at=0):
    """FRAME with one more column. `hook` runs on the worker that sends the row `at`."""

    class Hooked:
        def __reduce__(self):
            if getattr(distributed.worker.thread_state, "key", [""])[0].startswith("faro-transfer"):
                hook()
            return str, ("hooked",)

    def make(piece):
        values = [Hooked() if row == at else "" for row in piece["row"]]
        return piece.assign(o=pd.Series(values, piece.index, object))

    meta = FRAME[:0].assign(o=pd.Series(dtype=object))
    return collection(cut(FRAME, 50, 100, 150)).map_partitions(make, meta=meta)


def die_once(directory):
    def die():
        try:
            (directory / "died").touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    return die
