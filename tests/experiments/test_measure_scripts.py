import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "experiments"


def rows(text):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()[2:]]


def test_estimator_table_has_the_true_entropies(script):
    assert [row[3] for row in rows(script("estimators", "--toy"))] == ["2.303", "1.677", "0.000"]


def benchmark(name, *arguments):
    command = [sys.executable, SCRIPTS / "benchmarks" / f"{name}.py", "--toy", *arguments]
    return rows(subprocess.run(command, capture_output=True, check=True, text=True).stdout)


@pytest.mark.parametrize("case", ["5-way | SciPy loop", "binary tasks | NumPy's X'X", "| NumPy's bincount"])
def test_benchmarks_agree_with_their_peers(case):
    assert [row[1] for row in benchmark("measures", "--only", case)] == [case.split("| ")[1]]


def test_svm_benchmark_agrees_with_scikit_learn():
    [row] = benchmark("svm")
    assert (row[0], row[4]) == ("Generated, 500 x 16", "40")
    assert float(row[7]) == pytest.approx(1, abs=1e-3)


def test_command_benchmark_reads_its_generated_file(script):
    assert [row[0] for row in rows(script("benchmarks/commands", "--toy"))] == [
        "`jaxtask --help`",
        "`jaxtask hardness CELEBA`",
    ]


def test_the_benchmark_of_estimates_runs_at_toy_size(script):
    header, line = script("benchmarks/estimates", "--toy").splitlines()
    assert header.startswith("case,") and all(float(time) > 0 for time in line.split(",")[1:3])
