"""Arrow's device interface for tests: pyarrow's tables copied to a GPU, and back."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p

import numpy as np
import pyarrow as pa
from gpus import gpu

CUDA = 2


class Array(ctypes.Structure):
    pass


Array._fields_ = [
    *[(name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")],
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(Array))),
    ("dictionary", POINTER(Array)),
    ("release", c_void_p),
    ("private_data", c_void_p),
]


class DeviceArray(ctypes.Structure):
    _fields_ = (
        ("array", Array),
        ("device_id", c_int64),
        ("device_type", c_int32),
        ("sync_event", c_void_p),
        ("reserved", c_int64 * 3),
    )


Get, Release = CFUNCTYPE(c_int, c_void_p, c_void_p), CFUNCTYPE(None, c_void_p)


class DeviceStream(ctypes.Structure):
    _fields_ = (
        ("device_type", c_int32),
        ("get_schema", Get),
        ("get_next", Get),
        ("get_last_error", CFUNCTYPE(c_void_p, c_void_p)),
        ("release", c_void_p),
        ("private_data", c_void_p),
    )


STREAM_NAME = b"arrow_device_array_stream"
_open = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
_open = _open(("PyCapsule_GetPointer", ctypes.pythonapi))
_wrap = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)
_wrap = _wrap(("PyCapsule_New", ctypes.pythonapi))

# The buffers of each batch that has not been released, by its private_data.
unreleased = {}


def array_in(capsule):
    return DeviceArray.from_address(_open(capsule, b"arrow_device_array"))


@Release
def _release_batch(address):
    pyarrows_release, *_ = unreleased.pop(Array.from_address(address).private_data)
    Release(pyarrows_release)(address)


def _parts_of(exported):
    """An exported array, and all that are nested in it."""
    yield exported
    for index in range(exported.n_children):
        yield from _parts_of(exported.children[index][0])
    if exported.dictionary:
        yield from _parts_of(exported.dictionary[0])


def _move_to_gpu(batch, exported):
    """Makes pyarrow's export point to copies, which are ready only when its event is reached."""
    columns = batch.columns + [
        one.dictionary for one in batch.columns if hasattr(one, "dictionary")
    ]
    buffers = sorted(
        (one for column in columns for one in column.buffers() if one is not None), key=len
    )
    host = {one.address: np.frombuffer(one.to_pybytes() + bytes(8), "u1") for one in buffers}
    with gpu.Stream():
        copies = dict(zip(host, gpu.cupy_arrays(host.values()), strict=True))
        event = c_void_p(gpu.record_event())
    for part in _parts_of(exported.array):
        for index in range(part.n_buffers):
            if address := part.buffers[index]:
                part.buffers[index] = copies[address].__cuda_array_interface__["data"][0]
    exported.device_type, exported.device_id = CUDA, gpu.state.gpu
    exported.sync_event = ctypes.addressof(event)
    unreleased[exported.array.private_data] = exported.array.release, copies, event
    exported.array.release = ctypes.cast(_release_batch, c_void_p)


class GpuBatch:
    """Has only `__arrow_c_device_array__`."""

    def __init__(self, batch):
        self.batch = batch

    def __arrow_c_device_array__(self, requested_schema=None):
        schema, array = self.batch.__arrow_c_device_array__()
        _move_to_gpu(self.batch, array_in(array))
        return schema, array


class GpuStream:
    """Has only `__arrow_c_device_stream__`. With `error`, it fails after its batches."""

    def __init__(self, table, error=None):
        self.schema, self.batches = table.schema, table.to_batches()
        self.error = error and ctypes.create_string_buffer(error.encode())
        self.released = False

    def __arrow_c_device_stream__(self, requested_schema=None):
        def get_schema(_, out):
            self.schema._export_to_c(out)
            return 0

        def get_next(_, out):
            ctypes.memset(out, 0, ctypes.sizeof(DeviceArray))
            if not self.batches:
                return 5 if self.error else 0
            batch = self.batches.pop(0)
            batch._export_to_c(out)
            _move_to_gpu(batch, DeviceArray.from_address(out))
            return 0

        def release(address):
            self.released, DeviceStream.from_address(address).release = True, None

        self.stream = DeviceStream(
            CUDA,
            Get(get_schema),
            Get(get_next),
            CFUNCTYPE(c_void_p, c_void_p)(lambda _: self.error and ctypes.addressof(self.error)),
            ctypes.cast(Release(release), c_void_p),
        )
        return _wrap(ctypes.addressof(self.stream), STREAM_NAME, None)


def _download(kind, array):
    def buffer(index, size):
        address = array.buffers[index]
        return pa.py_buffer(gpu.download(address, size)) if address else None

    if pa.types.is_null(kind):
        return pa.nulls(array.length)
    if pa.types.is_dictionary(kind):
        values = _download(kind.value_type, array.dictionary[0])
        return pa.DictionaryArray.from_arrays(_download(kind.index_type, array), values)
    end = array.offset + array.length
    buffers = [buffer(0, (end + 7) // 8)]
    has_bytes = array.n_buffers == 3
    if has_bytes or pa.types.is_list(kind) or pa.types.is_large_list(kind):
        width = 8 if str(kind).startswith("large_") else 4
        buffers.append(buffer(1, (end + 1) * width))
        if has_bytes:
            size = int(np.frombuffer(buffers[1], f"i{width}")[-1])
            buffers.append(buffer(2, size) or pa.py_buffer(b""))
    elif not pa.types.is_struct(kind):
        buffers.append(buffer(1, (end * kind.bit_width + 7) // 8))
    children = [
        _download(kind.field(index).type, array.children[index][0])
        for index in range(array.n_children)
    ]
    return pa.Array.from_buffers(
        kind, array.length, buffers, array.null_count, array.offset, children or None
    )


def _download_batch(schema, exported):
    assert (exported.device_type, exported.device_id) == (CUDA, gpu.state.gpu)
    rows = _download(pa.struct(schema), exported.array)
    Release(exported.array.release)(ctypes.addressof(exported))
    batch = pa.RecordBatch.from_arrays(rows.flatten(), schema=schema)
    batch.validate(full=True)
    return batch


def from_device_array(source):
    schema, array = source.__arrow_c_device_array__()
    batch = _download_batch(pa.Schema._import_from_c_capsule(schema), array_in(array))
    return pa.Table.from_batches([batch])


def from_device_stream(source):
    capsule = source.__arrow_c_device_stream__()
    address = _open(capsule, STREAM_NAME)
    stream, room = DeviceStream.from_address(address), (c_int64 * 9)()
    assert stream.device_type == CUDA and stream.get_schema(address, room) == 0
    schema, batches = pa.Schema._import_from_c(ctypes.addressof(room)), []
    while True:
        exported = DeviceArray()
        status = stream.get_next(address, ctypes.addressof(exported))
        assert status == 0, ctypes.string_at(stream.get_last_error(address))
        if not exported.array.release:
            return pa.Table.from_batches(batches, schema)
        batches.append(_download_batch(schema, exported))
