"""From whatever a user calls a model to its encoder."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtask import models
from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask.features.encoder import Encoder
from jaxtask.features.function import FunctionEncoder
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.precomputed import ARRAY, Precomputed, is_precomputed, read_features
from jaxtask.models import BACKBONES, Framing, Pretrained

Candidate = str | os.PathLike[str] | Encoder | models.Encoder | Pretrained | np.ndarray | Callable[..., Any]


def open_encoder(model: Any, *, image_size: int | None = None, seed: int = 0) -> Encoder:
    """Given an ``image_size``, a network or a function sees the whole image at that side."""
    framing = Framing(defaults.PRETRAINED_SIZE if image_size is None else image_size)
    if isinstance(model, str | os.PathLike):
        if is_precomputed(model):
            return read_features(Path(model).expanduser())
        model = _untrained(str(model), seed) if is_untrained(model) else models.load_encoder(model)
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


def is_untrained(model: object) -> bool:
    """Whether this names a backbone, and no weights."""
    if not isinstance(model, str):
        return False
    return model.startswith("untrained:") or (model in BACKBONES and not Path(model).is_dir())


def name_of(model: Any) -> str:
    """What reports and runs call it. The name of one that is in memory is in angle brackets."""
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
