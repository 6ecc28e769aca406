"""Images or texts that have no labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.data._images.depth import with_bits
from jaxtask.data._tables.formats import read_table, table_name
from jaxtask.data.dataset import Dataset
from jaxtask.data.loading import load
from jaxtask.data.unlabelled._images import list_images
from jaxtask.data.unlabelled._labels import given_labels
from jaxtask.data.unlabelled._listed import Listed, Unlabelled
from jaxtask.data.unlabelled._texts import Typed, list_texts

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
