"""A published CLIP model, with its own tokenizer and its own preparation of images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask.models import hub
from jaxtask.models.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN
from jaxtask.models.hub import images as vision
from jaxtask.models.transformer import TextEncoder, Tower, VisionTransformer

# What config.json leaves out has the value of ViT-B/32.
_TEXT_DEFAULTS = Tower(512, 2048, 8)._asdict() | {"vocab_size": 49408, "max_position_embeddings": 77}


@dataclass(frozen=True, eq=False, repr=False)
class Clip:
    """CLIP, which embeds images and texts as unit vectors. ``scale`` times their dot product is the logit."""

    scale: float
    _image_encoder: VisionTransformer
    _text_encoder: TextEncoder
    _variables: Mapping[str, Any]
    _framing: Framing
    _tokenizer: Any

    @property
    def image_size(self) -> int:
        """The side of a prepared image, in pixels."""
        return self._framing.size

    def tokenize(self, text: str) -> list[int]:
        """A text's token ids, with the start and end tokens. Raises InputError if the text is too long."""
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
        framed = np.asarray(self._framing.apply(Image.fromarray(pixels)))
        return ((framed / 255 - self._image_encoder.mean) / self._image_encoder.deviation).astype(np.float32)

    def embed_images(self, images: np.ndarray) -> np.ndarray:
        """Unit embeddings ``[N, D]`` of a stack of ``N`` images from ``prepare``."""
        as_given = self._image_encoder.clone(mean=IMAGENET_MEAN, deviation=IMAGENET_DEVIATION)
        return np.asarray(_embed(as_given, self._variables["images"], images))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit embeddings ``[N, D]`` of ``N`` texts."""
        encoded = [self.tokenize(text) for text in texts]
        lengths = np.array([len(tokens) for tokens in encoded])
        padded = np.array([tokens + [0] * (lengths.max() - len(tokens)) for tokens in encoded])
        return np.asarray(_embed(self._text_encoder, self._variables["texts"], padded, lengths - 1))

    def fingerprint(self) -> str:
        """A digest of all that decides an image's embedding."""
        described = np.frombuffer(repr((self._image_encoder, self._framing)).encode(), np.uint8)
        return digest(described, *jax.tree.leaves(self._variables["images"]))


@partial(jax.jit, static_argnums=0)
def _embed(encoder: nn.Module, variables: Mapping[str, Any], *inputs: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):  # The logits multiply any rounding by a hundred.
        if isinstance(encoder, VisionTransformer):
            embeddings: Any = encoder.pool(encoder.apply(variables, *inputs, train=False))  # type: ignore[arg-type]
        else:
            embeddings = encoder.apply(variables, *inputs)
    return embeddings / jnp.linalg.norm(embeddings, axis=-1, keepdims=True)


def load_clip(source: hub.Source) -> Clip:
    """Loads a ViT-based CLIP model, in the format of transformers, from a Hugging Face name or a folder."""
    config = hub.read_config(source := hub.pinned(source))
    if config.get("model_type") != "clip":
        raise InputError(
            f"{source} is not a CLIP: its model_type is {config.get('model_type')!r}. Choose one in the "
            f"layout of transformers, such as {defaults.CLIP}."
        )
    text = _TEXT_DEFAULTS | (config.get("text_config_dict") or config.get("text_config") or {})
    tower = hub.read_tower(text, source)
    images, framing = vision.read_transformer(source, config)
    texts = TextEncoder(tower, text["vocab_size"], text["max_position_embeddings"], images.projection or 0)
    path = hub.require_file(source, "tokenizer.json")
    tokenizer = hub.read_tokenizer(path.read_bytes(), path)

    tensors = hub.read_weights(source)
    if "logit_scale" not in tensors:
        raise InputError(f"{source} is not a whole CLIP: its weights have no logit_scale.")
    of_text = {name: tensor for name, tensor in tensors.items() if name.startswith("text_")}
    variables = {
        "images": vision.transformer_variables(images, tensors, source),
        "texts": hub.from_torch(texts.init, [np.zeros((1, 1), int), np.zeros(1, int)], of_text, source),
    }
    return Clip(float(np.exp(tensors["logit_scale"].item())), images, texts, variables, framing, tokenizer)
