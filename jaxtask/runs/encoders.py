"""Opening any model, or a run's folder, as an encoder, and extracting a data set's features."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxtask._core import defaults
from jaxtask.data import Dataset
from jaxtask.data.dataset import indices
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import Candidate, at_precision, open_encoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.runs.opening import open_run
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run
from jaxtask.training.folder import RunFolder


class Features(NamedTuple):
    """``values [rows, width]``, and ``probabilities [rows, classes]`` if the model has classes of its own."""

    values: np.ndarray
    probabilities: np.ndarray | None


def is_run(model: object) -> bool:
    """Whether this is the path of a run."""
    return isinstance(model, str | os.PathLike) and (Path(model).expanduser() / "run.json").is_file()


def text_columns_of(model: str) -> tuple[str, ...]:
    """The columns that a run read its text from; none for any other model."""
    return (is_run(model) and Record.read(RunFolder(Path(model).expanduser())).text) or ()


def open_model(
    model: Candidate,
    dataset: Dataset | None = None,
    *,
    image_size: int | None = None,
    seed: int = 0,
    precision: str = defaults.PRECISION,
) -> Encoder:
    """As ``open_encoder``, but also for the folder of a run, which keeps its own image size and precision."""
    if is_run(model):
        return open_run(Path(str(model)).expanduser())
    return at_precision(open_encoder(model, dataset, image_size=image_size, seed=seed), precision)


def extract_features(
    dataset: Dataset,
    model: Candidate,
    *,
    rows: np.ndarray | None = None,
    image_size: int | None = None,
    seed: int = 0,
    precision: str = defaults.PRECISION,
) -> Features:
    """Extracts a model's pooled features of ``rows``, by default all. Only those inputs are read.

    ``model`` is a Hugging Face name, a folder of weights, a ``Run`` or its folder, ``untrained:BACKBONE``
    with random weights from ``seed``, what ``load_encoder`` or ``load_resnet`` returns, or a
    ``jaxtask.features.Encoder``. It may also be features, as an array or an .npy or .npz file; or a function
    from uint8 pixels ``[images, size, size, 3]``, or from a list of texts, to features. The
    vocabulary of "tfidf" comes from all of ``dataset``, so only features of one data set can be compared.

    A run preprocesses images as in its own evaluation. Other networks do so as published, unless
    ``image_size`` resizes them whole. A function gets them whole, by default at 224 px. With the
    ``precision`` "bfloat16", a Flax network is faster on devices that support it, and its features change
    by about 1%. A network's features are cached per input, so a repeated or interrupted call reuses them.
    """
    encoder = open_model(model, dataset, image_size=image_size, seed=seed, precision=precision)
    rows = indices(dataset, rows)
    values = extract(encoder, dataset, rows)
    logits: Any = None
    if isinstance(encoder, Precomputed) and encoder.probabilities is not None:
        return Features(values, encoder.probabilities[encoder.places(dataset)[rows]])
    if isinstance(encoder, NetworkEncoder) and encoder.classifier:
        logits = encoder.classifier(values)  # type: ignore[arg-type]
    if isinstance(encoder, Run) and not encoder.model.method.episodic:
        logits = encoder.model.head(values)
    return Features(values, None if logits is None else softmax(np.asarray(logits), axis=1))
