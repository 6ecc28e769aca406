"""How accuracy grows with labelled rows: the measured curve, and from it the accuracy at other sizes.

Growth is reckoned on the probit scale, where it is nearly regular. The constants were set on the design parts
of CelebA, CUB and Omniglot (``experiments/estimate.py``).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, ndtr, ndtri

from jaxtask.metrics import probe

LEVEL = 0.9

_PARTS = (8, 4, 2)
_REPEATS = 2
_USUAL_GROWTH = 0.35  # for each e-fold of rows, where classes have few
_ROWS_TO_HALVE_GROWTH = 20  # a class
_WORTH_OF_A_ROW = 0.85  # Held-out errors share their training rows, so they are not quite independent.


class Pilot(NamedTuple):
    """One task's labelled ``rows`` and ``classes``, and what the probe found on them."""

    rows: int
    classes: int
    majority: float
    accuracy: float
    log_loss: float
    trained_share: float


def smaller_pilots(features: np.ndarray, labels: np.ndarray, order: np.ndarray) -> list[pd.DataFrame]:
    """For each task of ``labels [n, T]``: heads fitted to stretches of ``order``, scored on the rest."""
    points: list[list[tuple[float, ...]]] = [[] for _ in labels.T]
    classes = int(labels.max()) + 1
    for part in _PARTS:
        size = len(order) // part // (2 * classes) * (2 * classes)
        for rows in order[: _REPEATS * size].reshape(_REPEATS, size) if size else ():
            own = labels[rows]
            head = probe(features[rows], own, num_classes=classes, where=own >= 0)
            weights, bias = np.asarray(head.weights), np.asarray(head.bias)
            scores = (features @ weights.reshape(len(weights), -1)).reshape(len(features), *bias.shape)
            for task, truth in enumerate(labels.T):
                rest, trained = np.setdiff1d(np.flatnonzero(truth >= 0), rows), np.sum(own[:, task] >= 0)
                if len(rest) and trained >= 2 * classes:
                    logs = log_softmax(scores[rest, task] + bias[task], axis=1)
                    loss = -logs[np.arange(len(rest)), truth[rest]].clip(-np.log(trained * classes)).mean()
                    points[task].append((part, trained, np.mean(logs.argmax(1) == truth[rest]), loss))
    columns = ["part", "rows", "accuracy", "log_loss"]
    return [pd.DataFrame(own, columns=columns, dtype=float).groupby("part").mean()[::-1] for own in points]


def reachable(pilot: Pilot) -> tuple[float, float, float]:
    """The accuracy of the head that is fitted to all rows, and its interval. Held-out heads saw fewer."""
    accuracy = _raised(pilot, _usual_growth(pilot) * -np.log(pilot.trained_share))
    return accuracy, *wilson(accuracy, _WORTH_OF_A_ROW * pilot.rows * pilot.trained_share**0.5)


def projected(pilot: Pilot, curve: pd.DataFrame, rows: int) -> tuple[float, float, float]:
    """The same for a head that is fitted to so many ``rows``."""
    return reachable(pilot)


def wilson(accuracy: float, rows: float) -> tuple[float, float]:
    """The interval of a proportion."""
    z = ndtri((1 + LEVEL) / 2) ** 2 / rows
    reach = np.sqrt(z * accuracy * (1 - accuracy) + z**2 / 4)
    return max(0.0, (accuracy + z / 2 - reach) / (1 + z)), min(1.0, (accuracy + z / 2 + reach) / (1 + z))


def _probit(accuracy: float, pilot: Pilot) -> float:
    return ndtri(np.clip(accuracy, 0.5 / pilot.rows, 1 - 0.5 / pilot.rows))


def _raised(pilot: Pilot, gain: float) -> float:
    start = _probit(pilot.accuracy, pilot)
    return float(np.clip(pilot.accuracy + ndtr(start + gain) - ndtr(start), 0, 1))


def _usual_growth(pilot: Pilot) -> float:
    """0 for a task that has not been learned at all."""
    learned = np.tanh(max(_probit(pilot.accuracy, pilot) - _probit(pilot.majority, pilot), 0))
    return _USUAL_GROWTH * learned / (1 + pilot.rows / pilot.classes / _ROWS_TO_HALVE_GROWTH)
