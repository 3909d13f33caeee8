"""Collectives on arrays in GPU memory. gpus.py says what these run on."""

import contextlib

import faro
import numpy as np
import pytest
from gpus import ON_HARDWARE, gpu, needs_gpus, run_on_gpus
from harness import die

pytestmark = needs_gpus


def check_collectives(comm, make, **on):
    """The input is late on the current stream, and the result is read on the collective's."""
    me, kind = comm.rank, type(make([0]))
    every = np.arange(8).reshape(2, 2, 2) * 10

    def check(result, expected):
        assert type(result) is kind
        with on.get("stream") or contextlib.nullcontext():
            assert result.tolist() == np.asarray(expected).tolist()

    check(comm.allgather(make(every[me]), **on), every)
    check(comm.alltoall(make(every[me]), **on), every[:, me])
    check(comm.broadcast(make(every[me]), 1, **on), every[1])
    check(comm.allreduce(make(every[me])[:, 1], **on), every.sum(0)[:, 1])
    values, counts = comm.allgatherv(make(every[me])[: 2 * me], **on)
    check(values, every[1])
    assert counts.tolist() == [0, 2]
    # Only one rank has an out, which is too long and has gaps.
    out = make(np.zeros((5, 4), int))[:, ::2] if me else None
    values, counts = comm.alltoallv(make(every[me]), [0, 2], out=out, **on)
    check(values, every.reshape(4, 2)[: 4 * me])
    both = make(every[me])
    assert comm.alltoallv(both, [1, 1], out=both, **on)[0] is both
    check(both, every[:, me])
    comm.synchronize()


@pytest.mark.parametrize("route", ["nccl", "staged"])
def test_collectives_on_the_current_stream_or_a_given_one(route):
    def body(comm):
        check_collectives(comm, gpu.cupy_array)
        check_collectives(comm, gpu.tensor, stream=gpu.Stream())
        with gpu.Stream():
            check_collectives(comm, gpu.tensor)
            check_collectives(comm, gpu.cupy_array, stream=gpu.Stream())
        return comm.statistics()[f"{route}_calls"]

    assert run_on_gpus(body, route) == [28, 28]


@pytest.mark.parametrize("route", ["nccl", "staged"])
def test_rooted_calls_reductions_and_messages(route):
    def body(comm):
        me, every = comm.rank, np.arange(8).reshape(2, 2, 2)
        mine = gpu.tensor(every[me])
        total, gathered = comm.reduce(mine, "sum", 1), comm.gather(mine, 1)
        if me:
            assert (total.tolist(), gathered.tolist()) == (every.sum(0).tolist(), every.tolist())
        else:
            assert total is gathered is None
        assert comm.reduce_scatter(mine, "product").tolist() == [every.prod(0)[me].tolist()]
        assert comm.scatter(mine, 1).tolist() == [every[1][me].tolist()]
        out = gpu.tensor(np.zeros((3, 2), int))
        assert comm.scatter(None if me else mine, out=out).tolist() == [every[0][me].tolist()]
        if me:
            assert comm.recv(0, 3, out=out).tolist() == every[0].tolist()
        else:
            comm.send(mine, 1, 3)
        # These are the bits of 1.5, and of 3.
        assert gpu.bits_of(comm.allreduce(gpu.bfloat16_tensor([0x3FC0]))) == [0x4040]
        comm.synchronize()

    run_on_gpus(body, route)


def test_other_libraries_work_in_place():
    def body(comm):
        with gpu.Stream() as stream:
            values, out = gpu.interfaced([1.0 + comm.rank]), gpu.interfaced([0.0] * 3)
            assert comm.allreduce(values, out=values).tolist() == [3]
            assert comm.allgatherv(values, out=out, stream=stream.ptr)[0].tolist() == [3, 3]
        assert gpu.bits_of(comm.allgather(gpu.bfloat16_tensor([comm.rank]))) == [[0], [1]]
        comm.synchronize()

    run_on_gpus(body, "nccl")


def test_errors():
    def body(comm):
        def refusal(kind, call):
            with comm.split(0) as group:
                comm.barrier()
                with pytest.raises(kind) as caught:
                    call(group)
                comm.barrier()
            return str(caught.value)

        tensor, other, host = gpu.tensor([1, 2]), gpu.interfaced([1, 2]), np.array([1, 2])
        copying = gpu.tensor([1, 2])
        copying.__dlpack__ = lambda **options: gpu.tensor([1, 2]).__dlpack__(**options)
        for words, call in {
            "exports a copy of its memory": lambda group: group.broadcast(tensor, out=copying),
            "pass contiguous arrays and out=": lambda group: group.allgather(other),
            "must be in GPU memory": lambda group: group.broadcast(tensor, out=host),
            "of the same library": lambda group: group.broadcast(tensor, out=other),
            "in host memory": lambda group: group.broadcast(host, out=other),
            "a stream means GPU memory": lambda group: group.broadcast(host, stream=0),
            "scan takes only arrays in host memory": lambda group: group.scan(tensor),
            "start_allreduce takes only": lambda group: group.start_allreduce(tensor),
            "recv needs out=": lambda group: group.recv(stream=0),
            "stream is 'fast'": lambda group: group.broadcast(tensor, stream="fast"),
        }.items():
            assert words in refusal(faro.InvalidArgument, call)
        if not ON_HARDWARE:  # PyTorch has no read-only tensors.
            fixed = gpu.tensor([1, 2])
            fixed.shadow.flags.writeable = False
            text = refusal(faro.InvalidArgument, lambda group: group.broadcast(tensor, out=fixed))
            assert "out cannot be used: it is read-only" in text

        half = gpu.bfloat16_tensor([0, 0]) if comm.rank else gpu.tensor(np.zeros(2, "f2"))
        text = refusal(faro.Mismatch, lambda group: group.allgatherv(half))
        assert " float16" in text and "bfloat16" in text
        for call in (faro.Communicator.allgather, faro.Communicator.allgatherv):
            refusal(faro.Mismatch, lambda group, call=call: call(group, (host, tensor)[comm.rank]))

    run_on_gpus(body)


def test_synchronize_tells_of_a_lost_peer():
    def body(comm):
        values = gpu.tensor([1])
        comm.allreduce(values)
        comm.synchronize()
        if comm.rank == 1:
            gpu.hold_up(30)
        comm.allreduce(values, out=values)
        comm.barrier()
        if comm.rank == 1:
            die()
        with pytest.raises(faro.PeerLost):
            comm.synchronize()

    run_on_gpus(body, "nccl", dying=[1])
