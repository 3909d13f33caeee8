"""The `faro` command of a wheel, which keeps the program itself beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent.parent / ".faro_comm.mesonpy.libs" / "faro-command"
    # Python ignores these, and the ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])
