"""What the callers of ``load(labelled=False)`` and ``load_new`` still import from here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxtask._core.reading import Reading
from jaxtask.data.dataset import Dataset, ImageSource, Texts
from jaxtask.data.loading import NewRows, load_new
from jaxtask.data.loading import Typed as Typed
from jaxtask.data.loading import load_labelled as load_labelled
from jaxtask.data.loading import load_unlabelled as load_or_list

Unlabelled: TypeAlias = Any


class Listed(NamedTuple):
    """``NewRows``, field by field."""

    names: list[str]
    source: ImageSource | None
    notes: list[str]
    table: pd.DataFrame | None = None
    texts: Texts | None = None
    dataset: Dataset | None = None
    bits: int | None = None

    def as_dataset(self) -> Dataset:
        """These inputs as a ``Dataset``."""
        empty = Dataset("the new data", (), np.empty((len(self.names), 0), np.int8), ())
        return replace(self.dataset or empty, notes=())


def given_labels(listed: Listed, task: str, classes: Sequence[str], alone: bool) -> tuple[np.ndarray, str]:
    """See ``NewRows.given_labels``."""
    return NewRows(listed.as_dataset(), listed.names, listed.table).given_labels(task, classes, alone)


def load_pool(source: str, reading: Reading, expected: Sequence[str], needs_inputs: bool) -> Dataset:
    """See ``load_unlabelled``."""
    return load_or_list(source, reading, expected)


def list_inputs(given: Unlabelled, reading: Reading, text: Sequence[str] | None) -> Listed:
    """See ``load_new``."""
    if isinstance(given, Listed):
        return given
    data, names, table, bits = load_new(given, reading, text)
    return Listed(names, data.images, [*data.notes], table, data.texts, data, bits)
