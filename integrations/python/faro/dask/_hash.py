"""Dask's hash of key columns."""

import functools
import warnings
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from dask.dataframe.shuffle import partitioning_index

Partitions = npt.NDArray[np.integer[Any]]

# Rows hashed at a time, so that the scratch arrays stay in the second-level cache.
_BLOCK = 1 << 14


def partitions_of(keys: list[pd.Series], count: int) -> Partitions:
    table = pd.DataFrame(dict(enumerate(keys)), copy=False)
    partitions: Partitions = partitioning_index(table, count).to_numpy()
    return partitions


@functools.cache
def is_as_known() -> bool:
    """Whether the two functions agree. pandas does not promise to keep its hash."""
    probe = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 1.0, -2.5, 1e300])
    agree = all(
        np.array_equal(
            partitions_of_numbers(keys, 1009), partitions_of([*map(pd.Series, keys)], 1009)
        )
        for keys in ([probe], [probe, probe[::-1], probe])
    )
    if not agree:
        warnings.warn(
            f"pandas {pd.__version__} has a new hash, so faro.dask is slower", stacklevel=1
        )
    return agree


def partitions_of_numbers(keys: list[npt.NDArray[Any]], count: int) -> Partitions:
    """As `partitions_of` for the keys as floats, but without its many arrays of full length.

    That makes it nearly four times as fast, and saves a seventh of a whole shuffle's time. It is
    SplitMix64's finalizer for each key, combined as CPython once hashed tuples.
    """
    partitions = np.empty(len(keys[0]), np.min_scalar_type(-count - 1))
    scratch = np.empty((3, _BLOCK), np.uint64)
    for start in range(0, len(partitions), _BLOCK):
        out = partitions[start : start + _BLOCK]
        total, bits, spare = scratch[:, : len(out)]
        total.fill(0x345678)
        multiplier = 1000003
        for done, key in enumerate(keys):
            floats = bits.view(np.float64)
            floats[:] = key[start : start + _BLOCK]
            if key.dtype.kind == "f":
                floats[floats == 0] = 0
                floats[np.isnan(floats)] = np.nan
            for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
                bits ^= np.right_shift(bits, shift, out=spare)
                bits *= factor
            total ^= bits
            total ^= np.right_shift(bits, 31, out=spare)
            total *= multiplier
            multiplier += 82520 + 2 * (len(keys) - done)
        total += 97531
        # NumPy divides by a constant much faster than it takes a remainder.
        np.floor_divide(total, count, out=spare)
        spare *= count
        np.subtract(total, spare, out=out, casting="unsafe")
    return partitions
