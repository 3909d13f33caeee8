"""The client's part: whether a cluster can use faro, and waiting for the eager calls."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any

import dask.dataframe as dd
import distributed
import pandas as pd

from faro._errors import InvalidArgument, PeerLost, Timeout, Unsupported, summary
from faro.dask import _scheduler, _worker
from faro.dask._job import Job, Options
from faro.dask._worker import Facts

# Seconds between looks at the scheduler's list of workers.
_POLL = 0.25


def refusal(client: Any, options: Options) -> str | None:
    """Why the client's cluster cannot use faro. The workers join, unless they have."""
    if client.asynchronous:
        # This thread cannot wait for an answer, so the first task finds out instead.
        workers = list(client.scheduler_info(n_workers=-1).get("workers", ()))
        return None if options.allow_unencrypted else _scheduler.encryption_refusal(workers)
    try:
        return _prepare(client, options, retry=False)[1]
    except Exception as error:
        # The scheduler may lack faro, or block the handlers that plugins need.
        return summary(error)


def _prepare(client: Any, options: Options, retry: bool) -> tuple[list[str], str | None]:
    async def prepare() -> Any:
        await _scheduler.install(client.scheduler)
        return await client.scheduler.faro_prepare(
            allow_unencrypted=options.allow_unencrypted, retry=retry
        )

    try:
        reply = client.sync(prepare, callback_timeout=options.timeout)
    except asyncio.TimeoutError:
        raise Timeout(f"the workers did not join each other in {options.timeout:g} s") from None
    return list(reply["workers"]), reply["refusal"]


class Cluster:
    """The workers of a client, for one eager call."""

    def __init__(self, client: distributed.Client | None = None) -> None:
        try:
            self._client: Any = distributed.get_client() if client is None else client
        except ValueError:
            raise InvalidArgument("faro.dask needs a cluster: make a distributed.Client") from None
        if not isinstance(self._client, distributed.Client):
            raise InvalidArgument(f"client is {client!r}, but must be a distributed.Client")
        if self._client.asynchronous:
            raise Unsupported("faro.dask blocks, so it needs a client with asynchronous=False")
        self._options = Options.configured()
        self._last_running = time.monotonic()

    def run(self, name: str, frames: list[Any], job: Job, meta: pd.DataFrame) -> Any:
        """The job's result, a Dask DataFrame that is on the workers."""
        from faro.dask._expressions import Exchange

        lazy = dd.dask_expr.new_collection(Exchange(job, name, meta, self._options, *frames))
        with _seceded():
            self._on_workers(_answer)
            result = self._client.persist(lazy.optimize())
            futures = distributed.futures_of(result)
            try:
                self._wait(futures)
            except BaseException:
                # Now, though a traceback may keep them: this is what frees the workers.
                for future in futures:
                    future.release()
                raise
        return result

    def describe(self) -> dict[str, Facts]:
        """By address, in rank order."""
        return self._on_workers(_worker.facts)

    def _on_workers(self, function: Any) -> dict[str, Any]:
        """Joins the workers, and runs out of band, beside whatever tasks they are busy with."""
        while True:
            while not self._any_running():
                time.sleep(_POLL)
            workers, reason = _prepare(self._client, self._options, retry=True)
            if reason:
                raise Unsupported(reason)
            if (answers := self._client.sync(self._answers, function, workers)) is not None:
                return dict(sorted(answers.items()))

    async def _answers(self, function: Any, workers: list[str]) -> Any:
        """None if a worker leaves first. Dask would try to reach it until the timeout."""
        timeout = self._options.timeout
        end = time.monotonic() + timeout
        # The scheduler deals with a worker that is dead, unless the answers are needed.
        on_error = "ignore" if function is _answer else "raise"
        asked = asyncio.create_task(self._client.run(function, workers=workers, on_error=on_error))
        try:
            while True:
                await asyncio.wait([asked], timeout=_POLL)
                if asked.done():
                    return asked.result()
                if not set(workers) <= set(await self._client.nthreads()):
                    return None
                if time.monotonic() > end:
                    raise Timeout(f"one of {workers} gave no answer in {timeout:g} s")
        finally:
            asked.cancel()

    def _any_running(self) -> bool:
        """Raises if for long no worker has been able to run a task."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        states = [worker["status"] for worker in workers]
        if "running" in states:
            self._last_running = time.monotonic()
        elif time.monotonic() - self._last_running > self._options.timeout:
            raise Timeout(
                f"the cluster has had no running worker for {self._options.timeout:g} s "
                f"({states.count('paused')} paused for lack of memory)"
            )
        return "running" in states

    def _wait(self, futures: list[Any]) -> None:
        """Until all have finished, or one has failed."""
        while True:
            for future in futures:
                if future.status in ("error", "cancelled"):
                    try:
                        future.result()
                    except distributed.KilledWorker as error:
                        raise PeerLost(str(error)) from error
            if not (pending := [future for future in futures if future.status != "finished"]):
                return
            try:
                distributed.wait(pending, _POLL)
            except asyncio.TimeoutError:
                self._any_running()


def _answer() -> None:
    pass


@contextlib.contextmanager
def _seceded() -> Iterator[None]:
    """A task that calls faro.dask gives up its thread, which the shuffle's tasks may need."""
    try:
        distributed.get_worker()
    except ValueError:
        context: Any = contextlib.nullcontext()
    else:
        context = distributed.worker_client()
    with context:
        yield
