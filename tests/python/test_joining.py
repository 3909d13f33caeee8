"""The ways to get a communicator."""

import os
import re
import shutil
import socket
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import faro
import pytest
from harness import ROOT, faro_run, free_address, python, run_command

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")

GATHER_RANKS = """
    import faro
    comm = faro.init()
    assert comm.allgather(comm.rank).tolist() == [0, 1]
    print("joined")
"""


def assert_both_joined(command):
    done = run_command(command)
    assert (done.returncode, done.stdout.count("joined")) == (0, 2), done.stderr


def test_alone():
    with faro.init() as comm:
        assert (comm.rank, comm.size) == (0, 1)


def test_under_faro_run():
    assert_both_joined([*faro_run(2), *python(GATHER_RANKS)])


@needs_mpi
def test_under_mpirun_without_mpi4py():
    assert_both_joined([*MPIRUN, "-np", "2", *python(GATHER_RANKS)])


@needs_mpi
def test_with_any_mpi4py_communicator():
    program = """
        from mpi4py import MPI
        import faro

        def refusal(comm):
            try:
                faro.init(mpi=comm)
            except faro.InvalidArgument as error:
                return str(error)

        world = MPI.COMM_WORLD
        part = world.Split(world.rank % 2, -world.rank)
        for mpi in (world, part, MPI.COMM_SELF, world.Create_cart([3])):
            comm = faro.init(mpi=mpi, timeout="100s")
            assert (comm.rank, comm.size) == (mpi.rank, mpi.size)
            assert comm.allgather(world.rank).tolist() == mpi.allgather(world.rank)
        assert faro.init().size == 3
        assert "COMM_NULL" in refusal(MPI.COMM_NULL)
        assert "Merge" in refusal(part.Create_intercomm(0, world, 2 if world.rank % 2 else 1))
        MPI.Finalize()
        assert "not running" in refusal(world)
        if comm.allreduce(1) == 3 and comm.rank:
            print("joined")
    """
    assert_both_joined([*MPIRUN, "-np", "3", *python(program)])


@needs_mpi
@pytest.mark.skipif(os.geteuid() != 0, reason="test hosts need root")
def test_between_hosts_after_mpi4py():
    hosts = [ROOT / "tests/support/testhosts", "2"]
    if run_command([*hosts, "true"]).returncode != 0:
        pytest.skip("test hosts need network namespaces")
    launch = 'exec "$@" --mca plm_rsh_agent "$ON_HOST" -H host1,host2 -x PYTHONPATH'
    executable, flag, source = python("    import mpi4py.MPI" + GATHER_RANKS)
    source += "assert 'tcp' in comm.describe()"
    script = f'{launch} "$PROGRAM" {flag} "$SOURCE"'
    variables = ["env", f"PROGRAM={executable}", f"SOURCE={source}"]
    assert_both_joined([*variables, *hosts, "bash", "-c", script, "-", *MPIRUN])


STARTS_CHILDREN = """
import multiprocessing, subprocess, sys
import faro

comm = faro.init()

def report(start):
    print(f"{start} child of size {comm.size}\\n", end="", flush=True)

def join_again():
    try:
        faro.init()
    except faro.InvalidArgument as error:
        assert "has joined as that rank" in str(error)
    else:
        raise AssertionError("the child has joined")

if __name__ == "__main__":
    for start in ("spawn", "forkserver") if comm.rank == 0 else ("fork",):
        work = {"target": join_again} if start == "fork" else {"target": report, "args": [start]}
        child = multiprocessing.get_context(start).Process(**work)
        child.start()
        child.join()
        assert child.exitcode == 0
    if comm.rank == 1:
        child = subprocess.run([sys.executable, __file__], close_fds=False, stderr=subprocess.PIPE)
        assert b"has joined as that rank" in child.stderr, child.stderr
    assert faro.init().allreduce(1) == comm.allreduce(1) == 2
"""


def stand_in(launcher):
    return [sys.executable, ROOT / "tests/bootstrap/fake_launchers.py", launcher, "2"]


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(faro_run(2), id="faro run"),
        pytest.param([*MPIRUN, "-np", "2"], id="mpirun", marks=needs_mpi),
        pytest.param(stand_in("pmi"), id="PMI"),
    ],
)
def test_children_of_a_rank_run_alone_or_fail_at_once(launcher, tmp_path):
    (tmp_path / "main.py").write_text(STARTS_CHILDREN)
    done = run_command([*launcher, sys.executable, tmp_path / "main.py"])
    assert done.returncode == 0, done.stderr
    starts = ("forkserver", "spawn")
    assert sorted(done.stdout.splitlines()) == [f"{start} child of size 1" for start in starts]
    assert "this process runs alone" in done.stderr


