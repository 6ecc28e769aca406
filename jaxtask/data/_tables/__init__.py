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
from jaxtask.data._tables.cells import (
    LIMITS,
    Column,
    Notes,
    Table,
    cell_text,
    parsing,
    require_within,
    unguarded,
)
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data._tables.exports import labelled_lines, without_rejected
from jaxtask.data._tables.header import SAMPLE_ROWS, as_table, columns_of, find_header
from jaxtask.data._tables.json_forms import read_json
from jaxtask.data._tables.labels import are_tags, unlisted
from jaxtask.data._tables.roles import CLASS_NAMES, holds_text, is_needed
from jaxtask.data.sources import ImageArrays, ImageList, ParquetImages

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | np.ndarray
ROW_NAMES = "row name"
TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".json", ".jsonl", ".mat"}
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".zip"}
_NOT_READ = re.compile(
    r"ya?ml|toml|xml|md|conllu?|pdf|docx?|rtf|db|sql(ite3?)?|duckdb|arrow|feather|avro|h(df)?5|pkl|pickle|pt"
    r"|tfrecords?|rds|rda(ta)?|sas7bdat|sav|dta|tar|tgz|7z|rar"
)
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252"
_PARQUET = b"PAR1\x15"
_LONGEST_LABEL = 256  # bytes, on average


def read_table(source: TableSource, reading: Reading = GUESSING) -> Table:
    """The table in a file, a DataFrame, a dict of columns or an array. Every column gets a name."""
    if isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), reading)
    elif isinstance(source, pd.DataFrame):
        table = _from_frame(source, "The table", reading)
    elif isinstance(source, Mapping | np.ndarray):
        table = _from_arrays(source if isinstance(source, Mapping) else {"": source}, "The table", reading)
    else:
        kind = type(source).__name__
        raise InputError(f"A table is a path, a DataFrame or a dict of columns, not a {kind}.")
    if not table.rows:
        raise InputError(" ".join([f"{table.origin} has no rows.", *table.notes]))
    names = [name or f"column {i}" for i, name in enumerate(table.names, 1)]
    if any(table.names) and not table.names[0]:
        names[0] = ROW_NAMES
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table.origin} has several columns named {listing(twice)}. Rename or remove them.")
    columns = [replace(c.unguarded(), name=name) for c, name in zip(table.columns, names, strict=True)]
    return without_rejected(table._replace(columns=columns), reading)


