"""What can be read off one pair of tasks' counts. Each is NaN if nothing was counted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import Array, Flag, nan_unless
from jaxtask.metrics.entropy.cells import Cells, Formula

_SMOOTHING = tuple(2 ** (power / 2) for power in (*range(-20, 33), 80))
_SMALL_MEAN, _WINDOW = 24, 64


def _mean_log_ratio(cells: Cells, numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    """The mean over rows of log(numerator / denominator). An empty cell adds nothing, nor any gradient."""
    xp, filled = cells.xp, cells.joint > 1e-12 * cells.total
    logs = xp.log(xp.where(filled, numerator, 1) / xp.where(filled, denominator, 1))
    return (cells.joint * logs).sum() / cells.total


def plugin(cells: Cells) -> jax.Array:
    """H(Y|Z) of the counts."""
    return _at_least_zero(_mean_log_ratio(cells, cells.source, cells.joint))


def target_entropy(cells: Cells) -> jax.Array:
    """H(Y) of the counts."""
    return _at_least_zero(_mean_log_ratio(cells, cells.total, cells.target))


def information(cells: Cells) -> jax.Array:
    """H(Y) - H(Y|Z) of the counts."""
    return _at_least_zero(target_entropy(cells) - plugin(cells))


def _at_least_zero(x: jax.Array) -> jax.Array:
    return jnp.where(x < 0, 0, x) if isinstance(x, jax.Array) else np.maximum(x, 0)


def whole(cells: Cells) -> Flag:
    """Whether the counts are whole numbers, as leaving a row out and shuffling rows presume."""
    return True if jnp.issubdtype(cells.rows.dtype, jnp.integer) else (cells.joint % 1 == 0).all()


def heldout_losses(cells: Cells) -> jax.Array:
    """Per cell, the log-loss on one of its rows of a predictor that has counted all the other rows.

    The predictor pulls each source class toward the target's marginal, with the strength that loses least.
    """
    xp, filled = cells.xp, cells.joint > 0
    classes = (cells.target_classes > 0).sum(dtype=cells.joint.dtype)
    marginal = (cells.target - 0.5) / (cells.total - 1 + 0.5 * classes)
    # An empty cell is given odds of 1 at every strength.
    in_class, in_cell, share = (xp.where(filled, x, 1) for x in (cells.source - 1, cells.joint - 1, marginal))

    def losses(strength: jax.Array) -> jax.Array:
        return xp.log((in_class + strength) / (in_cell + strength * share))

    def total(strength: jax.Array) -> jax.Array:
        return (cells.joint * losses(strength)).sum()

    strengths = xp.array(_SMOOTHING, cells.joint.dtype)
    totals = lax.map(total, strengths) if xp is jnp else np.array([total(s) for s in strengths])
    return losses(strengths[totals.argmin()])


def heldout(cells: Cells) -> jax.Array:
    """H(Y|Z) as the leave-one-out log-loss."""
    return nan_unless(whole(cells), _at_least_zero((cells.joint * heldout_losses(cells)).sum() / cells.total))


def shuffled(cells: Cells) -> jax.Array:
    """The mean of the counted H(Y|Z) over every permutation of the target's labels."""
    # n rows allow at most sqrt(2n) different class sizes, which keeps the grid small for many classes.
    most = int((2 * cells.joint.size) ** 0.5) + 2 if cells.joint.ndim == 1 else None
    (a, a_times, a_ok), (b, b_times, b_ok) = (
        _sizes(x, most) for x in (cells.source_classes, cells.target_classes)
    )
    chance = (a_times[:, None] * b_times[None] * _chance_divergence(a[:, None], b[None], cells.total)).sum()
    return nan_unless(
        whole(cells) & a_ok & b_ok, _at_least_zero(target_entropy(cells) - chance / cells.total)
    )


def _sizes(classes: Array, most: int | None) -> tuple[Any, Any, Flag]:
    """Class sizes, how many classes have each, and whether ``most`` had room for them all."""
    if isinstance(classes, np.ndarray):
        sizes, times = np.unique(classes, return_counts=True)
        return sizes, times.astype(sizes.dtype), True
    if most is None:
        return classes, jnp.ones_like(classes), True
    sizes, times = jnp.unique(lax.stop_gradient(classes), return_counts=True, size=most, fill_value=0)
    return sizes, times, times.sum() == len(classes)


def _chance_divergence(a: jax.Array, b: jax.Array, n: jax.Array) -> jax.Array:
    """E[k log(k / mean)] for the hypergeometric overlap k of classes of a and b among n rows."""
    xp: Any = jnp if isinstance(a, jax.Array) else np
    mean = xp.maximum(a * b / n, 1e-30)
    variance = mean * (1 - a / n) * (n - b) / xp.maximum(n - 1, 1)
    skew = variance * (1 - 2 * a / n) * (n - 2 * b) / xp.maximum(n - 2, 1)
    large = xp.maximum(mean, _SMALL_MEAN)
    by_moments = variance / (2 * large) - skew / (6 * large**2) + variance**2 / (4 * large**3)

    def add_term(_: int, state: tuple) -> tuple:
        k, chance, chances, total = state
        total = total + chance * (k * xp.log(xp.maximum(k, 1) / mean) - k + mean)
        ratio = (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
        return k + 1, chance * ratio, chances + chance, total

    zeros = xp.zeros_like(mean)
    first = xp.maximum(a + b - n, 0)
    state = first, zeros + (mean <= _SMALL_MEAN), zeros, zeros
    if xp is jnp:
        state = lax.fori_loop(0, _WINDOW, add_term, state)
    else:
        for term in range(_WINDOW * (mean <= _SMALL_MEAN).any()):
            state = add_term(term, state)
    *_, chances, total = state
    return xp.where(mean <= _SMALL_MEAN, total / xp.maximum(chances, 1), by_moments)


def estimator_named(name: str) -> Formula:
    if name not in ("plugin", "heldout"):
        raise InputError(f'estimator must be "plugin" or "heldout", not {name!r}.')
    return plugin if name == "plugin" else heldout
