"""Where images are: in files, in memory, or inside Parquet files."""

import hashlib
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask.data.decoding import as_rgb, may_be_deep, open_image, spread_over

_SUFFIXES = ".avif .bmp .gif .heic .heif .hif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
SUFFIXES = frozenset(_SUFFIXES.split())
_lock = threading.Lock()


class ImageFiles:
    """Images on disk: one file per row, at ``root / relative_path``. They need not exist until read."""

    whole: "ImageFiles | None" = None  # The source of this subset, whose bit depth it shares.

    def __init__(self, root: str | os.PathLike[str], relative_paths: Iterable[str | os.PathLike[str]]):
        self.root = Path(root).absolute()
        self.relative_paths = tuple([os.fspath(path) for path in relative_paths])

    def __len__(self) -> int:
        return len(self.relative_paths)

    def name(self, row: int) -> str:
        return str(self.root / self.relative_paths[row])

    def read(self, row: int) -> bytes:
        return (self.root / self.relative_paths[row]).read_bytes()

    def none_exists(self) -> bool:
        """Whether every file is missing."""
        return not any(os.path.exists(self.name(row)) for row in range(len(self)))  # noqa: PTH110

    def deep_sample(self) -> Iterator[bytes]:
        """The contents of a sample of the files, keeping only those that may be 16-bit."""
        for row in spread_over(len(self)):
            with suppress(OSError, ValueError), Path(self.name(row)).open("rb") as file:
                if may_be_deep(head := file.read(32)):
                    yield head + file.read()

    def take(self, rows: np.ndarray) -> Self:
        """The files of these rows."""
        some = type(self)(self.root, [self.relative_paths[row] for row in rows.tolist()])
        some.whole = self
        return some

    def fingerprint(self) -> str:
        """A digest of each file's path, size and timestamps, so moving the files changes it too."""
        root = str(self.root.resolve())
        digest = hashlib.sha256(os.fsencode(root))
        for path in self.relative_paths:
            try:
                stat = os.stat(os.path.join(root, path))  # noqa: PTH116, PTH118 (thrice as fast)
                state = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            except OSError:
                state = "missing"
            digest.update(ascii((path, state)).encode())
        return digest.hexdigest()


class PartialFiles(ImageFiles):
    """A published data set's images, all in one folder, of which a user may have only some."""


class ImageArrays:
    """Images in memory: uint8 ``[rows, height, width]``, or with a last axis of 1, 3 or 4 channels."""

    def __init__(self, pixels: np.ndarray):
        pixels = np.asarray(pixels)
        shaped = pixels.ndim == 3 or (pixels.ndim == 4 and pixels.shape[-1] in (1, 3, 4))
        if pixels.dtype != np.uint8 or not shaped:
            raise InputError(
                f"Images must be uint8 [rows, height, width] or [rows, height, width, 1, 3 or 4], not "
                f"{pixels.dtype} {list(pixels.shape)}. Scale them to 0..255 and put the channels last."
            )
        self.pixels = pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def name(self, row: int) -> str:
        return f"image {row}"

    def read(self, row: int) -> np.ndarray:
        return np.asarray(as_rgb(open_image(self.pixels[row])))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.pixels.shape).encode())
        for image in self.pixels:
            digest.update(image.tobytes())
        return digest.hexdigest()


class ImageList(ImageArrays):
    """Images in memory that may differ in size: PIL images, or arrays of the kinds in ``ImageArrays``."""

    def __init__(self, images: Iterable[Any]):
        from PIL import Image, ImageOps

        self.pixels: list[np.ndarray] = []  # type: ignore[assignment]
        for image in images:
            if isinstance(image, Image.Image):
                upright = ImageOps.exif_transpose(image)
                self.pixels.append(np.asarray(upright if image.mode.startswith("I") else as_rgb(upright)))
            elif np.ndim(image) in (2, 3):
                self.pixels.append(ImageArrays(np.asarray(image)[None]).read(0))
            else:
                raise InputError(f"Give images as paths, or else as PIL images or arrays, not {image!r:.60}.")

    def read(self, row: int) -> np.ndarray:
        return self.pixels[row]

    def deep_sample(self) -> Iterator[np.ndarray]:
        """A sample of the images, from which the bit depth of any 16-bit ones is judged."""
        return map(self.read, spread_over(len(self)))

    def fingerprint(self) -> str:
        return digest(*self.pixels)


class ParquetImages:
    """The encoded images in one column of several Parquet shards, read a row group at a time."""

    def __init__(self, paths: Sequence[Path], column: str):
        from pyarrow.parquet import read_metadata

        self._paths, self.column = [path.absolute() for path in paths], column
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
            cells = _row_group(path, group, self.column, path.stat().st_mtime_ns)
        cell = cells[row - self._starts[place]].as_py()
        if isinstance(cell, dict):
            return cell["bytes"] or ((path.parent / cell["path"]).read_bytes() if cell.get("path") else b"")
        return cell or b""

    def deep_sample(self) -> Iterator[bytes]:
        """A sample of the images, if the first may be 16-bit. Each may need a row group to be read."""
        with suppress(OSError):
            if len(self) and may_be_deep(self.read(0)):
                yield from map(self.read, spread_over(len(self)))

    def fingerprint(self) -> str:
        return ImageFiles("/", self._paths).fingerprint() + self.column


@lru_cache(maxsize=2)
def _row_group(path: Path, group: int, column: str, _version: int) -> Any:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            return file.read_row_group(group, [column])[column]
    except pa.ArrowInvalid as error:
        raise OSError(str(error)) from error
