"""Recognises what a source is, and hands it to its reader."""

from pathlib import Path
from typing import Any

from jaxtask.data.awa2 import AWA2, read_awa2
from jaxtask.data.cub import CUB, read_cub
from jaxtask.data.dataset import Dataset
from jaxtask.data.sun import SUN, read_sun

_READERS = {AWA2: read_awa2, CUB: read_cub, SUN: read_sun}


def load(source: Any, *, attributes: Any = None, class_column: str | None = None) -> Dataset:
    """Reads a data set."""
    path = Path(source)
    for release, read in _READERS.items():
        for folder in (path, path / release.folders[0]):
            if release.is_in(folder):
                return read(folder)
    from jaxtask.data.folder import read_image_folder

    return read_image_folder(path)
