"""Linear support vector machines for many targets on the same features, fitted together.

The solver is Newton's method for ``|w|^2 / 2 + cost sum max(0, 1 - y w.x)^2``. In it, ``x`` is
``[width, rows]``, which multiplies fastest, and all else has a row for each target. ``signs`` holds y, and 0
where a row does not count.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, map_tiles, tile_size, varying
from jaxtask.metrics._checks import Flag, checked, require
from jaxtask.metrics._linalg import divide, products
from jaxtask.metrics.labels import as_labels, encode

_SEARCH_STEPS = 30
_IDLE_STEPS = 12  # After so many steps that gain nothing, only rounding is left.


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


@checked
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
    check.require_aligned("index", features=features, labels=labels, where=where)
    check.require_aligned("columns", labels=labels, where=where)
    x = check.as_floats("features", features, rows=None, width=None)
    signs = _signs(labels, len(x), num_classes, where)
    x = check.finite_rows("features", x, signs.any(1))
    require((cost > 0) & (cost < np.inf), "cost must be a positive number.")
    require((tolerance > 0) & (max_steps > 0), "tolerance and max_steps must be above 0.")
    return _fit(x, signs, cost, tolerance, max_steps, check.passed())


def _signs(labels: Any, rows: int, num_classes: int | None, where: Any) -> Array:
    """``[rows, targets]``: 1 for yes, -1 for no, and 0 for what does not count."""
    if num_classes is None:
        require(
            check.to_array(labels).ndim != 1,
            "labels has one axis. Give [rows, targets] of 0 and 1, such as labels[:, None], "
            "or num_classes to fit each class against the rest.",
        )
        answers = as_labels("labels", labels, rows=rows, targets=None)
        mask = check.as_mask("where", where, rows=rows, targets=answers.shape[1], optional="targets")
        codes = encode("labels", answers, 2, mask, "Give 0 or 1").codes
    else:
        answers, mask = as_labels("labels", labels, rows=rows), check.as_mask("where", where, rows=rows)
        codes = encode(
            "labels", answers, num_classes, mask, "Number the classes from 0, raise num_classes"
        ).codes
    yes = codes == (1 if num_classes is None else np.arange(num_classes, dtype=np.int32)[None])
    return (2 * yes.astype(np.int8) - 1) * (codes >= 0)


@jax.jit
def _fit(features: Array, signs: Array, cost: Any, tolerance: Any, max_steps: Any, ok: Flag) -> LinearSVM:
    root = jnp.sqrt(cost).astype(features.dtype)  # Scaling the features and weights by it makes the cost 1.
    x = jnp.vstack([root * features.T, root * signs.any(1)])
    weights, converged = _optimum(x, signs.T, tolerance, max_steps)
    return LinearSVM(root * weights.T[:-1], root * weights.T[-1], converged & ok)


def _optimum(x: jax.Array, signs: Array, tolerance: Any, max_steps: Any) -> tuple[jax.Array, jax.Array]:
    """For ``[width, rows]`` features. Solves along their principal axes: the penalty allows any rotation."""
    fixed = lax.stop_gradient(x)
    axes = _principal_axes(fixed.T)
    rotated = products(axes, fixed.T)

    def fit(signs: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = _minimise(rotated, signs, tolerance, max_steps)
        weights, value = _stretch(fixed, signs, products(found.weights, axes.T))
        # Both values round their margins, so with a large offset they may agree by chance.
        rounding = jnp.finfo(x.dtype).eps ** 2 * _dot(weights**2, (fixed**2).mean(1)[None])
        doubt = found.gap + rounding * (found.slack > 0).sum(1, keepdims=True)
        converged = abs(value - found.value) + doubt <= tolerance * value
        # A Newton step of length 0, whose derivative is that of the optimum.
        pull = _tangent(-_gradient(x, signs, products(found.weights, axes.T), found.cost))
        within = products(pull, axes)
        moved = products(_solve_hessian(rotated, found, within, accuracy=1e-4, most=1000), axes.T)
        if len(axes) < len(x):
            moved += pull - products(within, axes.T)
        return weights + moved, converged[:, 0]

    return map_tiles(fit, signs, tile_size(cpu=2**23, accelerator=2**26) // max(x.shape))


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


class _Point(NamedTuple):
    """Weights, and the objective there."""

    weights: jax.Array
    cost: jax.Array
    slack: jax.Array  # 1 less each row's margin.
    value: jax.Array
    gradient: jax.Array
    curvature: jax.Array  # The Hessian's diagonal.
    gap: jax.Array  # The most by which the value can exceed the least.


def _minimise(x: jax.Array, signs: jax.Array, tolerance: jax.Array, max_steps: jax.Array) -> _Point:
    """Steps from 0 until each target is within ``tolerance`` at cost 1. The features should be uncorrelated.

    If large features separate a target, the slacks shrink to rounding and the steps to nothing. So the cost
    starts low on large features, and rises only to 1 or until the slacks are small enough to `_stretch` away.
    """
    squares = x * x

    def evaluate(weights: jax.Array, cost: jax.Array) -> _Point:
        slack = _slack(x, signs, weights)
        slope = _gradient(x, signs, weights, cost)
        curvature = 1 + 2 * cost * _sum_rows(squares, (slack > 0).astype(x.dtype))
        # The penalty makes |gradient|^2 / 2 a duality gap. Large features inflate the part of the gradient
        # that is only the margins' rounding. That part is let off, unless it rivals the slacks themselves.
        rounding = jnp.finfo(x.dtype).eps ** 2 * _dot(weights * curvature, weights)
        harmless = rounding < tolerance * cost * _dot(slack.clip(0), slack)
        beyond = (abs(slope) - jnp.sqrt(curvature * rounding * harmless)).clip(0)
        value = _objective(weights, slack, cost)
        return _Point(weights, cost, slack, value, slope, curvature, _dot(beyond, beyond) / 2)

    def stretching(at: _Point) -> jax.Array:
        """The share that stretching would add to the value."""
        return jnp.where(at.cost < 1, 2 * at.slack.max(1, keepdims=True).clip(0), 0)

    def step(state: tuple) -> tuple:
        at, going, idle, steps = state
        direction = _solve_hessian(x, at, jnp.where(going, -at.gradient, 0), accuracy=0.3, most=50)
        size = _line_search(at, direction, signs * products(direction, x.T))
        settled = going & (-_dot(at.gradient, direction) < 0.001 * at.value)
        rise = jnp.where(settled, jnp.clip(3 * stretching(at) / tolerance, 1, 10), 1)
        to = evaluate(at.weights + size * direction, jnp.minimum(at.cost * rise, 1))
        idle += (to.value >= at.value) & (to.cost == at.cost)
        far = to.gap > (0.9 * tolerance - stretching(to)) * to.value
        return to, far & (idle < _IDLE_STEPS), idle, steps + 1

    zeros = varying(jnp.zeros((len(signs), len(x)), x.dtype), x, signs)
    start = evaluate(zeros, zeros[:, :1] + jnp.minimum(100 / (len(x) * jnp.median(squares.mean(1))), 1))
    state = start, start.gap > 0, jnp.zeros_like(start.gap, int), 0
    return lax.while_loop(lambda s: s[1].any() & (s[3] < max_steps), step, state)[0]


def _stretch(x: jax.Array, signs: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights or, if it is better, their multiple that leaves no slack; and their objective at cost 1."""
    slack = _slack(x, signs, weights)
    longer = weights / (1 - slack.max(1, keepdims=True).clip(0, 0.5))
    before, after = _objective(weights, slack, 1), _objective(longer, _slack(x, signs, longer), 1)
    return jnp.where(after < before, longer, weights), jnp.minimum(after, before)


