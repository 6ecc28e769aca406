"""Images or texts that have no labels."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError, listing
from jaxtask._core.notes import Note
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers import inputs as prose
from jaxtask.data._readers.folder import files_in
from jaxtask.data._readers.inputs import image_files, path_column
from jaxtask.data._tables.cells import Column, Notes, Table, is_answer, name_key
from jaxtask.data._tables.formats import is_parquet, read_table, table_name
from jaxtask.data._tables.labels import as_labels, without_gaps
from jaxtask.data._tables.roles import CLASS_NAMES
from jaxtask.data.dataset import NO_YES, Dataset, ImageSource, Texts, require_images, require_texts
from jaxtask.data.decoding import with_bits
from jaxtask.data.loading import load
from jaxtask.data.sources import SUFFIXES, ImageArrays, ImageFiles, ParquetImages


class Listed(NamedTuple):
    """Inputs to label: each row's name and its image or text, with notes and the ``table`` of other columns.

    Inputs from a ``Dataset`` have ``labels`` instead of a ``table``. ``bits`` is any stated bit depth.
    """

    names: list[str]
    source: ImageSource | None
    notes: list[str]
    table: pd.DataFrame | None = None
    texts: Texts | None = None
    labels: pd.DataFrame | None = None
    bits: int | None = None

    def as_dataset(self) -> Dataset:
        """These inputs as a ``Dataset`` with no tasks."""
        labels = np.empty((len(self.names), 0), np.int8)
        return Dataset("the new data", (), labels, (), images=self.source, texts=self.texts)


Place = str | os.PathLike[str]
Unlabelled: TypeAlias = Place | Iterable[Place] | pd.DataFrame | pd.Series | np.ndarray | Dataset | Listed


def other_columns(source: Path | pd.DataFrame, table: Table, shown: Sequence[Column]) -> pd.DataFrame:
    """The table without the columns that the result shows anyway."""
    rows = len(table.columns[0].codes)
    if isinstance(source, pd.DataFrame) and len(source) == rows:
        return source.drop(columns=[c.name for c in shown], errors="ignore").reset_index(drop=True)
    return as_frame([column for column in table.columns if column not in shown], rows)


def as_frame(columns: list[Column], rows: int) -> pd.DataFrame:
    """The columns as a DataFrame of text, so that an id keeps its leading zeros."""
    return pd.DataFrame(
        {each.name: [cell or None for cell in each.as_written()] for each in columns}, range(rows)
    )


def given_labels(listed: Listed, task: str, classes: Sequence[str], alone: bool) -> tuple[np.ndarray, str]:
    """The labels that came with new rows (None where missing), and a phrase for where they were found.

    They are sought in the column named after the task; if it is the only task (``alone``), in a column such
    as "label" or one that mostly holds its classes; then in the files' folders. They are spelled as
    ``classes``.
    """
    table = listed.table if listed.labels is None else listed.labels
    names = {} if table is None else {name_key(str(name)): name for name in table.columns}
    is_class = name_key(task) in CLASS_NAMES or (alone and tuple(classes) != NO_YES)
    keys = [name_key(task), *(CLASS_NAMES if is_class else ())]
    found = [names[key] for key in keys if key in names]
    if table is not None and is_class and alone and not any(map(is_answer, classes)):
        found += [name for name, own in table.items() if 2 * own.isin(classes).sum() > own.count()]
    if table is not None and found:
        return _spelled_as(table[found[0]], classes), f"the column {found[0]!r}"
    if files := listed.texts.files if listed.texts else listed.source and listed.names:
        depths = sorted({name.count("/") + 1 for name in classes}, reverse=True)
        paths = [["/".join(Path(file).parent.parts[-depth:]) for depth in depths] for file in files]
        known = set(classes)
        folders = _spelled_as([next((p for p in own if p in known), own[-1]) for own in paths], classes)
        if 2 * sum(folder in known for folder in folders) > len(folders):
            return folders, "their folders"
    return np.full(len(listed.names), None), ""


def _spelled_as(cells: Sequence[object], classes: Sequence[str]) -> np.ndarray:
    """The cells in the spelling of ``classes``, so that "Roe deer" is "roe-deer", and 1 is "yes"."""
    codes, values = pd.factorize(np.array([*classes, *cells], object))
    given, notes = Column.of("", codes, values).tidied(False, Notes()), Notes()
    read = as_labels(without_gaps(given, GUESSING, notes), notes)
    of_read = {code: name for code, name in zip(read.codes.tolist(), classes, strict=False) if code >= 0}
    exact = dict(zip(given.codes.tolist(), classes, strict=False))
    labels = [
        exact.get(own) or of_read.get(code) or cell or None
        for own, code, cell in zip(given.codes.tolist(), read.codes.tolist(), read.cells(), strict=True)
    ]
    return np.array(labels[len(classes) :], object)


_TABLES = {".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".jsonl"}


def list_images(images: Any, reading: Reading = GUESSING) -> Listed:
    """Lists images without opening them. Each is named by its path as given, or by its cell in a table."""
    if isinstance(images, Dataset | np.ndarray):
        source = require_images(images) if isinstance(images, Dataset) else ImageArrays(images)
        return Listed([source.name(row) for row in range(len(source))], source, [])
    found: list[tuple[str, str]] = []
    others: list[str] = []
    notes: list[str] = []
    tables: list[pd.DataFrame] = []
    if isinstance(images, pd.DataFrame):
        found, table = _in_table(images, reading, notes)
        tables.append(table)
    else:
        places = [images] if isinstance(images, str | os.PathLike) else list(images)
        for place in (os.fspath(each) for each in places):
            path = Path(place).expanduser()
            if path.is_dir():
                inside = files_in(path)
                found += [(str(file),) * 2 for file in inside if file.suffix.lower() in SUFFIXES]
                others += [file.name for file in inside if file.suffix.lower() not in SUFFIXES]
            elif not path.exists() and (len(places) == 1 or path.suffix.lower() not in SUFFIXES):
                raise MissingError(f"{place} does not exist. Give images, their folder, or a table of paths.")
            elif (
                _TABLES & {suffix.lower() for suffix in path.suffixes} and path.suffix.lower() not in SUFFIXES
            ):
                if len(places) == 1 and is_parquet(path) and (read := read_table(path, reading)).embedded:
                    source = ParquetImages([path], read.embedded)
                    names = [source.name(row) for row in range(len(source))]
                    return Listed(names, source, [], as_frame(read.columns, len(names)))
                more, table = _in_table(path, reading, notes)
                tables.append(table.set_axis(table.index + len(found)))
                found += more
            else:
                found.append((place, str(path)))
    if others:
        notes.append(f"Passed over files that are not named as images: {listing(others, 3)}.")
    if not found:
        raise InputError(" ".join(["There are no images to label. Give files such as .jpg or .png.", *notes]))
    joined = pd.concat(tables).reindex(range(len(found))) if tables else None
    return Listed(
        [name for name, _ in found],
        ImageFiles(".", (file for _, file in found)),
        notes,
        joined,
    )


def _in_table(
    source: Path | pd.DataFrame, reading: Reading, notes: list[str]
) -> tuple[list[tuple[str, str]], pd.DataFrame]:
    table = read_table(source, reading)
    column = path_column(table, reading.images)
    notes += table.notes
    if column is None:
        raise InputError(
            f"{table.origin} has no column of image paths, such as photos/1.jpg; see --images. "
            f"Its columns are {listing(each.name for each in table.columns)}."
        )
    files = image_files(column, source.parent if isinstance(source, Path) else Path(), table_name(source))
    found = [(cell, files.name(row)) for row, cell in enumerate(column.cells())]
    return found, other_columns(source, table, [column])


@dataclass(frozen=True)
class Typed:
    """A path, exactly as the user typed it. The wrapper tells it from a text, which is a plain string."""

    path: str

    def __fspath__(self) -> str:
        return self.path


def list_texts(given: Any, reading: Reading, expected: Sequence[str]) -> Listed:
    """Lists texts to label. A lone string is a path; a table should have the ``expected`` columns."""
    if isinstance(given, Dataset):
        return _listed([require_texts(given)], [], [])
    if isinstance(given, pd.DataFrame):
        return _texts_in_table(given, reading, expected)
    items: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not items:
        raise InputError("There are no texts to label.")
    if isinstance(given, str) or all(isinstance(item, os.PathLike) or _is_file(item) for item in items):
        return _texts_in_files([os.fspath(item) for item in items], reading, expected)
    return _listed([Texts(items)], [], [])


def _is_file(item: object) -> bool:
    return isinstance(item, str) and bool(re.search(r"\.\w+$", item)) and os.path.isfile(item)  # noqa: PTH113


def _listed(parts: Sequence[Texts], notes: list[str], tables: list[pd.DataFrame]) -> Listed:
    texts = Texts([text for part in parts for text in part], files=[f for part in parts for f in part.files])
    table = pd.concat(tables, ignore_index=True) if tables else None
    return Listed([text[:40] for text in texts], None, notes, table, texts)


def _texts_in_files(places: list[str], reading: Reading, expected: Sequence[str]) -> Listed:
    """Lists the texts in tables, or else in .txt files and their folders."""
    files, tables, others = list[str](), list[Listed](), list[str]()
    for place in places:
        if not os.path.exists(path := Path(place).expanduser()):  # noqa: PTH110
            raise MissingError(
                f"{place:.200} does not exist. Give a table of texts, .txt files or their folder; in Python, "
                "also a list of strings."
            )
        inside = files_in(path) if path.is_dir() else [path]
        if path.is_dir() or (path.suffix.lower() in prose.TEXT_SUFFIXES and not reading.text):
            files += [str(file) for file in inside if file.suffix.lower() in prose.TEXT_SUFFIXES]
            others += [file.name for file in inside if file.suffix.lower() not in prose.TEXT_SUFFIXES]
        elif path.suffix.lower() in SUFFIXES:
            raise InputError(f"This model labels text, and {place} is an image.")
        else:
            tables.append(_texts_in_table(path, reading, expected))
    notes = [f"Passed over files that are not .txt: {listing(others, 3)}."] if others else []
    if bool(files) == bool(tables):
        raise InputError(" ".join(["This model labels text. Give either tables or .txt files.", *notes]))
    if tables:
        notes += [note for table in tables for note in table.notes]
        return _listed(
            [table.texts or Texts([]) for table in tables], notes, [table.table for table in tables]
        )
    texts, more = prose.read_texts(files, reading.encoding)
    if len(files) == 1 and "\n" in texts[0]:
        more.append(
            f"{files[0]} is read as one text. For a text on each line, save it as .csv, headed 'text'."
        )
    return _listed([texts], [*notes, *more], [])


def _texts_in_table(source: Path | pd.DataFrame, reading: Reading, expected: Sequence[str]) -> Listed:
    """Lists a table's texts: from --text, or else the ``expected`` columns, or else the only likely one."""
    table = read_table(source, replace(reading, text=reading.text or tuple(expected)))
    names, notes = [column.name for column in table.columns], list(table.notes)
    if reading.text or (expected and set(expected) <= set(names)):
        chosen = [table.column(name) for name in reading.text or expected]
    else:
        chosen = table.columns if len(names) == 1 else prose.likely_text(table.columns)
        known = f" The model learned from {listing(expected)}." if expected else ""
        if len(chosen) != 1 or len(expected) > 1:
            raise InputError(
                f"Name the text of {table.origin} with --text. Its columns are {listing(names)}.{known} "
                "Or rename the column. If each line is a message, add a first line that says text."
            )
        read = f"Column {chosen[0].name!r} is read as the text; see --text.{known}"
        notes.append(Note(read, "warning" if expected and len(names) > 1 else "info"))
    texts, shown = prose.joined_texts(chosen), chosen if len(chosen) == 1 else []
    return _listed([texts], notes, [other_columns(source, table, shown)])


