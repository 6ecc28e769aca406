"""A run's rows as they were read and split. While its data's files are unchanged, it uses these."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.data import Attributes, Dataset, ImageFiles
from jaxtask.data.dataset import Sheet, Texts
from jaxtask.data.inputs import at_depth
from jaxtask.data.loading import DataSource, walk
from jaxtask.data.sources import SUFFIXES
from jaxtask.features import as_array
from jaxtask.runs.record import Record
from jaxtask.training.folder import REMEDY

FILE = "rows.npz"
_ARRAY = "__array__"


def source_digest(source: Dataset | DataSource) -> str | None:
    """A digest of the names of a source's files, and the contents of all but images; None without files."""
    if isinstance(source, Dataset) or not Path(source.path).expanduser().exists():
        return None
    total = hashlib.sha256()
    for given in (Path(name).expanduser() for name in (source.path, source.attributes) if name):
        files = [] if given.is_dir() else [given]
        for folder, names in () if files else walk(given):
            total.update(ascii((folder, names)).encode() if names else b"")
            files += [Path(given, *folder, n) for n in names if n[n.rfind(".") :].lower() not in SUFFIXES]
        for path in filter(Path.is_file, files):
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def rows_file(dataset: Dataset, source: Dataset | DataSource) -> bytes:
    """The data set as an .npz file. Image files are kept by their paths from the source, and no others."""
    fields, arrays = vars(dataset) | {"images": dataset.images is not None}, list[np.ndarray]()
    if isinstance(files := dataset.images, ImageFiles):
        root = files.root if isinstance(source, Dataset) else os.path.relpath(files.root, source.path)
        fields["images"] = str(root), files.relative_paths
    if texts := dataset.texts:
        fields["texts"] = texts, texts.columns, texts.files

    def set_aside(array: np.ndarray) -> dict[str, int]:
        arrays.append(array.astype(str) if array.dtype == object else array)
        return {_ARRAY: len(arrays) - 1}

    text = json.dumps(fields, default=set_aside)
    np.savez_compressed(content := io.BytesIO(), *arrays, fields=as_array(text))
    return content.getvalue()


def stored_rows(record: Record, folder: Path, data: Dataset | DataSource | None) -> Dataset | None:
    """The run's own rows, unless ``data`` may be other data, or is needed for images that are no files."""
    if (
        isinstance(data, Dataset)
        or not (folder / FILE).exists()
        or (data and not _is_unchanged(record, data))
    ):
        return None
    fields = _read(folder / FILE)
    if (images := fields.pop("images")) is True:
        images = data and data.load().images
        if images is None or len(images) != len(fields["labels"]):
            return None
    elif images:
        images = ImageFiles(os.path.normpath(Path(data.path if data else "", images[0])), images[1])
        if images.none_exists():
            return None
    for name in ("attributes", "continuous_attributes"):
        if own := fields[name]:
            fields[name] = Attributes(tuple(own[0]), own[1], tuple(map(tuple, own[2])))
    fields["tasks"], fields["label_names"] = tuple(fields["tasks"]), tuple(map(tuple, fields["label_names"]))
    fields["texts"] = fields["texts"] and Texts(*fields["texts"])
    fields["sheet"] = fields["sheet"] and Sheet(*fields["sheet"])
    return at_depth(Dataset(**fields, images=images or None), record.bits)


def _is_unchanged(record: Record, data: DataSource) -> bool:
    if not (record.source and record.source_digest):
        return False
    same_options = (record.source[2], record.reading) == (data.class_column, data.reading)
    return same_options and record.source_digest == source_digest(data)


def _read(path: Path) -> dict[str, Any]:
    try:
        with np.load(path) as stored:
            return json.loads(
                stored["fields"].tobytes(),
                object_hook=lambda own: stored[f"arr_{own[_ARRAY]}"] if _ARRAY in own else own,
            )
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged. Delete it, and the data is read again. {REMEDY}") from error
