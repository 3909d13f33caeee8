"""Draws measurements as the table and the plot of docs/performance.md."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Container
from pathlib import Path
from statistics import geometric_mean

import readme
from targets import LINES, Line, Row, size_name
from yardstick import CACHE, LOOP, SETTINGS, BenchmarkError, Timings

Results = dict[Line, Timings]


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    try:
        return subprocess.check_output(command, text=True, env=environment)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(str(error)) from error


def version_in(text: str) -> str:
    found = re.search(r"\d+(\.\d+)+", text)
    return found[0] if found else "(version unknown)"


def describe_machine() -> str:
    facts = dict(re.findall(r"^([^:\n]+):\s+(.*)$", output_of("lscpu"), re.MULTILINE))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    parts = [facts.get("Model name", platform.machine()), f"{len(os.sched_getaffinity(0))} cores"]
    if "L3 cache" in facts:
        parts.append(f"{facts['L3 cache'].partition(' (')[0]} of L3 cache")
    parts += [f"{memory / 2**30:.0f} GiB of memory", f"Linux {version_in(platform.release())}"]
    if "Hypervisor vendor" in facts:
        parts.append(f"under {facts['Hypervisor vendor']}")
    return ", ".join(parts)


def conda_version(environment: str, package: str) -> str:
    record = next((CACHE / environment / "conda-meta").glob(f"{package}-[0-9]*.json"))
    return str(json.loads(record.read_text())["version"])


def describe_rivals(libraries: Container[str]) -> str:
    rivals = [f"Debian's Open MPI {version_in(output_of('/usr/bin/mpirun.openmpi', '--version'))}"]
    if "ompi5+ucx" in libraries:
        openmpi, ucx = conda_version("ompi5", "openmpi"), conda_version("ompi5", "ucx")
        rivals.append(f"Open MPI {openmpi} with and without UCX {ucx}")
    if "ucc" in libraries:
        rivals.append(f"UCC {conda_version('ompi5', 'ucc')}")
    if "mpich" in libraries:
        rivals.append(f"MPICH {conda_version('mpich', 'mpich')}")
    return ", ".join(rivals) if len(rivals) > 1 else f"{rivals[0]} alone (no micromamba)"


def describe_setting(row: Row) -> str:
    setting = SETTINGS[row.setting]
    text = f"{setting.hosts} × {setting.ranks_on_each}"
    if setting.link_rate:
        text += f", {setting.link_rate} links"
    if setting.ucx_only:
        text += ", all on UCX"
    return f"{text}, `MPI_Alloc_mem`" if row.shared_buffers else text


def table(results: Results) -> str:
    header = ["Hosts × ranks", "Pattern", "The call, at each size per peer", "Call", "Loop"]
    rows = [header, ["---"] * 3 + ["--:"] * 2]
    for line in LINES:
        cells = [describe_setting(line.row), line.pattern]
        timings = results.get(line)
        if timings is None:
            rows.append([*cells, "not measured", "", ""])
            continue
        each = zip(timings.sizes, timings.speedups(), strict=True)
        cells += [
            ", ".join(f"{size_name(size)}: {speedup:.2f}" for size, speedup in each),
            f"**{geometric_mean(timings.speedups()):.2f}**",
            f"{geometric_mean(timings.speedups(LOOP)):.2f}",
        ]
        rows.append(cells)
    libraries = {library for timings in results.values() for library in timings.runs}
    return "\n".join(
        [
            *(f"| {' | '.join(cells)} |" for cells in rows),
            "",
            f"Machine: {describe_machine()}.",
            f"Compared with: {describe_rivals(libraries)}.",
        ]
    )


def publish(name: str, text: str) -> None:
    """Replaces what stands between the marks of that name in docs/performance.md.

    The README's figures follow.
    """
    page = readme.PERFORMANCE
    try:
        page.write_text(readme.replace(page.read_text(), name, text))
        print(f"wrote {page}")
        readme.refresh()
    except (LookupError, OSError) as error:
        raise BenchmarkError(f"cannot update {page} and the README: {error}") from error


# label: (rows, colour). The colours, and the grey of the rest, show on light and dark pages alike.
CURVES = {
    "2 ranks": (("small", "between", "large"), "#2f81f7"),
    "2 ranks, MPI_Alloc_mem": (("shared",), "#a371f7"),
    "8 ranks": (("crowded",), "#2da44e"),
    "2 hosts × 1 rank": (("two-hosts",), "#c98a00"),
    "2 hosts × 4 ranks": (("two-by-four",), "#e5534b"),
}
GREY = "#7d8590"


def curve(results: Results, rows: tuple[str, ...], pattern: str) -> list[tuple[int, float]]:
    return sorted(
        point
        for line, timings in results.items()
        if line.row.name in rows and line.pattern == pattern
        for point in zip(timings.sizes, timings.speedups(), strict=True)
    )


def plot(results: Results, file: Path) -> None:
    # Imported here so that everything else works without it.
    from matplotlib import rcParams  # type: ignore[import-not-found,unused-ignore]
    from matplotlib.figure import Figure  # type: ignore[import-not-found,unused-ignore]

    greyed = ["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"]
    rcParams.update(dict.fromkeys(greyed, GREY))
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "faro", "font.size": 10})
    figure = Figure(figsize=(8.4, 3.6))
    figure.subplots_adjust(left=0.09, right=0.97, top=0.92, bottom=0.25, wspace=0.08)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    legend = {}
    for panel, pattern in zip(panels, ("alltoallv", "allgather"), strict=True):
        for label, (rows, colour) in CURVES.items():
            if points := curve(results, rows, pattern):
                sizes, speedups = zip(*points, strict=True)
                (legend[label],) = panel.plot(sizes, speedups, "o-", color=colour, markersize=4)
        ticks = [8, 1 << 10, 16 << 10, 1 << 20, 64 << 20]
        panel.set(title=pattern, xscale="log", xlabel="bytes per peer")
        panel.set_xticks(ticks, [size_name(size) for size in ticks])
        panel.minorticks_off()
        panel.axhline(1, color=GREY, linestyle="--", linewidth=1)
        panel.grid(axis="y", color=GREY, alpha=0.2)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(bottom=0)
    panels[0].set_ylabel("speed-up over the fastest MPI")
    panels[0].yaxis.set_major_formatter("{x:g}×")
    figure.legend(
        legend.values(), legend.keys(), loc="lower center", ncol=5, frameon=False, columnspacing=1
    )
    figure.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})