__all__ = [
    "Listed",
    "Typed",
    "Unlabelled",
    "given_labels",
    "list_inputs",
    "load_labelled",
    "load_or_list",
    "load_pool",
]


def load_or_list(source: str | pd.DataFrame, reading: Reading, expected: Sequence[str] = ()) -> Dataset:
    """Reads data as ``load`` does, but needs no labels. Text is first sought in the ``expected`` columns."""
    if expected and not reading.text:
        with suppress(InputError):
            return load_or_list(source, replace(reading, text=tuple(expected)))
    try:
        return load(source, reading=reading)
    except InputError:
        for text in [()] if reading.text else [None, ()]:
            with suppress(InputError):
                listed = list_inputs(source, reading, text)
                return replace(listed.as_dataset(), name=table_name(source), notes=tuple(listed.notes))
        raise


def load_pool(source: str, reading: Reading, expected: Sequence[str], needs_inputs: bool) -> Dataset:
    """Reads a pool of rows to pick from, labelled or not. Unless it ``needs_inputs``, any table will do."""
    try:
        return load_or_list(source, reading, expected)
    except InputError:
        if needs_inputs or not (path := Path(source).expanduser()).is_file():
            raise
        return Dataset(
            path.name, (), np.empty((len(read_table(path, reading).columns[0].codes), 0), np.int8), ()
        )


def load_labelled(source: str, reading: Reading) -> Dataset:
    """Reads labelled data. For a sheet from ``jaxtask pick``, options for the pool's layout are ignored."""
    with suppress(InputError):
        if (dataset := load(source, reading=reading.of_cells())).sheet:
            return dataset
    return load(source, reading=reading)


def list_inputs(given: Unlabelled, reading: Reading, text: Sequence[str] | None) -> Listed:
    """Lists the inputs to label: images if ``text`` is None, or else texts, expected in those columns."""
    if isinstance(given, Listed):
        return given
    if text is None and reading.text:
        raise InputError("This model labels images, not text. Leave out --text, or train on text.")
    listed = list_images(given, reading) if text is None else list_texts(given, reading, text)
    if not isinstance(given, Dataset):
        return listed._replace(source=with_bits(listed.source, reading.bits), bits=reading.bits)
    columns = zip(given.tasks, given.label_names, given.labels.T, strict=True)
    labels = {task: np.array([*names, None], object)[own] for task, names, own in columns}
    return listed._replace(labels=pd.DataFrame(labels))
