"""The package as it is published: its names, its types and its documentation."""

import inspect

import faro
from harness import ROOT, faro_run, first_program, python, run_command


def test_the_first_program_in_the_docs():
    done = run_command([*faro_run(2), *python(first_program("docs/python.md"))])
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    rows = dict(map(int, line.split()) for line in lines if line != "[0 1]")
    assert (len(lines), sorted(rows), sum(rows.values())) == (10, list(range(8)), 2000)


def test_the_public_names():
    """A name that is added here is kept for good."""

    def members(kind):
        return " ".join(name for name in dir(kind) if not name.startswith("_"))

    assert set(members(faro).split()) - {"dask"} == set(faro.__all__)
    calls = (
        "allgather allgather_object allgatherv allreduce alltoall alltoallv barrier broadcast "
        "broadcast_object exscan gather gatherv recv reduce reduce_scatter reduce_scatterv scan "
        "scatter scatterv send"
    )
    others = "abort close describe parent_ranks rank shrink size spill split statistics subgroup"
    started = (f"start_{call}" for call in calls.split())
    promised = {
        "Communicator": " ".join(sorted([*f"{calls} {others} synchronize".split(), *started])),
        "GpuRecord": "header source",
        "JoinShuffle": "close report",
        "Partition": "id nbytes num_rows release",
        "Record": "data header source",
        "Request": "test wait",
        "Shuffle": "abort close finish insert insert_many local_partitions read release statistics",
        "ShuffledTable": "close nbytes num_rows partition report statistics",
        "Table": "nbytes num_rows",
        "TableShuffle": "abort close finish insert nbytes num_rows partition report statistics",
    }
    assert {name: members(getattr(faro, name)) for name in promised} == promised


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
