"""Any file or object that holds a table, as a `Table`. Content decides the format, not the file's name."""

import io
import os
import warnings
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask._core.wording import listing
from jaxtask.data._tables.cells import cell_text
from jaxtask.data._tables.columns import Column, Table
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data._tables.header import SAMPLE_ROWS, find_header, table_from_rows
from jaxtask.data._tables.text import as_utf8, read_bytes

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | np.ndarray
ROW_NAMES = "row name"


def read_table(source: TableSource) -> Table:
    """The table in a file, a DataFrame, a dict of columns or an array. Every column gets a name."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give the file that holds the table.")
        table = _from_content(read_bytes(path), str(path))
    elif isinstance(source, pd.DataFrame):
        table = _from_frame(source, "The table")
    elif isinstance(source, Mapping | np.ndarray):
        table = _from_arrays(source if isinstance(source, Mapping) else {"": source}, "The table")
    else:
        raise InputError(
            f"A table is a path, a DataFrame or a dict of columns, not a {type(source).__name__}."
        )
    if not table.columns or not len(table.columns[0].codes):
        raise InputError(" ".join([f"{table.origin} has no rows.", *table.notes]))
    columns = [replace(c, name=c.name or f"column {i}") for i, c in enumerate(table.columns, 1)]
    if not table.columns[0].name and any(column.name for column in table.columns):
        columns[0] = replace(columns[0], name=ROW_NAMES)
    repeated = [name for name, count in Counter(column.name for column in columns).items() if count > 1]
    if repeated:
        raise InputError(
            f"{table.origin} has several columns named {listing(repeated)}. Rename or remove them."
        )
    return table._replace(columns=columns)


def table_name(source: TableSource) -> str:
    """What reports call a table: its file's name without the endings."""
    if not isinstance(source, str | os.PathLike):
        return "table"
    path = Path(source)
    return Path(path.stem).stem if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path.stem


def _from_content(content: bytes, origin: str) -> Table:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{origin} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    if not content.startswith((b"PAR1\x15", b"\x93NUMPY", b"PK\x03\x04")):
        named_csv = bool({".csv", ".tsv"} & set(Path(origin.lower()).suffixes))
        return read_delimited(as_utf8(content, origin), origin, named_csv)
    try:
        held = _unpack(io.BytesIO(content))
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(f"{origin} cannot be read ({error}). Save it again, or as CSV.") from None
    if isinstance(held, bytes):
        return _from_content(held, origin)
    if isinstance(held, list):
        return _from_sheets(held, origin)
    return _from_frame(held, origin) if isinstance(held, pd.DataFrame) else _from_arrays(held, origin)


def _unpack(file: io.BytesIO) -> pd.DataFrame | dict[str, np.ndarray] | list[Any] | bytes:
    """What a binary file holds: a Parquet table, arrays, a workbook's sheets, or one zipped file."""
    if file.getvalue().startswith(b"PAR1"):
        return pd.read_parquet(file, dtype_backend="pyarrow")
    if not file.getvalue().startswith(b"PK"):
        return {"": np.load(file, allow_pickle=False)}
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if "xl/workbook.xml" in members:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            return list(openpyxl.load_workbook(file, data_only=True).worksheets)
    if all(name.endswith(".npy") for name in members):
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))
    if len(members) > 1:
        raise InputError("it is an archive of several files, or a kind of spreadsheet other than .xlsx")
    return archive.read(members[0])


def _from_sheets(sheets: list[Any], origin: str) -> Table:
    """The visible sheet with the most cells."""
    grids = {sheet: [list(row) for row in sheet.values] for sheet in sheets if sheet.sheet_state == "visible"}
    sizes = {sheet: sum(cell is not None for row in rows for cell in row) for sheet, rows in grids.items()}
    sheet = max(sizes, key=lambda sheet: sizes[sheet])
    rows = grids[sheet]
    header = find_header(rows[:SAMPLE_ROWS], origin)
    for merged in sheet.merged_cells.ranges:
        if merged.min_row > header.start and merged.max_row > merged.min_row:
            for row in rows[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    table = table_from_rows(origin, header, rows[header.start :], np.arange(header.start, len(rows)) + 1)
    if others := [other.title for other, size in sizes.items() if size and other is not sheet]:
        return table._replace(
            notes=(f"Read the largest sheet, {sheet.title!r}, not {listing(others)}.", *table.notes)
        )
    return table


def _from_frame(frame: pd.DataFrame, origin: str) -> Table:
    series = list(frame.items())
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = [(name, frame.index.get_level_values(i)) for i, name in enumerate(frame.index.names)]
        series = [(name, level) for name, level in levels if name not in frame.columns] + series
    return _from_series(series, origin)


def _from_arrays(arrays: Mapping[Any, Any], origin: str) -> Table:
    """A column for each vector, for each field of a record array, and for each column of a matrix."""
    series: list[tuple[Any, Any]] = []
    for name, given in arrays.items():
        if isinstance(given, pd.Series | pd.Categorical | pd.Index):
            series.append((name, given))
            continue
        array = np.asanyarray(given, object if isinstance(given, list | tuple) else None)
        if array.dtype.names:
            series += [(field, array[field]) for field in array.dtype.names]
        elif array.ndim == 2 and array.shape[1] > 1:
            series += [(f"{name} {i}" if name else "", column) for i, column in enumerate(array.T, 1)]
        else:
            series.append((name, array[:, 0] if array.ndim == 2 and array.size else array))
    indexes = [values.index for _, values in series if isinstance(values, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(f"{origin} has Series with different indexes. Join them in a DataFrame first.")
    return _from_series(series, origin)


def _from_series(series: list[tuple[Any, Any]], origin: str) -> Table:
    columns, nested = [], []
    for name, values in series:
        if column := _column(cell_text(name), values):
            columns.append(column)
        else:
            nested.append(name)
    for column in columns:
        if len(column.codes) != len(columns[0].codes):
            raise InputError(
                f"{origin} has {len(columns[0].codes):,} rows in {columns[0].name!r} but "
                f"{len(column.codes):,} in {column.name!r}. Every column needs one value for each row."
            )
    notes = (f"Left out {listing(nested)}: not one value for each row.",) if nested else ()
    return Table(origin, columns, notes=notes)


def _column(name: str, values: Any) -> Column | None:
    """None unless there is one plain value for each row."""
    if values.ndim != 1:
        return None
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
    return replace(column, categorical=isinstance(values.dtype, pd.CategoricalDtype))
