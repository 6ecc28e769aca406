"""Backbones by name, and the form in which they take images."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.architectures.conv4 import Conv4
from jaxtask.models.architectures.resnet import ResNet

Backbone = Conv4 | ResNet

_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
BACKBONES = ("conv4", *(f"resnet{depth}{version}" for version in ("", "v2") for depth in _STAGES))

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def make_backbone(
    name: str, *, dtype: DTypeLike = jnp.float32, axis_name: str | None = None, keep_resolution: bool = False
) -> Backbone:
    """Builds a backbone from one of the names in ``BACKBONES``. See ``Conv4`` for the other arguments.

    >>> make_backbone("resnet50v2").stages
    (3, 4, 6, 3)
    """
    if name not in BACKBONES:
        raise InputError(f"There is no backbone {name!r}. Choose from {', '.join(BACKBONES)}.")
    if name == "conv4":
        return Conv4(dtype=dtype, axis_name=axis_name, keep_resolution=keep_resolution)
    depth = int(name.removeprefix("resnet").removesuffix("v2"))
    return ResNet(
        stages=_STAGES[depth],
        bottleneck=depth >= 50,
        preactivation=name.endswith("v2"),
        dtype=dtype,
        axis_name=axis_name,
        keep_resolution=keep_resolution,
    )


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
