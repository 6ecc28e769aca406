"""Images or texts that need no labels: in files, in folders, in tables or in memory."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError, listing
from jaxtask._core.notes import Note
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers.folder import TEXT_SUFFIXES, files_in, read_texts, suffix_of
from jaxtask.data._readers.label_table import image_files, joined_texts, likely_text, path_column
from jaxtask.data._tables import TABLE_SUFFIXES, read_table
from jaxtask.data._tables.cells import Column, Notes, Table, is_answer, name_key
from jaxtask.data._tables.labels import as_labels, unlisted, without_gaps
from jaxtask.data._tables.roles import CLASS_NAMES
from jaxtask.data.dataset import (
    NO_YES,
    Dataset,
    ImageSource,
    Texts,
    require_images,
    require_texts,
    without_labels,
)
from jaxtask.data.sources import SUFFIXES, ImageArrays, ImageFiles, ImageList, ParquetImages

_GIVE_IMAGES = "Give images, their folder, or a table of paths."
_GIVE_TEXTS = "Give a table of texts, .txt files or their folder; in Python, also a list of strings."
_TABLES = {*TABLE_SUFFIXES, ".txt", ".ndjson", ".zip"}


@dataclass(frozen=True)
class Typed:
    """A path exactly as it was typed, which ``Path`` would tidy. A plain string could be a text."""

    path: str

    def __fspath__(self) -> str:
        return self.path


class NewRows(NamedTuple):
    """Inputs to label, with what a table of predictions shows beside them.

    Attributes:
        dataset: A row for each input, with the notes. It has tasks only if it was given as a ``Dataset``.
        names: What to call each row: its path as it was given, or the beginning of its text.
        table: The other columns, as they were written, if any input was a table.
        bits: The bit depth that was stated for 16-bit images, which ``dataset`` already has.
    """

    dataset: Dataset
    names: list[str]
    table: pd.DataFrame | None = None
    bits: int | None = None

    def given_labels(self, task: str, classes: Sequence[str], alone: bool) -> tuple[np.ndarray, str]:
        """The labels that came with the rows (None where missing), and a phrase for where they were found.

        They are sought in the column named after the task; if it is the only task (``alone``), in a column
        such as "label" or one that mostly holds its classes; then in the files' folders. They are spelled
        as ``classes``.
        """
        data, table = self.dataset, self.table
        if table is None:
            columns = zip(data.tasks, data.label_names, data.labels.T, strict=True)
            table = pd.DataFrame({name: np.array([*own, None])[codes] for name, own, codes in columns})
        names = {name_key(str(name)): name for name in table.columns}
        is_class = name_key(task) in CLASS_NAMES or (alone and tuple(classes) != NO_YES)
        found = [names[key] for key in (name_key(task), *(CLASS_NAMES if is_class else ())) if key in names]
        if is_class and alone and not any(map(is_answer, classes)):
            found += [name for name, own in table.items() if 2 * own.isin(classes).sum() > own.count()]
        if found:
            return _spelled_as(table[found[0]], classes), f"the column {found[0]!r}"
        if files := data.texts.files if data.texts else data.images and self.names:
            depths = sorted({name.count("/") + 1 for name in classes}, reverse=True)
            paths = [["/".join(Path(file).parent.parts[-depth:]) for depth in depths] for file in files]
            known = set(classes)
            folders = _spelled_as([next((p for p in own if p in known), own[-1]) for own in paths], classes)
            if 2 * sum(folder in known for folder in folders) > len(folders):
                return folders, "their folders"
        return np.full(len(self.names), None), ""


def _spelled_as(cells: Iterable[object], classes: Sequence[str]) -> np.ndarray:
    """The cells in the spelling of ``classes``, so that "Roe deer" is "roe-deer", and 1 is "yes"."""
    given = unlisted(Column.from_rows("", [*classes, *cells]).tidied(False, Notes()))
    read = as_labels(without_gaps(given, GUESSING, Notes()), Notes())
    of_read = {code: name for code, name in zip(read.codes.tolist(), classes, strict=False) if code >= 0}
    exact = dict(zip(given.codes.tolist(), classes, strict=False))
    labels = [
        exact.get(own) or of_read.get(code) or cell or None
        for own, code, cell in zip(given.codes.tolist(), read.codes.tolist(), read.cells(), strict=True)
    ]
    return np.array(labels[len(classes) :], object)


def read_new(given: Any, reading: Reading, text: Sequence[str] | None) -> NewRows:
    """Lists images if ``text`` is None, or else texts, which a table should have in those columns."""
    if isinstance(given, Dataset):
        new = _rows(require_images(given) if text is None else require_texts(given))
        labelled = replace(new.dataset, tasks=given.tasks, labels=given.labels, label_names=given.label_names)
        return new._replace(dataset=labelled)
    if isinstance(given, pd.DataFrame | Mapping):
        return _in_table(given, reading, text)
    if not len(items := as_items(given)):
        raise InputError(f"There are no {'images' if text is None else 'texts'} to label.")
    if text is None and not all(isinstance(item, str | os.PathLike) for item in items):
        return _rows(ImageArrays(items) if isinstance(items, np.ndarray) else ImageList(items))
    if text is None or isinstance(given, str) or all(map(_is_path, items)):
        return _in_files([os.fspath(item) for item in items], reading, text)
    return _rows(Texts(items))


def read_unlabelled(given: Any, reading: Reading) -> Dataset:
    """Lists images; or texts, if they are given themselves, or the paths lead only to .txt files."""
    alone, given = isinstance(given, str), as_items(given)
    if not alone and 2 * sum(map(_is_prose, given)) > len(given):
        return _rows(Texts(given)).dataset
    paths = [Path(item).expanduser() for item in given if isinstance(item, str | os.PathLike)]
    if reading.text or input_suffixes(paths) == TEXT_SUFFIXES:
        return read_new(paths, reading, ()).dataset
    return read_new(given, reading, None).dataset


def input_suffixes(paths: Iterable[Path]) -> set[str]:
    """The suffixes of any images and .txt files among these files, or in these folders."""
    return {suffix_of(file) for path in paths for file in files_in(path, [])} & (SUFFIXES | TEXT_SUFFIXES)


def as_items(given: Any) -> list[Any] | np.ndarray:
    """The inputs one by one. An array of H x W pixels, or of H x W x 1, 3 or 4, is one image."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    if not hasattr(given, "ndim") or given.ndim < 2:
        return list(given)
    pixels = np.asarray(given)
    return pixels[None] if pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,)) else pixels


