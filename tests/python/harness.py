"""Runs a test's body on every rank of a job, with a deadline."""

import atexit
import contextlib
import multiprocessing.connection
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import cloudpickle
import faro

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(faro.__file__).parents[3]
FARO = BUILD / "tools/faro"
DEADLINE = 120

# A plain fork would copy the locks of Arrow's and Polars' threads.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["harness", "pandas", "pyarrow", "pytest"])


def _attempt(body, comm):
    try:
        with comm:
            return body(comm), None
    except BaseException as error:
        return None, error


def _conclude(outcomes):
    """Each rank's result. Raises the exception of the first rank that failed of its own accord."""
    errors = [(rank, error) for rank, (_, error) in enumerate(outcomes) if error is not None]
    if errors:
        rank, error = min(errors, key=lambda one: isinstance(one[1], faro.Aborted | faro.PeerLost))
        error.__notes__ = [*getattr(error, "__notes__", []), f"(on rank {rank})"]
        raise error
    return [result for result, _ in outcomes]


def run_threads(size, body, *, deadline=DEADLINE, **settings):
    """Returns `body(comm)` of each rank, a thread. Takes milliseconds, so suits Hypothesis."""
    comms = faro.for_threads(size, **settings)
    outcomes = [None] * size

    def run(rank):
        outcomes[rank] = _attempt(body, comms[rank])

    threads = [threading.Thread(target=run, args=[rank], daemon=True) for rank in range(size)]
    for thread in threads:
        thread.start()
    end = time.monotonic() + deadline
    for thread in threads:
        thread.join(max(0, end - time.monotonic()))
    if late := [rank for rank in range(size) if outcomes[rank] is None]:
        comms[late[0]].abort("the test's deadline passed")
        raise TimeoutError(f"ranks {late} passed the deadline")
    return _conclude(outcomes)


def _process_rank(pipe, rank, size, prepare):
    def allgather(mine):
        pipe.send(("blob", mine))
        return pipe.recv()

    if prepare is not None:
        prepare(rank)
    with contextlib.suppress(EOFError):
        while True:
            body, settings = pipe.recv()
            comm = faro.init(allgather=allgather, rank=rank, size=size, **settings)
            result, error = _attempt(cloudpickle.loads(body), comm)
            if error is not None:
                text = "".join(traceback.format_exception(error))
                error = error if isinstance(error, faro.Error) else AssertionError()
                error.__notes__ = [text]
            pipe.send(("outcome", cloudpickle.dumps((result, error))))


class RankProcesses:
    """Processes that run one job after another, and are replaced after one that went wrong."""

    def __init__(self, size, prepare=None):
        """Each new process first calls `prepare(rank)`."""
        self._size, self._prepare, self._pipes, self._processes = size, prepare, [], []

    def run(self, body, *, deadline=DEADLINE, dying=(), **settings):
        """Returns `body(comm)` of each rank; None for the `dying` ones, which must die."""
        # A rank need not import the test's module, and all that it imports.
        if body.__module__.startswith(("test_", "hardware_")):
            cloudpickle.register_pickle_by_value(sys.modules[body.__module__])
        end = time.monotonic() + deadline
        with contextlib.ExitStack() as unless_reusable:
            unless_reusable.callback(self.close)
            if not self._processes:
                self._start()
            for pipe in self._pipes:
                pipe.send((cloudpickle.dumps(body), settings))
            results = _conclude(self._outcomes(end, dying))
            if not dying:
                unless_reusable.pop_all()
            return results

    def close(self):
        atexit.unregister(self.close)
        for process in self._processes:
            process.kill()
            process.join()
        self._pipes, self._processes = [], []

    def _start(self):
        for rank in range(self._size):
            ours, theirs = _context.Pipe()
            arguments = (theirs, rank, self._size, self._prepare)
            process = _context.Process(target=_process_rank, args=arguments)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)
        # This runs before the handler of multiprocessing, which would wait for the processes.
        atexit.register(self.close)

    def _outcomes(self, end, dying):
        size, pipes, blobs, outcomes = self._size, self._pipes, {}, {}
        while running := [pipes[rank] for rank in range(size) if rank not in outcomes]:
            ready = multiprocessing.connection.wait(running, max(0, end - time.monotonic()))
            if not ready:
                raise TimeoutError(f"ranks {list(map(pipes.index, running))} passed the deadline")
            rank = pipes.index(ready[0])
            try:
                kind, content = ready[0].recv()
            except (EOFError, ConnectionResetError):
                assert rank in dying, f"rank {rank} died"
                outcomes[rank] = None, None
                continue
            if kind == "outcome":
                outcomes[rank] = cloudpickle.loads(content)
                assert rank not in dying or outcomes[rank][1], f"rank {rank} did not die"
                continue
            blobs[rank] = content
            if len(blobs) == size:
                everyone = [blobs.pop(rank) for rank in range(size)]
                for pipe in pipes:
                    pipe.send(everyone)
        return [outcomes[rank] for rank in range(size)]


def run_processes(size, body, **options):
    """RankProcesses.run, in new processes."""
    with contextlib.closing(RankProcesses(size)) as ranks:
        return ranks.run(body, **options)


@contextlib.contextmanager
def free_address():
    """Bound but not listening, which keeps the port from others and lets a store have it."""
    with socket.socket() as claim:
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claim.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{claim.getsockname()[1]}"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def started(command, **options):
    """A command with its output piped. It and its children end with the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_command(command, *, deadline=DEADLINE, **options):
    with started(command, **options) as process:
        stdout, stderr = process.communicate(timeout=deadline)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def python(source):
    """The command that runs a program, which may be indented."""
    return [sys.executable, "-c", textwrap.dedent(source)]


def first_program(page, language="python"):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def faro_run(size, *options):
    return [FARO, "run", "-n", str(size), "--bind", "none", *options]
