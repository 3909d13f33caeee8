"""Joining one partition of each side.

Not with Dask's `merge_chunk`, which fails on column names that are repeated or are not strings,
and mixes the categories of any two columns of one name.
"""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from dask.dataframe.utils import make_meta, meta_nonempty

from faro.dask._placement import levels_of


class Merge:
    """Made from the sides' metas and the arguments of `DataFrame.merge`. `meta` is the result's."""

    def __init__(self, left: pd.DataFrame, right: pd.DataFrame, terms: dict[str, Any]) -> None:
        self._semi = terms["how"] == "leftsemi"
        self._terms = {**terms, "how": "inner"} if self._semi else terms
        self.meta = make_meta(_sample(left).merge(_sample(right), **self._terms))
        pairs = zip(terms.get("left_on") or [], terms.get("right_on") or [], strict=False)
        self._categorical = [pair for pair in pairs if _alike_categoricals(left, right, *pair)]

    def __call__(self, left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        # Unknown categories may turn out to differ, and then pandas would drop them.
        for one, other in self._categorical:
            if left[one].dtype != right[other].dtype:
                keys = [left[one].astype("category"), right[other].astype("category")]
                known = [key[:0] for key in keys if len(key.cat.categories)]
                dtype = pd.api.types.union_categoricals(known or keys[:1]).dtype
                left[one], right[other] = (key.astype(dtype) for key in keys)
        result = left.merge(right.drop_duplicates() if self._semi else right, **self._terms)
        if len(result) == 0 and result.index.dtype != self.meta.index.dtype:
            result.index = result.index.astype(self.meta.index.dtype)
        return result


def _alike_categoricals(
    left: pd.DataFrame, right: pd.DataFrame, one: Hashable, other: Hashable
) -> bool:
    if one not in left.columns or other not in right.columns:
        return False
    dtype = left[one].dtype
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype == right[other].dtype)


def _sample(meta: pd.DataFrame) -> pd.DataFrame:
    """Dask makes up strings for objects, and pandas would refuse to match those with numbers."""
    sample = meta_nonempty(meta)
    for position, dtype in enumerate(sample.dtypes):
        if pd.api.types.is_object_dtype(dtype):
            sample.isetitem(position, pd.Series(None, sample.index, dtype=object))
    if any(pd.api.types.is_object_dtype(level) for level in levels_of(sample.index)):
        sample = sample.iloc[:0]
    return sample
