"""The record beside a file from ``embed``: which encoder gave its features, and to which row each belongs."""

import logging
import os
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from jaxtask._core.digests import digest, digest_bytes
from jaxtask._core.errors import InputError
from jaxtask._core.files import read_record
from jaxtask.data import Dataset, ImageFiles
from jaxtask.data.inputs import at_depth, input_keys

SUFFIX, KEY_COLUMN = ".rows.json", "pool_key"
REMEDY = "Run jaxtask embed on this data. Or, to match rows by their position, delete {}" + SUFFIX + "."
_CHANGED_BY_SHEETS = re.compile(r"^'|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\\(x..|u....|[tnr])")
_warn_once = cache(logging.getLogger(__name__).warning)


@dataclass(frozen=True, eq=False)
class Origins:
    """The ``digest`` of the features, the ``origin`` of their encoder, and what tells their rows apart.

    ``ids`` has the table's columns of ids and the rows' keys, and ``text`` the columns of any texts.
    While the images keep their ``fingerprint``, none has to be read.
    """

    digest: str
    origin: str | None
    ids: dict[str, list[str]]
    paths: list[list[str]]
    label_orders: list[tuple[str, str]]
    text: tuple[str, ...] | None
    fingerprint: str | None
    format_version: int = 1

    @classmethod
    def of(cls, dataset: Dataset, values: np.ndarray, origin: str | None) -> "Origins":
        """The record of the data set's features."""
        ids = {name: own.tolist() for name, own in dataset.ids.items()}
        ids |= {KEY_COLUMN: keys} if (keys := row_keys(dataset)) else {}
        text, images = dataset.texts and dataset.texts.columns, dataset.images
        fingerprint = images.fingerprint() if images else None
        return cls(_sampled(values), origin, ids, _paths(dataset), _label_orders(dataset), text, fingerprint)

    @lru_cache(maxsize=2)  # noqa: B019
    def places(self, dataset: Dataset, count: int, name: str) -> np.ndarray | None:
        """Each row's index among the ``count`` in the file ``name``, or -1; None if only its position tells.

        A row is known by its text or image, or by its path if the image is absent, or else by an id.
        """
        if dataset.images and dataset.images.fingerprint() == self.fingerprint:
            return dataset.rows()
        if keys := row_keys(dataset):
            places = _find(keys, self.ids.get(KEY_COLUMN, []))
            for own, known in zip(_paths(dataset), self.paths, strict=False) if "" in keys else ():
                places = np.where((places < 0) & (np.array(keys) == ""), _find(own, known), places)
            same_source = self.text == (dataset.texts and dataset.texts.columns)
            if same_source or dataset.sheet or np.mean(places >= 0) > 0.5:
                return places
        whole, shared = len(dataset.labels) == count, [key for key in dataset.ids if key in self.ids]
        shared = [key for key in shared if key == KEY_COLUMN or not dataset.sheet]  # Its 'row' is no id.
        key = min(shared, key=lambda key: _is_counter(dataset.ids[key]), default=None)
        usable = key and (whole or not _is_counter(dataset.ids[key]))  # Counters get renumbered.
        found = _find(dataset.ids[key].tolist(), self.ids[key]) if key and usable else None
        if whole and (found is None or found.min() >= 0):
            now = _label_orders(dataset if found is None else dataset.subset(np.argsort(found)))
            if dict(now).keys() & dict(self.label_orders) and not {*now} & {*self.label_orders}:
                raise InputError(
                    f"{dataset.name} has the labels of the rows of {name} in another order. To have its "
                    f"rows recognised, name their texts or images (--text, --images). {REMEDY.format(name)}"
                )
        return found


def read_origins(path: Path, values: np.ndarray) -> Origins | None:
    """The record beside a file of features, unless the file has been written over since."""
    if not (beside := Path(f"{path}{SUFFIX}")).is_file():
        return None
    record = read_record(beside, Origins, newest=1, remedy=REMEDY.format(path))
    if record.digest == _sampled(values):
        return record
    _warn_once("%s has changed since jaxtask embed wrote it, so its rows are matched by position.", path)
    return None


def _sampled(values: np.ndarray) -> str:
    """The shape, and a digest of a few thousand rows, since a large file is read only as needed."""
    return f"{values.shape} {digest(values[:: len(values) // 4096 + 1])}"


def row_keys(dataset: Dataset) -> list[str]:
    """A key for each row's text or image that survives a spreadsheet; "" for an image that is absent."""
    if dataset.texts:
        texts = (" ".join(_CHANGED_BY_SHEETS.sub(" ", text).split()) for text in dataset.texts)
        return ["k" + digest_bytes(text.encode()) for text in texts]
    keys = input_keys(at_depth(dataset, 16), dataset.rows()) if dataset.images else []
    return [key and "k" + key for key in keys]


def _find(wanted: list[str], known: list[str]) -> np.ndarray:
    """The index of each key among the known ones, or -1. Equal keys keep their places if none has moved."""
    index = {key: place for place, key in enumerate(known) if key}
    places = np.array([index.get(key, -1) for key in wanted])
    return np.where(places < 0, -1, np.arange(len(known))) if wanted == known else places


def _paths(dataset: Dataset) -> list[list[str]]:
    """The image files' full paths, and their paths as the data gives them."""
    if not isinstance(files := dataset.images, ImageFiles):
        return []
    return [[os.path.normpath(files.name(row)) for row in range(len(files))], [*files.relative_paths]]


def _label_orders(dataset: Dataset) -> list[tuple[str, str]]:
    """For each task, a digest of its labels with their counts, and one of their order."""
    tasks = zip(dataset.label_names, dataset.labels.T.astype("<i4"), strict=True)
    return [(digest_bytes(ascii(names).encode()) + digest(np.sort(own)), digest(own)) for names, own in tasks]


def _is_counter(ids: np.ndarray) -> bool:
    return any(np.array_equal(ids, (np.arange(len(ids)) + start).astype(str)) for start in (0, 1))
