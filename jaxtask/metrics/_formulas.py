"""What can be read off one pair of tasks' counts. Each is NaN if nothing was counted."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxtask._core.errors import InputError

from ._checks import nan_unless
from .contingency import Cells, Formula

_SMOOTHING = tuple(2 ** (power / 2) for power in (*range(-20, 33), 80))
_SMALL_MEAN, _WINDOW = 24, 64


def _mean_log_ratio(cells: Cells, numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    """The mean over rows of log(numerator / denominator). An empty cell adds nothing, nor any gradient."""
    filled = cells.joint > 1e-12 * cells.total
    logs = jnp.log(jnp.where(filled, numerator, 1) / jnp.where(filled, denominator, 1))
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
    return jnp.where(x < 0, 0, x)


def whole(cells: Cells) -> jax.Array:
    """Whether the counts are whole numbers, as leaving a row out and shuffling rows presume."""
    return (cells.joint % 1 == 0).all()


def heldout_losses(cells: Cells) -> jax.Array:
    """Per cell, the log-loss on one of its rows of a predictor that has counted all the other rows.

    The predictor pulls each source class toward the target's marginal, with the strength that loses least.
    """
    filled = cells.joint > 0
    marginal = (cells.target - 0.5) / (cells.total - 1 + 0.5 * (cells.target_classes > 0).sum())

    def losses(strength: jax.Array) -> jax.Array:
        odds = (cells.source - 1 + strength) / jnp.where(filled, cells.joint - 1 + strength * marginal, 1)
        return jnp.log(jnp.where(filled, odds, 1))

    strengths = jnp.array(_SMOOTHING)
    return losses(strengths[lax.map(lambda s: (cells.joint * losses(s)).sum(), strengths).argmin()])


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


def _sizes(classes: jax.Array, most: int | None) -> tuple[jax.Array, jax.Array, jax.Array | bool]:
    """Class sizes, how many classes have each, and whether ``most`` had room for them all."""
    if most is None:
        return classes, jnp.ones_like(classes), True
    sizes, times = jnp.unique(lax.stop_gradient(classes), return_counts=True, size=most, fill_value=0)
    return sizes, times, times.sum() == len(classes)


def _chance_divergence(a: jax.Array, b: jax.Array, n: jax.Array) -> jax.Array:
    """E[k log(k / mean)] for the hypergeometric overlap k of classes of a and b among n rows."""
    mean = jnp.maximum(a * b / n, 1e-30)
    variance = mean * (1 - a / n) * (n - b) / jnp.maximum(n - 1, 1)
    skew = variance * (1 - 2 * a / n) * (n - 2 * b) / jnp.maximum(n - 2, 1)
    large = jnp.maximum(mean, _SMALL_MEAN)
    by_moments = variance / (2 * large) - skew / (6 * large**2) + variance**2 / (4 * large**3)

    def add_term(_: int, state: tuple) -> tuple:
        k, chance, chances, total = state
        total += chance * (k * jnp.log(jnp.maximum(k, 1) / mean) - k + mean)
        ratio = (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
        return k + 1, chance * ratio, chances + chance, total

    zeros = jnp.zeros_like(mean)
    first = jnp.maximum(a + b - n, 0)
    *_, chances, total = lax.fori_loop(
        0, _WINDOW, add_term, (first, zeros + (mean <= _SMALL_MEAN), zeros, zeros)
    )
    return jnp.where(mean <= _SMALL_MEAN, total / jnp.maximum(chances, 1), by_moments)


def estimator_named(name: str) -> Formula:
    if name not in ("plugin", "heldout"):
        raise InputError(f'estimator must be "plugin" or "heldout", not {name!r}.')
    return plugin if name == "plugin" else heldout
