"""Few-shot accuracy from a pilot: episodes of its own rows, scored by prototypes of unit features."""

from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.metrics.heads.forms import nearest_mean
from jaxtask.metrics.proportions import wilson
from jaxtask.studies.estimate._curve import LEVEL

_QUERIES = 2**18
_EPISODES = 30, 2000


class Episodic(NamedTuple):
    """The mean accuracy over classes, its interval, and ``confusion [K, K]``, whose rows sum to 1."""

    accuracy: float
    low: float
    high: float
    confusion: np.ndarray


def few_shot(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, shot: int, seed: int
) -> Episodic:
    """Few-shot accuracy for labels 0 to K - 1, of over ``shot`` rows each. No query is in a support group."""
    rng = np.random.default_rng(seed)
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    points = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    points, sizes = points - points.mean(0), np.bincount(labels)  # Distances stay, with less rounding.
    starts, episodes = sizes.cumsum() - sizes, int(np.clip(_QUERIES // len(labels), *_EPISODES))
    confusion = np.zeros((len(sizes),) * 2)
    as_query, as_support, supported = np.zeros((3, len(labels)))
    for _ in range(episodes):
        support, weight = _episode(labels, units, starts[:, None] + np.arange(shot), rng)
        weights, bias = nearest_mean(points[support].sum(1).T, np.full(len(sizes), shot, np.float32))
        called = np.argmax(points @ weights + bias, axis=1)
        np.add.at(confusion, (labels, called), weight / episodes)
        right = weight * (called == labels) / len(sizes)
        as_query += right / episodes
        as_support[support] += right.sum()
        supported[support] += 1
    accuracy = min(float(as_query.sum()), 1.0)
    # Each row moves the estimate both as a query and as a support, and groups are independent.
    influence = as_query + (as_support - supported * accuracy) / episodes
    spread = influence - (np.bincount(labels, influence) / sizes)[labels]
    members = np.bincount(np.unique([labels, units], axis=1)[0])[labels]
    variance = np.sum(np.bincount(units, spread * np.sqrt(members / (members - 1))) ** 2)
    worth = (
        accuracy * (1 - accuracy) / variance if 1e-9 < accuracy < 1 - 1e-9 and variance else units.max() + 1
    )
    return Episodic(accuracy, *wilson(accuracy, min(worth, 4 * len(labels)), LEVEL), confusion)


def _episode(
    labels: np.ndarray, units: np.ndarray, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws the support, and gives each query's weight in its class. Retries draw from fewer groups."""
    for attempt in range(100):
        keys = rng.random(len(labels))
        support = np.lexsort((keys[units] if attempt else keys, labels))[places]
        asked = ~np.isin(units, units[support])
        if (counts := np.bincount(labels, asked)).all():
            return support, asked / counts[labels]
    raise InputError(
        "Some class has no row left to test outside the groups of its support. Lower --shot, or add groups."
    )
