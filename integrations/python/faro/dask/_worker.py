"""A Dask worker as a rank: it follows the scheduler's orders, and holds the rows of each run.

Orders arrive on the worker's event loop, which must not block. So joining, opening and finishing
happen on threads of their own, and never need a thread of Dask's pool.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from distributed import Worker, WorkerPlugin
from distributed.comm import get_address_host
from distributed.protocol.pickle import loads
from distributed.utils import sync

from faro._communicator import Communicator
from faro._errors import Aborted, Error, summary
from faro._join import init
from faro._shuffle import Shuffle
from faro.dask._frames import Shuffled
from faro.dask._job import Job

_R = TypeVar("_R")
Future = concurrent.futures.Future

# Dask sees faro's memory as unmanaged, and pauses a worker at 80% when its data alone may take 60%.
_SHARE = 0.2

# Below this a shuffle's parcels are too small to be quick.
_SMALL_LIMIT = 32 << 20


@dataclass(frozen=True)
class Facts:
    limit: int
    worker_limit: int | None
    spill_dir: str
    paths: str


def ask(worker: Worker, handler: str, /, **arguments: Any) -> Any:
    """Calls the scheduler's plugin, from any thread but the event loop's."""
    return sync(worker.loop, getattr(worker.scheduler, handler), **arguments)


def _in_thread(function: Callable[[], _R], after: Sequence[Future[Any]] = ()) -> Future[_R]:
    """Unlike an executor's, the thread cannot hold up the end of the process."""
    future: Future[_R] = Future()

    def run() -> None:
        concurrent.futures.wait(after)
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="faro-dask", daemon=True).start()
    return future


class Group:
    """This worker's communicator with one set of workers."""

    def __init__(self, worker: Worker, number: int, workers: Sequence[str]) -> None:
        self.rank = workers.index(worker.address)
        self._worker = worker
        self._id = number
        self._size = len(workers)
        self._settings = _settings(worker, workers)
        self._joined = _in_thread(self._join)
        self._last: Future[Any] = self._joined

    def collective(self, function: Callable[[Communicator], _R]) -> Future[_R]:
        """Runs after the collectives that were ordered before it."""

        def run() -> _R:
            comm, _ = self._joined.result()
            try:
                return function(comm)
            except Exception as error:
                # The other ranks may be waiting for this one.
                _abort(comm, summary(error))
                self._report(error)
                raise

        future = _in_thread(run, [self._last])
        # A later collective waits on this one, but must not keep its result alive.
        done = self._last = Future()
        future.add_done_callback(lambda _: done.set_result(None))
        return future

    def facts(self) -> Facts:
        comm, limit = self._joined.result()
        whole = self._worker.memory_manager.memory_limit
        return Facts(limit, whole, str(self._settings["spill_dir"]), comm.describe())

    def leave(self, reason: str) -> None:
        def abort() -> None:
            comm, _ = self._joined.result()
            _abort(comm, reason)
            comm.close()

        _in_thread(abort)

    def _join(self) -> tuple[Communicator, int]:
        def allgather(blob: bytes) -> Any:
            reply = ask(self._worker, "faro_allgather", group=self._id, rank=self.rank, blob=blob)
            if isinstance(reply, str):
                raise Aborted(reply)
            return reply

        try:
            comm = init(allgather=allgather, rank=self.rank, size=self._size, **self._settings)
            # This also shows a bad spill directory, before any query depends on it.
            with Shuffle(comm) as shuffle:
                shuffle.finish()
                limit = shuffle.statistics()["limit_bytes"]
        except Exception as error:
            self._report(error)
            raise
        self._report(None)
        return comm, limit

    def _report(self, error: Exception | None) -> None:
        text = None if error is None else summary(error)
        ask(self._worker, "faro_joined", group=self._id, rank=self.rank, error=text)


