"""The ways to get a first communicator."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from faro import _core
from faro._arguments import integer, spill_paths
from faro._communicator import Communicator
from faro._errors import InvalidArgument, printable
from faro._pools import add_thread_rank

Allgather = Callable[[bytes], Iterable[bytes]]


def init(
    *,
    store: str | None = None,
    mpi: Any = None,
    allgather: Allgather | None = None,
    rank: int | None = None,
    size: int | None = None,
    announce: Callable[[str], object] | None = None,
    **settings: object,
) -> Communicator:
    """Joins the job that a launcher or FARO_STORE describes. Alone, a communicator of one rank.

    The innermost launcher counts. When multiprocessing's spawn or forkserver imports a rank's main
    module again, the child gets a communicator of one rank.

    Args:
        store: Joins through the store at "host:port", which rank 0 serves. On rank 0, port 0 takes
            a free port, and the other ranks pass the address that `announce` got.
        mpi: Joins with the ranks of this mpi4py communicator, which keep their numbers.
        allgather: Joins through an engine's own exchange. It is called a few times, each time with
            this rank's bytes, and returns every rank's in rank order.
        rank: This rank's number, for `store` and `allgather`.
        size: The number of ranks, for `store` and `allgather`.
        announce: Rank 0 calls this with the store's address, before it waits for the other ranks.
        settings: Overrides of variables: `timeout="30s"` stands for FARO_TIMEOUT=30s.
    """
    ways = {"store": store, "mpi": mpi, "allgather": allgather}
    given = [name for name, way in ways.items() if way is not None]
    if len(given) > 1:
        raise InvalidArgument(f"init got {' and '.join(given)}, but takes one way to join")
    if announce is not None and (store is None or not callable(announce)):
        raise InvalidArgument("init takes announce only with store, and it must be a function")
    texts = as_text(settings)
    if store is None and allgather is None:
        if rank is not None or size is not None:
            raise InvalidArgument("init takes rank and size only with store or allgather")
        if mpi is None:
            return Communicator(_core.from_environment(texts))
        allgather, rank, size = _through_mpi(mpi), mpi.Get_rank(), mpi.Get_size()
    seat = integer("rank", rank), integer("size", size, 1)
    if allgather is None:
        with _store_address(printable(store), *seat, announce) as address:
            return Communicator(_core.from_store(address, *seat, texts))
    return Communicator(_core.from_allgather(_checked(allgather), *seat, texts))


def for_threads(size: int, **settings: object) -> list[Communicator]:
    """`size` ranks in this process, one for each thread that will call. Settings are as in `init`.

    An exception that ends a rank's thread, or its task in a `ThreadPoolExecutor` or a `ThreadPool`,
    aborts the communicator, so that the other ranks do not wait. A thread or task counts as a rank
    if it has called the communicator, or has it as an argument or a local variable. A task does not
    count while another thread that has called the communicator is at work.
    """
    cores = _core.for_threads(integer("size", size, 1), as_text(settings))
    ranks = [Communicator(core) for core in cores]
    # A lone rank keeps no other waiting.
    if len(ranks) > 1:
        for comm in ranks:
            add_thread_rank(comm)
    return ranks


def as_text(settings: dict[str, object]) -> dict[str, str]:
    def text(name: str, value: object) -> object:
        if name.lower().removeprefix("faro_") == "spill_dir":
            return os.fsdecode(spill_paths(value))
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    return {
        name: printable(text(name, value)) for name, value in settings.items() if value is not None
    }


@contextlib.contextmanager
def _store_address(
    address: str, rank: int, size: int, announce: Callable[[str], object] | None
) -> Iterator[str]:
    """The address to join, with a free port in place of rank 0's port 0."""
    host, _, port = address.rpartition(":")
    if port == "0" and size > 1 and (rank != 0 or announce is None):
        raise InvalidArgument(
            f"the store at {address} needs a port other than 0, or the ranks cannot find it; for "
            "a free port, give rank 0 a function as announce, and the others the address it gets"
        )
    with contextlib.ExitStack() as stack:
        if rank == 0 and announce is not None:
            if port == "0":
                port = str(stack.enter_context(_reserved_port()))
                address = f"{host}:{port}"
            announce(f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "[::]") else address)
        yield address


@contextlib.contextmanager
def _reserved_port() -> Iterator[int]:
    """A port that is bound but not listening: the store can take it, and Linux gives it to none."""
    both = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as claim:
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if both:
            claim.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        claim.bind(("", 0))
        yield claim.getsockname()[1]


def _checked(allgather: Allgather) -> Callable[[bytes], list[bytes]]:
    if not callable(allgather):
        raise InvalidArgument(f"allgather is {allgather!r}, but must be a function")

    def exchange(mine: bytes) -> list[bytes]:
        blobs = allgather(mine)
        try:
            return [bytes(memoryview(blob)) for blob in blobs]
        except TypeError as error:
            raise InvalidArgument(f"allgather must return bytes for each rank: {error}") from error

    return exchange


# MPI may yet write to the buffers of a request that was interrupted, which the request holds.
_abandoned: list[object] = []


def _through_mpi(comm: Any) -> Allgather:
    if not hasattr(comm, "Iallgatherv"):
        raise InvalidArgument(f"mpi is {comm!r}, but must be an mpi4py communicator")
    from mpi4py import MPI

    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise InvalidArgument("MPI is not running; call faro.init between MPI.Init and Finalize")
    if comm == MPI.COMM_NULL:
        raise InvalidArgument("mpi is MPI.COMM_NULL; only a communicator's members may call")
    if comm.Is_inter():
        raise InvalidArgument("mpi is an intercommunicator; join its groups with Merge()")

    def wait(request: Any) -> None:
        # Wait() would not heed Ctrl-C.
        _abandoned.append(request)
        while not request.Test():
            time.sleep(0.0002)
        _abandoned[:] = [other for other in _abandoned if other is not request]

    def allgather(mine: bytes) -> list[bytes]:
        lengths = np.empty(comm.Get_size(), np.int64)
        wait(comm.Iallgather(np.array([len(mine)], np.int64), lengths))
        joined = np.empty(lengths.sum(), np.uint8)
        wait(comm.Iallgatherv([mine, MPI.BYTE], [joined, lengths.tolist(), MPI.BYTE]))
        return [blob.tobytes() for blob in np.split(joined, lengths.cumsum()[:-1])]

    return allgather
