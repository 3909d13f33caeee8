"""The package as it is published: its types, its documentation and its wheel."""

import inspect
import os
import re
import sys

import faro
import pytest
from harness import ROOT, faro_run, python, run_command

FIRST_EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[
    1
]


def check_first_example(launch, **options):
    done = run_command([*launch, "-c", FIRST_EXAMPLE], **options)
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    rows = dict(map(int, line.split()) for line in lines if line != "[0 1]")
    assert (len(lines), sorted(rows), sum(rows.values())) == (10, list(range(8)), 2000)


def test_the_first_example_in_the_docs():
    check_first_example([*faro_run(2), sys.executable])


def test_everything_public_has_a_docstring():
    for name in faro.__all__:
        public = getattr(faro, name)
        assert public.__doc__, name
        ours = (
            [] if issubclass(type(public), type) and issubclass(public, Exception) else dir(public)
        )
        for member in ours:
            assert member.startswith("_") or inspect.getdoc(getattr(public, member)), (name, member)


def test_the_stub_lists_what_the_extension_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = {}
    text = (ROOT / "integrations/python/faro/_core.pyi").read_text()
    exec("from __future__ import annotations\n" + text, stub)
    listed = public(stub) - {"annotations", "Any", "Callable", "final"} | {"version", "Block"}
    assert listed == public(dir(faro._core))
    for name in listed & stub.keys():
        if inspect.isclass(stub[name]):
            assert public(dir(stub[name])) == public(dir(getattr(faro._core, name))), name


def test_importing_loads_no_engine():
    done = run_command(python("import faro, sys; print(*sys.modules)"))
    assert {"faro", "pyarrow", "dask", "tqdm", "mpi4py"} & {*done.stdout.split()} == {"faro"}


@pytest.mark.skipif(
    os.environ.get("INSTALL_TESTS") != "all", reason="compiles faro again; set INSTALL_TESTS=all"
)
@pytest.mark.timeout(3600)
def test_pip_install(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def output_of(*command):
        done = run_command(command, cwd=tmp_path, env=environment, deadline=3000)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    commands = tmp_path / "venv/bin"
    output_of(sys.executable, "-m", "venv", commands.parent)
    output_of(commands / "pip", "install", ROOT, "pyarrow")
    launch = [commands / "faro", "run", "-n", "2", "--bind", "none", commands / "python"]
    check_first_example(launch, cwd=tmp_path, env=environment)

    (site,) = commands.parent.glob("lib/*/site-packages")
    libraries = site / ".faro_comm.mesonpy.libs"
    assert (site / "faro/py.typed").exists() and (site / "faro/_core.pyi").exists()
    for binary in (*site.glob("faro/_core*.so"), libraries / "faro-command"):
        assert not re.search(r"lib(ucp|mpi|pmix|cuda|nccl)|not found", output_of("ldd", binary))
    if (libraries / "faro/ucx.so").exists():
        program = "import faro; print(faro.init(transports='ucx').describe())"
        assert ": ucx" in output_of(*launch, "-c", program)
