"""The four-block network of few-shot learning."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.layers.basic import average_to, batch_norm, convolution, halve, widen


class Conv4(nn.Module):
    """Four blocks of 3 x 3 convolution, BatchNorm, ReLU and 2 x 2 max-pooling (Vinyals et al. 2016).

    Attributes:
        width: Channels of every block.
        dtype: The type of the computation. Weights, statistics and the returned map stay float32.
        axis_name: The mapped axis over which BatchNorm's statistics are shared.
        keep_resolution: Pool in the first two blocks only, as RelationNet does.
        grid: Hu et al.'s variant. The first two blocks are unpadded, only they pool, and the map is averaged
            to this many cells a side.
    """

    width: int = 64
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    keep_resolution: bool = False
    grid: int | None = None

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        """The feature map ``[N, h, w, width]`` of normalised images ``[N, H, W, 3]``."""
        pooled = 2 if self.keep_resolution or self.grid else 4
        if min(images.shape[1:3]) < (least := 10 if self.grid else 2**pooled):
            raise InputError(f"Conv4 needs images of {least} px or more, not {min(images.shape[1:3])} px.")
        x = images
        for block in range(1, 5):
            x = convolution(self.width, 3, dtype=self.dtype, name=f"conv{block}")(x)
            x = x[:, 1:-1, 1:-1] if self.grid and block <= pooled else x
            norm = batch_norm(train, dtype=self.dtype, axis_name=self.axis_name, name=f"bn{block}")
            x = nn.relu(norm(x, halve if block <= pooled else None))  # ReLU and pooling commute.
        return average_to(widen(x), self.grid) if self.grid else widen(x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector per image: the flattened feature map."""
        return features.reshape(*features.shape[:-3], -1)
