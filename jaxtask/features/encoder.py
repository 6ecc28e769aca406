"""What every source of features is."""

from typing import Protocol, runtime_checkable

import numpy as np

from jaxtask.data import Dataset


@runtime_checkable
class Encoder(Protocol):
    """Turns examples into features. Networks, runs, functions and files of features are all encoders."""

    @property
    def identity(self) -> str | None:
        """Text that changes whenever the features of an input would. With None, they are never cached."""

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """``[rows, width]``. A row that cannot be read has any features, and its cause in ``errors``."""
