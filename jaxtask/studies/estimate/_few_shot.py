"""Few-shot accuracy from a pilot: episodes of its own rows, scored by prototypes of unit features."""

from typing import NamedTuple

import numpy as np

from jaxtask.studies.estimate._curve import wilson

_QUERIES = 2**18
_EPISODES = 30, 2000


class Episodic(NamedTuple):
    """The mean accuracy over classes, its interval, and ``confusion [K, K]``, whose rows sum to 1."""

    accuracy: float
    low: float
    high: float
    confusion: np.ndarray


def few_shot(features: np.ndarray, labels: np.ndarray, shot: int, rng: np.random.Generator) -> Episodic:
    """For labels 0 to K - 1, each with more than ``shot`` rows. All rows outside the support are queries."""
    points = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    points, sizes = points - points.mean(0), np.bincount(labels)  # Distances stay, with less rounding.
    starts, episodes = sizes.cumsum() - sizes, int(np.clip(_QUERIES // len(labels), *_EPISODES))
    confusion = np.zeros((len(sizes),) * 2)
    as_query, as_support, supported = np.zeros((3, len(labels)))
    for _ in range(episodes):
        support = np.lexsort((rng.random(len(labels)), labels))[starts[:, None] + np.arange(shot)]
        prototypes = points[support].mean(1)
        called = np.argmax(points @ prototypes.T - np.square(prototypes).sum(1) / 2, axis=1)
        weight = 1 / (sizes[labels] - shot)
        weight[support] = 0
        np.add.at(confusion, (labels, called), weight / episodes)
        right = weight * (called == labels) / len(sizes)
        as_query += right / episodes
        as_support[support] += right.sum()
        supported[support] += 1
    accuracy = min(float(as_query.sum()), 1.0)
    # Each row moves the estimate both as a query and as a support, and rows are independent.
    influence = as_query + (as_support - supported * accuracy) / episodes
    spread = influence - (np.bincount(labels, influence) / sizes)[labels]
    variance = np.sum(spread**2 * sizes[labels] / (sizes[labels] - 1))
    worth = accuracy * (1 - accuracy) / variance if 1e-9 < accuracy < 1 - 1e-9 and variance else len(labels)
    return Episodic(accuracy, *wilson(accuracy, min(worth, 4 * len(labels))), confusion)
