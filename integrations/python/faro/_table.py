"""Moving Arrow tables between ranks."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from faro import _core
from faro._arguments import Directory, Integers, partition_id, shuffle_terms
from faro._communicator import Communicator, together
from faro._errors import printable
from faro._member import Member
from faro._progress import progress_bar
from faro._table_input import (
    ArrowSchema,
    Data,
    Names,
    column_name,
    column_names,
    heeding_interrupts,
    schema_capsule,
    streams,
)


class Table:
    """Rows that have arrived, for `pyarrow.table`, `polars.DataFrame`, DuckDB and their like.

    Each stream starts at the first row. Any thread may read it, also after the result is closed.
    Arrow's device methods give the rows in the memory of this rank's GPU, as cuDF takes them.
    """

    # Whether this rank's input was on a GPU. Another shuffle of these rows then reads them there.
    _on_gpu = False

    def __init__(self, rows: _core.Table) -> None:
        self._held = rows

    def _rows(self) -> _core.Table:
        return self._held

    @property
    def num_rows(self) -> int:
        """The number of rows."""
        return self._rows().num_rows()

    @property
    def nbytes(self) -> int:
        """About the size of the rows' Arrow buffers."""
        return self._rows().nbytes()

    def __arrow_c_schema__(self) -> Any:
        return self._rows().schema()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        # The protocol leaves it to the reader to cast, if the schema is not the one it asked for.
        return self._rows().stream()

    def __arrow_c_device_stream__(self, requested_schema: Any = None, **kwargs: Any) -> Any:
        _refuse_options(kwargs)
        return self._rows().device_stream()

    def __arrow_c_device_array__(self, requested_schema: Any = None, **kwargs: Any) -> Any:
        _refuse_options(kwargs)
        rows = self._rows()
        return rows.schema(), rows.device_array()


def _refuse_options(options: dict[str, Any]) -> None:
    """The protocol prescribes this exception, for any option that is not None."""
    if names := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"faro's tables do not take {', '.join(names)}")


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Rows and bytes by rank, the largest partitions, spills and waits. Printing shows `text`."""

    text: str
    """A table for people to read."""
    json: str
    """The same facts, for programs."""

    def __repr__(self) -> str:
        return self.text


class Partition(Table):
    """One of this rank's partitions: rows by source rank, then in the order of its input.

    The rows that `join_shuffle` repeats come last.
    """

    def __init__(self, shuffle: _core.TableShuffle, number: int, on_gpu: bool = False) -> None:
        self._shuffle = shuffle
        self._on_gpu = on_gpu
        self._id = number

    def _rows(self) -> _core.Table:
        return self._shuffle.read(self._id)

    @property
    def id(self) -> int:
        """The partition's number, among all ranks' partitions."""
        return self._id

    def release(self) -> None:
        """Gives up the rows. Streams and batches that were taken from them stay valid."""
        self._shuffle.release(self._id)

    def __repr__(self) -> str:
        return f"<faro.Partition {self._id}>"


class ShuffledTable(Table, Member):
    """What a shuffle left on this rank: its partitions, and as a table all their rows."""

    _native: _core.TableShuffle

    def __init__(self, core: _core.TableShuffle) -> None:
        self._native = core
        Member.__init__(self, threading.current_thread())

    def _rows(self) -> _core.Table:
        return self._native.read_all()

    def __iter__(self) -> Iterator[Partition]:
        """This rank's partitions, ascending, the empty ones too."""
        numbers = self._native.local_partitions()
        return (Partition(self._native, number, self._on_gpu) for number in numbers)

    def __len__(self) -> int:
        """The number of this rank's partitions."""
        # Polars reads an iterable that has no length as rows, and not as an Arrow stream.
        return len(self._native.local_partitions())

    def partition(self, id: int) -> Partition:
        """One of this rank's partitions, by its number."""
        partition = Partition(self._native, partition_id(id), self._on_gpu)
        partition._rows()
        return partition

    def report(self) -> Report:
        """Collective. What the shuffle did on all ranks."""
        return Report(*self._native.report())

    def close(self) -> None:
        """Releases every partition, as the end of a `with` block does."""
        self._native.close()


