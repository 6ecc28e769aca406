"""The disk cache, which only saves time. An entry that is missing or damaged is computed again."""

import hashlib
import io
import json
import logging
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxtask._core.errors import InputError
from jaxtask._core.files import atomic, local

if TYPE_CHECKING:  # Every command asks for the folder, and --help must not wait for NumPy.
    import numpy as np

_USUAL_GB = 10
_held: set[Path] = set()
_log = logging.getLogger(__name__)


class Kind(NamedTuple):
    """One kind of entry. Raise its ``version`` with any change to what is computed, or how it is stored.

    That also retires the entries of the kinds that are ``made_from`` it.
    """

    version: int
    holds: str
    made_from: str | None = None


KINDS = {
    "images": Kind(2, "Decoded images"),
    "features": Kind(2, "Networks' features, by image or text", "images"),
    "clip": Kind(2, "CLIP's embeddings, by image", "images"),
    "accuracies": Kind(2, "Slow evaluations of few-shot runs", "images"),
    "rivals": Kind(1, "FID, EMD and Task2Vec of episodes", "features"),
    "estimates": Kind(1, "Held-out predictions and learning curves of estimates"),
    "compiled": Kind(1, "Compiled programs"),  # JAX names them by the program and its own version.
}


def root() -> Path:
    """The cache's folder: ``JAXTASK_CACHE``, or else the user's cache folder."""
    from platformdirs import user_cache_path

    return local(os.environ.get("JAXTASK_CACHE") or user_cache_path("jaxtask", appauthor=False)).absolute()


def entry(kind: str, *key: object) -> Path:
    """Where to keep a result. ``key`` must name all that it depends on, by its repr."""
    version, _, source = KINDS[kind]
    name = hashlib.sha256(repr((source and entry(source).name, key)).encode()).hexdigest()[:32]
    return root() / kind / f"v{version}-{name}"


def writable(path: Path) -> Path:
    """``path`` if the cache can be written; otherwise a temporary path that lasts as long as this process."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent):
            return path
    except OSError:
        _warn_once(root())
        return Path(_scratch().name, path.name)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jaxtask-", ignore_cleanup_errors=True)


@cache
def _warn_once(folder: Path) -> None:
    _log.warning("Progress could not be kept in %s. To keep it, set JAXTASK_CACHE to another folder.", folder)


def entries(kind: str = "*") -> list[Path]:
    """The cache's entries, from any version of jaxtask. Other files in its folder are ignored."""
    ours = root().glob(f"{kind}/v[0-9]*-{'[0-9a-f]' * 32}*")
    return sorted([*ours, *(root().glob("compiled/*-cache") if kind in ("*", "compiled") else ())])


def sizes() -> dict[str, int]:
    """The size in bytes of each kind of entry."""
    total = dict.fromkeys(KINDS, 0)
    for path in entries():
        total[path.parent.name] = total.get(path.parent.name, 0) + _use_of(path)[1]
    return total


def clear(kind: str = "*") -> None:
    """Deletes the entries of a kind, or all."""
    for path in entries(kind):
        _delete(path)


def limit() -> float:
    """The cache's size limit in bytes, from ``JAXTASK_CACHE_GB``."""
    given = os.environ.get("JAXTASK_CACHE_GB") or _USUAL_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"JAXTASK_CACHE_GB is {given!r}. Give the cache's limit in gigabytes, such as 50.")


def hold(path: Path) -> None:
    """Marks an entry as used, and keeps this process from evicting it."""
    _held.add(path)
    _touch(path)


def trim(newest: Path) -> None:
    """Evicts the least recently used entries down to the limit. Held ones are kept, and not counted."""
    pieces = [
        piece
        for path in entries()
        for piece in (path.glob("[!.]*") if path.is_dir() and path.parent.name != "images" else [path])
        if piece not in _held and piece != newest and piece.suffix != ".lock"
    ]
    room = limit() - (0 if newest in _held else _use_of(newest)[1])
    for (used, size), piece in sorted(((_use_of(piece), piece) for piece in pieces), reverse=True):
        room -= size
        if room < 0 and not (piece.suffix == ".partial" and time.time() - used < 3600):
            with suppress(OSError):
                _delete(piece)


def _use_of(path: Path) -> tuple[float, int]:
    """An entry's time of last use and size in bytes. Another process may evict it at any time."""
    try:
        stats = [file.stat() for file in (path.iterdir() if path.is_dir() else [path])]
        return max(stat.st_mtime for stat in (path.stat(), *stats)), sum(stat.st_size for stat in stats)
    except OSError:
        return 0, 0


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def timed(compute: Callable[[], Any]) -> tuple[Any, float]:
    """The result of ``compute``, and the seconds that it took."""
    start = time.perf_counter()
    return compute(), time.perf_counter() - start


def cached(path: Path, compute: Callable[[], Any], *, above: float = 0) -> tuple[Any, float]:
    """A JSON-compatible result and the seconds it took. It is cached if that was more than ``above``."""
    if (stored := _load(path, "json")) is not None:
        _touch(path)
        result, seconds = json.loads(stored.item())
        return result, seconds
    result, seconds = timed(compute)
    if seconds > above:
        _save(path, json=json.dumps([result, seconds]).encode())
    return result, seconds


def cached_arrays(path: Path, compute: Callable[[], Iterable[Any]]) -> list["np.ndarray"]:
    """The arrays that ``compute`` returns, cached at ``path``."""
    import numpy as np

    count = _load(path, "count")
    arrays: list[Any] = [None] if count is None else [_load(path, str(place)) for place in range(count)]
    if any(array is None for array in arrays):
        arrays = [np.asarray(array) for array in compute()]
        _save(path, count=len(arrays), **{str(place): array for place, array in enumerate(arrays)})
    _touch(path)
    return arrays


def cached_rows(
    folder: Path,
    keys: Sequence[str],
    compute: Callable[[list[int]], Iterable[tuple[Iterable[int], "np.ndarray"]]],
) -> list["np.ndarray | None"]:
    """A row of numbers for each key, from the cache or else from ``compute``.

    ``compute`` is given the indices of the uncached keys, and yields chunks of (indices, rows). Each chunk is
    cached as it comes. A key that it skips gets None.
    """
    rows = dict(_stored_rows(folder, set(keys)))
    if missing := [place for place, key in enumerate(keys) if key not in rows]:
        for places, values in compute(missing):
            names = [keys[place] for place in places]
            _save(folder / hashlib.sha256(repr(names).encode()).hexdigest()[:32], keys=names, values=values)
            rows.update(zip(names, values, strict=True))
    return [rows.get(key) for key in keys]


def _stored_rows(folder: Path, wanted: set[str]) -> Iterator[tuple[str, "np.ndarray"]]:
    for path in folder.glob("[!.]*"):
        keys = [] if (stored := _load(path, "keys")) is None else stored.tolist()
        places = [place for place, key in enumerate(keys) if key in wanted]
        if places and (values := _load(path, "values")) is not None:
            _touch(path)
            yield from zip([keys[place] for place in places], values[places], strict=True)


def _load(path: Path, name: str) -> "np.ndarray | None":
    """One array of a cached archive; None if it is missing or fails its checksum."""
    import numpy as np

    try:
        with zipfile.ZipFile(path) as archive:
            content = archive.read(f"{name}.npy")
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile):
        return None
    return np.load(io.BytesIO(content))


def _save(path: Path, **arrays: Any) -> None:
    """Writes arrays to the cache. A failure, such as a full disk, only gives a warning."""
    import numpy as np

    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
    except OSError:
        _warn_once(root())
    trim(path)
