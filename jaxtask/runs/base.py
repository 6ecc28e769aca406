"""The model that a run is based on, and the run's own copy of it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask.data import Dataset, Images
from jaxtask.models import Framing
from jaxtask.models.architectures.description import AnyBackbone
from jaxtask.runs.embedding import backbone_model, kept_features
from jaxtask.training import Model
from jaxtask.training.folder import REMEDY

FILE = "backbone.msgpack"


@dataclass(frozen=True, eq=False)
class Base:
    """A pretrained backbone, or a file of features in its place.

    Attributes:
        network: None for a file of features.
        framing: How images are stored, before any crop to the run's size.
        digest: Of ``arrays``.
        arrays: The network's variables, or the "features". A fine-tuned run keeps none, having its own.
    """

    network: AnyBackbone | None
    framing: Framing
    digest: str
    arrays: dict[str, Any]

    def model(self, size: int) -> Model:
        """The network, for images of ``size`` pixels."""
        if self.network is None:
            raise InputError(
                "This run was trained on a file of features, so it cannot read images or other data. "
                "Give it features from the same model, or train on a backbone."
            )
        return backbone_model(self.network, self.arrays, size)

    def features(self, dataset: Dataset, rows: np.ndarray, size: int) -> np.ndarray:
        """Those of some rows, shared with ``extract_features`` through the cache."""
        if self.network is None:
            return self.arrays["features"][rows]
        return kept_features(dataset.subset(rows), self.model(size), repr(self.network), self.framing)

    def in_place_of(self, images: Images, dataset: Dataset, size: int) -> Images:
        """What a method on the frozen network takes. A row's features are computed when it is first read."""
        rows: Any = _FeatureRows(self, dataset, size)
        return Images(rows, None, images.readable)

    def files(self) -> dict[str, bytes]:
        """What a frozen run keeps."""
        return {FILE: msgpack_serialize(self.arrays)}

    def read(self, folder: Path) -> "Base":
        """With the arrays that a frozen run kept."""
        try:
            arrays = msgpack_restore((folder / FILE).read_bytes())
            sound = digest_of(arrays) == self.digest
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            sound = False
        if not sound:
            raise InputError(f"{folder / FILE} is missing or damaged. {REMEDY}")
        return replace(self, arrays=arrays)


def digest_of(arrays: dict[str, Any]) -> str:
    """Of a tree of arrays."""
    return digest(*jax.tree.leaves(arrays))


@dataclass(frozen=True, eq=False)
class _FeatureRows:
    base: Base
    dataset: Dataset
    size: int
    ndim = 2

    def __len__(self) -> int:
        return len(self.dataset.labels)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.base.features(self.dataset, rows, self.size)
