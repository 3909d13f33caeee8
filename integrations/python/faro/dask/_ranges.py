"""Which output partition each row goes to in `sort_values` and `set_index`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from dask.dataframe.shuffle import set_partitions_pre
from dask.tokenize import normalize_token

from faro.dask._hash import Partitions

# With random keys, comparing with 17 divisions takes a third of the time of a binary search, and
# comparing with this many takes about half.
_FEW_DIVISIONS = 65


@dataclass(frozen=True, eq=False)
class Ranged:
    """By Dask's own rules, between the divisions that Dask chose."""

    key: str
    divisions: pd.Series
    ascending: bool
    na_position: str

    def __call__(self, frame: pd.DataFrame, source: int) -> Iterator[Partitions]:
        key, divisions = frame[self.key], self.divisions
        plain = isinstance(key.dtype, np.dtype) and key.dtype.kind in "iufmM"
        few = len(divisions) <= _FEW_DIVISIONS and divisions.is_monotonic_increasing
        if plain and few and key.dtype == divisions.dtype:
            divisions = _FewDivisions(divisions.to_numpy())
        yield set_partitions_pre(key, divisions, self.ascending, self.na_position)

    def __dask_tokenize__(self) -> Any:
        return normalize_token((self.key, self.divisions, self.ascending, self.na_position))


@dataclass(frozen=True)
class _FewDivisions:
    """The part of a Series that `set_partitions_pre` uses. That function places the nulls."""

    values: npt.NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def searchsorted(self, key: pd.Series, side: str) -> Partitions:
        assert side == "right"
        keys, values = np.ascontiguousarray(key), self.values
        if keys.dtype.kind in "mM":
            keys, values = keys.view(np.int64), values.view(np.int64)
        positions = np.zeros(len(keys), np.int8)
        above = np.empty(len(keys), bool)
        for value in values:
            positions += np.greater_equal(keys, value, out=above).view(np.int8)
        return positions
