"""The functions of a shuffle's tasks. No task waits for another task, so none can deadlock.

A task that cannot run here and now tells the scheduler, which opens the run, pins the task to the
right worker, or starts the shuffle again. The task then gives itself back to be scheduled again.
"""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

import pandas as pd
from distributed import Reschedule, Worker, get_worker
from distributed.utils import sync
from distributed.worker import thread_state

from faro._errors import Aborted, PeerLost, Unsupported, summary
from faro.dask._scheduler import install
from faro.dask._worker import Rank, Run, ask


def transfer(barrier_key: str, side: int, source: int, frame: pd.DataFrame) -> None:
    """Sends the rows of one input partition."""
    worker = _worker()
    if (run := _run(worker, barrier_key)) is None:
        _reschedule(worker, barrier_key, None)
    with _restarting(worker, barrier_key, run):
        run.insert(side, source, frame)


def barrier(*transfers: None) -> None:
    """When this task is done, the scheduler tells the workers to finish the run."""


def output(barrier_key: str, partition: int, _barrier: None) -> pd.DataFrame:
    """Makes one partition of the result."""
    worker = _worker()
    if (run := _run(worker, barrier_key)) is None or not run.can_take(partition):
        _reschedule(worker, barrier_key, partition)
    with _restarting(worker, barrier_key, run):
        job, frames = run.take(partition)
    return job.finish(*frames)


def _worker() -> Worker:
    try:
        return get_worker()
    except ValueError:
        raise Unsupported(
            "this query was planned for a distributed cluster, but runs on another scheduler. "
            "Plan it with dask.config.set({'dataframe.shuffle.method': 'tasks'})"
        ) from None


def _run(worker: Worker, barrier_key: str) -> Run | None:
    rank = worker.plugins.get(Rank.name)
    return None if rank is None else rank.runs.get(barrier_key)


def _reschedule(worker: Worker, barrier_key: str, partition: int | None) -> NoReturn:
    if Rank.name not in worker.plugins:
        sync(worker.loop, install, worker.scheduler)
    task = {"key": thread_state.key, "worker": worker.address}
    ask(worker, "faro_place", barrier=barrier_key, partition=partition, **task)
    raise Reschedule


@contextlib.contextmanager
def _restarting(worker: Worker, barrier_key: str, run: Run) -> Iterator[None]:
    """An error that comes from another worker, or from the end of the run, is not the task's."""
    try:
        yield
    except Exception as error:
        if run.closed or (
            isinstance(error, PeerLost | Aborted)
            and ask(worker, "faro_failed", barrier=barrier_key, run=run.id, cause=summary(error))
        ):
            raise Reschedule from None
        raise
