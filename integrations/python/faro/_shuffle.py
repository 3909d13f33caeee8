"""Sending records to the ranks that own their partitions."""

import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, overload

import numpy as np

from faro import _core
from faro._arguments import SIZE_MAX, Directory, Integers, integers, partition_id, shuffle_terms
from faro._arrays import Array, readable
from faro._communicator import Communicator, together
from faro._errors import InvalidArgument, printable
from faro._gpu import Gpu, is_on_gpu, stream_handle
from faro._member import Member


class Shuffle(Member):
    """Every rank inserts records into any partitions, all finish, and each reads those it owns.

    Only making one is a collective. Any number may be live, and any number of threads may insert
    or read. Closing or aborting an unfinished one fails it on every rank, but leaves the
    communicator usable.

    Args:
        partitions: The same on every rank. By default, the number of ranks.
        memory_limit: A cap on this shuffle's memory on this rank, such as "256MiB", within
            FARO_MEMORY_LIMIT. What does not fit is spilled.
        spill_dir: A directory to spill to, or several. By default, FARO_SPILL_DIR.
        owners: The rank that owns each partition. By default, `partition % size`.
    """

    _native: _core.Shuffle

    def __init__(
        self,
        comm: Communicator,
        partitions: int | None = None,
        *,
        memory_limit: int | str | None = None,
        spill_dir: Directory | Iterable[Directory] | None = None,
        owners: Integers | None = None,
    ) -> None:
        terms = together(
            comm, lambda: shuffle_terms(comm.size, partitions, memory_limit, spill_dir, owners)
        )
        self._native = _core.start_shuffle(comm._native, *terms)
        super().__init__(threading.current_thread())

    def insert(self, partition: int, data: Any, *, header: Any = None, stream: Any = None) -> None:
        """Copies one record: bytes, or an array's bytes. May wait for other ranks to make room.

        An array in GPU memory is copied in the order of `stream`, by default its library's current
        one. Only such a record can have a `header`: bytes that stay in host memory.
        """
        if type(partition) is not int or not 0 <= partition <= SIZE_MAX:
            partition = partition_id(partition)
        if type(data) is not bytes:
            if type(data) is not np.ndarray and is_on_gpu(data):
                header = b"" if header is None else _in_host_memory("header", header)
                gpu = Gpu(data, stream)
                array = gpu.readable(data, "data")
                self._native.insert_from_gpu(
                    partition, header, array.address, array.nbytes, gpu.stream
                )
                return
            data = _in_host_memory("data", data)
        if header is not None or stream is not None:
            raise _needs_gpu("header" if stream is None else "stream")
        self._native.insert(partition, data)

    def insert_many(
        self, partitions: Integers, offsets: Integers, data: Any, *, stream: Any = None
    ) -> None:
        """Inserts `data[offsets[i] : offsets[i + 1]]` into `partitions[i]`, for each `i`.

        For an array in GPU memory this is one call of the library, ordered as `insert` is.
        """
        partitions = integers("partitions", partitions, SIZE_MAX)
        if is_on_gpu(data):
            gpu = Gpu(data, stream)
            array = gpu.readable(data, "data")
            row = array.itemsize * math.prod(array.shape[1:])
            starts = [row * start for start in _row_offsets(offsets, len(partitions), array.shape)]
            self._native.insert_many_from_gpu(
                partitions, starts, array.address, array.nbytes, gpu.stream
            )
            return
        if stream is not None:
            raise _needs_gpu("stream")
        rows = _in_host_memory("data", data)
        bounds = itertools.pairwise(_row_offsets(offsets, len(partitions), rows.shape))
        for partition, (start, end) in zip(partitions, bounds, strict=True):
            self._native.insert(partition, rows[start:end])

    def finish(self) -> None:
        """Ends this rank's inserts, and returns when every rank's records for it have arrived."""
        self._native.finish()

    def abort(self, reason: object) -> None:
        """Fails an unfinished shuffle on every rank, with this reason. Any thread."""
        self._native.abort(printable(reason))

    def local_partitions(self) -> list[int]:
        """The partitions that this rank owns, ascending."""
        return self._native.local_partitions()

    @overload
    def read(self, partition: int, *, stream: None = None) -> Iterator[_core.Record]: ...
    @overload
    def read(self, partition: int, *, stream: Any) -> Iterator[_core.GpuRecord]: ...
    def read(self, partition: int, *, stream: Any = None) -> Iterator[Any]:
        """A local partition's records: by source rank, then in each inserting thread's order.

        With `stream` they are in GPU memory, for use on that stream; 0 is CUDA's default stream.
        Without, they are in host memory. It does not matter where they were when inserted.
        """
        if stream is None:
            reader = self._native.read(partition_id(partition))
        else:
            reader = self._native.read_on_gpu(
                partition_id(partition), stream_handle(stream), stream
            )
        return (record for run in iter(reader.fetch, []) for record in run)

    def release(self, partition: int) -> None:
        """Gives up a local partition. Until then it can be read again."""
        self._native.release(partition_id(partition))


def _in_host_memory(name: str, value: Any) -> Array:
    if isinstance(value, str):
        raise InvalidArgument(f"{name} is a str, but a record is bytes; encode it")
    if name == "header" and is_on_gpu(value):
        raise InvalidArgument("header is in GPU memory, but must be in host memory")
    return readable(value, name)


def _needs_gpu(argument: str) -> InvalidArgument:
    return InvalidArgument(f"a {argument} means GPU memory, but data is in host memory")


def _row_offsets(offsets: Integers, records: int, shape: tuple[int, ...]) -> list[int]:
    if not shape:
        raise InvalidArgument("data is a scalar, but must have rows")
    starts = integers("offsets", offsets, shape[0])
    if len(starts) != records + 1:
        raise InvalidArgument(
            f"offsets has {len(starts)} values, but must have {records + 1}, which is one more "
            "than partitions has"
        )
    if starts != sorted(starts):
        raise InvalidArgument("offsets must not decrease")
    return starts
