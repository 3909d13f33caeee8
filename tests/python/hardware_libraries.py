"""Tests of what only the real CuPy and PyTorch can show. Only the GPU kit names this file."""

import gc
import warnings

import faro
import numpy as np
from gpus import gpu, run_on_gpus
from harness import faro_run, python, run_command


def test_the_libraries_own_streams_and_element_types():
    def body(comm):
        cupy, torch = gpu.state.cupy, gpu.state.torch
        ours, theirs = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
        for make in (gpu.cupy_array, gpu.tensor):
            for stream, dtype in zip([ours, theirs, 0], ["f4", "?", "c8"], strict=True):
                array = make(np.array([comm.rank], dtype))
                result = comm.allgather(array, stream=stream)
                comm.synchronize()
                assert (result.dtype, result.tolist()) == (array.dtype, [[0], [1]])
        gpu.state.kept.append(ours)

    run_on_gpus(body)


def test_the_libraries_take_a_record_with_no_copy_and_keep_it_alive():
    def body(comm):
        cupy, torch = gpu.state.cupy, gpu.state.torch
        values = np.arange(1000, dtype="f4")
        with faro.Shuffle(comm) as shuffle:
            for array in (values, values, values[:0]):
                shuffle.insert(1 - comm.rank, gpu.tensor(array))
            shuffle.finish()
            first, second, empty = shuffle.read(comm.rank, stream=torch.cuda.current_stream())
        array, tensor = cupy.asarray(first), torch.as_tensor(second, device="cuda")
        assert array.data.ptr == first.__cuda_array_interface__["data"][0]
        assert tensor.data_ptr() == second.__cuda_array_interface__["data"][0]
        assert cupy.asarray(empty).size == torch.as_tensor(empty, device="cuda").numel() == 0
        del first, second
        gc.collect()
        # This would take their memory, if that had been freed.
        with faro.Shuffle(comm) as shuffle:
            for _ in range(8):
                shuffle.insert(1 - comm.rank, gpu.tensor(-values))
            shuffle.finish()
            assert len(list(shuffle.read(comm.rank, stream=0))) == 8
        assert array.view("f4").tolist() == tensor.view(torch.float32).tolist() == values.tolist()

    run_on_gpus(body)


def test_pytorch_can_be_imported_after_nccl_has_run():
    program = """
        import os, cupy, faro
        def nccls():
            return {line.split()[-1] for line in open("/proc/self/maps") if "/libnccl.so" in line}
        with faro.init() as comm:
            gpus = cupy.cuda.runtime.getDeviceCount()
            os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
            if gpus == 1:
                os.environ["NCCL_HOSTID"] = f"host{comm.rank}"
            cupy.cuda.Device(comm.rank % gpus).use()
            total = comm.allreduce(cupy.asarray([1.0]))
            comm.synchronize()
            assert total.tolist() == [2] and comm.statistics()["nccl_calls"] == 1
            before = nccls()
            import torch
            assert len(before) == 1 and nccls() == before, (before, nccls())
            assert torch.ones(2, device="cuda").tolist() == [1, 1]
            comm.barrier()
    """
    done = run_command([*faro_run(2), *python(program)], deadline=60)
    assert done.returncode == 0, done.stderr


def test_the_pytorch_backend_works_on_cuda_tensors_or_refuses_an_old_pytorch(tmp_path):
    def body(comm):
        torch, me = gpu.state.torch, comm.rank
        if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 15):
            try:
                __import__("faro.torch")
            except ImportError as error:
                assert "needs PyTorch 2.15" in str(error)
                return str(error)
        __import__("faro.torch")
        dist = torch.distributed
        dist.init_process_group("faro", f"file://{tmp_path}/store", rank=me, world_size=2)
        total, every, swapped = gpu.tensor([me + 1.0]), gpu.tensor([0, 0]), gpu.tensor([0, 0])
        dist.all_reduce(total)
        dist.all_gather_into_tensor(every, gpu.tensor([me + 5]), async_op=True).wait()
        dist.all_to_all_single(swapped, gpu.tensor([10 * me, 10 * me + 1]))
        assert [total.tolist(), every.tolist(), swapped.tolist()] == [[3], [5, 6], [me, 10 + me]]
        message = gpu.tensor([me + 7])
        dist.recv(message, 0) if me else dist.send(message, 1)
        assert message.tolist() == [7]
        dist.destroy_process_group()

    if refusal := run_on_gpus(body)[0]:
        warnings.warn(f"only the refusal was tested: {refusal}", stacklevel=1)
