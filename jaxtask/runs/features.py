"""The features that a model gives a data set's images, computed once and kept on disk."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask.data import Dataset
from jaxtask.models import (
    BACKBONES,
    Encoder,
    Framing,
    Pretrained,
    VisionTransformer,
    load_encoder,
    make_backbone,
)
from jaxtask.runs.data import stored_framing
from jaxtask.runs.embedding import backbone_model, kept_features
from jaxtask.runs.feature_files import is_feature_file, read_features
from jaxtask.runs.run import Run, open_run
from jaxtask.runs.settings import named_backbone

Candidate = str | os.PathLike[str] | Encoder | Pretrained | Run


class Features(NamedTuple):
    """``values [rows, width]``, and ``probabilities [rows, classes]`` if the model has classes of its own."""

    values: np.ndarray
    probabilities: np.ndarray | None


def open_model(model: Candidate, *, seed: int = 0) -> Encoder | Run | Path:
    """Loads a model by what a user calls it. A file of features comes back as its path."""
    if isinstance(model, Encoder | Run):
        return model
    if isinstance(model, Pretrained):
        return Encoder(*model, Framing(defaults.PRETRAINED_SIZE))
    path = Path(model).expanduser()
    if is_feature_file(path):
        return path
    if (path / "run.json").is_file():
        return open_run(path)
    if is_untrained(model):
        backbone = make_backbone(str(model).removeprefix("untrained:"))
        initialise = jax.jit(partial(backbone.init, train=False))
        variables = initialise(jax.random.key(seed), np.zeros((1, 32, 32, 3), np.float32))
        return Encoder(backbone, variables, None, Framing(defaults.PRETRAINED_SIZE))
    return load_encoder(model)


def open_probe(probe: Candidate, seed: int) -> Encoder:
    """As ``open_model``, where only a convolutional backbone will do."""
    network = open_model(probe, seed=seed)
    if not isinstance(network, Encoder) or isinstance(network.backbone, VisionTransformer):
        raise InputError(f"The probe must be a pretrained ResNet such as {defaults.PROBE}, not {probe}.")
    return network


def framing_of(encoder: Encoder, image_size: int | None) -> Framing:
    """Its own, unless the user sets a size."""
    return encoder.framing if image_size is None else Framing(image_size)


def is_untrained(model: Candidate) -> bool:
    """Whether this names a backbone, and no weights."""
    if not isinstance(model, str):
        return False
    return model.startswith("untrained:") or (model in BACKBONES and not Path(model).is_dir())


def extract_features(
    dataset: Dataset,
    model: Candidate,
    *,
    rows: np.ndarray | None = None,
    image_size: int | None = None,
    seed: int = 0,
) -> Features:
    """The pooled features of ``rows``, by default all. Only those images are read.

    ``model`` is a ``Run`` or its folder, an ``Encoder`` or ``Pretrained``, a folder of weights, a Hugging
    Face name, an ``.npy`` or ``.npz`` file, or ``untrained:BACKBONE``, with random weights from ``seed``.

    A run sees images as in its own evaluation; other networks as they were published, or whole at
    ``image_size`` if that is given.

    Features are cached by image, so no call computes what an earlier or interrupted one did.
    """
    opened = open_model(model, seed=seed)
    if isinstance(opened, Path):
        rows = dataset.rows() if rows is None else rows
        values, probabilities = read_features(opened, dataset)
        return Features(np.asarray(values[rows]), None if probabilities is None else probabilities[rows])
    if isinstance(opened, Run):
        values = _of_run(opened, dataset, rows)
        head = None if opened.model.method.episodic else opened.model.head
    else:
        framing, head = framing_of(opened, image_size), opened.head  # type: ignore[assignment]
        network = backbone_model(opened.backbone, opened.variables, framing.size)
        some = dataset if rows is None else dataset.subset(rows)
        values = kept_features(some, network, repr(opened.backbone), framing)
    return Features(values, None if head is None else softmax(np.asarray(head(values)), axis=1))


def _of_run(run: Run, dataset: Dataset, rows: np.ndarray | None) -> np.ndarray:
    if not run.takes_images:
        return run.features(rows, dataset)
    dataset, settings = dataset if rows is None else dataset.subset(rows), run.settings
    if settings.freeze:
        return run.features(None, dataset)
    architecture = (
        f"{settings.method} {run.base.network if run.base else named_backbone(settings)} {settings.bfloat16}"
    )
    return kept_features(dataset, run.model, architecture, stored_framing(settings, run.base))
