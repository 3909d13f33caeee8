"""The script that runs the GPU kit, on a stand-in for the C++ cases."""

import os
import sys

import pytest
from harness import ROOT, run_command

DEVICE_TEST = r"""#!/bin/bash
if [[ $* == *--gtest_list_tests* ]]; then
  echo Suite.
  for name in $CASES; do echo "  $name  # GetParam() = x"; done
  exit
fi
filter=${*: -1}
filter=${filter#*=}
for name in ${filter//:/ }; do
  echo "[ RUN      ] $name"
  case ${name#*.} in
  passes*) echo "[       OK ] $name (1 ms)" ;;
  fails) echo "[  FAILED  ] $name, where GetParam() = x (1 ms)" ;;
  needs_gpus) printf '%s\n' "each needs a GPU of its own" "[  SKIPPED ] $name (1 ms)" ;;
  skips) printf '%s\n' "no NCCL" "[  SKIPPED ] $name (1 ms)" ;;
  crashes) kill -KILL $$ ;;
  hangs) sleep 600 ;;
  esac
done
"""


@pytest.fixture
def run_kit(tmp_path):
    script = (ROOT / "tests/device/run-kit").read_text()
    (tmp_path / "run").write_text(script.replace("\nSILENCE = 65\n", "\nSILENCE = 5\n"))
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/device-test").write_text(DEVICE_TEST)
    (tmp_path / "tests/device-test").chmod(0o755)

    def run(*arguments, **variables):
        command = [sys.executable, tmp_path / "run", *arguments]
        done = run_command(command, env=os.environ | variables)
        return done.returncode, done.stdout.splitlines()[-1], done.stdout

    return run


@pytest.mark.parametrize(
    ("cases", "status", "summary"),
    [
        ("passes needs_gpus", 0, "1 passed, 0 failed, 1 skipped"),
        ("needs_gpus", 1, "0 passed, 0 failed, 1 skipped"),
        ("passes skips", 1, "1 passed, 1 failed, 0 skipped"),
        ("fails crashes hangs passes1 passes2", 1, "2 passed, 3 failed, 0 skipped"),
        ("", 1, "0 passed, 1 failed, 0 skipped"),
    ],
)
def test_only_a_lack_of_more_gpus_may_skip(run_kit, cases, status, summary):
    # With `true` in place of Python, nothing seems to be missing.
    outcome = run_kit("cases", "--shards=2", CASES=cases, GPU_KIT_PYTHON="true")
    assert outcome[:2] == (status, summary)


def test_what_is_missing_fails_before_any_case_runs(run_kit):
    status, summary, output = run_kit(CASES="passes", CUDA_VISIBLE_DEVICES="")
    assert status == 1 and summary.startswith("0 passed")
    assert "missing: a GPU and its driver" in output and "missing: NCCL" in output
