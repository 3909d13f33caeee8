"""Checks that the given files include only what docs/architecture.md lets their folders include."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include itself and those before it. A file belongs to the innermost folder that is
# listed, so collectives/shuffle/send/ may not include collectives/shuffle/state.hpp.
LAYERS = [
    "include/faro/",
    "lib/base/",
    "lib/net/",
    "lib/topology/",
    "lib/device/",
    "lib/memory/",
    "lib/arrow/",
    "bootstrap/",
    "lib/transport/",
    "lib/runtime/",
    "collectives/exchange/",
    "collectives/",
    "collectives/messages/",
    "collectives/gpu/",
    "collectives/communicator/",
    "collectives/shuffle/format/",
    "collectives/shuffle/spill/",
    "collectives/shuffle/store/",
    "collectives/shuffle/send/",
    "collectives/shuffle/gpu/",
    "collectives/shuffle/",
    "collectives/table/",
    "tools/",
]
# These stand outside the library. Beside its public API they may include only what is listed.
CLIENTS: dict[str, list[str]] = {
    "integrations/spark/blocks/": LAYERS[: LAYERS.index("lib/runtime/")],
    "integrations/spark/": ["lib/base/", "lib/net/", "integrations/spark/blocks/"],
    "integrations/mpi/": ["lib/base/"],
    "integrations/python/": ["lib/base/"],
    "integrations/": [],
    "examples/": [],
    "perf/": ["lib/base/"],
}
# The only header that tables may take from the shuffle.
PRODUCER = "collectives/shuffle/producer.hpp"

INCLUDE = re.compile(r'\s*#\s*include\s*[<"](.+?)[>"]')
HEAVY = re.compile(r"ucp/|ucs/|uct/|cuda|nccl|hwloc|hwy/|fmt/|sodium|mpi\.h$")


def folder_of(file: str) -> str:
    return max(filter(file.startswith, [*LAYERS, *CLIENTS]), key=len, default="")


def allowed_folders(file: str) -> list[str]:
    folder = folder_of(file)
    if folder in CLIENTS:
        return [LAYERS[0], *CLIENTS[folder], folder]
    return LAYERS[: LAYERS.index(folder) + 1] if folder else []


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
        if ours and folder_of(ours) not in allowed:
            yield f"{file}:{number}: {folder_of(file)} may not include {ours}"
        from_shuffle = ours and ours.startswith("collectives/shuffle/") and ours != PRODUCER
        if from_shuffle and folder_of(file) == "collectives/table/":
            yield f"{file}:{number}: tables may use the shuffle only through {PRODUCER}"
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
