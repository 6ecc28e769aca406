"""A Flax backbone as an encoder: a published one, an untrained one, or that of a run."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from jaxtask._core.digests import digest
from jaxtask.data import Dataset
from jaxtask.data.inputs import read_images
from jaxtask.methods import Method, Variables, supervised
from jaxtask.models import Framing, Head
from jaxtask.models.description import AnyBackbone, rounded
from jaxtask.training import Model


@dataclass(frozen=True, eq=False)
class NetworkEncoder:
    """An encoder that gives a Flax backbone's pooled features.

    Attributes:
        backbone: The architecture.
        variables: Its weights. A fine-tuned run does not keep the ones that it started from.
        digest: A digest of the weights.
        framing: How an image is made square.
        size: The side of the network's input, which is cut from the centre of that square.
        classifier: The classification head that it was published with, if any.
    """

    backbone: AnyBackbone
    variables: Variables
    digest: str
    framing: Framing
    size: int
    classifier: Head | None = None

    @property
    def identity(self) -> str:
        return repr((self.backbone, self.digest, self.framing, self.size))

    @cached_property
    def model(self) -> Model:
        """The model whose ``embed`` gives the features."""
        variables = {name: {"backbone": layers} for name, layers in self.variables.items()}
        return Model(_embedding(self.backbone), rounded(variables, self.backbone.dtype), self.size)

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        return embed_images(self.model, self.framing, dataset, rows, errors)


@lru_cache(maxsize=16)
def _embedding(backbone: AnyBackbone) -> Method:
    """One method for each architecture, so that all its weights share a compiled program."""
    return supervised(backbone, classes=1)


def embed_images(
    model: Model, framing: Framing, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]
) -> np.ndarray:
    """The embeddings of these rows' images. Each batch is decoded while the network runs the one before."""
    return model.embed_batches(len(rows), lambda places: read_images(dataset, rows[places], framing, errors))


def digest_of(arrays: dict[str, Any]) -> str:
    """A digest of a tree of arrays."""
    return digest(*jax.tree.leaves(arrays))
