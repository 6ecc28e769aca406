"""Rows that are to be labelled, and what came with them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxtask.data._tables.columns import Column, Table
from jaxtask.data.dataset import Dataset, ImageSource
from jaxtask.data.texts import Texts


class Listed(NamedTuple):
    """Inputs to label: each row's name and its image or text, with notes and the ``table`` of other columns.

    Inputs from a ``Dataset`` have ``labels`` instead of a ``table``. ``bits`` is any stated bit depth.
    """

    names: list[str]
    source: ImageSource | None
    notes: list[str]
    table: pd.DataFrame | None = None
    texts: Texts | None = None
    labels: pd.DataFrame | None = None
    bits: int | None = None

    def as_dataset(self) -> Dataset:
        """These inputs as a ``Dataset`` with no tasks."""
        labels = np.empty((len(self.names), 0), np.int8)
        return Dataset("the new data", (), labels, (), images=self.source, texts=self.texts)


Place = str | os.PathLike[str]
Unlabelled: TypeAlias = Place | Iterable[Place] | pd.DataFrame | pd.Series | np.ndarray | Dataset | Listed


def other_columns(source: Path | pd.DataFrame, table: Table, shown: Sequence[Column]) -> pd.DataFrame:
    """The table without the columns that the result shows anyway."""
    rows = len(table.columns[0].codes)
    if isinstance(source, pd.DataFrame) and len(source) == rows:
        return source.drop(columns=[c.name for c in shown], errors="ignore").reset_index(drop=True)
    return as_frame([column for column in table.columns if column not in shown], rows)


def as_frame(columns: list[Column], rows: int) -> pd.DataFrame:
    """The columns as a DataFrame of text, so that an id keeps its leading zeros."""
    return pd.DataFrame(
        {each.name: [cell or None for cell in each.as_written()] for each in columns}, range(rows)
    )
