"""Convolution with PyTorch's padding, and the choice of its fastest form on the CPU."""

import math
from functools import lru_cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jaxtask.models.layers import patches, winograd
from jaxtask.models.layers.bilinear import Bilinear

_HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
_LEAST_PRODUCTS = 2**25  # Below so many multiplications, a faster form saves less than it takes to compile.
_WINOGRAD_CHANNELS = 32
_WINOGRAD_TILES = 1  # for each channel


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
        # Only a matter of speed: each form is right on any device.
        convolve = _on_cpu if jax.default_backend() == "cpu" else _plain
        return convolve(x.astype(self.dtype), kernel, self.stride)


def _plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _on_cpu(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if not all(isinstance(side, int) for side in x.shape):  # as jax.export allows
        return _plain(x, kernel, stride)
    if min(x.shape[1:3]) <= 2 * stride:
        return patches.convolve_small(x, kernel, stride)
    if math.prod(x.shape[:3]) * kernel.size < _LEAST_PRODUCTS * stride**2:
        return _plain(x, kernel, stride)
    return _large(x, kernel, stride)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _large(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """XLA's own convolution for inference, and products wherever it is differentiated."""
    return _plain(x, kernel, stride)


@_large.defjvp
def _large_jvp(
    stride: int, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, jnp.float32)  # The transforms would magnify bfloat16's rounding.
        products = _by_products(x.shape, kernel.shape, stride)
        return products(x.astype(wide), kernel.astype(wide)).astype(x.dtype)

    return jax.jvp(convolve, primals, tangents)


@lru_cache(maxsize=256)
def _by_products(shape: tuple[int, ...], kernel: tuple[int, ...], stride: int) -> Bilinear:
    """A convolution as matrix products. Equal layers get the same object, so that JAX lowers it once."""
    (count, height, width, channels), size, features = shape, kernel[0], kernel[-1]
    plain = partial(_plain, stride=stride)
    shapes = shape, kernel, (count, -(-height // stride), -(-width // stride), features)
    if (
        (size, stride) == (3, 1)
        and min(channels, features) >= _WINOGRAD_CHANNELS  # to pay for transforming the images
        and count * winograd.tile_count(shape) >= _WINOGRAD_TILES * max(channels, features)  # and the kernel
    ):
        return Bilinear(plain, (winograd.input_gradient, winograd.kernel_gradient, winograd.convolve), shapes)
    return Bilinear(plain, (None, partial(patches.kernel_gradient, size=size, stride=stride), None), shapes)
