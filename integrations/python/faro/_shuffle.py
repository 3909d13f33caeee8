"""Sending records to the ranks that own their partitions."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from faro import _core
from faro._arguments import SIZE_MAX, Directory, Integers, partition_id, shuffle_terms
from faro._arrays import readable
from faro._communicator import Communicator, together
from faro._errors import InvalidArgument, printable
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

    def insert(self, partition: int, data: Any) -> None:
        """Copies one record: bytes, or an array's bytes. May wait for other ranks to make room."""
        if type(partition) is not int or not 0 <= partition <= SIZE_MAX:
            partition = partition_id(partition)
        if type(data) is not bytes:
            if isinstance(data, str):
                raise InvalidArgument("data is a str, but a record is bytes; encode it")
            data = readable(data, "data")
        self._native.insert(partition, data)

    def finish(self) -> None:
        """Ends this rank's inserts, and returns when every rank's records for it have arrived."""
        self._native.finish()

    def abort(self, reason: object) -> None:
        """Fails an unfinished shuffle on every rank, with this reason. Any thread."""
        self._native.abort(printable(reason))

    def local_partitions(self) -> list[int]:
        """The partitions that this rank owns, ascending."""
        return self._native.local_partitions()

    def read(self, partition: int) -> Iterator[_core.Record]:
        """A local partition's records: by source rank, then in each inserting thread's order."""
        reader = self._native.read(partition_id(partition))
        return (record for run in iter(reader.fetch, []) for record in run)

    def release(self, partition: int) -> None:
        """Gives up a local partition. Until then it can be read again."""
        self._native.release(partition_id(partition))
