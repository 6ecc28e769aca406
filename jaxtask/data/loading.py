"""Recognises what a source is, and hands it to its reader."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from jaxtask._core.errors import InputError, MissingError, listing, suggest
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers.attribute_sets import AWA2, CUB, SUN, read_awa2, read_cub, read_sun
from jaxtask.data._readers.celeba import CELEBA, read_celeba
from jaxtask.data._readers.class_table import is_att_splits, load_class_table, with_attributes
from jaxtask.data._readers.folder import read_image_folder, read_text_folder
from jaxtask.data._readers.hugging_face import read_shards, read_with_metadata
from jaxtask.data._readers.label_table import read_label_table
from jaxtask.data._readers.mini_imagenet import MINI_IMAGENET, read_mini_imagenet
from jaxtask.data._readers.release import Release
from jaxtask.data._readers.tfds import is_prepared, read_tfds
from jaxtask.data._tables.cells import name_key
from jaxtask.data._tables.formats import TableSource
from jaxtask.data.dataset import Dataset
from jaxtask.data.decoding import with_bits
from jaxtask.data.groups import joined

_READERS = {
    AWA2: read_awa2,
    CELEBA: read_celeba,
    CUB: read_cub,
    MINI_IMAGENET: read_mini_imagenet,
    SUN: read_sun,
}
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".json", ".jsonl", ".mat"}


def load(
    source: TableSource | Dataset,
    *,
    attributes: TableSource | Dataset | None = None,
    class_column: str | None = None,
    reading: Reading = GUESSING,
) -> Dataset:
    """Reads a data set. No image is opened, and ``notes`` says what was left out or assumed.

    Args:
        source: A label table (a file, a DataFrame or a dict of columns), a folder of images, texts or
            Parquet shards, the folder of AwA2, CelebA, CUB, miniImageNet or SUN, a prepared TFDS folder, or
            ``"tfds:NAME"``.
        attributes: A class table, joined by class name. It replaces the source's own attributes.
        class_column: The task whose labels are the classes. In a table it is otherwise the column named
            class, species, identity or label.
        reading: Options that override what is otherwise guessed in reading a table.

    >>> data = load({"id": [7, 8, 9], "class": ["fox", "crow", "fox"], "flies": ["no", "Yes", None]})
    >>> data.tasks, data.labels.tolist()
    (('class', 'flies'), [[1, 0], [0, 1], [1, -1]])
    """
    dataset, of_table = (
        (source, False) if isinstance(source, Dataset) else _read(source, class_column, reading)
    )
    if not of_table:
        dataset = _with_options(dataset, reading, used=attributes is not None)
    if class_column not in (None, dataset.class_task):
        dataset.task_index(str(class_column))
        # What was known of the former classes says nothing of these.
        dataset = replace(
            dataset, class_task=class_column, class_splits={}, attributes=None, continuous_attributes=None
        )
    if attributes is not None:
        shared = reading.of_cells() if of_table else replace(reading, columns=())
        table = (
            attributes if isinstance(attributes, Dataset) else load_class_table(attributes, reading=shared)
        )
        dataset = with_attributes(dataset, table, reading)
    if reading.class_depth and of_table:
        dataset = replace(
            dataset, notes=(*dataset.notes, f"{dataset.name} is a table, so it has no use for --class-depth.")
        )
    dataset = replace(dataset, images=with_bits(dataset.images, _stated_bits(reading)))
    if isinstance(source, Dataset):
        return dataset
    return replace(
        dataset,
    )


def _stated_bits(reading: Reading) -> int | None:
    return reading.bits


def _read(source: TableSource, class_column: str | None, reading: Reading) -> tuple[Dataset, bool]:
    """The data set, and whether it is from a table, whose reader applies the options."""
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source), False
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise _not_found(path)
        if path.is_dir():
            return _read_folder(path, class_column, reading)
        if is_att_splits(path):
            return load_class_table(path), False
    return read_label_table(source, class_column, reading), True


def _with_options(dataset: Dataset, reading: Reading, *, used: bool) -> Dataset:
    """Applies ``group`` and ``columns`` to non-table data, and notes other options unless ``used``."""
    if reading.group:
        dataset = replace(
            dataset, groups=joined(dataset.labels[:, dataset.task_index(reading.group)], dataset.groups)
        )
    if reading.columns:
        kept = dict.fromkeys(map(dataset.task_index, filter(None, (*reading.columns, dataset.class_task))))
        tasks, names = (tuple(each[i] for i in kept) for each in (dataset.tasks, dataset.label_names))
        dataset = replace(dataset, tasks=tasks, labels=dataset.labels[:, list(kept)], label_names=names)  # type: ignore[arg-type]
    reading = replace(reading, encoding=None) if dataset.texts else reading
    if not used and (idle := replace(reading, group=None, columns=(), class_depth=None, bits=None).flags()):
        note = f"{dataset.name} is not a table, so it has no use for {', '.join(idle)}."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return dataset


def _read_folder(path: Path, class_column: str | None, reading: Reading) -> tuple[Dataset, bool]:
    if published := _published(path):
        return published, False
    if listed := read_with_metadata(path, class_column, reading):
        return listed, True
    tables = [entry for entry in sorted(path.glob("[!.]*")) if _TABLE_SUFFIXES & set(entry.suffixes)]
    tables = tables or sorted(path.glob("*/_classes.csv"))  # As Roboflow exports tags.
    try:
        dataset = read_image_folder(path, reading.class_depth)
    except InputError as error:
        if shards := read_shards(path, class_column, reading):
            return shards, True
        if written := read_text_folder(path, reading):
            return written, False
        raise InputError(
            f"{error} To read a table, give its file: {listing(tables)}." if tables else error
        ) from None
    if len(dataset.class_names) == 1 and any(path.glob("*/*.parquet")):
        return read_shards(path, class_column, reading) or dataset, True
    if tables and len(dataset.class_names) == 1:
        raise InputError(
            f"{path} has only one class folder. To read a table, give its file: {listing(tables)}."
        )
    return dataset, False


def _published(path: Path) -> Dataset | None:
    for release, read in _READERS.items():
        if release.is_in(path):
            return read(path)
    if is_prepared(path):
        return read_tfds(path)
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    inside = {entry: named for entry in entries if (named := _named(entry)) and named.is_in(entry)}
    if len(inside) > 1:
        raise InputError(f"{path} holds several data sets. Give one of {listing(inside)}.")
    for folder, release in inside.items():
        return _READERS[release](folder)

    folders = {entry.name for entry in entries if entry.is_dir()}
    named = _named(path.resolve())
    if named and folders <= {named.image_folder} and not any(path.glob("*.parquet")):
        raise named.missing(f"{path} has no label files")
    return None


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


class DataSource(NamedTuple):
    """The arguments of ``jaxtask.data.load``, which a run keeps so that it can find its data again."""

    path: str
    attributes: str | None = None
    class_column: str | None = None
    reading: Reading = GUESSING

    def load(self) -> Dataset:
        """Reads the data."""
        return load(
            self.path, attributes=self.attributes, class_column=self.class_column, reading=self.reading
        )

    def absolute(self) -> "DataSource":
        """This source with absolute paths, so that it loads from any working directory."""
        path, attributes = (
            str(Path(name).absolute()) if name and Path(name).exists() else name
            for name in (self.path, self.attributes)
        )
        return self._replace(path=str(path), attributes=attributes)


Data = Dataset | DataSource | str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]


def as_source(data: Data) -> Dataset | DataSource:
    """A path becomes a ``DataSource``, and a table in memory is read."""
    if isinstance(data, str | os.PathLike):
        return DataSource(os.fspath(data))
    return data if isinstance(data, DataSource | Dataset) else load(data)


def as_dataset(data: Data) -> Dataset:
    """Reads the data, unless it is in memory."""
    source = as_source(data)
    return source if isinstance(source, Dataset) else source.load()


def portable(data: Data) -> Dataset | DataSource:
    """The data as a process in another working directory can find it."""
    source = as_source(data)
    return source if isinstance(source, Dataset) else source.absolute()
