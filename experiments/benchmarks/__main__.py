"""Runs the benchmarks on the device that JAX finds, and writes that device's table in docs/results/devices.

    python -m experiments.benchmarks [--only TEXT]

The data and the weights are generated, so nothing is downloaded. Each case has a process of its own, and its
result is checked against float64 on the host. PyTorch and transformers are peers if they are installed.
"""

import argparse
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from experiments.benchmarks import commands, heads, measures, networks, scores
from experiments.benchmarks.timing import Benchmark, Result, device_name, measure

SECTIONS = {
    "The measures": measures.BENCHMARKS,
    "Model scores": scores.BENCHMARKS,
    "Heads and SVMs": heads.BENCHMARKS,
    "Networks": networks.BENCHMARKS,
    "Whole commands": commands.BENCHMARKS,
}
HEADING = (
    "| Work | First call | Warm | Peer | Peer's time | Times faster | Peak | Error |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|"
)


def duration(seconds: float) -> str:
    if np.isnan(seconds):
        return ""
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def row(benchmark: Benchmark, found: Result) -> str:
    ratio = found.peer / (found.first if np.isnan(found.warm) else found.warm)
    faster = "" if np.isnan(ratio) else f"{ratio:,.{0 if ratio > 20 else 2}f}"
    cells = [benchmark.work, duration(found.first), duration(found.warm), faster and benchmark.peer]
    cells += [duration(found.peer), faster, f"{found.megabytes:,.0f} MB"]
    return f"| {' | '.join(cells)} | {found.error:.0e}{'' if found.passed else ', too large'} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", help="Print only the cases with this text in their name, and write no table."
    )
    only, failed = parser.parse_args().only, False
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves a GPU's memory to PyTorch too.
    os.environ["HF_HUB_OFFLINE"] = "1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        device = pool.submit(device_name).result()
        libraries = [
            f"{name} {version(name)}" for name in ("jax", "torch", "transformers") if find_spec(name)
        ]
        lines = [
            f"# Benchmarks on {device}\n",
            f"`make benchmark` wrote this with Python {platform.python_version()}, {', '.join(libraries)}.",
            "[Benchmarks](../benchmarks.md) explains the cases and the columns.",
        ]
        print(device, HEADING, sep="\n", flush=True)
        for title, benchmarks in SECTIONS.items():
            lines.append(f"\n## {title}\n\n{HEADING}")
            for benchmark in (each for each in benchmarks if (only or "") in each.work):
                found = pool.submit(measure, benchmark).result()
                failed |= not found.passed
                lines.append(row(benchmark, found))
                print(lines[-1], flush=True)
    if only is None:
        name = re.sub(r"\W+", "-", device.lower()).strip("-")
        page = Path(__file__).parents[2] / "docs" / "results" / "devices" / f"{name}.md"
        page.parent.mkdir(exist_ok=True)
        page.write_text("\n".join(lines) + "\n")
        print(f"Wrote {page}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
