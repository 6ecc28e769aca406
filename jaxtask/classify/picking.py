"""Which rows teach the most: Uncertainty Herding (Bae, Oliveira and Sutherland, arXiv 2412.20644)."""

from dataclasses import replace

import numpy as np

from jaxtask.classify.classifier import fit_classifier
from jaxtask.classify.neighbours import squared_distances
from jaxtask.classify.pilot import Pilot

_SHARPNESS = 1.5
_TARGETS = 4000
_AT_ONCE = 64
_MOST_DISCOUNT = 0.9  # of a row's weight, where a head that is always right is sure


def doubts(points: np.ndarray, known: Pilot) -> tuple[np.ndarray, np.ndarray]:
    """Each point's weight, and whether a head that is fitted to the ``known`` rows is uncertain of it.

    The weight falls as the margin between the two likeliest classes grows, more so for an accurate head.
    """
    weights, torn = [], np.zeros(len(points), bool)
    known = replace(known, tasks=[task for task in known.tasks if len(known.classes(task)[0]) > 1])
    for head in fit_classifier(known, "kernel", with_trust=False).heads.values() if known.tasks else ():
        second, first = np.partition(head.probabilities(points), -2, 1)[:, -2:].T
        weights.append(1 - _MOST_DISCOUNT * np.nan_to_num(head.accuracy) * (first - second))
        torn |= (first - second < 0.5) & np.isfinite(head.accuracy)
    return np.mean(weights, 0) if weights else np.ones(len(points)), torn


def herd(points: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> np.ndarray:
    """Picks ``count`` of the scaled points and returns their indices, the most useful first.

    Each is the c that most raises ``sum_i weights[i] * max_s k(i, s)`` when it joins the s that are chosen or
    ``covered``, for a Gaussian k. The sum is over the first few thousand points, which must be random.
    """
    targets = points[: max(_TARGETS, 2 * count)]
    weights = weights[: len(targets)].astype(np.float32)
    reach, best = np.empty((len(points), len(targets)), np.float32), np.zeros(len(targets), np.float32)
    for _, squares in squared_distances(covered, targets):
        best = np.maximum(best, weights * np.exp(-_SHARPNESS * squares.min(0)))
    gains = np.empty(len(points))
    for block, squares in squared_distances(points, targets):
        reach[block] = weights * np.exp(-_SHARPNESS * squares)
        gains[block] = np.maximum(reach[block] - best, 0).sum(1)
    chosen: list[int] = []
    while len(chosen) < count:  # Gains only fall, so just the leading ones need be brought up to date.
        leading = np.argsort(-gains)[: min(_AT_ONCE, len(gains) - len(chosen))]
        gains[leading] = np.maximum(reach[leading] - best, 0).sum(1)
        if gains[place := leading[gains[leading].argmax()]] >= gains.max():
            chosen.append(place)
            best, gains[place] = np.maximum(best, reach[place]), -1
    return np.array(chosen, int)
