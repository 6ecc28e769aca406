"""Where a data set's texts are: in columns of a table, or in a file each."""

from collections.abc import Sequence
from pathlib import Path

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data._tables import roles
from jaxtask.data._tables.columns import Column
from jaxtask.data._tables.text import as_utf8, require_within
from jaxtask.data.texts import Texts, UnclearInput

SUFFIXES = frozenset({".txt"})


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
