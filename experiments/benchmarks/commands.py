"""Whole commands, start to finish.

    python experiments/benchmarks/commands.py [--celeba FOLDER] [--cub FOLDER] [--against CHECKOUT] [--toy]

Without --celeba, labels of its size are generated. A first run has an empty cache of compiled programs, and a
later one a full cache. Times are medians of three, in turns with those of another checkout of jaxtask.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv


def write_celeba(folder, rows):
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((rows, 40)) < rng.uniform(0.05, 0.6, 40), " 1", "-1").tolist()
    names = [f"{row + 1:06}.jpg" for row in range(rows)]
    lines = [str(rows), " ".join(f"Attribute_{i}" for i in range(40))]
    lines += [f"{name} {' '.join(row)}" for name, row in zip(names, answers, strict=True)]
    (folder / "list_attr_celeba.txt").write_text("\n".join(lines))
    identities = rng.integers(1, rows // 20 + 48, rows)
    (folder / "identity_CelebA.txt").write_text("".join(map("{} {}\n".format, names, identities)))
    return str(folder)


def write_table(path, rows):
    """40 columns of yes and no beside an id."""
    rng = np.random.default_rng(0)
    columns = {f"task{i}": (rng.random(rows) < 0.1 + i / 100).view(np.int8) for i in range(40)}
    pyarrow.csv.write_csv(pyarrow.table({"id": np.arange(rows), **columns}), path)
    return path


def write_pilot(folder, rows, tasks, classes):
    """The arguments for generated labels and their 768 features."""
    from estimates import generated

    features, labels = generated(rows, 768, tasks, classes)
    table, file = (str(Path(folder, f"pilot-{rows}{suffix}")) for suffix in (".csv", ".npy"))
    pyarrow.csv.write_csv(pyarrow.table({f"task{i}": own for i, own in enumerate(labels.T)}), table)
    np.save(file, features)
    return [table, "--model", file]


def run(command, checkout, cache):
    """Its seconds and peak megabytes."""
    environment = {**os.environ, "JAXTASK_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxtask", *command], cwd=checkout, env=environment, stdout=quiet, stderr=quiet
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--celeba", type=os.path.abspath, help="The CelebA folder.")
    parser.add_argument(
        "--cub", type=os.path.abspath, help="The CUB_200_2011 folder, to time `distance` too."
    )
    parser.add_argument("--against", help="Another checkout, to time beside this one.")
    parser.add_argument("--only", default="", help="Only the commands with this text.")
    parser.add_argument("--toy", action="store_true", help="A quick check.")
    options = parser.parse_args(arguments)
    checkouts = {"this": Path(__file__).parents[2]} | ({"other": options.against} if options.against else {})
    with tempfile.TemporaryDirectory() as folder:
        table = str(Path(folder, "table.csv"))
        celeba = options.celeba or write_celeba(Path(folder), 200 if options.toy else 202_599)
        commands = {"--help": ["--help"], "hardness CELEBA": ["hardness", celeba]}
        if not options.toy:
            commands["transferability CELEBA"] = ["transferability", celeba]
            commands |= {"distance CUB": ["distance", options.cub]} if options.cub else {}
            commands["transferability 2,000,000 x 40"] = ["transferability", write_table(table, 2_000_000)]
            commands["estimate 2,000 x 768, 40 tasks"] = ["estimate", *write_pilot(folder, 2000, 40, 2)]
            large = [*write_pilot(folder, 50_000, 1, 10), "--max-rows", "50000"]
            commands |= {f"{name} 50,000 x 768": [name, *large] for name in ("estimate", "rank")}
        print("| Command | Checkout | First run, s | Later, s | Peak MB |\n|---|---|--:|--:|--:|")
        for name in (name for name in commands if options.only in name):
            found = {checkout: [] for checkout in checkouts}
            for _ in range(1 if options.toy or table in commands[name] or "50,000" in name else 3):
                for checkout, place in checkouts.items():
                    with tempfile.TemporaryDirectory() as cache:
                        found[checkout].append([run(commands[name], place, cache) for _ in range(2)])
            for checkout, runs in found.items():
                (first, peak), (later, _) = np.median(runs, axis=0)
                print(
                    f"| `jaxtask {name}` | {checkout} | {first:.2f} | {later:.2f} | {peak:,.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
