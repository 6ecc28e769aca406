"""Conditional entropy between tasks that label the same inputs (Tran, Nguyen and Hassner, ICCV 2019).

All values are in nats. Labels are any values; NaN and None are missing. The shared options are:

- ``num_source``, ``num_target``, ``num_classes``: a promise that labels are 0 to K - 1, which is checked. It
  spares traced labels a sort. For a matrix, one number or one per task.
- ``where``: a mask of the rows that count. For a matrix also a pair of masks, ``([n, S], [n, T])``.
- ``weights``: a weight per row, 0 or more.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import (
    Array,
    Flag,
    as_floats,
    as_mask,
    as_result,
    namespace,
    nan_unless,
    require,
    require_shape,
    require_size,
    traced,
)
from jaxtask.metrics.contingency import MANY_ROWS, Cells, Formula, apply
from jaxtask.metrics.labels import ClassCounts, Labels, as_labels, encode, unsigned_max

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


Estimator = Literal["plugin", "heldout"]
Where = ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | None
NO_ROWS = (
    "No row counts: each is masked, has weight 0 or lacks a label. Check `where`, `weights` and the labels."
)
NOT_WHOLE = 'The held-out estimator needs whole-number weights. Use estimator="plugin".'


class PairEntropies(NamedTuple):
    """The result of ``entropy_table``: ``[S, T]`` arrays over the rows that both tasks label; NaN if none.

    Attributes:
        conditional_entropy: H(Y|Z), counted.
        hardness: H(Y).
        mutual_information: H(Y) - H(Y|Z).
        majority_error: The error of always answering the target's commonest class.
        rows: The number of rows.
        source_classes: The number of source classes among them.
        heldout: H(Y|Z) by the held-out estimator.
        shuffled: The `permutation_baseline`.
    """

    conditional_entropy: jax.Array
    hardness: jax.Array
    mutual_information: jax.Array
    majority_error: jax.Array
    rows: jax.Array
    source_classes: jax.Array
    heldout: jax.Array
    shuffled: jax.Array


def conditional_entropy(
    *,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    estimator: Estimator = "plugin",
) -> jax.Array:
    """H(Y|Z) = -sum P(y, z) log P(y | z), from 0 to H(Y). Lower means that the source transfers better.

    "plugin" counts, as the paper does, and is too low when source classes have few rows. "heldout" is the
    leave-one-out log-loss of predicting the target from the source, and errs high; it takes weights as
    numbers of repeated rows.

    >>> round(float(conditional_entropy(source=["a", "a", "b", "b"], target=[0, 1, 1, 1])), 4)
    0.3466
    """
    formula = estimator_named(estimator)
    return _of_pair(formula, source, target, num_source, num_target, where, weights)


def nce(
    *,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Negative conditional entropy, -H(Y|Z): from -H(Y) to 0, higher is better.

    To score a pretrained model, give its predicted classes on the target's images as ``source``.

    >>> round(float(nce(source=[0, 0], target=[0, 1])), 4)
    -0.6931
    """
    return 0 - _of_pair(plugin, source, target, num_source, num_target, where, weights)


