"""A group of ranks, and the collectives that they call together."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from faro import _collectives, _core, _messages, _objects, _reductions, _scatter
from faro._arguments import INT_MAX, Integers, byte_count, integer, integers
from faro._calls import both_forms
from faro._errors import InvalidArgument, printable
from faro._gpu import Gpu, is_on_gpu, stream_handle
from faro._member import Member
from faro._memory import HOST, Memory
from faro._pools import add_thread_rank, is_thread_rank

_P = ParamSpec("_P")
_R = TypeVar("_R")


def collective(
    call: Callable[Concatenate["Communicator", _P], _R],
) -> Callable[Concatenate["Communicator", _P], _R]:
    """Fails the group on any exception, so that this rank's next call cannot match a wrong one."""

    @functools.wraps(call)
    def guarded(comm: "Communicator", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        comm._caller = threading.current_thread()
        try:
            return call(comm, *args, **kwargs)
        except BaseException as error:
            comm._fail(error)
            raise

    return guarded


class Communicator(Member):
    """A group of ranks, from `faro.init` or `faro.for_threads`.

    Every rank calls the same collectives in the same order. Any thread may call, one at a time.
    After an error every collective raises on every rank; `shrink` gives a new communicator.

    An array is anything with the buffer protocol or DLPack, or that `numpy.asarray` takes. It is
    never changed. The result is a new NumPy array, or `out` if that is given.

    A CuPy or PyTorch array in GPU memory gives one of its own kind. The work is ordered on
    `stream`, by default the library's current one, and may go on after the call; see
    `synchronize`.

    Each call has a `start_` form for host memory, which returns a `Request` at once.
    """

    _native: _core.Communicator

    def __init__(self, core: _core.Communicator) -> None:
        self._native = core
        self._rank = core.rank()
        self._size = core.size()
        self._last_stream: int | None = None
        self._of_thread = threading.local()
        super().__init__()

    @property
    def rank(self) -> int:
        """This rank's number, from 0."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    def __repr__(self) -> str:
        return f"<faro.Communicator: rank {self._rank} of {self._size}>"

    send, start_send = both_forms(_messages.send)
    recv, start_recv = both_forms(_messages.recv)
    barrier, start_barrier = both_forms(_collectives.barrier)
    broadcast, start_broadcast = both_forms(_collectives.broadcast)
    allgather, start_allgather = both_forms(_collectives.allgather)
    allgatherv, start_allgatherv = both_forms(_collectives.allgatherv)
    gather, start_gather = both_forms(_collectives.gather)
    gatherv, start_gatherv = both_forms(_collectives.gatherv)
    alltoall, start_alltoall = both_forms(_collectives.alltoall)
    alltoallv, start_alltoallv = both_forms(_collectives.alltoallv)
    scatter, start_scatter = both_forms(_scatter.scatter)
    scatterv, start_scatterv = both_forms(_scatter.scatterv)
    allreduce, start_allreduce = both_forms(_reductions.allreduce)
    reduce, start_reduce = both_forms(_reductions.reduce)
    reduce_scatter, start_reduce_scatter = both_forms(_reductions.reduce_scatter)
    reduce_scatterv, start_reduce_scatterv = both_forms(_reductions.reduce_scatterv)
    scan, start_scan = both_forms(_reductions.scan)
    exscan, start_exscan = both_forms(_reductions.exscan)
    allgather_object, start_allgather_object = both_forms(_objects.allgather_object)
    broadcast_object, start_broadcast_object = both_forms(_objects.broadcast_object)

    def synchronize(self, stream: Any = None) -> None:
        """Waits for a CUDA stream, and raises if the communicator failed meanwhile.

        Only this shows that a result in GPU memory is valid. The default is the stream of this
        thread's last call on GPU arrays, or else of any thread's. With none, it returns at once.
        """
        last = getattr(self._of_thread, "stream", self._last_stream)
        handle = last if stream is None else stream_handle(stream)
        if handle is not None:
            _core.synchronize(self._native, handle)

    @collective
    def split(self, color: int, key: int = 0) -> "Communicator":
        """Ranks of one `color` form a communicator, ordered by `key` and then by rank."""
        least = -INT_MAX - 1
        return self._child(
            self._native.split(integer("color", color, least), integer("key", key, least))
        )

    @collective
    def subgroup(self, ranks: Integers, tag: int = 0) -> "Communicator":
        """A communicator of `ranks`, in that order. Only they call, with the same list and tag."""
        return self._child(
            self._native.subgroup(integers("ranks", ranks), integer("tag", tag, -INT_MAX - 1))
        )

    def abort(self, reason: object) -> None:
        """Makes every rank's current or next call raise `Aborted`, with this reason. Any thread."""
        self._native.abort(printable(reason))

    def shrink(self) -> "Communicator":
        """After an error, every surviving rank calls this, and gets a communicator of them all."""
        return self._child(self._native.shrink())

    def parent_ranks(self) -> list[int]:
        """For each rank, its number in the communicator that this one was made from."""
        return self._native.parent_ranks()

    def spill(self, size: int | str) -> int:
        """Asks this rank's shuffles for memory back, and returns how many bytes. Any thread."""
        return self._native.spill(byte_count("size", size))

    def describe(self) -> str:
        """The path to each rank, and why it was chosen. Any thread."""
        return self._native.describe()

    def _child(self, core: _core.Communicator) -> "Communicator":
        child = Communicator(core)
        if is_thread_rank(self):
            add_thread_rank(child)
        return child

    def _memory_of(self, array: Any, stream: Any) -> Memory:
        if type(array) is not np.ndarray and is_on_gpu(array):
            memory = Gpu(array, stream)
            self._last_stream = self._of_thread.stream = memory.stream
            return memory
        if stream is not None:
            raise InvalidArgument("a stream means GPU memory, but array is in host memory")
        return HOST


def together(comm: Communicator, check: Callable[[], _R]) -> _R:
    """Runs `check` on the arguments of a collective, and fails the group if it raises."""
    if not isinstance(comm, Communicator):
        raise InvalidArgument(f"comm is {comm!r}, but must be a faro.Communicator")
    return collective(lambda _: check())(comm)
