"""How a published model's images are resized, cropped and scaled, by its own files."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.framing import BICUBIC, BILINEAR, Framing
from jaxtask.models import hub
from jaxtask.models.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN

_IMAGENET = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_DEVIATION}
_CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}

# What each processor of transformers does where its file is silent.
_DEFAULTS: dict[str, Any] = {
    "size": 224,
    "default_to_square": True,
    "do_center_crop": False,
    "crop_size": 224,
    "resample": BICUBIC,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {"resample": BILINEAR},
    "DeiT": {"size": 256, "do_center_crop": True},
    "Bit": _CLIP | {"default_to_square": False, "do_center_crop": True},
    "CLIP": _CLIP | {"default_to_square": False, "do_center_crop": True},
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
}
# By model_type: its usual processor, and what it was trained with, for a model that has no file.
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": ("ViT", {}),
    "vit_mae": ("ViT", _IMAGENET),
    "deit": ("DeiT", _IMAGENET),
    "dinov2": ("Bit", _IMAGENET),
    "dinov2_with_registers": ("Bit", _IMAGENET),
    "clip": ("CLIP", {}),
    "clip_vision_model": ("CLIP", {}),
    "resnet": ("ConvNext", _IMAGENET | {"resample": BILINEAR}),
}


class Preprocessing(NamedTuple):
    """A model's preprocessing: the image is framed, then becomes ``(pixels / 255 - mean) / deviation``."""

    framing: Framing
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


def read_preprocessing(
    source: hub.Source, config: Mapping[str, Any], trained: int = defaults.PRETRAINED_SIZE
) -> Preprocessing:
    """The preprocessing that a model's files state, or else whole images at ``trained`` size, up to 224."""
    if "architecture" in config:
        return _timm_preprocessing(source, config.get("pretrained_cfg", config))
    usual, statistics = _FAMILIES[config["model_type"]]
    stated = hub.optional_config(source, "preprocessor_config.json")
    stated = stated or hub.optional_config(source, "processor_config.json").get("image_processor", {})
    if not stated:
        settings = _DEFAULTS | _PROCESSORS[usual] | statistics
        whole = Framing(min(trained, defaults.PRETRAINED_SIZE), None, settings["resample"])
        return Preprocessing(whole, *_statistics(settings))
    named = stated.get("image_processor_type") or stated.get("feature_extractor_type") or usual
    if (processor := re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)) not in _PROCESSORS:
        raise hub.unsupported(source, f"its images are prepared by {named}")
    settings = _DEFAULTS | _PROCESSORS[processor] | {name: x for name, x in stated.items() if x is not None}
    try:
        return Preprocessing(_framing(settings, processor == "ConvNext"), *_statistics(settings))
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise hub.unsupported(source, f"its preparation of images cannot be followed ({error})") from None


def _framing(settings: Mapping[str, Any], by_crop_pct: bool) -> Framing:
    if not settings.get("do_resize", True) or settings.get("do_pad"):
        raise ValueError("it pads them, or does not resize them")
    side, square = _side(settings["size"], settings["default_to_square"])
    crop = side if square else None
    if by_crop_pct and not square:  # ConvNeXt's processor crops below 384 px, and stretches from there on.
        crop, square = side, side >= 384
        side = side if square else int(side / settings["crop_pct"])
    if settings["do_center_crop"]:
        centre = _side(settings["crop_size"], True)[0]
        crop = centre if centre <= (crop or side) else None
    if not crop or crop > side:
        raise ValueError("they are not cropped to a square within them")
    stretched = None if crop == side else (side, side)
    return Framing(crop, stretched if square else side, int(settings["resample"]))


def _side(size: Any, square: bool) -> tuple[int, bool]:
    """The one length that a size gives, and whether it is that of both sides or only of the shorter."""
    if isinstance(size, int):
        return size, square
    stated = size if isinstance(size, dict) else dict(zip(("height", "width"), size, strict=True))
    sides = {name: side for name, side in stated.items() if side}
    if len(set(sides.values())) > 1 or sides.keys() not in ({"height", "width"}, {"shortest_edge"}):
        raise ValueError(f"the size {size} is neither a square nor a short side")
    return max(sides.values()), "height" in sides


def _statistics(settings: Mapping[str, Any]) -> list[tuple[float, ...]]:
    """The pixels' mean and standard deviation, with the processor's own rescaling folded in."""
    scale = 255 * settings["rescale_factor"] if settings["do_rescale"] else 255
    stated = (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
    return [tuple((np.broadcast_to(each, 3) / round(scale, 12)).tolist()) for each in stated]


def _timm_preprocessing(source: hub.Source, stated: Mapping[str, Any]) -> Preprocessing:
    *_, height, size = stated.get("input_size", [defaults.PRETRAINED_SIZE] * 2)
    mode, resample = stated.get("crop_mode") or "center", stated.get("interpolation", "bilinear")
    if height != size or mode not in ("center", "squash") or resample not in ("bicubic", "bilinear"):
        raise hub.unsupported(source, f"its images are {height} x {size} px, by {mode} and {resample}")
    side = int(size / crop_pct) if (crop_pct := stated.get("crop_pct")) else None
    if side and side < size:
        raise hub.unsupported(source, f"its crop_pct is {crop_pct}")
    resized = (side, side) if side and mode == "squash" else side
    return Preprocessing(
        Framing(size, resized, BICUBIC if resample == "bicubic" else BILINEAR, rounds=bool(side)),
        tuple(stated.get("mean", IMAGENET_MEAN)),
        tuple(stated.get("std", IMAGENET_DEVIATION)),
    )
