"""Convolution with PyTorch's padding, steered round the shapes at which XLA is slow on the CPU."""

import itertools
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

_HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
_CACHE_VALUES = 2**22
_MOST_PARTS = 8
_PART_IMAGES = 16


class Convolution(nn.Module):
    """A convolution of odd ``size`` without bias, padded equally ("SAME" is lopsided at stride 2)."""

    features: int
    size: int
    stride: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", _HE_NORMAL, shape, jnp.float32).astype(self.dtype)
        x = x.astype(self.dtype)
        if jax.default_backend() == "cpu":  # Only a matter of speed: each form is right on any device.
            if min(x.shape[1:3]) <= 2 * self.stride:
                return by_product(x, kernel, self.stride)
            if x.size > _CACHE_VALUES and self.size > 1:
                return by_parts(x, kernel, self.stride)
        return _plain(x, kernel, self.stride)


def _plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def by_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Patches times kernel, less its rows and columns that meet only padding. For very small results."""
    pad = len(kernel) // 2
    count, height, width, channels = x.shape
    rows, columns = (
        range(max(0, pad - (side - 1) // stride * stride), min(len(kernel), pad + side))
        for side in (height, width)
    )
    padded = jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    shifted = [
        lax.slice(padded, (0, i, j, 0), (count, i + height, j + width, channels), (1, stride, stride, 1))
        for i, j in itertools.product(rows, columns)
    ]
    patches = jnp.concatenate(shifted, -1)
    used = kernel[rows.start : rows.stop, columns.start : columns.stop].reshape(patches.shape[-1], -1)
    return (patches.reshape(-1, len(used)) @ used).reshape(*patches.shape[:-1], -1)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def by_parts(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """The plain convolution, whose kernel gradient is summed over parts of the batch that fit the cache."""
    return _plain(x, kernel, stride)


@by_parts.defjvp
def _by_parts_jvp(
    stride: int, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (x, kernel), (x_dot, kernel_dot) = primals, tangents
    parts = jnp.array_split(x, min(_MOST_PARTS, -(-len(x) // _PART_IMAGES)))
    through_kernel = jnp.concatenate([_plain(part, kernel_dot, stride) for part in parts])
    return by_parts(x, kernel, stride), _plain(x_dot, kernel, stride) + through_kernel
