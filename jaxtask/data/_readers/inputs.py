"""Where a data set's images or texts are: in a table's columns, by a pattern, or in a file each."""

import os
import re
import shlex
import string
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask.data._tables import roles
from jaxtask.data._tables.cells import Column, Table
from jaxtask.data._tables.text import as_utf8, require_within
from jaxtask.data.dataset import Texts, UnclearInput
from jaxtask.data.sources import SUFFIXES, ImageFiles


def path_column(table: Table, pattern: str | None) -> Column | None:
    """The pattern filled in from each row, or else the first column of mostly names of image files."""
    if pattern is None:
        return next((column for column in table.columns if names_images(column.values)), None)
    example = f"--images takes columns' names in braces, as in 'images/{{id}}.jpg', which {pattern!r} lacks"
    try:
        pieces = list(string.Formatter().parse(pattern))
    except ValueError as error:
        raise InputError(f"{example} ({error}).") from None
    if not any(name for _, name, _, _ in pieces):
        raise InputError(f"{example}.")
    rows = len(table.columns[0].codes)
    paths, known = np.full(rows, "", object), np.ones(rows, bool)
    for text, name, form, _ in pieces:
        paths += text
        if name:
            column = table.column(name)
            paths += np.array([*(_formatted(table, column, v, form) for v in column.values), ""], object)[
                column.codes
            ]
            known &= column.codes >= 0
    return Column.of(pattern, *pd.factorize(np.where(known, paths, "")))


def _formatted(table: Table, column: Column, value: str, form: str | None) -> str:
    try:
        return format(int(value), form) if form else value
    except ValueError:
        place = table.place(column, column.rows_with(value))
        raise InputError(
            f"{place}: {value!r} does not fit ':{form}' of --images, which is for whole numbers."
        ) from None


def names_images(values: Sequence[str]) -> bool:
    """Whether most values are the paths of image files."""
    sample = [value.strip().lower() for value in values[:1000]]
    return 2 * sum(value.endswith(tuple(SUFFIXES)) and "://" not in value for value in sample) > len(sample)


def image_files(column: Column, folder: Path, name: str) -> ImageFiles:
    """A column's image files, sought beside the table, then in "images", then in a folder named after it."""
    paths = [path.strip().replace("\\", "/") or "(no file name)" for path in column.cells()]
    roots = (folder, folder / "images", folder / name)
    return ImageFiles(next((root for root in roots if os.path.isfile(root / paths[0])), folder), paths)  # noqa: PTH113


def pattern_notes(table: Table, folder: Path, name: str) -> tuple[UnclearInput, ...]:
    """A note that suggests an --images pattern, if a nearby folder has an image named after a row's id."""
    ids = [column for column in table.columns if 2 * len(column.values) > len(column.codes)][:3]
    if not ids or table.origin == "The table":
        return ()
    for inside in dict.fromkeys(["images", name, *(entry.name for entry in islice(folder.glob("*/"), 20))]):
        for column, value in ((each, value) for each in ids for value in each.values[:5]):
            for suffix in (".jpg", ".png", ".jpeg", ".JPG", ".tif", ".webp"):
                if os.path.isfile(folder / inside / f"{value}{suffix}"):  # noqa: PTH113
                    pattern = shlex.quote(f"{inside}/{{{column.name}}}{suffix}")
                    return (UnclearInput(f"To use the images in {inside!r}, give --images {pattern}."),)
    return ()


def same_files(column: Column) -> np.ndarray:
    """A number for each row, shared by those that name one file."""
    if not re.search(r"[\\\s]|\./|//", "|".join(column.values)):
        return column.codes
    return column.renamed([os.path.normpath(path.strip().replace("\\", "/")) for path in column.values]).codes


TEXT_SUFFIXES = frozenset({".txt"})


def likely_text(columns: Sequence[Column]) -> list[Column]:
    """The columns that may hold each row's text. A column of occasional remarks is not one."""
    return [column for column in columns if 2 * column.filled > len(column.codes) and roles.is_text(column)]


def find_text(columns: Sequence[Column], paths: Column | None) -> tuple[list[Column], tuple[str, ...]]:
    """The columns of text, unless the table has the ``paths`` of images, and what to say of them."""
    if (paths and paths.filled == len(paths.codes)) or not (found := likely_text(columns)):
        return [], ()
    names = listing(column.name for column in found)
    if paths:
        return [], (UnclearInput(f"To read {names} in place of the images, give --text."),)
    if len(found) > 1:
        return found, (UnclearInput(f"Columns {names} hold free text. Give --text for each to read."),)
    return found, (f"The text is read from the column {names}. To choose another, give --text.",)


def joined_texts(columns: Sequence[Column]) -> Texts:
    """Each row's cells as they were written, with a line break between those that hold anything."""
    rows = zip(*(column.as_written() for column in columns), strict=True)
    return Texts(["\n".join(filter(str.strip, cells)) for cells in rows], [column.name for column in columns])


def read_texts(files: Sequence[str], encoding: str | None) -> tuple[Texts, list[str]]:
    """A text for each file, and notes. A file that is not text gives an empty one."""
    values, notes, failures, size = [], list[str](), [], 0
    for file in files:
        require_within("The text", size := size + Path(file).stat().st_size)
        try:
            content, guesses = as_utf8(Path(file).read_bytes(), file, encoding)
        except InputError as error:
            content, guesses = b"", []
            failures.append(error)
        values.append(content.decode().strip())
        notes += guesses
    if failures:
        notes.append(Note(f"{len(failures):,} of the files cannot be read. {failures[0]}", "warning"))
    return Texts(values, files=files), notes
