"""Newton's method for |w|^2 / 2 + cost sum max(0, 1 - y w.x)^2, on many targets that share their features.

``x`` is ``[width, rows]``, which multiplies fastest. All else has a row for each target. ``signs`` holds y,
and 0 where a row does not count.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxtask.metrics._features import divide, products
from jaxtask.metrics._tiles import varying

_SEARCH_STEPS = 30
_IDLE_STEPS = 12  # After so many steps that gain nothing, only rounding is left.


class Point(NamedTuple):
    """Weights, and the objective there."""

    weights: jax.Array
    cost: jax.Array
    slack: jax.Array  # 1 less each row's margin.
    value: jax.Array
    gradient: jax.Array
    curvature: jax.Array  # The Hessian's diagonal.
    gap: jax.Array  # The most by which the value can exceed the least.


def minimise(x: jax.Array, signs: jax.Array, tolerance: jax.Array, max_steps: jax.Array) -> Point:
    """Steps from 0 until each target is within ``tolerance`` at cost 1. The features should be uncorrelated.

    If large features separate a target, the slacks shrink to rounding and the steps to nothing. So the cost
    starts low on large features, and rises only to 1 or until the slacks are small enough to `stretch` away.
    """
    squares = x * x

    def examine(weights: jax.Array, cost: jax.Array) -> Point:
        slack = _slack(x, signs, weights)
        slope = gradient(x, signs, weights, cost)
        curvature = 1 + 2 * cost * _gather(squares, (slack > 0).astype(x.dtype))
        # The penalty makes |gradient|^2 / 2 a duality gap. Large features inflate the part of the gradient
        # that is only the margins' rounding. That part is let off, unless it rivals the slacks themselves.
        rounding = jnp.finfo(x.dtype).eps ** 2 * _dot(weights * curvature, weights)
        harmless = rounding < tolerance * cost * _dot(slack.clip(0), slack)
        beyond = (abs(slope) - jnp.sqrt(curvature * rounding * harmless)).clip(0)
        value = _objective(weights, slack, cost)
        return Point(weights, cost, slack, value, slope, curvature, _dot(beyond, beyond) / 2)

    def stretching(at: Point) -> jax.Array:
        """The share that stretching would add to the value."""
        return jnp.where(at.cost < 1, 2 * at.slack.max(1, keepdims=True).clip(0), 0)

    def step(state: tuple) -> tuple:
        at, going, idle, steps = state
        direction = solve(x, at, jnp.where(going, -at.gradient, 0), accuracy=0.3, most=50)
        size = _search(at, direction, signs * products(direction, x.T))
        settled = going & (-_dot(at.gradient, direction) < 0.001 * at.value)
        rise = jnp.where(settled, jnp.clip(3 * stretching(at) / tolerance, 1, 10), 1)
        to = examine(at.weights + size * direction, jnp.minimum(at.cost * rise, 1))
        idle += (to.value >= at.value) & (to.cost == at.cost)
        far = to.gap > (0.9 * tolerance - stretching(to)) * to.value
        return to, far & (idle < _IDLE_STEPS), idle, steps + 1

    zeros = varying(jnp.zeros((len(signs), len(x)), x.dtype), x, signs)
    start = examine(zeros, zeros[:, :1] + jnp.minimum(100 / (len(x) * jnp.median(squares.mean(1))), 1))
    state = start, start.gap > 0, jnp.zeros_like(start.gap, int), 0
    return lax.while_loop(lambda s: s[1].any() & (s[3] < max_steps), step, state)[0]


def stretch(x: jax.Array, signs: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights or, if it is better, their multiple that leaves no slack; and their objective at cost 1."""
    slack = _slack(x, signs, weights)
    longer = weights / (1 - slack.max(1, keepdims=True).clip(0, 0.5))
    before, after = _objective(weights, slack, 1), _objective(longer, _slack(x, signs, longer), 1)
    return jnp.where(after < before, longer, weights), jnp.minimum(after, before)


def gradient(x: jax.Array, signs: jax.Array, weights: jax.Array, cost: jax.Array) -> jax.Array:
    return weights - 2 * cost * _gather(x, signs * jax.nn.relu(_slack(x, signs, weights)))


def solve(x: jax.Array, at: Point, wanted: jax.Array, *, accuracy: float, most: int) -> jax.Array:
    """The inverse Hessian times ``wanted``, by at most ``most`` steps of conjugate gradients."""
    active = at.slack > 0

    def hessian(direction: jax.Array) -> jax.Array:
        return direction + 2 * at.cost * _gather(x, jnp.where(active, products(direction, x.T), 0))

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


def _search(at: Point, direction: jax.Array, gain: jax.Array) -> jax.Array:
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


def _gather(x: jax.Array, amounts: jax.Array) -> jax.Array:
    """Each target's sum over rows of features times ``amounts``."""
    return products(x, amounts).T


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b, 1, keepdims=True)
