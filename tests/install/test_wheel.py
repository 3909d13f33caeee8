"""The manylinux wheel, installed in a Python that did not build it, away from the checkout.

WHEEL may name one that `./dev wheel` has built in this checkout already.
"""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import ROOT, first_program
from test_install import rebuilds, run

pytestmark = [
    rebuilds,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="the wheel needs micromamba"),
    pytest.mark.timeout(1800),
]
TOOLS = ROOT / "build-wheel/tools"
MANYLINUX = r"ld-linux-x86-64|libc|libdl|libgcc_s|libm|libpthread|librt|libz"
SHUFFLE = """
import faro, pyarrow
comm = faro.init()
rows = pyarrow.table({"k": range(200_000), "text": ["the same words"] * 200_000})
with faro.shuffle_table(comm, rows, by="k") as result:
    assert comm.allreduce(pyarrow.table(result).num_rows) == 400_000
"""
WHICH_UCX = """
import faro
faro.init(transports="ucx").barrier()
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libucp" in line})
"""


@dataclass
class Installed:
    home: Path

    def __post_init__(self):
        self.python = self.home / "venv/bin/python"
        self.faro = self.home / "venv/bin/faro"
        self.site = next(self.home.glob("venv/lib/python3.*/site-packages"))
        self.libraries = self.site / ".faro_comm.mesonpy.libs"

    def pip(self, *packages):
        run(self.python, "-m", "pip", "install", "--no-compile", "--only-binary=:all:", *packages)

    def job(self, source, ranks=2, **variables):
        command = [self.faro, "run", "-n", str(ranks), self.python, "-c", source]
        return run(*command, cwd=self.home, **variables)

    def binaries(self):
        others = [self.libraries / "faro-command", self.site / "faro/_core.abi3.so"]
        return [*self.libraries.rglob("*.so"), *others]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if "WHEEL" in os.environ:
        return Path(os.environ["WHEEL"]).resolve()
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "dev", "wheel", folder)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    channel = ["--override-channels", "--channel=conda-forge"]
    run("micromamba", "create", "--yes", *channel, "--prefix", home / "python", "python=3.14")
    run(home / "python/bin/python", "-m", "venv", home / "venv")
    result = Installed(home)
    result.pip(wheel, "pyarrow", "mpi4py")
    return result


def test_its_tags(wheel):
    assert wheel.name.endswith("-cp312-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64.whl")


def test_it_holds_every_module_and_the_notices(installed):
    modules = {file.stem for file in installed.libraries.glob("faro/*.so")}
    assert modules >= {"cuda", "line-buffering", "mpi-mpich", "mpi-openmpi", "nccl", "pmix", "ucx"}
    notices = next(installed.site.glob("faro_comm-*/licenses/third-party"))
    names = " ".join(folder.name for folder in notices.iterdir() if any(folder.iterdir()))
    for library in installed.libraries.glob("libfaro-*.so"):
        name = library.stem.removeprefix("libfaro-")
        assert name == "mpi" or name in names


def test_only_modules_need_anything_beyond_manylinux(installed):
    external = {"ucx.so": "libuc[mpst]", "pmix.so": "libpmix", "nccl.so": "libnccl"}
    for binary in installed.binaries():
        dynamic = run("readelf", "--dynamic", binary)
        for library in re.findall(r"Shared library: \[(.*?)\.so", dynamic):
            assert re.fullmatch(rf"{MANYLINUX}|libfaro.*|{external.get(binary.name)}", library)
        for path in re.findall(r"path: \[(.*)\]", dynamic):
            assert all(folder.startswith("$ORIGIN") for folder in path.split(":"))


def test_no_symbol_can_clash_with_another_librarys(installed):
    for binary in installed.binaries():
        # The first is a program, and the second is preloaded in order to be seen.
        if binary.name in ("faro-command", "line-buffering.so"):
            continue
        for symbol in run("nm", "--dynamic", "--defined-only", "-j", binary).split():
            if binary.name == "libfaro-mpi.so" and symbol.lower().startswith(("mpi", "pmpi")):
                continue
            assert re.search(r"faro|^PyInit__core$", symbol)


def test_the_manuals_program(installed):
    assert installed.job(first_program("docs/python.md"), 4).count("[0 1 2 3]") == 4


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_a_compressed_shuffle_beside_pyarrow(installed, codec):
    installed.job(SHUFFLE, FARO_TRANSPORTS="tcp", FARO_COMPRESSION=codec)


