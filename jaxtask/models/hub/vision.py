"""Vision transformers with published weights, as transformers and timm store them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxtask._core.framing import Framing
from jaxtask.models import hub
from jaxtask.models.architectures.transformer import Tower, VisionTransformer
from jaxtask.models.hub.preparation import read_preparation
from jaxtask.models.hub.towers import LAYER_NAMES, read_tower

# By model_type: its family, and what its config.json means where it is silent.
_BASE = Tower(768, 3072, 12)._asdict() | {"image_size": 224}
_VIT = _BASE | {"family": "vit", "hidden_act": "gelu", "layer_norm_eps": 1e-12, "patch_size": 16}
_DINOV2 = _VIT | {"family": "dinov2", "layer_norm_eps": 1e-6, "patch_size": 14, "mlp_ratio": 4}
_CLIP = _BASE | {"family": "clip", "patch_size": 32}
_SILENT: dict[str, dict[str, Any]] = {
    "vit": _VIT,
    "vit_mae": _VIT,
    "deit": _VIT | {"family": "deit"},
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2 | {"patch_size": 16, "num_register_tokens": 4},
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}
_TIMM = re.compile(r"(?:vit|deit)_(tiny|small|base|large)_patch(\d+)_(\d+)")
_TIMM_WIDTHS = {"tiny": 192, "small": 384, "base": 768, "large": 1024}
_AS_CLIP = {
    r"^(vit|deit|dinov2|dinov2_with_registers)\.": "",
    r"^(embeddings\.)?cls_token": "embeddings.class_embedding",
    r"^(embeddings\.patch_embeddings\.projection|patch_embed\.proj)": "embeddings.patch_embedding",
    r"^(embeddings\.position_embeddings|pos_embed)": "embeddings.position_embedding.weight",
    r"^blocks\.": "encoder.layers.",
    r"\.attn\.proj": ".self_attn.out_proj",
    **LAYER_NAMES,
    r"\.lambda1$": "",
    r"^(layer)?norm": "post_layernorm",
    r"^(embeddings|encoder|pre_layrnorm|post_layernorm)": r"vision_model.\1",
}
_UNUSED = re.compile(r"text_|logit_scale|(pooler|decoder|head|\w*classifier)\.|.*mask_token")


def read_network(source: hub.Source, config: Mapping[str, Any]) -> tuple[VisionTransformer, Framing]:
    """The network that ``config.json`` describes, and how its images are framed."""
    sizes = _timm_sizes(source, config) if "architecture" in config else _sizes(source, config)
    if "mlp_ratio" in sizes:
        sizes["intermediate_size"] = int(sizes["hidden_size"] * sizes["mlp_ratio"])
    tower, patch, side = read_tower(sizes, source), sizes["patch_size"], sizes["image_size"]
    if not isinstance(patch, int) or not isinstance(side, int):
        raise hub.unsupported(source, "its patches or images are not square")
    framing, mean, deviation = read_preparation(source, config, side)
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


def _sizes(source: hub.Source, config: Mapping[str, Any]) -> dict[str, Any]:
    if (kind := config.get("model_type")) not in _SILENT:
        raise hub.unsupported(source, f"its model_type is {kind!r}")
    own = (
        (config.get("vision_config_dict") or config.get("vision_config") or {}) if kind == "clip" else config
    )
    return _SILENT[kind] | dict(own)


def _timm_sizes(source: hub.Source, config: Mapping[str, Any]) -> dict[str, Any]:
    if not (named := _TIMM.fullmatch(config["architecture"])):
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


def read_variables(
    network: VisionTransformer, tensors: Mapping[str, np.ndarray], source: hub.Source
) -> dict[str, Any]:
    """The network's variables, from any family's tensors."""
    own: dict[str, np.ndarray] = {}
    for name, tensor in hub.renamed(tensors, _AS_CLIP).items():
        if name.endswith(("class_embedding", "distillation_token")):  # Some have leading axes of 1.
            own[name] = tensor.ravel()
        elif name.endswith(("position_embedding.weight", "register_tokens")):
            own[name] = tensor.reshape(tensor.shape[-2:])
        elif ".attn.qkv." in name:
            for role, part in zip("qkv", np.array_split(tensor, 3), strict=True):
                own[name.replace("attn.qkv", f"self_attn.{role}_proj")] = part
        else:
            own[name] = tensor
    used = {name: tensor for name, tensor in own.items() if tensor.size and not _UNUSED.match(name)}
    image = np.zeros((1, network.patch, network.patch, 3), np.float32)
    return hub.from_torch(partial(network.init, train=False), [image], used, source)
