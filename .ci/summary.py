"""Adds up the test cases that `meson test` ran in some build directories."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

CASE = re.compile(
    r"^\[ RUN      \] (?P<name>\S+)\n(?P<text>.*?)"
    r"^\[ +(?P<verdict>OK|FAILED|SKIPPED) +\] (?P=name)\b",
    re.MULTILINE | re.DOTALL,
)


def count_program(name: str, result: str, stdout: str, stderr: str) -> Counter[str]:
    """Counts a GoogleTest program's cases, or any other program as one, and shows the bad ones."""
    counts: Counter[str] = Counter()
    end = 0
    for case in CASE.finditer(stdout):
        counts[case["verdict"]] += 1
        end = case.end()
        if case["verdict"] != "OK":
            print(f"{case['verdict']} {name}: {case['name']}\n{case['text']}")
    if result in ("OK", "SKIP"):
        if not counts and "[==========]" not in stdout:
            counts["OK" if result == "OK" else "SKIPPED"] += 1
    elif not counts["FAILED"] or "[ RUN      ]" in stdout[end:]:
        print(f"FAILED {name}: {result}\n{stdout[end:]}{stderr}")
        counts["FAILED"] += 1
    return counts


def main() -> int:
    counts: Counter[str] = Counter()
    for build in map(Path, sys.argv[1:]):
        log = build / "meson-logs" / "testlog.json"
        if not log.exists():
            print(f"FAILED {build.name}: its tests did not start")
            counts["FAILED"] += 1
            continue
        for program in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
            name = f"{build.name}/{program['name']}"
            stderr = program.get("stderr", "")
            counts += count_program(name, program["result"], program["stdout"], stderr)
    print(f"{counts['OK']} passed, {counts['FAILED']} failed, {counts['SKIPPED']} skipped")
    return 1 if counts["FAILED"] or not counts["OK"] else 0


if __name__ == "__main__":
    sys.exit(main())
