"""Which output partition each row of a pandas frame goes to."""

import contextlib
import datetime
import decimal
import enum
import functools
import numbers
import uuid
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd

from faro._errors import InvalidArgument
from faro.dask._hash import Partitions, is_as_known, partitions_of, partitions_of_numbers

# Takes an input partition and its number. Its rows are sent once for each array that comes back.
Placement = Callable[[pd.DataFrame, int], Iterator[Partitions]]

# Puts a key column in the form that is hashed.
_Cast = Callable[[pd.Series], pd.Series]


@dataclass(frozen=True)
class Keys:
    """Columns or index levels by name. With no names, these levels of the index, or all."""

    names: list[Hashable] | None
    levels: list[Hashable] | None = None

    @classmethod
    def named(cls, argument: str, on: Any, meta: pd.DataFrame) -> "Keys":
        if dask.is_dask_collection(on) or isinstance(on, pd.Series):
            raise InvalidArgument(f"{argument} takes names; assign the keys to a column first")
        one = not pd.api.types.is_list_like(on) or (isinstance(on, tuple) and on in meta.columns)
        names = [on] if one else list(on)
        if not names:
            raise InvalidArgument(f"{argument} names no column")
        known = [*meta.columns, *(name for name in meta.index.names if name is not None)]
        for name in names:
            if not isinstance(name, Hashable) or name not in known:
                raise InvalidArgument(f"{argument} has {name!r}, but the frame has only {known}")
            if list(meta.columns).count(name) > 1:
                raise InvalidArgument(f"{argument} has {name!r}, which several columns are named")
        return cls(names)

    def of(self, frame: pd.DataFrame) -> list[pd.Series]:
        index = frame.index
        if self.levels is not None:
            keys = [index.get_level_values(level) for level in self.levels]
        elif self.names is None:
            keys = levels_of(index)
        else:
            keys = [
                frame[n] if n in frame.columns else index.get_level_values(n) for n in self.names
            ]
        return [pd.Series(key.array, dtype=key.dtype, copy=False) for key in keys]

    def use_index(self, meta: pd.DataFrame) -> bool:
        return self.names is None or any(name not in meta.columns for name in self.names)

    def __str__(self) -> str:
        return "its index" if self.names is None else str(self.names)


def levels_of(index: pd.Index) -> list[pd.Index]:
    # By position, which get_level_values would take for a name if a level had it.
    return [index._get_level_values(level) for level in range(index.nlevels)]


@dataclass(frozen=True)
class Hashed:
    """By Dask's own hash of the keys."""

    keys: Keys
    casts: list[_Cast]
    count: int

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        keys = list(zip(self.casts, self.keys.of(frame), strict=True))
        if all(_is_plain_number(key.dtype, cast) for cast, key in keys) and is_as_known():
            yield partitions_of_numbers([key.to_numpy() for _, key in keys], self.count)
        else:
            yield partitions_of([cast(key) for cast, key in keys], self.count)


@dataclass(frozen=True)
class InColumn:
    """Dask has put each row's partition in a column."""

    name: Hashable

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        yield frame[self.name].to_numpy()


@dataclass(frozen=True)
class Whole:
    """An input partition's rows stay together."""

    count: int

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        yield np.full(len(frame), source % self.count)


@dataclass(frozen=True)
class Everywhere:
    """Each row goes to every partition."""

    count: int

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        return (np.full(len(frame), partition) for partition in range(self.count))


def for_shuffle(keys: Keys, meta: pd.DataFrame, count: int) -> Hashed:
    """As Dask's shuffle, which hashes numbers as floats, and all else as it is."""
    casts = [_as_float if _is_number(key.dtype) else _as_it_is for key in keys.of(meta)]
    return Hashed(keys, [*casts], count)


def for_merge(
    left: Keys, left_meta: pd.DataFrame, right: Keys, right_meta: pd.DataFrame, count: int
) -> tuple[Hashed, Hashed]:
    """As for a shuffle, but for keys that pandas would match and Dask's hash would part."""
    pairs = zip(left.of(left_meta), right.of(right_meta), strict=True)
    casts = [_common_cast(one.dtype, other.dtype) for one, other in pairs]
    return Hashed(left, casts, count), Hashed(right, casts, count)


def _common_cast(left: Any, right: Any) -> _Cast:
    if _is_number(left) and _is_number(right):
        return _as_one_float
    left, right = _values_dtype(left), _values_dtype(right)
    if left.kind == right.kind and left.kind in "mM":
        # A partition's unit may differ even from its own frame's.
        same = left == right and not isinstance(left, pd.ArrowDtype)
        return functools.partial(_as_time, unit=pd.array([], left).unit if same else "us")
    return _as_text


def _values_dtype(dtype: Any) -> Any:
    return dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype


def _is_number(dtype: Any) -> bool:
    return bool(pd.api.types.is_numeric_dtype(_values_dtype(dtype)))


def _is_plain_number(dtype: Any, cast: _Cast) -> bool:
    as_float = cast in (_as_float, _as_one_float)
    return as_float and isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _as_it_is(key: pd.Series) -> pd.Series:
    return key


def _as_float(key: pd.Series) -> pd.Series:
    with contextlib.suppress(TypeError, ValueError):
        return key.astype(np.float64)
    return key


def _as_one_float(key: pd.Series) -> pd.Series:
    """Zeros and NaNs come in several bit patterns, which pandas has not always hashed alike."""
    key = _as_float(key)
    return (key + 0.0).where(key.notna()) if key.dtype == np.float64 else key


def _as_time(key: pd.Series, unit: str) -> pd.Series:
    key = key.astype(_values_dtype(key.dtype))
    if key.dtype.kind == "m":
        return key.astype(f"m8[{unit}]")
    return key.astype(f"M8[{unit}]") if _is_naive(key) else _in_utc(key, unit)


def _is_naive(key: pd.Series) -> bool:
    return isinstance(key.dtype, np.dtype) and key.dtype.kind == "M"


def _in_utc(key: pd.Series, unit: str) -> pd.Series:
    return pd.to_datetime(key, utc=True).astype(pd.DatetimeTZDtype(unit, "UTC"))


def _as_text(key: pd.Series) -> pd.Series:
    if isinstance(_values_dtype(key.dtype), pd.StringDtype):
        return key
    codes, distinct = pd.factorize(key)
    if pd.api.types.infer_dtype(distinct) == "string":
        return key
    # Code -1, a null, picks the last.
    texts = np.array([*map(_text, distinct), None], dtype=object)
    return pd.Series(texts[codes], dtype=object, copy=False)


def _text(value: Any) -> str:
    """The same for equal values in every process, which neither str() nor hash() is."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, datetime.datetime | np.datetime64):
        moment = pd.Timestamp(value)
        return str(moment if moment.tz is None else moment.tz_convert(None))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        number: Any = value
        with contextlib.suppress(OverflowError):
            rounded = float(number)
            return str(int(rounded)) if rounded.is_integer() else str(rounded)
    if isinstance(value, pd.Interval):
        return _text((value.left, value.right))
    if isinstance(value, datetime.date | uuid.UUID | enum.Enum | pd.Period):
        return str(value)
    # Nothing is known of other values, so they all meet.
    return ""
