"""The shuffle of records in GPU memory. gpus.py says what these run on."""

import gc

import faro
import numpy as np
import pytest
from gpus import gpu, needs_gpus, run_on_gpus

pytestmark = needs_gpus


def contents(record):
    """What the current stream sees of a GpuRecord."""
    facts = record.__cuda_array_interface__
    assert (facts["shape"], facts["typestr"]) == ((len(record),), "|u1")
    assert facts["data"][0] % 256 == 0
    return gpu.download(facts["data"][0], len(record))


def payload(source, partition, size):
    return np.random.default_rng([source, partition, size]).integers(0, 256, size, "u1")


@pytest.mark.parametrize(
    "settings", [{}, {"gpu_direct": "off"}, {"device_memory_limit": "1MiB"}], ids=str
)
def test_records_are_read_in_either_memory(settings):
    sizes = [0, 1, 1000, 5_000_001]

    def body(comm):
        me, stream = comm.rank, gpu.Stream()
        with faro.Shuffle(comm, partitions=2) as shuffle:
            for partition in range(2):
                for size, make in zip(sizes, [gpu.cupy_array, gpu.tensor] * 2, strict=True):
                    with stream:
                        array = make(payload(me, partition, size))
                        shuffle.insert(partition, array, header=b"%d" % size)
                shuffle.insert(partition, b"from the host")
            shuffle.finish()

            expected = []
            for source in range(2):
                expected += [(source, b"%d" % n, payload(source, me, n).tobytes()) for n in sizes]
                expected.append((source, b"", b"from the host"))
            on_host = [(one.source, one.header, bytes(one)) for one in shuffle.read(me)]
            records = list(shuffle.read(me, stream=stream))
            statistics = shuffle.statistics()
        assert all(type(record) is faro.GpuRecord for record in records)
        with stream:
            on_gpu = [(one.source, one.header, contents(one)) for one in records]
        # pytest would take long to show the difference.
        assert [on_host == expected, on_gpu == expected] == [True, True]
        return statistics

    for statistics in run_on_gpus(body, **settings):
        if "device_memory_limit" in settings:
            assert statistics["device_spilled_bytes"] >= sizes[-1]
        else:
            assert (
                statistics["device_staged_bytes" if settings else "device_direct_bytes"]
                >= sizes[-1]
            )
            assert not settings or statistics["device_direct_bytes"] == 0


def test_any_array_is_a_record_and_a_given_stream_waits_for_the_current_one():
    def body(comm):
        values, other = np.arange(12).reshape(3, 4), gpu.Stream()
        with faro.Shuffle(comm) as shuffle:
            arrays = [
                gpu.tensor(values)[:, ::2],
                gpu.cupy_array(values)[1:],
                gpu.interfaced(values),
            ]
            shuffle.insert(1 - comm.rank, arrays[0], stream=other, header=np.array([7], "u1"))
            shuffle.insert(1 - comm.rank, arrays[1], stream=other.ptr)
            shuffle.insert(1 - comm.rank, arrays[2])
            shuffle.finish()
            assert [(one.header, contents(one)) for one in shuffle.read(comm.rank, stream=0)] == [
                (b"\7", values[:, ::2].tobytes()),
                (b"", values[1:].tobytes()),
                (b"", values.tobytes()),
            ]

    run_on_gpus(body)


def test_one_array_holds_the_records_of_many_partitions():
    def body(comm):
        partitions, offsets = [3, 0, 1, 3, 2], [1, 4, 4, 5, 9, 10]
        rows = [np.arange(22, dtype="i2").reshape(11, 2) + 100 * rank for rank in range(2)]
        for make in (gpu.cupy_array, gpu.tensor, np.array):
            with faro.Shuffle(comm, partitions=4) as shuffle:
                shuffle.insert_many(partitions, np.array(offsets), make(rows[comm.rank]))
                shuffle.insert_many([], [0], make(rows[comm.rank]))
                shuffle.finish()
                for partition in shuffle.local_partitions():
                    assert [contents(one) for one in shuffle.read(partition, stream=0)] == [
                        source[offsets[index] : offsets[index + 1]].tobytes()
                        for source in rows
                        for index in range(5)
                        if partitions[index] == partition
                    ]

    run_on_gpus(body)


def test_a_record_keeps_its_stream_alive_and_can_be_inserted_again():
    def body(comm):
        class Owner:
            ptr, dropped = gpu.Stream().ptr, False

            def __del__(self):
                Owner.dropped = True

        with faro.Shuffle(comm) as first, faro.Shuffle(comm) as second:
            first.insert(1 - comm.rank, gpu.tensor(np.full(3, comm.rank, "u1")))
            first.finish()
            (record,) = first.read(comm.rank, stream=Owner())
            gc.collect()
            assert not Owner.dropped
            second.insert(1 - comm.rank, record)
            del record
            assert Owner.dropped
            second.finish()
            assert [bytes(one) for one in second.read(comm.rank)] == [bytes([comm.rank] * 3)]

    run_on_gpus(body)


def test_errors():
    def body(comm):
        array, scalar = gpu.tensor([1, 2, 3]), gpu.tensor(1)
        with faro.Shuffle(comm) as shuffle:
            for words, call in {
                "a header means GPU memory": lambda: shuffle.insert(0, b"", header=b""),
                "a stream means GPU": lambda: shuffle.insert(0, np.zeros(1), stream=0),
                "a stream means GPU memory": lambda: shuffle.insert_many([], [0], b"", stream=0),
                "header is a str": lambda: shuffle.insert(0, array, header="text"),
                "header is in GPU memory": lambda: shuffle.insert(0, array, header=array),
                "stream is 'fast'": lambda: shuffle.read(0, stream="fast"),
                "must have 2": lambda: shuffle.insert_many([0], [0], array),
                "must be at most 3": lambda: shuffle.insert_many([0], [0, 4], array),
                "must not decrease": lambda: shuffle.insert_many([0], [2, 1], array),
                "is a scalar": lambda: shuffle.insert_many([0], [0, 1], scalar),
            }.items():
                with pytest.raises(faro.InvalidArgument, match=words):
                    call()
            shuffle.finish()
            assert not list(shuffle.read(comm.rank, stream=0))

    run_on_gpus(body)
