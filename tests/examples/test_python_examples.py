"""The Python examples, run as their README says."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from harness import DEADLINE, ROOT, faro_run, python, run_command

EXAMPLES = ROOT / "examples"

spec = importlib.util.spec_from_file_location("check", EXAMPLES / "tpch/check.py")
check = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tpch")
    generate = [Path(sys.executable).with_name("tpchgen-cli"), "parquet", "-s0.1", "-o", directory]
    others = ",".join(table for table in check.TABLES if table != "orders")
    for tables in (["-T", others], ["-T", "orders", "--parts=2"]):
        subprocess.run([*generate, *tables], check=True, timeout=DEADLINE)
    return directory


@pytest.mark.parametrize(("query", "ranks"), [(1, 1), (4, 2), (13, 3), (17, 2), (18, 2), (21, 2)])
def test_tpch_equals_duckdb(tpch, query, ranks, monkeypatch):
    # Little enough for query 21 to spill.
    monkeypatch.setenv("FARO_MEMORY_LIMIT", "4MiB")
    outcome = run_command([*faro_run(ranks), sys.executable, EXAMPLES / f"tpch/q{query}.py", tpch])
    assert outcome.returncode == 0, outcome.stderr
    wanted = check.expected(query, tpch)
    assert len(wanted) > 1
    assert check.difference(outcome.stdout, wanted) is None


def test_the_check_as_a_command(tpch):
    command = [sys.executable, EXAMPLES / "tpch/check.py", "17", tpch]
    right = f"avg_yearly\n{check.expected(17, tpch)[1][0]}\n"
    for answer, status in {right: 0, "avg_yearly\n1\n": 1}.items():
        assert subprocess.run(command, input=answer.encode(), timeout=DEADLINE).returncode == status


def test_the_check_sees_differences():
    wanted = [("a", "b"), ("x", 1.5)]
    assert check.difference("a,b\nx,1.50\n", wanted) is None
    for answer in ("a,b\nx,1.5000001\n", "a,b\ny,1.5\n", "a,b\n", "a,b\nx,1.5\nx,1.5\n", "a\nx\n"):
        assert check.difference(answer, wanted)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_repartition(tmp_path, kind):
    rows = np.arange(3000)
    table = pa.table({"city": [f"city {row % 41}" for row in rows], "row": rows**2})
    files = [tmp_path / f"{at}.{kind}" for at in range(2)]
    for file, piece in zip(files, (table[:1000], table[1000:]), strict=True):
        if kind == "csv":
            pyarrow.csv.write_csv(piece, file)
        else:
            piece.to_pandas().set_index("row").to_parquet(file, row_group_size=400)
    options = ["--by", "city", "--partitions", "5", "--to", tmp_path / "out", *files]
    options += ["--type", "row=bigint"] * (kind == "csv")
    command = [sys.executable, EXAMPLES / "repartition.py", *options]
    outcome = run_command([*faro_run(3), *command])
    assert outcome.returncode == 0, outcome.stderr
    assert ("100%" if kind == "parquet" else "1.00k rows") in outcome.stderr

    pieces = [pq.read_table(file) for file in sorted((tmp_path / "out").iterdir())]
    assert len(pieces) == 5
    assert sum(len(piece["city"].unique()) for piece in pieces) == 41
    assert pa.concat_tables(pieces).sort_by("row").to_pydict() == table.to_pydict()
    if kind == "csv":
        assert "is not empty" in run_command(command).stderr


def test_the_skewed_join_has_every_click_and_even_partitions():
    command = [sys.executable, EXAMPLES / "skewed_join.py", "--rows", "500000"]
    outcome = run_command([*faro_run(2), *command])
    assert (outcome.returncode, outcome.stderr) == (0, "")
    clicks = [int(line.split(",")[2]) for line in outcome.stdout.splitlines()[1:6]]
    assert sum(clicks) == 500_000
    assert clicks[0] > 450_000
    assert max(map(float, re.findall(r"([\d.]+) times the mean", outcome.stdout))) < 1.5


def test_the_programs_of_the_manual_for_sorts_and_joins():
    page = (ROOT / "docs/sorts-and-joins.md").read_text()
    programs = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    outcome = run_command([*faro_run(2), *python("".join(programs))])
    assert outcome.returncode == 0, outcome.stderr
    assert "200000 rows in all" in outcome.stdout
