"""Turns any model that a user gives (a name, path, array or function) into an encoder."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxtask import models
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, suggest
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.data.inputs import read_images
from jaxtask.features import Encoder, StoredEncoder
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.precomputed import ARRAY, Precomputed, is_precomputed, open_features
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.features.text import SentenceEncoder, TfidfEncoder, is_english
from jaxtask.models import BACKBONES, Framing, Pretrained, hub, load_encoder
from jaxtask.models.description import rebuild

Candidate = str | os.PathLike[str] | Encoder | models.Encoder | Pretrained | np.ndarray | Callable[..., Any]

_KINDS: dict[str, type[StoredEncoder]] = {
    kind.kind: kind for kind in (NetworkEncoder, Precomputed, PyTorchEncoder, SentenceEncoder, TfidfEncoder)
}
_WHOLE = Framing(defaults.PRETRAINED_SIZE)
_BATCH = 64


def open_encoder(
    model: Any,
    dataset: Dataset | None = None,
    *,
    image_size: int | None = None,
    seed: int = 0,
    precision: str = defaults.PRECISION,
) -> Encoder:
    """The encoder for the images or texts of ``dataset``, from which tfidf also takes its vocabulary.

    Given an ``image_size``, a network or a function sees the whole image at that side. ``seed`` draws the
    weights of an untrained network. ``jaxtask.runs.opening.open_model`` also takes the folder of a run.
    """
    if precision not in defaults.PRECISIONS:
        raise InputError(f"There is no precision {precision!r}. {suggest(precision, defaults.PRECISIONS)}")
    if is_precomputed(model):
        return open_features(model)
    if isinstance(model, str | os.PathLike):
        model = _named(os.fspath(model), dataset, seed)
    if isinstance(model, Pretrained):
        model = models.Encoder(*model, _WHOLE)
    if isinstance(model, models.Encoder):
        model = NetworkEncoder.of(*model)
    if isinstance(model, Encoder):
        return model.with_options(image_size, precision)
    if hasattr(model, "encode") and hasattr(model, "identity"):
        return _OwnEncoder(model)
    if callable(model):
        return _FunctionEncoder(model).with_options(image_size, precision)
    raise InputError(
        f"A model is a name, a path, a run, an array of features or a function, not {model!r:.60}."
    )


def _named(name: str, dataset: Dataset | None, seed: int) -> StoredEncoder | Pretrained:
    """Loads a published model in Flax if it is supported, and otherwise in PyTorch."""
    if name == defaults.TFIDF and dataset:
        return TfidfEncoder.fit(require_texts(dataset))
    if is_untrained(name):
        backbone: Any = models.make_backbone(name.removeprefix("untrained:"))
        initialise, image = jax.jit(partial(backbone.init, train=False)), np.zeros((1, 32, 32, 3), np.float32)
        return Pretrained(backbone, initialise(jax.random.key(seed), image), None)
    config, text = hub.read_config(source := hub.pinned(name)), bool(dataset and dataset.texts)
    if dataset and "text_config" not in config and "text_config_dict" not in config:
        if "vocab_size" in config and not {"image_size", "vision_config"} & config.keys():
            require_texts(dataset)
        elif text:
            raise InputError(
                f"{name} reads images, and {dataset.name} holds text. Choose a model of text, such as "
                f"{defaults.TEXT_ENCODER} or {defaults.TFIDF}."
            )
    encoder: StoredEncoder
    try:
        encoder = SentenceEncoder.load(source, config) if text else NetworkEncoder.of(*load_encoder(source))
    except hub.UnsupportedError as cause:
        encoder = PyTorchEncoder.load(source, config, text, cause)
    if not Path(name).expanduser().is_dir():
        encoder.settings["source"] = source
    return encoder


def as_begun(encoder: Encoder, begun: dict[str, Any], digest: str) -> Encoder:
    """The encoder as a run stored it, given the same weights. An earlier release may have read less."""
    if not isinstance(encoder, StoredEncoder) or encoder.kind != begun["kind"] or not encoder.reads_inputs:
        return encoder
    earlier = replace(encoder, settings={name: value for name, value in begun.items() if name != "kind"})
    if isinstance(encoder, NetworkEncoder) and isinstance(earlier, NetworkEncoder):
        rounds = earlier.framing.rounds if earlier.framing.short_side else encoder.framing.rounds
        return encoder.with_framing(encoder.framing._replace(rounds=rounds), encoder.settings["size"])
    same_files = begun.get("revision") == encoder.settings.get("revision")
    return earlier if same_files and encoder.digest != digest == earlier.digest else encoder


def rebuild_encoder(description: dict[str, Any], precision: str) -> StoredEncoder:
    """A stored encoder without its arrays, from its ``kind`` and settings."""
    settings = dict(description)
    if (kind := settings.pop("kind", None)) not in _KINDS:
        raise InputError(f"its encoder is of the unknown kind {kind!r}")
    if "network" in settings:
        rebuild(settings["network"])
    return _KINDS[kind](settings, {}).with_options(None, precision)


def model_or_default(model: Any, dataset: Dataset) -> Any:
    """The model that was asked for, or else the one for the data's images or texts."""
    if model is not None:
        return model
    if not dataset.texts:
        return defaults.ENCODER
    return defaults.TEXT_ENCODER if is_english(dataset.texts) else defaults.MULTILINGUAL_ENCODER


def is_untrained(model: object) -> bool:
    """Whether this names a backbone, and no weights."""
    if not isinstance(model, str):
        return False
    return model.startswith("untrained:") or (model in BACKBONES and not Path(model).is_dir())


def name_of(model: Any) -> str:
    """A model's name in reports and runs. That of an object in memory is in angle brackets."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if is_precomputed(model):
        return model.name if isinstance(model, Precomputed) else ARRAY
    return f"<{getattr(model, '__name__', type(model).__name__).strip('<>')}>"


@dataclass(frozen=True, eq=False)
class _OwnEncoder(Encoder):
    """A user's object that has only ``identity`` and ``encode``."""

    given: Any

    @property
    def identity(self) -> str | None:
        return self.given.identity

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        return self.given.encode(dataset, rows, errors)


@dataclass(frozen=True, eq=False)
class _FunctionEncoder(Encoder):
    """Calls ``function`` on uint8 pixels ``[images, size, size, 3]``, or on a list of texts.

    Nothing shows when it has changed, so its features are not cached.
    """

    function: Callable[[Any], Any]
    size: int = _WHOLE.size

    def with_options(self, image_size: int | None, precision: str) -> Self:
        return replace(self, size=image_size or self.size)

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        batches = track(np.split(rows, range(_BATCH, len(rows), _BATCH)), "Features", len(rows), each=_BATCH)
        return np.concatenate([self._encode_batch(dataset, batch, errors) for batch in batches])

    def _encode_batch(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        inputs: Any
        if dataset.texts is None:
            kind, inputs = "images", read_images(dataset, rows, Framing(self.size), errors).pixels
        else:
            kind, inputs = "texts", list(dataset.texts.take(rows))
        features = np.asarray(self.function(inputs))
        if features.ndim < 2 or len(features) != len(rows) or features.dtype.kind in "OSU":
            raise InputError(
                f"The function gave {features.dtype} {list(features.shape)} for {len(rows)} {kind}. "
                f"It must return numbers of shape [{kind}, width]."
            )
        return features.reshape(len(rows), -1).astype(np.float32)
