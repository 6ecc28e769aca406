import importlib.util
import io
from pathlib import Path

import pandas as pd

SCRIPTS = Path(__file__).parents[2] / "experiments" / "benchmarks"


def test_the_training_benchmark_runs_at_toy_size(script):
    """With PyTorch installed, the script itself also requires both libraries to give the same loss."""
    printed = script("training", "--toy", "--repeats", 1)
    heading, values = printed.splitlines()
    names = heading.split()[1:]  # A device's name may hold spaces.
    row = pd.read_csv(io.StringIO(",".join(values.split()[-len(names) :])), names=names).iloc[0]
    assert row["jaxtask_ms"] > 0 and 0 <= row["waiting_%"] <= 100
    if values.split()[0] == "cpu":
        assert (row["ratio"] > 0) == (importlib.util.find_spec("torch") is not None)
