import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxtask.studies import _intervals as intervals
from jaxtask.studies import difficulty as _effects


def simulated(seed, count=400):
    rng = np.random.default_rng(seed)
    distance, luck = rng.uniform(size=count), rng.normal(0, 0.1, count)
    accuracies = {
        "a": 0.6 - 0.2 * distance + luck,
        "b": 0.62 - 0.2 * distance + luck + rng.normal(0, 0.01, count),
    }
    return pd.DataFrame(accuracies), pd.DataFrame({"d": distance})


def test_differences_are_those_of_a_paired_test():
    accuracies, _ = simulated(0)
    (row,) = intervals.paired_differences(accuracies).itertuples()
    expected = stats.ttest_rel(accuracies.b, accuracies.a).confidence_interval()
    assert (row.run, row.against) == ("b", "a")
    assert (row.difference_low, row.difference_high) == pytest.approx(expected)
    assert row.wins == np.mean(accuracies.b > accuracies.a) == pytest.approx(1 - row.losses)


def test_a_hand_worked_case_leaves_out_unmeasured_tasks():
    accuracies = pd.DataFrame({"a": [0.9, 0.7, 0.6, 0.2, 0.0]})
    (row,) = _effects.effects(accuracies, pd.DataFrame({"d": [0, 1, 2, 3, np.nan]}), 0.5).itertuples()
    assert (row.tasks, row.farthest_tasks) == (4, 2)
    assert (row.change, row.slope, row.intercept) == pytest.approx((-0.2, -0.22, 0.93))
    assert row.r == pytest.approx(-1.1 / np.sqrt(5 * 0.26))
    assert row.change_high - row.change == pytest.approx(12.706 * np.hypot(0.2, 0.1) / 2, abs=1e-3)


def test_the_interval_covers_the_true_change():
    rows = pd.concat(_effects.effects(a[["a"]], d, 0.05) for a, d in map(simulated, range(200)))
    truth = -0.2 * (0.975 - 0.5)
    assert 0.92 <= np.mean((rows.change_low < truth) & (truth < rows.change_high)) < 0.995


@pytest.mark.parametrize(("count", "chosen"), [(2400, 120), (600, 30), (60, 3), (10, 1)])
def test_the_farthest_twentieth(count, chosen):
    assert list(_effects.farthest(pd.Series(range(count)), 0.05)) == list(range(count)[: -chosen - 1 : -1])


def test_bins_are_scipy_s():
    accuracies, distances = simulated(1)
    distances[(distances.d > 0.3) & (distances.d < 0.5)] = 0.0
    found = _effects.binned_means(accuracies[["a"]], distances)
    means, edges, _ = stats.binned_statistic(distances.d, accuracies.a, bins=9)
    assert len(found) == 8 and found.tasks.sum() == 400
    np.testing.assert_allclose(found.accuracy, means[~np.isnan(means)])
    np.testing.assert_allclose(found.start, edges[:-1][~np.isnan(means)])