def table_name(path: Path) -> str:
    """What reports call a table: its file's name without the endings."""
    return Path(path.stem).stem if path.suffix.lower() in _PACKED else path.stem


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is compressed."""
    from xopen import xopen

    require_within(path, path.stat().st_size)
    packed = io.BytesIO(path.read_bytes())
    with parsing(path), xopen(packed, "rb", threads=0) as file:
        file.seek(LIMITS["bytes"])  # This keeps nothing of what it unpacks.
        require_within(f"Unpacked, {path}", LIMITS["bytes"] + len(file.read(1)))
        file.seek(0)
        return file.read()


def as_utf8(content: bytes, origin: object, encoding: str | None = None) -> tuple[bytes, list[str]]:
    """Text as UTF-8, with plain line ends and no byte-order mark; and a note if its encoding is a guess."""
    content, notes = content.removesuffix(b"\x1a"), []
    if encoding or not content.isascii() or b"\0" in content:  # Plain ASCII is UTF-8 already.
        name = encoding or _encoding_of(content)
        try:
            content = content.decode(name).replace("\ufeff", "").replace("\0", "").encode()
        except UnicodeError:
            raise InputError(
                f"{origin} is not a table or text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it "
                "as 'CSV UTF-8', or name its encoding with --encoding."
            ) from None
        if not encoding and not name.lower().startswith("utf") and not content.isascii():
            notes.append(f"Took the text for {name}. If names look wrong, give --encoding.")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content, notes


def _encoding_of(content: bytes) -> str:
    import chardet  # It takes a tenth of a second to load.

    found = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS.split())
    # Western accents stand alone or in pairs. Other scripts have long runs of bytes outside ASCII.
    runs = [] if found["encoding"] != "Windows-1252" else [*map(len, re.findall(rb"[\x80-\xff]+", content))]
    if 2 * sum(run for run in runs if run > 2) > sum(runs):
        found = chardet.detect(content, max_bytes=len(content))
    return found["encoding"] or "utf-8"


def read_text(path: Path) -> bytes:
    """A text file as UTF-8."""
    return as_utf8(read_bytes(path), path)[0]


def _from_file(path: Path, reading: Reading) -> Table:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the file that holds the table.")
    ending = path.name.removeprefix(table_name(path))[1:].partition(".")[0].lower()
    if _NOT_READ.fullmatch(ending):
        problem = f"{path} is {ending.replace('yml', 'yaml').upper()}, a format that is not read."
        raise InputError(f"{problem} Save it as CSV or JSON Lines, with a row for each example.")
    if _is_parquet(path):
        table = _from_parquet(path, str(path), reading)
    else:
        table = _from_content(read_bytes(path), str(path), reading)
    pa.default_memory_pool().release_unused()
    return table._replace(name=table_name(path), folder=path.parent)


def _from_content(content: bytes, origin: str, reading: Reading) -> Table:
    file = io.BytesIO(content)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{origin} is an old or password-protected Excel file. Save it as .xlsx or CSV.")
    if content.startswith(_PARQUET):
        return _from_parquet(file, origin, reading)
    if content.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        with parsing(origin):
            held = {"": np.load(file)} if content[0] == 0x93 else _unzip(file, origin)
        read: Any = {bytes: _from_content, list: _from_sheets, dict: _from_arrays}[type(held)]
        return read(held, origin, reading)
    text, notes = as_utf8(content, origin, reading.encoding)
    if fenced := re.fullmatch(rb"(?s)\s*```\w*(\n.*\n)```\s*", text):
        text = fenced[1]
    if re.match(rb"\s*<(!doctype|html|\?xml)", text[:200], re.IGNORECASE):
        raise InputError(f"{origin} holds XML, not a table: it may be a web page. Save it as CSV or JSON.")
    if re.match(rb'(\s*(#|//).*\n)*+\s*(\[\s*[\[{]|\{\s*")', text):
        table = _from_arrays(read_json(text, origin), origin, reading)
    elif re.match(rb"(\s*%.*\n)*+\s*@relation\s", text, re.IGNORECASE):
        from scipy.io import arff

        with parsing(f"{origin}, as ARFF,"):
            records = arff.loadarff(io.StringIO(text.decode()))[0]
        table = _from_arrays({"": records}, origin, reading)
    elif not reading.header and (columns := labelled_lines(text)):
        table = _from_arrays(columns, origin, reading)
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
    notes = [f"Read the largest sheet, {sheet.title!r}, not {listing(others)}."] if others else []
    return table._replace(notes=(*notes, *table.notes))


def _is_parquet(path: Path) -> bool:
    """Whether a file is Parquet, by its first bytes. A pipe is not read, and gives False."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def _from_parquet(source: Path | io.BytesIO, origin: str, reading: Reading) -> Table:
    """Reads only the columns that are needed. Any images stay in the file."""
    import pyarrow.parquet

    with parsing(origin), pyarrow.parquet.ParquetFile(source) as file:
        schema, rows, sizes = file.schema_arrow, file.metadata.num_rows, Counter[str]()
        for group in map(file.metadata.row_group, range(file.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features") or {}
        blobs = [field.name for field in schema if _holds_files(field, sizes[field.name] / max(rows, 1))]
        listed = (*reading.tags, *reading.columns, *CLASS_NAMES)
        nested = [f.name for f in schema if pa.types.is_nested(f.type) and f.name not in listed]
        plain = [field.name for field in schema if field.name not in blobs + nested and not _is_index(field)]
        chosen = [name for name in plain if name == plain[0] or is_needed(name, reading, text=not blobs)]
        require_within(f"Unpacked, {origin}", sum(sizes[n] for n in chosen), rows=rows, columns=len(chosen))
        columns = {name: _named(file.read([name])[name], features.get(name)) for name in chosen}
    table = _from_arrays(columns, origin, reading)
    images = [name for name in blobs if (features.get(name) or {}).get("_type", "Image") == "Image"]
    others = [name for name in dict.fromkeys(blobs + nested) if name not in images[:1]]
    embedded = ParquetImages([source], images[0]) if images and isinstance(source, Path) else None
    return table._replace(notes=(*_left_out(others), *table.notes), embedded=embedded)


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


def _from_frame(frame: pd.DataFrame, origin: str, reading: Reading) -> Table:
    """A DataFrame as a table. A named or non-integer index is a column too."""
    series = list(frame.items())
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = [(name, frame.index.get_level_values(i)) for i, name in enumerate(frame.index.names)]
        series = [(name, level) for name, level in levels if name not in frame.columns] + series
    return _from_series(series, origin, reading)


def _from_arrays(arrays: Mapping[Any, Any], origin: str, reading: Reading) -> Table:
    """A column for each vector, for each field of a record array, and for each column of a matrix."""
    series: list[tuple[Any, Any]] = []
    for name, given in arrays.items():
        if isinstance(given, pa.Array | pa.ChunkedArray):
            given = pd.arrays.ArrowExtensionArray(given)
        elif name in reading.tags and isinstance(given, list):
            given = pd.Series(given, dtype=object).array
        if isinstance(given, pd.Series | pd.api.extensions.ExtensionArray | pd.Index) or _are_images(given):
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
    columns, nested, notes, images = list[Column](), [], Notes(), None
    for name, values in ((unguarded(cell_text(name)), values) for name, values in series):
        if images is None and _are_images(values):
            images = ImageArrays(values) if getattr(values, "ndim", 0) > 1 else ImageList(values)
            continue
        if columns and not is_needed(name, reading):
            continue
        cells = np.array([*map(_as_json, values)], object) if name in reading.tags else values
        if _are_images(values) or not (column := _column(name, cells) or _list_column(name, values)):
            nested.append(name)
            continue
        remarks = Notes() if holds_text(column, reading) else notes
        columns.append(column.tidied(reading.literal or column.categorical, remarks))
        require_within(origin, rows=len(column.codes), columns=len(columns))
        if len(column.codes) != len(columns[0].codes):
            raise InputError(
                f"{origin} has {len(columns[0].codes):,} rows in {columns[0].name!r} but "
                f"{len(column.codes):,} in {column.name!r}. Every column needs one value for each row."
            )
    table = Table(origin, columns, notes=(*_left_out(nested), *notes.sentences()), embedded=images)
    if images and len(images) != table.rows:
        raise InputError(f"{origin} has {len(images):,} images for {table.rows:,} rows. Give each row one.")
    return table


def _are_images(values: Any) -> bool:
    """Whether a column holds PIL images, or arrays of pixels."""
    first = next(iter(values), None) if np.iterable(values) else None
    if isinstance(first, np.ndarray):
        return first.dtype == np.uint8 and first.ndim > 1 and first.shape[2:] in ((), (1,), (3,), (4,))
    return hasattr(first, "getpixel")


def _list_column(name: str, values: Any) -> Column | None:
    """Lists as text, if they hold labels: at most one each, or tags. None for other objects."""
    lists = (cell.get("choices", [cell]) if isinstance(cell, dict) else cell for cell in values)
    items = (item for cell in lists if pd.api.types.is_list_like(cell) for item in cell)
    if values.ndim != 1 or not all(isinstance(item, str | int | np.integer) for item in items):
        return None
    if are_tags(column := Column.from_rows(name, [*map(_as_json, values)])):
        return column
    column = unlisted(column)
    return None if any(value[0] in "[{" for value in column.values) else column


def _left_out(nested: list[str]) -> list[str]:
    """The note on columns that hold lists or other objects."""
    note = f"Left out {listing(nested)}: not one value for each row. For lists, see --tags."
    return [note] if nested else []


def _as_json(cell: Any) -> Any:
    """A list of tags, or a dict that holds one, as the text that a CSV file would have for it."""
    if isinstance(cell, dict):
        return json.dumps(cell, ensure_ascii=False, default=list)
    return (
        json.dumps([*map(cell_text, cell)], ensure_ascii=False) if pd.api.types.is_list_like(cell) else cell
    )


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
