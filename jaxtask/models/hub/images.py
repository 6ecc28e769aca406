"""Published image models: ResNets and vision transformers, as timm and transformers store them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask.models import hub
from jaxtask.models.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN, Backbone, ResNet, make_backbone
from jaxtask.models.hub.preprocessing import read_preprocessing
from jaxtask.models.transformer import Tower, VisionTransformer

_TIMM_RESNET = re.compile(r"resnet(18|34|50|101)")
_STANDARD_RESNET = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}

# By model_type: its family, and what its config.json means where it is silent.
_BASE = Tower(768, 3072, 12)._asdict() | {"image_size": 224}
_VIT = _BASE | {"family": "vit", "hidden_act": "gelu", "layer_norm_eps": 1e-12, "patch_size": 16}
_DINOV2 = _VIT | {"family": "dinov2", "layer_norm_eps": 1e-6, "patch_size": 14, "mlp_ratio": 4}
_CLIP = _BASE | {"family": "clip", "patch_size": 32}
_DEFAULT_CONFIGS: dict[str, dict[str, Any]] = {
    "vit": _VIT,
    "vit_mae": _VIT,
    "deit": _VIT | {"family": "deit"},
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2 | {"patch_size": 16, "num_register_tokens": 4},
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}
_TIMM_VIT = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+)")
_TIMM_WIDTHS = {"tiny": 192, "small": 384, "base": 768, "large": 1024}
_AS_CLIP = {
    r"^(vit|deit|dinov2|dinov2_with_registers)\.": "",
    r"^(embeddings\.)?cls_token": "embeddings.class_embedding",
    r"^(embeddings\.patch_embeddings\.projection|patch_embed\.proj)": "embeddings.patch_embedding",
    r"^(embeddings\.position_embeddings|pos_embed)": "embeddings.position_embedding.weight",
    r"^blocks\.": "encoder.layers.",
    r"\.attn\.proj": ".self_attn.out_proj",
    **hub.LAYER_NAMES,
    r"\.lambda1$": "",
    r"^(layer)?norm": "post_layernorm",
    r"^(embeddings|encoder|pre_layrnorm|post_layernorm)": r"vision_model.\1",
}
_UNUSED = re.compile(r"text_|logit_scale|(pooler|decoder|head|\w*classifier)\.|.*mask_token")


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
    config = hub.read_config(source := hub.pinned(source))
    if config.get("architecture", config.get("model_type", "")).startswith("resnet"):
        return Encoder(*load_resnet(source), read_preprocessing(source, config).framing)
    network, framing = read_transformer(source, config)
    tensors = hub.read_weights(source)
    head = _pop_head(tensors, "head") or _pop_head(tensors, "classifier")
    return Encoder(network, transformer_variables(network, tensors, source), head, framing)


def load_resnet(source: hub.Source) -> Pretrained:
    """Loads a ResNet V1 from a Hugging Face name, or a folder with ``config.json`` and ``model.safetensors``.

    The layout may be timm's ("timm/resnet18.a1_in1k") or that of transformers ("microsoft/resnet-50"). The
    network takes the output of ``normalise``. A variant that would compute something else is refused.
    """
    config = hub.read_config(source := hub.pinned(source))
    if "architecture" in config:
        backbone, rename, classifier = _timm_resnet(config, source), _timm_name, "fc"
    elif config.get("model_type") == "resnet":
        backbone = _transformers_resnet(config, source)
        rename, classifier = _transformers_name, "classifier.1"
    else:
        raise InputError(f"{source} is not a ResNet: its model_type is {config.get('model_type')!r}.")
    _, mean, deviation = read_preprocessing(source, config)
    if not np.allclose([mean, deviation], [IMAGENET_MEAN, IMAGENET_DEVIATION], atol=1e-3):
        raise hub.unsupported(
            source, f"it normalises pixels with {mean} and {deviation}, not as for ImageNet"
        )
    tensors = hub.renamed(hub.read_weights(source), {r"^resnet\.": ""})
    head = _pop_head(tensors, classifier)
    init, image = partial(backbone.init, train=False), np.zeros((1, 32, 32, 3), np.float32)
    return Pretrained(backbone, hub.from_torch(init, [image], tensors, source, rename), head)


def _pop_head(tensors: dict[str, np.ndarray], layer: str) -> Head | None:
    """Removes this linear layer from the tensors and returns it, if they have it."""
    names = f"{layer}.weight", f"{layer}.bias"
    if not tensors.keys() >= set(names):
        return None
    return Head(*(jnp.asarray(tensors.pop(name).T, jnp.float32) for name in names))


def _timm_resnet(config: Mapping[str, Any], source: hub.Source) -> ResNet:
    if not _TIMM_RESNET.fullmatch(config["architecture"]):
        raise hub.unsupported(source, f"its architecture is {config['architecture']!r}")
    if config.get("model_args") or config.get("global_pool", "avg") != "avg":
        raise hub.unsupported(source, "its model_args or global_pool change the architecture")
    return make_backbone(config["architecture"])  # type: ignore[return-value]


def _transformers_resnet(config: Mapping[str, Any], source: hub.Source) -> ResNet:
    hub.require_standard(config, _STANDARD_RESNET, source)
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


def read_transformer(source: hub.Source, config: Mapping[str, Any]) -> tuple[VisionTransformer, Framing]:
    """The vision transformer that ``config.json`` describes, and how its images are framed."""
    sizes = _timm_sizes(source, config) if "architecture" in config else _transformers_sizes(source, config)
    if "mlp_ratio" in sizes:
        sizes["intermediate_size"] = int(sizes["hidden_size"] * sizes["mlp_ratio"])
    tower, patch, side = hub.read_tower(sizes, source), sizes["patch_size"], sizes["image_size"]
    if not isinstance(patch, int) or not isinstance(side, int):
        raise hub.unsupported(source, "its patches or images are not square")
    framing, mean, deviation = read_preprocessing(source, config, side)
    network = VisionTransformer(
        family=sizes["family"],
        tower=tower,
        patch=patch,
        grid=side // patch,
        projection=config.get("projection_dim", 512) if sizes["family"] == "clip" else None,
        mean=mean,
        deviation=deviation,
        registers=sizes.get("num_register_tokens", 0),
    )
    return network, framing


def _transformers_sizes(source: hub.Source, config: Mapping[str, Any]) -> dict[str, Any]:
    if (kind := config.get("model_type")) not in _DEFAULT_CONFIGS:
        raise hub.unsupported(source, f"its model_type is {kind!r}")
    if kind == "clip":
        config = config.get("vision_config_dict") or config.get("vision_config") or {}
    return _DEFAULT_CONFIGS[kind] | dict(config)


def _timm_sizes(source: hub.Source, config: Mapping[str, Any]) -> dict[str, Any]:
    if not (named := _TIMM_VIT.fullmatch(config["architecture"])):
        raise hub.unsupported(source, f"its architecture is {config['architecture']!r}")
    width, changes = _TIMM_WIDTHS[named[1]], dict(config.get("model_args") or {})
    side = np.unique(changes.pop("img_size", int(named[3]))).tolist()
    sizes = _VIT | {
        "hidden_size": changes.pop("embed_dim", width),
        "num_attention_heads": changes.pop("num_heads", width // 64),
        "num_hidden_layers": changes.pop("depth", 24 if named[1] == "large" else 12),
        "mlp_ratio": changes.pop("mlp_ratio", 4),
        "patch_size": changes.pop("patch_size", int(named[2])),
        "image_size": side[0] if len(side) == 1 else side,
        "num_channels": changes.pop("in_chans", 3),
        "layer_norm_eps": 1e-6,
    }
    pooling = changes.pop("global_pool", config.get("global_pool", "token"))
    if changes.keys() - {"num_classes"} or pooling != "token":
        raise hub.unsupported(source, "its model_args or global_pool change the architecture")
    return sizes


def transformer_variables(
    network: VisionTransformer, tensors: Mapping[str, np.ndarray], source: hub.Source
) -> dict[str, Any]:
    """The network's variables, from any family's tensors."""
    used: dict[str, np.ndarray] = {}
    for name, tensor in hub.renamed(tensors, _AS_CLIP).items():
        if _UNUSED.match(name) or not tensor.size:
            continue
        if name.endswith(("class_embedding", "distillation_token")):  # Some have leading axes of 1.
            used[name] = tensor.ravel()
        elif name.endswith(("position_embedding.weight", "register_tokens")):
            used[name] = tensor.reshape(tensor.shape[-2:])
        elif ".attn.qkv." in name:
            for role, part in zip("qkv", np.array_split(tensor, 3), strict=True):
                used[name.replace("attn.qkv", f"self_attn.{role}_proj")] = part
        else:
            used[name] = tensor
    image = np.zeros((1, network.patch, network.patch, 3), np.float32)
    return hub.from_torch(partial(network.init, train=False), [image], used, source)
