"""Arrays in GPU memory, found by DLPack or the CUDA Array Interface."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from faro import _core
from faro._arguments import integer
from faro._errors import InvalidArgument
from faro._libraries import LEGACY_STREAM, library_of

# DLPack's numbers: for CUDA's own and managed memory, and for kinds of element.
_DEVICES = (2, 13)
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_TYPES = {(4, 16): "bfloat16", (6, 8): np.dtype(bool)}


@dataclass
class GpuArray:
    source: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In bytes. None means contiguous."""
    dtype: Any
    """NumPy's, or the name of a type that NumPy lacks."""
    itemsize: int

    @property
    def nbytes(self) -> int:
        return self.itemsize * math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        return not self.nbytes or all(
            self.shape[axis] == 1 or stride == self.itemsize * math.prod(self.shape[axis + 1 :])
            for axis, stride in enumerate(self.strides or ())
        )


def is_on_gpu(value: Any) -> bool:
    if not hasattr(value, "__dlpack_device__"):
        return hasattr(value, "__cuda_array_interface__")
    try:
        return value.__dlpack_device__()[0] in _DEVICES
    except (BufferError, TypeError, ValueError):
        return False


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return integer("stream", stream, 0, 2**64 - 1) or LEGACY_STREAM


def _capsule(value: Any, stream: int) -> object:
    # A producer for an older version of the protocol takes fewer arguments.
    for options in ({"max_version": (1, 0), "copy": False}, {"max_version": (1, 0)}):
        with contextlib.suppress(TypeError):
            return value.__dlpack__(stream=stream, **options)
    return value.__dlpack__(stream=stream)


def _by_dlpack(value: Any, stream: int, writable: bool) -> GpuArray:
    # A copy would take the result in place of `out`, and be freed while the stream still uses it.
    # Not every producer heeds copy=False, but two copies that are alive have two addresses.
    capsule, second = _capsule(value, stream), _capsule(value, stream)
    address, shape, strides, code, bits = _core.read_dlpack(capsule, writable)
    if math.prod(shape) and _core.read_dlpack(second, False)[0] != address:
        raise BufferError("it exports a copy of its memory")
    if bits % 8:
        raise BufferError(f"its elements have {bits} bits")
    dtype = _TYPES.get((code, bits), f"DLPack type {code} of {bits} bits")
    if code in _KINDS and f"{_KINDS[code]}{bits}" in np.sctypeDict:
        dtype = np.dtype(f"{_KINDS[code]}{bits}")
    size = bits // 8
    return GpuArray(value, address, tuple(shape), tuple(n * size for n in strides), dtype, size)


def _by_interface(value: Any, writable: bool) -> GpuArray:
    facts = value.__cuda_array_interface__
    address, read_only = facts["data"]
    if writable and read_only:
        raise BufferError("it is read-only")
    if facts.get("mask") is not None:
        raise BufferError("it has a mask")
    dtype = np.dtype(facts["typestr"])
    if dtype.kind == "V" and any(field[0] for field in facts.get("descr", ())):
        dtype = np.dtype(facts["descr"])
    shape = tuple(facts["shape"])
    return GpuArray(value, address, shape, facts.get("strides"), dtype, dtype.itemsize)


class Gpu:
    """What `Host` does, for one call's arrays on a GPU. All is ordered on `stream`."""

    def __init__(self, array: Any, stream: Any) -> None:
        self._library = library_of(array)
        self.stream = self._library.stream() if stream is None else stream_handle(stream)

    def _describe(self, name: str, value: Any, writable: bool = False) -> GpuArray:
        """DLPack also makes the stream wait for the work that the array's library has queued."""
        try:
            if not hasattr(value, "__dlpack__"):
                return _by_interface(value, writable)
            with self._library.on_device():
                return _by_dlpack(value, self.stream, writable)
        except BufferError as error:
            raise InvalidArgument(f"{name} cannot be used: {error}") from error

    def readable(self, value: Any, name: str = "array") -> GpuArray:
        array = self._describe(name, value)
        return array if array.contiguous else self.copy(array)

    def writable(self, out: Any) -> GpuArray:
        if not is_on_gpu(out) or type(library_of(out)) is not type(self._library):
            raise InvalidArgument(
                f"out is a {type(out).__name__}, but must be in GPU memory and of the same library "
                f"as array, a {type(self._library.array).__name__}"
            )
        return self._describe("out", out, writable=True)

    def empty(self, like: GpuArray, shape: tuple[int, ...]) -> GpuArray:
        with self._library.on_stream(self.stream):
            return self._describe("the result", self._library.empty(shape), writable=True)

    def stand_in(self, array: GpuArray) -> GpuArray:
        return array if array.contiguous else self.empty(array, array.shape)

    def assign(self, target: GpuArray, source: GpuArray) -> None:
        if target.source is not source.source:
            with self._library.on_stream(self.stream):
                self._library.assign(target.source, source.source)

    def copy(self, array: GpuArray) -> GpuArray:
        copy = self.empty(array, array.shape)
        self.assign(copy, array)
        return copy

    def first_rows(self, array: GpuArray, rows: int) -> GpuArray:
        return self._describe("out", array.source[:rows], writable=True)

    def overlap(self, one: GpuArray, other: GpuArray) -> bool:
        return -one.nbytes < one.address - other.address < other.nbytes

    def same_start(self, one: GpuArray, other: GpuArray) -> bool:
        return one.address == other.address

    def aligned(self, array: GpuArray) -> GpuArray:
        return self.copy(array) if array.address % array.itemsize else array

    def as_result(self, array: GpuArray) -> Any:
        return array.source
