"""The scheduler's part: which workers run each shuffle, and when it starts again.

A *run* is one attempt at a shuffle. It opens with the first transfer task, finishes when the
barrier task is done, and closes when Dask releases that task. A *group* is a set of workers with a
communicator, which all runs share until the set of workers changes.

Orders go through the scheduler's stream to each worker. So all workers open runs in one order, as
collectives need, and an order arrives before any task that is scheduled after it.
"""

import asyncio
import itertools
import logging
import time
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.comm import get_address_host
from distributed.core import Status, clean_exception
from distributed.protocol.pickle import dumps
from tornado.ioloop import PeriodicCallback

from faro._errors import Unsupported, summary
from faro.dask._job import ALLOW_UNENCRYPTED, Spec
from faro.dask._worker import Rank

# Runs of one shuffle that may fail while no worker leaves. Dask itself counts the deaths.
_ATTEMPTS = 3

# Seconds between looks for paused workers, for which Dask has no hook.
_WATCH_PERIOD = 0.25

# Seconds that the scheduler is given to hear of a death that faro saw first.
_NEWS = 1.0

_log = logging.getLogger("distributed.faro")


class _Group:
    """Also carries the allgather through which the workers make their communicator."""

    def __init__(self, number: int, workers: list[str]) -> None:
        self.id = number
        self.workers = workers
        self.error: str | None = None
        self.joined: set[int] = set()
        # Set when all have joined, or on an error.
        self.settled = asyncio.Event()
        self._blobs: dict[int, bytes] = {}
        self._round: asyncio.Future[list[bytes] | str] = asyncio.Future()

    async def allgather(self, rank: int, blob: bytes) -> list[bytes] | str:
        """Every rank's bytes, or why there will be none."""
        current = self._round
        self._blobs[rank] = blob
        if self.error is None and len(self._blobs) == len(self.workers):
            current.set_result([self._blobs.pop(at) for at in range(len(self.workers))])
            self._round = asyncio.Future()
        return await asyncio.shield(current)

    def fail(self, error: str) -> None:
        if self.error is None:
            self.error = error
            self._round.set_result(error)
            self.settled.set()


@dataclass
class _Run:
    id: int
    group: _Group
    spec: Spec
    # The worker of each partition.
    owners: list[str]
    # The tasks that were pinned, with the restrictions that they had.
    pinned: dict[Key, tuple[Any, Any, bool]] = field(default_factory=dict)
    # Since when each owner has taken no tasks.
    stalled: dict[str, float] = field(default_factory=dict)


@dataclass
class _History:
    """What earlier runs of a shuffle showed."""

    failures: int = 0
    stalled: set[str] = field(default_factory=set)


async def install(scheduler_rpc: Any) -> None:
    plugin = dumps(Coordinator())
    await scheduler_rpc.register_scheduler_plugin(plugin=plugin, name="faro", idempotent=True)


