"""The accuracy of a linear head on frozen features, measured on rows that it was not fitted to."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask._core import sampling
from jaxtask._core.errors import InputError
from jaxtask._core.sampling import FOLDS
from jaxtask.metrics._checks import (
    Array,
    as_array,
    as_floats,
    as_task_mask,
    namespace,
    nan_unless,
    require_shape,
    require_size,
    traced,
)
from jaxtask.metrics._features import as_features, divide, products
from jaxtask.metrics.heads import _ridge
from jaxtask.metrics.labels import MISSING, as_groups, as_labels, encode

MOST_AXES = 8192
_PENALTIES = 12
_USUAL_PENALTY = 1.0
_DOUBT = 1.0  # nats, for a penalty ten times as large or as small
_ENTRIES_TO_CHOOSE_ON = 2**22


class Probe(NamedTuple):
    """The result of ``probe``. For labels ``[n, T]``, each field has a task axis, after any rows or features.

    Classes are in the order of their labels, or of first appearance if those are not numbers.

    Attributes:
        accuracy: The share of labelled rows whose held-out prediction is right.
        predictions: ``[n]``: each labelled row's held-out prediction, as a label. Other rows keep their own.
        probabilities: ``[n, classes]``, held out and calibrated; 0 in rows without a label.
        log_loss: The mean held-out loss, in nats. H(Y) minus this is the usable information.
        weights: ``[D, classes]``. With ``bias``, the logits of the head that is fitted to all labelled rows.
        bias: ``[classes]``.
        penalty: The chosen ridge penalty, for features centred and scaled to a mean squared length of 1.
        trained_share: The share of the rows on which a held-out prediction was fitted, on average.
    """

    accuracy: jax.Array
    predictions: Array
    probabilities: jax.Array
    log_loss: jax.Array
    weights: jax.Array
    bias: jax.Array
    penalty: jax.Array
    trained_share: jax.Array


_TASK_AXIS = (0, 1, 1, 0, 1, 0, 0, 0)  # of each field


def probe(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Probe:
    """Fits a linear probe: ridge regression to one-hot labels, its penalty chosen by held-out log-loss.

    Each row is left out in turn, and tasks that label the same rows share one decomposition. With under 30
    rows per class that would handicap the row's own class, so one row of every class is held out together.

    Args:
        features: ``[n, D]``. Either dimension may be the larger.
        labels: ``[n]``, or ``[n, T]`` for several tasks. NaN and None are missing.
        num_classes: Promises labels from 0 to K - 1. Give it under ``jit``.
        where: ``[n]`` or ``[n, T]`` mask of the labels that count.
        groups: ``[n]``: rows of one value, such as a subject's, are held out together, in ten folds.

    >>> found = probe([[0.0], [0.1], [0.2], [1.0], [1.1], [1.2]], ["a", "a", "a", "b", "b", "b"])
    >>> float(found.accuracy), found.predictions.tolist()
    (1.0, ['a', 'a', 'a', 'b', 'b', 'b'])
    """
    x = as_floats(features)
    require_shape("features", x, rows=None, width=None)
    several = np.ndim(labels) > 1
    given = as_labels("labels", labels, rows=len(x), **({"tasks": None} if several else {})).reshape(
        len(x), -1
    )
    mask, ok = as_task_mask(where, *given.shape)
    codes, sizes, valid, _ = encode("labels", given, num_classes, mask)
    used, classes = codes >= 0, max(sizes)
    if min(x.shape) > MOST_AXES:
        raise InputError(
            f"A probe takes at most {MOST_AXES:,} rows or features, not {x.shape}. Only one of the two may "
            "be larger: reduce either."
        )
    require_size(
        "The probabilities", codes.size * classes, "Give fewer rows or tasks, and num_classes under jit."
    )
    if traced(used) or not used.any(1).all():
        x = namespace(x, used).where(used.sum(1, keepdims=True) > 0, x, 0)
    x, finite = as_features("features", x)
    units = None if groups is None else as_groups(groups, len(x))

    if not traced(codes, units):
        found = _by_pattern(x, np.asarray(codes, np.int32), units, classes)
    elif (mask is None or mask.shape[1] == 1) and jnp.issubdtype(given.dtype, jnp.integer):
        found = _traced(x, codes, units, classes)
    else:
        found = _joined(lax.map(lambda one: _traced(x, one[:, None], units, classes), codes.T))
    found = nan_unless(ok & finite & (valid if valid is True else jnp.all(valid)), found)
    found = found._replace(predictions=_named(found.predictions, codes, given))
    if several:
        return found
    return Probe(*(field.squeeze(axis) for field, axis in zip(found, _TASK_AXIS, strict=True)))


def _named(predictions: Array, codes: Array, given: Array) -> Array:
    """Codes as the labels that they stand for, by a row that has each."""
    xp = namespace(predictions, codes, given)
    predictions, columns = as_array(predictions), []
    for task in range(given.shape[1]):
        order = xp.argsort(codes[:, task])
        rows = order[
            xp.searchsorted(xp.asarray(codes)[order, task], predictions[:, task]).clip(max=len(order) - 1)
        ]
        columns.append(xp.asarray(given)[xp.where(codes[:, task] < 0, np.arange(len(order)), rows), task])
    return xp.stack(columns, 1)


def _folds(codes: Array, units: Array | None, by_class: bool) -> Array:
    """Deals groups, or else rows, into folds; if asked, and if that gives two, by each one's first label."""
    xp, used = namespace(codes, units), codes >= 0
    rows = xp.arange(len(codes))
    first = sampling.first_of_group(xp.where(used, rows if units is None else units, -1))
    leads = used & (first == rows)
    plain, turn = (sampling.ranks_within(xp.where(leads, hand, -1), rows)[0][first] for hand in (0, codes))
    return xp.where(used, xp.where(by_class & (used * turn).any(), turn, plain) % FOLDS, MISSING)


