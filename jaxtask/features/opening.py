"""Turns any model that a user gives (a name, path, array or function) into an encoder."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask import models
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, suggest
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.features.encoder import Encoder
from jaxtask.features.function import FunctionEncoder
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.precomputed import ARRAY, Precomputed, is_precomputed, read_features
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.features.text import Described, SentenceEncoder, TfidfEncoder
from jaxtask.models import BACKBONES, Framing, Pretrained, hub
from jaxtask.models.description import adapted

Candidate = str | os.PathLike[str] | Encoder | models.Encoder | Pretrained | np.ndarray | Callable[..., Any]
E = TypeVar("E")

_DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


def open_encoder(
    model: Any, dataset: Dataset | None = None, *, image_size: int | None = None, seed: int = 0
) -> Encoder:
    """The encoder for the images or texts of ``dataset``, from which tfidf also takes its vocabulary.

    Given an ``image_size``, a network or a function sees the whole image at that side.
    """
    framing = Framing(defaults.PRETRAINED_SIZE if image_size is None else image_size)
    if isinstance(model, str | os.PathLike):
        if is_precomputed(model):
            return read_features(Path(model).expanduser())
        if model == defaults.TFIDF and dataset:
            return TfidfEncoder.fit(require_texts(dataset))
        model = _untrained(str(model), seed) if is_untrained(model) else _published(model, dataset)
    if isinstance(model, PyTorchEncoder) and image_size is not None and not model.settings["text"]:
        raise InputError(f"{model.settings['model']} sizes images in its own way. Leave out --image-size.")
    if isinstance(model, Pretrained):
        model = models.Encoder(*model, framing)
    if isinstance(model, models.Encoder):
        backbone, variables, classifier, own = model
        model = NetworkEncoder(backbone, variables, digest_of(variables), own, own.size, classifier)
    if isinstance(model, NetworkEncoder) and image_size is not None:
        return replace(model, framing=framing, size=image_size)
    if isinstance(model, Encoder):
        return model
    if is_precomputed(model):
        return Precomputed(np.asarray(model))
    if callable(model):
        return FunctionEncoder(model, framing)
    raise InputError(
        f"A model is a name, a path, a run, an array of features or a function, not {model!r:.60}."
    )


def _published(source: hub.Source, dataset: Dataset | None) -> Described | models.Encoder:
    """Loads a published model: in Flax if it is supported, and otherwise in PyTorch."""
    config, text = hub.read_config(source), bool(dataset and dataset.texts)
    if dataset and "text_config" not in config and "text_config_dict" not in config:
        if "vocab_size" in config and not {"image_size", "vision_config"} & config.keys():
            require_texts(dataset)
        elif text:
            raise InputError(
                f"{source} reads images, and {dataset.name} holds text. Choose a model of text, such as "
                f"{defaults.TEXT_ENCODER} or {defaults.TFIDF}."
            )
    try:
        return SentenceEncoder.load(source, config) if text else models.load_encoder(source)
    except hub.UnsupportedError as cause:
        return PyTorchEncoder.load(source, config, text, cause)


def at_precision(encoder: E, precision: str) -> E:
    """The encoder set to multiply in "float32" or "bfloat16". One that is not in Flax is unchanged."""
    if precision not in _DTYPES:
        raise InputError(f"There is no precision {precision!r}. {suggest(precision, _DTYPES)}")
    if isinstance(encoder, NetworkEncoder):
        return replace(encoder, backbone=adapted(encoder.backbone, dtype=_DTYPES[precision]))
    return replace(encoder, precision=precision) if isinstance(encoder, SentenceEncoder) else encoder


def usual_model(model: Candidate, dataset: Dataset) -> Candidate:
    """The model to use: the default text model if the data is text and the user named none."""
    return defaults.TEXT_ENCODER if isinstance(model, defaults.Usual) and dataset.texts else model


def rebuilt(description: dict[str, Any], arrays: dict[str, Any]) -> Described:
    """Rebuilds a stored encoder from its ``kind``, settings and arrays."""
    settings, kinds = (
        dict(description),
        {kind.kind: kind for kind in (PyTorchEncoder, SentenceEncoder, TfidfEncoder)},
    )
    if (kind := settings.pop("kind", None)) not in kinds:
        raise InputError(f"This run's encoder is of the unknown kind {kind!r}. Upgrade jaxtask.")
    return kinds[kind](settings, arrays)


def is_untrained(model: object) -> bool:
    """Whether this names a backbone, and no weights."""
    if not isinstance(model, str):
        return False
    return model.startswith("untrained:") or (model in BACKBONES and not Path(model).is_dir())


def name_of(model: Any) -> str:
    """A model's name in reports and runs. That of an object in memory is in angle brackets."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, Precomputed):
        return model.name
    return (
        ARRAY
        if is_precomputed(model)
        else f"<{getattr(model, '__name__', type(model).__name__).strip('<>')}>"
    )


def _untrained(name: str, seed: int) -> Pretrained:
    backbone: Any = models.make_backbone(name.removeprefix("untrained:"))
    initialise = jax.jit(partial(backbone.init, train=False))
    return Pretrained(backbone, initialise(jax.random.key(seed), np.zeros((1, 32, 32, 3), np.float32)), None)
