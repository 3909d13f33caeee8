"""Copies the README's figures from the tables of docs/performance.md. It measures nothing.

Each part of ./dev bench calls it. After an edit of those tables by hand: python3 perf/readme.py
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PERFORMANCE = ROOT / "docs/performance.md"


def split(page: str, name: str) -> tuple[str, str, str]:
    """The text before, between and after the marks of that name."""
    begin, end = f"<!-- {name}: begin -->", f"<!-- {name}: end -->"
    before, _, rest = page.partition(begin)
    between, found, after = rest.partition(end)
    if not found:
        raise LookupError(f"the lines {begin} and {end} are missing")
    return before + begin, between, end + after


def replace(page: str, name: str, text: str) -> str:
    before, _, after = split(page, name)
    return f"{before}\n\n{text}\n\n{after}"


class Table:
    """One of the measured tables."""

    def __init__(self, performance: str, name: str) -> None:
        self._text = split(performance, name)[1]
        lines = [line for line in self._text.splitlines() if line.startswith("|")]
        self.rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]

    def figure(self, start: str, column: int) -> float | None:
        """A number from the first row that starts so, with " | " between its cells."""
        row = next((row for row in self.rows if " | ".join(row).startswith(start)), None)
        number = row and re.search(r"[\d.]+", row[column])
        return float(number[0]) if number else None

    def gain(self, start: str, column: int = -1) -> str:
        return times(self.figure(start, column))

    @property
    def machine(self) -> str:
        name, cores = re.findall(r"Machine: (.*?), (\d+) cores", self._text)[0]
        return f"{cores} cores of " + re.sub(r"\(R\)| Processor| @.*", "", name)


def times(gain: float | None) -> str:
    if gain is None:
        return "not measured"
    return f"{gain:.{2 if gain < 2 else 1 if gain < 10 else 0}f}×"


def headlines(performance: str) -> str:
    mpi, torch, dask, tpch = (
        Table(performance, name) for name in ("applications", "torch", "dask-queries", "tpch")
    )
    queries = [float(row[1]) / float(row[2]) for row in tpch.rows]
    machines = " or ".join(sorted({table.machine for table in (mpi, torch, dask, tpch)}))
    return f"""\
| You run | The one line | Times as fast |
|---|---|---|
| [An MPI program](docs/mpi.md) | `LD_PRELOAD=libfaro-mpi.so` | Quantum ESPRESSO against Open MPI: \
**{mpi.gain("Quantum ESPRESSO | 1 ×")}** on one host, **{mpi.gain("Quantum ESPRESSO | 2 ×")}** on \
two. mpi4py-fft: {mpi.gain("mpi4py-fft | 1 ×")} and {mpi.gain("mpi4py-fft | 2 ×")} |
| [PyTorch on CPUs](docs/pytorch.md) | `init_process_group("faro")` | A tensor-parallel token \
against Gloo: **{torch.gain("A token", 1)}** on one host, **{torch.gain("A token", 2)}** on two. \
A DDP step: {torch.gain("A DDP", 1)} and {torch.gain("A DDP", 2)} |
| [Dask DataFrame](docs/dask.md) | `faro.dask.enable()` | Merges, sorts and shuffles against P2P: \
**{dask.gain("Geometric mean")}**. TPC-H queries: {min(queries):.1f}× to {max(queries):.1f}× |

Measured on {machines}, with network namespaces as hosts."""


# For each row of the README: the setting and the first size of its rows in the measured table.
COLLECTIVES = {
    "2 ranks, 8 B to 16 KiB": ("1 × 2", "8 B"),
    "2 ranks, 256 KiB to 64 MiB": ("1 × 2", "256 KiB"),
    "8 ranks, 8 B to 16 KiB (allreduce to 4 MiB)": ("1 × 8", "8 B"),
    "2 hosts with 4 ranks each, 8 B and 1 KiB (allreduce to 4 MiB)": ("2 × 4", "8 B"),
}
PATTERNS = ("alltoallv", "allgather", "allreduce")


def speed(performance: str) -> str:
    calls, tables = Table(performance, "bench"), Table(performance, "tables")
    rows = "\n".join(
        f"| {title} | "
        + " | ".join(calls.gain(f"{setting} | {pattern} | {size}:", -2) for pattern in PATTERNS)
        + " |"
        for title, (setting, size) in COLLECTIVES.items()
    )
    return f"""\
On {tables.machine}, 2 ranks hash-shuffle a 1 GiB Arrow table in \
{tables.figure("faro |", 2):.2f} s, or {tables.figure("faro |", 3):.2f} s the first time.
Warm, that is {tables.gain("mpi4py")} as fast as hand-written mpi4py, \
{tables.gain("dask")} as fast as Dask, and {tables.gain("spark")} as fast as Spark.

Single collectives of an MPI program on the drop-in, against the fastest MPI at each size. These are
geometric means, on {calls.machine}.

| Ranks, and bytes per peer | {" | ".join(PATTERNS)} |
|---|--:|--:|--:|
{rows}"""


def refreshed(readme: str, performance: str) -> str:
    readme = replace(readme, "headlines", headlines(performance))
    return replace(readme, "speed", speed(performance))


def refresh() -> None:
    README.write_text(refreshed(README.read_text(), PERFORMANCE.read_text()))
    print(f"wrote {README}")


if __name__ == "__main__":
    refresh()
