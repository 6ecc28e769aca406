"""Recognises what a source is, and hands it to its reader."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError, listing, suggest
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._core.sampling import joined
from jaxtask.data._readers.class_table import is_att_splits, load_class_table, with_attributes
from jaxtask.data._readers.folder import TEXT_SUFFIXES, read_image_folder, read_text_folder, suffix_of
from jaxtask.data._readers.folder import walk as walk
from jaxtask.data._readers.hugging_face import read_metadata, read_shards
from jaxtask.data._readers.label_table import names_images, read_inputs, read_label_table
from jaxtask.data._readers.new_rows import NewRows as NewRows
from jaxtask.data._readers.new_rows import Typed as Typed
from jaxtask.data._readers.new_rows import as_items, input_suffixes, read_new, read_unlabelled
from jaxtask.data._readers.published import READERS
from jaxtask.data._readers.release import Release
from jaxtask.data._readers.tfds import is_prepared, read_tfds
from jaxtask.data._tables import TABLE_SUFFIXES, TableSource, read_table, table_name
from jaxtask.data._tables.cells import Table, name_key
from jaxtask.data.dataset import Dataset
from jaxtask.data.decoding import with_bits
from jaxtask.data.sources import SUFFIXES

_Read = tuple[Dataset, bool]  # The data, and whether it is from a table, whose reader applies the options.


def load(
    source: Any,
    *,
    attributes: TableSource | Dataset | None = None,
    class_column: str | None = None,
    reading: Reading = GUESSING,
    labelled: bool = True,
    tasks: str | Sequence[str] | None = None,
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
        labelled: Whether the source must have labels. If not, it may also be an image or a .txt file, a
            flat folder, a list of paths, a PIL image, an array of one image (H x W, or H x W x 1, 3 or 4) or
            of several, or a list of PIL images or arrays. A table may then lack images and texts too.
        tasks: Columns that are tasks even if they look like a subject's id.

    >>> data = load({"id": [7, 8, 9], "class": ["fox", "crow", "fox"], "flies": ["no", "Yes", None]})
    >>> data.tasks, data.labels.tolist()
    (('class', 'flies'), [[1, 0], [0, 1], [1, -1]])
    """
    if class_column and reading.columns:
        reading = replace(reading, columns=(*reading.columns, class_column))
    read = partial(_read, tasks=_names(tasks)) if labelled else _read_without_labels
    dataset, of_table = read(source, class_column, reading)
    if not of_table:
        dataset = _with_options(dataset, reading, used=attributes is not None)
    if class_column not in (None, dataset.class_task):
        dataset.task_index(str(class_column))
        # What was known of the former classes says nothing of these.
        dataset = replace(
            dataset, class_task=class_column, class_splits={}, attributes=None, continuous_attributes=None
        )
    if attributes is not None:
        if not isinstance(attributes, Dataset):
            shared = reading.of_cells() if of_table else replace(reading, columns=())
            attributes = load_class_table(attributes, reading=shared)
        dataset = with_attributes(dataset, attributes, reading)
    return replace(dataset, images=with_bits(dataset.images, reading.bits))


def load_unlabelled(source: Any, reading: Reading = GUESSING, text: Sequence[str] = ()) -> Dataset:
    """As ``load(labelled=False)``, but a table's text is first sought in the columns that a model expects."""
    if text and not reading.text:
        with suppress(InputError):
            return load(source, reading=replace(reading, text=tuple(text)), labelled=False)
    return load(source, reading=reading, labelled=False)


def load_labelled(source: Any, reading: Reading) -> Dataset:
    """As ``load``, but the options for a pool's layout do not apply to a sheet that was picked from it."""
    with suppress(InputError):
        if (dataset := load(source, reading=reading.of_cells())).sheet:
            return dataset
    return load(source, reading=reading)


def load_new(given: Any, reading: Reading, text: Sequence[str] | None) -> NewRows:
    """Lists the inputs that a model is to label: a row for each, in the order given.

    Args:
        given: A ``Dataset``, a table, or a path or several, each of a file, a folder or a table. A model of
            images also takes the images in memory that ``load`` does, and a model of text a list of strings.
            Those are paths only if all name existing files, so the command line wraps its own in ``Typed``.
            ``NewRows`` are returned as they are.
        reading: How to read a table.
        text: None for a model of images, or else the columns in which a model of text expects it, if any.

    >>> new = load_new({"id": ["007"], "text": ["my card is lost"]}, GUESSING, ["text"])
    >>> new.dataset.texts[0], new.table.to_dict("list")
    ('my card is lost', {'id': ['007']})
    """
    if isinstance(given, NewRows):
        return given
    if text is None and reading.text:
        raise InputError("This model labels images, not text. Leave out --text, or train on text.")
    new = read_new(given, reading, text)
    images = with_bits(new.dataset.images, reading.bits)
    return new._replace(dataset=replace(new.dataset, images=images), bits=reading.bits)


