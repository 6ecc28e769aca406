"""Parquet files, with Hugging Face's class names. Only the columns that may hold labels are read."""

import io
import json
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxtask._core.reading import Reading
from jaxtask.data._tables.arrays import from_arrays, left_out
from jaxtask.data._tables.columns import Table
from jaxtask.data._tables.roles import is_needed
from jaxtask.data._tables.text import parsing, require_within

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
