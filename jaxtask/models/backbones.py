"""The convolutional backbones, by name, and the form in which they take images."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.convolution import Convolution
from jaxtask.models.layers import BatchNorm, average_to, halve, halve_overlapping, widen
from jaxtask.models.resnet12 import ResNet12

_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
BACKBONES = ("conv4", "resnet12", *(f"resnet{depth}{version}" for version in ("", "v2") for depth in _STAGES))

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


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
            x = Convolution(self.width, 3, dtype=self.dtype, name=f"conv{block}")(x)
            x = x[:, 1:-1, 1:-1] if self.grid and block <= pooled else x
            norm = BatchNorm(train, self.dtype, self.axis_name, name=f"bn{block}")
            x = nn.relu(norm(x, halve if block <= pooled else None))  # ReLU and pooling commute.
        return average_to(widen(x), self.grid) if self.grid else widen(x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector per image: the flattened feature map."""
        return features.reshape(*features.shape[:-3], -1)


class _Block(nn.Module):
    """A residual unit. A bottleneck strides in its 3 x 3 convolution, as published ImageNet weights do."""

    bottleneck: bool
    preactivation: bool
    dtype: DTypeLike
    axis_name: str | None
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        conv = partial(Convolution, dtype=self.dtype)
        norm = partial(BatchNorm, train, self.dtype, self.axis_name)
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
        norm = partial(BatchNorm, train, self.dtype, self.axis_name)
        if self.preactivation and self.mxnet_stem:
            images = norm(affine=False, name="bn_in")(images)
        x = Convolution(self.width, 7, 2, dtype=self.dtype, name="conv1")(images)
        plain = self.preactivation and not self.mxnet_stem
        x = halve_overlapping(x) if plain else nn.relu(norm(name="bn1")(x, halve_overlapping))
        unit = partial(_Block, self.bottleneck, self.preactivation, self.dtype, self.axis_name)
        for stage, blocks in enumerate(self.stages):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = unit(self.width * 2**stage, stride, name=f"stage{stage}_block{block}")(x, train)
        return widen(nn.relu(norm(name="bn_out")(x)) if self.preactivation else x)

    @staticmethod
    def pool(features: jax.Array) -> jax.Array:
        """One vector per image: the spatial mean of the feature map."""
        return features.mean((-3, -2))


Backbone = Conv4 | ResNet | ResNet12


def make_backbone(
    name: str, *, dtype: DTypeLike = jnp.float32, axis_name: str | None = None, keep_resolution: bool = False
) -> Backbone:
    """Builds a backbone from one of the names in ``BACKBONES``. See ``Conv4`` for the other arguments.

    By our choice, convolutions have He normal initialisation and no bias, which BatchNorm would cancel.
    BatchNorm has a momentum of 0.9 (PyTorch's 0.1), and its running variance is biased, as in Flax.

    >>> make_backbone("resnet50v2").stages
    (3, 4, 6, 3)
    """
    if name not in BACKBONES:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(BACKBONES)}.")
    common: dict[str, Any] = {"dtype": dtype, "axis_name": axis_name, "keep_resolution": keep_resolution}
    if name == "conv4":
        return Conv4(**common)
    if name == "resnet12":
        return ResNet12(**common)
    depth = int(name.removeprefix("resnet").removesuffix("v2"))
    return ResNet(_STAGES[depth], bottleneck=depth >= 50, preactivation=name.endswith("v2"), **common)


def normalise(pixels: ArrayLike) -> jax.Array:
    """Standardises RGB pixels ``[..., 3]`` in 0..255 by ImageNet's mean and standard deviation, as float32.

    >>> [round(float(value), 2) for value in normalise(jnp.array([255, 255, 255]))]
    [2.25, 2.43, 2.64]
    """
    scaled = jnp.asarray(pixels).astype(jnp.float32) / 255
    mean, deviation = (
        jnp.broadcast_to(jnp.array(values, jnp.float32), scaled.shape)
        for values in (IMAGENET_MEAN, IMAGENET_DEVIATION)
    )
    return (scaled - mean) / deviation
