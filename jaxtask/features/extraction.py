"""Extracts an encoder's features for many rows, in chunks and through the cache."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np

from jaxtask._core.cache import cached_rows, entry
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask.data import Dataset
from jaxtask.data.dataset import unclear_input
from jaxtask.data.inputs import read_images, unreadable, without_text
from jaxtask.features import Encoder
from jaxtask.features.precomputed import Precomputed

_CHUNK = 1024
_ACCELERATOR_FACTOR = 8
_SECONDS_WORTH_A_LINE = 0.5
_TO_CHECK = Framing(8)
_log = logging.getLogger(__name__)


def stream(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, errors: dict[int, str] | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (positions in ``rows``, features) in chunks. An unreadable row raises or enters ``errors``."""
    identity = encoder.identity if len(rows) > 1 else None  # One row is served without waiting for the disk.
    size = _CHUNK * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_FACTOR)
    for start in range(0, len(rows), size):
        chunk, failed, began = rows[start : start + size], dict[int, str](), time.monotonic()
        if identity is None:
            places, features = _encode(encoder, dataset, chunk, failed)
        else:
            places, features = _through_cache(encoder, identity, dataset, chunk, failed)
        if len(rows) > size and time.monotonic() - began > _SECONDS_WORTH_A_LINE:
            _log.info("Embedded %d of %d rows", start + len(chunk), len(rows))
        if errors is not None:
            errors |= failed
        elif failed:
            cause = f"{failed[min(failed)]} {unclear_input(dataset)}".rstrip()
            raise unreadable(dataset.images if encoder.reads_inputs else None, cause)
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
    """Marks the rows that can be encoded, without running a network. None means any that reads inputs."""
    if encoder and not encoder.reads_inputs:
        return np.asarray(np.isfinite(encoder.encode(dataset, rows, {}).astype(np.float32)).all(1))
    if dataset.texts:
        return ~without_text(dataset, rows)
    errors: dict[int, str] = {}
    for start in range(0, len(rows), _CHUNK):
        read_images(dataset, rows[start : start + _CHUNK], _TO_CHECK, errors)
    return ~np.isin(rows, list(errors))


@dataclass(frozen=True, eq=False)
class Encoded:
    """Features by row, which a few-shot method on a frozen encoder takes in place of ``Images``."""

    encoder: Encoder
    dataset: Dataset
    readable: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return extract(self.encoder, self.dataset, self.dataset.rows()[rows])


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
    def compute(missing: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        places, features = _encode(encoder, dataset, rows[missing], errors)
        if len(places):
            yield np.array(missing)[places], features

    found = cached_rows(entry("features", identity), encoder.cache_keys(dataset, rows), compute)
    places = np.flatnonzero([row is not None for row in found])
    return places, np.array([found[place] for place in places])
