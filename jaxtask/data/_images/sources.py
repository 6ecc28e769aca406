"""Images in files and in memory."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.data._images.decoding import as_rgb
from jaxtask.data._images.opening import may_be_deep, spread_over

HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
_USUAL = ".avif .bmp .gif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
SUFFIXES = HEIF_SUFFIXES.union(_USUAL.split())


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
        return as_rgb(self.pixels[row])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.pixels.shape).encode())
        for image in self.pixels:
            digest.update(image.tobytes())
        return digest.hexdigest()
