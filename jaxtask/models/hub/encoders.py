"""Any published image model, with its own way of framing images."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxtask._core.framing import Framing
from jaxtask.models import hub
from jaxtask.models.architectures.backbones import Backbone
from jaxtask.models.architectures.transformer import VisionTransformer
from jaxtask.models.hub import vision
from jaxtask.models.hub.preparation import read_preparation
from jaxtask.models.hub.resnets import Head, load_resnet


class Encoder(NamedTuple):
    """A pretrained image model: the fields of ``Pretrained``, and the ``framing`` that its images need."""

    backbone: Backbone | VisionTransformer
    variables: dict[str, Any]
    head: Head | None
    framing: Framing


def load_encoder(source: hub.Source) -> Encoder:
    """Loads a ResNet, ViT, DeiT, MAE, DINOv2 or CLIP image model from a folder or a ``name[@revision]``.

    Its backbone takes the output of ``normalise``, at any size, and its ``pool`` gives the features.
    """
    config = hub.read_config(source)
    if config.get("architecture", config.get("model_type", "")).startswith("resnet"):
        return Encoder(*load_resnet(source), read_preparation(source, config).framing)
    network, framing = vision.read_network(source, config)
    tensors, head = hub.read_weights(source), None
    for name in ("classifier", "head"):
        if {f"{name}.weight", f"{name}.bias"} <= tensors.keys():
            head = Head(
                *(jnp.asarray(tensors[f"{name}.{part}"].T, jnp.float32) for part in ("weight", "bias"))
            )
    return Encoder(network, vision.read_variables(network, tensors, source), head, framing)
