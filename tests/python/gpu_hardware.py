"""What gpu_doubles.py offers to tests, made of the real CuPy and PyTorch on a real GPU."""

import os
import types

import numpy as np

state = types.SimpleNamespace(cupy=None, torch=None, gpu=0, kept=[])

# Of the GPU's clock, roughly.
CYCLES_PER_SECOND = 1.5e9


def hold_up(seconds=0.01):
    """Work that is not ordered behind the current stream will overtake what comes next on it."""
    state.torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))


class Stream:
    """As a context, the current stream of both libraries."""

    def __init__(self):
        self.of_cupy = state.cupy.cuda.Stream(non_blocking=True)
        self.ptr = self.cuda_stream = self.of_cupy.ptr
        self.of_torch = state.torch.cuda.ExternalStream(self.ptr)
        # PyTorch's pool goes on naming a stream after its last tensor is gone.
        state.kept.append(self.of_cupy)

    def __enter__(self):
        self.in_torch = state.torch.cuda.stream(self.of_torch)
        self.in_torch.__enter__()
        self.of_cupy.__enter__()
        return self

    def __exit__(self, *error):
        self.of_cupy.__exit__(*error)
        self.in_torch.__exit__(*error)


def record_event():
    event = state.cupy.cuda.Event(disable_timing=True)
    event.record()
    state.kept.append(event)
    return event.ptr


def cupy_arrays(all_values):
    """The values arrive late, on the current stream."""
    staged = [state.cupy.asarray(np.array(values)) for values in all_values]
    arrays = [state.cupy.zeros(array.shape, array.dtype) for array in staged]
    hold_up()
    for array, source in zip(arrays, staged, strict=True):
        array[...] = source
    return arrays


def cupy_array(values):
    return cupy_arrays([values])[0]


def tensor(values):
    staged = state.torch.from_numpy(np.array(values)).cuda()
    result = state.torch.zeros_like(staged)
    hold_up()
    return result.copy_(staged)


def bfloat16_tensor(bits):
    return tensor(np.array(bits, "i2")).view(state.torch.bfloat16)


def bits_of(bfloat16):
    return bfloat16.view(state.torch.int16).tolist()


class Interfaced:
    """An array of a library that faro does not know."""

    def __init__(self, array):
        self.array = array

    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__

    def __getitem__(self, index):
        return Interfaced(self.array[index])

    def tolist(self):
        return self.array.tolist()


def interfaced(values):
    return Interfaced(cupy_array(values))


def download(address, size):
    """What the current stream sees."""
    host, cuda = np.empty(size, "u1"), state.cupy.cuda
    if size:
        stream, to_host = cuda.get_current_stream(), cuda.runtime.memcpyDeviceToHost
        cuda.runtime.memcpyAsync(host.ctypes.data, address, size, to_host, stream.ptr)
        stream.synchronize()
    return host.tobytes()


def install(rank):
    """Gives this process a GPU. NCCL takes ranks that share one only if it sees several hosts."""
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    import cupy
    import torch

    gpus = torch.cuda.device_count()
    if gpus == 1:
        os.environ["NCCL_HOSTID"] = f"host{rank}"
    state.cupy, state.torch, state.gpu = cupy, torch, rank % gpus
    torch.cuda.set_device(state.gpu)
    cupy.cuda.Device(state.gpu).use()
    hold_up(0)
