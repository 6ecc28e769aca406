"""Vision transformers with published weights, as transformers stores them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.framing import BICUBIC, BILINEAR, Framing
from jaxtask.models import hub
from jaxtask.models.architectures.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN
from jaxtask.models.architectures.transformer import ACTIVATIONS, Tower, VisionTransformer

FAMILIES: dict[str, Any] = {"vit": "vit", "dinov2": "dinov2", "clip": "clip", "clip_vision_model": "clip"}
"""By the ``model_type`` of ``config.json``."""

# What a family's config.json and preprocessor_config.json mean where they are silent.
_BASE = Tower(768, 3072, 12)._asdict() | {"image_size": 224, "do_center_crop": True, "crop_size": 224}
_SILENT: dict[str, dict[str, Any]] = {
    "vit": _BASE
    | {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "patch_size": 16, "size": 224}
    | {"do_center_crop": False, "resample": BILINEAR, "image_mean": (0.5,) * 3, "image_std": (0.5,) * 3},
    "dinov2": _BASE
    | {"hidden_act": "gelu", "layer_norm_eps": 1e-6, "patch_size": 14, "size": 256}
    | {"resample": BICUBIC, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_DEVIATION},
    "clip": _BASE
    | {"patch_size": 32, "size": 224, "resample": BICUBIC}
    | {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)},
}
_AS_CLIP = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.cls_token": "embeddings.class_embedding",
    r"^embeddings\.patch_embeddings\.projection": "embeddings.patch_embedding",
    r"^embeddings\.position_embeddings": "embeddings.position_embedding.weight",
    r"^encoder\.layer\.": "encoder.layers.",
    r"attention\.attention\.([qkv])[a-z]+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"\.(layernorm_before|norm1)": ".layer_norm1",
    r"\.(layernorm_after|norm2)": ".layer_norm2",
    r"\.lambda1$": "",
    r"^layernorm": "post_layernorm",
    r"^(embeddings|encoder|pre_layrnorm|post_layernorm)": r"vision_model.\1",
}
_UNUSED = ("text_", "logit_scale", "pooler.", "classifier.", "vision_model.embeddings.mask_token")


def read_network(source: hub.Source, config: Mapping[str, Any]) -> tuple[VisionTransformer, Framing]:
    """The network that ``config.json`` describes, and how its images are framed."""
    family = FAMILIES[config["model_type"]]
    nested = config["model_type"] == "clip"
    own = (config.get("vision_config_dict") or config.get("vision_config") or {}) if nested else config
    sizes = _SILENT[family] | dict(own)
    if family == "dinov2":
        sizes["intermediate_size"] = int(sizes["hidden_size"] * sizes.get("mlp_ratio", 4))
    for name, standard in {"use_swiglu_ffn": False, "qkv_bias": True, "num_channels": 3}.items():
        if sizes.get(name, standard) != standard:
            raise unsupported(source, f"its {name} is {sizes[name]!r}")
    tower, patch = read_tower(sizes, source), sizes["patch_size"]
    if not isinstance(patch, int) or not isinstance(sizes["image_size"], int):
        raise unsupported(source, "its patches or images are not square")
    framing, mean, deviation = _read_preparation(source, family, sizes["image_size"])
    projection = config.get("projection_dim", 512) if family == "clip" else None
    network = VisionTransformer(
        family, tower, patch, sizes["image_size"] // patch, projection, mean, deviation
    )
    return network, framing


def read_tower(config: Mapping[str, Any], source: hub.Source) -> Tower:
    """The sizes of a transformer."""
    if config["hidden_act"] not in ACTIVATIONS:
        raise unsupported(source, f"its hidden_act is {config['hidden_act']!r}")
    return Tower(*(config[name] for name in Tower._fields))


def read_variables(
    network: VisionTransformer, tensors: Mapping[str, np.ndarray], source: hub.Source
) -> dict[str, Any]:
    """The network's variables, from any family's tensors."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in _AS_CLIP.items():
            name = re.sub(pattern, replacement, name)
        if name.endswith(("class_embedding", "position_embedding.weight")):  # Some have leading axes of 1.
            tensor = tensor.reshape(tensor.shape[-1 if name.endswith("class_embedding") else -2 :])
        if not name.startswith(_UNUSED):
            renamed[name] = tensor
    image = np.zeros((1, network.patch, network.patch, 3), np.float32)
    return hub.from_torch(partial(network.init, train=False), [image], renamed, source)


def _read_preparation(
    source: hub.Source, family: str, trained: int
) -> tuple[Framing, tuple[float, ...], tuple[float, ...]]:
    """Without a file of preparation: the family's statistics, and the whole image at its size in training."""
    path = hub.find_file(source, "preprocessor_config.json") or hub.find_file(source, "processor_config.json")
    stated: dict[str, Any] = (
        hub.read_settings(path) if path else {"size": min(trained, 224), "do_center_crop": False}
    )
    settings = _SILENT[family] | {
        name: x for name, x in stated.get("image_processor", stated).items() if x is not None
    }
    size, crop = (
        x if isinstance(x, dict) else {"either": x} for x in (settings["size"], settings["crop_size"])
    )
    sides, crops = ({side for side in each.values() if side} for each in (size, crop))
    cropped, scaled = settings["do_center_crop"], np.isclose(settings.get("rescale_factor", 1 / 255), 1 / 255)
    framed = len(sides) == len(crops) == 1 and (
        min(sides) >= min(crops) and not size.get("height") if cropped else not size.get("shortest_edge")
    )
    if not (
        framed
        and scaled
        and all(settings.get(step, True) for step in ("do_resize", "do_rescale", "do_normalize"))
    ):
        raise unsupported(
            source, "it does not resize by the short side and crop, or to a square, and normalise"
        )
    side, short_side = (min(crops), min(sides)) if cropped else (min(sides), None)
    return (
        Framing(side, short_side, int(settings["resample"])),
        tuple(settings["image_mean"]),
        tuple(settings["image_std"]),
    )


def unsupported(source: hub.Source, cause: str) -> InputError:
    """The error for a variant that would compute something else."""
    return InputError(
        f"{source} is not a standard ViT, DINOv2 or CLIP: {cause}. Choose one in the layout of "
        "transformers, such as facebook/dinov2-small, or give its features as an .npy file."
    )
