"""The features that a model gives a data set's images, computed once and kept on disk."""

import logging
import os
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jaxtask._core import defaults
from jaxtask._core.cache import entry, kept_rows
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, MissingError
from jaxtask.data import Dataset, load_images
from jaxtask.data._images.sources import image_keys, require_images
from jaxtask.methods import Method, supervised
from jaxtask.models import (
    BACKBONES,
    Backbone,
    Encoder,
    Framing,
    Pretrained,
    VisionTransformer,
    load_encoder,
    make_backbone,
)
from jaxtask.runs.data import stored_size
from jaxtask.runs.run import Run, open_run
from jaxtask.training import Model

Candidate = str | os.PathLike[str] | Encoder | Pretrained | Run

_ROWS_PER_FILE = 4096
_log = logging.getLogger(__name__)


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
    if path.suffix.lower() in (".npy", ".npz"):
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
        return _read(opened, dataset, dataset.rows() if rows is None else rows)
    dataset = dataset if rows is None else dataset.subset(rows)
    if isinstance(opened, Run):
        network, size = opened.model, Framing(stored_size(opened.settings))
        architecture = f"{opened.settings.method} {opened.settings.backbone} {opened.settings.bfloat16}"
        head = None if network.method.episodic else network.head
    else:
        variables = {name: {"backbone": tree} for name, tree in opened.variables.items()}
        size = framing_of(opened, image_size)
        network = Model(_embedding(opened.backbone), variables, size.size)
        architecture, head = repr(opened.backbone), opened.head  # type: ignore[assignment]
    keys = image_keys(require_images(dataset))
    if network.method.uses_parts and dataset.parts is not None:
        keys = [key + digest(parts) for key, parts in zip(keys, dataset.parts, strict=True)]

    def embed(missing: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
        count = len(missing)
        images = load_images(dataset if count == len(keys) else dataset.subset(missing), size=size)
        for start in range(0, count, _ROWS_PER_FILE):
            stop = min(start + _ROWS_PER_FILE, count)
            if count > _ROWS_PER_FILE:
                _log.info("Features of images %d to %d of %d", start + 1, stop, count)
            yield missing[start:stop], network.embed(images, np.arange(start, stop)).reshape(stop - start, -1)

    folder = entry("features", architecture, digest(*jax.tree.leaves(network.variables)), size, network.size)
    values = np.array(kept_rows(folder, keys, embed))
    return Features(values, None if head is None else softmax(np.asarray(head(values)), axis=1))


@lru_cache(maxsize=16)
def _embedding(backbone: Backbone | VisionTransformer) -> Method:
    """One method for each architecture, so that all its weights share a compiled program."""
    return supervised(backbone, classes=1)


def _read(path: Path, dataset: Dataset, rows: np.ndarray) -> Features:
    layout = "Save an array with a row per example; in an .npz, as 'features', with optional 'probabilities'."
    if not path.is_file():
        raise MissingError(f"There is no file {path}.")
    try:
        stored = np.load(path, mmap_mode="r")
        if isinstance(stored, np.ndarray):
            arrays = {"features": stored}
        else:
            with stored:
                arrays = {"features": stored[stored.files[0]]} if len(stored) == 1 else dict(stored)
        found: list[Any] = [arrays["features"], arrays.get("probabilities")]
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or holds no array of features. {layout}") from error
    for array in found:
        if array is not None and (
            array.shape[:-1] != (len(dataset.labels),) or array.dtype.kind not in "biuf"
        ):
            raise InputError(
                f"{path} holds {array.dtype} {list(array.shape)}, but {dataset.name} needs numbers of shape "
                f"[{len(dataset.labels)}, width]. {layout}"
            )
    return Features(np.asarray(found[0][rows]), None if found[1] is None else found[1][rows])