class Coordinator(SchedulerPlugin):  # type: ignore[misc]
    def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        # These two are by the key of the barrier task.
        self.runs: dict[Key, _Run] = {}
        self._histories: dict[Key, _History] = {}
        self._groups: dict[int, _Group] = {}
        self._newest: _Group | None = None
        self._numbers = itertools.count()
        # For each worker, the installation of its plugin. It gives the error, if there is one.
        self._installs: dict[str, asyncio.Task[str | None]] = {}
        for handler in (self.prepare, self.place, self.failed, self.allgather, self.joined):
            scheduler.handlers[f"faro_{handler.__name__}"] = handler
        scheduler.periodic_callbacks["faro"] = PeriodicCallback(self._watch, _WATCH_PERIOD * 1000)
        scheduler.periodic_callbacks["faro"].start()

    async def prepare(self, allow_unencrypted: bool, retry: bool = False) -> dict[str, Any]:
        """Joins the present workers. Gives them in rank order, and why they cannot use faro.

        Workers that could not join are asked again only with `retry`, and not for every query.
        """
        while True:
            workers, refusal = await self._members(allow_unencrypted)
            if refusal or not workers:
                return {"workers": workers, "refusal": refusal}
            group = self._newest
            if not group or group.workers != workers or (group.error and (retry or group.joined)):
                group = self._new_group(workers)
            if not group.settled.is_set():
                await group.settled.wait()
                # The cause may be a death that the scheduler has yet to hear of.
                await asyncio.sleep(_NEWS if group.error else 0)
            if self._present() == workers:
                return {"workers": workers, "refusal": group.error}

    async def place(self, barrier: Key, key: Key, worker: str, partition: int | None) -> None:
        """Sees to it that a task can run when it is next scheduled. A transfer has no partition."""
        spec = getattr(getattr(self.scheduler.tasks.get(barrier), "run_spec", None), "spec", None)
        if spec is not None and partition is None and self._can_open(barrier):
            await self._open(barrier, spec)
        task = self.scheduler.tasks.get(key)
        # A task that Dask has cancelled still runs to its end.
        if task is None or not task.processing_on or task.processing_on.address != worker:
            return
        if spec is None:
            raise Unsupported(f"the graph was rewritten, and has lost the task {barrier}")
        if (run := self.runs.get(barrier)) is None:
            if partition is not None and self._state(barrier) == "memory":
                self._restart(barrier, "its run was lost")
        elif partition is not None:
            self._pin(run, task, {run.owners[partition]})
        elif worker not in run.group.workers:
            self._pin(run, task, set(run.owners))

    def failed(self, barrier: Key, run: int, cause: str) -> bool:
        """Starts a shuffle again. False if it has failed too often."""
        if (current := self.runs.get(barrier)) is None or current.id != run:
            return True
        current.group.fail(cause)
        history = self._histories.setdefault(barrier, _History())
        history.failures += 1
        if history.failures >= _ATTEMPTS:
            return False
        self._restart(barrier, cause)
        return True

    async def allgather(self, group: int, rank: int, blob: bytes) -> list[bytes] | str:
        if group not in self._groups:
            return "the set of workers changed"
        return await self._groups[group].allgather(rank, blob)

    def joined(self, group: int, rank: int, error: str | None) -> None:
        """A worker has its communicator. With an error, it has failed to get it, or has lost it."""
        if (found := self._groups.get(group)) is None:
            return
        if error is not None:
            found.fail(f"worker {found.workers[rank]}: {error}")
            return
        found.joined.add(rank)
        if len(found.joined) == len(found.workers):
            found.settled.set()

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish in ("erred", "forgotten"):
            self._histories.pop(key, None)
        if (run := self.runs.get(key)) is None:
            return
        if finish in ("released", "erred", "forgotten"):
            self._close(key)
        elif finish == "memory":
            self._order(run.group, "finish", barrier=key)
            # A task that was renamed is pinned later, by `place`.
            for at, partition in enumerate(run.spec.job.outputs):
                if task := self.scheduler.tasks.get((run.spec.name, at)):
                    self._pin(run, task, {run.owners[partition]})

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        cause = f"worker {worker} left"
        if installing := self._installs.pop(worker, None):
            installing.cancel()
        for history in self._histories.values():
            history.failures = 0
        for barrier, run in list(self.runs.items()):
            if worker in run.group.workers and barrier in self.runs:
                self._restart(barrier, cause)
        if self._newest is not None and worker in self._newest.workers:
            self._newest = None
        self._drop_unused_groups()

    def valid_workers_downscaling(self, scheduler: Scheduler, workers: list[Any]) -> list[Any]:
        busy = {address for run in self.runs.values() for address in run.group.workers}
        return [worker for worker in workers if worker.address not in busy]

    def _state(self, key: Key) -> str | None:
        task = self.scheduler.tasks.get(key)
        return None if task is None else str(task.state)

    def _present(self) -> list[str]:
        """A paused worker takes no tasks, but still receives rows."""
        usable = (Status.running, Status.paused)
        return sorted(key for key, one in self.scheduler.workers.items() if one.status in usable)

    async def _members(self, allow_unencrypted: bool) -> tuple[list[str], str | None]:
        """The present workers, once each has its plugin, and why they cannot use faro."""
        while True:
            workers = self._present()
            if not allow_unencrypted and (refusal := encryption_refusal(workers)):
                return workers, refusal
            for address in set(workers) - set(self._installs):
                self._installs[address] = asyncio.create_task(self._install(address))
            installs = [self._installs[address] for address in workers]
            if all(one.done() for one in installs):
                return workers, next(filter(None, (one.result() for one in installs)), None)
            await asyncio.wait(installs)

    async def _install(self, address: str) -> str | None:
        message = {"op": "plugin-add", "plugin": dumps(Rank()), "name": Rank.name}
        while True:
            replies = await self.scheduler.broadcast(
                msg=message, workers=[address], on_error="return"
            )
            if not isinstance(reply := replies[address], OSError):
                break
            # The worker is busy or dead. If it is dead, `remove_worker` cancels this.
            await asyncio.sleep(_NEWS)
        if isinstance(reply, dict) and reply["status"] == "OK":
            return None
        error = reply if isinstance(reply, BaseException) else clean_exception(**reply)[1]
        return f"worker {address} cannot load faro.dask: {summary(error)}"

    def _new_group(self, workers: list[str]) -> _Group:
        group = self._newest = _Group(next(self._numbers), workers)
        self._drop_unused_groups()
        self._groups[group.id] = group
        self._order(group, "join", workers=workers)
        return group

    def _drop_unused_groups(self) -> None:
        used = {self._newest, *(run.group for run in self.runs.values())}
        for group in [one for one in self._groups.values() if one not in used]:
            del self._groups[group.id]
            group.fail("the set of workers changed")
            self._order(group, "leave")

    def _can_open(self, barrier: Key) -> bool:
        return barrier not in self.runs and self._state(barrier) == "waiting"

    async def _open(self, barrier: Key, spec: Spec) -> None:
        workers, refusal = await self._members(spec.options.allow_unencrypted)
        if refusal:
            raise Unsupported(refusal)
        if not workers or not self._can_open(barrier):
            return
        group = self._newest
        if group is None or group.workers != workers or group.error:
            group = self._new_group(workers)

        allowed = self.scheduler.valid_workers(self.scheduler.tasks[barrier])
        candidates = [one.address for one in allowed or () if one.address in workers] or workers
        stalled = self._histories.get(barrier, _History()).stalled
        candidates = sorted(set(candidates) - stalled or candidates)
        number = next(self._numbers)
        owners = owners_of(spec.job.partitions, candidates, number)
        ranks = {address: rank for rank, address in enumerate(workers)}
        terms = {"run": number, "spec": dumps(spec), "owners": [ranks[one] for one in owners]}
        self.runs[barrier] = _Run(number, group, spec, owners)
        self._order(group, "open", barrier=barrier, **terms)

    def _close(self, barrier: Key) -> None:
        if (run := self.runs.pop(barrier, None)) is None:
            return
        for key, had in run.pinned.items():
            if task := self.scheduler.tasks.get(key):
                task.worker_restrictions, task.host_restrictions, task.loose_restrictions = had
        self._order(run.group, "close", barrier=barrier)
        self._drop_unused_groups()

    def _restart(self, barrier: Key, cause: str) -> None:
        """Releases the tasks whose work is lost. Dask then computes them again, as lost data."""
        _log.warning("The shuffle of %s starts again: %s", barrier, cause)
        self._close(barrier)
        task = self.scheduler.tasks[barrier]
        lost = [
            one for one in (task, *task.dependencies) if one.state not in ("released", "waiting")
        ]
        stimulus = f"faro-restart-{time.time()}"
        self.scheduler.transitions({one.key: "released" for one in lost}, stimulus_id=stimulus)
        self.scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus)

    def _pin(self, run: _Run, task: Any, workers: set[str]) -> None:
        had = task.worker_restrictions, task.host_restrictions, task.loose_restrictions
        run.pinned.setdefault(task.key, had)
        # Dask would also allow every worker of a host that is named.
        task.worker_restrictions, task.host_restrictions = workers, None
        task.loose_restrictions = False

    def _order(self, group: _Group, order: str, **terms: Any) -> None:
        for address in group.workers:
            if address in self.scheduler.workers:
                message = {"op": f"faro-{order}", "group": group.id, **terms}
                self.scheduler.worker_send(address, message)

    def _watch(self) -> None:
        """Starts a shuffle again without a worker whose tasks wait long while others could run."""
        now = time.monotonic()
        running = {worker.address for worker in self.scheduler.running}
        if len(running) in (0, len(self.scheduler.workers)):
            for run in self.runs.values():
                run.stalled.clear()
            return
        for barrier, run in list(self.runs.items()):
            run.stalled = {one: run.stalled.get(one, now) for one in set(run.owners) - running}
            timeout = run.spec.options.timeout
            stalled = {one for one, since in run.stalled.items() if now - since > timeout}
            history = self._histories.get(barrier, _History())
            if stalled - history.stalled and barrier in self.runs and self._waits(run, stalled):
                history.stalled |= stalled
                self._histories[barrier] = history
                self._restart(barrier, f"worker {min(stalled)} took no task for {timeout:g} s")

    def _waits(self, run: _Run, workers: set[str]) -> bool:
        """Whether a task of the run can run only on these workers."""
        return any(
            self._state(key) in ("no-worker", "processing")
            and (self.scheduler.tasks[key].worker_restrictions or set()) <= workers
            for key in run.pinned
        )


def owners_of(partitions: int, workers: list[str], run: int) -> list[str]:
    """Neighbouring partitions share a worker, and shuffles into as many partitions line up."""
    if partitions < len(workers):
        # Or small shuffles would all load the same workers.
        return [workers[(run + at) % len(workers)] for at in range(partitions)]
    return [workers[at * len(workers) // partitions] for at in range(partitions)]


def encryption_refusal(workers: list[str]) -> str | None:
    encrypted = [address for address in workers if address.startswith(("tls://", "wss://"))]
    if len(set(map(get_address_host, encrypted))) < 2:
        return None
    return (
        "this cluster encrypts what its workers send, but faro would send rows between their "
        f"hosts in the clear. To allow that, use dask.config.set({{{ALLOW_UNENCRYPTED!r}: True}})"
    )
