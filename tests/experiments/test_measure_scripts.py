import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "experiments"


def rows(text):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()[2:]]


def test_estimator_table_has_the_true_entropies(script):
    assert [row[3] for row in rows(script("estimators", "--toy"))] == ["2.303", "1.677", "0.000"]


def test_benchmarks_agree_with_their_peers():
    command = [sys.executable, SCRIPTS / "benchmarks" / "measures.py", "--toy", "--only", "5-way | SciPy"]
    found = rows(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    assert [row[:2] for row in found] == [["Exact TAD, 5-way", "SciPy loop"]]


def test_command_benchmark_reads_its_generated_file(script):
    assert [row[0] for row in rows(script("benchmarks/commands", "--toy"))] == [
        "`jaxtask --help`",
        "`jaxtask hardness CELEBA`",
    ]
