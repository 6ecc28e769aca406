"""A device's page of results, in which new rows replace the old rows of the same cases."""

import math
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from experiments.benchmarks.timing import Benchmark, Result, Timing

HEADING = (
    "| Work | First call | Warm | Peer | Peer's time | Times faster | Peak | Error |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|"
)


def duration(timing: Timing) -> str:
    seconds, busy = timing
    if math.isnan(seconds):
        return ""
    text = f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return text if math.isnan(busy) else f"{text}, {busy:.0%} busy"


def rows(work: str, results: Sequence[Result]) -> list[str]:
    """A row for each peer."""
    found = []
    for result in results:
        ratio = result.theirs.seconds / result.ours.seconds
        faster = "" if math.isnan(ratio) else f"{ratio:,.{0 if ratio > 20 else 2}f}"
        cells = [work, duration(Timing(result.first)), duration(result.ours), result.peer]
        cells += [duration(result.theirs) or result.excuse, faster, f"{result.megabytes:,.0f} MB"]
        found.append(f"| {' | '.join(cells)} | {result.error:.0e}{'' if result.passed else ', too large'} |")
    return found


def update(
    page: Path, device: str, sections: Mapping[str, Sequence[Benchmark]], new: Mapping[str, list[str]]
) -> None:
    """Writes the page with the ``new`` rows of some cases, and with what it had for the others."""
    old = page.read_text().splitlines() if page.exists() else []
    libraries = [f"{name} {version(name)}" for name in ("jax", "torch", "transformers") if find_spec(name)]
    lines = [
        f"# Benchmarks on {device}\n",
        f"`make benchmark` wrote this with Python {platform.python_version()}, {', '.join(libraries)}.",
        "[Benchmarks](../benchmarks.md) explains the cases and the columns.",
    ]
    for title, benchmarks in sections.items():
        section = []
        for work in (each.work for each in benchmarks):
            section += new.get(work) or [line for line in old if line.startswith(f"| {work} |")]
        if section:
            lines += [f"\n## {title}\n", HEADING, *section]
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n".join(lines) + "\n")
