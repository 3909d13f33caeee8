"""Finding the NCCL that pip installed, on the doubles."""

import os
import shutil

import pytest
from gpu_doubles import DOUBLES
from gpus import needs_gpus
from harness import faro_run, python, run_command

pytestmark = needs_gpus

PROGRAM = """
    import faro, gpu_doubles as gpu
    def nccls():
        return {line.split()[-1] for line in open("/proc/self/maps") if "/libnccl.so" in line}
    with faro.init() as comm:
        gpu.install(comm.rank, nccl=PRELOADED)
        before = nccls()
        with faro.Shuffle(comm) as shuffle:
            shuffle.insert(0, gpu.tensor([1]))
            shuffle.finish()
        comm.recv(0, out=gpu.tensor([0])) if comm.rank else comm.send(gpu.tensor([1]), 1)
        assert comm.allreduce(1) == 2 and nccls() == before
        assert comm.allreduce(gpu.tensor([1])).tolist() == [2]
        comm.synchronize()
        print(comm.statistics()["nccl_calls"], *nccls())
"""


@pytest.mark.parametrize("preloaded", [False, True])
def test_pips_nccl_is_loaded_by_the_first_gpu_collective_unless_there_is_one(tmp_path, preloaded):
    double = (DOUBLES / "libnccl.so").resolve()
    of_pip = tmp_path / "nvidia/nccl/lib/libnccl.so.2"
    of_pip.parent.mkdir(parents=True)
    shutil.copy(double, of_pip)
    done = run_command(
        [*faro_run(2), *python(PROGRAM.replace("PRELOADED", str(preloaded)))],
        env=os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path}"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [f"1 {double if preloaded else of_pip}"] * 2
