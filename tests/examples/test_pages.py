"""The programs and figures in the README and the manual. ./dev docs checks their links."""

import ast
import re
import runpy
import sys

import pytest
from harness import BUILD, ROOT, faro_run, run_command

PAGES = ["README.md", "examples/README.md", *(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
# These need an installed faro, a cluster or PyTorch, so their own suites run them.
RUN_ELSEWHERE = {
    ("README.md", "cpp"),
    ("docs/c.md", "c"),
    ("docs/dask.md", "python"),
    ("docs/pytorch.md", "python"),
    ("docs/sorts-and-joins.md", "python"),
}
NEEDS_A_GPU = r"#include <cuda|\b(import|from) (cupy|cudf|pylibcudf|torch)\b"


def blocks():
    for page in sorted(PAGES):
        text = (ROOT / page).read_text()
        for block in re.finditer(r"^```(python|cpp|c)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, block.start()) + 1
            yield page, line, block[1], block[2]


def programs():
    seen = set()
    for page, line, language, source in blocks():
        if not re.search(r"\A(import|from) |^int main\(", source, re.MULTILINE):
            continue
        # The other suites take only a page's first program.
        elsewhere = (page, language) in RUN_ELSEWHERE - seen
        seen.add((page, language))
        if not elsewhere and not re.search(NEEDS_A_GPU, source):
            yield pytest.param(language, source, id=f"{page}:{line}")


@pytest.mark.parametrize(("language", "source"), list(programs()))
def test_a_program(language, source, tmp_path):
    (file := tmp_path / f"program.{language.replace('python', 'py')}").write_text(source)
    command = [sys.executable, file]
    if language != "python":
        command = [tmp_path / "program"]
        compiler = ["cc", "-std=c99"] if language == "c" else ["c++", "-std=c++20"]
        linking = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lfaro", "-o", *command]
        done = run_command([*compiler, "-Wall", "-Werror", f"-I{ROOT}/include", file, *linking])
        assert done.returncode == 0, done.stderr
    launcher = faro_run(4) if re.search(r"from_environment|faro\.init\(\)", source) else []
    done = run_command([*launcher, *command], cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    for expected in re.findall(r"^ *print\(.*\)  # (.*)", source, re.MULTILINE):
        assert expected in done.stdout.splitlines()


def test_pieces_of_python_are_well_formed():
    for page, line, language, source in blocks():
        if language == "python":
            ast.parse("\n" * line + source, page)


def test_the_readmes_figures_are_those_of_the_performance_page():
    refreshed = runpy.run_path(ROOT / "perf/readme.py")["refreshed"]
    readme, performance = (
        (ROOT / page).read_text() for page in ("README.md", "docs/performance.md")
    )
    assert refreshed(readme, performance) == readme, "run python3 perf/readme.py"
    faster = re.sub(r"(Geometric mean of the first four.*\*\*)[\d.]+", r"\g<1>77", performance)
    assert "**77×**" in refreshed(readme, faster)
