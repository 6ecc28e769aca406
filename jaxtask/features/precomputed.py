"""Features that exist already, in an array or a file, and how they are matched to the rows of the data."""

import logging
import os
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxtask._core.digests import digest, digest_bytes
from jaxtask._core.errors import InputError, MissingError, counted, listing
from jaxtask._core.files import read_record
from jaxtask.data import Dataset, ImageFiles
from jaxtask.data.dataset import EmptyRows
from jaxtask.data.inputs import at_depth, input_columns, input_keys
from jaxtask.features import StoredEncoder, digest_of

SUFFIX, KEY_COLUMN = ".rows.json", "pool_key"
REMEDY = "Run jaxtask embed on this data. Or, to match rows by their position, delete {}" + SUFFIX + "."
_CHANGED_BY_SHEETS = re.compile(r"^'|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\\(x..|u....|[tnr])")
_warn_once = cache(logging.getLogger(__name__).warning)
ARRAY = "<array>"
_LAYOUT = "Give an array with a row per example; in an .npz, as 'features', with optional 'probabilities'."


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
        columns = [*map(str, getattr(features, "columns", ()))]
        return cls({"name": name, "origin": origin, "columns": columns}, arrays)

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
        """Refuses features that are known to come from another encoder, or to be in another order."""
        own, given = (each.settings.get("columns", []) for each in (self, other))
        if own != given and sorted(own) == sorted(given):
            raise InputError(f"These features have their columns in another order. Give {listing(own)}.")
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
