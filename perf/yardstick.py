"""Times yard.c on every MPI at hand and on faro's drop-in, in turns."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/bench"
CACHE = Path.home() / ".cache/faro-yardstick"
CONDA_MPIS = {"ompi5": ["openmpi>=5", "ucx", "ucc"], "mpich": ["mpich>=4.3"]}
# The drop-in must take every call of these.
TAKEN_BY_FARO = [
    *["alltoallv", "skewed", "sparse", "allgather", "bcast", "gather", "scatter", "barrier"],
    *["allreduce", "reduce", "reduce_scatter"],
]
PATTERNS = [*TAKEN_BY_FARO, "ialltoallv"]
CALL, LOOP = 0, 1
YARD = ("-O3", "-march=native", "-fno-strict-aliasing", ROOT / "perf/yard.c")


class BenchmarkError(Exception):
    """A build or a run failed, or measured something other than what it claims."""


@dataclass(frozen=True)
class Setting:
    hosts: int
    ranks_on_each: int
    link_rate: str = ""
    ucx_only: bool = False


SETTINGS = {
    "one-host": Setting(1, 2),
    "crowded": Setting(1, 8),
    "thirty-two": Setting(1, 32),
    "two-hosts": Setting(2, 1),
    "two-by-four": Setting(2, 4),
    "eight-by-two": Setting(8, 2),
    "slow-link": Setting(2, 4, link_rate="1gbit"),
    "sixteen-hosts": Setting(16, 1, link_rate="1gbit"),
    "ucx": Setting(2, 1, ucx_only=True),
}


@dataclass
class Timings:
    """Microseconds, as runs[library][pass][index of the size][CALL or LOOP]."""

    sizes: list[int]
    runs: dict[str, list[list[list[float]]]]

    def time(self, library: str, size: int, kind: int = CALL) -> float:
        return median(run[self.sizes.index(size)][kind] for run in self.runs[library])

    def speedups(self, kind: int = CALL) -> list[float]:
        """Over the fastest MPI at each size."""
        mpis = [library for library in self.runs if library != "faro"]
        return [
            min(self.time(mpi, size, kind) for mpi in mpis) / self.time("faro", size, kind)
            for size in self.sizes
        ]

    def __str__(self) -> str:
        lines = [f"{'bytes':>10}{''.join(f'{name:>12}' for name in self.runs)}  (microseconds)"]
        for index, size in enumerate(self.sizes):
            line = f"{size:>10}" + "".join(f"{self.time(name, size):12.2f}" for name in self.runs)
            if "faro" in self.runs:
                line += f"  {self.speedups()[index]:5.2f}x {self.speedups(LOOP)[index]:5.2f}x"
            lines.append(line)
        return "\n".join(lines)


def positive(text: str) -> int:
    """For argparse."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(f"cannot run {command[0]}: {error}") from error


def install_faro() -> Path:
    tree, prefix = WORK / "tree", WORK / "prefix"
    if not (tree / "build.ninja").exists():
        options = [f"--prefix={prefix}", "-Dmpi=enabled", "-Dtests=disabled"]
        run("meson", "setup", *options, tree, ROOT)
    run("meson", "install", "--quiet", "-C", tree)
    return prefix


def build(program: str = "yard", arguments: Sequence[str | Path] = YARD) -> list[str]:
    """Compiles for Debian's Open MPI and for conda-forge's MPIs. Returns which there are."""
    WORK.mkdir(parents=True, exist_ok=True)
    run("/usr/bin/mpicc.openmpi", *arguments, "-o", WORK / f"{program}-ompi4")
    mpis = ["ompi4"]
    for name, packages in CONDA_MPIS.items():
        prefix = CACHE / name
        if not (prefix / "include/mpi.h").exists():
            if not shutil.which("micromamba"):
                print(f"micromamba is missing, so {name} is not compared", file=sys.stderr)
                continue
            run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
        link = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
        run("gcc", *arguments, "-o", WORK / f"{program}-{name}", *link)
        mpis.append(name)
    return mpis


