"""Whole commands, start to finish, on a generated file of CelebA's size.

    python experiments/benchmarks/commands.py [--cub FOLDER] [--toy]

The first run of each has an empty compilation cache; the later figure is the median of three more.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def write_celeba(folder, rows):
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((rows, 40)) < rng.uniform(0.05, 0.6, 40), " 1", "-1").tolist()
    names = [f"{row + 1:06}.jpg" for row in range(rows)]
    lines = [str(rows), " ".join(f"Attribute_{i}" for i in range(40))]
    lines += [f"{name} {' '.join(row)}" for name, row in zip(names, answers, strict=True)]
    (folder / "list_attr_celeba.txt").write_text("\n".join(lines))
    identities = rng.integers(1, rows // 20 + 48, rows)
    (folder / "identity_CelebA.txt").write_text("".join(map("{} {}\n".format, names, identities)))


def seconds(command, cache):
    start = time.perf_counter()
    environment = {**os.environ, "JAXTASK_CACHE": cache}
    subprocess.run(
        [sys.executable, "-m", "jaxtask", *command], check=True, capture_output=True, env=environment
    )
    return time.perf_counter() - start


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cub", help="The CUB_200_2011 folder, to time `distance` too.")
    parser.add_argument("--toy", action="store_true", help="A quick check.")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as celeba:
        write_celeba(Path(celeba), 200 if options.toy else 202_599)
        commands = {"--help": ["--help"], "hardness CELEBA": ["hardness", celeba]}
        if not options.toy:
            commands["transferability CELEBA"] = ["transferability", celeba]
        if options.cub:
            commands["distance CUB"] = ["distance", options.cub]
        print("| Command | First run, s | Later, s |\n|---|--:|--:|")
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as cache:
                first, *later = (seconds(command, cache) for _ in range(2 if options.toy else 4))
            print(f"| `jaxtask {name}` | {first:.2f} | {statistics.median(later):.2f} |", flush=True)


if __name__ == "__main__":
    main()
