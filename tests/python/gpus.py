"""Runs a test's body on two ranks with GPUs: the doubles, or real ones if GPU_TESTS=hardware.

`gpu` is gpu_doubles or gpu_hardware. Only ranks may use it, since CUDA does not survive a fork.
"""

import os

import gpu_doubles
import gpu_hardware
import pytest
from harness import RankProcesses

ON_HARDWARE = os.environ.get("GPU_TESTS") == "hardware"
gpu = gpu_hardware if ON_HARDWARE else gpu_doubles

needs_gpus = pytest.mark.skipif(
    not ON_HARDWARE and not (gpu_doubles.DOUBLES / "libnccl.so").exists(),
    reason="the doubles need CUDA's headers",
)

# Importing PyTorch and starting CUDA take seconds, so all tests share these processes.
_ranks = RankProcesses(2, prepare=gpu.install)


def run_on_gpus(body, route="staged", **options):
    """Returns `body(comm)` of each rank. `route` is that of GPU collectives."""
    transports = "shm,nccl" if route == "nccl" else "shm"
    return _ranks.run(body, **{"deadline": 60, "transports": transports} | options)
