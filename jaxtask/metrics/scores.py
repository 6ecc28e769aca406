"""Scores for choosing a pretrained model, from its features or probabilities on the target.

Higher is better. Labels are any values. ``num_classes`` promises that they are 0..K-1. Give it when labels
are traced: without it, every row may be a class of its own, which is right but slow.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, ceil_divide, namespace, traced, varying
from jaxtask.metrics._checks import as_features, as_floats, checked, require, require_aligned
from jaxtask.metrics._linalg import centre, compress, divide, gram, norm, products, rescale, unit_rows
from jaxtask.metrics.labels import as_groups, as_labels, encode, equal_rows, if_testable

_LOGME_STEPS = 1000
_KNN_BLOCK = 1024


def _check_inputs(features: Any, labels: Any, num_classes: int | None) -> tuple[Array, Array, int]:
    """Finite features, labels as 0..K-1, and K."""
    require_aligned("index", features=features, labels=labels)
    x = as_features("features", features)
    codes, count = _encode(labels, len(x), num_classes)
    require(codes.min() < codes.max(), "The labels have one class only; a score needs two or more.")
    return x, codes, count


def _encode(labels: Any, rows: int, num_classes: int | None) -> tuple[Array, int]:
    codes, (count,), _ = encode("labels", as_labels("labels", labels, rows=rows), num_classes)
    require(codes >= 0, "Some labels are missing. Leave those rows out.")
    return codes[:, 0].astype(np.int32), count


def _class_sizes(labels: jax.Array, count: int, like: jax.Array) -> jax.Array:
    """The rows of each class, counted in integers and given in the type of ``like``."""
    return jnp.bincount(labels, length=count).astype(like.dtype)


@checked
def h_score(features: ArrayLike, labels: Any, *, num_classes: int | None = None) -> jax.Array:
    """Shrinkage H-score, from 0 to C - 1 for C classes; higher is better.

    ``(1 - a) tr(S_a^-1 cov(class means))``, where ``S_a`` is the features' covariance, shrunk by Ledoit and
    Wolf's ``a``. Without shrinkage, any features would score C - 1 when N <= D + 1.
    Ibrahim et al., "Newer is not always better: rethinking transferability metrics", ECML PKDD 2022.

    >>> round(float(h_score([[0], [1], [2], [3]], ["cat", "cat", "dog", "dog"])), 3)
    0.8
    """
    return _h_score(*_check_inputs(features, labels, num_classes))


@partial(jax.jit, static_argnums=2)
def _h_score(features: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    rows, width = features.shape
    x = compress(_along_an_axis(rescale(centre(features))).T).T
    scatter, identity = gram(x), jnp.eye(x.shape[1], dtype=x.dtype)
    trace, energy = jnp.trace(scatter), jnp.sum(scatter**2)
    distance = (
        jnp.sum((scatter - trace / width * identity) ** 2) + (width - len(scatter)) * (trace / width) ** 2
    )
    # This is sum |x|^4 - energy / rows, without the largest column's fourth power in either term.
    pairs = (jnp.outer(scatter.diagonal(), scatter.diagonal()) - scatter**2) * (1 - identity)
    variance = rows * jnp.sum(x**2, 1).var() + pairs.sum() / rows
    shrinkage = divide(jnp.clip(variance, 0, distance), distance)
    eps = jnp.finfo(x.dtype).eps
    unshrunk = jnp.maximum(1 - shrinkage, eps)
    ridge = jnp.maximum(shrinkage / unshrunk * trace / width, (100 * eps**2) ** 2 * trace) + (trace == 0)
    root = jax.lax.cond(
        ridge**2 > (100 * eps) ** 2 * energy,  # Otherwise the scatter's rounding would rival the ridge.
        lambda: jnp.linalg.cholesky(scatter + ridge * identity),
        lambda: jnp.linalg.qr(jnp.concatenate([x, jnp.sqrt(ridge) * identity]), mode="r").T,
    )
    whitened = jax.scipy.linalg.solve_triangular(root, jax.ops.segment_sum(x, labels, count).T, lower=True)
    return divide(jnp.sum(whitened**2, 0), _class_sizes(labels, count, x)).sum()


def _along_an_axis(x: jax.Array) -> jax.Array:
    """Centred ``x``. If its first row's direction dwarfs the rest, a reflection makes that one column."""
    first = jax.lax.stop_gradient(x[:1])
    axis = jnp.abs(first).argmax()
    mirror = unit_rows(first.at[0, axis].add(jnp.sign(first[0, axis]) * norm(first[0])))
    dwarfs = jnp.sum(products(x, unit_rows(first)) ** 2) > 0.9 * jnp.sum(x**2)
    return jax.lax.cond(dwarfs, lambda: centre(x - 2 * products(x, mirror) * mirror), lambda: x)


