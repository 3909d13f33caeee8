"""Compiles the Java classes, and packs them with the native libraries into one jar."""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PACKAGE = "org/apache/spark/shuffle/faro"
# Libraries that executors are unlikely to have. UCX is theirs to bring, since it must fit their
# drivers.
BUNDLED = re.compile(r"^\s*(lib(?:fmt|sodium)\.so\S*) => (/.*) \(0x", re.MULTILINE)


def add_natives(jar: zipfile.ZipFile, library: Path, modules: list[Path]) -> None:
    """The library finds its modules, and what it needs, beside itself."""
    linked = subprocess.run(["ldd", library], check=True, capture_output=True, text=True).stdout
    files = {library.name: library} | {f"faro/{module.name}": module for module in modules}
    files |= {name: Path(path) for name, path in BUNDLED.findall(linked)}
    machine = platform.machine()
    folder = f"{PACKAGE}/Linux-{'amd64' if machine == 'x86_64' else machine}"
    jar.writestr(f"{folder}/files", "\n".join(files))
    for name, file in files.items():
        jar.writestr(f"{folder}/{name}", file.read_bytes())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--javac", required=True)
    parser.add_argument("--werror", action="store_true")
    parser.add_argument("--spark-jars", type=Path, required=True)
    parser.add_argument("--also", action="append", default=[], help="another jar to compile with")
    parser.add_argument("--library", type=Path)
    parser.add_argument("--module", type=Path, action="append", default=[])
    parser.add_argument("--version", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("sources", nargs="+")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as classes:
        # The two warnings left out are about Spark's own jars.
        lint = ["-Xlint:all,-path,-classfile", *(["-Werror"] if args.werror else [])]
        options = ["--release", "17", "-proc:none", "-encoding", "UTF-8", *lint]
        paths = ["-cp", ":".join([f"{args.spark_jars}/*", *args.also]), "-d", classes]
        if status := subprocess.run([args.javac, *options, *paths, *args.sources]).returncode:
            return status
        with zipfile.ZipFile(args.output, "w", zipfile.ZIP_DEFLATED) as jar:
            jar.writestr(
                "META-INF/MANIFEST.MF",
                "Manifest-Version: 1.0\r\nImplementation-Title: faro\r\n"
                f"Implementation-Version: {args.version}\r\n",
            )
            for file in sorted(Path(classes).rglob("*.class")):
                jar.write(file, file.relative_to(classes))
            if args.library:
                add_natives(jar, args.library, args.module)
    return 0


if __name__ == "__main__":
    sys.exit(main())
