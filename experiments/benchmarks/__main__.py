"""Runs the benchmarks on the device that JAX finds, and puts their rows into that device's table.

    python -m experiments.benchmarks [--only TEXT ...] [--minutes N] [--out FOLDER]

The data and the weights are generated, so nothing is downloaded. Each case has a process of its own, and its
result is checked against float64 on the host. PyTorch and transformers are peers if they are installed.
"""

import argparse
import math
import os
import re
import sys
import time
from pathlib import Path

from experiments.benchmarks import commands, heads, measures, networks, runs, scores, table
from experiments.benchmarks.timing import OUT_OF_TIME, describe_device, isolated, measure

SECTIONS = {
    "Whole runs": runs.BENCHMARKS,
    "Networks": networks.BENCHMARKS,
    "The measures": measures.BENCHMARKS,
    "Model scores": scores.BENCHMARKS,
    "Heads and SVMs": heads.BENCHMARKS,
    "Whole commands": commands.BENCHMARKS,
}
BENCHMARKS = [benchmark for section in SECTIONS.values() for benchmark in section]
_MINUTES_ON_ACCELERATOR = 4.75
_LARGEST_SHARE = 0.4  # of the time, which one case may take from the others


def command_line() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="Run the cases with any of these texts in their name."
    )
    parser.add_argument(
        "--minutes",
        type=float,
        help=f"Stop after so long. Default: {_MINUTES_ON_ACCELERATOR} on an accelerator, and never on a CPU.",
    )
    devices = Path(__file__).parents[2] / "docs" / "results" / "devices"
    parser.add_argument("--out", type=Path, default=devices, help="The folder of the tables.")
    arguments = parser.parse_args()
    for text in arguments.only or ():
        if not any(text in each.work for each in BENCHMARKS):
            parser.error(f"No case has {text!r} in its name. The tables in {devices} list the names.")
    if arguments.minutes is not None and not arguments.minutes > 0:
        parser.error("--minutes must be positive.")
    return arguments


def main() -> int:
    arguments, began, failed = command_line(), time.monotonic(), False
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leaves a GPU's memory to PyTorch too.
    os.environ["HF_HUB_OFFLINE"] = "1"
    found, trouble = isolated(describe_device)
    if trouble:
        sys.exit(f"JAX could not name its device: {trouble}.")
    device, kind = found
    if arguments.only:
        chosen = [each for each in BENCHMARKS if any(text in each.work for text in arguments.only)]
    else:
        chosen = [each for each in BENCHMARKS if kind in each.devices]
    budget = 60 * (arguments.minutes or (math.inf if kind == "cpu" else _MINUTES_ON_ACCELERATOR))
    page = arguments.out / (re.sub(r"\W+", "-", device.lower()).strip("-") + ".md")

    print(device, table.HEADING, sep="\n", flush=True)
    for done, benchmark in enumerate(chosen):
        if (left := began + budget - time.monotonic()) <= 0:
            print(f"No time was left for: {'; '.join(each.work for each in chosen[done:])}.")
            break
        seconds = min(left, max(_LARGEST_SHARE * budget, left / (len(chosen) - done)))
        results, trouble = isolated(measure, benchmark, seconds=seconds)
        if trouble:
            print(f"{benchmark.work}: {trouble}.", file=sys.stderr)
        if results:
            print(*(rows := table.rows(benchmark.work, results)), sep="\n", flush=True)
            table.update(page, device, SECTIONS, {benchmark.work: rows})
        failed |= not results[0].passed if results else trouble != OUT_OF_TIME
    print(f"That took {(time.monotonic() - began) / 60:.1f} minutes. The table is {page}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
