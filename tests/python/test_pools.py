"""Exceptions of thread ranks in thread pools. With no abort, the others would time out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import faro
import pytest


def in_executor(task, items):
    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(task, items))


def in_thread_pool(task, items):
    with ThreadPool(len(items)) as pool:
        pool.map(func=task, iterable=items, chunksize=1)


def in_asyncio(task, items):
    async def main():
        tasks = [asyncio.create_task(asyncio.to_thread(task, item)) for item in items]
        await asyncio.wait(tasks)
        await asyncio.gather(*tasks)

    asyncio.run(main())


def expect_abort(wait, heard):
    try:
        wait()
    except faro.Error as error:
        heard.append((type(error), error.peer, "KeyError: 'lost'" in str(error)))


@pytest.mark.parametrize("pool", [in_executor, in_thread_pool, in_asyncio])
def test_a_task_that_raises_before_its_first_call(pool):
    heard = []

    def task(comm):
        if comm.rank == 1:
            raise KeyError("lost")
        expect_abort(comm.barrier, heard)

    with pytest.raises(KeyError):
        pool(task, faro.for_threads(3, timeout="20s"))
    assert heard == [(faro.Aborted, 1, True)] * 2


@pytest.mark.parametrize("place", ["parent", "split", "shuffle"])
def test_the_others_hear_wherever_they_wait(place):
    comms, heard = faro.for_threads(2, timeout="20s"), []

    def task(rank):
        part, shuffle = comms[rank].split(0), faro.Shuffle(comms[rank])
        comms[rank].barrier()
        if rank == 1:
            raise KeyError("lost")
        waits = {"parent": comms[0].barrier, "split": part.barrier, "shuffle": shuffle.finish}
        expect_abort(waits[place], heard)

    with pytest.raises(KeyError):
        in_executor(task, range(2))
    assert heard == [(faro.Aborted, 1, True)]


def test_other_tasks_and_other_communicators_are_left_alone():
    comms, alone = faro.for_threads(2), faro.init()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(faro.Communicator.barrier, comms))
        assert pool.submit(lambda: 1 / 0).exception()
        assert pool.submit(lambda comm: (comm.barrier(), 1 / 0), alone).exception()
        list(pool.map(faro.Communicator.barrier, comms))
    alone.barrier()


def test_a_rank_may_handle_the_exception_of_a_task_that_helps_it():
    def rank(comm):
        comm.barrier()
        with ThreadPoolExecutor(1) as helpers:
            assert helpers.submit(lambda: comm.rank / 0).exception()
        comm.barrier()

    in_executor(rank, faro.for_threads(2, timeout="20s"))
