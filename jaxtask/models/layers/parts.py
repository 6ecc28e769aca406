"""Working through a batch in parts, so that what lies between the steps stays in the CPU's cache."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

Part = Callable[[jax.Array | int, int], jax.Array]
"""Works on so many images, from a given one on. It gathers them itself: XLA gathers slowly from a slice."""


def join_parts(part: Part, x: jax.Array, *, most: int) -> jax.Array:
    """The results for all images of ``x``, at most ``most`` at a time."""
    parts, size = _divide(len(x), most)
    if parts == 1:
        return part(0, size)

    def write(number: jax.Array, results: jax.Array) -> jax.Array:
        first = jnp.minimum(number * size, len(x) - size)
        return lax.dynamic_update_slice_in_dim(results, part(first, size), first, 0)

    # Any value will do. With a constant, XLA would set aside every layer's results at the start.
    blank = jnp.full((len(x), *jax.eval_shape(lambda: part(0, size)).shape[1:]), x[(0,) * x.ndim])
    return lax.fori_loop(0, parts, write, blank)


def sum_products(left: Part, right: Part, count: int, *, most: int) -> jax.Array:
    """The sum of ``left' right`` over ``count`` images. Each gives ``[..., images * places, channels]``."""
    parts, size = _divide(count, most)

    def product(number: jax.Array | int) -> jax.Array:
        first = jnp.minimum(number * size, count - size)
        a, b = left(first, size), right(first, size)
        if count % size:
            image = lax.broadcasted_iota(first.dtype, b.shape, b.ndim - 2) // (b.shape[-2] // size)
            b = jnp.where(first + image < number * size, 0, b)
        return jnp.einsum("...pi,...po->...io", a, b)

    if parts == 1:
        return product(0)
    zeros = jnp.zeros_like(jax.eval_shape(product, 0))
    return lax.fori_loop(0, parts, lambda number, total: total + product(number), zeros)


def _divide(count: int, most: int) -> tuple[int, int]:
    """The number of parts and their size. The last part overlaps the one before, as little as it can."""
    most = max(1, min(most, count))
    size = min(range(most, most // 2, -1), key=lambda size: -count % size)
    return -(-count // size), size