def _is_path(item: object) -> bool:
    """Whether an item among texts is a path: it has that type, or it names a file that exists."""
    if isinstance(item, str):
        return bool(re.search(r"\.\w+$", item)) and os.path.isfile(item)  # noqa: PTH113
    return isinstance(item, os.PathLike)


def _is_prose(item: object) -> bool:
    """Whether it is a string that names no file or folder, and is unlike a mistyped path."""
    if not isinstance(item, str) or os.path.exists(os.path.expanduser(item)):  # noqa: PTH110, PTH111
        return False
    return (" " in item or not item.isascii()) and not re.search(r"\.\w+$", item)


def _rows(inputs: ImageSource | Texts, notes: Iterable[str] = (), names: list[str] | None = None) -> NewRows:
    rows = without_labels("the new data", len(inputs), notes)
    if isinstance(inputs, Texts):
        return NewRows(replace(rows, texts=inputs), [text[:40] for text in inputs])
    return NewRows(replace(rows, images=inputs), names or [inputs.name(row) for row in range(len(inputs))])


def _in_files(places: list[str], reading: Reading, text: Sequence[str] | None) -> NewRows:
    """Lists the inputs in these files, folders and tables."""
    wanted = SUFFIXES if text is None else TEXT_SUFFIXES
    names, inputs, others, notes, tables = list[str](), list[str](), list[str](), list[str](), []
    for place in places:
        path = Path(place).expanduser()
        # One image that is missing among several is a row with an error.
        excused = text is None and len(places) > 1 and path.suffix.lower() in SUFFIXES
        if not (excused or os.path.exists(path)):  # noqa: PTH110 (Path.exists raises for a long text)
            raise MissingError(
                f"{place:.200} does not exist. {_GIVE_IMAGES if text is None else _GIVE_TEXTS}"
            )
        if path.is_dir():
            files = {file: suffix_of(file) in wanted for file in files_in(path, notes)}
            found = [str(file) for file, is_input in files.items() if is_input]
            others += [file.name for file, is_input in files.items() if not is_input]
            names += found
            inputs += found
        elif new := _if_table(path, reading, text):
            if len(places) == 1:
                return new
            if isinstance(images := new.dataset.images, ParquetImages):
                raise InputError(f"{place} holds its images itself. Give it alone.")
            tables.append(pd.DataFrame(new.table).set_axis(new.dataset.rows() + len(names)))
            names += new.names
            inputs += map(images.name, new.dataset.rows()) if images else require_texts(new.dataset)
            notes += new.dataset.notes
        else:
            names.append(place)
            inputs.append(str(path))
    if others:
        kind = "named as images" if text is None else ".txt"
        notes.append(f"Passed over files that are not {kind}: {listing(others, 3)}.")
    table = pd.concat(tables).reindex(range(len(names))) if tables else None
    if text is None and not names:
        raise InputError(" ".join(["There are no images to label. Give files such as .jpg or .png.", *notes]))
    if text is None:
        return _rows(ImageFiles(".", inputs), notes, names)._replace(table=table)
    if not names or 0 < sum(map(len, tables)) < len(names):
        raise InputError(" ".join(["This model labels text. Give either tables or .txt files.", *notes]))
    if tables:
        return _rows(Texts(inputs), notes)._replace(table=table)
    texts, more = read_texts(inputs, reading.encoding)
    if len(texts) == 1 and "\n" in texts[0]:
        remedy = "For a text on each line, save it as .csv, headed 'text'."
        more.append(f"{inputs[0]} is read as one text. {remedy}")
    return _rows(texts, [*notes, *more])


