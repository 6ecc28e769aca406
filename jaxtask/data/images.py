"""Images decoded once, into a file that is mapped and may exceed memory.

An entry is a folder of two raw arrays with a record per row: ``pixels``, and ``records`` of its geometry,
which is zero for an unreadable image, and a checksum. Both grow by plain writes under another name, so a full
disk is an error and not a signal, and a killed process leaves a prefix to go on from. Renaming the folder
publishes it.
"""

import errno
import functools
import logging
import operator
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from jaxtask._core import cache
from jaxtask._core.errors import InputError
from jaxtask._core.files import NO_ROOM
from jaxtask._core.framing import Framing
from jaxtask._core.progress import track
from jaxtask.data.dataset import Dataset, ImageSource, require_images
from jaxtask.data.decoding import Decoded, decode_or_skip, depth_key, place_parts

_BLOCK = 512
_RECORD = np.dtype([("geometry", "<i4", 3), ("checksum", "<u4")])
_log = logging.getLogger(__name__)


class Images(NamedTuple):
    """A data set's decoded images, in the order of its rows.

    Attributes:
        pixels: Read-only uint8 ``[rows, size, size, 3]``, mapped from disk; black where unreadable.
        parts: Keypoints ``[rows, parts, 2]`` as x and y in 0..1, NaN where hidden; None if there are none.
        readable: Boolean ``[rows]``, true where the image could be decoded.
    """

    pixels: np.ndarray
    parts: np.ndarray | None
    readable: np.ndarray


def load_images(dataset: Dataset, *, size: int | Framing, skip_unreadable: bool = False) -> Images:
    """Loads a data set's images, upright and stretched to ``size`` x ``size``, and caches them on disk.

    ``size`` may also be an encoder's ``framing``. If that crops the images, the result's ``parts`` is None.
    A missing or damaged image raises InputError, unless ``skip_unreadable`` asks to mark it and go on.
    """
    source = require_images(dataset)
    framing = size if isinstance(size, Framing) else Framing(operator.index(size))
    if framing.size < 1:
        raise InputError(f"The image size must be at least 1 pixel, not {framing.size}.")
    entry = cache.entry("images", source.fingerprint() + depth_key(source), framing)
    if not _is_current(entry, source, framing, skip_unreadable):
        with _lock(entry := cache.writable(entry)):
            if not _is_current(entry, source, framing, skip_unreadable):
                _build(entry, source, framing, skip_unreadable)
    cache.hold(entry)
    geometry = _geometry(entry)
    readable = geometry[:, 0] > 0
    if not readable.all():
        first = source.name(int(readable.argmin()))
        if not readable.any():
            remedy = f"Check that {first} exists and is not damaged."
            raise InputError(f"No image of {dataset.name} can be read. {remedy}")
        _warn_once(f"Skipped {(~readable).sum():,} unreadable images, such as {first}.")
    pixels = np.memmap(entry / "pixels", np.uint8, "r", shape=(len(source), framing.size, framing.size, 3))
    parts = None if dataset.parts is None or framing.short_side else place_parts(dataset.parts, geometry)
    return Images(pixels, parts, readable)


@functools.lru_cache
def _warn_once(message: str) -> None:
    """Logs a warning only once, since one command may load the same images many times."""
    _log.warning("%s", message)


def _lock(entry: Path) -> FileLock:
    """The lock that lets one process at a time build an entry. It is released if that process is killed."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
        lock.release()
    except Timeout:
        _log.info("Waiting for another process that is decoding the same images.")
    return lock


def _geometry(folder: Path) -> np.ndarray:
    return np.fromfile(folder / "records", _RECORD)["geometry"]


def _checksum(content: bytes, geometry: np.ndarray) -> int:
    return zlib.crc32(content, zlib.crc32(geometry.data))


def _sound_rows(folder: Path, size: int) -> int:
    """How many of an entry's first rows pass their checksums. A process checks unchanged files once."""
    try:
        stats = [(folder / name).stat() for name in ("pixels", "records")]
        return _verify(folder, size, tuple((s.st_ino, s.st_size, s.st_ctime_ns) for s in stats))
    except OSError:
        return 0


@functools.lru_cache
def _verify(folder: Path, size: int, _state: object) -> int:
    records = np.fromfile(folder / "records", _RECORD)
    checksums = records["checksum"].tolist()
    with (folder / "pixels").open("rb", buffering=2**20) as pixels:
        for row, geometry in enumerate(records["geometry"]):
            if _checksum(pixels.read(3 * size**2), geometry) != checksums[row]:
                return row
    return len(records)


def _is_current(entry: Path, source: ImageSource, framing: Framing, skip: bool) -> bool:
    """Whether the entry is whole. Its unreadable images are tried again: the fault may have passed."""
    if _sound_rows(entry, framing.size) != len(source):
        if entry.exists():
            _warn_once(f"The decoded images in {entry} are damaged, and are decoded again.")
        return False
    unreadable = np.flatnonzero(_geometry(entry)[:, 0] == 0)
    return not any(decode_or_skip(source, int(row), framing, skip) for row in unreadable)


def _build(entry: Path, source: ImageSource, framing: Framing, skip: bool) -> None:
    partial = entry.with_suffix(".partial")
    done = _sound_rows(partial, framing.size)
    if done and not skip:  # An interrupted call may have skipped some.
        done = int(np.append(_geometry(partial)[:done, 0], [0]).argmin())
    needed = (len(source) - done) * 3 * framing.size**2
    shutil.rmtree(entry, ignore_errors=True)
    try:
        if shutil.disk_usage(entry.parent).free < needed:
            raise OSError(errno.ENOSPC, "No space")
        framing.check()
        partial.mkdir(exist_ok=True)
        _append(partial, source, framing, skip, done)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(
            f"There is no room in {entry.parent} for {needed / 1e6:,.1f} MB of decoded images. Free some "
            "space, choose a smaller image size, or set JAXTASK_CACHE to a folder on another disk."
        ) from error
    partial.rename(entry)
    cache.hold(entry)
    cache.trim(entry)


def _append(folder: Path, source: ImageSource, framing: Framing, skip: bool, done: int) -> None:
    with (
        (folder / "pixels").open("ab") as pixels,
        (folder / "records").open("ab") as records,
        ThreadPoolExecutor(min(32, os.cpu_count() or 1)) as pool,
    ):
        pixels.truncate(done * 3 * framing.size**2)
        records.truncate(done * _RECORD.itemsize)
        blocks = (range(len(source))[start : start + _BLOCK] for start in range(done, len(source), _BLOCK))
        attempt = functools.partial(decode_or_skip, source, size=framing, skip=skip)
        images = (own or Decoded.blank(framing.size) for rows in blocks for own in pool.map(attempt, rows))
        for image in track(images, "Decoding images", len(source), done):
            content, geometry = image.pixels.tobytes(), np.array(image.geometry, "<i4")
            pixels.write(content)
            records.write(np.array((geometry, _checksum(content, geometry)), _RECORD).tobytes())
            pixels.flush()
            records.flush()
        os.fsync(pixels.fileno())
        os.fsync(records.fileno())
