import pytest

from experiments.benchmarks.__main__ import SECTIONS, row
from experiments.benchmarks.timing import Benchmark, Case, Result, difference, measure

BENCHMARKS = [benchmark for section in SECTIONS.values() for benchmark in section]
ONE_OF_EACH_KIND = {benchmark.build.__name__: benchmark for benchmark in reversed(BENCHMARKS)}
WHOLE_PROCESSES = {"large_table", "distance", "pilot", "predict"}  # They share their check with "labels".


@pytest.mark.parametrize("kind", sorted(ONE_OF_EACH_KIND.keys() - WHOLE_PROCESSES))
def test_each_kind_of_benchmark_agrees_with_float64(kind):
    assert measure(ONE_OF_EACH_KIND[kind], toy=True).passed


@pytest.mark.parametrize("found", [0.51, float("nan")])
def test_a_wrong_result_fails_its_benchmark(found):
    wrong = Benchmark("Work", "", lambda *_: Case(lambda: found, lambda x: difference(x, 0.5), 1e-3))
    assert "too large" in row(wrong, measure(wrong, toy=True))


def test_a_row_gives_the_ratio_of_the_warm_times():
    printed = row(Benchmark("Work", "SciPy", print), Result(2.0, 0.25, 1.0, 300, 1e-7, True))
    assert printed == "| Work | 2 s | 250 ms | SciPy | 1 s | 4.00 | 300 MB | 1e-07 |"
