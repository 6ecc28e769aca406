"""The four-block network of few-shot learning."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.layers import batch_norm, convolution, halve, widen


class Conv4(nn.Module):
    """Four times: 3 x 3 convolution, BatchNorm, ReLU, 2 x 2 max-pooling (Vinyals et al. 2016).

    Attributes:
        width: Channels of every block.
        dtype: What it computes in. Weights, statistics and the returned map stay float32.
        axis_name: The mapped axis over which BatchNorm's statistics are shared.
        keep_resolution: Pool in the first two blocks only, as RelationNet does.
    """

    width: int = 64
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    keep_resolution: bool = False

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        """The feature map ``[N, h, w, width]`` of normalised images ``[N, H, W, 3]``."""
        pooled = 2 if self.keep_resolution else 4
        if min(images.shape[1:3]) < 2**pooled:
            raise InputError(
                f"Conv4 needs images of {2**pooled} px or more, not {min(images.shape[1:3])} px."
            )
        x = images
        for block in range(1, 5):
            x = convolution(self.width, 3, dtype=self.dtype, name=f"conv{block}")(x)
            norm = batch_norm(train, dtype=self.dtype, axis_name=self.axis_name, name=f"bn{block}")
            x = nn.relu(norm(x, halve if block <= pooled else None))  # ReLU and pooling commute.
        return widen(x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector an image: the flattened map."""
        return features.reshape(*features.shape[:-3], -1)
