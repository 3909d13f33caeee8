"""An array's dtype and shape as one 64-bit number, which ranks compare in every collective.

A rank that finds a difference has only the other's number, so the number can be read back. It is
text such as "12x224x224x3r0" (dtype, extents, root) in base 12. What is too long for that, and a
structured dtype, gets a fingerprint instead.
"""

import functools
import hashlib
import re
from typing import Any

import numpy as np

Shape = tuple[int | None, ...]
"""None stands for an extent in which ranks may differ."""

_MARK = 1 << 63
_FINGERPRINT = 1 << 62
_DIGITS = "0123456789xr"

_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
_TYPES = (
    "",
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16"),
    *(f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in _UNITS),
    # These take a length.
    *("|S", "<U", "|V"),
)

# What this process's own fingerprints stand for.
_known: dict[int, str] = {}
_MOST_KEPT = 1024


def _words(dtype: str, shape: Shape, root: int | None) -> str:
    extents = str(shape).replace("None", "n")
    return f"{dtype} of shape {extents}" + ("" if root is None else f" with root {root}")


def _name_of(dtype: np.dtype[Any]) -> str:
    """The same for equal dtypes, which str() is not if one was made with align=True."""
    if dtype.subdtype:
        return f"{_name_of(dtype.base)}{list(dtype.shape)}"
    if not dtype.names or not dtype.fields:
        return str(dtype)
    fields = (f"{name}: {_name_of(dtype[name])} at {dtype.fields[name][1]}" for name in dtype.names)
    return f"{{{', '.join(fields)}}} in {dtype.itemsize} bytes"


def _number_of(dtype: str) -> int | None:
    name, length = (dtype[:2], int(dtype[2:])) if dtype[:2] in _TYPES else (dtype, 0)
    return _TYPES.index(name) + len(_TYPES) * length if name in _TYPES else None


@functools.lru_cache(_MOST_KEPT)
def signature(dtype: np.dtype[Any] | str, shape: Shape, root: int | None = None) -> int:
    name = dtype if isinstance(dtype, str) else _name_of(dtype)
    if (number := _number_of(name)) is not None:
        text = "x".join([str(number), *("" if extent is None else str(extent) for extent in shape)])
        text += "" if root is None else f"r{root}"
        packed = int(text.replace("x", "a").replace("r", "b"), len(_DIGITS))
        if packed < _FINGERPRINT:
            return _MARK | packed
    words = _words(name, shape, root)
    digest = int.from_bytes(hashlib.blake2b(words.encode(), digest_size=7).digest(), "big")
    result = _MARK | _FINGERPRINT | digest
    if len(_known) >= _MOST_KEPT:
        _known.clear()
    _known[result] = words
    return result


def _read(match: re.Match[str]) -> str:
    number = int(match[1], 16)
    if number & _FINGERPRINT:
        return _known.get(number, f"another dtype or shape (fingerprint {match[1][-8:]})")
    digits = np.base_repr(number - _MARK, len(_DIGITS)).replace("A", "x").replace("B", "r")
    fields = re.fullmatch(r"(\d+)((?:x\d*)*)(?:r(\d+))?", digits)
    if fields is None:
        return match[0]
    length, index = divmod(int(fields[1]), len(_TYPES))
    shape = tuple(int(extent) if extent else None for extent in fields[2].split("x")[1:])
    return _words(f"{_TYPES[index]}{length or ''}", shape, int(fields[3]) if fields[3] else None)


def put_into_words(message: str) -> str:
    """Replaces the signatures in a message from the library."""
    return re.sub(r"array type 0x([89a-f][0-9a-f]{15})", _read, message)
