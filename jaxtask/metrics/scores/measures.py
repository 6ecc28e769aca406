"""Scores for choosing a pretrained model, from its features or probabilities on the target. Higher is better.

Labels are any values. ``num_classes`` promises that they are 0..K-1. Give it when labels are traced: without
it, every row may be a class of its own, which is right but slow.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask.metrics._checks import (
    Array,
    Flag,
    as_floats,
    nan_unless,
    require,
    require_distributions,
    require_shape,
    traced,
)
from jaxtask.metrics._features import (
    as_features,
    centre,
    compress,
    divide,
    gram,
    rescale,
    unit_rows,
)
from jaxtask.metrics.labels import as_labels, encode


def labelled(features: Any, labels: Any, num_classes: int | None) -> tuple[Array, Array, int, Flag]:
    """Checked features, labels as 0..K-1, K, and whether the values are sound."""
    x, finite = as_features("features", features)
    codes, count, ok = _encode(labels, len(x), num_classes)
    varied = require(codes.min() < codes.max(), "The labels have one class only; a score needs two or more.")
    return x, codes, count, finite & ok & varied


def _encode(labels: Any, rows: int, num_classes: int | None) -> tuple[Array, int, Flag]:
    codes, (count,), ok, _ = encode("labels", as_labels("labels", labels, rows=rows)[:, None], num_classes)
    given = require(codes >= 0, "Some labels are missing. Leave those rows out.")
    return codes[:, 0].astype(np.int32), count, given if ok is True else given & jnp.all(ok)


def class_sizes(labels: jax.Array, count: int, like: jax.Array) -> jax.Array:
    """The rows of each class, counted in integers and given in the type of ``like``."""
    return jnp.bincount(labels, length=count).astype(like.dtype)


def h_score(features: ArrayLike, labels: Any, *, num_classes: int | None = None) -> jax.Array:
    """Shrinkage H-score, from 0 to C - 1 for C classes; higher is better.

    ``(1 - a) tr(S_a^-1 cov(class means))``, where ``S_a`` is the features' covariance, shrunk by Ledoit and
    Wolf's ``a``. Without shrinkage, any features would score C - 1 when N <= D + 1.
    Ibrahim et al., "Newer is not always better: rethinking transferability metrics", ECML PKDD 2022.

    >>> round(float(h_score([[0], [1], [2], [3]], ["cat", "cat", "dog", "dog"])), 3)
    0.8
    """
    x, codes, count, ok = labelled(features, labels, num_classes)
    return nan_unless(ok, _h_score(x, codes, count))


@partial(jax.jit, static_argnums=2)
def _h_score(features: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    rows, width = features.shape
    x = compress(rescale(centre(features)).T).T
    scatter, identity = gram(x), jnp.eye(x.shape[1], dtype=x.dtype)
    trace, energy = jnp.trace(scatter), jnp.sum(scatter**2)
    distance = (
        jnp.sum((scatter - trace / width * identity) ** 2) + (width - len(scatter)) * (trace / width) ** 2
    )
    variance = jnp.sum(jnp.sum(x**2, 1) ** 2) - energy / rows
    shrinkage = divide(jnp.clip(variance, 0, distance), distance)
    eps = jnp.finfo(x.dtype).eps
    kept = jnp.maximum(1 - shrinkage, eps)
    ridge = jnp.maximum(shrinkage / kept * trace / width, (100 * eps) ** 2 * trace) + (trace == 0)
    root = jax.lax.cond(
        ridge**2 > (100 * eps) ** 2 * energy,  # Otherwise the scatter's rounding would rival the ridge.
        lambda: jnp.linalg.cholesky(scatter + ridge * identity),
        lambda: jnp.linalg.qr(jnp.concatenate([x, jnp.sqrt(ridge) * identity]), mode="r").T,
    )
    whitened = jax.scipy.linalg.solve_triangular(root, jax.ops.segment_sum(x, labels, count).T, lower=True)
    return divide(jnp.sum(whitened**2, 0), class_sizes(labels, count, x)).sum()


def transrate(
    features: ArrayLike, labels: Any, *, distortion: float = 1e-4, num_classes: int | None = None
) -> jax.Array:
    """TransRate, in nats, 0 or more; higher is better. It grows with the features' rank, even for noise.

    ``R(F) - sum_c (n_c / N) R(F_c)``, with ``R(F) = logdet(I + F'F / (n distortion)) / 2``, for centred
    features with unit rows. Huang et al., "Frustratingly easy transferability estimation", ICML 2022.

    >>> round(float(transrate([[1, 0], [-1, 0], [0, 1], [0, -1]], ["cat", "cat", "dog", "dog"])), 2)
    3.91
    """
    x, codes, count, ok = labelled(features, labels, num_classes)
    ok &= require(distortion > 0, "distortion must be above 0.")
    sizes = [len(x) >> shift for shift in range(len(x).bit_length())] if traced(codes) else np.bincount(codes)
    windows = [int(max(sizes))]
    for size in sorted(set(sizes), reverse=True):
        if 16 <= size <= windows[-1] // 2:
            windows.append(int(size))
    return nan_unless(ok, _transrate(x, codes, distortion, count, tuple(reversed(windows))))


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


def leep(probabilities: ArrayLike, labels: Any, *, num_classes: int | None = None) -> jax.Array:
    """LEEP of a model's probabilities ``[N, Z]`` over its own classes: 0 or less, in nats; higher is better.

    ``mean_i log sum_z P(y_i | z) t_iz``, with ``P(y | z)`` from soft counts. One-hot rows give ``nce``.
    Nguyen et al., "LEEP: a new measure to evaluate transferability of learned representations", ICML 2020.

    >>> round(float(leep([[0.9, 0.1], [0.2, 0.8]], [0, 1])), 4)
    -0.2911
    """
    t = as_floats(probabilities)
    require_shape("probabilities", t, rows=None, classes=None)
    valid = require_distributions("probabilities", t)
    codes, count, ok = _encode(labels, len(t), num_classes)
    return nan_unless(valid & ok, _leep(t, codes, count))


@partial(jax.jit, static_argnums=2)
def _leep(t: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    joint = jax.ops.segment_sum(t, labels, count)
    return jnp.log(jnp.sum(divide(joint, joint.sum(0, keepdims=True))[labels] * t, 1)).mean()
