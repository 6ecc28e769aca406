"""Entropies of a table of counts: the formulas, and the tables that a training loop can keep."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, iterate, map_values, namespace, traced
from jaxtask.metrics._checks import Flag, checked, nan_unless, require
from jaxtask.metrics.contingency import Cells, Formula, count_table, dense_cells
from jaxtask.metrics.labels import encode_pair, owned

Estimator = Literal["plugin", "heldout"]
NO_ROWS = (
    "No row counts: each is masked, has weight 0 or lacks a label. Check `where`, `weights` and the labels."
)
NOT_WHOLE = 'The held-out estimator needs whole-number weights. Use estimator="plugin".'
_SMOOTHING = tuple(2 ** (power / 2) for power in (*range(-20, 33), 80))
_SMALL_MEAN, _TERMS = 24, 64  # Up to this mean, so many terms of the hypergeometric law are summed.


def plugin(cells: Cells) -> jax.Array:
    """H(Y|Z) of the counts."""
    return _mean_log_ratio(cells, cells.source, cells.joint)


def target_entropy(cells: Cells) -> jax.Array:
    """H(Y) of the counts."""
    return _mean_log_ratio(cells, cells.total, cells.target)


def information(cells: Cells) -> jax.Array:
    """H(Y) - H(Y|Z) of the counts."""
    return _at_least_zero(target_entropy(cells) - plugin(cells))


def heldout(cells: Cells) -> jax.Array:
    """H(Y|Z) as the leave-one-out log-loss."""
    loss = (cells.joint * heldout_losses(cells)).sum() / cells.total
    return nan_unless(_are_whole(cells), _at_least_zero(loss))


def heldout_losses(cells: Cells) -> jax.Array:
    """Per cell, the log-loss on one of its rows of a predictor that has counted all the other rows.

    The predictor pulls each source class toward the target's marginal, with the strength that loses least.
    """
    xp, filled = namespace(cells), cells.joint > 0
    classes = (cells.target_classes > 0).sum(dtype=cells.joint.dtype)
    marginal = (cells.target - 0.5) / (cells.total - 1 + 0.5 * classes)
    # An empty cell is given odds of 1 at every strength.
    in_class, in_cell, share = (xp.where(filled, x, 1) for x in (cells.source - 1, cells.joint - 1, marginal))

    def losses(strength: jax.Array) -> jax.Array:
        return xp.log((in_class + strength) / (in_cell + strength * share))

    strengths = xp.array(_SMOOTHING, cells.joint.dtype)
    totals = map_values(lambda strength: (cells.joint * losses(strength)).sum(), strengths)
    return losses(strengths[totals.argmin()])


def shuffled(cells: Cells) -> jax.Array:
    """The mean of the counted H(Y|Z) over every permutation of the target's labels."""
    # n rows allow at most sqrt(2n) different class sizes, which keeps the grid small for many classes.
    most = int((2 * cells.joint.size) ** 0.5) + 2 if cells.joint.ndim == 1 else None
    a, a_times, a_ok = _class_sizes(cells.source_classes, most)
    b, b_times, b_ok = _class_sizes(cells.target_classes, most)
    chance = (a_times[:, None] * b_times[None] * _chance_divergence(a[:, None], b[None], cells.total)).sum()
    entropy = _at_least_zero(target_entropy(cells) - chance / cells.total)
    return nan_unless(_are_whole(cells) & a_ok & b_ok, entropy)


def estimator_named(name: str) -> Formula:
    """The formula for H(Y|Z) that the argument ``estimator`` names."""
    require(name in ("plugin", "heldout"), f'estimator must be "plugin" or "heldout", not {name!r}.')
    return plugin if name == "plugin" else heldout


def require_scale(weights: Array | None) -> None:
    """Near the ends of float32, small weights count as 0 and sums overflow."""
    if weights is not None:
        largest = weights.max()
        require(
            (largest == 0) | ((largest > 1e-25) & (largest < 1e25)),
            "The weights are too small or too large to add up. Scale them so that the largest is near 1.",
        )


