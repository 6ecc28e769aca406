"""The protocol that every source of features follows."""

from typing import Protocol, runtime_checkable

import numpy as np

from jaxtask.data import Dataset


@runtime_checkable
class Encoder(Protocol):
    """Turns examples into features. Networks, runs, functions and files of features are all encoders."""

    @property
    def identity(self) -> str | None:
        """A cache key that changes whenever an input's features would. With None, they are not cached."""

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """Features ``[rows, width]``. An unreadable row gets any values, and a message in ``errors``."""