def mutual_information(
    *,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """I(Y; Z) = H(Y) - H(Y|Z): how much of the target's hardness the source removes.

    >>> round(float(mutual_information(source=[5, 5, 7, 7], target=[0, 0, 1, 1])), 4)
    0.6931
    """
    return _of_pair(information, source, target, num_source, num_target, where, weights)


def permutation_baseline(
    *,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """The counted H(Y|Z) that an unrelated source with the same class sizes gets on average.

    It is the mean over all permutations of the target's labels, computed from the hypergeometric law and not
    by sampling. A counted value that is not clearly below it shows nothing.

    >>> round(float(permutation_baseline(source=[0, 0, 1, 1], target=[0, 0, 1, 1])), 4)
    0.4621
    """
    return _of_pair(shuffled, source, target, num_source, num_target, where, None)


def hardness(
    labels: Any,
    *,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The entropy of a task's labels in nats, H(Y) = -sum P(y) log P(y). Higher means harder.

    >>> round(float(hardness(["cat", "dog", "dog", "cat"])), 4)
    0.6931
    """
    target = as_labels("labels", labels, rows=None)
    return _of_pair(plugin, np.zeros(len(target), np.int8), target, 1, num_classes, where, weights)


def conditional_entropy_matrix(
    *,
    sources: Any,
    targets: Any,
    num_source: ClassCounts = None,
    num_target: ClassCounts = None,
    where: Where = None,
    weights: ArrayLike | None = None,
    estimator: Estimator = "plugin",
) -> jax.Array:
    """``[S, T]``: `conditional_entropy` of each of ``[n, T]`` targets given each of ``[n, S]`` sources.

    A pair uses the rows that both tasks label, and is NaN if there are none.

    >>> labels = [[0, 0], [1, 0], [2, 1], [3, 1]]
    >>> (conditional_entropy_matrix(sources=labels, targets=labels) > 0).tolist()
    [[False, False], [True, False]]
    """
    formula = estimator_named(estimator)
    return _of_all_pairs(formula, sources, targets, num_source, num_target, where, weights)


def entropy_table(
    *,
    sources: Any,
    targets: Any,
    num_source: ClassCounts = None,
    num_target: ClassCounts = None,
    where: Where = None,
) -> PairEntropies:
    """Computes `conditional_entropy_matrix` and, from the same counts, the figures needed to judge it."""
    return _of_all_pairs(_everything, sources, targets, num_source, num_target, where, None)


def _everything(cells: Cells) -> PairEntropies:
    return PairEntropies(
        conditional_entropy=plugin(cells),
        hardness=target_entropy(cells),
        mutual_information=information(cells),
        majority_error=(cells.total - cells.target_classes.max()) / cells.total,
        rows=cells.rows,
        source_classes=(cells.source_classes > 0).sum(),
        heldout=heldout(cells),
        shuffled=shuffled(cells),
    )


def check_rows(
    rows: int, where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Array | None, Array | None, Flag]:
    """The checked mask, as a column, and the checked weights, 0 where masked."""
    mask, ok = (None, True) if where is None else as_mask(where, rows=rows)
    column = None if mask is None else mask[:, None]
    if weights is None:
        return column, None, ok
    amounts = as_floats(weights)
    require_shape("weights", amounts, rows=rows)
    if mask is not None:
        amounts = namespace(mask, amounts).where(mask, amounts, 0)
    ok &= require((amounts >= 0) & (amounts < np.inf), "weights must be finite and 0 or more.")
    return column, amounts, ok


def check_pair(
    source: Any, target: Any, num_source: int | None, num_target: int | None, where: Any, weights: Any
) -> tuple[Labels, Labels, Array | None, Flag]:
    """Two tasks as columns of codes, the weights, and whether all traced checks passed."""
    source = as_labels("source", source, rows=None)
    target = as_labels("target", target, rows=len(source))
    mask, weights, ok = check_rows(len(source), where, weights)
    z = encode("source", source[:, None], num_source, mask)
    y = encode("target", target[:, None], num_target, mask)
    ok = ok & z.ok & y.ok
    return z, y, weights, ok if ok is True else jnp.all(ok)


def require_scale(weights: Array | None) -> Flag:
    """Near the ends of float32, small weights count as 0 and sums overflow."""
    if weights is None:
        return True
    largest = weights.max()
    return require(
        (largest == 0) | ((largest > 1e-25) & (largest < 1e25)),
        "The weights are too small or too large to add up. Scale them so that the largest is near 1.",
    )


def _require_usable(formula: Formula, weights: Array | None) -> Flag:
    whole = weights is None or formula is not heldout or require(weights % 1 == 0, NOT_WHOLE)
    return whole & require_scale(weights)


def _of_pair(
    formula: Formula,
    source: Any,
    target: Any,
    num_source: int | None,
    num_target: int | None,
    where: Any,
    weights: Any,
) -> jax.Array:
    if weights is None and formula is not heldout:
        num_source = _span(source) if num_source is None else num_source
        num_target = _span(target) if num_target is None else num_target
    z, y, weights, ok = check_pair(source, target, num_source, num_target, where, weights)
    ok &= _require_usable(formula, weights)
    value = apply(formula, z, y, weights).reshape(())
    if not traced(value):
        require(not np.isnan(float(value)), NO_ROWS)
    return nan_unless(ok, as_result(value))


def _span(labels: Any) -> int | None:
    """A class count for many small integers. Their empty classes cost less than numbering them afresh."""
    dtype = getattr(labels, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iu" or labels.size < MANY_ROWS or traced(labels):
        return None
    values = np.asarray(labels)
    high = unsigned_max(values)
    return high + 1 if high < min(values.size // 8, np.iinfo(dtype).max) else None


def _of_all_pairs(
    formula: Formula,
    sources: Any,
    targets: Any,
    num_source: ClassCounts,
    num_target: ClassCounts,
    where: Any,
    weights: Any,
) -> Any:
    same = sources is targets and np.array_equal(num_source, num_target)  # type: ignore[arg-type]
    sources = as_labels("sources", sources, rows=None, tasks=None)
    targets = sources if same else as_labels("targets", targets, rows=len(sources), tasks=None)
    require_size(
        "The matrix", 8 * sources.shape[1] * targets.shape[1], "Give the tasks a part at a time, as columns."
    )
    per_task = isinstance(where, tuple) and len(where) == 2 and np.ndim(where[0]) + np.ndim(where[1]) > 0
    mask, weights, ok = check_rows(len(sources), None if per_task else where, weights)
    ok &= _require_usable(formula, weights)

    def encode_side(name: str, labels: Array, counts: ClassCounts, own: Any) -> Labels:
        if own is None:
            return encode(name, labels, counts, mask)
        own, own_ok = as_mask(own, f"The mask of {name}", rows=len(labels), tasks=labels.shape[1])
        encoded = encode(name, labels, counts, own)
        return encoded._replace(ok=encoded.ok & own_ok)

    source_mask, target_mask = where if per_task else (None, None)
    z = encode_side("sources", sources, num_source, source_mask)
    y = z if same and source_mask is target_mask else encode_side("targets", targets, num_target, target_mask)
    if traced(z.ok, y.ok):
        ok = ok & jnp.reshape(z.ok, (-1, 1)) & jnp.reshape(y.ok, (1, -1))
    return nan_unless(ok, jax.tree.map(as_result, apply(formula, z, y, weights)))