def _mean_log_ratio(cells: Cells, numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    """The mean over rows of log(numerator / denominator). An empty cell adds nothing, nor any gradient."""
    xp, filled = namespace(cells), cells.joint > 1e-12 * cells.total
    logs = xp.log(xp.where(filled, numerator, 1) / xp.where(filled, denominator, 1))
    return _at_least_zero((cells.joint * logs).sum() / cells.total)


def _at_least_zero(x: jax.Array) -> jax.Array:
    return namespace(x).where(x < 0, 0, x)


def _are_whole(cells: Cells) -> Flag:
    """Whether the counts are whole numbers, as leaving a row out and shuffling rows presume."""
    return True if jnp.issubdtype(cells.rows.dtype, jnp.integer) else (cells.joint % 1 == 0).all()


def _class_sizes(classes: Array, most: int | None) -> tuple[Any, Any, Flag]:
    """Class sizes, how many classes have each, and whether ``most`` had room for them all."""
    if not traced(classes):
        sizes, times = np.unique(classes, return_counts=True)
        return sizes, times.astype(sizes.dtype), True
    if most is None:
        return classes, jnp.ones_like(classes), True
    sizes, times = jnp.unique(lax.stop_gradient(classes), return_counts=True, size=most, fill_value=0)
    return sizes, times, times.sum() == len(classes)


def _chance_divergence(a: jax.Array, b: jax.Array, n: jax.Array) -> jax.Array:
    """E[k log(k / mean)] for the hypergeometric overlap k of classes of a and b among n rows."""
    xp = namespace(a)
    mean = xp.maximum(a * b / n, 1e-30)
    variance = mean * (1 - a / n) * (n - b) / xp.maximum(n - 1, 1)
    skew = variance * (1 - 2 * a / n) * (n - 2 * b) / xp.maximum(n - 2, 1)
    large = xp.maximum(mean, _SMALL_MEAN)
    by_moments = variance / (2 * large) - skew / (6 * large**2) + variance**2 / (4 * large**3)

    def add_term(state: tuple) -> tuple:
        k, chance, chances, total = state
        total = total + chance * (k * xp.log(xp.maximum(k, 1) / mean) - k + mean)
        ratio = (a - k) * (b - k) / ((k + 1) * (n - a - b + k + 1))
        return k + 1, chance * ratio, chances + chance, total

    zeros = xp.zeros_like(mean)
    start = xp.maximum(a + b - n, 0), zeros + (mean <= _SMALL_MEAN), zeros, zeros
    *_, chances, total = iterate(add_term, start, _TERMS, settled=lambda _, state: not state[1].any())
    return xp.where(mean <= _SMALL_MEAN, total / xp.maximum(chances, 1), by_moments)


class LabelCounts(NamedTuple):
    """The contingency table of the rows seen so far: a pytree to carry through ``scan`` and sum by ``psum``.

    The entropy of merged counts is that of all their rows, which a mean of batch entropies is not.

    Attributes:
        table: ``[num_source, num_target]``, int32 without weights, which is exact up to 2^31 rows.
        faults: Not 0 once a traced label or weight was bad or the counts overflowed. Results are then NaN.

    >>> counts = LabelCounts.zeros(num_source=2, num_target=2)
    >>> for z, y in [([0, 1], [0, 1]), ([0, 1], [1, 0])]:
    ...     counts = counts.update(source=z, target=y)
    >>> round(float(counts.conditional_entropy()), 4)
    0.6931
    """

    table: jax.Array
    faults: jax.Array

    @classmethod
    def zeros(cls, *, num_source: int, num_target: int, weighted: bool = False) -> "LabelCounts":
        """Empty counts. Set ``weighted`` if you will give weights, since ``scan`` needs one dtype."""
        shape, dtype = (num_source, num_target), float if weighted else jnp.int32
        check.require_size("The table of counts", num_source * num_target, "Use conditional_entropy instead.")
        return cls(jnp.zeros(shape, dtype), jnp.zeros((), jnp.int32))

    def update(
        self, *, source: Any, target: Any, where: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> "LabelCounts":
        """Returns these counts with a batch added. Its labels must run from 0 to K - 1."""
        check.require_shape("The table of counts", self.table, num_source=None, num_target=None)
        with check.deferred_checks():
            z, y, amounts = encode_pair(source, target, self.table.shape, where, weights)
            return self.merge(
                _count(owned(z.codes), owned(y.codes), amounts, check.passed(), self.table.shape)
            )

    def merge(self, other: "LabelCounts") -> "LabelCounts":
        """The counts of both sets of rows."""
        first, second = self.table.shape, other.table.shape
        require(first == second, f"Counts of shapes {first} and {second} cannot be merged.")
        table = self.table + other.table
        faulty = (self.faults != 0) | (other.faults != 0) | (table < 0).any()
        return LabelCounts(table, faulty.astype(jnp.int32))

    def __add__(self, other: "LabelCounts") -> "LabelCounts":  # type: ignore[override]
        return self.merge(other)

    def conditional_entropy(self, estimator: Estimator = "plugin") -> jax.Array:
        """H(Y|Z) of all rows counted."""
        return self._read(estimator_named(estimator))

    def hardness(self) -> jax.Array:
        """H(Y) of all rows counted."""
        return self._read(target_entropy)

    def mutual_information(self) -> jax.Array:
        """H(Y) - H(Y|Z) of all rows counted."""
        return self._read(information)

    @checked
    def _read(self, formula: Formula) -> jax.Array:
        require(
            self.table.ndim == 2,
            "These counts have a leading axis. Sum over it: jax.tree.map(lambda x: x.sum(0), counts).",
        )
        require(
            (self.faults == 0) & (self.table >= 0).all(),
            "A label outside the class counts, a bad weight or over 2^31 rows a cell went into these counts. "
            "Mask such rows with `where`, and start again from LabelCounts.zeros.",
        )
        require_scale(self.table)
        require(self.table.any(), NO_ROWS)
        value = _of_table(formula, self.table)
        require(value == value, NOT_WHOLE)
        return value


@partial(jax.jit, static_argnums=4)
def _count(z: Array, y: Array, weights: Array | None, ok: Flag, shape: tuple[int, int]) -> LabelCounts:
    return LabelCounts(count_table(z[:, 0], y[:, 0], weights, shape), jnp.logical_not(ok).astype(jnp.int32))


@partial(jax.jit, static_argnums=0)
def _of_table(formula: Formula, table: jax.Array) -> jax.Array:
    return formula(dense_cells(table.astype(float)))


@checked
def soft_conditional_entropy(
    *, source: ArrayLike, target: ArrayLike, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> jax.Array:
    """H(Y|Z) of the soft counts sum_i source[i, z] target[i, y], with gradients that stay finite at 0.

    ``source`` is ``[n, Z]`` and ``target`` ``[n, Y]`` class probabilities; use ``jax.nn.one_hot`` for hard
    labels. One-hot rows on both sides give `conditional_entropy`.

    >>> round(float(soft_conditional_entropy(source=[[0.5, 0.5], [0.5, 0.5]], target=[[1, 0], [0, 1]])), 4)
    0.6931
    """
    check.require_aligned("index", source=source, target=target, where=where, weights=weights)
    z = check.as_floats("source", source, rows=None, classes=None)
    y = check.as_floats("target", target, rows=len(z), classes=None)
    check.require_size("The table of counts", z.shape[1] * y.shape[1], "Use conditional_entropy instead.")
    mask = check.as_mask("where", where, rows=len(z))
    amounts = check.as_weights("weights", np.ones(len(z)) if weights is None else weights, mask, rows=len(z))
    require_scale(amounts)
    z, y = check.masked(z, mask), check.masked(y, mask)
    check.require_distributions("source", z, mask)
    check.require_distributions("target", y, mask)
    value = _soft(z, y, amounts)
    require(value == value, NO_ROWS)
    return value


@jax.jit
def _soft(z: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    return plugin(dense_cells(jnp.matmul(z.T, y * weights[:, None], precision="highest")))
