"""A data set's inputs as a model reads them: a few at a time, and with no cache of their pixels."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from jaxtask._core.digests import digest, digest_bytes
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask.data.dataset import Dataset, ImageSource, require_images
from jaxtask.data.decoding import PATHS as PATHS
from jaxtask.data.decoding import Decoded, bits_of, decode, decode_or_skip, depth_key, place_parts, with_bits
from jaxtask.data.decoding import unreadable as unreadable
from jaxtask.data.images import Images
from jaxtask.data.sources import ImageFiles, PartialFiles

if TYPE_CHECKING:
    from PIL.Image import Image


def read_image(source: ImageSource, row: int, size: int | None, skip: bool) -> np.ndarray | None:
    """Upright pixels, square if a size is given. An unreadable image is None if it may be skipped."""
    image = decode_or_skip(source, row, size, skip)
    return None if image is None else image.pixels


def small_jpeg(source: ImageSource, row: int, side: int) -> bytes:
    """A JPEG thumbnail of the whole image, at most ``side`` pixels a side; empty if it is unreadable."""
    from PIL.Image import fromarray

    if (found := decode_or_skip(source, row, side, True)) is None:
        return b""
    width, height, orientation = found.geometry
    shape = (height, width) if orientation > 4 else (width, height)
    scale = min(side / max(shape), 1)
    image = fromarray(found.pixels).resize((max(round(scale * shape[0]), 1), max(round(scale * shape[1]), 1)))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()


def read_whole(source: ImageSource, row: int, errors: dict[int, str]) -> "Image | None":
    """The upright image at its own size, for a model's own processor; or None, and why in ``errors``."""
    from PIL.Image import fromarray

    try:
        return fromarray(decode(source, row, None).pixels)
    except InputError as error:
        errors[row] = str(error)
        return None


def read_images(dataset: Dataset, rows: np.ndarray, framing: Framing, errors: dict[int, str]) -> Images:
    """As ``load_images``, for some rows. Why an image cannot be read goes into ``errors``."""
    source = require_images(dataset)
    framing.check()

    def attempt(row: int) -> Decoded:
        try:
            return decode(source, row, framing)
        except InputError as error:
            errors[row] = str(error)
            return Decoded.blank(framing.size)

    distinct, places = np.unique(rows, return_inverse=True)
    with ThreadPoolExecutor() as pool:
        decoded = list(pool.map(attempt, distinct.tolist()))
    pixels, geometry = (np.array(part)[places] for part in zip(*decoded, strict=True))
    parts = None if dataset.parts is None or framing.short_side else dataset.parts[rows]
    return Images(pixels, None if parts is None else place_parts(parts, geometry), geometry[:, 0] > 0)


def image_keys(source: ImageSource, rows: np.ndarray) -> list[str]:
    """A digest of each row's image content, whatever its path; empty if it cannot be read."""
    depth = depth_key(source)

    def key(row: int) -> str:
        try:
            content = source.read(row)
        except OSError:  # Decoding will say why.
            return ""
        if isinstance(content, np.ndarray):
            return digest(content)
        return digest_bytes((digest_bytes(content) + depth).encode()) if depth else digest_bytes(content)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(key, rows.tolist()))


def input_keys(dataset: Dataset, rows: np.ndarray) -> list[str]:
    """A digest of each row's input: its text, or else its image."""
    if (texts := dataset.texts) is None:
        return image_keys(require_images(dataset), rows)
    return [digest_bytes(texts[row].encode()) for row in rows]


def absent(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Marks the rows whose image file does not exist."""
    if not isinstance(files := dataset.images, ImageFiles):
        return np.zeros(len(rows), bool)
    return np.array([not os.path.exists(files.name(row)) for row in rows], bool)  # noqa: PTH110


def depth_of(dataset: Dataset) -> int | None:
    """The bit depth of the data set's 16-bit images; None if it has none."""
    return bits_of(dataset.images)


def at_depth(dataset: Dataset, bits: int | None) -> Dataset:
    """The data set with its 16-bit images read at a depth of ``bits``; unchanged for None."""
    return replace(dataset, images=with_bits(dataset.images, bits)) if bits else dataset


def without_text(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Marks the rows whose text is empty. They can be neither learned from nor labelled."""
    return np.zeros(len(rows), bool) if dataset.texts is None else ~dataset.texts.filled[rows]


def with_text(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """The rows whose text is not empty, and an error message for each of the others."""
    empty, files = without_text(dataset, rows), dataset.texts and dataset.texts.files
    names = {row: files[row] if files else f"Row {row} (counting from 0)" for row in rows[empty].tolist()}
    return rows[~empty], {row: f"{name} has no text." for row, name in names.items()}


def input_columns(dataset: Dataset, rows: np.ndarray) -> dict[str, list[str]]:
    """What a table shows of these rows' inputs: their ``file``, their ``text``, or both."""
    if dataset.texts is not None:
        texts = dataset.texts.take(rows)
        return {"text": list(texts)} | ({"file": list(texts.files)} if dataset.texts.files else {})
    return {} if dataset.images is None else {"file": [dataset.images.name(row) for row in rows]}


def with_present_images(dataset: Dataset) -> Dataset:
    """The data set without the rows whose images are absent from a partial copy of a published data set."""
    if not isinstance(files := dataset.images, PartialFiles):
        return dataset
    held = {entry.name for entry in os.scandir(files.root)}
    here = np.array([name in held for name in files.relative_paths])
    if here.all() or not here.any():
        return dataset
    note = f"Only {here.sum():,} of the {len(here):,} images of {dataset.name} are here. Their rows are used."
    return replace(dataset.subset(here), notes=(*dataset.notes, note))
