"""Joins a class table to a data set by the names of the classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.wording import listing, suggest
from jaxtask.data._tables.cells import as_number, name_key
from jaxtask.data.dataset import MISSING, Attributes, Dataset, nonempty


def with_attributes(dataset: Dataset, table: Dataset) -> Dataset:
    """The data set with a class table's attributes, and its split if it has one, joined by class name."""
    if dataset.class_task is None and table.class_task in dataset.tasks:
        dataset = replace(dataset, class_task=table.class_task)
    if table.attributes is None:
        raise InputError(f"{table.name} has no class attributes.")
    rows = _match(dataset.class_names, table.class_names)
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


def _match(names: Sequence[str], listed: Sequence[str]) -> np.ndarray:
    """Where each name is listed: exactly, or else as the only one with the same words or number; or -1."""
    exact = {name: row for row, name in enumerate(listed)}
    loose: dict[object, int] = {}
    for row, name in enumerate(listed):
        loose[_loose(name)] = MISSING if _loose(name) in loose else row
    rows = np.array([exact.get(name, loose.get(_loose(name), MISSING)) for name in names], int)
    contested = (np.bincount(rows + 1)[rows + 1] > 1) & np.array([name not in exact for name in names])
    return np.where(contested, MISSING, rows)


def _loose(name: str) -> object:
    number = as_number(name)
    if number is not None:
        return number
    # A yes/no class column has lost its own spelling.
    if name.casefold() in ("no", "yes", "false", "true"):
        return int(name.casefold() in ("yes", "true"))
    return name_key(name).replace(" ", "") or name
