"""The usual backbone of few-shot papers."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.convolution import Convolution
from jaxtask.models.layers import BatchNorm, halve, widen

_SLOPE = 0.1


class ResNet12(nn.Module):
    """Four residual blocks of three 3 x 3 convolutions, with leaky ReLU and max-pooling (Lee et al. 2019).

    It has no DropBlock. The attributes other than the blocks' ``widths`` are as for ``Conv4``.
    """

    widths: tuple[int, ...] = (64, 160, 320, 640)
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    keep_resolution: bool = False

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        """The feature map ``[N, H / 16, W / 16, 640]`` of normalised images ``[N, H, W, 3]``."""
        pooled = 2 if self.keep_resolution else len(self.widths)
        if (side := min(images.shape[1:3])) < 2**pooled:
            raise InputError(f"ResNet-12 needs images of {2**pooled} px or more, not {side} px.")
        norm, x = partial(BatchNorm, train, self.dtype, self.axis_name), images

        def layer(x: jax.Array, width: int, size: int, name: str) -> jax.Array:
            return norm(name=f"{name}_bn")(Convolution(width, size, dtype=self.dtype, name=f"{name}_conv")(x))

        for block, width in enumerate(self.widths):
            shortcut = layer(x, width, 1, f"block{block}_shortcut")
            for number in (1, 2):
                x = nn.leaky_relu(layer(x, width, 3, f"block{block}_layer{number}"), _SLOPE)
            x = layer(x, width, 3, f"block{block}_layer3") + shortcut
            x = nn.leaky_relu(halve(x) if block < pooled else x, _SLOPE)
        return widen(x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector per image: the spatial mean of the feature map."""
        return features.mean((-3, -2))
