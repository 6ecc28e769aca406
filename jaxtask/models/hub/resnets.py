"""ResNets with published weights, as timm and transformers store them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.models import hub
from jaxtask.models.architectures.backbones import BACKBONES, IMAGENET_DEVIATION, IMAGENET_MEAN, make_backbone
from jaxtask.models.architectures.resnet import ResNet
from jaxtask.models.hub.preparation import read_preparation

_TIMM_ARCHITECTURES = tuple(name for name in BACKBONES if re.fullmatch(r"resnet\d+", name))
_TRANSFORMERS_STANDARD = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


class Head(NamedTuple):
    """A linear classifier. Calling it on pooled features ``[N, D]`` gives logits ``[N, classes]``."""

    kernel: jax.Array
    bias: jax.Array

    def __call__(self, features: jax.Array) -> jax.Array:
        return features @ self.kernel + self.bias[None]


class Pretrained(NamedTuple):
    """A backbone, the ``variables`` for its ``apply``, and its classifier if it was published with one."""

    backbone: ResNet
    variables: dict[str, Any]
    head: Head | None


def load_resnet(source: hub.Source) -> Pretrained:
    """Loads a ResNet V1 from a Hugging Face name, or a folder with ``config.json`` and ``model.safetensors``.

    The layout may be timm's ("timm/resnet18.a1_in1k") or that of transformers ("microsoft/resnet-50"). The
    network takes the output of ``normalise``. A variant that would compute something else is refused.
    """
    config = hub.read_config(source)
    if "architecture" in config:
        backbone, rename, classifier = _timm_network(config, source), _timm_name, "fc"
    elif config.get("model_type") == "resnet":
        backbone, rename, classifier = (
            _transformers_network(config, source),
            _transformers_name,
            "classifier.1",
        )
    else:
        raise InputError(f"{source} is not a ResNet: its model_type is {config.get('model_type')!r}.")
    _, mean, deviation = read_preparation(source, config)
    if not np.allclose([mean, deviation], [IMAGENET_MEAN, IMAGENET_DEVIATION], atol=1e-3):
        raise hub.unsupported(
            source, f"it normalises pixels with {mean} and {deviation}, not as for ImageNet"
        )

    stored = hub.read_weights(source)
    tensors = {name.removeprefix("resnet."): tensor for name, tensor in stored.items()}
    head = None
    if {f"{classifier}.weight", f"{classifier}.bias"} <= tensors.keys():
        weight, bias = (tensors.pop(f"{classifier}.{part}").astype(np.float32) for part in ("weight", "bias"))
        head = Head(jnp.asarray(weight.T), jnp.asarray(bias))
    init, image = partial(backbone.init, train=False), np.zeros((1, 32, 32, 3), np.float32)
    return Pretrained(backbone, hub.from_torch(init, [image], tensors, source, rename), head)


def _timm_network(config: Mapping[str, Any], source: hub.Source) -> ResNet:
    if config["architecture"] not in _TIMM_ARCHITECTURES:
        raise hub.unsupported(source, f"its architecture is {config['architecture']!r}")
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise hub.unsupported(source, "its model_args or global_pool change the architecture")
    return make_backbone(config["architecture"])  # type: ignore[return-value]


def _transformers_network(config: Mapping[str, Any], source: hub.Source) -> ResNet:
    for setting, standard in _TRANSFORMERS_STANDARD.items():
        if config.get(setting, standard) != standard:
            raise hub.unsupported(source, f"its {setting} is {config[setting]!r}")
    return ResNet(
        stages=tuple(config.get("depths", (3, 4, 6, 3))),
        bottleneck=config.get("layer_type", "bottleneck") == "bottleneck",
        width=config.get("embedding_size", 64),
    )


def _timm_name(layer: str) -> str:
    layer = re.sub(r"stage(\d+)_block(\d+)", lambda found: f"layer{int(found[1]) + 1}.{found[2]}", layer)
    return layer.replace("shortcut_conv", "downsample.0").replace("shortcut_bn", "downsample.1")


def _transformers_name(layer: str) -> str:
    block, _, name = layer.rpartition(".")
    kind = "convolution" if "conv" in name else "normalization"
    if not block:
        return f"embedder.embedder.{kind}"
    place = "shortcut" if name.startswith("shortcut") else f"layer.{int(name[-1]) - 1}"
    return re.sub(r"stage(\d+)_block(\d+)", rf"encoder.stages.\1.layers.\2.{place}.{kind}", block)
