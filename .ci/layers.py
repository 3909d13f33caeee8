"""Checks that the given files include only what docs/architecture.md lets their folders include."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include itself and those before it.
LAYERS = [
    "include/faro/",
    "lib/base/",
    "lib/topology/",
    "lib/device/",
    "lib/memory/",
    "bootstrap/",
    "lib/transport/",
    "lib/runtime/",
    "lib/blocks/",
    "collectives/",
    "tools/",
]
# These reach the library through its public API. Beside it they may include only what is listed.
CLIENTS: dict[str, list[str]] = {
    "integrations/spark/": ["lib/base/", "lib/blocks/"],
    "integrations/": [],
    "examples/": [],
    "perf/": ["lib/base/"],
}

INCLUDE = re.compile(r'\s*#\s*include\s*[<"](.+?)[>"]')
HEAVY = re.compile(r"ucp/|ucs/|uct/|cuda|nccl|hwloc|fmt/|sodium|mpi\.h$")


def allowed_folders(file: str) -> list[str]:
    for index, folder in enumerate(LAYERS):
        if file.startswith(folder):
            return LAYERS[: index + 1]
    for folder, helpers in CLIENTS.items():
        if file.startswith(folder):
            return [LAYERS[0], *helpers, folder]
    return []


def resolve(file: str, header: str) -> str | None:
    """The header's path from the root, if it is one of ours."""
    paths = (Path(base, header) for base in (Path(file).parent, ".", "include"))
    return next((os.path.normpath(path) for path in paths if path.is_file()), None)


def faults(file: str) -> Iterator[str]:
    allowed = allowed_folders(file)
    if not allowed:
        yield f"{file}: its folder has no place among the layers in {Path(__file__).name}"
        return
    for number, line in enumerate(Path(file).read_text(encoding="utf-8").splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        header = include[1]
        ours = resolve(file, header)
        if ours and not ours.startswith(tuple(allowed)):
            yield f"{file}:{number}: includes {ours}, but may use only {', '.join(allowed)}"
        public = file.startswith(LAYERS[0]) and (file, header) != ("include/faro/mpi.hpp", "mpi.h")
        if public and HEAVY.match(header):
            yield f"{file}:{number}: the public API may not include {header}"


def main() -> int:
    found = [f for file in sys.argv[1:] if not file.startswith("tests/") for f in faults(file)]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