def from_examples(inputs: Any, labels: Any, **options: Any) -> Dataset:
    """A data set of inputs and their labels, which are paired by position.

    Args:
        inputs: Texts, paths of images, PIL images or arrays. Or features, as a matrix or a DataFrame, which
            the data set does not hold.
        labels: A label for each input, which makes the task "class"; or a dict or DataFrame of columns.
        options: ``class_column``, ``reading`` and ``tasks``, as for ``load``.

    >>> from_examples(["my card is lost", "can I get a loan"], ["card", "loan"]).class_names
    ('card', 'loan')
    """
    if any(isinstance(given, str | os.PathLike) for given in (inputs, labels)):
        raise InputError("Give the inputs and the labels as lists or arrays, or else a path without labels.")
    table = labels if isinstance(labels, pd.DataFrame | Mapping) else {"class": labels}
    dataset = replace(load(table, **options), images=None, texts=None)
    items = np.asarray(inputs) if getattr(inputs, "ndim", 0) == 2 else as_items(inputs)
    if len(items) != len(dataset.labels):
        raise InputError(
            f"There are {len(items):,} inputs and {len(dataset.labels):,} labels. Give a label for each "
            "input, with None where it is missing."
        )
    dataset = replace(dataset, numbers=_numbers(dataset, table))
    if np.ndim(items[0]) == 1:
        return dataset
    strings = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    reading = Reading(bits=options.get("reading", GUESSING).bits)
    new = load_new(items, reading, () if strings and not names_images(strings) else None)
    if len(new.names) != len(items):
        raise InputError("Each input must be one image or text, not a folder or a table.")
    data = new.dataset
    return replace(dataset, images=data.images, texts=data.texts, notes=dataset.notes + data.notes)


def _numbers(dataset: Dataset, table: Any) -> dict[str, dict[str, Any]]:
    """The number or truth value behind each label's name, so that predictions can be given in kind."""
    numbers, columns = {}, {str(name): np.asarray(own) for name, own in table.items()}
    for task, names, codes in zip(dataset.tasks, dataset.label_names, dataset.labels.T, strict=True):
        if task in columns and columns[task].dtype.kind in "biuf":
            firsts = zip(*np.unique(codes, return_index=True), strict=True)
            numbers[task] = {names[code]: columns[task][row].item() for code, row in firsts if code >= 0}
    return numbers


def _read(
    source: Any, class_column: str | None, reading: Reading, labelled: bool = True, tasks: Sequence[str] = ()
) -> _Read:
    if not isinstance(table := _recognise(source, reading), Table):
        return table, False
    try:
        dataset = read_label_table(table, class_column, reading, tasks)
    except InputError:
        if labelled:
            raise
        dataset = read_inputs(table, reading)
    idle = [f"{table.name} is a table, so it has no use for --class-depth."] if reading.class_depth else []
    return replace(dataset, notes=(*dataset.notes, *idle)), True


