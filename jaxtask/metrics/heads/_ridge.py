"""Ridge regression for every penalty from one decomposition, with each row's prediction made without it.

Rows lie along the last axis of targets and scores, which are ``[columns, rows]``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxtask.metrics._features import divide, gram, products, rescale

Scores = Callable[[jax.Array, jax.Array], jax.Array]
"""From a penalty for each column, and the rows wanted, to held-out scores, less the training rows' mean."""


class Basis(NamedTuple):
    """Features along their principal axes: ``points = (features - mean) @ axes``; 0 for unused rows.

    A point's mean squared length is 1, and ``spread`` is the sum of squares along each axis.
    """

    points: jax.Array
    spread: jax.Array
    axes: jax.Array
    mean: jax.Array


def principal(features: jax.Array, used: jax.Array) -> Basis:
    """The features along their principal axes, found from the smaller of the two Gram matrices."""
    counts, origin = used[:, None], features[used.argmax()][None]
    shifted = jnp.where(counts, features - origin, 0)  # A shared offset would swamp the sums.
    offset = divide(shifted.sum(0, keepdims=True), used.sum())
    x = jnp.where(counts, shifted - offset, 0)
    largest, x = jnp.abs(x).max(), rescale(x)
    length = jnp.sqrt(divide(jnp.sum(x * x), used.sum()))
    x, wide = divide(x, length), len(x) < x.shape[1]
    spread, vectors = jnp.linalg.eigh(gram(x.T if wide else x))
    spread = jnp.maximum(spread, 0)
    if wide:
        roots = jnp.sqrt(jnp.where(spread > 1e-6 * spread.max(), spread, 0))[None]
        points, axes = jnp.where(counts, vectors * roots, 0), divide(products(x.T, vectors.T), roots)
    else:
        points, axes = products(x, vectors.T), vectors
    return Basis(points, spread, divide(axes, largest * length), (origin + offset)[0])


def centred(targets: jax.Array, used: jax.Array) -> jax.Array:
    """The targets minus their mean over the rows in use, and 0 elsewhere."""
    return (targets - divide(jnp.sum(targets * used[None], 1, keepdims=True), used.sum())) * used[None]


def shrunk(moments: jax.Array, spread: jax.Array, penalties: jax.Array) -> jax.Array:
    """The coefficients ``[columns, axes]``."""
    return moments / (spread[None] + penalties[:, None])


def without_each_row(basis: Basis, moments: jax.Array, targets: jax.Array, used: jax.Array) -> Scores:
    """Leave-one-out, in closed form from each row's leverage. ``targets`` are centred."""
    count = jnp.maximum(used.sum(), 2)

    def scores(penalties: jax.Array, rows: jax.Array) -> jax.Array:
        points = basis.points[rows]
        fitted = products(shrunk(moments, basis.spread, penalties), points)
        leverage = products(1 / (basis.spread[None] + penalties[:, None]), points**2)
        rest = jnp.maximum(1 - 1 / count - leverage, 1e-6)
        return (fitted - leverage * targets[:, rows] * count / (count - 1)) / rest

    return scores


def without_each_fold(basis: Basis, targets: jax.Array, folds: jax.Array, count: int, size: int) -> Scores:
    """One more decomposition for each of ``count`` folds of up to ``size`` rows. -1 is in none."""

    def fit(fold: jax.Array) -> tuple[jax.Array, ...]:
        kept, members = (folds >= 0) & (folds != fold), jnp.argsort(folds != fold)[:size]
        points = basis.points - divide(products(kept[None].astype(targets.dtype), basis.points.T), kept.sum())
        spread, axes = jnp.linalg.eigh(gram(points * kept[:, None]))
        moments = products(products(centred(targets, kept), points.T), axes.T)
        places = jnp.where(folds[members] == fold, members, len(folds))
        return places, products(points[members], axes.T), moments, jnp.maximum(spread, 0)

    places, points, moments, spreads = lax.map(fit, jnp.arange(count))
    order = jnp.zeros(len(folds), int).at[places.ravel()].set(jnp.arange(places.size), mode="drop")

    def scores(penalties: jax.Array, rows: jax.Array) -> jax.Array:
        coefficients = jax.vmap(shrunk, (0, 0, None))(moments, spreads, penalties)
        held = jnp.einsum("kca,kna->ckn", coefficients, points, precision="highest")
        return held.reshape(len(held), -1)[:, order[rows]]

    return scores
