"""BatchNorm and max-pooling as PyTorch defines them, in forms that XLA fuses well.

All of them can be differentiated to any order.
"""

from collections.abc import Callable
from functools import reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

_MOMENTUM = 0.9
_EPSILON = 1e-5


class BatchNorm(nn.Module):
    """BatchNorm over all but the last axis, with the variables of Flax's own.

    With ``train`` it uses the batch's statistics, and updates the running ones if "batch_stats" is mutable.
    Unless ``affine``, it learns no scale or shift.
    """

    train: bool
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    affine: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, max_pool: Callable[[jax.Array], jax.Array] | None = None) -> jax.Array:
        """``x`` normalised and then, if asked, pooled."""
        scale, bias = jnp.ones(x.shape[-1], jnp.float32), jnp.zeros(x.shape[-1], jnp.float32)
        if self.affine:
            scale = self.param("scale", nn.initializers.ones, scale.shape, jnp.float32)
            bias = self.param("bias", nn.initializers.zeros, bias.shape, jnp.float32)
        mean, variance = self._statistics(x)

        def each(values: jax.Array) -> jax.Array:
            return lax.broadcast_to_rank(values, x.ndim)

        if max_pool:
            # Normalising is monotone in each channel, so pooling can come first and save most of the work.
            sign = each(jnp.where(scale < 0, -1, 1).astype(x.dtype))
            x = max_pool(x * sign) * sign
        factor = scale * lax.rsqrt(variance + _EPSILON)
        return ((widen(x) - each(mean)) * each(factor) + each(bias)).astype(self.dtype)

    def _statistics(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:], jnp.float32)
        running_variance = self.variable("batch_stats", "var", jnp.ones, x.shape[-1:], jnp.float32)
        if not self.train or self.is_initializing():
            return running_mean.value, running_variance.value
        x, axes = widen(x), tuple(range(x.ndim - 1))
        moments = jnp.stack([x.mean(axes), jnp.square(x).mean(axes)])
        mean, square = moments if self.axis_name is None else lax.pmean(moments, self.axis_name)
        variance = nn.relu(square - jnp.square(mean))
        if self.is_mutable_collection("batch_stats"):
            for running, value in ((running_mean, mean), (running_variance, variance)):
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * value
        return mean, variance


def halve(x: jax.Array) -> jax.Array:
    """2 x 2 max-pooling. An odd last row or column is dropped."""
    count, rows, columns = len(x), x.shape[1] // 2, x.shape[2] // 2
    return _cell_maxima(x[:, : 2 * rows, : 2 * columns].reshape(count, rows, 2, columns, 2, -1))


@jax.custom_jvp
def _cell_maxima(cells: jax.Array) -> jax.Array:
    return cells.max((2, 4))


@jax.custom_jvp
def _corner_maxima(cells: jax.Array) -> jax.Array:
    """Each 2 x 2 cell's maximum, without a reduction, for which XLA would copy the whole feature map."""
    return reduce(jnp.maximum, (cells[:, :, row, :, column] for row in (0, 1) for column in (0, 1)))


def _cell_maxima_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Follows each cell's first maximum, so that the backward pass needs one byte a cell."""
    (cells,), (cells_dot,) = primals, tangents
    maxima = _corner_maxima(cells)
    winner = jnp.full(maxima.shape, 3, jnp.int8)
    for corner in (2, 1, 0):
        winner = jnp.where(cells[:, :, corner // 2, :, corner % 2] == maxima, corner, winner)
    won = winner[:, :, None, :, None] == jnp.arange(4, dtype=jnp.int8).reshape(1, 1, 2, 1, 2, 1)
    return maxima, jnp.where(won, cells_dot, 0).sum((2, 4))


_cell_maxima.defjvp(_cell_maxima_jvp)
_corner_maxima.defjvp(_cell_maxima_jvp)


def halve_overlapping(x: jax.Array) -> jax.Array:
    """3 x 3 max-pooling at stride 2, with a border of one: down the rows, then along them."""
    for axis in (1, 2):
        x = _pad(x, axis, 0, x.shape[axis] % 2)
        pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
        even, odd = (lax.index_in_dim(pairs, index, axis + 1, keepdims=False) for index in (0, 1))
        x = _larger(_larger(_pad(odd, axis, 1, -1), even), odd)
    return x


def _pad(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    widths = [(before, after, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, jnp.array(-jnp.inf, x.dtype), widths)


def _larger(first: jax.Array, second: jax.Array) -> jax.Array:
    """The maximum. Its gradient is one selection, where that of ``jnp.maximum`` must also share out ties."""
    return jnp.where(first >= second, first, second)


def average_to(x: jax.Array, cells: int) -> jax.Array:
    """Adaptive average pooling to ``cells`` x ``cells``, over windows that may overlap."""

    def weights(size: int) -> np.ndarray:
        cell, place = np.ogrid[:cells, :size]
        inside = (cell * size // cells <= place) & (place < -(-(cell + 1) * size // cells))
        return (inside / inside.sum(1, keepdims=True)).astype(np.float32)

    return jnp.einsum("ih,jw,nhwc->nijc", *map(weights, x.shape[1:3]), x, precision="highest")


def widen(x: jax.Array) -> jax.Array:
    """``x`` in float32, or in its own type if that is wider."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