STARTS_CHILDREN_BEFORE_JOINING = """
import multiprocessing
import faro

def try_to_join():
    try:
        faro.init()
    except faro.InvalidArgument as error:
        assert "cannot tell which process is the rank" in str(error)
    else:
        raise AssertionError("the child has taken the rank")

if __name__ == "__main__":
    for start in ("spawn", "forkserver"):
        child = multiprocessing.get_context(start).Process(target=try_to_join)
        child.start()
        child.join()
        assert child.exitcode == 0
    assert faro.init().size == 2
    print("joined")
"""


def test_a_multiprocessing_child_cannot_take_the_rank_before_its_parent_joins(tmp_path):
    (tmp_path / "main.py").write_text(STARTS_CHILDREN_BEFORE_JOINING)
    assert_both_joined([*faro_run(2), sys.executable, tmp_path / "main.py"])


@pytest.mark.parametrize("before", ["pass", "faro.init().close()"])
def test_a_wrapper_that_uses_faro_starts_the_rank(before):
    wrapper = f"""
        import subprocess, sys
        import faro
        {before}
        subprocess.run(sys.argv[1:], check=True)
    """
    rank = "import faro; assert faro.init().allreduce(1) == 2; print('joined')"
    assert_both_joined([*faro_run(2), *python(wrapper), *python(rank)])


def test_variables_that_the_program_sets_are_the_innermost():
    program = """
        import os, sys
        import faro
        size = 1 + int(os.environ["SLURM_STEP_NUM_TASKS"])
        os.environ.update(WORLD_SIZE=str(size), MASTER_ADDR="localhost", MASTER_PORT=sys.argv[1])
        rank = int(os.environ["SLURM_PROCID"])
        child = os.fork() if rank == 1 else None
        os.environ["RANK"] = str(2 if child == 0 else rank)
        assert faro.init().allreduce(1) == 3
        if child:
            assert os.waitpid(child, 0)[1] == 0
        if child != 0:
            print("joined")
    """
    with free_address() as address:
        assert_both_joined([*stand_in("srun"), *python(program), address.rpartition(":")[2]])


def test_through_a_store():
    with free_address() as store, ThreadPoolExecutor(2) as pool:

        def join(rank):
            with faro.init(store=store, rank=rank, size=2, transports=["tcp"]) as comm:
                return comm.allreduce(rank + 1), "tcp" in comm.describe()

        assert list(pool.map(join, range(2))) == [(3, True)] * 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]", "0.0.0.0"])
def test_through_a_store_on_a_free_port(host):
    if host == "[::1]" and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    address = Future()

    def join(rank):
        store = address.result(10) if rank else f"{host}:0"
        if host == "0.0.0.0" and rank:
            # This host's name may not resolve.
            assert store.startswith(socket.gethostname() + ":")
            store = "127.0.0.1:" + store.rpartition(":")[2]
        token = "a token for this test"
        with faro.init(
            store=store, rank=rank, size=3, announce=address.set_result, token=token
        ) as comm:
            return comm.allreduce(rank)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(join, range(3))) == [3, 3, 3]


def test_an_exception_in_the_allgather_comes_out():
    with pytest.raises(ZeroDivisionError):
        faro.init(allgather=lambda mine: 1 / 0, rank=0, size=2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"store": "127.0.0.1:1", "mpi": 1}, "store and mpi"),
        ({"store": "127.0.0.1:1", "size": 2}, "rank is None"),
        ({"store": "127.0.0.1:1", "rank": 2, "size": 2}, "rank 2 of 2"),
        ({"store": "127.0.0.1:0", "rank": 0, "size": 2}, "a function as announce"),
        ({"store": "127.0.0.1:0", "rank": 1, "size": 2, "announce": print}, "port other than 0"),
        ({"store": "127.0.0.1:0", "rank": 0, "size": 2, "announce": 1}, "must be a function"),
        ({"announce": print}, "announce only with store"),
        ({"rank": 0}, "only with store or allgather"),
        ({"mpi": True}, "an mpi4py communicator"),
        ({"allgather": 1, "rank": 0, "size": 1}, "must be a function"),
        ({"allgather": lambda mine: ["text"], "rank": 0, "size": 2}, "must return bytes"),
        ({"allgather": lambda mine: [mine], "rank": 0, "size": 2}, "returned 1 blobs"),
        ({"timeuot": 1}, 'did you mean "timeout"'),
        ({"timeout": "soon"}, "FARO_TIMEOUT"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(faro.InvalidArgument, match=re.escape(words)):
        faro.init(**arguments)
