"""Linear support vector machines for many targets on the same features, fitted together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import (
    Array,
    Flag,
    as_array,
    as_floats,
    as_mask,
    namespace,
    nan_unless,
    require,
    require_shape,
    traced,
)
from jaxtask.metrics._features import as_features, products
from jaxtask.metrics._tiles import tile_size, tiles, varying
from jaxtask.metrics.heads import _hinge
from jaxtask.metrics.labels import as_labels, encode


class LinearSVM(NamedTuple):
    """The result of ``linear_svm``. Target t is yes where ``features @ weights[:, t] + bias[t] > 0``.

    Attributes:
        weights: ``[D, T]``.
        bias: ``[T]``.
        converged: ``[T]``: whether the objective is shown to be within the tolerance of its least value.
    """

    weights: jax.Array
    bias: jax.Array
    converged: jax.Array


def linear_svm(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    num_classes: int | None = None,
    where: ArrayLike | None = None,
    cost: float = 1.0,
    tolerance: float = 5e-4,
    max_steps: int = 200,
) -> LinearSVM:
    """Fits a linear SVM per target: min ``(|w|^2 + b^2) / 2 + cost sum max(0, 1 - y (w.x + b))^2``, y = ±1.

    That is scikit-learn's ``LinearSVC`` at its defaults. All targets take Newton steps together, by conjugate
    gradients. The derivative is that of the exact optimum.

    Args:
        features: ``[n, D]``.
        labels: ``[n, T]`` of 0 and 1, or ``[n]`` classes with ``num_classes``. NaN is missing.
        num_classes: Fits each of the classes 0 to K - 1 against the rest. Predict by the highest score.
        where: ``[n, T]`` or ``[n]`` mask of the labels that count. A target with none gets weights of 0.
        cost: The weight of the loss: scikit-learn's ``C``.
        tolerance: A target has converged once its duality gap is at most this share of its objective.
        max_steps: The most Newton steps.

    >>> svm = linear_svm([[-1.0], [1.0]], [[0, 1], [1, 0]])
    >>> [round(w, 3) for w in svm.weights[0].tolist()], svm.converged.tolist()
    ([0.8, -0.8], [True, True])
    """
    x = as_floats(features)
    require_shape("features", x, rows=None, width=None)
    signs, ok = _signs(labels, len(x), num_classes, where)
    used = namespace(signs).any(signs, 1, keepdims=True)
    if traced(used) or not used.all():
        x = namespace(x, used).where(used, x, 0)
    x, finite = as_features("features", x)
    ok &= finite & require((cost > 0) & (cost < np.inf), "cost must be a positive number.")
    ok &= require((tolerance > 0) & (max_steps > 0), "tolerance and max_steps must be above 0.")
    svm = nan_unless(ok, _fit(x, signs, cost, tolerance, max_steps))
    return svm if ok is True else svm._replace(converged=svm.converged & ok)


def _signs(labels: Any, rows: int, num_classes: int | None, where: Any) -> tuple[Array, Flag]:
    """``[rows, targets]``: 1 for yes, -1 for no, and 0 for what does not count."""
    if num_classes is None and as_array(labels).ndim == 1:
        raise InputError(
            "labels has one axis. Give [rows, targets] of 0 and 1, such as labels[:, None], "
            "or num_classes to fit each class against the rest."
        )
    if num_classes is None:
        answers = as_labels("labels", labels, rows=rows, targets=None)
    else:
        answers = as_labels("labels", labels, rows=rows)[:, None]
    mask = None
    ok: Flag = True
    if where is not None:
        columns = {"targets": answers.shape[1]} if num_classes is None and as_array(where).ndim > 1 else {}
        mask, ok = as_mask(where, "where", rows=rows, **columns)
        mask = mask.reshape(rows, -1)
    remedy = "Give 0 or 1" if num_classes is None else "Number the classes from 0, raise num_classes"
    codes, _, valid, _ = encode("labels", answers, 2 if num_classes is None else num_classes, mask, remedy)
    yes = codes == (1 if num_classes is None else np.arange(num_classes, dtype=np.int32)[None])
    return (2 * yes.astype(np.int8) - 1) * (codes >= 0), ok if valid is True else ok & jnp.all(valid)


@jax.jit
def _fit(features: jax.Array, signs: jax.Array, cost: Any, tolerance: Any, max_steps: Any) -> LinearSVM:
    root = jnp.sqrt(cost).astype(features.dtype)  # Scaling the features and weights by it makes the cost 1.
    x = jnp.vstack([root * features.T, root * signs.any(1)])
    weights, converged = _optimum(x, signs.T, tolerance, max_steps)
    return LinearSVM(root * weights.T[:-1], root * weights.T[-1], converged)


def _optimum(x: jax.Array, signs: jax.Array, tolerance: Any, max_steps: Any) -> tuple[jax.Array, jax.Array]:
    """For ``[width, rows]`` features. Solves along their principal axes: the penalty allows any turn."""
    fixed = lax.stop_gradient(x)
    axes = _principal_axes(fixed.T)
    turned = products(axes, fixed.T)

    def fit(signs: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = _hinge.minimise(turned, signs, tolerance, max_steps)
        weights, value = _hinge.stretch(fixed, signs, products(found.weights, axes.T))
        converged = abs(value - found.value) + found.gap <= tolerance * value
        # A Newton step of length 0, whose derivative is that of the optimum.
        pull = _tangent(-_hinge.gradient(x, signs, products(found.weights, axes.T), found.cost))
        within = products(pull, axes)
        moved = products(_hinge.solve(turned, found, within, accuracy=1e-4, most=1000), axes.T)
        if len(axes) < len(x):
            moved += pull - products(within, axes.T)
        return weights + moved, converged[:, 0]

    most = tile_size(cpu=2**23, accelerator=2**26) // max(x.shape)
    weights, converged = lax.map(fit, tiles(signs, most))
    return weights.reshape(-1, len(x))[: len(signs)], converged.ravel()[: len(signs)]


def _principal_axes(x: jax.Array) -> jax.Array:
    """By QR, since ``x.T @ x`` would round small directions away; a block at a time, to copy little."""
    block = tile_size(cpu=8, accelerator=128) * max(x.shape[1], 512)
    whole = len(x) - len(x) % block

    def absorb(r: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.linalg.qr(jnp.concatenate([r, rows]), mode="r")

    def absorb_block(number: jax.Array, r: jax.Array) -> jax.Array:
        return absorb(r, lax.dynamic_slice_in_dim(x, number * block, block))

    zeros = jnp.zeros((x.shape[1], x.shape[1]), x.dtype)
    r = lax.fori_loop(0, whole // block, absorb_block, varying(zeros, x)) if whole else x[:0]
    return jnp.linalg.svd(absorb(r, x[whole:]), full_matrices=False)[2]


@jax.custom_jvp
def _tangent(x: jax.Array) -> jax.Array:
    """0, with the derivative of ``x``. Unless that is asked for, ``x`` is never computed."""
    return jnp.zeros_like(x)


_tangent.defjvps(lambda tangent, *_: tangent)
