"""How accuracy grows with labelled rows: the measured curve, and from it the accuracy at other sizes.

Growth is reckoned on the probit scale, where it is nearly regular. The constants were set on the design parts
of CelebA, CUB and Omniglot (``experiments/estimate.py``).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, ndtr, ndtri

from jaxtask.metrics import probe
from jaxtask.studies._shared.intervals import wilson

LEVEL = 0.9
PARTS = (8, 4, 2)

_REPEATS = 2
_USUAL_GROWTH = 0.35  # for each e-fold of rows, where classes have few
_ROWS_TO_HALVE_GROWTH = 20  # a class
_LATER_GROWTH, _TRUST_IN_SLOPE = 0.25, 0.35
_DOUBT_OF_GAIN, _DOUBT_OF_A_FOLD = 0.6, 0.02  # standard deviations
_WORTH_OF_A_ROW = 0.85  # Held-out errors share their training rows, so they are not quite independent.


class Pilot(NamedTuple):
    """One task's labelled ``rows``, their ``worth`` in independent ones, and what the probe found."""

    rows: int
    worth: float
    classes: int
    majority: float
    accuracy: float
    log_loss: float
    trained_share: float


def smaller_pilots(
    features: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray | None,
    parts: tuple[int, ...],
) -> list[pd.DataFrame]:
    """For each task of ``labels [n, T]``: heads fitted to 1 / part of ``order``, scored on the rest."""
    points: list[list[tuple[float, ...]]] = [[] for _ in labels.T]
    classes, units = int(labels.max()) + 1, np.arange(len(labels)) if groups is None else groups
    for part in parts:
        size = len(order) // part // (2 * classes) * (2 * classes)
        for rows in order[: _REPEATS * size].reshape(_REPEATS, size) if size else ():
            own = labels[rows]
            head = probe(
                features[rows],
                own,
                num_classes=classes,
                where=own >= 0,
                groups=None if groups is None else groups[rows],
            )
            unseen = ~np.isin(units, units[rows])
            weights, bias = np.asarray(head.weights), np.asarray(head.bias)
            scores = (features @ weights.reshape(len(weights), -1)).reshape(len(features), *bias.shape)
            for task, truth in enumerate(labels.T):
                rest, trained = np.flatnonzero(unseen & (truth >= 0)), np.sum(own[:, task] >= 0)
                if len(rest) and trained >= 2 * classes:
                    logs = log_softmax(scores[rest, task] + bias[task], axis=1)
                    loss = -logs[np.arange(len(rest)), truth[rest]].clip(-np.log(trained * classes)).mean()
                    points[task].append((part, trained, np.mean(logs.argmax(1) == truth[rest]), loss))
    columns = ["part", "rows", "accuracy", "log_loss"]
    return [pd.DataFrame(own, columns=columns, dtype=float).groupby("part").mean()[::-1] for own in points]


def reachable(pilot: Pilot) -> tuple[float, float, float]:
    """The accuracy of the head that is fitted to all rows, and its interval. Held-out heads saw fewer."""
    growth = _USUAL_GROWTH * _learned(pilot) / (1 + pilot.rows / pilot.classes / _ROWS_TO_HALVE_GROWTH)
    accuracy = _raised(pilot, growth * -np.log(pilot.trained_share))
    return accuracy, *wilson(accuracy, _WORTH_OF_A_ROW * pilot.worth * pilot.trained_share**0.5, LEVEL)


def projected(pilot: Pilot, curve: pd.DataFrame, rows: int) -> tuple[float, float, float]:
    """The same for a head that is fitted to so many ``rows``.

    Growth is partly the usual one of a task with so few rows a class, and partly the slope of its own curve,
    which is noisy and flattens.
    """
    accuracy, *ends = reachable(pilot)
    now, halved = _probit(accuracy, pilot), _ROWS_TO_HALVE_GROWTH * pilot.classes
    measured = [*(_probit(each, pilot) for each in curve.accuracy), now]
    slope = np.polyfit(np.log([*curve.rows, pilot.rows]), measured, 1)[0] if len(curve) else 0
    folds = np.log(rows / pilot.rows)
    gain = _learned(pilot) * _LATER_GROWTH * (folds - np.log((rows + halved) / (pilot.rows + halved)))
    gain += _TRUST_IN_SLOPE * max(slope, 0) * 2 * (1 - np.exp(-folds / 2))
    doubt = ndtri((1 + LEVEL) / 2) * np.hypot(_DOUBT_OF_GAIN * gain, _DOUBT_OF_A_FOLD * folds)
    below, above = np.hypot(ndtri(ends) - now, doubt)
    middle, low, high = ndtr(now + gain + np.array([0, -below, above]))
    middle = float(np.clip(middle + accuracy - ndtr(now), min(accuracy, pilot.majority), 1))
    return middle, min(low, middle), max(high, middle)


def _probit(accuracy: float, pilot: Pilot) -> float:
    return ndtri(np.clip(accuracy, 0.5 / pilot.rows, 1 - 0.5 / pilot.rows))


def _raised(pilot: Pilot, gain: float) -> float:
    start = _probit(pilot.accuracy, pilot)
    return float(np.clip(pilot.accuracy + ndtr(start + gain) - ndtr(start), 0, 1))


def _learned(pilot: Pilot) -> float:
    """From 0, for a task that has not been learned at all, to 1."""
    return np.tanh(max(_probit(pilot.accuracy, pilot) - _probit(pilot.majority, pilot), 0))
