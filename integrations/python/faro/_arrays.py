"""Any array in host memory as a NumPy view of it."""

from typing import Any

import numpy as np
import numpy.typing as npt

from faro._errors import InvalidArgument

Array = npt.NDArray[Any]


def _view(name: str, value: Any) -> Array | None:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, np.generic):
        return None
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        if not hasattr(value, "__dlpack__"):
            return None
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidArgument(f"{name} cannot be shared by DLPack: {error}") from error


def readable(value: Any, name: str = "array") -> Array:
    """Copies only what is not contiguous, or is no array."""
    array = value if type(value) is np.ndarray else _view(name, value)
    if array is None:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InvalidArgument(f"{name} is not an array: {error}") from error
    if array.dtype.hasobject or not array.itemsize:
        raise InvalidArgument(
            f"{name} is a {type(value).__name__} of dtype {array.dtype}, whose values are not "
            "plain bytes; convert it, or send it in a table"
        )
    return array if array.flags.c_contiguous else array.copy()


def writable(out: Any, like: Array, shape: tuple[int | None, ...]) -> Array:
    """A view of `out`, which must have `like`'s dtype and `shape`. None is any extent."""
    array = out if type(out) is np.ndarray else _view("out", out)
    if array is None or not array.flags.writeable:
        kind = "read-only" if array is not None else f"a {type(out).__name__}"
        raise InvalidArgument(f"out is {kind}, but must be a writable array")
    check_fit(array.dtype, array.shape, like.dtype, shape)
    return array


def check_fit(
    dtype: object, shape: tuple[int, ...], wanted_dtype: object, wanted: tuple[int | None, ...]
) -> None:
    fits = shape == wanted or (bool(shape) and (None, *shape[1:]) == wanted)
    if not fits or dtype != wanted_dtype:
        raise InvalidArgument(
            f"out is {dtype} of shape {shape}, but must be {wanted_dtype} of shape "
            + str(wanted).replace("None", "n")
        )


def stand_in(array: Array) -> Array:
    """The array if the library can write to it directly, else a new one like it."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.empty(array.shape, array.dtype)
