"""Unlabelled texts: strings, tables, .txt files or their folders."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask._core.wording import listing
from jaxtask.data._images.sources import SUFFIXES
from jaxtask.data._readers import prose
from jaxtask.data._readers.folder import files_in
from jaxtask.data._tables.formats import read_table
from jaxtask.data.dataset import Dataset, require_texts
from jaxtask.data.texts import Texts
from jaxtask.data.unlabelled._listed import Listed, other_columns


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
        if path.is_dir() or (path.suffix.lower() in prose.SUFFIXES and not reading.text):
            files += [str(file) for file in inside if file.suffix.lower() in prose.SUFFIXES]
            others += [file.name for file in inside if file.suffix.lower() not in prose.SUFFIXES]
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
