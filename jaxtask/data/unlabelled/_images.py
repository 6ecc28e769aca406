"""Unlabelled images: folders, files, pixels, or a table with a column of paths."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._core.wording import listing
from jaxtask.data._images.embedded import ParquetImages
from jaxtask.data._images.sources import SUFFIXES, ImageArrays, ImageFiles
from jaxtask.data._readers.folder import files_in
from jaxtask.data._readers.paths import image_files, path_column
from jaxtask.data._tables.formats import read_table, table_name
from jaxtask.data._tables.parquet import is_parquet
from jaxtask.data.dataset import Dataset, require_images
from jaxtask.data.unlabelled._listed import Listed, as_frame, other_columns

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
