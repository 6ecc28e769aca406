"""How accuracy changes with a distance. Each task is one observation."""

import itertools
import math

import numpy as np
import pandas as pd
from scipy import stats

from jaxtask.studies._shared.intervals import mean_interval, student

_BINS = 9


def farthest(distance: pd.Series, share: float) -> pd.Index:
    """The farthest ``share`` of measured tasks, rounded up. Ties go to earlier tasks, in random order."""
    return distance.nlargest(math.ceil(round(share * distance.count(), 6))).index


def effects(accuracies: pd.DataFrame, distances: pd.DataFrame, share: float) -> pd.DataFrame:
    """For each distance and run: the farthest tasks' accuracy less that of all, and the fitted line."""
    rows = []
    for name, run in itertools.product(distances, accuracies):
        distance = distances[name].dropna()
        accuracy, chosen = accuracies[run][distance.index], farthest(distance, share)
        far, rest = accuracy[chosen], accuracy.drop(chosen)
        # The farthest tasks are among all, so the change is a multiple of their gap to the rest.
        error = len(rest) / len(accuracy) * math.hypot(far.sem(), rest.sem())
        change = student("change", far.mean() - accuracy.mean(), error, min(len(far), len(rest)) - 1)
        counts = {"tasks": len(accuracy), "farthest_tasks": len(far)}
        means = {"accuracy": accuracy.mean(), "farthest_accuracy": far.mean()}
        rows.append({"distance": name, "run": run, **change, **_line(distance, accuracy), **counts, **means})
    return pd.DataFrame(rows)


def binned_means(accuracies: pd.DataFrame, distances: pd.DataFrame) -> pd.DataFrame:
    """For each distance and run, the means within nine bins of equal width. Empty bins are left out."""
    rows = []
    for name in distances:
        distance = distances[name].dropna()
        _, edges, numbers = stats.binned_statistic(distance, None, "count", _BINS)
        for run, (number, members) in itertools.product(accuracies, distance.groupby(numbers - 1)):
            accuracy = accuracies[run][members.index]
            place = {"start": edges[number], "end": edges[number + 1], "mean_distance": members.mean()}
            mean = mean_interval("accuracy", accuracy)
            rows.append({"distance": name, "run": run, **place, "tasks": len(members), **mean})
    return pd.DataFrame(rows)


def _line(distance: pd.Series, accuracy: pd.Series) -> dict[str, float]:
    line = stats.linregress(distance, accuracy)
    slope = student("slope", line.slope, line.stderr, len(distance) - 2)
    return {**slope, "intercept": line.intercept, "r": line.rvalue if accuracy.nunique() > 1 else np.nan}