def test_errors_cross_from_the_library_to_python(installed):
    source = """
import faro
def body(comm):
    try:
        comm.allreduce([1] * (1 + comm.rank))
    except faro.Mismatch:
        return "caught"
print(faro.run(body, 2))
"""
    assert run(installed.python, "-c", source, cwd=installed.home) == "['caught', 'caught']\n"


def test_hwloc_reads_xml_in_any_encoding(installed, tmp_path):
    xml = run(TOOLS / "bin/lstopo", "--input", "pack:2 core:3 pu:1", "--of", "xml")
    (file := tmp_path / "machine.xml").write_text(xml.replace("UTF-8", "KOI8-R"))
    table = run(installed.faro, "topology", "--xml", file).partition("\n\n")[0]
    assert [row.split()[1] for row in table.splitlines()[1:]] == list("012345")


def test_it_runs_on_glibc_2_17(wheel, tmp_path):
    only_old = ["--platform=manylinux2014_x86_64", "--only-binary=:all:"]
    run(TOOLS / "bin/pip", "install", "--no-compile", *only_old, "--target", tmp_path, wheel)
    glibc = TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
    python = shutil.copy(TOOLS / "bin/python", tmp_path)
    command = tmp_path / ".faro_comm.mesonpy.libs/faro-command"
    for program in (python, command):
        run(TOOLS / "bin/patchelf", "--set-interpreter", glibc / "ld-linux-x86-64.so.2", program)
    source = "import os, faro; print(os.confstr('CS_GNU_LIBC_VERSION'), faro.init().allreduce(1))"
    old = {"LD_LIBRARY_PATH": f"{glibc}:{TOOLS}/lib", "PYTHONHOME": TOOLS}
    output = run(command, "run", "-n", "2", python, "-c", source, cwd=tmp_path, **old)
    assert output == 2 * "glibc 2.17 2\n"


@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_the_drop_in_under_the_systems_mpi(installed, family, tmp_path):
    if not shutil.which(f"mpicc.{family}"):
        pytest.skip("needs Debian's packages of both MPIs")
    (tmp_path / "job.c").write_text("""#include <mpi.h>
        int main(void) {
            int sum = 1;
            MPI_Init(0, 0);
            MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            return MPI_Finalize() || sum != 2;
        }""")
    run(f"mpicc.{family}", "job.c", cwd=tmp_path)
    check_drop_in(installed, f"mpiexec.{family}", tmp_path / "a.out")


@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_the_drop_in_under_pips_mpi(installed, family, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", "--only-binary=:all:", "mpi4py", family)
    source = "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"
    check_drop_in(installed, tmp_path / "bin/mpiexec", tmp_path / "bin/python", "-c", source)


def mpiexec(launcher, *command):
    """Both streams of two ranks."""
    anywhere = {
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    return run("sh", "-c", '"$@" 2>&1', "sh", launcher, "-n", "2", *command, cwd="/", **anywhere)


def check_drop_in(installed, launcher, *command):
    preload = "LD_PRELOAD=" + run(installed.faro, "drop-in").strip()
    output = mpiexec(launcher, "env", "FARO_LOG=info", preload, *command)
    assert output.count("faro took 1 collective calls") == 2, output


def test_the_pmix_module_works_with_the_systems_pmix(installed):
    if not shutil.which("mpiexec.openmpi"):
        pytest.skip("needs Debian's Open MPI")
    source = "import faro; print(faro.init().size, 'pmix.so' in open('/proc/self/maps').read())"
    # Ranks that are all on one host would do without it.
    command = ["env", "OMPI_COMM_WORLD_LOCAL_SIZE=1", installed.python, "-c", source]
    assert mpiexec("mpiexec.openmpi", *command) == 2 * "2 True\n"


def test_the_systems_ucx_comes_before_pips(installed, tmp_path):
    installed.pip("libucx-cu12")
    if "libucp.so.0" in run("/sbin/ldconfig", "-p"):
        assert str(installed.site) not in installed.job(WHICH_UCX)
    # This stands for a host that has none.
    (tmp_path / "libucp.so.0").touch()
    assert installed.job(WHICH_UCX, LD_LIBRARY_PATH=tmp_path).count(str(installed.site)) == 2


def test_the_gpu_modules_load_with_pips_nccl(installed):
    installed.pip("nvidia-nccl-cu12")
    source = f"""
import ctypes
for name in ("cuda", "nccl", "libfaro-kernels"):
    ctypes.CDLL(f"{installed.libraries}/faro/{{name}}.so")
print(open("/proc/self/maps").read())
"""
    assert f"{installed.site}/nvidia/nccl/lib/libnccl.so.2" in run(installed.python, "-c", source)
