"""LogME, from the spectrum of the features.

With ``F = U diag(sqrt(s)) V'``, ``z = U'y`` and the ridge ``r = a / b``, let ``h = r / (r + s)``. The
penalised error ``|y - Fm|^2 + r |m|^2`` is then ``sum z^2 h`` plus the part of ``|y|^2`` outside the span of
F, and at the best ``b`` twice the log evidence is ``sum log h + N (log b - 1 - log 2 pi)``, with ``b = N /
error``.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxtask.metrics._checks import nan_unless
from jaxtask.metrics._features import divide, gram, products, rescale
from jaxtask.metrics.scores.measures import class_sizes, labelled

_MOST_STEPS = 1000


class _Fit(NamedTuple):
    evidence: jax.Array
    ridge: jax.Array
    error: jax.Array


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
    x, codes, count, ok = labelled(features, labels, num_classes)
    return nan_unless(ok, _jitted(x, codes, count))


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _logme(features: jax.Array, labels: jax.Array, count: int) -> jax.Array:
    x, sizes = rescale(features), class_sizes(labels, count, features)

    def by_svd() -> jax.Array:
        return _fit_by_svd(features, labels, count)[0].evidence

    if x.shape[0] <= x.shape[1]:
        return by_svd()
    # The Gram matrix is several times faster, but rounding drowns its small eigenvalues. It is trusted only
    # if none is lost, other than those of dead features, and the noise is small beside the fit's error.
    s, v = jnp.linalg.eigh(gram(x), symmetrize_input=False)
    noise = jnp.finfo(x.dtype).eps * s[-1]
    s = jnp.where(s > 2 * noise, s, 0)
    z2 = products(jax.ops.segment_sum(x, labels, count), v.T) ** 2
    fit = _fit(s, divide(z2, s[None]), sizes, features)
    sound = (sizes == 0) | (noise * sizes < 0.1 * (fit.ridge + s[0]) * fit.error)
    resolved = (s == 0).sum() <= (x == 0).all(0).sum()
    return jax.lax.cond(sound.all() & resolved, lambda: fit.evidence, by_svd)


@_logme.defjvp
def _logme_jvp(count: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The precisions are at an optimum, so they can be held still. An SVD's gradient fails at low rank."""
    features, labels = primals
    fit, u, root, vt = _fit_by_svd(features, labels, count)
    rows, sizes = len(features), class_sizes(labels, count, features)
    gain = jnp.where(sizes[:, None] > 0, root[None] / (fit.ridge[:, None] + root[None] ** 2), 0)
    weights = gain * jax.ops.segment_sum(u, labels, count)
    residuals = jax.nn.one_hot(labels, count, dtype=u.dtype) - products(u * root[None], weights)
    slope = products(residuals, divide(weights, fit.error[:, None]).T) - u * gain.sum(0, keepdims=True) / rows
    slope = divide(products(slope, vt.T), jnp.abs(features).max() * (sizes > 0).sum())
    return fit.evidence, jnp.sum(slope * tangents[0])


_jitted = jax.jit(_logme, static_argnums=2)


def _fit_by_svd(
    features: jax.Array, labels: jax.Array, count: int
) -> tuple[_Fit, jax.Array, jax.Array, jax.Array]:
    u, root, vt = jnp.linalg.svd(rescale(features), full_matrices=False)
    root = jnp.where(root > 4 * jnp.finfo(root.dtype).eps * root[0], root, 0)
    z = jax.ops.segment_sum(u, labels, count)
    return _fit(root**2, z**2, class_sizes(labels, count, features), features), u, root, vt


def _fit(s: jax.Array, z2: jax.Array, sizes: jax.Array, features: jax.Array) -> _Fit:
    """Iterates every class's ridge at once. ``s`` is the spectrum of the rescaled features."""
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
        return (steps < _MOST_STEPS) & jnp.any(jnp.abs(ridge - before) > 100 * eps * ridge)

    start = jnp.full_like(sizes, bounded(jnp.abs(features).max() ** -2))
    ridge = jax.lax.while_loop(moving, step, (start, 0 * start, 0))[0]
    error = jnp.maximum(jnp.sum(z2 / (1 + s / ridge[:, None]), 1) + outside, floor)
    evidence = jnp.log(rows / error / (2 * jnp.pi)) - 1 - jnp.log1p(s / ridge[:, None]).sum(1) / rows
    return _Fit(evidence.mean(where=sizes > 0) / 2, ridge, error)