def _if_table(path: Path, reading: Reading, text: Sequence[str] | None) -> NewRows | None:
    """The inputs that a file lists, or None if it is an input itself. A table may have any name."""
    suffix = suffix_of(path)
    if suffix in SUFFIXES and text is not None:
        raise InputError(f"This model labels text, and {path} is an image.")
    may_be_text = text is not None and suffix in TEXT_SUFFIXES and not reading.text
    if suffix in SUFFIXES or (may_be_text and not _lists_texts(path, reading, text or ())):
        return None
    try:
        return _in_table(path, reading, text)
    except InputError:
        if text is not None or _TABLES.intersection(map(str.lower, path.suffixes)):
            raise
        return None  # It may be an image without the usual ending. Decoding will say.


def _lists_texts(path: Path, reading: Reading, expected: Sequence[str]) -> bool:
    """Whether a text file is a table of messages, and not one message."""
    try:
        table = read_table(path, reading)
    except InputError:
        return False
    return bool({"text", *expected} & {*table.names} or (table.columns[1:] and likely_text(table.columns)))


def _in_table(source: Any, reading: Reading, text: Sequence[str] | None) -> NewRows:
    """Lists the inputs in a table, and keeps its other columns as text, so that an id keeps its zeros."""
    table = read_table(source, replace(reading, text=reading.text or tuple(text or ())))
    shown, notes = [], list(table.notes)
    if text is not None:
        chosen = _text_columns(table, reading, text, notes)
        new, shown = _rows(joined_texts(chosen), notes), chosen if len(chosen) == 1 else []
    elif table.embedded:
        new = _rows(table.embedded)
    elif paths := path_column(table, reading.images):
        new, shown = _rows(image_files(table, paths), notes, paths.cells()), [paths]
    else:
        raise InputError(
            f"{table.origin} has no column of image paths, such as photos/1.jpg; see --images. "
            f"Its columns are {listing(table.names)}."
        )
    if isinstance(source, pd.DataFrame):
        others = source.drop(columns=[column.name for column in shown], errors="ignore")
        return new._replace(table=others.reset_index(drop=True))
    cells = {c.name: [cell or None for cell in c.as_written()] for c in table.columns if c not in shown}
    return new._replace(table=pd.DataFrame(cells, range(table.rows)))


def _text_columns(table: Table, reading: Reading, expected: Sequence[str], notes: list[str]) -> list[Column]:
    """The columns of --text, or else the ``expected`` ones, or else the only likely one."""
    names = table.names
    if reading.text or (expected and set(expected) <= set(names)):
        return [table.column(name) for name in reading.text or expected]
    chosen = table.columns if len(names) == 1 else likely_text(table.columns)
    known = f" The model learned from {listing(expected)}." if expected else ""
    if len(chosen) != 1 or len(expected) > 1:
        raise InputError(
            f"Name the text of {table.origin} with --text. Its columns are {listing(names)}.{known} "
            "Or rename the column. If each line is a message, add a first line that says text."
        )
    read = f"Column {chosen[0].name!r} is read as the text; see --text.{known}"
    notes.append(Note(read, "warning" if expected and len(names) > 1 else "info"))
    return chosen
