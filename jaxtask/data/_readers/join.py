"""Joins a class table to a data set by the names of the classes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask._core.wording import listing, suggest
from jaxtask.data._tables.cells import cell_text, plain_numbers, yes_or_no
from jaxtask.data.dataset import MISSING, NO_YES, Attributes, Dataset, nonempty


def with_attributes(dataset: Dataset, table: Dataset, reading: Reading) -> Dataset:
    """The data set with a class table's attributes, and its split if it has one, joined by class name."""
    if dataset.class_task is None and table.class_task in dataset.tasks:
        dataset = replace(dataset, class_task=table.class_task)
    if table.attributes is None:
        raise InputError(f"{table.name} has no class attributes.")
    rows = _match(dataset.class_names, table.class_names, reading)
    present = np.isin(np.arange(len(rows)), dataset.classes)
    if absent := [dataset.class_names[i] for i in np.flatnonzero(present & (rows == MISSING))]:
        unused = [name for row, name in enumerate(table.class_names) if row not in rows]
        raise InputError(
            f"The class table {table.name} has no row for {listing(absent)} of {dataset.name}. "
            + (suggest(absent[0], unused) if unused else "Add a row for each.")
        )

    def joined(attributes: Attributes | None) -> Attributes | None:
        if attributes is None:
            return None
        padded = np.concatenate([attributes.values, np.full_like(attributes.values[:1], np.nan, float)])
        return attributes._replace(values=padded[rows])

    notes = [f"In {table.name}: {note}" for note in table.notes]
    pairs = (
        (name, table.class_names[row])
        for name, row in zip(dataset.class_names, rows, strict=True)
        if row >= 0
    )
    if loose := next((pair for pair in pairs if pair[0] != pair[1]), None):
        notes.append(f"Joined names such as {loose[0]!r} and {loose[1]!r}; --literal joins only equal names.")
    if extra := [table.class_names[i] for i in np.setdiff1d(np.arange(len(table.class_names)), rows)]:
        notes.append(f"Left out {listing(extra)} of the class table: {dataset.name} has no such class.")
    splits = {
        name: np.flatnonzero(np.isin(rows, held) & present) for name, held in table.class_splits.items()
    }
    return replace(
        dataset,
        attributes=joined(table.attributes),
        continuous_attributes=joined(table.continuous_attributes),
        class_splits=nonempty(splits) or dataset.class_splits,
        notes=(*dataset.notes, *notes),
    )


def _match(names: Sequence[str], listed: Sequence[str], reading: Reading) -> np.ndarray:
    """Each name's index in ``listed``: its exact match, or else its only loose match, or -1."""
    if tuple(names) == NO_YES:  # A yes/no class column has lost its own spelling.
        listed = [
            NO_YES[found[name]] if (found := yes_or_no(listed) or yes_or_no([name])) else name
            for name in listed
        ]
    key = str if reading.literal else _class_key
    exact, loose = {name: row for row, name in enumerate(listed)}, dict[object, int]()
    for row, name in enumerate(listed):
        loose[key(name)] = MISSING if key(name) in loose else row
    rows = np.array([exact.get(name, loose.get(key(name), MISSING)) for name in names], int)
    contested = (np.bincount(rows + 1)[rows + 1] > 1) & np.array([name not in exact for name in names])
    return np.where(contested, MISSING, rows)


def _class_key(name: str) -> str:
    """A class name for loose matching, without case or separators. Signs and marks between digits stay.

    A leading apostrophe, which stops spreadsheets from running a name as a formula, is dropped too.

    >>> [_class_key(name) for name in ("Grizzly+Bear", "001.Sooty_Tern", "A+", "<5", "1-2", "07", "1.0")]
    ['grizzlybear', '001sootytern', 'A+', '<5', '1-2', '7', '1']
    """
    (name,), letter = plain_numbers([re.sub(r"^'(?=[-+=@])", "", cell_text(name))]), r"[^\W\d_]"
    if name.isdecimal() or len(name) <= 2:
        return name.lstrip("0") or name[-1:] if name.isdecimal() else name
    after_word = rf"(?<={letter}{{2}})([-+/](?={letter})|[.,]?[ _]+(?=\w))"
    between = rf"{after_word}|(?<={letter})[ _']+(?=\w)|(?<=\d)[ _.]+(?={letter})"
    return re.sub(between, "", name.lower())
