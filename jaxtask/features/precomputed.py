"""Features that exist already, with a row for each row of the data: an array, or an .npy or .npz file."""

import os
import zipfile
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtask._core.errors import InputError, MissingError
from jaxtask.data import Dataset
from jaxtask.data.dataset import EmptyRows
from jaxtask.features import StoredEncoder, digest_of

ARRAY = "<array>"
_LAYOUT = "Give an array with a row per example; in an .npz, as 'features', with optional 'probabilities'."


class Precomputed(StoredEncoder):
    """Existing features. Its arrays are the ``features``, and any ``probabilities`` of the model's own."""

    kind = "features"

    @classmethod
    def of(cls, features: Any, name: str = ARRAY, probabilities: np.ndarray | None = None) -> Self:
        """The encoder of an array ``[rows, width]``, which messages call ``name``."""
        given = {"features": features, "probabilities": probabilities}
        arrays = {key: np.asarray(array) for key, array in given.items() if array is not None}
        for array in arrays.values():
            if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
                raise InputError(f"{name} holds {array.dtype} {list(array.shape)}, not features. {_LAYOUT}")
            if len(array) != len(arrays["features"]):
                raise InputError(f"{name} has {len(array):,} rows of probabilities. {_LAYOUT}")
        return cls({"name": name}, arrays)

    @property
    def name(self) -> str:
        """The file, or a name in angle brackets."""
        return self.settings["name"]

    @property
    def values(self) -> np.ndarray:
        """The features, ``[rows, width]``."""
        return self.arrays["features"]

    @cached_property
    def digest(self) -> str:
        return digest_of({"features": self.values})

    @property
    def identity(self) -> None:
        return None

    @property
    def reads_inputs(self) -> bool:
        return False

    def own_probabilities(self, dataset: Dataset, rows: np.ndarray, features: Any) -> np.ndarray | None:
        given = self.arrays.get("probabilities")
        return None if given is None else given[self.places(dataset)[rows]]

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        return self.values[self.places(dataset)[rows]]

    def places(self, dataset: Dataset) -> np.ndarray:
        """Each row's index in ``values``. A sheet of picks may be given the features of its whole pool."""
        rows, count = dataset.rows(), len(self.values)
        picked = rows if dataset.sheet is None else dataset.sheet.pool_rows
        if count == len(rows):
            if (picked != rows).any() and (np.sort(picked) == rows).all():
                raise InputError(
                    f"{self.name} may be in the order of {dataset.name} or of its pool. Sort the sheet by "
                    "its column 'row', and give the pool's features."
                )
            return rows
        if dataset.sheet is None or picked.min() < 0 or picked.max() >= count:
            pool = " Or give those of the whole pool, with a 'row' for every pick." if dataset.sheet else ""
            skipped = " ".join(
                note for note in dataset.notes if isinstance(note, EmptyRows) and count > len(rows)
            )
            raise InputError(
                f"{self.name} has {count:,} rows, but {dataset.name} has {len(rows):,}. "
                f"{skipped or _LAYOUT + pool}"
            )
        if len(np.unique(picked)) < len(picked):
            raise InputError(
                f"{dataset.name} has one 'row' twice, so its picks may be of several pools. Remove any "
                "repeat, or give the sheet's own features from jaxtask embed."
            )
        return picked


def is_precomputed(model: object) -> bool:
    """Whether a model, as a user gives it, is an array or a file of features."""
    if isinstance(model, str | os.PathLike):
        return model == ARRAY or Path(model).suffix.lower() in (".npy", ".npz")
    return isinstance(model, Precomputed) or hasattr(model, "__array__")


def open_features(given: Any) -> Precomputed:
    """The features in an array, or in an .npy or .npz file. An .npy file is read only as needed."""
    if not isinstance(given, str | os.PathLike):
        return given if isinstance(given, Precomputed) else Precomputed.of(given)
    path = Path(given).expanduser()
    if not path.is_file():
        raise MissingError(f"There is no file {path}.")
    try:
        stored = np.load(path, mmap_mode="r")
        if isinstance(stored, np.ndarray):
            arrays = {"features": stored}
        else:
            with stored:
                arrays = {"features": stored[stored.files[0]]} if len(stored) == 1 else dict(stored)
        values = arrays["features"]
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or holds no array of features. {_LAYOUT}") from error
    return Precomputed.of(values, str(path), arrays.get("probabilities"))
