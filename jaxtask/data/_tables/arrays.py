"""DataFrames, arrays and lists as tables."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask._core.wording import listing
from jaxtask.data._tables.cells import cell_text
from jaxtask.data._tables.columns import Column, Notes, Table
from jaxtask.data._tables.roles import holds_text, is_needed
from jaxtask.data._tables.text import require_within


def from_frame(frame: pd.DataFrame, origin: str, reading: Reading) -> Table:
    """A DataFrame as a table. A named or non-integer index is a column too."""
    series = list(frame.items())
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = [(name, frame.index.get_level_values(i)) for i, name in enumerate(frame.index.names)]
        series = [(name, level) for name, level in levels if name not in frame.columns] + series
    return _from_series(series, origin, reading)


def from_arrays(arrays: Mapping[Any, Any], origin: str, reading: Reading) -> Table:
    """A column for each vector, for each field of a record array, and for each column of a matrix."""
    series: list[tuple[Any, Any]] = []
    for name, given in arrays.items():
        if isinstance(given, pa.Array | pa.ChunkedArray):
            given = pd.arrays.ArrowExtensionArray(given)
        elif name in reading.tags and isinstance(given, list):
            given = pd.Series(given, dtype=object).array
        if isinstance(given, pd.Series | pd.api.extensions.ExtensionArray | pd.Index):
            series.append((name, given))
            continue
        array = np.asanyarray(given, object if isinstance(given, list | tuple) else None)
        if array.dtype.names:
            series += [(field, array[field]) for field in array.dtype.names]
        elif array.ndim == 2 and array.shape[1] > 1:
            require_within(origin, rows=len(array), columns=array.shape[1])
            series += [(f"{name} {i}" if name else "", column) for i, column in enumerate(array.T, 1)]
        else:
            series.append((name, array[:, 0] if array.ndim == 2 and array.size else array))
    indexes = [values.index for _, values in series if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(f"{origin} has Series with different indexes. Join them in a DataFrame first.")
    return _from_series(series, origin, reading)


def _from_series(series: list[tuple[Any, Any]], origin: str, reading: Reading) -> Table:
    columns, nested, notes = list[Column](), [], Notes()
    for name, values in ((cell_text(name), values) for name, values in series):
        if columns and not is_needed(name, reading):
            continue
        if not (column := _column(name, _as_json(values) if name in reading.tags else values)):
            nested.append(name)
            continue
        remarks = Notes() if holds_text(column, reading) else notes
        columns.append(column.tidied(reading.literal or _is_literal(column), remarks))
        require_within(origin, rows=len(column.codes), columns=len(columns))
        if len(column.codes) != len(columns[0].codes):
            raise InputError(
                f"{origin} has {len(columns[0].codes):,} rows in {columns[0].name!r} but "
                f"{len(column.codes):,} in {column.name!r}. Every column needs one value for each row."
            )
    return Table(origin, columns, notes=(*left_out(nested), *notes.sentences()))


def _is_literal(column: Column) -> bool:
    """Declared categories are taken as they are written."""
    return column.categorical


def left_out(nested: list[str]) -> list[str]:
    """The note on columns that hold lists or other objects."""
    note = f"Left out {listing(nested)}: not one value for each row. For lists, see --tags."
    return [note] if nested else []


def _as_json(values: Any) -> np.ndarray:
    cells = [
        json.dumps(cell, ensure_ascii=False, default=list) if isinstance(cell, dict) else cell
        for cell in values
    ]
    cells = [
        json.dumps([*map(cell_text, cell)], ensure_ascii=False) if pd.api.types.is_list_like(cell) else cell
        for cell in cells
    ]
    return np.array(cells, object)


def _column(name: str, values: Any) -> Column | None:
    """The values as a column; None unless there is one plain value for each row."""
    if values.ndim != 1:
        return None
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(kind := values.dtype.pyarrow_dtype):
        values, categorical = pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind.value_type)), True
    if isinstance(values, np.ndarray):  # pandas takes only the machine's byte order, and no masks.
        values = values.astype(values.dtype.newbyteorder("="))
        values = np.array(values.tolist(), object) if np.ma.isMaskedArray(values) else values
    try:
        codes, cells = pd.factorize(values)
    except (TypeError, NotImplementedError):
        return None
    if cells.dtype == object and any(np.ndim(cell) for cell in cells[:1]):
        return None
    column = Column.of(name, codes, cells if isinstance(cells, np.ndarray) else cells.to_numpy())
    return replace(column, categorical=categorical)
