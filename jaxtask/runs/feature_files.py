"""Features that another program computed, in an ``.npy`` or ``.npz`` file."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError, MissingError
from jaxtask.data import Dataset

_LAYOUT = "Save an array with a row per example; in an .npz, as 'features', with optional 'probabilities'."


def is_feature_file(path: str | os.PathLike[str]) -> bool:
    """By its name."""
    return Path(path).suffix.lower() in (".npy", ".npz")


def read_features(path: Path, dataset: Dataset | None = None) -> tuple[np.ndarray, np.ndarray | None]:
    """The features and any probabilities. Given a data set, they must have a row for each of its rows."""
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
        raise InputError(f"{path} is damaged or holds no array of features. {_LAYOUT}") from error
    user, rows = (dataset.name, len(dataset.labels)) if dataset else ("a model", None)
    for array in found:
        if array is not None and (
            array.ndim != 2 or rows not in (None, len(array)) or array.dtype.kind not in "biuf"
        ):
            raise InputError(
                f"{path} holds {array.dtype} {list(array.shape)}, but {user} needs numbers of shape "
                f"[{rows or 'rows'}, width]. {_LAYOUT}"
            )
    return found[0], found[1]
