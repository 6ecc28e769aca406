"""Where a table's images are: in a column of paths, or by a pattern of its columns."""

import os
import re
import shlex
import string
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask.data._images.sources import SUFFIXES, ImageFiles
from jaxtask.data._tables.columns import Column, Table
from jaxtask.data.texts import UnclearInput


def path_column(table: Table, pattern: str | None) -> Column | None:
    """The pattern filled in from each row, or else the first column of mostly names of image files."""
    if pattern is None:
        return next(filter(_holds_images, table.columns), None)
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


def _holds_images(column: Column) -> bool:
    sample = [value.strip().lower() for value in column.values[:1000]]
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
