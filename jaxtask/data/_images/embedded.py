"""Images inside Parquet files, as Hugging Face stores them."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxtask.data._images.opening import may_be_deep, spread_over
from jaxtask.data._images.sources import ImageFiles

_lock = threading.Lock()


class ParquetImages:
    """The encoded images in one column of several Parquet shards, read a row group at a time."""

    def __init__(self, paths: Sequence[Path], column: str):
        from pyarrow.parquet import read_metadata

        self._paths, self._column = [path.absolute() for path in paths], column
        shards = {path: read_metadata(path) for path in self._paths}
        self._groups = [(path, i) for path, shard in shards.items() for i in range(shard.num_row_groups)]
        self._starts = [0, *accumulate(shards[path].row_group(i).num_rows for path, i in self._groups)]

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, row: int) -> str:
        path, group = self._groups[place := bisect_right(self._starts, row) - 1]
        return f"{path} (row {row - self._starts[place - group] + 1})"

    def read(self, row: int) -> bytes:
        path, group = self._groups[place := bisect_right(self._starts, row) - 1]
        with _lock:
            cell = _row_group(path, group, self._column, path.stat().st_mtime_ns)[
                row - self._starts[place]
            ].as_py()
        if isinstance(cell, dict):
            return cell["bytes"] or ((path.parent / cell["path"]).read_bytes() if cell.get("path") else b"")
        return cell or b""

    def deep_sample(self) -> Iterator[bytes]:
        """A sample of the images, if the first may be 16-bit. Each may need a row group to be read."""
        with suppress(OSError):
            if len(self) and may_be_deep(self.read(0)):
                yield from map(self.read, spread_over(len(self)))

    def fingerprint(self) -> str:
        return ImageFiles("/", self._paths).fingerprint() + self._column


@lru_cache(maxsize=2)
def _row_group(path: Path, group: int, column: str, _version: int) -> Any:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            return file.read_row_group(group, [column])[column]
    except pa.ArrowInvalid as error:
        raise OSError(str(error)) from error
