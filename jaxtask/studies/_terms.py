"""What can be said of each pair of a task's classes from their attributes and from the base classes."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import RidgeCV

from jaxtask import metrics
from jaxtask.studies.distance import _training_tasks

TERMS = ("map", "attributes", "spread", "closeness", "tad")
_FLOOR = 0.02  # of the usual distance between base classes; it keeps the logarithm finite for twins
_TRAIN_TASKS = 2000

Term = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From attributes ``[classes, L]`` and tasks ``[n, way]`` to values for ``[n, way, way]`` pairs."""


def fit_terms(
    names: Sequence[str], attributes: np.ndarray, labels: np.ndarray, features: np.ndarray, seed: int
) -> Term:
    """The named terms along a last axis, from the ``features`` and ``labels`` of the base classes' images."""
    classes = np.unique(labels)
    base, groups = attributes[classes], [features[labels == label] for label in classes]
    prototypes = np.stack([group.mean(0, float) for group in groups])
    # A rotation that keeps every distance, and leaves no more columns than classes.
    axes, lengths, _ = np.linalg.svd(prototypes - prototypes.mean(0), full_matrices=False)
    place = _ridge(base, axes * lengths)
    spread = _ridge(base, np.log([group.var(0).sum() + 1e-12 for group in groups]))

    def tad(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        way = min(tasks.shape[1], len(base))
        train = len(values) + _training_tasks(jax.random.key(seed), np.arange(len(base)), way, _TRAIN_TASKS)
        found = metrics.mean_task_distance(np.vstack([values, base]), novel_tasks=tasks, train_tasks=train)
        return np.asarray(found)[:, None, None]

    terms: dict[str, Term] = {
        "map": lambda values, tasks: _log_distances(place(values), tasks, place(base), "sqeuclidean"),
        "attributes": lambda values, tasks: _log_distances(values, tasks, base, "cityblock"),
        "spread": lambda values, tasks: (own := spread(values)[tasks])[:, None] + own[..., None],
        "closeness": lambda values, tasks: np.asarray(metrics.task_closeness(values, tasks=tasks))[
            :, None, None
        ],
        "tad": tad,
    }

    def measure(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        shape = (*tasks.shape, tasks.shape[1])
        return np.stack(
            [np.broadcast_to(terms[name](values, tasks), shape) for name in names], -1, dtype=float
        )

    return measure


def _ridge(attributes: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression, with the penalty that best predicts a class that is left out."""
    penalties = attributes.var(0).sum() * np.logspace(-3, 1.5, 19)
    return RidgeCV(penalties).fit(attributes, targets).predict


def _log_distances(points: np.ndarray, tasks: np.ndarray, base: np.ndarray, metric: str) -> np.ndarray:
    usual = pdist(base, metric).mean() or 1
    return np.log(np.stack([cdist(points[task], points[task], metric) for task in tasks]) / usual + _FLOOR)
