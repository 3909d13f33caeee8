"""faro.run. Its functions are nested, so that ranks need not import this module."""

import os
import signal
import subprocess
import sys
import threading
import time

import faro
import psutil
import pytest
from harness import DEADLINE, python, run_command, started


def assert_ended(pid):
    """The process is not our child, so its zombie may stay."""
    deadline = time.monotonic() + DEADLINE
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass


@pytest.fixture(autouse=True)
def leaves_no_process():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def test_a_script_needs_no_guard(tmp_path):
    (tmp_path / "helper.py").write_text("STEP = 10\n")
    (tmp_path / "script.py").write_text(
        """
import dataclasses, faro, helper

@dataclasses.dataclass
class Total:
    value: int

def work(comm, scale):
    assert "tcp" in comm.describe()
    totals = comm.allgather_object(Total(scale(comm.rank)))
    return Total(sum(total.value for total in totals) + comm.rank)

totals = faro.run(work, 2, lambda rank: helper.STEP * rank, transports="tcp")
print(totals == [Total(10), Total(11)])
"""
    )
    done = run_command([sys.executable, tmp_path / "script.py"])
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


def test_the_exception_that_caused_the_others_is_raised(tmp_path):
    def work(comm, path):
        if comm.rank == 2:
            path.write_text(str(subprocess.Popen(["sleep", "1000"]).pid))
        comm.barrier()
        if comm.rank == 1:
            comm.abort("it begins")
            time.sleep(0.2)
            raise KeyError("lost")
        time.sleep(1000) if comm.rank == 2 else comm.barrier()

    with pytest.raises(KeyError, match="lost") as caught:
        faro.run(work, 3, tmp_path / "pid", spill_dir=[tmp_path])
    cause = caught.value.__cause__
    assert cause.peer == 1
    assert str(cause).startswith("rank 1 raised KeyError") and "in work" in str(cause)
    assert_ended(int((tmp_path / "pid").read_text()))


def test_the_traceback_has_the_lines_of_a_notebook_cell():
    program = """
        import faro, linecache
        # As IPython keeps a cell.
        name, cell = "/no/such/cell.py", "def work(comm):\\n    return 1 // comm.rank\\n"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        exec(compile(cell, name, "exec"))
        try:
            faro.run(work, 2)
        except ZeroDivisionError as error:
            print(error.__cause__)
    """
    assert run_command(python(program)).stdout.splitlines()[2:5] == [
        "Traceback (most recent call last):",
        '  File "/no/such/cell.py", line 2, in work',
        "    return 1 // comm.rank",
    ]


def test_the_lines_of_ranks_do_not_mix(monkeypatch, capfd):
    def work(comm):
        print("rank", end=" ")
        comm.barrier()
        print(comm.rank)

    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    faro.run(work, 2)
    assert sorted(capfd.readouterr().out.splitlines()) == ["rank 0", "rank 1"]


def test_a_death_is_named_though_a_child_holds_the_socket():
    def work(comm):
        if comm.rank == 1:
            if os.fork() == 0:
                time.sleep(1000)
            os.kill(os.getpid(), signal.SIGKILL)
        comm.barrier()

    with pytest.raises(faro.PeerLost, match="rank 1 was killed by signal 9") as caught:
        faro.run(work, 2)
    assert caught.value.peer == 1


@pytest.mark.parametrize(
    ("work", "kind", "words"),
    [
        (lambda comm: sys.exit(0), faro.Aborted, "rank 0 raised SystemExit"),
        (lambda comm: os._exit(3), faro.PeerLost, "rank 0 exited with status 3"),
        (lambda comm: threading.Lock(), faro.InvalidArgument, "result cannot be pickled"),
        (lambda comm: {}[threading.Lock()], faro.Aborted, "rank 0 raised KeyError"),
    ],
)
def test_other_ways_to_fail(work, kind, words):
    with pytest.raises(kind, match=words):
        faro.run(work, 1)


def test_bad_arguments():
    for words, arguments in {
        "function is 4": (4, print),
        "size is 0": (print, 0),
        "arguments cannot be pickled": (print, 2, threading.Lock()),
    }.items():
        with pytest.raises(faro.InvalidArgument, match=words):
            faro.run(*arguments)


def test_ctrl_c_ends_the_ranks(ctrl_c, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        ctrl_c((tmp_path / "up").exists)
        faro.run(lambda comm, path: (path.touch(), time.sleep(1000)), 2, tmp_path / "up")


def test_ranks_end_with_a_killed_caller():
    source = "import faro, os, time; faro.run(lambda _: (print(os.getpid()), time.sleep(1000)), 1)"
    with started(python(source)) as caller:
        rank = int(caller.stdout.readline())
        caller.kill()
        assert_ended(rank)
