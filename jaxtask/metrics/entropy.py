"""Conditional entropy between tasks that label the same inputs (Tran, Nguyen and Hassner, ICCV 2019).

All values are in nats. Labels are any values; NaN and None are missing. The shared options are:

- ``num_source``, ``num_target``, ``num_classes``: a promise that labels are 0 to K - 1, which is checked. It
  spares traced labels a sort. For a matrix, one number or one per task.
- ``where``: a mask of the rows that count. For a matrix also a pair of masks, ``([n, S], [n, T])``.
- ``weights``: a weight per row, 0 or more.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask.metrics import _checks as check
from jaxtask.metrics import contingency, counts
from jaxtask.metrics._backend import Array, as_result, traced
from jaxtask.metrics._checks import checked, require
from jaxtask.metrics.contingency import Cells, Formula
from jaxtask.metrics.counts import Estimator, estimator_named
from jaxtask.metrics.labels import MISSING, ClassCounts, as_labels, encode, encode_pair, unsigned_max

Where = ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | None
_GROUPS, _RESAMPLES = 512, 2000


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
    return _of_pair(estimator_named(estimator), source, target, (num_source, num_target), where, weights)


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
    return 0 - _of_pair(counts.plugin, source, target, (num_source, num_target), where, weights)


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
    return _of_pair(counts.information, source, target, (num_source, num_target), where, weights)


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
    return _of_pair(counts.shuffled, source, target, (num_source, num_target), where, None)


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
    check.require_aligned("index", labels=labels, where=where, weights=weights)
    target = as_labels("labels", labels, rows=None)
    return _of_pair(counts.plugin, np.zeros(len(target), np.int8), target, (1, num_classes), where, weights)


@checked
def transfer_bound(
    *,
    source_log_likelihood: ArrayLike,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """A lower bound, l_Z - H(Y|Z), on the target's mean log-likelihood with the best head on frozen features.

    ``source_log_likelihood``, l_Z, is the source model's mean log-likelihood over the same rows.
    Theorem 1 of Tran et al. 2019.

    >>> round(float(transfer_bound(source_log_likelihood=-0.1, source=[0, 0], target=[0, 1])), 4)
    -0.7931
    """
    likelihood = check.as_floats("source_log_likelihood", source_log_likelihood)
    require(likelihood <= 0, "source_log_likelihood must be 0 or less. If it is a loss, give its negative.")
    return -_of_pair(counts.plugin, source, target, (num_source, num_target), where, weights) + likelihood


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
    return _of_all_pairs(
        estimator_named(estimator), sources, targets, (num_source, num_target), where, weights
    )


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


def entropy_table(
    *,
    sources: Any,
    targets: Any,
    num_source: ClassCounts = None,
    num_target: ClassCounts = None,
    where: Where = None,
) -> PairEntropies:
    """Computes `conditional_entropy_matrix` and, from the same counts, the figures needed to judge it."""
    return _of_all_pairs(_pair_entropies, sources, targets, (num_source, num_target), where, None)


class Comparison(NamedTuple):
    """The held-out H(Y | first) minus H(Y | second). Below 0, the first source is better.

    Attributes:
        difference: The estimate, in nats.
        low: The lower end of its interval, 95% by default. Only an interval that excludes 0 shows an order.
        high: The upper end.
        rows: The number of rows that all three tasks label.
    """

    difference: jax.Array
    low: jax.Array
    high: jax.Array
    rows: jax.Array


@checked
def compare_sources(
    key: jax.Array,
    *,
    first: Any,
    second: Any,
    target: Any,
    where: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Comparison:
    """Compares two sources for one target by a paired bootstrap of each row's held-out log-loss.

    The losses are resampled and not counted anew: a row that was drawn twice would predict itself. Rows are
    taken to be independent.

    >>> target = [0, 1] * 20
    >>> found = compare_sources(jax.random.key(0), first=target, second=[0, 0, 1, 1] * 10, target=target)
    >>> bool(found.high < 0)
    True
    """
    require(0 < confidence < 1, f"confidence must lie between 0 and 1, such as 0.95; not {confidence}.")
    rows = len(as_labels("target", target, rows=None))
    mask = check.as_mask("where", where, rows=rows)
    named = {"first": first, "second": second, "target": target}
    check.require_aligned("index", **named, where=where)
    a, b, y = (encode(name, as_labels(name, x, rows=rows), None, mask) for name, x in named.items())
    counted = (a.codes >= 0) & (b.codes >= 0) & (y.codes >= 0)
    require(counted.sum() > 1, "Fewer than two rows have all three labels. Check `where` and the labels.")
    codes = [check.masked(x.codes, counted, MISSING)[:, 0].astype(np.int32) for x in (a, b, y)]
    shape = tuple(1 << (size - 1).bit_length() for size in (max(a.sizes + b.sizes), y.sizes[0]))
    return _compare(key, *codes, confidence, shape)


@partial(jax.jit, static_argnums=5)
def _compare(
    key: jax.Array, a: jax.Array, b: jax.Array, y: jax.Array, confidence: float, shape: tuple[int, int]
) -> Comparison:
    def losses(z: jax.Array) -> jax.Array:
        if contingency.fits_dense(len(y), shape):
            table = contingency.count_table(z, y, None, shape)
            return counts.heldout_losses(contingency.dense_cells(table))[z, y]
        cells, cell = contingency.sorted_cells(z, y, None)
        return counts.heldout_losses(cells)[cell]

    counted = y >= 0
    differences = jnp.where(counted, jnp.subtract(*jax.lax.map(losses, jnp.stack([a, b]))), 0)
    # Random groups of rows resample as the rows themselves do, at a cost that does not grow with the data.
    grouping, resampling = jax.random.split(key)
    group = jax.random.randint(grouping, y.shape, 0, _GROUPS)
    totals = jax.ops.segment_sum(jnp.stack([differences, counted], 1), group, _GROUPS)
    drawn = jnp.matmul(jax.random.exponential(resampling, (_RESAMPLES, _GROUPS)), totals, precision="highest")
    low, high = jnp.quantile(drawn[:, 0] / drawn[:, 1], jnp.array([1 - confidence, 1 + confidence]) / 2)
    return Comparison(differences.sum() / counted.sum(), low, high, counted.sum())


def _pair_entropies(cells: Cells) -> PairEntropies:
    return PairEntropies(
        conditional_entropy=counts.plugin(cells),
        hardness=counts.target_entropy(cells),
        mutual_information=counts.information(cells),
        majority_error=(cells.total - cells.target_classes.max()) / cells.total,
        rows=cells.rows,
        source_classes=(cells.source_classes > 0).sum(),
        heldout=counts.heldout(cells),
        shuffled=counts.shuffled(cells),
    )


@checked
def _of_pair(
    formula: Formula, source: Any, target: Any, num_classes: tuple[Any, Any], where: Any, weights: Any
) -> jax.Array:
    if weights is None and formula is not counts.heldout:
        num_classes = _class_count(source, num_classes[0]), _class_count(target, num_classes[1])
    z, y, weights = encode_pair(source, target, num_classes, where, weights)
    _require_usable(formula, weights)
    value = contingency.map_pairs(formula, z, y, weights).reshape(())
    check.require_no_nan(value, counts.NO_ROWS)
    return as_result(value)


def _class_count(labels: Any, given: int | None) -> int | None:
    """The count given, or one for many small integers: their empty classes cost less than renumbering."""
    dtype = getattr(labels, "dtype", None)
    integers = isinstance(dtype, np.dtype) and dtype.kind in "iu" and not traced(labels)
    if given is not None or not integers or labels.size < contingency.MANY_ROWS:
        return given
    high = unsigned_max(np.asarray(labels))
    return high + 1 if high < min(labels.size // 8, np.iinfo(labels.dtype).max) else None


@checked
def _of_all_pairs(
    formula: Formula, sources: Any, targets: Any, num_classes: tuple[Any, Any], where: Any, weights: Any
) -> Any:
    masks = where if isinstance(where, tuple) and len(where) == 2 else (where, None)
    named = {"sources": sources, "targets": targets, "where": masks[0], "where[1]": masks[1]}
    check.require_aligned("index", **named, weights=weights)
    check.require_aligned("columns", sources=sources, where=masks[0])
    check.require_aligned("columns", targets=targets, where=masks[1])
    same = sources is targets and np.array_equal(*num_classes)
    sources = as_labels("sources", sources, rows=None, tasks=None)
    rows = len(sources)
    targets = sources if same else as_labels("targets", targets, rows=rows, tasks=None)
    pairs = sources.shape[1] * targets.shape[1]
    check.require_size("The matrix", 8 * pairs, "Give the tasks a part at a time, as columns.")
    if isinstance(where, tuple) and len(where) == 2 and np.ndim(where[0]) + np.ndim(where[1]) > 0:
        same, row_mask = same and where[0] is where[1], None
        source_mask = check.as_mask("The mask of sources", where[0], rows=rows, tasks=sources.shape[1])
        target_mask = check.as_mask("The mask of targets", where[1], rows=rows, tasks=targets.shape[1])
    else:
        source_mask = target_mask = row_mask = check.as_mask("where", where, rows=rows)
    weights = None if weights is None else check.as_weights("weights", weights, row_mask, rows=rows)
    _require_usable(formula, weights)
    with check.deferred_checks():  # A task with a bad traced label has no rows, so only its pairs are NaN.
        z = encode("sources", sources, num_classes[0], source_mask)
        y = z if same else encode("targets", targets, num_classes[1], target_mask)
    return jax.tree.map(as_result, contingency.map_pairs(formula, z, y, weights))


def _require_usable(formula: Formula, weights: Array | None) -> None:
    counts.require_scale(weights)
    if weights is not None and formula is counts.heldout:
        require(weights % 1 == 0, counts.NOT_WHOLE)
