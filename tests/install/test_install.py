"""faro as a stranger gets it: installed, moved, and built against from elsewhere.

The ways that compile all of faro again take minutes, so they run only with INSTALL_TESTS=all. All
but `pip install .` take what is committed.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, first_program, run_command

rebuilds = pytest.mark.skipif(
    os.environ.get("INSTALL_TESTS") != "all", reason="compiles faro again; set INSTALL_TESTS=all"
)
pytestmark = pytest.mark.timeout(1800)
HISTOGRAM = ROOT / "examples/histogram.c"
FEATURES = re.findall(r"'(\w+)', type: 'feature'", (ROOT / "meson_options.txt").read_text())
NO_FEATURES = [f"-D{name}=disabled" for name in FEATURES]


def run(*command, cwd=None, user=None, **variables):
    # Both lead into the build.
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    done = run_command(command, cwd=cwd, user=user, env=environment, deadline=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_with_pkg_config(prefix, compiler, source, program):
    flags = run(
        "pkg-config", "--cflags", "--libs", "faro", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{prefix}/lib"]
    run(*compiler, *strict, source, "-o", program, *shlex.split(flags))
    return program


def check_histogram(faro, program, **options):
    output = run(faro, "run", "-n", "3", program, **options)
    counts = dict(map(int, line.split()) for line in output.splitlines())
    assert sum(counts.values()) == 3_000_000
    ways = {total: 6 - abs(total - 7) for total in range(2, 13)}
    assert counts == pytest.approx({total: 3e6 * n / 36 for total, n in ways.items()}, rel=0.02)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """This build, installed and then moved."""
    place = tmp_path_factory.mktemp("install")
    run("meson", "install", "--no-rebuild", "--quiet", "-C", BUILD, DESTDIR=place / "stage")
    installed = next((place / "stage").glob("**/lib/libfaro.so")).parents[1]
    return installed.rename(place / "moved")


def test_pkg_config_builds_c99(prefix, tmp_path):
    program = compile_with_pkg_config(prefix, ["cc", "-std=c99"], HISTOGRAM, tmp_path / "program")
    check_histogram(prefix / "bin/faro", program)
    if (BUILD / "lib/faro/ucx.so").exists():
        check_histogram(prefix / "bin/faro", program, FARO_TRANSPORTS="ucx")


def test_the_c_pages_program(prefix, tmp_path):
    (source := tmp_path / "hello.c").write_text(first_program("docs/c.md", "c"))
    program = compile_with_pkg_config(prefix, ["cc", "-std=c99"], source, tmp_path / "hello")
    output = run(prefix / "bin/faro", "run", "-n", "2", program)
    assert sorted(output.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]


def test_cmake_builds_c_and_the_readmes_program(prefix, tmp_path):
    (tmp_path / "hello.cpp").write_text(first_program("README.md", "cpp"))
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(stranger C CXX)
        find_package(faro 0.1 REQUIRED)
        link_libraries(faro::faro)
        add_executable(hello hello.cpp)
        add_executable(histogram "{HISTOGRAM}")
    """)
    run("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("ninja", "-C", tmp_path / "out")
    check_histogram(prefix / "bin/faro", tmp_path / "out/histogram")
    output = run(prefix / "bin/faro", "run", "-n", "3", tmp_path / "out/hello")
    assert sorted(output.splitlines()) == [f"rank {rank} got 6 numbers" for rank in range(3)]


def test_the_drop_in_serves_an_exit_handler(prefix, tmp_path):
    if not (BUILD / "lib/faro/mpi-openmpi.so").exists() or not shutil.which("mpicc.openmpi"):
        pytest.skip("needs Debian's Open MPI")
    (tmp_path / "job.c").write_text("""#include <mpi.h>
        #include <stdlib.h>
        static void finish(void) { MPI_Barrier(MPI_COMM_WORLD); MPI_Finalize(); }
        int main(void) { atexit(finish); return MPI_Init(0, 0); }""")
    run("mpicc.openmpi", "job.c", cwd=tmp_path)
    mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader -n 2"
    line = f'{mpirun} env FARO_LOG=info LD_PRELOAD="$0" ./a.out 2>&1'
    output = run("sh", "-c", line, prefix / "lib/libfaro-mpi.so", cwd=tmp_path)
    assert output.count("faro took 1 collective calls") == 2
    assert run(prefix / "bin/faro", "drop-in") == f"{prefix}/lib/libfaro-mpi.so\n"


def test_nothing_installed_looks_into_the_build(prefix):
    binaries = [*prefix.glob("bin/*"), *prefix.glob("lib/**/*.so")]
    assert {"faro", "faro-perf", "libfaro.so"} <= {binary.name for binary in binaries}
    for binary in binaries:
        assert str(BUILD) not in run("readelf", "--dynamic", binary) + run("ldd", binary)


def test_the_library_exports_its_api_and_links_nothing_heavy(prefix):
    library = prefix / "lib/libfaro.so"
    dynamic = run("readelf", "--dynamic", library)
    assert "soname: [libfaro.so.0]" in dynamic
    assert not re.search(r"\[lib(uc[pst]|mpi|pmix|cuda|nccl)", dynamic)
    headers = "".join(header.read_text() for header in prefix.glob("include/faro/*"))
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
    for symbol in symbols:
        name = re.sub(r"^(typeinfo|typeinfo name|vtable) for |[\[(].*", "", symbol)
        assert name.startswith(("faro::", "faro_")) and "State::" not in name, symbol
        for word in re.findall(r"\w+", name):
            assert re.search(rf"\b{word}\b", headers), symbol
    assert set(re.findall(r"FARO_API[^;(]*\b(faro_\w+)\(", headers)) <= set(symbols)


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    place = tmp_path_factory.mktemp("dist")
    run("git", "clone", "--quiet", ROOT, place / "clone")
    run("meson", "setup", *NO_FEATURES, place / "build", place / "clone")
    run("meson", "dist", "--no-tests", "-C", place / "build")
    return next((place / "build/meson-dist").glob("*.tar.xz"))


@rebuilds
def test_a_tarball_builds_with_clang_and_no_features_for_an_ordinary_user(tarball):
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        home.chmod(0o777)
        clang = {"CC": "clang-14", "CXX": "clang++-14", "HOME": home, "PATH": os.defpath}
        options = {"cwd": home, "user": user, **clang}
        run("tar", "xf", shutil.copy(tarball, home), "--transform=s,^[^/]*,source,", **options)
        run("meson", "setup", *NO_FEATURES, f"--prefix={home}/faro", "build", "source", **options)
        run("meson", "install", "-C", "build", **options)
        run("rm", "-r", "build", "source", **options)
        program = compile_with_pkg_config(home / "faro", ["clang-14"], HISTOGRAM, home / "program")
        check_histogram(home / "faro/bin/faro", program, **options)


@rebuilds
def test_a_meson_subproject(tarball, prefix, tmp_path):
    (source := tmp_path / "subprojects/faro").mkdir(parents=True)
    run("tar", "xf", tarball, "--strip-components=1", "-C", source)
    shutil.copy(HISTOGRAM, tmp_path)
    (tmp_path / "meson.build").write_text("""
        project('stranger', 'c')
        executable('histogram', 'histogram.c', dependencies: dependency('faro'))
    """)
    run("meson", "setup", "--force-fallback-for=faro", "build", cwd=tmp_path)
    run("ninja", "-C", tmp_path / "build", "histogram")
    check_histogram(prefix / "bin/faro", tmp_path / "build/histogram")


@rebuilds
@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_pip(way, request, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, package = tmp_path / "venv/bin/pip", [f"git+file://{ROOT}"]
    if way == "folder":
        quickly = ["-Doptimization=0", "-Dunity=on", "-Dunity_size=48"]
        package = [ROOT, *(f"--config-settings=setup-args={option}" for option in quickly)]
    elif way == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, request.getfixturevalue("tarball"))
        package = tmp_path.glob("*.whl")
    run(pip, "install", "--no-compile", *package, "pyarrow")
    site = next(tmp_path.glob("venv/lib/python*/site-packages"))
    for name in ("py.typed", "_core.pyi", "dask/__init__.py"):
        assert (site / "faro" / name).exists()
    entry_points = next(site.glob("faro_comm-*/entry_points.txt")).read_text()
    assert "[torch.distributed.backends]\nfaro = faro.torch:register" in entry_points
    bundled = site / ".faro_comm.mesonpy.libs"
    linked = run("ldd", *site.glob("faro/_core*.so"), bundled / "faro-command")
    assert not re.search(r"lib(ucp|mpi|pmix|cuda|nccl)|not found", linked)
    (tmp_path / "job.py").write_text(
        "import faro, pyarrow\n"
        "with faro.shuffle_table(faro.init(), pyarrow.table({'k': range(50)}), by='k') as result:\n"
        "    print(*pyarrow.table(result)['k'])\n"
    )
    job = [tmp_path / "venv/bin/python", "job.py"]
    command = [tmp_path / "venv/bin/faro", "run", "-n", "2", *job]
    for path in ["shm", "ucx"] if (bundled / "faro/ucx.so").exists() else ["shm"]:
        output = run(*command, cwd=tmp_path, FARO_TRANSPORTS=path)
        assert sorted(map(int, output.split())) == sorted(2 * [*range(50)])