@checked
def transrate(
    features: ArrayLike, labels: Any, *, distortion: float = 1e-4, num_classes: int | None = None
) -> jax.Array:
    """TransRate, in nats, 0 or more; higher is better. It grows with the features' rank, even for noise.

    ``R(F) - sum_c (n_c / N) R(F_c)``, with ``R(F) = logdet(I + F'F / (n distortion)) / 2``, for centred
    features with unit rows. Huang et al., "Frustratingly easy transferability estimation", ICML 2022.

    >>> round(float(transrate([[1, 0], [-1, 0], [0, 1], [0, -1]], ["cat", "cat", "dog", "dog"])), 2)
    3.91
    """
    x, codes, count = _check_inputs(features, labels, num_classes)
    require(distortion > 0, "distortion must be above 0.")
    sizes = [len(x) >> shift for shift in range(len(x).bit_length())] if traced(codes) else np.bincount(codes)
    windows = [int(max(sizes))]
    for size in sorted(set(sizes), reverse=True):
        if 16 <= size <= windows[-1] // 2:
            windows.append(int(size))
    return _transrate(x, codes, distortion, count, tuple(reversed(windows)))


@partial(jax.jit, static_argnums=(3, 4))
def _transrate(
    features: jax.Array, labels: jax.Array, distortion: float, count: int, windows: tuple[int, ...]
) -> jax.Array:
    """Each class is cut from the sorted rows through the smallest of a few fixed windows that holds it."""
    x, order = unit_rows(centre(features)), jnp.argsort(labels)
    sizes = jnp.bincount(labels, length=count)

    def rate(x: jax.Array, rows: Any) -> jax.Array:
        scatter = gram(x if x.shape[0] > x.shape[1] else x.T) / (rows * distortion)
        return jnp.log(jnp.diag(jnp.linalg.cholesky(scatter + jnp.eye(len(scatter), dtype=x.dtype)))).sum()

    def through(window: int, start: jax.Array, size: jax.Array) -> jax.Array:
        places = jnp.arange(window)
        members = jnp.where((places < size)[:, None], x[order.at[start + places].get(mode="clip")], 0)
        return size * rate(members, jnp.maximum(size, 1))

    def weighted_rate(span: Any) -> jax.Array:
        choice = jnp.sum(span[1] > jnp.array(windows))
        return jax.lax.switch(choice, [partial(through, window) for window in windows], *span)

    return rate(x, len(x)) - jax.lax.map(weighted_rate, (jnp.cumsum(sizes) - sizes, sizes)).sum() / len(x)


@checked
def leep(probabilities: ArrayLike, labels: Any, *, num_classes: int | None = None) -> jax.Array:
    """LEEP of a model's probabilities ``[N, Z]`` over its own classes: 0 or less, in nats; higher is better.

    ``mean_i log sum_z P(y_i | z) t_iz``, with ``P(y | z)`` from soft counts. One-hot rows give ``nce``.
    Nguyen et al., "LEEP: a new measure to evaluate transferability of learned representations", ICML 2020.

    >>> round(float(leep([[0.9, 0.1], [0.2, 0.8]], [0, 1])), 4)
    -0.2911
    """
    require_aligned("index", probabilities=probabilities, labels=labels)
    t = as_floats("probabilities", probabilities, rows=None, classes=None)
    check.require_distributions("probabilities", t)
    return _leep(t, *_encode(labels, len(t), num_classes))


