"""Residual networks, post-activation (V1) and pre-activation (V2)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtask.models.layers.basic import BatchNorm, batch_norm, convolution, halve_overlapping, widen


class _Block(nn.Module):
    """A residual unit. A bottleneck strides in its 3 x 3 convolution, as published ImageNet weights do."""

    width: int
    stride: int
    bottleneck: bool
    preactivation: bool
    dtype: DTypeLike
    axis_name: str | None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = partial(convolution, dtype=self.dtype)
        norm = partial(batch_norm, train, dtype=self.dtype, axis_name=self.axis_name)
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        features = layers[-1][0]

        shortcut = x
        if self.preactivation:
            x = nn.relu(norm(name="bn0")(x))
        if self.stride != 1 or x.shape[-1] != features:
            shortcut = conv(features, 1, self.stride, name="shortcut_conv")(x)
            if not self.preactivation:
                shortcut = norm(name="shortcut_bn")(shortcut)
        for number, layer in enumerate(layers[:-1], 1):
            x = nn.relu(norm(name=f"bn{number}")(conv(*layer, name=f"conv{number}")(x)))
        x = conv(*layers[-1], name=f"conv{len(layers)}")(x)
        if self.preactivation:
            return x + shortcut
        return nn.relu(norm(name=f"bn{len(layers)}")(x) + shortcut)


class ResNet(nn.Module):
    """ResNet (He et al. 2016), by default ResNet-18 V1.

    Attributes:
        stages: Blocks in each stage. Each stage after the first halves the map and doubles the channels.
        bottleneck: Three-layer blocks, as in ResNet-50 and deeper.
        preactivation: V2, with BatchNorm and ReLU before each convolution.
        width: Channels of the first convolution.
        dtype: The type of the computation. Weights, statistics and the returned map stay float32.
        axis_name: The mapped axis over which BatchNorm's statistics are shared.
        keep_resolution: Changes nothing, since RelationNet takes a ResNet's map as it is.
        mxnet_stem: V2 starts as in MXNet: BatchNorm on the input without scale or shift, the convolution,
            BatchNorm, ReLU and pooling. Otherwise it only convolves and pools.
    """

    stages: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False
    preactivation: bool = False
    width: int = 64
    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None
    keep_resolution: bool = False
    mxnet_stem: bool = False

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        """The feature map ``[N, H / 32, W / 32, C]`` (rounded up) of normalised images ``[N, H, W, 3]``."""
        norm = partial(batch_norm, train, dtype=self.dtype, axis_name=self.axis_name)
        if self.preactivation and self.mxnet_stem:
            images = BatchNorm(train, self.dtype, self.axis_name, affine=False, name="bn_in")(images)
        x = convolution(self.width, 7, 2, dtype=self.dtype, name="conv1")(images)
        plain = self.preactivation and not self.mxnet_stem
        x = halve_overlapping(x) if plain else nn.relu(norm(name="bn1")(x, halve_overlapping))
        for stage, blocks in enumerate(self.stages):
            for block in range(blocks):
                x = _Block(
                    width=self.width * 2**stage,
                    stride=2 if stage > 0 and block == 0 else 1,
                    bottleneck=self.bottleneck,
                    preactivation=self.preactivation,
                    dtype=self.dtype,
                    axis_name=self.axis_name,
                    name=f"stage{stage}_block{block}",
                )(x, train)
        return widen(nn.relu(norm(name="bn_out")(x)) if self.preactivation else x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector per image: the spatial mean of the feature map."""
        return features.mean((-3, -2))