def _read_without_labels(source: Any, class_column: str | None, reading: Reading) -> _Read:
    """As ``_read``. What is neither a table nor a folder of classes is a list of images or texts."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is None:
        is_listed = not isinstance(source, Dataset | pd.DataFrame | Mapping)
    elif path.is_dir() or (suffix_of(path) in TEXT_SUFFIXES and not reading.text):
        with suppress(InputError):
            dataset, of_table = _read(source, class_column, reading, labelled=path.is_dir())
            if path.is_dir() or not _may_be_prose(dataset):
                return dataset, of_table
        is_listed = bool(input_suffixes([path]))
    else:
        is_listed = path.suffix.lower() in SUFFIXES
    if is_listed:
        return replace(read_unlabelled(source, reading), name=table_name(path) if path else "the data"), True
    return _read(source, class_column, reading, labelled=False)


def _may_be_prose(dataset: Dataset) -> bool:
    """Lines of prose can pass for a table, but not for one with images, classes or labels that repeat."""
    repeats = any(2 * len(names) <= len(dataset.labels) for names in dataset.label_names)
    return not (repeats or dataset.images or dataset.class_task or (dataset.texts and dataset.tasks))


def _with_options(dataset: Dataset, reading: Reading, *, used: bool) -> Dataset:
    """Applies ``group`` and ``columns`` to non-table data, and notes other options unless ``used``."""
    if reading.group:
        subjects = dataset.labels[:, dataset.task_index(reading.group)]
        dataset = replace(dataset, groups=joined(subjects, dataset.groups))
    if reading.columns:
        kept = dict.fromkeys(map(dataset.task_index, filter(None, (*reading.columns, dataset.class_task))))
        tasks, names = (tuple(each[i] for i in kept) for each in (dataset.tasks, dataset.label_names))
        dataset = replace(dataset, tasks=tasks, labels=dataset.labels[:, list(kept)], label_names=names)  # type: ignore[arg-type]
    reading = replace(reading, encoding=None) if dataset.texts else reading
    if not used and (idle := replace(reading, group=None, columns=(), class_depth=None, bits=None).flags()):
        note = f"{dataset.name} is not a table, so it has no use for {', '.join(idle)}."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return dataset


def _recognise(source: Any, reading: Reading) -> Dataset | Table:
    """The source as a data set, or as a table whose columns have no roles yet."""
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source)
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source).expanduser()).exists():
            raise _not_found(path)
        if path.is_dir():
            return _published(path) or read_metadata(path, reading) or _read_folder(path, reading)
        if is_att_splits(path):
            return load_class_table(path)
    return source if isinstance(source, Dataset) else read_table(source, reading)


def _read_folder(path: Path, reading: Reading) -> Dataset | Table:
    """A folder of images, or else of Parquet shards, or else of texts."""
    tables = [entry for entry in sorted(path.glob("[!.]*")) if TABLE_SUFFIXES & set(entry.suffixes)]
    tables = tables or sorted(path.glob("*/_classes.csv"))  # As Roboflow exports tags.
    remedy = f" To read a table, give its file: {listing(tables)}." if tables else ""
    try:
        dataset = read_image_folder(path, reading.class_depth)
    except InputError as error:
        if found := read_shards(path, reading) or read_text_folder(path, reading):
            return found
        raise InputError(f"{error}{remedy}") from None
    if len(dataset.class_names) == 1 and any(path.glob("*/*.parquet")):
        return read_shards(path, reading) or dataset
    if len(dataset.class_names) == 1 and tables:
        raise InputError(f"{path} has only one class folder.{remedy}")
    return dataset


def _published(path: Path) -> Dataset | None:
    for release, read in READERS.items():
        if release.is_in(path):
            return read(path)
    if is_prepared(path):
        return read_tfds(path)
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    inside = {entry: named for entry in entries if (named := _named(entry)) and named.is_in(entry)}
    if len(inside) > 1:
        raise InputError(f"{path} holds several data sets. Give one of {listing(inside)}.")
    for folder, release in inside.items():
        return READERS[release](folder)

    folders = {entry.name for entry in entries if entry.is_dir()}
    named = _named(path.resolve())
    if named and folders <= {named.image_folder} and not any(path.glob("*.parquet")):
        raise named.missing(f"{path} has no label files")
    return None


def _named(path: Path) -> Release | None:
    """The published data set that a folder of this name usually holds."""
    key = name_key(path.name.casefold())
    return next((r for r in READERS if key in [name_key(folder.casefold()) for folder in r.folders]), None)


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
    tasks: tuple[str, ...] = ()

    def load(self) -> Dataset:
        """Reads the data."""
        options = self._asdict()
        return load(options.pop("path"), **options)

    def absolute(self) -> "DataSource":
        """This source with absolute paths, so that it loads from any working directory."""
        path, attributes = (
            str(found.absolute()) if name and (found := Path(name).expanduser()).exists() else name
            for name in (self.path, self.attributes)
        )
        return self._replace(path=str(path), attributes=attributes)


Data: TypeAlias = Dataset | DataSource | str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]


def as_source(data: Data, *asked: str | Sequence[str] | None) -> Dataset | DataSource:
    """A path becomes a ``DataSource``, and a table in memory is read, with the tasks that were ``asked``."""
    tasks = _names(*asked)
    data = DataSource(os.fspath(data)) if isinstance(data, str | os.PathLike) else data
    if isinstance(data, DataSource):
        return data._replace(tasks=(*data.tasks, *tasks))
    return data if isinstance(data, Dataset) else load(data, tasks=tasks)


def _names(*asked: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(task for own in asked for task in ([own] if isinstance(own, str) else own or ()))


def as_dataset(data: Data, *asked: str | Sequence[str] | None) -> Dataset:
    """Reads the data, unless it is in memory."""
    source = as_source(data, *asked)
    return source if isinstance(source, Dataset) else source.load()


def portable(data: Data) -> Dataset | DataSource:
    """The data as a process in another working directory can find it."""
    source = as_source(data)
    return source if isinstance(source, Dataset) else source.absolute()