@partial(jax.jit, static_argnums=2)
def _leep(t: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    joint = jax.ops.segment_sum(t, labels, count)
    return jnp.log(jnp.sum(divide(joint, joint.sum(0, keepdims=True))[labels] * t, 1)).mean()


@checked
def logme(features: ArrayLike, labels: Any, *, num_classes: int | None = None) -> jax.Array:
    """LogME: the log evidence per row of Bayesian linear regression on a 0/1 target, averaged over classes.

    Higher is better. It has no fixed range, and grows with the number of classes: compare it on one target
    only. The prior and noise precisions ``a`` and ``b`` start at 1 and follow MacKay's updates. Features that
    fit a class exactly have infinite evidence; the error is kept above rounding level, so they get a large
    finite one. You et al., "LogME: practical assessment of pre-trained models for transfer learning", ICML
    2021.

    >>> round(float(logme([[1, 0], [2, 1], [0, 1], [1, 2]], ["cat", "cat", "dog", "dog"])), 2)
    -0.89
    """
    return _compiled_logme(*_check_inputs(features, labels, num_classes))


class _Evidence(NamedTuple):
    evidence: jax.Array
    ridge: jax.Array
    error: jax.Array


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _logme(features: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    x, sizes = rescale(features), _class_sizes(labels, count, features)

    def by_svd() -> jax.Array:
        return _evidence_by_svd(features, labels, count)[0].evidence

    if x.shape[0] <= x.shape[1]:
        return by_svd()
    # The Gram matrix is several times faster, but rounding drowns its small eigenvalues. It is trusted only
    # if none is lost, other than those of dead features, and the noise is small beside the fit's error.
    s, v = jnp.linalg.eigh(gram(x), symmetrize_input=False)
    noise = jnp.finfo(x.dtype).eps * s[-1]
    s = jnp.where(s > 2 * noise, s, 0)
    z2 = products(jax.ops.segment_sum(x, labels, count), v.T) ** 2
    fit = _maximise_evidence(s, divide(z2, s[None]), sizes, features)
    sound = (sizes == 0) | (noise * sizes < 0.1 * (fit.ridge + s[0]) * fit.error)
    resolved = (s == 0).sum() <= (x == 0).all(0).sum()
    return jax.lax.cond(sound.all() & resolved, lambda: fit.evidence, by_svd)


@_logme.defjvp
def _logme_jvp(count: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The precisions are at an optimum, so they can be held still. An SVD's gradient fails at low rank."""
    features, labels = primals
    fit, u, root, vt = _evidence_by_svd(features, labels, count)
    rows, sizes = len(features), _class_sizes(labels, count, features)
    gain = jnp.where(sizes[:, None] > 0, root[None] / (fit.ridge[:, None] + root[None] ** 2), 0)
    weights = gain * jax.ops.segment_sum(u, labels, count)
    residuals = jax.nn.one_hot(labels, count, dtype=u.dtype) - products(u * root[None], weights)
    slope = products(residuals, divide(weights, fit.error[:, None]).T) - u * gain.sum(0, keepdims=True) / rows
    slope = divide(products(slope, vt.T), jnp.abs(features).max() * (sizes > 0).sum())
    return fit.evidence, jnp.sum(slope * tangents[0])


_compiled_logme = jax.jit(_logme, static_argnums=2)


def _evidence_by_svd(
    features: jax.Array, labels: jax.Array, count: int
) -> tuple[_Evidence, jax.Array, jax.Array, jax.Array]:
    u, root, vt = jnp.linalg.svd(rescale(features), full_matrices=False)
    root = jnp.where(root > 4 * jnp.finfo(root.dtype).eps * root[0], root, 0)
    z = jax.ops.segment_sum(u, labels, count)
    return _maximise_evidence(root**2, z**2, _class_sizes(labels, count, features), features), u, root, vt


def _maximise_evidence(s: jax.Array, z2: jax.Array, sizes: jax.Array, features: jax.Array) -> _Evidence:
    """Iterates every class's ridge at once. ``s`` is the spectrum of the rescaled features.

    With ``F = U diag(sqrt(s)) V'``, ``z = U'y`` and the ridge ``r = a / b``, let ``h = r / (r + s)``. The
    error ``|y - Fm|^2 + r |m|^2`` is then ``sum z^2 h`` plus the part of ``|y|^2`` outside the span of F. At
    the best ``b = N / error``, twice the log evidence is ``sum log h + N (log b - 1 - log 2 pi)``.
    """
    rows, eps, s = len(features), jnp.finfo(s.dtype).eps, s[None]
    spare = rows - s.size
    outside = jnp.maximum(sizes - z2.sum(1), 0) * (spare > 0)
    floor = 10 * eps * jnp.maximum(sizes, 1)
    top = jnp.maximum(s.max(), 1)

    def bounded(ridge: jax.Array) -> jax.Array:
        return jnp.clip(ridge, top * eps**2, top / eps)

    def step(state: tuple[jax.Array, jax.Array, int]) -> tuple[jax.Array, jax.Array, int]:
        ridge, _, steps = state
        h, used = ridge[:, None] / (ridge[:, None] + s), s / (ridge[:, None] + s)
        misfit, penalty = jnp.sum(z2 * h**2, 1) + outside, jnp.sum(z2 * h * used, 1)
        misfit = jnp.maximum(misfit, floor - penalty)
        ratio = jnp.where(penalty > 0, divide(used.sum(1) * misfit, (spare + h.sum(1)) * penalty), jnp.inf)
        return bounded(ridge * ratio), ridge, steps + 1

    def moving(state: tuple[jax.Array, jax.Array, int]) -> jax.Array:
        ridge, before, steps = state
        return (steps < _LOGME_STEPS) & jnp.any(jnp.abs(ridge - before) > 100 * eps * ridge)

    start = jnp.full_like(sizes, bounded(jnp.abs(features).max() ** -2))
    ridge = jax.lax.while_loop(moving, step, (start, 0 * start, 0))[0]
    error = jnp.maximum(jnp.sum(z2 / (1 + s / ridge[:, None]), 1) + outside, floor)
    evidence = jnp.log(rows / error / (2 * jnp.pi)) - 1 - jnp.log1p(s / ridge[:, None]).sum(1) / rows
    return _Evidence(evidence.mean(where=sizes > 0) / 2, ridge, error)


@checked
def knn_accuracy(features: ArrayLike, labels: Any, *, k: int = 1, groups: Any = None) -> jax.Array:
    """Leave-one-out accuracy of the ``k`` nearest neighbours by cosine, from 0 to 1; higher is better.

    Rows that share a value of ``groups`` are not each other's neighbours; by default, equal rows are not, as
    in `fit_head`. A tied vote goes to the class of the nearest among the tied, and the order of the rows
    breaks no tie. The gradient is zero.

    >>> float(knn_accuracy([[1, 0], [2, 1], [0, 1], [1, 2]], ["cat", "cat", "dog", "dog"]))
    1.0
    """
    require_aligned("index", features=features, labels=labels, groups=groups)
    x, codes, _ = _check_inputs(features, labels, None)
    require(1 <= k < len(x), f"k must be from 1 to {len(x) - 1}, the number of other rows, not {k}.")
    if groups is None and not traced(x, codes):
        groups = if_testable(equal_rows(np.asarray(x)), codes)
    groups = as_groups(groups, len(x))
    ordered = namespace(groups).sort(groups)
    require(ordered[len(x) - k :] != ordered[:k], f"A group leaves fewer than {k} other rows. Lower k.")
    return _knn_accuracy(x, codes, groups, k)


def _order_by_content(features: jax.Array, labels: jax.Array) -> jax.Array:
    """An order of the rows by a hash of each row, and then of its class's rows."""
    mixers = np.random.default_rng(0).integers(2**32, size=features.shape[1], dtype=np.uint32) | np.uint32(1)
    bits = jax.lax.bitcast_convert_type(features.astype(jnp.float32), jnp.uint32)
    hashes = jnp.sum((bits ^ bits >> 16) * mixers[None], 1, dtype=jnp.uint32)
    of_class = jax.ops.segment_sum(
        (hashes ^ hashes >> 15) * np.uint32(0x2C1B3C6D) + 1, labels, max(len(labels), 4)
    )
    return jnp.lexsort((labels, of_class[labels], hashes))


def _directions(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Unit rows less a central one, and biases: a cosine is 1 + their product - both biases.

    Rows with a large shared offset have cosines within rounding of 1, but their differences keep all digits.
    """
    middle = x.max(0, keepdims=True) / 2 + x.min(0, keepdims=True) / 2
    x, middle, gap = (divide(each, jnp.abs(x).max()) for each in (x, middle, x - middle))
    length, central = norm(x)[:, None], norm(middle)[:, None]
    longer = divide(jnp.sum(gap * (2 * middle + gap), 1, keepdims=True), length + central)
    near = divide(gap - unit_rows(middle) * longer, length)
    points = jnp.where(2 * norm(gap)[:, None] < central, near, divide(x, length) - unit_rows(middle))
    return points, (jnp.sum(points**2, 1) + (length[:, 0] == 0)) / 2


@partial(jax.jit, static_argnums=3)
def _knn_accuracy(features: jax.Array, labels: jax.Array, groups: jax.Array, k: int) -> jax.Array:
    """Visits each pair of blocks once, and uses its similarities for the rows of both."""
    features, rows = jax.lax.stop_gradient(features), len(features)
    order, blocks = _order_by_content(features, labels), ceil_divide(rows, _KNN_BLOCK)
    size, labels = ceil_divide(rows, blocks), labels[order]
    ids = jnp.arange(blocks * size).reshape(blocks, size)
    x, bias, groups = (each[order[ids.clip(max=rows - 1)]] for each in (*_directions(features), groups))
    bias = jnp.where(ids < rows, bias, jnp.inf)

    def merge(best: Any, own: jax.Array, other: jax.Array, similarity: jax.Array) -> Any:
        allowed = groups[other][None] != groups[own][:, None]
        values, places = jax.lax.top_k(
            jnp.where(allowed, similarity - bias[other][None], -jnp.inf), min(k, size)
        )
        values, order = jax.lax.top_k(jnp.concatenate([best[0][own], values], 1), k)
        found = jnp.take_along_axis(jnp.concatenate([best[1][own], ids[other][places]], 1), order, 1)
        return best[0].at[own].set(values), best[1].at[own].set(found)

    def visit(best: Any, pair: Any) -> tuple[Any, None]:
        i, j = pair
        similarity = products(x[i], x[j])
        return merge(merge(best, i, j, similarity), j, i, jnp.where(i == j, -jnp.inf, similarity.T)), None

    start = jnp.full((blocks, size, k), -jnp.inf, x.dtype), jnp.zeros((blocks, size, k), ids.dtype)
    (_, nearest), _ = jax.lax.scan(visit, varying(start, x), np.triu_indices(blocks))
    neighbours = labels[nearest.reshape(-1, k)[:rows]]
    votes = (neighbours[:, :, None] == neighbours[:, None, :]).sum(2)
    return jnp.mean(neighbours[jnp.arange(rows), votes.argmax(1)] == labels, dtype=x.dtype)
