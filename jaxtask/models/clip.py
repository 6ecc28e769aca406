"""A published CLIP model, with its own tokenizer and its own preparation of images."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxtask._core.errors import InputError
from jaxtask.models import hub
from jaxtask.models.clip_network import ACTIVATIONS, ImageEncoder, TextEncoder, Tower

# What config.json leaves out has the value of ViT-B/32.
_TEXT = Tower(512, 2048, 8)._asdict() | {"vocab_size": 49408, "max_position_embeddings": 77}
_VISION = Tower(768, 3072, 12)._asdict() | {"image_size": 224, "patch_size": 32}
_MEAN = (0.48145466, 0.4578275, 0.40821073)
_DEVIATION = (0.26862954, 0.26130258, 0.27577711)
_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")


class _Preparation(NamedTuple):
    short_side: int
    crop: int
    resample: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Clip:
    """Embeds images and texts as unit vectors. ``scale`` times the product of two is CLIP's logit."""

    scale: float
    _image_encoder: ImageEncoder
    _text_encoder: TextEncoder
    _variables: Mapping[str, Any]
    _preparation: _Preparation
    _tokenizer: Any
    _weights_file: Path

    @property
    def image_size(self) -> int:
        """The side of a prepared image."""
        return self._preparation.crop

    def tokenize(self, text: str) -> list[int]:
        """A text's tokens, the marks of start and end included. One that the model cannot hold is refused."""
        tokens, most = self._tokenizer.encode(text).ids, self._text_encoder.context
        if len(tokens) > most:
            raise InputError(
                f"The text {text!r} has {len(tokens)} tokens, but CLIP reads {most}. Shorten it."
            )
        if max(tokens) >= self._text_encoder.vocabulary:
            raise InputError(
                "This model's tokenizer.json has tokens that its weights lack. Use the model's own."
            )
        return tokens

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """One RGB image, uint8 ``[height, width, 3]``, resized by its short side, cropped and normalised."""
        short_side, crop, resample, mean, deviation = self._preparation
        height, width = (short_side * side // min(pixels.shape[:2]) for side in pixels.shape[:2])
        resized = np.asarray(Image.fromarray(pixels).resize((width, height), resample))
        top, left = (height - crop) // 2, (width - crop) // 2
        return ((resized[top : top + crop, left : left + crop] / 255 - mean) / deviation).astype(np.float32)

    def embed_images(self, images: np.ndarray) -> np.ndarray:
        """``[N, D]`` for a stack of results of ``prepare``."""
        return np.asarray(_embed(self._image_encoder, self._variables["images"], images))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """``[N, D]`` for ``N`` texts."""
        encoded = [self.tokenize(text) for text in texts]
        lengths = np.array([len(tokens) for tokens in encoded])
        padded = np.array([tokens + [0] * (lengths.max() - len(tokens)) for tokens in encoded])
        return np.asarray(_embed(self._text_encoder, self._variables["texts"], padded, lengths - 1))

    def fingerprint(self) -> str:
        """A digest of all that decides an image's embedding."""
        with self._weights_file.open("rb") as weights:
            digest = hashlib.file_digest(weights, "sha256")
        digest.update(repr((self._image_encoder.tower, self._preparation)).encode())
        return digest.hexdigest()


@partial(jax.jit, static_argnums=0)
def _embed(encoder: nn.Module, variables: Mapping[str, Any], *inputs: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):  # The logits multiply any rounding by a hundred.
        embeddings: Any = encoder.apply(variables, *inputs)
    return embeddings / jnp.linalg.norm(embeddings, axis=-1, keepdims=True)


def load_clip(source: hub.Source) -> Clip:
    """A ViT CLIP in the layout of transformers, from a Hugging Face name or a folder."""
    config = hub.read_settings(hub.require_file(source, "config.json"))
    if config.get("model_type") != "clip":
        raise _unsupported(source, f"its model_type is {config.get('model_type')!r}")
    text, vision = (
        defaults | (config.get(f"{name}_config_dict") or config.get(f"{name}_config") or {})
        for name, defaults in (("text", _TEXT), ("vision", _VISION))
    )
    features, size = config.get("projection_dim", 512), vision["image_size"]
    image_encoder = ImageEncoder(_tower(vision, source), vision["patch_size"], features)
    text_encoder = TextEncoder(
        _tower(text, source), text["vocab_size"], text["max_position_embeddings"], features
    )
    preparation = _read_preparation(source, size)
    tokenizer = _read_tokenizer(hub.require_file(source, "tokenizer.json"))

    weights = hub.require_file(source, "model.safetensors", "flax_model.msgpack")
    tensors = hub.read_tensors(weights)
    if "logit_scale" not in tensors:
        raise _unsupported(source, "its weights have no logit_scale")
    scale = float(np.exp(tensors.pop("logit_scale").item()))
    of_text = {name: tensors.pop(name) for name in list(tensors) if name.startswith("text_")}
    variables = {
        "images": hub.from_torch(image_encoder.init, [np.zeros((1, size, size, 3), "f")], tensors, source),
        "texts": hub.from_torch(
            text_encoder.init, [np.zeros((1, 1), int), np.zeros(1, int)], of_text, source
        ),
    }
    return Clip(scale, image_encoder, text_encoder, variables, preparation, tokenizer, weights)


def _tower(config: Mapping[str, Any], source: hub.Source) -> Tower:
    if config["hidden_act"] not in ACTIVATIONS:
        raise _unsupported(source, f"its hidden_act is {config['hidden_act']!r}")
    return Tower(*(config[name] for name in Tower._fields))


def _read_preparation(source: hub.Source, crop: int) -> _Preparation:
    settings = hub.read_settings(
        hub.require_file(source, "preprocessor_config.json", "processor_config.json")
    )
    settings = settings.get("image_processor", settings)
    size = settings.get("size", 224)
    short_side = size.get("shortest_edge") or 0 if isinstance(size, dict) else size
    cropped = settings.get("crop_size", 224) in (crop, {"height": crop, "width": crop})
    scaled = np.isclose(settings.get("rescale_factor", 1 / 255), 1 / 255)
    if short_side < crop or not (cropped and scaled and all(settings.get(step, True) for step in _STEPS)):
        raise _unsupported(source, f"it does not resize by the short side, crop to {crop} px and normalise")
    mean, deviation = settings.get("image_mean", _MEAN), settings.get("image_std", _DEVIATION)
    resample = settings.get("resample", Image.Resampling.BICUBIC)
    return _Preparation(short_side, crop, int(resample), tuple(mean), tuple(deviation))


def _read_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    settings = hub.read_settings(path) | {"padding": None, "truncation": None}
    try:
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # Needed from 1.0 on.
    except Exception as error:  # Before 1.0, the library raises nothing more specific.
        raise InputError(f"{path} is not a tokenizer ({error}). Download or save the model again.") from error


def _unsupported(source: hub.Source, cause: str) -> InputError:
    return InputError(
        f"{source} is not a standard CLIP: {cause}. Choose one in the layout of transformers, such as "
        "openai/clip-vit-base-patch32."
    )
