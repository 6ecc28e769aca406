"""Any published image model, with its own way of framing images."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.framing import BICUBIC, BILINEAR, Framing
from jaxtask.models import hub
from jaxtask.models.architectures.backbones import Backbone
from jaxtask.models.architectures.transformer import VisionTransformer
from jaxtask.models.hub import vision
from jaxtask.models.hub.resnets import Head, load_resnet


class Encoder(NamedTuple):
    """As ``Pretrained``, with the ``framing`` of images that it was published with."""

    backbone: Backbone | VisionTransformer
    variables: dict[str, Any]
    head: Head | None
    framing: Framing


def load_encoder(source: hub.Source) -> Encoder:
    """A ResNet, ViT, DINOv2 or CLIP's image tower, from a folder or a Hugging Face ``name[@revision]``.

    Its backbone takes the output of ``normalise``, at any size, and its ``pool`` gives the features.
    """
    config = hub.read_settings(hub.require_file(source, "config.json"))
    if "architecture" in config or config.get("model_type") == "resnet":
        return Encoder(*load_resnet(source), _resnet_framing(source, config))
    if config.get("model_type") not in vision.FAMILIES:
        raise InputError(
            f"{source} is not a ResNet, ViT, DINOv2 or CLIP: its model_type is {config.get('model_type')!r}. "
            "Give any other model's features as an .npy file."
        )
    network, framing = vision.read_network(source, config)
    tensors, head = hub.read_weights(source), None
    if {"classifier.weight", "classifier.bias"} <= tensors.keys():
        head = Head(
            *(jnp.asarray(tensors[f"classifier.{name}"].T, jnp.float32) for name in ("weight", "bias"))
        )
    return Encoder(network, vision.read_variables(network, tensors, source), head, framing)


def _resnet_framing(source: hub.Source, config: dict[str, Any]) -> Framing:
    """Both layouts give the size, and the share of the short side that is kept."""
    if "architecture" in config:
        stated = config.get("pretrained_cfg", config)
        size = stated.get("input_size", [defaults.PRETRAINED_SIZE])[-1]
        resample = BICUBIC if stated.get("interpolation") == "bicubic" else BILINEAR
    else:
        path = hub.find_file(source, "preprocessor_config.json")
        stated = hub.read_settings(path) if path else {}
        size, resample = stated.get("size", defaults.PRETRAINED_SIZE), stated.get("resample", BILINEAR)
        size = max(filter(None, size.values())) if isinstance(size, dict) else size
    share = stated.get("crop_pct")
    return Framing(size, int(size / share) if share else None, resample)
