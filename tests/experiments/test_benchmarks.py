import math
import os
import sys
import time

import pytest

from experiments.benchmarks import table, timing
from experiments.benchmarks.__main__ import BENCHMARKS, main
from experiments.benchmarks.timing import Benchmark, Case, Peer, Result, Timing, difference, isolated, measure

ONE_OF_EACH_KIND = {benchmark.build.__name__: benchmark for benchmark in reversed(BENCHMARKS)}
# They share their way of running with "labels".
WHOLE_PROCESSES = {"large_table", "distance", "pilot", "predict", "many_seeds"}


def results_of(*case, toy=False, **more):
    *_, last = measure(Benchmark("Work", lambda *_: Case(*case, **more)), toy)
    return last


@pytest.mark.parametrize("kind", sorted(ONE_OF_EACH_KIND.keys() - WHOLE_PROCESSES))
def test_each_kind_of_benchmark_passes_its_check(kind):
    *_, results = measure(ONE_OF_EACH_KIND[kind], toy=True)
    assert results[0].passed


@pytest.mark.parametrize("found", [0.51, float("nan")])
def test_a_wrong_result_fails_its_benchmark(found):
    results = results_of(lambda: found, lambda x: difference(x, 0.5), 1e-3, toy=True)
    assert "too large" in table.rows("Work", results)[0]


def test_a_row_gives_the_ratio_of_the_warm_times():
    result = Result(2.0, 300, 1e-7, True, Timing(0.25, 0.9), "SciPy", Timing(1.0))
    assert table.rows("Work", [result]) == [
        "| Work | 2 s | 250 ms, 90% busy | SciPy | 1 s | 4.00 | 300 MB | 1e-07 |"
    ]


def test_a_missing_or_failing_peer_loses_no_other_figure():
    peers = [
        Peer("Missing", lambda: __import__("no_such_peer")),
        Peer("Bad", lambda: 1 / 0),
        Peer("Good", int),
    ]
    missing, bad, good = results_of(float, float, 0, peers)
    assert (missing.excuse, bad.excuse) == ("not installed", "failed")
    assert math.isnan(missing.theirs.seconds) and math.isnan(bad.theirs.seconds)
    assert not any(math.isnan(each.seconds) for each in (missing.ours, bad.ours, good.ours, good.theirs))


def then_crash():
    yield "measured"
    os._exit(1)


def then_hang():
    time.sleep(600)
    yield "measured"


def test_a_case_that_crashes_keeps_what_it_had_and_one_that_hangs_is_stopped():
    assert isolated(then_crash) == ("measured", "its process failed")
    assert isolated(then_hang, seconds=0.1) == (None, timing.OUT_OF_TIME)


def test_a_gpu_is_as_busy_as_its_driver_reads_during_the_call(tmp_path, monkeypatch):
    driver, printed = tmp_path / "nvidia-smi", tmp_path / "printed"
    driver.write_text(f"#!/bin/sh\nprintf '0\\n100\\n[N/A]\\n50\\n'\n: > {printed}\nexec sleep 600\n")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(timing, "on_cpu", lambda: False)

    def call():
        while not printed.exists():
            time.sleep(0.01)

    assert timing._timed(call, watched=True).busy == 0.75


def test_new_rows_replace_only_those_of_their_own_case(tmp_path):
    page = tmp_path / "device.md"
    sections = {"One": [Benchmark("A", print), Benchmark("A, large", print)], "Two": [Benchmark("B", print)]}
    table.update(
        page, "device", sections, {"A, large": ["| A, large | 1 |"], "A": ["| A | 2 |", "| A | 3 |"]}
    )
    assert "Two" not in page.read_text()
    table.update(page, "device", sections, {"B": ["| B | 4 |"], "A": ["| A | 5 |"]})
    rows = [line for line in page.read_text().splitlines() if line.startswith(("| A", "| B"))]
    assert rows == ["| A | 5 |", "| A, large | 1 |", "| B | 4 |"]
    assert len({each.work for each in BENCHMARKS}) == len(BENCHMARKS)


def test_an_unknown_case_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--only", "no such case"])
    with pytest.raises(SystemExit):
        main()
    assert "No case has 'no such case'" in capsys.readouterr().err
