"""Fits the constants of an estimate's correction, projection and intervals, on the design part of the data.

Each pilot's estimate is set against its head's accuracy on other rows, and its projection against that of a
head with more rows. Gaussian classes and noise join the real sets, to stand for features of other kinds.
The centres are fitted to each kind of pilot's bias, and the intervals by likelihood.
This script alone imports from inside jaxtask, since it must vary the very formulas that estimates use.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
import pilots
from common import show
from scipy.optimize import minimize

import jaxtask
from jaxtask.classify.pilot import shuffled
from jaxtask.metrics.heads.growth import GROWTH
from jaxtask.studies._intervals import reachable
from jaxtask.studies.estimate._measuring import LEVEL, projected, smaller_pilots

# For each set: classes, rows per class in the pilot, and rows per class to project to.
BALANCED = {
    "CUB": [(10, 5, 25), (10, 10, 25), (40, 3, 0), (40, 5, 0)],
    "Omniglot": [(10, 5, 14), (10, 10, 0), (40, 5, 0)],
    "Banking77": [(10, 3, 12), (10, 5, 30), (10, 20, 0), (40, 5, 0)],
    "TREC": [(6, 5, 40), (6, 20, 60)],
    "CelebA": [(2, 5, 40), (2, 10, 0), (2, 25, 100)],
}
NATURAL = {"CelebA": [(250, 2000), (1000, 4000)], "TREC": [(200, 1600)], "Banking77": [(600, 2400)]}
RANGES = dict.fromkeys(GROWTH._fields, (0.1, 2)) | {"rows_to_halve": (5, 80), "doubt_of_fold": (0.005, 0.1)}
rng = np.random.default_rng(0)


class Case(NamedTuple):
    """``truth`` is on ``tested`` other rows; ``later`` is the same for a head with ``at`` rows."""

    kind: str
    held_out: tuple
    truth: float
    tested: int
    curve: np.ndarray | None = None
    at: int = 0
    later: float = np.nan


def cases_of(kind, features, labels, rows, more, test, balanced):
    """One for each column of the labels."""

    def accuracies(heads):
        for head, own in zip(heads, labels[test].T, strict=True):
            right = pd.Series(head.predict(features[test]) == own)
            yield right.groupby(own).mean().mean() if balanced else right.mean()

    heads = jaxtask.fit_head(features[rows], labels[rows])
    found = [
        Case(kind, head.held_out, truth, len(test))
        for head, truth in zip(heads, accuracies(heads), strict=True)
    ]
    if not len(more):
        return found
    later = accuracies(jaxtask.fit_head(features[more], labels[more]))
    for i, (head, own) in enumerate(zip(heads, labels[rows].T, strict=True)):
        codes = np.unique(own, return_inverse=True)[1][:, None]
        curve = smaller_pilots(features[rows], codes, shuffled(codes, None, rng), None, head.form)[0]
        found[i] = found[i]._replace(curve=curve[~np.isnan(curve[:, 0])], at=len(more), later=next(later))
    return found


def all_cases(root, count):
    for name, kinds in BALANCED.items():
        data = pilots.pool(name, root, "design")
        for way, each, more in kinds:
            for number in range(count if way > 2 else 2 * count):
                column = number % len(data.dataset.tasks)
                labels, order = data.dataset.labels[:, [column]], rng.permutation(data.rows)
                order = order[np.isin(labels[order, 0], rng.permutation(np.unique(labels[order]))[:way])]
                place = pd.Series(order).groupby(labels[order, 0]).cumcount().to_numpy()
                test = order[(place >= max(each, more)) & (place < max(each, more) + 300)]
                rows, larger = order[place < each], order[place < more]
                yield from cases_of(f"{name} {way}x{each}", data.features, labels, rows, larger, test, True)
        for size, more in NATURAL.get(name, ()):
            for _ in range(max(count // (4 if len(data.dataset.tasks) == 1 else 16), 1)):
                order, labels = rng.permutation(data.rows), data.dataset.labels
                varied = labels[:, np.ptp(labels[order[:size]], axis=0) > 0]
                test = order[more : more + 3000]
                yield from cases_of(
                    f"{name} {size}", data.features, varied, order[:size], order[:more], test, False
                )
    for way, width, signal in (5, 30, 0.4), (10, 100, 0.35), (20, 200, 0.3):
        labels, rows = np.arange(1000 + 20 * way)[:, None] % way, np.arange(1000 + 20 * way)
        for _ in range(2 * count):
            features = signal * rng.normal(size=(way, width))[labels[:, 0]] + rng.normal(
                size=(len(rows), width)
            )
            yield from cases_of(
                f"Gaussian {way}x5", features, labels, rows[: 5 * way], rows[:0], rows[-1000:], True
            )
    for way, each in (2, 10), (2, 50), (10, 5):
        for _ in range(8 * count):
            head = jaxtask.fit_head(rng.normal(size=(way * each, 64)), np.arange(way * each) % way)
            yield Case(f"Noise {way}x{each}", head.held_out, 1 / way, 10**6)


def now(case, growth):
    return case.truth, *reachable(case.held_out, case.held_out.rows, LEVEL, growth)


def later(case, growth):
    return case.later, *projected(case.held_out, case.held_out.rows, case.curve, case.at, growth)


def judged(cases, answer, growth):
    """Each case's error, and the deviation that its interval and the test's own noise allow on that side."""
    truth, middle, low, high = np.array([answer(case, growth) for case in cases], float).T
    noise = np.sqrt(truth * (1 - truth) / [case.tested for case in cases])
    deviation = np.hypot(np.where(truth < middle, middle - low, high - middle) / 1.645, noise)
    return pd.DataFrame(
        {"kind": [case.kind for case in cases], "error": middle - truth, "deviation": deviation}
    )


def bias(table):
    kinds = table.groupby("kind").error
    return np.sum(kinds.mean() ** 2 / (kinds.sem() ** 2 + 0.005**2))


def surprise(table):
    return np.mean(np.log(table.deviation) + (table.error / table.deviation) ** 2 / 2)


def fitted(cases, answer, loss, growth, names):
    """From the middle of each constant's range."""

    def varied(logs):
        return growth._replace(**dict(zip(names, np.exp(logs).tolist(), strict=True)))

    ranges = np.log([RANGES[name] for name in names])
    found = minimize(
        lambda logs: loss(judged(cases, answer, varied(logs))),
        ranges.mean(1),
        bounds=ranges,
        options={"eps": 1e-2, "maxiter": 15},
    )
    return varied(found.x)


def summary(cases, answer, growth):
    table = judged(cases, answer, growth)
    table = table.assign(bias=100 * table.error, held=table.error.abs() < 1.645 * table.deviation)
    return table.groupby("kind", sort=False)[["bias", "held"]].mean().add_prefix(f"{answer.__name__}_")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, help="the folder that pilots.py reads")
    parser.add_argument("--pilots", type=int, default=48, help="of each kind")
    arguments = parser.parse_args()
    cases = list(all_cases(arguments.data, arguments.pilots))
    growing = [case for case in cases if case.at]
    growth = fitted(cases, now, bias, GROWTH, ["early", "rows_to_halve"])
    growth = fitted(cases, now, surprise, growth, ["worth_of_row", "shared_luck"])
    growth = fitted(growing, later, bias, growth, ["later", "trust_in_slope"])
    growth = fitted(growing, later, surprise, growth, ["doubt_of_gain", "doubt_of_fold"])
    show(pd.DataFrame({"constant": growth._fields, "fitted": growth, "in_use": GROWTH}))
    show(summary(cases, now, growth).join(summary(growing, later, growth)).reset_index())
