"""The table shuffles that look at the keys before they place the rows: for sorts and for joins."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Literal, get_args

from faro import _core
from faro._arguments import Directory, Integers, shuffle_terms
from faro._communicator import Communicator, together
from faro._errors import InvalidArgument
from faro._progress import progress_bar
from faro._table import Partition, Report, ShuffledTable
from faro._table_input import (
    ArrowSchema,
    Data,
    Names,
    column_names,
    heeding_interrupts,
    schema_capsule,
    streams,
)

# In the order of faro::Join.
How = Literal["inner", "left", "right", "outer", "semi", "anti"]


def range_shuffle(
    comm: Communicator,
    data: Data,
    by: Names,
    *,
    descending: bool | Iterable[bool] = False,
    nulls_last: bool | Iterable[bool] = False,
    keep_ties: bool = False,
    partitions: int | None = None,
    owners: Integers | None = None,
    memory_limit: int | str | None = None,
    spill_dir: Directory | Iterable[Directory] | None = None,
    schema: ArrowSchema | None = None,
    progress: bool | int = False,
) -> ShuffledTable:
    """Makes partitions of even size, in which no row sorts after a row of the next partition.

    Collective. It does not sort within a partition. The arguments that are not described here are
    those of `shuffle_table`.

    Args:
        by: The key column or columns, the most significant first.
        descending: For all keys, or for each.
        nulls_last: For all keys, or for each. NaN sorts above every number.
        keep_ties: Whether rows with equal keys must share a partition, however large it gets.
    """
    arguments = together(
        comm,
        lambda: (
            shuffle_terms(comm.size, partitions, memory_limit, spill_dir, owners),
            _source(data, column_names("by", by), schema),
            _flags("descending", descending),
            _flags("nulls_last", nulls_last),
            bool(keep_ties),
        ),
    )
    with _sending(comm, data, progress) as sent:
        return ShuffledTable(_core.range_shuffle(comm._native, *arguments, sent))


class JoinShuffle:
    """What `join_shuffle` left on this rank. Iterating gives each pair of partitions, ascending.

    Attributes:
        left: The partitions of the left side.
        right: The partitions of the right side.
    """

    def __init__(self, left: ShuffledTable, right: ShuffledTable) -> None:
        self.left = left
        self.right = right

    def __iter__(self) -> Iterator[tuple[Partition, Partition]]:
        """This rank's pairs of a left and a right partition, ascending."""
        return zip(self.left, self.right, strict=True)

    def __len__(self) -> int:
        """The number of this rank's pairs."""
        return len(self.left)

    def report(self) -> Report:
        """Collective. The reports of both sides. In the JSON they are "left" and "right"."""
        left, right = self.left.report(), self.right.report()
        return Report(
            f"{left.text}\n\n{right.text}", f'{{"left":{left.json},"right":{right.json}}}'
        )

    def close(self) -> None:
        """Releases every partition, as the end of a `with` block does."""
        self.left.close()
        self.right.close()

    def __enter__(self) -> "JoinShuffle":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()


def join_shuffle(
    comm: Communicator,
    left: Data,
    right: Data,
    on: Names | None = None,
    *,
    left_on: Names | None = None,
    right_on: Names | None = None,
    how: How = "inner",
    partitions: int | None = None,
    owners: Integers | None = None,
    memory_limit: int | str | None = None,
    spill_dir: Directory | Iterable[Directory] | None = None,
    schema: tuple[ArrowSchema | None, ArrowSchema | None] | None = None,
    progress: bool | int = False,
) -> JoinShuffle:
    """Makes pairs of partitions, and spreads the rows of keys that are too frequent for one.

    Collective. Join each pair by `how`: together they are the whole join. Equal keys need not end
    in one partition. The arguments that are not described here are those of `shuffle_table`.

    Args:
        on: The key column or columns of both sides.
        left_on: In place of `on`, those of the left side.
        right_on: In place of `on`, those of the right side.
        how: The kind of join that the caller will run. "semi" and "anti" keep left rows.
        memory_limit: For both sides together.
        schema: A pair: the schemas of the left and the right result. Either may be None.
    """

    def sources() -> tuple["_core._Source", "_core._Source"]:
        schemas = (None, None) if schema is None else schema
        if not isinstance(schemas, tuple | list) or len(schemas) != 2:
            raise InvalidArgument("schema must be a pair: the left side's and the right side's")
        return (
            _source(left, column_names("left_on", left_on), schemas[0]),
            _source(right, column_names("right_on", right_on), schemas[1]),
        )

    arguments = together(
        comm,
        lambda: (
            shuffle_terms(comm.size, partitions, memory_limit, spill_dir, owners),
            *sources(),
            column_names("on", on),
            _kind_of_join(how),
        ),
    )
    with _sending(comm, [left, right], progress) as sent:
        sides = _core.join_shuffle(comm._native, *arguments, sent)
    return JoinShuffle(*map(ShuffledTable, sides))


def _source(
    data: Data, keys: list[str], schema: ArrowSchema | None
) -> tuple[list[str], object, Callable[[], object]]:
    given = streams(data)
    return keys, schema_capsule("schema", schema), lambda: next(given, None)


def _flags(name: str, value: object) -> list[bool]:
    flags = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(flag in (False, True) for flag in flags):
        raise InvalidArgument(f"{name} is {value!r}, but must be a bool, or one for each key")
    return [bool(flag) for flag in flags]


def _kind_of_join(how: str) -> int:
    kinds = get_args(How)
    if how not in kinds:
        raise InvalidArgument(f"how is {how!r}, but must be one of {', '.join(map(repr, kinds))}")
    return kinds.index(how)


@contextlib.contextmanager
def _sending(comm: Communicator, data: object, progress: bool | int) -> Iterator[_core.RowCounter]:
    sent = _core.RowCounter()
    shown = comm.rank == 0 and progress
    bar = progress_bar(lambda: {"sent_rows": sent.rows()}, data, shown)
    with contextlib.ExitStack() as stack, heeding_interrupts(comm.rank):
        together(comm, lambda: stack.enter_context(bar))
        yield sent
