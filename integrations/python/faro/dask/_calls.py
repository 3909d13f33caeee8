"""The eager calls: what their arguments mean, and what their results look like."""

import uuid
from collections.abc import Hashable
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.utils import format_bytes
from distributed import Client

from faro._arguments import integer
from faro._errors import InvalidArgument, Unsupported
from faro.dask._cluster import Cluster
from faro.dask._frames import Side
from faro.dask._job import Job
from faro.dask._merge import Merge
from faro.dask._placement import Everywhere, Keys, Whole, for_merge, for_shuffle

_HOWS = ("inner", "left", "right", "outer", "leftsemi", "left_anti", "right_anti", "cross")


def shuffle(
    frame: dd.DataFrame, on: Any, npartitions: int | None = None, ignore_index: bool = False
) -> dd.DataFrame:
    """Brings rows with equal keys into one partition, the same one as `frame.shuffle` does.

    Args:
        on: The name of a column or of an index level, or a list of them.
        npartitions: By default, as many as `frame` has.
        ignore_index: Whether to drop the index, and number each partition's rows from 0.
    """
    frame = _checked("frame", frame)
    count = _count(npartitions, frame)
    keys = Keys.named("on", on, frame._meta)
    side = Side(frame._meta, not ignore_index, for_shuffle(keys, frame._meta, count))
    return Cluster().run("faro-shuffle", [frame], Job([side], count, _unchanged), side.meta)


def merge(
    left: dd.DataFrame | pd.DataFrame,
    right: dd.DataFrame | pd.DataFrame,
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    how: str = "inner",
    suffixes: tuple[str | None, str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    npartitions: int | None = None,
) -> dd.DataFrame:
    """Joins two frames as `dask.dataframe.merge` does, whose arguments these are.

    Args:
        how: "inner", "left", "right", "outer" or "leftsemi"; or pandas' "left_anti", "right_anti"
            or "cross".
        npartitions: By default, as many as the frame that has more.
    """
    if how not in _HOWS:
        raise InvalidArgument(f"how is {how!r}, but must be one of {', '.join(_HOWS)}")
    left, right = _checked("left", left), _checked("right", right)
    count = _count(npartitions, left, right)
    if on is not None and (left_on is not None or right_on is not None):
        raise InvalidArgument("merge takes on, or left_on and right_on, but not both")
    keyless = all(key is None for key in (on, left_on, right_on)) and not (
        left_index or right_index
    )

    if how == "cross":
        if not keyless:
            raise InvalidArgument('how="cross" takes no keys')
        terms: dict[str, Any] = {"how": how, "suffixes": suffixes, "indicator": indicator}
        sides = [Side(left._meta, False, Whole(count)), Side(right._meta, False, Everywhere(count))]
        return _join(left, right, sides, count, terms)

    if keyless:
        on = [name for name in left.columns if name in right.columns] or None
        left_index = right_index = on is None
    left_keys = _keys("left", left, on, left_on, left_index)
    right_keys = _keys("right", right, on, right_on, right_index)
    if left_index and right_index and (shared := _shared_levels(left._meta, right._meta)):
        left_keys = right_keys = Keys(None, shared)
    if len(left_keys.of(left._meta)) != len(right_keys.of(right._meta)):
        raise InvalidArgument(f"left has the keys {left_keys}, but right has {right_keys}")
    if how == "leftsemi":
        right, right_keys = _only_keys(right, right_keys, left_keys)
        right_index = False

    terms = {
        "how": how,
        "left_on": left_keys.names,
        "right_on": right_keys.names,
        "left_index": left_index,
        "right_index": right_index,
        "suffixes": suffixes,
        "indicator": indicator,
    }
    indexed = left_keys.use_index(left._meta) or right_keys.use_index(right._meta)
    places = for_merge(left_keys, left._meta, right_keys, right._meta, count)
    sides = [Side(left._meta, indexed, places[0]), Side(right._meta, indexed, places[1])]
    return _join(left, right, sides, count, terms)


def describe(client: Client | None = None) -> None:
    """Prints each worker's rank, memory limits, spill directory and paths to the others."""
    for rank, (address, facts) in enumerate(Cluster(client).describe().items()):
        whole = format_bytes(facts.worker_limit) if facts.worker_limit else "no limit"
        print(f"rank {rank}: {address}")
        print(f"  memory limit:    {format_bytes(facts.limit)} (the worker has {whole})")
        print(f"  spill directory: {facts.spill_dir}")
        for line in facts.paths.splitlines():
            print(f"  {line}")


def _checked(argument: str, frame: Any) -> Any:
    if isinstance(frame, pd.DataFrame):
        # Not from_pandas, which makes strings of objects and refuses a MultiIndex.
        key = (f"faro-pandas-{uuid.uuid4().hex}", 0)
        return dd.from_graph({key: frame}, make_meta(frame), (None, None), [key], "faro-pandas")
    if not isinstance(frame, dd.DataFrame):
        raise InvalidArgument(f"{argument} is a {type(frame).__name__}, but must be a DataFrame")
    if not isinstance(frame._meta, pd.DataFrame):
        raise Unsupported(f"{argument} holds {type(frame._meta)}, but faro.dask takes pandas only")
    return frame


def _count(npartitions: int | None, *frames: Any) -> int:
    if npartitions is None:
        return int(max(frame.npartitions for frame in frames))
    return integer("npartitions", npartitions, 1)


def _keys(side: str, frame: Any, on: Any, side_on: Any, index: bool) -> Keys:
    argument, names = (f"{side}_on", side_on) if on is None else ("on", on)
    if index and names is not None:
        raise InvalidArgument(f"merge takes {argument} or {side}_index, but not both")
    if not index and names is None:
        raise InvalidArgument(f"merge needs {side}_on or {side}_index too")
    return Keys(None) if index else Keys.named(argument, names, frame._meta)


def _shared_levels(left: pd.DataFrame, right: pd.DataFrame) -> list[Hashable]:
    """Where a MultiIndex meets an index of other names, pandas joins on those that both have."""
    names = list(left.index.names), list(right.index.names)
    multi = any(isinstance(meta.index, pd.MultiIndex) for meta in (left, right))
    if not multi or names[0] == names[1]:
        return []
    return [name for name in names[0] if name is not None and name in names[1]]


def _only_keys(right: Any, keys: Keys, left_keys: Keys) -> tuple[Any, Keys]:
    """The right side of a semi-join: its distinct keys, under the left side's names."""
    if keys.use_index(right._meta) or keys.names is None or left_keys.names is None:
        raise Unsupported('how="leftsemi" takes named keys, and on the right only columns')
    renamed: dict[Hashable, Hashable] = dict(zip(keys.names, left_keys.names, strict=True))
    return right[keys.names].rename(columns=renamed), left_keys


def _join(left: Any, right: Any, sides: list[Side], count: int, terms: dict[str, Any]) -> Any:
    finish = Merge(sides[0].meta, sides[1].meta, terms)
    return Cluster().run("faro-merge", [left, right], Job(sides, count, finish), finish.meta)


def _unchanged(partition: pd.DataFrame) -> pd.DataFrame:
    return partition
