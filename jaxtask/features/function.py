"""A user's function as an encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.inputs import read_images

_BATCH = 64


@dataclass(frozen=True, eq=False)
class FunctionEncoder:
    """Calls ``function`` on uint8 pixels ``[images, size, size, 3]``, or on a list of texts.

    Nothing shows when it has changed, so its features are not cached.
    """

    function: Callable[[Any], Any]
    framing: Framing
    identity = None

    @property
    def size(self) -> int:
        """The side of the images that it is given."""
        return self.framing.size

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
        return np.concatenate(
            [self._of(dataset, batch, errors) for batch in track(batches, "Features", len(rows), each=_BATCH)]
        )

    def _of(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        if dataset.texts is None:
            kind, features = "images", self.function(read_images(dataset, rows, self.framing, errors).pixels)
        else:
            kind, features = "texts", self.function(list(dataset.texts.take(rows)))
        features = np.asarray(features)
        if features.ndim < 2 or len(features) != len(rows) or features.dtype.kind in "OSU":
            raise InputError(
                f"The function gave {features.dtype} {list(features.shape)} for {len(rows)} {kind}. "
                f"It must return numbers of shape [{kind}, width]."
            )
        return features.reshape(len(rows), -1).astype(np.float32)
