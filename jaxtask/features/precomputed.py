"""Features that exist already: an array, or an .npy or .npz file."""

import os
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtask._core.errors import InputError, MissingError, counted, listing
from jaxtask.data import Dataset
from jaxtask.data.dataset import EmptyRows
from jaxtask.data.inputs import input_columns
from jaxtask.features import StoredEncoder, digest_of
from jaxtask.features.origins import REMEDY, Origins, read_origins

ARRAY = "<array>"
_LAYOUT = "Give an array with a row per example; in an .npz, as 'features', with optional 'probabilities'."


@dataclass(frozen=True, eq=False, repr=False)
class Precomputed(StoredEncoder):
    """Existing features. Its arrays are the ``features``, and any ``probabilities`` of the model's own.

    Rows are matched by the ``record`` that ``embed`` wrote, or else by their position.
    """

    record: Origins | None = None
    kind = "features"

    @classmethod
    def of(cls, features: Any, name: str = ARRAY, origin: str | None = None, **more: Any) -> Self:
        """The encoder of an array ``[rows, width]``, which messages call ``name``, and of ``more`` arrays."""
        given = {"features": features, **more}
        arrays = {key: np.asarray(array) for key, array in given.items() if array is not None}
        for array in arrays.values():
            if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
                raise InputError(f"{name} holds {array.dtype} {list(array.shape)}, not features. {_LAYOUT}")
            if len(array) != len(arrays["features"]):
                raise InputError(f"{name} has {len(array):,} rows of probabilities. {_LAYOUT}")
        return cls({"name": name, "origin": origin}, arrays)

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
    def origin(self) -> str | None:
        return self.settings.get("origin")

    def require_comparable(self, other: "Precomputed") -> None:
        """Refuses features that are known to come from another encoder."""
        if self.origin and other.origin and self.origin != other.origin:
            raise InputError(
                f"{self.name} and {other.name} come from different encoders. Embed both with one --model and "
                "--image-size. tfidf takes a vocabulary from each table, so give a run on tfidf as --model."
            )

    @property
    def reads_inputs(self) -> bool:
        return False

    def own_probabilities(self, dataset: Dataset, rows: np.ndarray, features: Any) -> np.ndarray | None:
        given = self.arrays.get("probabilities")
        return None if given is None else given[self.places(dataset, rows)]

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        return self.values[self.places(dataset, rows)]

    def places(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """The index in ``values`` of each of these rows. It refuses rows that ``embed`` has not seen."""
        found = self.record.places(dataset, len(self.values), self.name) if self.record else None
        places = self._by_position(dataset) if found is None else found
        if (places[rows] < 0).any():
            lost = np.flatnonzero(places < 0)
            shown: Any = input_columns(dataset, lost) or dataset.subset(lost).ids
            names = next(iter(shown.values()))
            raise InputError(
                f"{self.name} has no features for {counted(len(lost), 'row')} of {dataset.name}: "
                f"{listing((name[-80:] for name in names), 3)}. {REMEDY.format(self.name)}"
            )
        return places[rows]

    def _by_position(self, dataset: Dataset) -> np.ndarray:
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
    features = Precomputed.of(values, str(path), probabilities=arrays.get("probabilities"))
    record = read_origins(path, values)
    return replace(features, settings=features.settings | {"origin": record and record.origin}, record=record)
