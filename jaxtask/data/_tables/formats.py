"""Any file or object that holds a table, as a `Table`. Content decides the format, not the file's name."""

import io
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask._core.wording import listing
from jaxtask.data._tables.arrays import from_arrays, from_frame
from jaxtask.data._tables.columns import Table
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data._tables.header import SAMPLE_ROWS, as_table, columns_of, find_header
from jaxtask.data._tables.json_forms import read_json
from jaxtask.data._tables.parquet import is_parquet, read_parquet
from jaxtask.data._tables.text import as_utf8, parsing, read_bytes, require_within

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | np.ndarray
ROW_NAMES = "row name"


def read_table(source: TableSource, reading: Reading = GUESSING) -> Table:
    """The table in a file, a DataFrame, a dict of columns or an array. Every column gets a name."""
    if isinstance(source, str | os.PathLike):
        if (path := Path(source).expanduser()).is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give the file that holds the table.")
        table = (
            read_parquet(path, str(path), reading)
            if is_parquet(path)
            else _from_content(read_bytes(path), str(path), reading)
        )
        pa.default_memory_pool().release_unused()
    elif isinstance(source, pd.DataFrame):
        table = from_frame(source, "The table", reading)
    elif isinstance(source, Mapping | np.ndarray):
        table = from_arrays(source if isinstance(source, Mapping) else {"": source}, "The table", reading)
    else:
        raise InputError(
            f"A table is a path, a DataFrame or a dict of columns, not a {type(source).__name__}."
        )
    if not table.columns or not len(table.columns[0].codes):
        raise InputError(" ".join([f"{table.origin} has no rows.", *table.notes]))
    columns = [replace(c, name=c.name or f"column {i}") for i, c in enumerate(table.columns, 1)]
    if not table.columns[0].name and any(column.name for column in table.columns):
        columns[0] = replace(columns[0], name=ROW_NAMES)
    if twice := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise InputError(f"{table.origin} has several columns named {listing(twice)}. Rename or remove them.")
    return table._replace(columns=columns)


def table_name(source: TableSource) -> str:
    """What reports call a table: its file's name without the endings."""
    if not isinstance(source, str | os.PathLike):
        return "table"
    path = Path(source)
    return Path(path.stem).stem if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path.stem


def _from_content(content: bytes, origin: str, reading: Reading) -> Table:
    file = io.BytesIO(content)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{origin} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    if content.startswith(b"PAR1\x15"):
        return read_parquet(file, origin, reading)
    if content.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        with parsing(origin):
            held = {"": np.load(file)} if content[0] == 0x93 else _unzip(file, origin)
        read: Any = {bytes: _from_content, list: _from_sheets, dict: from_arrays}[type(held)]
        return read(held, origin, reading)
    text, notes = as_utf8(content, origin, reading.encoding)
    if fenced := re.fullmatch(rb"(?s)\s*```\w*(\n.*\n)```\s*", text):
        text = fenced[1]
    if re.match(rb"\s*<(!doctype|html|\?xml)", text[:200], re.IGNORECASE):
        raise InputError(f"{origin} holds XML, not a table: it may be a web page. Save it as CSV or JSON.")
    if re.match(rb'(\s*(#|//).*\n)*+\s*(\[\s*[\[{]|\{\s*")', text):
        table = from_arrays(read_json(text, origin), origin, reading)
    elif re.match(rb"(\s*%.*\n)*+\s*@relation\s", text, re.IGNORECASE):
        from scipy.io import arff

        with parsing(f"{origin}, as ARFF,"):
            records = arff.loadarff(io.StringIO(text.decode()))[0]
        table = from_arrays({"": records}, origin, reading)
    else:
        table = read_delimited(text, origin, reading)
    return table._replace(notes=(*notes, *table.notes))


def _unzip(file: io.BytesIO, origin: str) -> dict[str, np.ndarray] | list[Any] | bytes:
    """Arrays, a workbook's sheets, or one file."""
    archive = zipfile.ZipFile(file)
    require_within(f"Unpacked, {origin}", sum(member.file_size for member in archive.infolist()))
    members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if "xl/workbook.xml" in members:
        import openpyxl

        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            return list(openpyxl.load_workbook(file, data_only=True).worksheets)
    if all(name.endswith(".npy") for name in members):
        return dict(np.lib.npyio.NpzFile(file))
    if len(members) > 1:
        raise InputError(
            f"{origin} is an archive of several files, or a spreadsheet other than .xlsx. Give a CSV."
        )
    return archive.read(members[0])


def _from_sheets(sheets: list[Any], origin: str, reading: Reading) -> Table:
    """The visible sheet with the most cells."""
    # A sheet's public iterators make up every empty cell, as far as the last that has a style.
    filled = {
        sheet: {place: cell.value for place, cell in sheet._cells.items() if cell.value is not None}
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    sheet, cells = max(filled.items(), key=lambda item: len(item[1]))
    lines = sorted({row + near for row, _ in cells for near in (-1, 0)} - {0})
    used = sorted({1} | {column for _, column in cells})
    require_within(origin, rows=len(lines), columns=len(used))
    header = find_header([[cells.get((i, j)) for j in used] for i in lines[:SAMPLE_ROWS]], origin, reading)
    top = lines[header.start - 1] if header.start else 0
    for merged in (merged for merged in sheet.merged_cells.ranges if merged.min_row > top):
        cells |= dict.fromkeys(merged.left, cells.get(merged.left[0]))
    body = sorted({row for row, _ in cells if row > top})
    rows = [[cells.get((i, j)) for j in used] for i in body]
    table = as_table(origin, header, columns_of(rows), np.array(body, int), reading)
    others = [other.title for other, own in filled.items() if own and other is not sheet]
    if not others:
        return table
    note = f"Read the largest sheet, {sheet.title!r}, not {listing(others)}."
    return table._replace(notes=(note, *table.notes))
