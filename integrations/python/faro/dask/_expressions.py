"""The Dask expressions that run on faro, and their tasks.

Only this module needs the private parts of Dask's optimizer, so it is imported when it is used.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from dask._task_spec import Task, TaskRef
from dask.dataframe.dask_expr._expr import Assign, Expr, Projection
from dask.dataframe.dask_expr._merge import HashJoinP2P
from dask.dataframe.dask_expr._shuffle import (
    AssignPartitioningIndex,
    P2PShuffle,
    _select_columns_or_index,
    _SetPartitionsPreSetIndex,
)
from dask.dataframe.multi import merge_chunk
from distributed.shuffle._core import P2PBarrierTask
from pandas.core.dtypes.cast import find_common_type

from faro.dask import _tasks
from faro.dask._frames import Side
from faro.dask._hash import Partitions
from faro.dask._job import Job, Options, Spec
from faro.dask._placement import InColumn, Keys, for_shuffle
from faro.dask._ranges import Ranged

REPLACED = (P2PShuffle, HashJoinP2P)


def replacement(p2p: Any, options: Options) -> Any:
    """The expression that does on faro what a P2P shuffle or hash join does."""
    if isinstance(p2p, HashJoinP2P):
        return FaroHashJoin(*p2p.operands, options)
    frame, keys, ranges = _by_keys(p2p.frame) or (p2p.frame, p2p.partitioning_index, None)
    return FaroShuffle(frame, keys, *p2p.operands[2:], ranges, options)


def _by_keys(frame: Any) -> tuple[Any, list[str], Ranged | None] | None:
    """Dask's tasks that add a column of partition numbers can be left to the transfer tasks.

    Gives the frame before them, its key columns, and their ranges unless they are hashed.
    """
    if type(frame) is AssignPartitioningIndex:
        keys = frame.partitioning_index
        if not frame.index_shuffle and _are_columns(keys, frame.frame._meta):
            return frame.frame, keys, None
    elif type(frame) is Assign and type(pre := frame.vals[-1]) is _SetPartitionsPreSetIndex:
        key = pre.frame
        if (
            len(frame.vals) == 1
            and type(key) is Projection
            and key.frame._name == frame.frame._name
        ):
            name = key.operand("columns")
            if _are_columns([name], frame.frame._meta):
                ranges = Ranged(name, pre.new_divisions, pre.ascending, pre.na_position)
                return frame.frame, [name], ranges
    return None


class FaroShuffle(P2PShuffle):  # type: ignore[misc]
    """`partitioning_index` is a list of key columns, or else Dask's column of partition numbers."""

    _parameters = [*P2PShuffle._parameters, "ranges", "faro_options"]  # noqa: RUF012
    _funcname = "faro-shuffle"

    @property
    def _has_keys(self) -> bool:
        return isinstance(self.partitioning_index, list)

    @functools.cached_property
    def _meta(self) -> pd.DataFrame:
        meta = self.frame._meta
        return meta if self._has_keys else meta.drop(columns=self.partitioning_index)

    @functools.cached_property
    def unique_partition_mapping_columns_from_shuffle(self) -> Any:
        """Keys in ranges do not line up with the same keys hashed."""
        return set() if self.ranges else super().unique_partition_mapping_columns_from_shuffle

    def _lower(self) -> None:
        return None

    def _layer(self) -> dict[Any, Any]:
        on, meta, count = self.partitioning_index, self._meta, self.npartitions_out
        if self._has_keys:
            side = Side(meta, True, self.ranges or for_shuffle(Keys(on), meta, count))
        else:
            side = Side(meta, True, InColumn(on), dropped=on)
        finish = functools.partial(_with_dtypes_of, meta)
        return _layer(self, Job([side], count, finish, self.operand("_partitions")), [self.frame])


