"""From held-out scores to probabilities. Arrays are ``[candidates, classes, rows]``."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask.metrics._checks import namespace, traced

_STEPS = 12
_LEAST_SLOPE = 0.01


class LogitScaling(NamedTuple):
    """Logits are ``slope * scores + weight * log(class shares)``, with this summed ``brier`` score."""

    slope: Any
    weight: Any
    brier: Any


def centred(scores: Any, truth: Any, offered: Any) -> tuple[Any, Any, Any]:
    """Scores minus each row's mean over offered classes; and each candidate's mean top score and spread."""
    xp, counted = namespace(scores, truth), truth.sum(0)
    shares = offered / xp.maximum(offered.sum(0), 1).astype(scores.dtype)[None]
    scores = (scores - xp.einsum("pkn,kn->pn", scores, shares)[:, None]) * offered[None]
    sizes = scores.max(1) @ counted, xp.sqrt(xp.einsum("pkn,pkn->pn", scores, scores) @ counted)
    lead, spread = (xp.where(size > 1e-12, size / xp.maximum(counted.sum(), 1), 1) for size in sizes)
    return scores, lead, spread


def fit_temperature(scores: Any, truth: Any, offered: Any, prior: Any) -> LogitScaling:
    """The likeliest slope and weight of each candidate, by Newton's method.

    ``truth`` and ``offered`` are ``[classes, rows]``: each row's label, if it counts, and the classes that
    its head was trained on. ``prior [classes]`` are the logs of the shares. One more row counts as wrong, so
    that few rows never give certainty. The slope stays positive, so that no chance pattern is read backwards.
    """
    xp, dtype = namespace(scores, truth), scores.dtype
    counted, choices = truth.sum(0), xp.maximum(offered.sum(0), 1).astype(dtype)
    count, (scores, lead, _) = counted.sum(), centred(scores, truth, offered)
    scores, barred = scores / lead[:, None, None], xp.where(offered, 0, -1e30).astype(dtype)
    wanted = truth + (offered * (counted / choices)[None] - truth) * 2 / (count + 2)
    wanted_score, wanted_prior = xp.einsum("pkn,kn->p", scores, wanted), prior @ wanted.sum(1)

    def chances_at(slope: Any, weight: Any) -> Any:
        logits = slope[:, None, None] * scores + (weight[:, None] * prior[None])[..., None] + barred[None]
        odds = xp.exp(xp.maximum(logits - logits.max(1, keepdims=True), -30))  # Denormal numbers are slow.
        return odds / odds.sum(1, keepdims=True)

    def step(slope: Any, weight: Any) -> tuple[Any, Any]:
        chances = chances_at(slope, weight)
        tilted = chances * scores
        mean_a, mean_b = tilted.sum(1), xp.einsum("pkn,k->pn", chances, prior)
        aa = xp.maximum(xp.einsum("pkn,pkn->pn", tilted, scores) - mean_a**2, 0) @ counted + 1e-3
        ab = (xp.einsum("pkn,k->pn", tilted, prior) - mean_a * mean_b) @ counted
        bb = xp.maximum(xp.einsum("pkn,k->pn", chances, prior**2) - mean_b**2, 0) @ counted + 1
        pull_a, pull_b = wanted_score - mean_a @ counted, wanted_prior - mean_b @ counted - (weight - 1)
        move = (bb * pull_a - ab * pull_b) / xp.maximum(aa * bb - ab**2, 1e-6)
        move = xp.clip(move, xp.maximum(-0.7 * slope, _LEAST_SLOPE - slope), slope / 2 + 0.5)
        return slope + move, xp.maximum(weight + xp.clip((pull_b - ab * move) / bb, -0.5, 0.5), 0)

    found = xp.log(choices.max() + 1) * xp.ones_like(lead), xp.ones_like(lead)
    if traced(found):
        found = jax.lax.fori_loop(0, _STEPS, lambda _, each: step(*each), found)
    else:
        for _ in range(_STEPS):
            before, found = found, step(*found)
            if np.abs(np.subtract(found, before)).max() < 0.01:
                break
    slope, weight = found
    return LogitScaling(
        slope / lead, weight, ((chances_at(slope, weight) - truth[None]) ** 2).sum(1) @ counted
    )