def _is_few(codes: Array, units: Array | None) -> Any:
    units = np.arange(len(codes)) if units is None else units
    return sampling.are_few(namespace(codes, units).asarray(codes), units)


def _by_pattern(x: Array, codes: np.ndarray, units: Array | None, classes: int) -> Probe:
    """One fit for all tasks that hold out the same rows."""
    plans: dict[bytes, tuple[np.ndarray | None, list[int]]] = {}
    for task, own in enumerate(codes.T):
        few = _is_few(own, units)
        folds = np.asarray(_folds(own, units, few), np.int32) if few or units is not None else None
        plans.setdefault((own >= 0 if folds is None else folds).tobytes(), (folds, []))[1].append(task)
    parts, x = [], x if traced(x) else jax.device_put(x)
    for folds, tasks in plans.values():
        sizes = np.bincount(folds + 1, minlength=2)[1:] if folds is not None else np.zeros(1, int)
        size = min(len(codes), 2 ** int(sizes.max() - 1).bit_length())  # Few shapes, so few programs.
        parts.append(_fit(x, codes[:, tasks], folds, classes, len(sizes), size))
    if len(parts) == 1:
        return parts[0]
    order, xp = np.argsort([task for _, tasks in plans.values() for task in tasks]), namespace(x)
    fields = zip(zip(*parts, strict=True), _TASK_AXIS, strict=True)
    return Probe(*(xp.take(xp.concatenate(field, axis), order, axis) for field, axis in fields))


def _traced(x: Array, codes: Array, units: Array | None, classes: int) -> Probe:
    """For tasks that label the same rows, by whichever way ``_by_pattern`` would take for each."""
    codes = jnp.asarray(codes, jnp.int32)
    fit = partial(_fit, x, classes=classes, count=FOLDS, size=len(x))
    shared = fit(codes, None if units is None else _folds(codes[:, 0], units, False))

    def own(task: jax.Array) -> Probe:
        one = codes[:, task]
        usual = Probe(
            *(jnp.take(field, task[None], axis) for field, axis in zip(shared, _TASK_AXIS, strict=True))
        )
        return lax.cond(
            _is_few(one, units), lambda: fit(one[:, None], _folds(one, units, True)), lambda: usual
        )

    return _joined(lax.map(own, jnp.arange(codes.shape[1])))


def _joined(each: Probe) -> Probe:
    """Probes of one task each, stacked along a first axis, as one."""
    return Probe(*(field.swapaxes(0, axis + 1)[0] for field, axis in zip(each, _TASK_AXIS, strict=True)))


