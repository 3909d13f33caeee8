"""Finding the NCCL that pip installed, which is not on the library path."""

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path

_SONAME = "libnccl.so.2"


@functools.cache
def load_nccl() -> None:
    """Loads pip's NCCL, unless the process has one. Otherwise the library looks for the system's.

    A process has only one library of that name. pip's comes first because PyTorch, if it is
    imported later, needs the version that was installed with it.
    """
    with contextlib.suppress(OSError):
        ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
        return
    for folder in sys.path:
        # Both nvidia-nccl-cu12 and nvidia-nccl-cu13 put it there.
        with contextlib.suppress(OSError, TypeError):
            ctypes.CDLL(str(Path(folder, "nvidia/nccl/lib", _SONAME).absolute()))
            return
