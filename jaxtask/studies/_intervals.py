"""Intervals over rows, episodes or seeds."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxtask.metrics.heads import HeldOut
from jaxtask.metrics.heads.growth import GROWTH, Growth, wilson, with_all_rows


def student(name: str, value: float, error: float, freedom: int) -> dict[str, float]:
    """The columns ``name``, ``name_low`` and ``name_high``: an estimate and Student's 95% interval."""
    reach = stdtrit(freedom, 0.975) * error
    return {name: value, f"{name}_low": value - reach, f"{name}_high": value + reach}


def mean_interval(name: str, values: pd.Series) -> dict[str, float]:
    """A mean and its 95% interval, as columns. Differences on the same episodes give a paired interval."""
    return student(name, values.mean(), values.sem(), values.count() - 1)


def paired_differences(accuracies: pd.DataFrame) -> pd.DataFrame:
    """The paired difference of every two columns, better first, with its shares of wins and losses."""
    ranked = accuracies.mean().sort_values(ascending=False, kind="stable").index
    rows = []
    for run, against in itertools.combinations(ranked, 2):
        first, second = (column for _, column in accuracies[[run, against]].dropna().items())
        shares = {"wins": (first > second).mean(), "losses": (first < second).mean()}
        rows.append({"run": run, "against": against, **mean_interval("difference", first - second), **shares})
    return pd.DataFrame(rows)


def influence(units: pd.DataFrame) -> pd.Series:
    """How far each of an evaluation's ``units`` moves its accuracy. These sum to 0."""
    right, predictions = (units.set_index("unit")[name] for name in ("right", "predictions"))
    return (right - predictions * right.sum() / predictions.sum()) / predictions.sum()


def reach_over_seeds_and_test(
    by_seed: pd.Series, by_unit: pd.Series, predictions: float, level: float
) -> float:
    """Half the width of the interval of a mean over seeds that were all tested on the same units.

    The Student's intervals over seeds and over units add as squares, which keeps the level whichever varies
    more (Banerjee 1961). ``by_unit`` is the mean ``influence``. It gains one prediction that falls each way,
    or a few lucky rows would look certain. One seed gives NaN.
    """
    units = len(by_unit)
    of_test = (by_unit**2).sum() * units / max(units - 1, 1) + 2 / predictions**2
    quantiles = stdtrit([by_seed.count() - 1, units - 1], (1 + level) / 2)
    return float(np.hypot(*quantiles * [by_seed.sem(), of_test**0.5]))


def reachable(
    held_out: HeldOut, worth: float, level: float, growth: Growth = GROWTH
) -> tuple[float, float, float]:
    """A head's expected accuracy on new rows, and its interval. ``worth`` is the effective sample size."""
    accuracy = float(with_all_rows(held_out, growth))
    shared = growth.shared_luck * (4 * accuracy * (1 - accuracy)) ** 2 / (float(held_out.classes) - 1)
    rows = worth * growth.worth_of_row * float(held_out.trained_share) ** 0.5 / (1 + shared)
    return accuracy, *wilson(accuracy, rows, level)