class Run:
    """This worker's part in one attempt at a shuffle."""

    def __init__(self, group: Group, number: int, spec: bytes, owners: Sequence[int]) -> None:
        self.id = number
        self.closed = False
        self._rank = group.rank
        self._owners = owners
        self._changed = threading.Condition()
        self._inserting = 0
        self._finished: Future[None] | None = None

        def start(comm: Communicator) -> tuple[Job, list[Shuffled]]:
            terms = loads(spec)
            job = terms.job
            return job, [
                Shuffled(comm, side, sources, owners, job.selected)
                for side, sources in zip(job.sides, terms.sources, strict=True)
            ]

        self._opened = group.collective(start)

    def insert(self, side: int, source: int, frame: pd.DataFrame) -> None:
        _, sides = self._result(self._opened)
        with self._unfinished() as unfinished:
            # Otherwise Dask has cancelled this task, and has run it elsewhere.
            if unfinished:
                sides[side].insert(source, frame)

    def finish(self) -> None:
        def finish() -> None:
            _, sides = self._opened.result()
            with self._changed:
                self._changed.wait_for(lambda: not self._inserting)
            try:
                for side in sides:
                    side.finish()
            except Exception as error:
                for side in sides:
                    side.abort(summary(error))
                raise

        with self._changed:
            self._finished = self._finished or _in_thread(finish)

    def can_take(self, partition: int) -> bool:
        return self._finished is not None and self._owners[partition] == self._rank

    def take(self, partition: int) -> tuple[Job, list[pd.DataFrame]]:
        assert self._finished is not None
        self._result(self._finished)
        job, sides = self._opened.result()
        return job, [side.take(partition) for side in sides]

    def close(self) -> None:
        def close() -> None:
            for side in self._opened.result()[1]:
                side.abort("Dask has ended this run of the shuffle")
                side.close()

        with self._changed:
            self.closed = True
            self._changed.notify_all()
        _in_thread(close)

    @contextlib.contextmanager
    def _unfinished(self) -> Iterator[bool]:
        with self._changed:
            unfinished = self._finished is None
            self._inserting += 1
        try:
            yield unfinished
        finally:
            self._notify(inserting=-1)

    def _notify(self, inserting: int = 0) -> None:
        with self._changed:
            self._inserting += inserting
            self._changed.notify_all()

    def _result(self, future: Future[_R]) -> _R:
        """Waits, but only for as long as the run is open."""
        if not future.done():
            future.add_done_callback(lambda _: self._notify())
            with self._changed:
                self._changed.wait_for(lambda: future.done() or self.closed)
        if self.closed:
            raise Aborted("Dask has ended this run of the shuffle")
        return future.result()


class Rank(WorkerPlugin):  # type: ignore[misc]
    name = "faro"

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        self.groups: dict[int, Group] = {}
        # By the key of the barrier task.
        self.runs: dict[str, Run] = {}
        for order in (self.join, self.leave, self.open, self.finish, self.close):
            worker.stream_handlers[f"faro-{order.__name__}"] = order

    def teardown(self, worker: Worker) -> None:
        for run in self.runs.values():
            run.close()
        for group in self.groups.values():
            group.leave(f"worker {worker.address} is closing")

    def join(self, group: int, workers: Sequence[str]) -> None:
        self.groups[group] = Group(self.worker, group, workers)

    def leave(self, group: int) -> None:
        self.groups.pop(group).leave("the set of workers changed")

    def open(self, group: int, barrier: str, run: int, spec: bytes, owners: Sequence[int]) -> None:
        self.runs[barrier] = Run(self.groups[group], run, spec, owners)

    def finish(self, group: int, barrier: str) -> None:
        self.runs[barrier].finish()

    def close(self, group: int, barrier: str) -> None:
        self.runs.pop(barrier).close()


async def facts(dask_worker: Worker) -> Facts:
    """Of the newest group. It may still be joining, which needs the event loop to be free."""
    rank: Rank = dask_worker.plugins[Rank.name]
    return await asyncio.to_thread(rank.groups[max(rank.groups)].facts)


def _abort(comm: Communicator, reason: str) -> None:
    with contextlib.suppress(Error):
        comm.abort(reason)


def _settings(worker: Worker, workers: Sequence[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "spill_dir": os.environ.get("FARO_SPILL_DIR") or Path(worker.local_directory)
    }
    if (whole := worker.memory_manager.memory_limit) and not os.environ.get("FARO_MEMORY_LIMIT"):
        # A rank writes into the memory of the others on its host, and Dask counts those pages
        # against both. So the share must hold all their limits.
        here = list(map(get_address_host, workers)).count(get_address_host(worker.address))
        share = int(whole * _SHARE)
        settings["memory_limit"] = max(share // here, min(share, _SMALL_LIMIT))
    return settings