def launch_lines(
    setting: Setting, mpis: Sequence[str], faro: Path | None, program: str = "yard"
) -> dict[str, str]:
    """A shell command for each library that suits the setting."""
    ranks = setting.hosts * setting.ranks_on_each
    crowded = ranks > len(os.sched_getaffinity(0))
    cache, stem = shlex.quote(str(CACHE)), shlex.quote(str(WORK / program))

    place = f"-np {ranks} -x YARD_ALLOC -x YARD_GATE"
    if crowded:
        place += " --oversubscribe --mca mpi_yield_when_idle 1"
    if crowded or setting.hosts > 1:
        place += f" --bind-to none -x YARD_PIN={int(not crowded)}"
    ompi4, ompi5 = f"/usr/bin/mpirun.openmpi {place}", f"{cache}/ompi5/bin/mpirun {place}"
    tcp = ""
    if setting.hosts > 1:
        tcp = ",tcp"
        names = ",".join(f"host{k + 1}:{setting.ranks_on_each}" for k in range(setting.hosts))
        ompi4 += f" -H {names} --mca plm_rsh_agent $ON_HOST"
        ompi5 += f" -H {names} --prtemca plm_ssh_agent $ON_HOST"
    ob1 = f"--mca pml ob1 --mca btl self,vader{tcp}"
    ucx = f"-x UCX_TLS=self,sm{tcp} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"

    lines = {}
    if setting.ucx_only:
        lines["ompi4+ucx"] = f"{ompi4} {ucx} {stem}-ompi4"
    else:
        lines["ompi4"] = f"{ompi4} {ob1} {stem}-ompi4"
    if "ompi5" in mpis:
        lines["ompi5+ucx"] = f"{ompi5} {ucx} {stem}-ompi5"
    if "ompi5" in mpis and not setting.ucx_only:
        lines["ompi5"] = f"{ompi5} --mca pml ob1 --mca btl self,sm{tcp} {stem}-ompi5"
    # UCC and MPICH spin without yielding, and take minutes on shared cores.
    if "ompi5" in mpis and not setting.ucx_only and not crowded:
        ucc = "--mca coll_ucc_enable 1 --mca coll_ucc_priority 100"
        lines["ucc"] = f"{ompi5} {ucx} {ucc} {stem}-ompi5"
    if "mpich" in mpis and setting.hosts == 1 and not crowded:
        mpiexec = f"{cache}/mpich/bin/mpiexec -bind-to core -np {ranks}"
        lines["mpich"] = f"env UCX_TLS=self,sm {mpiexec} {stem}-mpich"
    if faro:
        library = shlex.quote(str(faro.resolve() / "lib/libfaro-mpi.so"))
        preload = f"-x LD_PRELOAD={library} -x FARO_LOG"
        if setting.ucx_only:
            preload += " -x FARO_TRANSPORTS=ucx"
        lines["faro"] = f"{ompi4} {ob1} {preload} {stem}-ompi4"
    return lines


def measure(
    setting: Setting,
    lines: dict[str, str],
    pattern: str,
    sizes: Sequence[int],
    *,
    passes: int,
    shared_buffers: bool,
) -> Timings:
    gate = tempfile.NamedTemporaryFile(prefix="yard-gate-")  # noqa: SIM115 (deleted on return)
    environment = os.environ | {
        "YARD_GATE": gate.name,
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "YARD_ALLOC": "mpi" if shared_buffers else "malloc",
        "RATE": setting.link_rate,
    }
    hosts = [str(ROOT / "tests/support/testhosts"), str(setting.hosts)] if setting.hosts > 1 else []

    def launch(name: str, wanted: Sequence[int], log: str) -> tuple[list[list[float]], str]:
        arguments = shlex.join([pattern, *map(str, wanted)])
        done = subprocess.run(
            [*hosts, "bash", "-c", f"timeout 120 {lines[name]} {arguments}"],
            env=environment | {"FARO_LOG": log},
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )
        rows = [row.split()[1:] for row in done.stdout.splitlines() if row[:1].isdigit()]
        if done.returncode or len(rows) != len(wanted):
            tail = done.stderr[-2000:]
            raise BenchmarkError(f"{tail}\n{name} failed with status {done.returncode}")
        return [[float(field) for field in row] for row in rows], done.stderr

    # Counting and timing calls for the log takes time, so this run is not among the timed ones.
    if "faro" in lines and pattern in TAKEN_BY_FARO:
        _, log = launch("faro", [min(sizes)], "info")
        if not re.search(r"took [1-9]\d* .* left 0 to MPI", log):
            raise BenchmarkError(f"{log[-2000:]}\nfaro did not take every call")
    timings = Timings(list(sizes), {name: [] for name in lines})
    for _ in range(passes):
        for name in lines:
            timings.runs[name].append(launch(name, sizes, "warn")[0])
    return timings
