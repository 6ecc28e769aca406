"""Accuracy by nearest neighbours, a score for choosing a pretrained model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import namespace, nan_unless, require
from jaxtask.metrics._features import divide, norm, products, unit_rows
from jaxtask.metrics._tiles import ceil_divide, varying
from jaxtask.metrics.labels import as_groups
from jaxtask.metrics.scores.measures import labelled

_BLOCK = 1024


def knn_accuracy(features: ArrayLike, labels: Any, *, k: int = 1, groups: Any = None) -> jax.Array:
    """Leave-one-out accuracy of the ``k`` nearest neighbours by cosine, from 0 to 1; higher is better.

    Rows that share a value of ``groups`` are not each other's neighbours. A tied vote goes to the class of
    the nearest among the tied, and the order of the rows breaks no tie. The gradient is zero.

    >>> float(knn_accuracy([[1, 0], [2, 1], [0, 1], [1, 2]], ["cat", "cat", "dog", "dog"]))
    1.0
    """
    x, codes, _, ok = labelled(features, labels, None)
    if not 1 <= k < len(x):
        raise InputError(f"k must be from 1 to {len(x) - 1}, the number of other rows, not {k}.")
    units = np.arange(len(x), dtype=np.int32) if groups is None else as_groups(groups, len(x))
    ordered = namespace(units).sort(units)
    ok &= require(ordered[len(x) - k :] != ordered[:k], f"A group leaves fewer than {k} other rows. Lower k.")
    return nan_unless(ok, _knn_accuracy(x, codes, units, k))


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
    order, blocks = _order_by_content(features, labels), ceil_divide(rows, _BLOCK)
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
