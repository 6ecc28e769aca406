"""Recognises what a source is, and hands it to its reader."""

import os
from dataclasses import replace
from pathlib import Path

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.wording import listing, suggest
from jaxtask.data._readers.awa2 import AWA2, read_awa2
from jaxtask.data._readers.celeba import CELEBA, read_celeba
from jaxtask.data._readers.class_table import load_class_table
from jaxtask.data._readers.cub import CUB, read_cub
from jaxtask.data._readers.folder import read_image_folder
from jaxtask.data._readers.join import with_attributes
from jaxtask.data._readers.label_table import read_label_table
from jaxtask.data._readers.mini_imagenet import MINI_IMAGENET, read_mini_imagenet
from jaxtask.data._readers.release import Release
from jaxtask.data._readers.sun import SUN, read_sun
from jaxtask.data._readers.tfds import is_prepared, read_tfds
from jaxtask.data._tables.cells import name_key
from jaxtask.data._tables.formats import TableSource
from jaxtask.data.dataset import Dataset

_READERS = {
    AWA2: read_awa2,
    CELEBA: read_celeba,
    CUB: read_cub,
    MINI_IMAGENET: read_mini_imagenet,
    SUN: read_sun,
}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz"}


def load(
    source: TableSource | Dataset,
    *,
    attributes: TableSource | Dataset | None = None,
    class_column: str | None = None,
) -> Dataset:
    """Reads a data set. No image is opened, and ``notes`` says what was left out or assumed.

    Args:
        source: A label table (a file, a DataFrame or a dict of columns), a folder of images, the folder
            of AwA2, CelebA, CUB, miniImageNet or SUN, a prepared TFDS folder, or ``"tfds:NAME"``.
        attributes: A class table, joined by class name. It replaces the source's own attributes.
        class_column: The task whose labels are the classes. In a table it is otherwise the column named
            class, species, identity or label.

    >>> data = load({"id": [7, 8, 9], "class": ["fox", "crow", "fox"], "flies": ["no", "Yes", None]})
    >>> data.tasks, data.labels.tolist()
    (('class', 'flies'), [[1, 0], [0, 1], [1, -1]])
    """
    dataset = source if isinstance(source, Dataset) else _read(source, class_column)
    if class_column not in (None, dataset.class_task):
        dataset.task_index(str(class_column))
        # What was known of the former classes says nothing of these.
        dataset = replace(
            dataset, class_task=class_column, class_splits={}, attributes=None, continuous_attributes=None
        )
    if attributes is None:
        return dataset
    return with_attributes(
        dataset, attributes if isinstance(attributes, Dataset) else load_class_table(attributes)
    )


def _read(source: TableSource, class_column: str | None) -> Dataset:
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"))
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise _not_found(path)
        if path.is_dir():
            return _read_folder(path)
    return read_label_table(source, class_column)


def _read_folder(path: Path) -> Dataset:
    for release, read in _READERS.items():
        if release.is_in(path):
            return read(path)
    if is_prepared(path):
        return read_tfds(str(path))
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    inside = {entry: named for entry in entries if (named := _named(entry)) and named.is_in(entry)}
    if len(inside) > 1:
        raise InputError(f"{path} holds several data sets. Give one of {listing(inside)}.")
    for folder, release in inside.items():
        return _READERS[release](folder)

    folders = {entry.name for entry in entries if entry.is_dir()}
    named = _named(path.resolve())
    if named and folders <= {named.image_folder}:
        raise named.missing(f"{path} has no label files")
    tables = [entry for entry in entries if _TABLE_SUFFIXES & set(entry.suffixes)]
    try:
        dataset = read_image_folder(path)
    except InputError as error:
        raise InputError(
            f"{error} To read a table, give its file: {listing(tables)}." if tables else error
        ) from None
    if tables and len(dataset.class_names) == 1:
        raise InputError(
            f"{path} has only one class folder. To read a table, give its file: {listing(tables)}."
        )
    return dataset


def _named(path: Path) -> Release | None:
    """The published data set that a folder of this name usually holds."""
    key = name_key(path.name.casefold())
    return next((r for r in _READERS if key in [name_key(folder.casefold()) for folder in r.folders]), None)


def _not_found(path: Path) -> MissingError:
    if release := _named(path):
        return release.missing(f"{path} does not exist")
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, beside)
    remedy = hint if hint.startswith("Did") else "Give a table, a data set's folder or tfds:NAME."
    return MissingError(f"{path} does not exist. {remedy}")
