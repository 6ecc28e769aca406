"""What can be said of each pair of a task's classes from their attributes and from the base classes."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeCV

from jaxtask import metrics
from jaxtask.data import Attributes
from jaxtask.studies._shared.tad import tad, training_tasks

TERMS = ("map", "attributes", "closeness", "tad")
"""A pair's distance after the ridge map, or by its attributes; its task's closeness, or its task's TAD."""

_TRAIN_TASKS = 2000
_PENALTIES = np.logspace(-3, 1.5, 19)  # times the attributes' total variance

Term = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From attributes ``[classes, L]`` and tasks ``[n, way]`` to values for ``[n, way, way]`` pairs."""


def fit_terms(
    names: Sequence[str], attributes: np.ndarray, labels: np.ndarray, features: np.ndarray, seed: int
) -> Term:
    """The named terms along a last axis, from the ``features`` and ``labels`` of the base classes' images."""
    classes = np.unique(labels)
    base = attributes[classes]
    prototypes = np.stack([features[labels == label].mean(0, float) for label in classes])
    # A rotation that keeps every distance, and leaves no more columns than classes.
    axes, lengths, _ = np.linalg.svd(prototypes - prototypes.mean(0), full_matrices=False)
    ridge = RidgeCV(base.var(0).sum() * _PENALTIES).fit(base, axes * lengths / (lengths[0] or 1))

    def closeness(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return np.asarray(metrics.task_closeness(values, tasks=tasks))[:, None, None]

    def from_training(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        both, own = Attributes((), np.vstack([base, values])), np.arange(len(base))
        train = training_tasks(both, own, way=tasks.shape[1], count=_TRAIN_TASKS, seed=seed)
        return tad(both, tasks + len(base), train)[:, None, None]

    terms: dict[str, Term] = {
        "map": lambda values, tasks: _distances(ridge.predict(values), tasks, "euclidean"),
        "attributes": lambda values, tasks: _distances(values, tasks, "cityblock"),
        "closeness": closeness,
        "tad": from_training,
    }

    def measure(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        shape = (*tasks.shape, tasks.shape[1])
        return np.stack(
            [np.broadcast_to(terms[name](values, tasks), shape) for name in names], -1, dtype=float
        )

    return measure


def _distances(points: np.ndarray, tasks: np.ndarray, metric: str) -> np.ndarray:
    return np.stack([cdist(points[task], points[task], metric) for task in tasks])