class TableShuffle(ShuffledTable):
    """`shuffle_table` in steps: insert any number of times, finish, and then read.

    Only making one is a collective. Any number may be live, so one scan can feed several, and any
    number of threads may insert or read. The arguments are those of `shuffle_table`.
    """

    def __init__(
        self,
        comm: Communicator,
        by: Names | None = None,
        *,
        partition_column: str | None = None,
        partitions: int | None = None,
        owners: Integers | None = None,
        memory_limit: int | str | None = None,
        spill_dir: Directory | Iterable[Directory] | None = None,
        schema: ArrowSchema | None = None,
    ) -> None:
        arguments = together(
            comm,
            lambda: (
                shuffle_terms(comm.size, partitions, memory_limit, spill_dir, owners),
                column_names("by", by),
                None
                if partition_column is None
                else column_name("partition_column", partition_column),
                schema_capsule("schema", schema),
            ),
        )
        self._rank = comm.rank
        super().__init__(_core.start_table_shuffle(comm._native, *arguments))

    def insert(self, data: Data) -> None:
        """Sends the rows of `data`. Any error fails the shuffle on every rank."""
        try:
            with heeding_interrupts(self._rank):
                for stream in streams(data, takes_gpu=True):
                    if self._native.insert(stream):
                        self._on_gpu = True
        except BaseException as error:
            self._fail(error)
            raise

    def finish(self) -> None:
        """Ends this rank's inserts, and returns when every rank's rows for it have arrived."""
        self._native.finish()

    def abort(self, reason: object) -> None:
        """Fails an unfinished shuffle on every rank, with this reason. Any thread."""
        self._native.abort(printable(reason))


def shuffle_table(
    comm: Communicator,
    data: Data,
    by: Names | None = None,
    *,
    partition_column: str | None = None,
    partitions: int | None = None,
    owners: Integers | None = None,
    memory_limit: int | str | None = None,
    spill_dir: Directory | Iterable[Directory] | None = None,
    schema: ArrowSchema | None = None,
    progress: bool | int = False,
) -> ShuffledTable:
    """Sends each row to the rank that owns its partition, and returns when all have arrived.

    Collective. An error in one rank's data fails it on every rank, but not the communicator.

    Args:
        data: Anything with `__arrow_c_stream__` or `__arrow_c_array__` (pyarrow, Polars, pandas,
            DuckDB), a lazy frame of Polars, a dataset of pyarrow, an iterable of such, or None.
            It is read piece by piece, so it need not fit in memory. A cuDF frame, and anything
            with `__arrow_c_device_stream__` or `__arrow_c_device_array__`, stays on its GPU.
        by: The key column or columns. Rows with equal keys meet in one partition.
        partition_column: In place of `by`, an integer column that holds each row's partition.
        partitions: By default, the number of ranks.
        owners: The rank that owns each partition. By default, `partition % size`.
        memory_limit: A cap on this shuffle's memory on this rank, such as "256MiB", within
            FARO_MEMORY_LIMIT. What does not fit is spilled.
        spill_dir: A directory to spill to, or several. By default, FARO_SPILL_DIR.
        schema: The schema of the result, also when no rank has rows.
        progress: Whether rank 0 shows a progress bar, on standard error. A number also
            tells the bar how many rows are in `data`, where `data` itself does not.
    """
    result = TableShuffle(
        comm,
        by,
        partition_column=partition_column,
        partitions=partitions,
        owners=owners,
        memory_limit=memory_limit,
        spill_dir=spill_dir,
        schema=schema,
    )
    with contextlib.ExitStack() as on_error:
        on_error.push(result)
        with progress_bar(result.statistics, data, comm.rank == 0 and progress):
            result.insert(data)
            result.finish()
        on_error.pop_all()
    return result


def allgather_table(comm: Communicator, data: Data) -> Table:
    """Collective. Every rank's rows, in rank order.

    `data` is as in `shuffle_table`, but is read through host memory.
    """
    given = together(comm, lambda: streams(data))
    with heeding_interrupts(comm.rank):
        return Table(_core.allgather_table(comm._native, lambda: next(given, None)))
