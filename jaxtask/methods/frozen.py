"""Heads on features that never change, which are solved for and need no gradient steps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax

from jaxtask.methods.base import Variables, unit
from jaxtask.metrics import probe

_MOST_FOLDS = 20
_PROTOTYPE_SCALE = 5.0

Scorer = Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray]
"""From each class's support ``[its shot, ...]`` and ``[queries, ...]`` to logits ``[queries, classes]``."""


class Given(nn.Module):
    """Stands in for a backbone whose features have been computed. It may scale each to length one."""

    to_unit: bool = False

    def __call__(self, features: jax.Array, train: bool) -> jax.Array:
        return features

    @nn.nowrap
    def pool(self, features: jax.Array) -> jax.Array:
        return unit(features) if self.to_unit else features


class HeldOut(NamedTuple):
    """The calibrated ``loss`` and the ``accuracy`` on rows left out in turn; NaN if none could be."""

    loss: float
    accuracy: float


def solve_probe(
    features: np.ndarray, labels: np.ndarray, classes: int, groups: np.ndarray | None
) -> tuple[Variables, HeldOut]:
    """The linear head of ``jaxtask.probe``."""
    found = probe(features, labels, num_classes=classes, groups=groups)
    head = {"kernel": np.asarray(found.weights, np.float32), "bias": np.asarray(found.bias, np.float32)}
    return {"params": {"head": head}}, HeldOut(float(found.log_loss), float(found.accuracy))


def solve_prototypes(
    features: np.ndarray, labels: np.ndarray, classes: int, groups: np.ndarray | None
) -> tuple[Variables, HeldOut]:
    """The calibrated linear head, on unit features, that answers with the nearest prototype."""
    support = [unit_rows(features[labels == label]) for label in range(classes)]
    scale, held_out = calibrated(prototype_logits, support, by_class(groups, labels))
    kernel, bias = (np.float32(scale * part) for part in _prototype_head(support))
    return {"prototypes": {"kernel": kernel, "bias": bias}}, held_out


def unit_rows(features: np.ndarray) -> np.ndarray:
    """As ``unit``, on the host."""
    return features / np.sqrt(np.square(features).sum(-1, keepdims=True) + 1e-10)


def prototype_logits(support: Sequence[np.ndarray], query: np.ndarray) -> np.ndarray:
    """Minus the squared distance to each class's mean, up to a scale and a constant for each query."""
    kernel, bias = _prototype_head(support)
    return query @ kernel + bias


def _prototype_head(support: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Noise puts the mean of n images ``spread / n`` farther from everything, so that much is taken off."""
    sizes, means = np.array([len(own) for own in support]), np.stack([own.mean(0, float) for own in support])
    within = sum(np.square(own - mean).sum() for own, mean in zip(support, means, strict=True))
    spread = within / max(sizes.sum() - len(sizes), 1)
    scale = _PROTOTYPE_SCALE / max(means.var(0).sum() + spread, 1e-10)
    return scale * 2 * means.T, scale * (spread / sizes - np.square(means).sum(1))


def by_class(groups: np.ndarray | None, labels: np.ndarray) -> list[np.ndarray]:
    """The groups of each class's rows. Without any, each row is its own."""
    groups = np.arange(len(labels)) if groups is None else groups
    return [groups[labels == label] for label in np.unique(labels)]


def calibrated(
    score: Scorer, support: Sequence[np.ndarray], groups: Sequence[np.ndarray]
) -> tuple[float, HeldOut]:
    """The factor on the logits at which the mean confidence of held-out support images is their accuracy.

    One image of every class that has two is held out together, with its group. The accuracy counts one more
    hit and one more miss, so that a few images never give certainty. If none can be, the factor is 1.
    """
    pieces, truth = [], []
    for fold in range(min(max(map(len, support)), _MOST_FOLDS)):
        held = [label for label, own in enumerate(groups) if len(own) > fold and np.ptp(own)]
        gone = [groups[label][fold] for label in held]
        rest = [own[~np.isin(ids, gone)] for own, ids in zip(support, groups, strict=True)]
        if held and all(map(len, rest)):
            pieces.append(score(rest, np.stack([support[label][fold] for label in held])))
            truth += held
    if not truth:
        return 1.0, HeldOut(np.nan, np.nan)
    logits = np.concatenate(pieces, dtype=float)
    hits, typical = logits.argmax(1) == truth, max(np.ptp(logits, axis=1).mean(), 1e-10)

    def excess(power: float) -> float:
        confidence = softmax(logits * 10**power / typical, axis=1).max(1)
        return confidence.mean() - (hits.sum() + 1) / (len(hits) + 2)

    power = -2 if excess(-2) >= 0 else 3 if excess(3) <= 0 else brentq(excess, -2, 3)
    scale = 10**power / typical
    loss = -log_softmax(scale * logits, axis=1)[np.arange(len(truth)), truth].mean()
    return scale, HeldOut(float(loss), float(hits.mean()))