def _gradient(x: jax.Array, signs: jax.Array, weights: jax.Array, cost: jax.Array) -> jax.Array:
    return weights - 2 * cost * _sum_rows(x, signs * jax.nn.relu(_slack(x, signs, weights)))


def _solve_hessian(x: jax.Array, at: _Point, wanted: jax.Array, *, accuracy: float, most: int) -> jax.Array:
    """The inverse Hessian times ``wanted``, by at most ``most`` steps of conjugate gradients."""
    active = at.slack > 0

    def hessian(direction: jax.Array) -> jax.Array:
        return direction + 2 * at.cost * _sum_rows(x, jnp.where(active, products(direction, x.T), 0))

    def step(state: tuple) -> tuple:
        found, rest, direction, error, steps = state
        bent = hessian(direction)
        length = divide(error, _dot(direction, bent))
        found, rest = found + length * direction, rest - length * bent
        smaller = _dot(rest, rest / at.curvature)
        return found, rest, rest / at.curvature + divide(smaller, error) * direction, smaller, steps + 1

    def iterate(_: object, rest: jax.Array) -> jax.Array:
        error = _dot(rest, rest / at.curvature)
        start = 0 * rest, rest, rest / at.curvature, error, 0
        return lax.while_loop(lambda s: (s[3] > accuracy**2 * error).any() & (s[4] < most), step, start)[0]

    return lax.custom_linear_solve(hessian, wanted, iterate, symmetric=True)


def _line_search(at: _Point, direction: jax.Array, gain: jax.Array) -> jax.Array:
    """How far to go along ``direction``, which adds ``gain`` to the margins: Newton's method in a bracket."""
    first, along, squared = map(partial(_dot, direction), (at.gradient, at.weights, direction))

    def step(state: tuple) -> tuple:
        size, low, high, _, steps = state
        counted = jnp.where(at.slack > size * gain, gain, 0)
        curvature = squared + 2 * at.cost * _dot(counted, gain)
        slope = along + size * curvature - 2 * at.cost * _dot(counted, at.slack)
        low, high = jnp.where(slope < 0, size, low), jnp.where(slope < 0, high, size)
        guess, level = size - divide(slope, curvature), abs(slope) <= 0.1 * abs(first)
        guess = jnp.where((guess > low) & (guess < high), guess, (low + jnp.minimum(high, 4 * size)) / 2)
        return jnp.where(level, size, guess), low, high, level, steps + 1

    zero = 0 * first
    start = zero + 1, zero, zero + jnp.inf, zero > 0, 0
    return lax.while_loop(lambda s: ~s[3].all() & (s[4] < _SEARCH_STEPS), step, start)[0]


def _slack(x: jax.Array, signs: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.where(signs == 0, 0, 1 - signs * products(weights, x.T))


def _objective(weights: jax.Array, slack: jax.Array, cost: jax.Array | int) -> jax.Array:
    return _dot(weights, weights) / 2 + cost * _dot(slack.clip(0), slack)


def _sum_rows(x: jax.Array, amounts: jax.Array) -> jax.Array:
    """Each target's sum over rows of features times ``amounts``."""
    return products(x, amounts).T


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b, 1, keepdims=True)
