"""How one pandas column becomes an Arrow array, and comes back the same.

Nothing is inferred from values, as `pyarrow.Table.from_pandas` would. A dtype has a codec only if
every value survives it.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

# Joining more than this could overflow 32-bit offsets.
_LARGEST_JOINED = 1 << 30

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


class Codec(Protocol):
    def encode(self, column: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray: ...

    def decode(self, arrived: pa.ChunkedArray) -> Any:
        """A NumPy or pandas array in memory of its own, so that faro's can be released."""


def codec_for(dtype: Any) -> Codec | None:
    """None if the column must be pickled."""
    if isinstance(dtype, np.dtype):
        return Bits(dtype) if dtype.kind in "biufcmM" else None
    if isinstance(dtype, pd.CategoricalDtype):
        return Codes()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Zoned(dtype)
    if isinstance(dtype, pd.StringDtype):
        # Python's own strings may hold lone surrogates, which UTF-8 cannot.
        return None if dtype.storage == "python" else Native(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return Native(dtype) if _is_plain(dtype.pyarrow_dtype) else None
    return Native(dtype) if dtype.construct_array_type() in _MASKED else None


def _is_plain(kind: pa.DataType) -> bool:
    """A dictionary's unused values, and an extension type's class, may not arrive."""
    if isinstance(kind, pa.DictionaryType | pa.BaseExtensionType):
        return False
    return all(_is_plain(kind.field(child).type) for child in range(kind.num_fields))


@dataclass(frozen=True)
class Bits:
    """A NumPy array's bytes, with no copy."""

    dtype: np.dtype[Any]

    def encode(self, column: Any) -> pa.Array:
        values = np.ascontiguousarray(column, self.dtype)
        buffers = [None, pa.py_buffer(values.view(np.uint8))]
        return pa.Array.from_buffers(pa.binary(self.dtype.itemsize), len(values), buffers)

    def decode(
        self, arrived: pa.ChunkedArray, out: npt.NDArray[Any] | None = None
    ) -> npt.NDArray[Any]:
        size = self.dtype.itemsize
        chunks = [
            np.frombuffer(chunk.buffers()[1], self.dtype, len(chunk), chunk.offset * size)
            for chunk in arrived.chunks
            if len(chunk)
        ]
        return np.concatenate(
            chunks, out=np.empty(len(arrived), self.dtype) if out is None else out
        )


INT32 = Bits(np.dtype(np.int32))
_INT64 = Bits(np.dtype(np.int64))


class Codes:
    """A categorical's codes. Its categories travel apart, once."""

    def encode(self, column: pd.Series | pd.Index) -> pa.Array:
        return INT32.encode(column.array.codes)

    def decode(self, arrived: pa.ChunkedArray) -> npt.NDArray[Any]:
        return INT32.decode(arrived)


@dataclass(frozen=True)
class Zoned:
    """Times in UTC, since Arrow cannot name every zone."""

    dtype: pd.DatetimeTZDtype

    def encode(self, column: pd.Series | pd.Index) -> pa.Array:
        return _INT64.encode(column.array.asi8)

    def decode(self, arrived: pa.ChunkedArray) -> Any:
        naive = pd.DatetimeIndex(_INT64.decode(arrived).view(f"M8[{self.dtype.unit}]"), copy=False)
        return naive.array.tz_localize("UTC").tz_convert(self.dtype.tz)


@dataclass(frozen=True)
class Native:
    """A dtype that is Arrow's already, or is values and a mask."""

    dtype: Any

    def encode(self, column: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
        return column.array.__arrow_array__()

    def decode(self, arrived: pa.ChunkedArray) -> Any:
        whole = arrived.nbytes <= _LARGEST_JOINED
        groups = [arrived.chunks] if whole else [[chunk] for chunk in arrived.chunks]
        return self.dtype.__from_arrow__(pa.chunked_array(map(pa.concat_arrays, groups)))
