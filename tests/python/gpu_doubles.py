"""Stand-ins for CuPy and PyTorch, on the CUDA double of tests/device, whose streams run late.

They have only what faro calls, with the real libraries' signatures and rules for streams.
"""

import contextlib
import ctypes
import sys
import types

import numpy as np
from harness import BUILD

DOUBLES = BUILD / "tests/device/doubles"
LEGACY = 1

state = types.SimpleNamespace(cuda=None, gpu=0, stream=0)


def cuda(name, *arguments):
    words = [ctypes.c_size_t(word) if isinstance(word, int) else word for word in arguments]
    assert getattr(state.cuda, name)(*words) == 0


def made_by(name, *arguments):
    handle = ctypes.c_void_p()
    cuda(name, ctypes.byref(handle), *arguments)
    return handle.value


def hold_up(seconds=0.03):
    """Work that is not ordered behind the current stream will overtake what comes next on it."""
    cuda("cudaLaunchHostFunc", state.stream, ctypes.CDLL(None).usleep, int(seconds * 1e6))


def record_event():
    event = made_by("cudaEventCreateWithFlags", 2)
    cuda("cudaEventRecord", event, state.stream)
    return event


def download(address, size):
    """What the current stream sees."""
    host = np.empty(size, "u1")
    cuda("cudaMemcpyAsync", host.ctypes.data, address, size, 4, state.stream)
    return host.tobytes()


class Stream:
    def __init__(self, handle=None):
        self.ptr = made_by("cudaStreamCreateWithFlags", 1) if handle is None else handle
        self.cuda_stream = self.ptr

    def __enter__(self):
        self.before, state.stream = state.stream, self.ptr
        return self

    def __exit__(self, *_):
        state.stream = self.before


class Array:
    """`shadow` is a NumPy array with the same layout, `shift` bytes from the GPU's memory."""

    def __init__(self, shadow, shift=None):
        self.shadow, self.dtype, self.shape = shadow, shadow.dtype, shadow.shape
        self.device = types.SimpleNamespace(id=state.gpu)
        if shift is None:
            shift = made_by("cudaMalloc", shadow.nbytes + 1) - shadow.ctypes.data
        self.shift = shift
        self.address = shadow.ctypes.data + shift if shadow.size else 0

    @classmethod
    def all_of(cls, all_values):
        """The values arrive late, on the current stream."""
        staged = [cls(np.array(values)) for values in all_values]
        for one in staged:
            host = one.shadow
            cuda("cudaMemcpyAsync", one.address, host.ctypes.data, host.nbytes, 4, state.stream)
        hold_up()
        arrays = [cls(one.shadow.copy()) for one in staged]
        for array, source in zip(arrays, staged, strict=True):
            array.assign(source)
        return arrays

    @classmethod
    def of(cls, values):
        return cls.all_of([values])[0]

    def assign(self, source):
        def addresses(array):
            offsets = np.tensordot(array.shadow.strides, np.indices(array.shape), 1)
            return (array.address + offsets.astype(int)).ravel().tolist()

        assert (self.shape, self.dtype) == (source.shape, source.dtype)
        if self.shadow.flags.c_contiguous and source.shadow.flags.c_contiguous:
            size = self.shadow.nbytes
            return cuda("cudaMemcpyAsync", self.address, source.address, size, 4, state.stream)
        for to, start in zip(addresses(self), addresses(source), strict=True):
            cuda("cudaMemcpyAsync", to, start, self.dtype.itemsize, 4, state.stream)

    def tolist(self):
        """What the current stream sees."""
        packed = Array(np.empty(self.shape, self.dtype))
        packed.assign(self)
        host = packed.shadow
        cuda("cudaMemcpyAsync", host.ctypes.data, packed.address, host.nbytes, 4, state.stream)
        return host.tolist()

    def __getitem__(self, index):
        return type(self)(self.shadow[index], self.shift)


class Interfaced(Array):
    """As Numba's."""

    @property
    def __cuda_array_interface__(self):
        data = (self.address, not self.shadow.flags.writeable)
        facts = self.shadow.__array_interface__
        return facts | {"data": data, "stream": state.stream or LEGACY, "version": 3}


class Packed(Array):
    type_code = None

    def __dlpack_device__(self):
        return 2, state.gpu

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream, "DLPack forbids 0, and None would mean the legacy stream"
        cuda("cudaStreamWaitEvent", stream, record_event(), 0)

        # NumPy's capsule, made to point to the GPU.
        capsule = self.shadow.__dlpack__(max_version=max_version)
        open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        open_capsule = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))
        tensor = open_capsule(capsule, b"dltensor_versioned") + 32
        ctypes.c_uint64.from_address(tensor).value = self.address
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        if self.type_code is not None:
            ctypes.c_uint8.from_address(tensor + 20).value = self.type_code
        return capsule


class CuPyArray(Packed, Interfaced):
    def __setitem__(self, index, source):
        self[index].assign(source)


class Tensor(Packed):
    copy_ = Array.assign

    def new_empty(self, shape):
        return type(self)(np.empty(shape, self.dtype))


class BFloat16Tensor(Tensor):
    """Its bits are held as NumPy's float16."""

    type_code = 4


cupy_array, cupy_arrays = CuPyArray.of, CuPyArray.all_of
tensor, interfaced = Tensor.of, Interfaced.of


def bfloat16_tensor(bits):
    return BFloat16Tensor.of(np.array(bits, "i2").view("f2"))


def bits_of(bfloat16):
    return np.array(bfloat16.tolist(), "f2").view("i2").tolist()


def install(gpu, *, nccl=True):
    """Gives this process the doubles, with that GPU as its current one."""
    state.cuda, state.gpu = ctypes.CDLL(DOUBLES / "libcudart.so"), gpu
    for name in ("libcuda.so", "libfaro-kernels.so", *["libnccl.so"] * nccl):
        ctypes.CDLL(DOUBLES / name)
    cuda("cudaSetDevice", gpu)
    names = types.SimpleNamespace
    sys.modules["cupy"] = names(
        ndarray=CuPyArray,
        empty=lambda shape, dtype: CuPyArray(np.empty(shape, dtype)),
        cuda=names(
            Device=contextlib.nullcontext,
            get_current_stream=lambda: Stream(state.stream),
            Stream=names(
                null=Stream(0), from_external=lambda other: Stream(other.__cuda_stream__()[1])
            ),
        ),
    )
    sys.modules["torch"] = names(
        Tensor=Tensor,
        cuda=names(
            device=contextlib.nullcontext,
            current_stream=lambda device: Stream(state.stream),
            default_stream=lambda: Stream(0),
            ExternalStream=Stream,
            stream=lambda stream: stream,
        ),
    )