@partial(jax.jit, static_argnames=("classes", "count", "size"))
def _fit(x: Array, codes: Array, folds: Array | None, classes: int, count: int, size: int) -> Probe:
    """Tasks that share their rows and folds. Inside, arrays are ``[tasks, classes, rows]``."""
    (rows, tasks), used = codes.shape, jnp.asarray(codes[:, 0] >= 0)
    total, basis = used.sum(), _ridge.principal(lax.stop_gradient(jnp.asarray(x)), used)
    truth = (codes.T[:, None] == jnp.arange(classes)[None, :, None]).astype(x.dtype)
    shares = truth.sum(-1, keepdims=True) / jnp.maximum(total, 1)
    targets = _ridge.centred(truth.reshape(-1, rows), used)
    moments = products(targets, basis.points.T)
    if folds is None:
        scores, left_out = _ridge.without_each_row(basis, moments, targets, used), jnp.ones((), x.dtype)
    else:
        scores = _ridge.without_each_fold(basis, targets, jnp.asarray(folds), count, size)
        left_out = divide(jnp.sum(jnp.sum(folds[None] == jnp.arange(count)[:, None], 1, x.dtype) ** 2), total)

    most = max(_ENTRIES_TO_CHOOSE_ON // (tasks * classes), 1000)
    some = jnp.arange(rows) if rows <= most else jnp.lexsort((jnp.arange(rows) * 0.618034 % 1, ~used))[:most]
    penalties = jnp.geomspace(
        3 * total + 1, 1e-3 * jnp.maximum(total / x.shape[1], 1), _PENALTIES, dtype=x.dtype
    )

    def trial(start: jax.Array, penalty: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        held = scores(penalty[None], some).reshape(tasks, classes, -1)
        size = jnp.sqrt(
            divide(
                jnp.sum(held**2 * used[some][None, None], (1, 2)),
                used[some].sum() * jnp.sum(shares > 0, (1, 2)),
            )
        )
        found, loss = _calibrate(divide(held, size[:, None, None]), shares, truth[..., some], start)
        return found, (loss, found.at[0].set(divide(found[0], size)))

    losses, calibrations = lax.scan(trial, jnp.ones((2, tasks), x.dtype), penalties)[1]
    # Choosing among equally good penalties would only find the luckiest.
    best = jnp.argmin(losses + _DOUBT * jnp.log10(penalties / _USUAL_PENALTY)[:, None] ** 2, 0)
    slope, weight = (part[:, None, None] for part in calibrations[best, :, jnp.arange(tasks)].T)
    each = penalties[best].repeat(classes)
    offsets = jnp.where(shares > 0, weight * jnp.log(shares), -jnp.inf)
    logits = slope * scores(each, jnp.arange(rows)).reshape(truth.shape) + offsets
    logs, predictions = jax.nn.log_softmax(logits, 1), logits.argmax(1).T
    weights = products(
        basis.axes, _ridge.shrunk(moments, basis.spread, each) * slope.repeat(classes)[:, None]
    )
    return Probe(
        accuracy=jnp.mean(predictions == codes, 0, x.dtype, where=used[:, None]),
        predictions=predictions,
        probabilities=jnp.where(used[None, None], jnp.exp(logs), 0).transpose(2, 0, 1),
        log_loss=-jnp.where(truth > 0, logs, 0).sum((1, 2)) / total,
        weights=weights.reshape(-1, tasks, classes),
        bias=offsets[..., 0] - products(basis.mean[None], weights.T).reshape(tasks, classes),
        penalty=penalties[best],
        trained_share=jnp.full(tasks, 1 - left_out / total, x.dtype),
    )


def _calibrate(
    scores: jax.Array, shares: jax.Array, truth: jax.Array, start: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The likeliest logits ``slope * scores + weight * log(shares)``: those two numbers, and the summed loss.

    The slope stays positive, so that no task is improved by reading a chance pattern backwards.
    """
    prior, used = jnp.log(jnp.where(shares > 0, shares, 1)), truth.sum(1)
    own = truth.argmax(1, keepdims=True)
    a, b = (x - jnp.take_along_axis(x, own, 1) for x in jnp.broadcast_arrays(scores, prior))
    terms = a, b, a * a, a * b, b * b

    def logs(found: jax.Array) -> jax.Array:
        logits = found[0][:, None, None] * scores + found[1][:, None, None] * prior
        return jax.nn.log_softmax(jnp.where(shares > 0, logits, -jnp.inf), 1)

    def newton(step: int, found: jax.Array) -> jax.Array:
        # By moments: the CPU compiler would take a mean again for each class that it is subtracted from.
        # The mask changes no value, but keeps it from a kernel that is thirty times as slow.
        chances = jnp.exp(logs(found))
        mean_a, mean_b, *squares = (jnp.sum(chances * term, 1, where=chances > 0) for term in terms)
        # Weak priors keep both finite where the classes are separated.
        pulls = -jnp.sum(used * mean_a, 1) - 0.02 * found[0], -jnp.sum(used * mean_b, 1) - (found[1] - 1)
        means = mean_a * mean_a, mean_a * mean_b, mean_b * mean_b
        aa, ab, bb = (jnp.sum(used * (x - y), 1) for x, y in zip(squares, means, strict=True))
        aa, bb = aa + 0.02, bb + 1
        move = (
            jnp.stack([bb * pulls[0] - ab * pulls[1], aa * pulls[1] - ab * pulls[0]])
            / (aa * bb - ab**2)[None]
        )
        reach = 0.7**step * jnp.maximum(found[0], 0.5)
        found += move * jnp.minimum(1, divide(reach, jnp.abs(move).max(0)))[None]
        return jnp.maximum(found, jnp.array([[0.01], [0]], found.dtype))

    found = lax.fori_loop(0, 6, newton, start)
    return found, -jnp.where(truth > 0, logs(found), 0).sum((1, 2))
