"""A data set's images as a model reads them: a few at a time, and with no cache of their pixels."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from jaxtask._core.digests import digest, digest_bytes
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask.data._images.cache import Images
from jaxtask.data._images.decoding import Decoded, decode, decode_or_skip, place_parts
from jaxtask.data._images.sources import PartialFiles
from jaxtask.data.dataset import Dataset, ImageSource, require_images


def read_image(source: ImageSource, row: int, size: int | None, skip: bool) -> np.ndarray | None:
    """Upright pixels, square if a size is given. An unreadable image is None if it may be skipped."""
    image = decode_or_skip(source, row, size, skip)
    return None if image is None else image.pixels


def read_images(dataset: Dataset, rows: np.ndarray, framing: Framing, errors: dict[int, str]) -> Images:
    """As ``load_images``, for some rows. Why an image cannot be read goes into ``errors``."""
    source = require_images(dataset)
    framing.check()

    def attempt(row: int) -> Decoded:
        try:
            return decode(source, row, framing)
        except InputError as error:
            errors[row] = str(error)
            return Decoded(np.zeros((framing.size, framing.size, 3), np.uint8), (0, 0, 0))

    distinct, places = np.unique(rows, return_inverse=True)
    with ThreadPoolExecutor() as pool:
        pixels, geometry = (
            np.array(part)[places] for part in zip(*pool.map(attempt, distinct.tolist()), strict=True)
        )
    parts = (
        None if dataset.parts is None or framing.short_side else place_parts(dataset.parts[rows], geometry)
    )
    return Images(pixels, parts, geometry[:, 0] > 0)


def image_keys(source: ImageSource, rows: np.ndarray) -> list[str]:
    """For each row, a digest of its stored image, wherever that lies; empty if there is none to read."""

    def key(row: int) -> str:
        try:
            content = source.read(row)
        except OSError:  # Decoding will say why.
            return ""
        return digest(content) if isinstance(content, np.ndarray) else digest_bytes(content)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(key, rows.tolist()))


def pictured(dataset: Dataset) -> Dataset:
    """Without the rows whose images a partial copy of a release lacks."""
    if not isinstance(files := dataset.images, PartialFiles):
        return dataset
    held = {entry.name for entry in os.scandir(files.root)}
    here = np.array([name in held for name in files.relative_paths])
    if here.all() or not here.any():
        return dataset
    note = f"Only {here.sum():,} of the {len(here):,} images of {dataset.name} are here. Their rows are used."
    return replace(dataset.subset(here), notes=(*dataset.notes, note))
