"""Any file or object that holds a table, as a `Table`. Content decides the format, not the file's name."""

import io
import json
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

from jaxtask._core.errors import InputError, listing
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._tables.cells import Column, Notes, Table, cell_text, unguarded
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data._tables.header import SAMPLE_ROWS, as_table, columns_of, find_header
from jaxtask.data._tables.json_forms import read_json
from jaxtask.data._tables.roles import holds_text, is_needed
from jaxtask.data._tables.text import as_utf8, parsing, read_bytes, require_within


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
    for name, values in ((unguarded(cell_text(name)), values) for name, values in series):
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


_LONGEST_LABEL = 256  # bytes, on average


def is_parquet(path: Path) -> bool:
    """Whether a file is Parquet, by its first bytes. A pipe is not read, and gives False."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


def read_parquet(source: Path | io.BytesIO, origin: str, reading: Reading) -> Table:
    """Reads a Parquet table. Its ``embedded`` names the column that holds images, if there is one."""
    import pyarrow.parquet

    with parsing(origin), pyarrow.parquet.ParquetFile(source) as file:
        schema, rows, sizes = file.schema_arrow, file.metadata.num_rows, Counter[str]()
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features") or {}
        blobs = [field.name for field in schema if _holds_files(field, sizes[field.name] / max(rows, 1))]
        nested = [f.name for f in schema if pa.types.is_nested(f.type) and f.name not in reading.tags]
        plain = [
            name for name in schema.names if name not in blobs + nested and not _is_index(schema.field(name))
        ]
        chosen = [name for name in plain if name == plain[0] or is_needed(name, reading, text=not blobs)]
        require_within(
            f"Unpacked, {origin}", sum(sizes[name] for name in chosen), rows=rows, columns=len(chosen)
        )
        columns = {name: _named(file.read([name])[name], features.get(name)) for name in chosen}
    table = from_arrays(columns, origin, reading)
    images = [name for name in blobs if (features.get(name) or {}).get("_type", "Image") == "Image"]
    others = [name for name in dict.fromkeys(blobs + nested) if name not in images[:1]]
    return table._replace(notes=(*left_out(others), *table.notes), embedded=next(iter(images), None))


def _holds_files(field: pa.Field, mean_size: float) -> bool:
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    binary = field.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(field.type)
    return binary and (mean_size > _LONGEST_LABEL or field.name.lower().startswith(("image", "img")))


def _is_index(field: pa.Field) -> bool:
    """Whether a field holds the row numbers that pandas stores."""
    return field.name.startswith("__index_level_") and pa.types.is_integer(field.type)


def _named(values: pa.ChunkedArray, feature: Any) -> Any:
    """Hugging Face's class numbers, or lists of them, as their names. -1 is missing."""
    feature = feature[0] if isinstance(feature, list) else (feature or {}).get("feature", feature)
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel" or not feature.get("names"):
        return values
    counts = Counter[str](feature["names"])
    names = [name if counts[name] == 1 else f"{name} ({i})" for i, name in enumerate(feature["names"])]
    if pa.types.is_nested(values.type):
        return [cell and [names[i] for i in cell if i >= 0] for cell in values.to_pylist()]
    return pd.Categorical.from_codes(values.fill_null(-1).to_numpy(), names)


TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | np.ndarray
ROW_NAMES = "row name"
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".json", ".jsonl", ".mat"}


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
    columns = [replace(c.unguarded(), name=c.name or f"column {i}") for i, c in enumerate(table.columns, 1)]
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
    return Path(path.stem).stem if path.suffix.lower() in _PACKED else path.stem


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
