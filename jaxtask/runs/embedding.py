"""A network's features of a data set's images, computed once and kept by image."""

import logging
from collections.abc import Iterator
from functools import lru_cache

import jax
import numpy as np

from jaxtask._core.cache import entry, kept_rows
from jaxtask._core.digests import digest
from jaxtask.data import Dataset, load_images
from jaxtask.data._images.sources import image_keys, require_images
from jaxtask.methods import Method, Variables, supervised
from jaxtask.models import Framing
from jaxtask.models.architectures.description import AnyBackbone
from jaxtask.training import Model

_ROWS_PER_FILE = 4096
_log = logging.getLogger(__name__)


def backbone_model(backbone: AnyBackbone, variables: Variables, size: int) -> Model:
    """The model whose ``embed`` gives a backbone's pooled features."""
    return Model(_embedding(backbone), {name: {"backbone": tree} for name, tree in variables.items()}, size)


@lru_cache(maxsize=16)
def _embedding(backbone: AnyBackbone) -> Method:
    """One method for each architecture, so that all its weights share a compiled program."""
    return supervised(backbone, classes=1)


def kept_features(dataset: Dataset, network: Model, architecture: str, size: Framing) -> np.ndarray:
    """``[rows, width]``. ``architecture`` must name all that they depend on, beside weights and images."""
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
    return np.array(kept_rows(folder, keys, embed))