class FaroHashJoin(HashJoinP2P):  # type: ignore[misc]
    _parameters = [*HashJoinP2P._parameters, "faro_options"]  # noqa: RUF012
    _funcname = "faro-merge"

    def _lower(self) -> None:
        return None

    def _layer(self) -> dict[Any, Any]:
        count = self._npartitions
        metas = self.left._meta, self.right._meta
        places = (
            _JoinKeys(self.shuffle_left_on, self.left_index, count),
            _JoinKeys(self.shuffle_right_on, self.right_index, count),
        )
        indexed = any(map(_JoinKeys.use_index, places, metas))
        sides = [Side(meta, indexed, place) for meta, place in zip(metas, places, strict=True)]
        finish = functools.partial(_merge, metas, result_meta=self._meta, **self.kwargs)
        job = Job(sides, count, finish, self.operand("_partitions"))
        return _layer(self, job, [self.left, self.right])


class Exchange(Expr):  # type: ignore[misc]
    """A job of the eager calls. Its frames follow the named operands."""

    _parameters = ["job", "label", "meta", "faro_options"]  # noqa: RUF012

    @property
    def _funcname(self) -> str:
        return str(self.label)

    @property
    def _meta(self) -> pd.DataFrame:
        return self.operand("meta")

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * int(self.job.partitions + 1)

    def _layer(self) -> dict[Any, Any]:
        return _layer(self, self.job, self.dependencies())


def _layer(expr: Any, job: Job, frames: list[Any]) -> dict[Any, Any]:
    """A task for each input partition, a barrier, and a task for each output partition."""
    token = expr.deterministic_token
    barrier = f"faro-barrier-{token}"
    transfers = [
        Task(
            (f"faro-transfer-{token}", side, source),
            _tasks.transfer,
            barrier,
            side,
            source,
            TaskRef((frame._name, source)),
        )
        for side, frame in enumerate(frames)
        for source in range(frame.npartitions)
    ]
    spec = Spec(job, [frame.npartitions for frame in frames], expr._name, expr.faro_options)
    # Dask neither fuses nor renames a task of this class.
    waiting = P2PBarrierTask(barrier, _tasks.barrier, *(one.ref() for one in transfers), spec=spec)
    outputs = [
        Task((expr._name, at), _tasks.output, barrier, partition, waiting.ref())
        for at, partition in enumerate(job.outputs)
    ]
    return {task.key: task for task in (*transfers, waiting, *outputs)}


@dataclass(frozen=True)
class _JoinKeys:
    """Places rows as Dask's hash join does, which goes by each partition's own dtypes."""

    on: Any
    whole_index: bool
    count: int

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        if self.whole_index:
            keys = frame[[]].assign(index=frame.index)
        else:
            keys = _select_columns_or_index(frame, self.on)
        keys = keys.set_axis(range(keys.shape[1]), axis=1)
        return for_shuffle(Keys(list(keys.columns)), keys, self.count)(keys, source)

    def use_index(self, meta: pd.DataFrame) -> bool:
        names = self.on if isinstance(self.on, list) else [self.on]
        return self.whole_index or not _are_columns(names, meta)


def _are_columns(names: Any, frame: Any) -> bool:
    if not isinstance(names, list) or not names or frame.ndim != 2 or not frame.columns.is_unique:
        return False
    return all(isinstance(name, str) and name in frame.columns for name in names)


def _merge(metas: tuple[pd.DataFrame, ...], *frames: pd.DataFrame, **terms: Any) -> pd.DataFrame:
    return merge_chunk(*map(_with_dtypes_of, metas, frames), **terms)


def _with_dtypes_of(meta: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    """Where a column's dtype is not its meta's, P2P gives it one that holds both."""
    if not meta.columns.is_unique:
        return frame
    casts = {}
    actual = dict(frame.dtypes.items())
    for name, declared in meta.dtypes.items():
        both = [actual[name], declared]
        if both[0] == declared or all(isinstance(one, pd.CategoricalDtype) for one in both):
            continue
        text = isinstance(declared, pd.StringDtype) and (
            pd.api.types.infer_dtype(frame[name]) == "string"
        )
        casts[name] = declared if text else find_common_type(both)
    return frame.astype(casts) if casts else frame
