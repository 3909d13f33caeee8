"""Adds up the test cases that `meson test` ran in some build directories."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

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


def count_pytest(name: str, report: Path) -> Counter[str]:
    """Counts the cases in pytest's report, and shows the bad ones."""
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
        notes = [note for note in case if note.tag in ("failure", "error", "skipped")]
        verdict = "FAILED" if {note.tag for note in notes} - {"skipped"} else "SKIPPED"
        counts[verdict if notes else "OK"] += 1
        for note in notes:
            print(f"{verdict} {name}: {case.get('classname')}.{case.get('name')}\n{note.text}")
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
            cases = count_pytest(name, log.with_name(f"{program['name']}.pytest.xml"))
            counts += cases
            # A report does not show that pytest crashed or was interrupted.
            if not cases or (program["result"] != "OK" and not cases["FAILED"]):
                counts += count_program(name, program["result"], program["stdout"], stderr)
    print(f"{counts['OK']} passed, {counts['FAILED']} failed, {counts['SKIPPED']} skipped")
    return 1 if counts["FAILED"] or not counts["OK"] else 0


if __name__ == "__main__":
    sys.exit(main())
