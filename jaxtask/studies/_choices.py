"""A choice model of which class a query is given, and how far it errs on classes that it was not fitted on.

A query of class i is called j with odds ``exp(weights @ terms[i, j])`` against being called i.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

FEWEST_CLASSES = 3
_PENALTY = 0.1  # on standardised weights, beside a log-likelihood in which each class counts once
_MOST_STEPS = 50


class Choices(NamedTuple):
    """What a model answered.

    Attributes:
        tasks: ``[tasks, way]`` classes.
        terms: ``[tasks, way, way, terms]``, standardised, of which the first is constant.
        answers: ``[tasks, episodes, way, way]``: the share of the queries of class i that were called j.
    """

    tasks: np.ndarray
    terms: np.ndarray
    answers: np.ndarray

    @property
    def accuracy(self) -> np.ndarray:
        """``[tasks, episodes]``."""
        return accuracy_of(self.answers)


def accuracy_of(confusion: np.ndarray) -> np.ndarray:
    """The accuracy of confusion matrices ``[..., way, way]`` whose rows sum to 1."""
    return np.diagonal(confusion, axis1=-2, axis2=-1).mean(-1)


def confusion_of(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``[..., way, way]``. No wrong answer is likelier than the right one, however alike two classes are."""
    return special.softmax(np.minimum(terms @ weights, 0) * (1 - np.eye(terms.shape[-2])), axis=-1)


def fit_weights(choices: Choices, kept: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """The most likely weights, by Newton's method, from the classes that ``kept [tasks, way]`` marks.

    The odds between two answers do not depend on the others, so a class can be struck out of a task.
    """
    way, width = choices.terms.shape[-2:]
    terms = (choices.terms * (1 - np.eye(way))[..., None])[kept]
    offered = np.broadcast_to(kept[:, None], (len(kept), way, way))[kept]
    answers = choices.answers.mean(1)[kept] * offered
    answers *= len(np.unique(choices.tasks[kept])) / len(answers)
    totals, flat = answers.sum(-1, keepdims=True), terms.reshape(-1, width)
    penalty = np.diag([1e-4, *[_PENALTY] * (width - 1)])
    weights = np.zeros(width) if start is None else start
    for _ in range(_MOST_STEPS):
        odds = np.exp((flat @ weights).reshape(answers.shape)) * offered
        chances = odds / odds.sum(-1, keepdims=True)
        expected, means = (totals * chances).reshape(-1, 1), (chances[:, None] @ terms)[:, 0]
        slope = flat.T @ (answers.ravel() - expected.ravel()) - penalty @ weights
        curvature = flat.T @ (expected * flat) - means.T @ (totals * means) + penalty
        step = np.linalg.solve(curvature, slope)
        weights = weights + step / max(1, np.abs(step).max())
        if np.abs(step).max() < 0.02:  # What is left is about the square of this.
            break
    return weights


def held_out_accuracy(choices: Choices, weights: np.ndarray) -> np.ndarray:
    """Each task's forecast from weights fitted without any of its classes; NaN if too few others remain."""
    tasks = choices.tasks
    forecasts = np.full(len(tasks), np.nan)
    if len(np.unique(tasks)) - tasks.shape[1] >= FEWEST_CLASSES:
        pooled = choices._replace(answers=choices.answers.mean(1, keepdims=True))
        for index, task in enumerate(tasks):
            refitted = fit_weights(pooled, ~np.isin(tasks, task), weights)
            forecasts[index] = accuracy_of(confusion_of(choices.terms[index], refitted))
    return forecasts


def task_reaches(choices: Choices, held_out: np.ndarray, level: float) -> list[float]:
    """Half the width of an interval for one episode and for a task's mean, as ``interval`` takes it.

    A task's episodes share its forecast's error and nothing else, so their products estimate its square.
    """
    errors = _steady(choices.accuracy) - _steady(held_out)[:, None]
    count = errors.shape[1]
    shared = (errors.sum(1) ** 2 - (errors**2).sum(1)) / (count * (count - 1))
    # Classes are the independent units, not tasks.
    quantile = stats.t.ppf((1 + level) / 2, len(np.unique(choices.tasks)) - 1)
    episode = np.mean(errors**2)
    return [quantile * episode**0.5, quantile * min(max(shared.mean(), stats.sem(shared)), episode) ** 0.5]


def overall_reach(choices: Choices, weights: np.ndarray, classes: np.ndarray, level: float) -> np.ndarray:
    """Half the width of an interval for the mean over all tasks, for each number of new ``classes``.

    Some classes are easier than their attributes say. A jackknife finds what that luck does to the fit on the
    validation classes, and the new ones have luck of their own.
    """
    known = np.unique(choices.tasks)
    refitted = (fit_weights(choices, choices.tasks != label, weights) for label in known)
    levels = _steady(np.array([accuracy_of(confusion_of(choices.terms, each)).mean() for each in refitted]))
    variance = (len(known) - 1) * levels.var() * (1 + len(known) / classes)
    return stats.t.ppf((1 + level) / 2, len(known) - 1) * variance**0.5


def widened(reach: float, shift: float, level: float) -> float:
    """The half-width that still covers this share of normal errors when their mean is off by ``shift``."""
    deviation = max(reach / special.ndtri((1 + level) / 2), 1e-3 * shift, 1e-9)
    return deviation * stats.ncx2.ppf(level, 1, (shift / deviation) ** 2) ** 0.5


def interval(accuracy: np.ndarray, reach: float) -> list[np.ndarray]:
    """The low and high ends, which stay within 0 and 1."""
    return [np.sin(np.clip(_steady(accuracy) + side, 0, np.pi / 2)) ** 2 for side in (-reach, reach)]


def _steady(accuracy: np.ndarray) -> np.ndarray:
    """The scale on which a proportion's noise does not shrink toward 0 and 1."""
    return np.arcsin(np.sqrt(np.clip(accuracy, 0, 1)))
