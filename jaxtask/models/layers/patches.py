"""Convolution as a matrix product of patches and kernel."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtask.models.layers.parts import sum_products

_VALUES_A_PART = 2**20


def kernel_gradient(x: jax.Array, slope: jax.Array, *, size: int, stride: int) -> jax.Array:
    """The gradient of the kernel, given that of the result."""
    channels, features = x.shape[-1], slope.shape[-1]
    padded = _pad(x, size)
    height, lines = padded.shape[1], padded.reshape(-1, padded.shape[2] * channels)
    tops, lefts = (range(0, side, stride) for side in x.shape[1:3])

    def patches(first: jax.Array | int, count: int) -> jax.Array:
        image, top, left = np.ix_(range(count), tops, lefts)
        line, start = (each.ravel() for each in np.broadcast_arrays(image * height + top, left * channels))
        corners = jnp.stack([line + first * height, start], -1)
        windows = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
        runs = lax.gather(lines, corners, windows, (size, size * channels), mode="promise_in_bounds")
        return runs.reshape(len(corners), -1)

    def slopes(first: jax.Array | int, count: int) -> jax.Array:
        return lax.dynamic_slice_in_dim(slope, first, count).reshape(-1, features)

    most = _VALUES_A_PART // (len(tops) * len(lefts) * max(size**2 * channels, features))
    return sum_products(patches, slopes, len(x), most=most).reshape(size, size, channels, features)


def convolve_small(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolution for very small outputs. It skips the kernel's rows and columns that meet only padding."""
    pad = len(kernel) // 2
    count, height, width, channels = x.shape
    rows, columns = (
        range(max(0, pad - (side - 1) // stride * stride), min(len(kernel), pad + side))
        for side in (height, width)
    )
    padded = _pad(x, len(kernel))
    shifted = [
        lax.slice(padded, (0, i, j, 0), (count, i + height, j + width, channels), (1, stride, stride, 1))
        for i, j in itertools.product(rows, columns)
    ]
    patches = jnp.concatenate(shifted, -1)
    used = kernel[rows.start : rows.stop, columns.start : columns.stop].reshape(patches.shape[-1], -1)
    return (patches.reshape(-1, len(used)) @ used).reshape(*patches.shape[:-1], -1)


def _pad(x: jax.Array, size: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
