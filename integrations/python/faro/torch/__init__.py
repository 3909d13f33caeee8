"""The "faro" backend of `torch.distributed`.

PyTorch finds it by its entry point, so a program needs no import of faro::

    torch.distributed.init_process_group("faro")
"""

import os

import torch
import torch.distributed as dist

__all__ = ["register"]

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 15):
    raise ImportError(
        "faro's backend needs PyTorch 2.15 or later, where a backend can be a Python class, "
        f"but this is PyTorch {torch.__version__}"
    )


def register() -> None:
    """Makes the backend known to PyTorch. Importing this module does so too."""
    from faro.torch._backend import create

    dist.Backend.register_backend("faro", create, extended_api=True, devices=["cpu", "cuda"])
    # The flight recorder takes a stack trace in each call, which nearly doubles a small call's
    # time. faro's errors name the late ranks themselves, so it runs only if the user asks for it.
    if not (
        os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    ):
        getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("faro")


register()
