"""The client's part: taking turns, joining the workers, running a job and watching over it."""

import asyncio
import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import dask
import dask.dataframe as dd
import distributed
import pandas as pd
from dask.dataframe.dask_expr.io import FromGraph
from dask.utils import parse_timedelta
from distributed import Future
from distributed.comm import get_address_host

from faro._errors import Aborted, Error, InvalidArgument, PeerLost, Timeout, Unsupported
from faro.dask import _worker
from faro.dask._worker import Facts, Inputs, Job

_R = TypeVar("_R")

_ATTEMPTS = 3

_IN_CLEAR = "faro.allow-unencrypted"

# Seconds between looks at the scheduler's list of workers.
_GLANCE = 0.25

# Seconds that the scheduler is given to hear of a death that faro saw first.
_NEWS = 2.0

# The other ranks wait for a task that has not started, so it goes before the user's own.
_PRIORITY = 1_000_000


class Cluster:
    """The workers of a client, for one call."""

    def __init__(self, client: distributed.Client | None = None) -> None:
        try:
            self._client: Any = distributed.get_client() if client is None else client
        except ValueError:
            raise InvalidArgument("faro.dask needs a cluster: make a distributed.Client") from None
        if not isinstance(self._client, distributed.Client):
            raise InvalidArgument(f"client is {client!r}, but must be a distributed.Client")
        if self._client.asynchronous:
            raise Unsupported("faro.dask blocks, so it needs a client with asynchronous=False")
        self._patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        self._workers: list[str] = []
        # Since when each worker has been paused, and under None since when there has been none.
        self._idle_since: dict[str | None, float] = {}

    def run(self, name: str, frames: list[Any], job: Job, meta: pd.DataFrame) -> Any:
        """The job's result, a Dask DataFrame that is on the workers."""
        inputs = [self._persist(frame) for frame in frames]

        def attempt() -> list[Future]:
            self._wait([future for side in inputs for future in side])
            with self._turn():
                return self._run(f"{name}-{uuid.uuid4().hex}", inputs, job)

        layer = {future.key: future for future in self._retrying(attempt)}
        return dd.from_graph(layer, meta, (None,) * (job.partitions + 1), list(layer), name)

    def describe(self) -> dict[str, Facts]:
        """By address, in rank order."""

        def attempt() -> dict[str, Facts]:
            with self._turn():
                self._prepare(None)
                return dict(zip(self._workers, self._on_workers(_worker.facts), strict=True))

        return self._retrying(attempt)

    def _persist(self, frame: Any) -> list[Future]:
        """The frame's partitions, in order."""
        # Persisting again would give each partition a second key, and Dask would count it twice.
        if not _is_persisted(frame):
            frame = self._client.persist(frame.optimize())
        layer = frame.expr.operand("layer")
        return [layer[key] for key in frame.expr.operand("keys")]

    def _retrying(self, attempt: Callable[[], _R]) -> _R:
        with _seceded():
            for _ in range(_ATTEMPTS - 1):
                self._workers = []
                try:
                    return attempt()
                except (PeerLost, Aborted):
                    # An input that failed would only fail again.
                    if not self._workers:
                        raise
                    self._await_news()
            self._workers = []
            return attempt()

    def _await_news(self) -> None:
        end = time.monotonic() + _NEWS
        while set(self._workers) <= set(self._members()) and time.monotonic() < end:
            time.sleep(_GLANCE / 5)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """One call at a time, of all threads and clients. A dead client's lease runs out."""
        lock: Any = distributed.Lock("faro", self._client.scheduler, self._client.loop)
        try:
            # In short waits, since one that Ctrl-C leaves behind would still take the lock.
            while not lock.acquire(timeout=_GLANCE):
                pass
            try:
                yield
            finally:
                if self._client.status == "running":
                    lock.release()
        finally:
            if refresh := getattr(lock, "refresh_callback", None):
                self._client.loop.add_callback(refresh.stop)

    def _members(self) -> list[str]:
        """The workers that can run a task, now or soon. Raises if for long there are none."""
        now = time.monotonic()
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        running = [address for address, one in workers.items() if one["status"] == "running"]
        paused = [address for address, one in workers.items() if one["status"] == "paused"]
        self._idle_since = {
            key: self._idle_since.get(key, now) for key in [*paused, *([] if running else [None])]
        }
        stalled = {key for key, since in self._idle_since.items() if now - since > self._patience}
        if None in stalled:
            raise Timeout(
                f"the cluster has had no running worker for {self._patience:g} s "
                f"({len(paused)} paused for lack of memory)"
            )
        return sorted({*running, *paused} - stalled)

    def _prepare(self, call: str | None) -> None:
        """Gives the present workers one communicator, which then expects this call."""
        while not (workers := self._members()):
            time.sleep(_GLANCE)
        refuse_to_undo_encryption(workers)
        self._workers = workers
        groups = set(self._on_workers(_worker.prepare, workers, call))
        if None in groups or len(groups) > 1:
            group = uuid.uuid4().hex
            blobs = None
            while blobs is None or None not in blobs:
                blobs = self._on_workers(_worker.join, workers, group, blobs)
            self._on_workers(_worker.prepare, workers, call)

    def _on_workers(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Runs out of band, beside whatever tasks the workers' threads are busy with."""
        try:
            results = self._client.run(
                function,
                *arguments,
                workers=self._workers,
                on_error="return",
                callback_timeout=self._patience,
            )
        except asyncio.TimeoutError:
            self._check_members()
            raise Timeout(
                f"one of {self._workers} gave no answer in {self._patience:g} s"
            ) from None
        errors = {key: one for key, one in results.items() if isinstance(one, BaseException)}
        for address, error in sorted(errors.items(), key=lambda one: _is_echo(one[1])):
            if isinstance(error, OSError):
                raise PeerLost(f"worker {address} cannot be reached: {error}") from error
            raise error
        return [results[address] for address in self._workers]

    def _run(self, call: str, inputs: list[list[Future]], job: Job) -> list[Future]:
        self._prepare(f"{call}-exchange")
        size = len(self._workers)
        exchanges: list[Future] = []
        outputs: dict[int, Future] = {}
        try:
            for rank, (mine, fetched) in enumerate(self._assign(inputs)):
                key = (f"{call}-exchange", rank)
                pinned = self._pinned(rank)
                exchanges.append(
                    self._client.submit(
                        _worker.exchange, key, job, mine, *fetched, key=key, **pinned
                    )
                )
            self._wait(exchanges)
            for rank, exchange in enumerate(exchanges):
                owned = range(rank, job.partitions, size)
                futures = self._client.map(
                    _worker.take,
                    owned,
                    key=[(call, partition) for partition in owned],
                    exchange_key=exchange.key,
                    owner=self._workers[rank],
                    **self._pinned(rank),
                )
                outputs.update(zip(owned, futures, strict=True))
            self._wait(list(outputs.values()))
            # If it stayed pinned, a partition lost later would wait for its worker for ever.
            unpinned = {future.key: None for future in outputs.values()}
            self._client.sync(self._client.scheduler.set_restrictions, worker=unpinned)
            self._check_members()
            return [outputs.pop(partition) for partition in range(job.partitions)]
        finally:
            # Now, though a traceback may keep them: this is what frees the workers.
            for future in [*outputs.values(), *exchanges]:
                future.release()

    def _pinned(self, rank: int) -> dict[str, Any]:
        return {"workers": [self._workers[rank]], "priority": _PRIORITY, "retries": 0}

    def _assign(self, inputs: list[list[Future]]) -> list[tuple[list[Inputs], list[Future]]]:
        """For each rank, the partitions that it sends, and those of them that it must fetch."""
        holders = self._client.who_has([future for side in inputs for future in side])
        shares: dict[str, tuple[list[Inputs], list[Future]]] = {
            address: ([Inputs(len(side), {}) for side in inputs], []) for address in self._workers
        }
        load: Counter[str] = Counter()
        for side, futures in enumerate(inputs):
            for source, future in enumerate(futures):
                local = [address for address in holders.get(future.key, ()) if address in shares]
                address = min(local or shares, key=load.__getitem__)
                load[address] += 1
                mine, fetched = shares[address]
                mine[side].keys[source] = future.key
                if not local:
                    fetched.append(future)
        return list(shares.values())

    def _wait(self, futures: list[Future]) -> None:
        """Until all have finished. Raises a failure's first cause, or that a worker is gone."""
        glanced = time.monotonic()
        while True:
            pending = [future for future in futures if not future.done()]
            errors = [
                _error(future) for future in futures if future.status in ("error", "cancelled")
            ]
            errors.sort(key=_is_echo)
            if errors and (not pending or not isinstance(errors[0], Aborted)):
                raise errors[0]
            if not pending:
                return
            with contextlib.suppress(asyncio.TimeoutError):
                distributed.wait(pending, _GLANCE)
            if time.monotonic() - glanced >= _GLANCE:
                self._check_members()
                glanced = time.monotonic()

    def _check_members(self) -> None:
        if gone := sorted(set(self._workers) - set(self._members())):
            raise PeerLost(f"worker {gone[0]} died, left, or stayed paused during the call")


def refuse_to_undo_encryption(workers: list[str]) -> None:
    encrypted = [address for address in workers if address.startswith(("tls://", "wss://"))]
    if len(set(map(get_address_host, encrypted))) > 1 and not dask.config.get(_IN_CLEAR, False):
        raise Unsupported(
            "this cluster encrypts what its workers send, but faro would send rows between their "
            f"hosts in the clear. To allow that, use dask.config.set({{{_IN_CLEAR!r}: True}})"
        )


def _is_persisted(frame: Any) -> bool:
    if not isinstance(frame.expr, FromGraph):
        return False
    return all(isinstance(value, Future) for value in frame.expr.operand("layer").values())


def _is_echo(error: BaseException) -> bool:
    """Whether it only says that another rank failed."""
    return isinstance(error, Aborted)


def _error(future: Any) -> BaseException:
    try:
        future.result()
    except BaseException as error:
        return error
    return Error(f"{future.key} failed")


@contextlib.contextmanager
def _seceded() -> Iterator[None]:
    """A task that calls faro.dask gives up its thread, which the exchange may need."""
    try:
        distributed.get_worker()
    except ValueError:
        context: Any = contextlib.nullcontext()
    else:
        context = distributed.worker_client()
    with context:
        yield
