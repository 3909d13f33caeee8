"""Running a function on several ranks, each a new process of this host.

The caller has one socket to each rank. It carries the function, the allgathers of start-up, and
the rank's result or exception.
"""

import contextlib
import linecache
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from faro._arguments import integer
from faro._errors import Aborted, Error, InvalidArgument, PeerLost, summary
from faro._join import as_text, init
from faro._objects import by_value

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_R = TypeVar("_R")

# How long to wait for the rank that caused another's error, and for finished ranks to exit.
_GRACE_SECONDS = 5.0
# How often to look for a dead rank whose own children keep its socket open.
_POLL_SECONDS = 0.1
_PR_SET_PDEATHSIG = 1

_RANK_PROGRAM = (
    "import sys; socket, caller, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from faro._run import serve; serve(int(socket), int(caller))"
)


def run(function: Callable[..., _R], size: int, *args: object, **settings: object) -> list[_R]:
    """Calls `function(comm, *args)` in `size` new processes, and returns their results by rank.

    The function, its arguments and its results are pickled. Lambdas and the functions of a script
    or a notebook work, and the script is not run again. Settings are as in `init`.

    If a rank raises an exception, so does this call. Its `__cause__` is an `Aborted` with the rank
    as `peer` and the rank's traceback. A rank's death is `PeerLost`. No process outlives the call.
    """
    if not callable(function):
        raise InvalidArgument(f"function is {function!r}, but must be a function")
    size = integer("size", size, 1)
    settings = {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in settings.items()
    }
    as_text(settings)  # Refuses a bad setting before any process starts.
    work = by_value("the function or one of its arguments", (function, args))
    # The source that has no file, as in a notebook, for the ranks' tracebacks.
    cells = {name: entry for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)}
    ranks: list[_Rank] = []
    try:
        for number in range(size):
            ranks.append(_Rank(number))
        for rank in ranks:
            rank.tell((rank.number, size, settings, work, cells))
        results = _collect(ranks)
        deadline = time.monotonic() + _GRACE_SECONDS
        for rank in ranks:
            rank.wait(deadline)
        return results
    finally:
        for rank in ranks:
            rank.kill()
        for rank in ranks:
            rank.reap()


class _Rank:
    """The caller's handle on one rank, which leads a process group of its own."""

    def __init__(self, number: int) -> None:
        import subprocess
        from multiprocessing.connection import Pipe

        self.number = number
        self.socket, theirs = Pipe()
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), *sys.path))
            self._process = subprocess.Popen(
                [sys.executable, "-c", _RANK_PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def tell(self, message: object) -> None:
        # A dead rank is found when its socket is read.
        with contextlib.suppress(OSError):
            self.socket.send(message)

    def hear(self) -> tuple[str, Any] | None:
        """The rank's next message, if it has sent one. Raises if it has died."""
        ended = self._end() is not None
        try:
            if self.socket.poll():
                message: tuple[str, Any] = self.socket.recv()
                return message
        except (EOFError, OSError):
            self.wait(time.monotonic() + _GRACE_SECONDS)
            ended = True
        if not ended:
            return None
        error = PeerLost(f"rank {self.number} {self._end() or 'hung up'} before it returned")
        error.peer = self.number
        raise error

    def wait(self, deadline: float) -> None:
        while self._end() is None and time.monotonic() < deadline:
            time.sleep(0.002)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def reap(self) -> None:
        self._process.wait()
        self.socket.close()

    def _end(self) -> str | None:
        """How the process ended. It is not reaped, so that its number stays its own for `kill`."""
        try:
            end = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            # The caller ignores SIGCHLD.
            return "ended"
        if end is None:
            return None
        if end.si_code == os.CLD_EXITED:
            return f"exited with status {end.si_status}"
        return f"was killed by signal {end.si_status} ({signal.strsignal(end.si_status)})"


def _collect(ranks: list[_Rank]) -> list[Any]:
    """Serves start-up, and returns the results. Raises the error that caused any others."""
    from multiprocessing.connection import wait

    running, blobs, results = list(ranks), {}, {}
    consequence, deadline = None, float("inf")
    while running and time.monotonic() < deadline:
        wait([rank.socket for rank in running], _POLL_SECONDS)
        for rank in list(running):
            match rank.hear():
                case ("blob", blob):
                    blobs[rank.number] = blob
                case ("result", result):
                    results[rank.number] = result
                    running.remove(rank)
                case ("error", report):
                    error = _rebuild(rank.number, *report)
                    if not _is_consequence(error, rank.number):
                        raise error
                    consequence = consequence or error
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
                    running.remove(rank)
        if len(blobs) == len(ranks):
            everyone = [blobs.pop(rank.number) for rank in ranks]
            for rank in ranks:
                rank.tell(everyone)
    if consequence is not None:
        raise consequence
    return [pickle.loads(results[rank.number]) for rank in ranks]


def _is_consequence(error: Exception, rank: int) -> bool:
    """Whether another rank may have a better error to tell."""
    # An error with no cause stands in for the rank's own exception.
    if error.__cause__ is None or not isinstance(error, Error):
        return False
    return isinstance(error, Aborted | PeerLost) or error.peer not in (None, rank)


def _rebuild(rank: int, pickled: bytes, words: str, trace: str) -> Exception:
    """The rank's exception, or an Aborted if that cannot be raised here, as SystemExit cannot."""
    report = Aborted(f"rank {rank} raised {words}\n\n{trace.rstrip()}")
    report.peer = rank
    try:
        error = pickle.loads(pickled)
    except Exception:
        return report
    if not isinstance(error, Exception):
        return report
    error.__cause__ = report
    return error


def serve(descriptor: int, caller: int) -> None:
    """The program of a rank."""
    import ctypes
    import faulthandler
    from multiprocessing.connection import Connection

    # The rank ends with the caller, even if that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != caller:
        return
    os.set_inheritable(descriptor, False)
    if sys.stderr is not None:
        faulthandler.enable()
    if sys.stdout is not None:
        # Whole lines, also under PYTHONUNBUFFERED, so that those of the ranks do not mix.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    socket = Connection(descriptor)
    try:
        message = ("result", _work(socket))
    except BaseException as error:
        pickled = b""
        with contextlib.suppress(InvalidArgument):
            pickled = by_value("the exception", error)
        socket.send(("error", (pickled, summary(error), _format(error))))
    else:
        socket.send(message)


def _format(error: BaseException) -> str:
    """The traceback, from the caller's function on."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    return "".join(traceback.format_exception(type(error), error, trace))


def _work(socket: "Connection[Any, Any]") -> bytes:
    def allgather(mine: bytes) -> Any:
        socket.send(("blob", mine))
        return socket.recv()

    rank, size, settings, work, cells = socket.recv()
    linecache.cache.update(cells)
    function, args = pickle.loads(work)
    del work
    with init(allgather=allgather, rank=rank, size=size, **settings) as comm:
        return by_value("the function's result", function(comm, *args))
