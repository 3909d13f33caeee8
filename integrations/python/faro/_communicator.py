"""A group of ranks, and the collectives that they call together."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

from faro import _core
from faro._arguments import INT_MAX, SIZE_MAX, Integers, byte_count, integer, integers
from faro._arrays import Array, readable, stand_in, writable
from faro._errors import InvalidArgument
from faro._member import Member
from faro._signatures import signature

Counts = npt.NDArray[np.int64]

_P = ParamSpec("_P")
_R = TypeVar("_R")

# As faro::Reduce and faro::detail::NumberKind number them.
_REDUCTIONS = {"sum": 0, "min": 1, "max": 2}
_NUMBERS = {
    **{np.dtype(f"i{size}"): 1 for size in (1, 2, 4, 8)},
    **{np.dtype(f"u{size}"): 2 for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): 3 for size in (4, 8)},
}


def collective(
    call: Callable[Concatenate["Communicator", _P], _R],
) -> Callable[Concatenate["Communicator", _P], _R]:
    """Fails the group with any exception, or this rank's next call would meet the others' last."""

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
    """

    _native: _core.Communicator

    def __init__(self, core: _core.Communicator) -> None:
        self._native = core
        self._rank = core.rank()
        self._size = core.size()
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

    @collective
    def barrier(self) -> None:
        """Returns when every rank has called it."""
        self._native.barrier()

    @collective
    def allgather(self, array: Any, *, out: Any = None) -> Any:
        """Every rank's array, in rank order: the shape is `(size, *array.shape)`."""
        send = readable(array)
        return self._move(self._native.allgather, send, (self._size, *send.shape), out)

    @collective
    def alltoall(self, array: Any, *, out: Any = None) -> Any:
        """Cuts axis 0 into `size` equal blocks, one for each rank, and returns theirs."""
        send = readable(array)
        if not send.shape or send.shape[0] % self._size:
            raise InvalidArgument(
                f"array has shape {send.shape}, but axis 0 must be a multiple of {self._size}"
            )
        return self._move(self._native.alltoall, send, send.shape, out)

    @collective
    def allgatherv(self, array: Any, *, out: Any = None) -> tuple[Any, Counts]:
        """Every rank's rows, joined along axis 0 in rank order, and how many came from each.

        `out` may have more rows than arrive. The values are then its first rows.
        """
        return self._receive(readable(array), None, out)

    @collective
    def alltoallv(self, array: Any, counts: Integers, *, out: Any = None) -> tuple[Any, Counts]:
        """Sends the first `counts[0]` rows to rank 0, the next `counts[1]` to rank 1, and so on.

        Returns the rows for this rank and their counts, as `allgatherv` does.
        """
        return self._receive(readable(array), integers("counts", counts, SIZE_MAX), out)

    @collective
    def broadcast(self, array: Any, root: int = 0, *, out: Any = None) -> Any:
        """The array of rank `root`. The others pass one of the same dtype and shape.

        `out=array` works in place.
        """
        send = readable(array)
        root = integer("root", root, 0, self._size - 1)
        tag = signature(send.dtype, send.shape, root)
        values, target = _result(send, send.shape, out)
        if root == self._rank and values is not send:
            values[...] = send
        self._native.broadcast(values, root, send.itemsize, tag)
        return _deliver(values, target, out)

    @collective
    def allreduce(
        self, array: Any, op: Literal["sum", "min", "max"] = "sum", *, out: Any = None
    ) -> Any:
        """Combines the ranks' arrays element by element. Every rank gets the same bits.

        Integer sums wrap around; min and max give NaN if any rank has it. `out=array` works in
        place.
        """
        send = readable(array)
        if not isinstance(op, str) or op not in _REDUCTIONS:
            raise InvalidArgument(f'op is {op!r}, but must be "sum", "min" or "max"')
        if send.dtype not in _NUMBERS:
            raise InvalidArgument(
                f"allreduce takes integers, float32 and float64, but array is {send.dtype}"
            )
        # The library compares a number type and a length itself, also with ranks in C++.
        tag = 0 if len(send.shape) == 1 else signature(send.dtype, send.shape)
        values, target = _result(send, send.shape, out)
        if values is not send:
            values[...] = send
        self._native.allreduce(values, _REDUCTIONS[op], _NUMBERS[send.dtype], send.itemsize, tag)
        return _deliver(values, target, out)

    @collective
    def split(self, color: int, key: int = 0) -> "Communicator":
        """Ranks of one `color` form a communicator, ordered by `key` and then by rank."""
        least = -INT_MAX - 1
        return Communicator(
            self._native.split(integer("color", color, least), integer("key", key, least))
        )

    @collective
    def subgroup(self, ranks: Integers, tag: int = 0) -> "Communicator":
        """A communicator of `ranks`, in that order. Only they call, with the same list and tag."""
        return Communicator(
            self._native.subgroup(integers("ranks", ranks), integer("tag", tag, -INT_MAX - 1))
        )

    def shrink(self) -> "Communicator":
        """After an error, every surviving rank calls this, and gets a communicator of them all."""
        return Communicator(self._native.shrink())

    def parent_ranks(self) -> list[int]:
        """For each rank, its number in the communicator that this one was made from."""
        return self._native.parent_ranks()

    def spill(self, size: int | str) -> int:
        """Asks this rank's shuffles for memory back, and returns how many bytes. Any thread."""
        return self._native.spill(byte_count("size", size))

    def describe(self) -> str:
        """The path to each rank, and why it was chosen. Any thread."""
        return self._native.describe()

    def _move(
        self, call: Callable[..., None], send: Array, shape: tuple[int, ...], out: Any
    ) -> Any:
        recv, target = _result(send, shape, out)
        call(send, recv, send.itemsize, signature(send.dtype, send.shape))
        return _deliver(recv, target, out)

    def _receive(self, send: Array, counts: list[int] | None, out: Any) -> tuple[Any, Counts]:
        if not send.shape:
            raise InvalidArgument("array is a scalar, but must have an axis 0 to count rows along")
        rows, row = send.shape[0], send.shape[1:]
        if counts is not None and (len(counts) != self._size or sum(counts) != rows):
            raise InvalidArgument(
                f"counts has {len(counts)} entries that add up to {sum(counts)}, but there are "
                f"{self._size} ranks and {rows} rows"
            )
        tag = signature(send.dtype, (None, *row))
        row_bytes = send.itemsize * math.prod(row)
        recv = target = None
        if out is not None:
            target = writable(out, send, (None, *row))
            recv = stand_in(target)
            if np.may_share_memory(send, recv):
                send = send.copy()
        if row_bytes:
            block, received = self._native.receive(send, counts, recv, row_bytes, tag)
        else:
            # Rows with no bytes are counted by a byte each.
            room = None if recv is None else np.empty(len(recv), np.uint8)
            block, received = self._native.receive(bytes(rows), counts, room, 1, tag)
        total = sum(received)
        if recv is None or target is None:
            values = np.ndarray((total, *row), send.dtype, block)
        else:
            if recv is not target:
                target[:total] = recv[:total]
            values = out if total == len(target) else target[:total]
        return values, np.array(received, np.int64)


def _result(send: Array, shape: tuple[int, ...], out: Any) -> tuple[Array, Array]:
    """The array that the library fills, and the one that must hold the result in the end."""
    if out is None:
        recv = np.empty(shape, send.dtype)
        return recv, recv
    target = writable(out, send, shape)
    return stand_in(target), target


def _deliver(recv: Array, target: Array, out: Any) -> Any:
    if recv is not target:
        target[...] = recv
    return target if out is None else out
