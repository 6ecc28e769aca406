"""Extracts an encoder's features for many rows, in chunks and through the cache."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxtask._core.cache import cached_rows, entry
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.data.dataset import unclear_input
from jaxtask.data.inputs import input_keys, read_images, unreadable, without_text
from jaxtask.features.encoder import Encoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.features.text import Described

_PIECE = 1024
_SECONDS_WORTH_A_LINE = 0.5
_TO_CHECK = Framing(8)
_log = logging.getLogger(__name__)


def stream(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, errors: dict[int, str] | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (positions in ``rows``, features) in chunks. An unreadable row raises or enters ``errors``."""
    identity = encoder.identity
    for start in range(0, len(rows), _PIECE):
        piece, failed = rows[start : start + _PIECE], dict[int, str]()
        began = time.monotonic()
        if identity is None:
            places, features = _encode(encoder, dataset, piece, failed)
        else:
            places, features = _through_cache(encoder, identity, dataset, piece, failed)
        if len(rows) > _PIECE and time.monotonic() - began > _SECONDS_WORTH_A_LINE:
            _log.info("Embedded %d of %d rows", start + len(piece), len(rows))
        if errors is not None:
            errors |= failed
        elif failed:
            cause = f"{failed[min(failed)]} {unclear_input(dataset)}".rstrip()
            raise unreadable(None if isinstance(encoder, Precomputed) else dataset.images, cause)
        if len(places):
            yield start + places, features


def extract(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, errors: dict[int, str] | None = None
) -> np.ndarray:
    """The rows' features as float32 ``[rows, width]``. Unreadable rows are NaN if ``errors`` is given."""
    whole = None
    for places, features in stream(encoder, dataset, rows, errors):
        if whole is None:
            whole = np.full((len(rows), *features.shape[1:]), np.nan, np.float32)
        whole[places] = features
    if whole is None:
        cause = errors[min(errors)] if errors else "No rows were given."
        raise InputError(f"Nothing in {dataset.name} can be read. {cause}")
    return whole


def readable(encoder: Encoder | None, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Marks the rows that can be encoded, without encoding them. None means any image or text encoder."""
    if dataset.texts and not isinstance(encoder, Precomputed):
        return ~without_text(dataset, rows)
    errors: dict[int, str] = {}
    for start in range(0, len(rows), _PIECE):
        if isinstance(encoder, Precomputed):
            _encode(encoder, dataset, rows[start : start + _PIECE], errors)
        else:
            read_images(dataset, rows[start : start + _PIECE], _TO_CHECK, errors)
    return ~np.isin(rows, list(errors))


def text_notes(encoder: object, dataset: Dataset, rows: np.ndarray) -> list[Note]:
    """Notes on what an encoder, or a run's encoder, cannot read in these rows' texts."""
    own = getattr(encoder, "base", encoder)
    return own.notes(dataset.texts.take(rows)) if dataset.texts and isinstance(own, Described) else []


@dataclass(frozen=True, eq=False)
class Encoded:
    """Features by row, which a method on a frozen encoder takes in place of ``Images``."""

    encoder: Encoder
    dataset: Dataset
    readable: np.ndarray
    parts = None
    ndim = 2

    def __len__(self) -> int:
        return len(self.readable)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return extract(self.encoder, self.dataset, self.dataset.rows()[rows])

    @property
    def pixels(self) -> "Encoded":
        """The features themselves, under the name that ``Images`` uses."""
        return self


def _encode(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore"):
        features = np.asarray(encoder.encode(dataset, rows, errors), np.float32)
    origin = encoder.name if isinstance(encoder, Precomputed) else dataset.name
    for row in rows[~np.isfinite(features.reshape(len(rows), -1)).all(1)].tolist():
        errors.setdefault(row, f"The features of row {row} of {origin} hold NaN or infinity.")
    places = np.flatnonzero(~np.isin(rows, list(errors)))
    return places, features[places]


def _through_cache(
    encoder: Encoder, identity: str, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    keys = input_keys(dataset, rows)
    if getattr(encoder, "uses_parts", False) and dataset.parts is not None:
        keys = [key + digest(parts) for key, parts in zip(keys, dataset.parts[rows], strict=True)]

    def compute(missing: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        places, features = _encode(encoder, dataset, rows[missing], errors)
        if len(places):
            yield np.array(missing)[places], features

    found = cached_rows(entry("features", identity), keys, compute)
    places = np.flatnonzero([row is not None for row in found])
    return places, np.array([found[place] for place in places])
