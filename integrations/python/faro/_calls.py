"""Running or starting a call. Other modules describe each collective and message as a `Call`."""

import enum
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from faro import _core
from faro._errors import InvalidArgument, Mismatch
from faro._nccl import load_nccl

if TYPE_CHECKING:
    from faro._communicator import Communicator

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Op(enum.IntEnum):
    """As faro::detail::Collective numbers them."""

    BARRIER = 0
    BROADCAST = 1
    ALLGATHER = 2
    ALLGATHERV = 3
    ALLTOALL = 4
    ALLTOALLV = 5
    ALLREDUCE = 6
    REDUCE = 7
    REDUCE_SCATTER = 8
    REDUCE_SCATTERV = 9
    SCAN = 10
    EXSCAN = 11
    GATHER = 12
    GATHERV = 13
    SCATTER = 14
    SCATTERV = 15


class Step(NamedTuple):
    """One of the library's collectives. If it `infers`, its outcome is a block and the counts."""

    op: Op
    send: Any = None
    recv: Any = None
    item_size: int = 1
    signature: int = 0
    root: int = 0
    reduce: int = 0
    number: int = 0
    counts: list[int] | None = None
    infers: bool = False
    recv_counts: list[int] | None = None

    def run(self, comm: "Communicator") -> None:
        """At once and in host memory, for a GPU call that must first learn its result's shape."""
        _core.collective(comm._native, None, False, *self)


@dataclass(slots=True)
class Call(Generic[_R]):
    steps: Sequence[tuple[Any, ...]]
    """The arguments of each call of `native`. None depends on the outcome of an earlier one."""
    finish: Callable[[Any], _R]
    """Makes the result from the last step's outcome."""
    stream: int | None = None
    note: str = ""
    """Explains a fingerprint in an error."""
    native: Callable[..., Any] = _core.collective


def nothing(_outcome: object) -> None:
    """The result of a call that has none."""


def _fail(comm: "Communicator", call: Call[Any] | None, error: BaseException) -> None:
    """Fails the group, so that this rank's next call cannot match a wrong one."""
    comm._fail(error)
    if isinstance(error, Mismatch) and call is not None and call.note:
        error.args = (f"{error}; {call.note}",)


class Request(Generic[_R]):
    """A `start_` call in progress, which keeps its arrays alive.

    Leave those arrays alone until `test` gives True, `wait` returns, or either raises. Dropping an
    unfinished request aborts its communicator.
    """

    _result: _R

    def __init__(self, comm: "Communicator", call: Call[_R], parts: list[_core.Request]) -> None:
        self._pending: tuple[Communicator, Call[_R], list[_core.Request]] | None = comm, call, parts
        self._lock = threading.Lock()

    def test(self) -> bool:
        """Whether the call has finished, so that `wait` returns at once. Raises if it failed."""
        if self._pending is not None and self._lock.acquire(blocking=False):
            try:
                self._advance(waits=False)
            finally:
                self._lock.release()
        return self._pending is None

    def wait(self) -> _R:
        """Waits for the call, and returns its result, each time the same. Raises if it failed."""
        with self._lock:
            self._advance(waits=True)
        return self._result

    def _advance(self, *, waits: bool) -> None:
        if self._pending is None:
            return
        comm, call, parts = self._pending
        comm._caller = threading.current_thread()
        try:
            if waits or all(part.test() for part in parts):
                outcomes = [part.wait() for part in parts]
                self._result = call.finish(outcomes[-1])
                self._pending = None
        except BaseException as error:
            _fail(comm, call, error)
            raise


def both_forms(
    describe: Callable[Concatenate["Communicator", _P], Call[_R]],
) -> tuple[
    Callable[Concatenate["Communicator", _P], _R],
    Callable[Concatenate["Communicator", _P], Request[_R]],
]:
    """The blocking method and the `start_` method for a call."""
    name = describe.__name__

    def run(comm: "Communicator", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        comm._caller = threading.current_thread()
        call = outcome = None
        try:
            call = describe(comm, *args, **kwargs)
            if call.stream is not None and call.native is _core.collective:
                load_nccl()
            for step in call.steps:
                outcome = call.native(comm._native, call.stream, False, *step)
            return call.finish(outcome)
        except BaseException as error:
            _fail(comm, call, error)
            raise

    def start(comm: "Communicator", /, *args: _P.args, **kwargs: _P.kwargs) -> Request[_R]:
        comm._caller = threading.current_thread()
        call = None
        try:
            call = describe(comm, *args, **kwargs)
            if call.stream is not None:
                raise InvalidArgument(
                    f"start_{name} takes only arrays in host memory; for a GPU array call {name}, "
                    "which orders its work on a stream"
                )
            parts = [call.native(comm._native, None, True, *step) for step in call.steps]
            return Request(comm, call, parts)
        except BaseException as error:
            _fail(comm, call, error)
            raise

    _present(run, describe, name, Any)
    _present(start, describe, f"start_{name}", Request)
    start.__doc__ = f"Starts `{name}`, and returns a `Request` whose `wait` gives the result."
    return run, start


def _present(method: Any, describe: Callable[..., object], name: str, returns: object) -> None:
    """Makes help() and pickle see a plain method."""
    functools.update_wrapper(method, describe)
    method.__module__, method.__name__, method.__qualname__ = "faro", name, f"Communicator.{name}"
    method.__signature__ = inspect.signature(describe).replace(return_annotation=returns)
