"""The disk cache, which only saves time. An entry that is missing or damaged is computed again.

An entry is a folder of decoded images, a program that JAX compiled, or an SQLite database of results by key.
SQLite makes a write whole or absent, whatever other processes do, and a checksum guards each value.
"""

import hashlib
import io
import json
import logging
import math
import os
import shutil
import sqlite3
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from jaxtask._core.errors import InputError
from jaxtask._core.files import local

if TYPE_CHECKING:  # Every command asks for the folder, and --help must not wait for NumPy.
    import numpy as np

T = TypeVar("T")

_DEFAULT_GB = 10
_LOCK_SECONDS = 60
# The times of use have their own table, so that reading a value does not write it again.
_SCHEMA = """
    PRAGMA page_size = 8192;
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS items (id INTEGER PRIMARY KEY, key TEXT UNIQUE, checksum INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY, time REAL);
"""
_NO_SYNC = "PRAGMA synchronous = OFF;"  # A kill is still safe. What a power cut damages is computed again.
_SELECT = """
    SELECT wanted.key, items.id, checksum, CAST(ifnull(items.value, '') AS BLOB)
    FROM json_each(?) AS wanted CROSS JOIN items ON items.key = wanted.value
"""
_INSERT = """
    INSERT INTO items (key, checksum, value) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value
"""
_MARK_USED = "REPLACE INTO uses SELECT id, ? FROM items WHERE key IN (SELECT value FROM json_each(?))"
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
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
    "features": Kind(3, "Networks' features, by image or text", "images"),
    "clip": Kind(3, "CLIP's embeddings, by image", "images"),
    "accuracies": Kind(3, "Slow evaluations of few-shot runs", "images"),
    "rivals": Kind(2, "FID, EMD and Task2Vec of episodes", "features"),
    "duplicates": Kind(1, "Sets of duplicate rows"),
    "estimates": Kind(4, "Held-out predictions and learning curves of estimates"),
    "tuning": Kind(1, "Held-out predictions of fine-tuned models", "features"),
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
    given = os.environ.get("JAXTASK_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"JAXTASK_CACHE_GB is {given!r}. Give the cache's limit in gigabytes, such as 50.")


def hold(path: Path) -> None:
    """Marks an entry as used, and keeps this process from evicting it."""
    _held.add(path)
    with suppress(OSError):
        os.utime(path)


def trim(newest: Path) -> None:
    """Evicts the least recently used entries down to the limit. Held ones are kept, and not counted."""
    others = [path for path in entries() if path not in _held and path != newest and path.suffix != ".lock"]
    room = limit() - (0 if newest in _held else _use_of(newest)[1])
    for (used, size), path in sorted(((_use_of(path), path) for path in others), reverse=True):
        room -= size
        if room < 0 and not (path.suffix == ".partial" and time.time() - used < 3600):
            with suppress(OSError):
                _delete(path)


def _use_of(path: Path) -> tuple[float, int]:
    """An entry's time of last use and size in bytes. Another process may evict it at any time."""
    try:
        stats = [file.stat() for file in (path.iterdir() if path.is_dir() else [path])]
        return max(stat.st_mtime for stat in (path.stat(), *stats)), sum(stat.st_size for stat in stats)
    except OSError:
        return 0, 0


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def timed(compute: Callable[[], T]) -> tuple[T, float]:
    """The result of ``compute``, and the seconds that it took."""
    start = time.perf_counter()
    return compute(), time.perf_counter() - start


def cached(path: Path, compute: Callable[[], T], *, above: float = 0) -> tuple[T, float]:
    """The result of ``compute`` and the seconds that it took. It is cached if that was more than ``above``.

    The result may be any nesting of plain values, arrays, lists, dicts, tuples and a module's named tuples.
    Its arrays come back as NumPy's, whether or not it was cached.
    """
    stored = _read(path, ["layout", "arrays"])
    with suppress(KeyError, AttributeError, TypeError):  # It is missing, or a named tuple has since changed.
        return _unpack(json.loads(stored["layout"]), io.BytesIO(stored["arrays"]))
    result, seconds = timed(compute)
    arrays = io.BytesIO()
    layout = _pack((result, seconds), arrays)
    if seconds > above:
        _write(path, {"layout": json.dumps(layout).encode(), "arrays": arrays.getvalue()})
    arrays.seek(0)
    return _unpack(layout, arrays)


def _pack(value: Any, arrays: io.BytesIO) -> Any:
    """Describes a value in JSON's terms, and appends its arrays to ``arrays``. Nothing is pickled."""
    import numpy as np

    if hasattr(value, "__array__"):
        np.save(arrays, value, allow_pickle=False)
        return []
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__module__, type(value).__name__, [_pack(item, arrays) for item in items]]
    return value


def _unpack(layout: Any, arrays: io.BytesIO) -> Any:
    import numpy as np

    if not isinstance(layout, list):
        return layout
    if not layout:
        return np.load(arrays)[()]
    module, name, items = layout
    kind, values = getattr(sys.modules[module], name), [_unpack(item, arrays) for item in items]
    return kind(values) if kind in (dict, list, tuple) else kind._make(values)


def cached_rows(
    path: Path,
    keys: Sequence[str],
    compute: Callable[[list[int]], Iterable[tuple[Iterable[int], "np.ndarray"]]],
) -> list["np.ndarray | None"]:
    """A row of numbers for each key, from the cache or else from ``compute``.

    ``compute`` is given the indices of the uncached keys, and yields chunks of (indices, rows). Each chunk is
    cached as it comes. A key that it skips gets None. Rows from the cache are read-only.
    """
    import numpy as np

    rows, parse = {}, cache(np.dtype)
    for key, value in _read(path, keys).items():
        row_type, _, content = value.partition(b"\n")
        rows[key] = np.frombuffer(content, parse(row_type))[0]
    if missing := [place for place, key in enumerate(keys) if key not in rows]:
        for places, values in compute(missing):
            new = dict(zip([keys[place] for place in places], values, strict=True))
            header = f"{values.shape[1:]}{values.dtype.str}\n".encode()  # Such as "(384,)<f4".
            _write(path, {key: header + row.tobytes() for key, row in new.items()})
            rows.update(new)
    return [rows.get(key) for key in keys]


def _connect(path: Path, mode: str) -> closing[sqlite3.Connection]:
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", timeout=_LOCK_SECONDS, uri=True)
    return closing(database)


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _read(path: Path, keys: Sequence[str]) -> dict[str, bytes]:
    """The values of those keys that are stored and whole. They are marked as used, if the cache allows."""
    values, used = {}, []
    with suppress(sqlite3.Error, UnicodeError), _connect(path, "rw") as database, database:
        database.execute(_NO_SYNC)
        for place, item, checksum, value in database.execute(_SELECT, [json.dumps(keys)]):
            if checksum == _checksum(keys[place], value):
                values[keys[place]] = value
                used.append((item, time.time()))
        database.executemany("REPLACE INTO uses VALUES (?, ?)", used)
    return values


def _write(path: Path, values: dict[str, bytes]) -> None:
    """Stores values, in a new database if the old is damaged. A full or read-only disk gives a warning."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _insert(path, values)
        except (sqlite3.Error, UnicodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                raise
            _delete(path)
            _insert(path, values)
    except (OSError, OverflowError, sqlite3.Error):  # SQLite holds no value over a gigabyte.
        _warn_once(root())
    trim(path)


def _insert(path: Path, values: dict[str, bytes]) -> None:
    """Adds values. A database that alone exceeds the limit then loses its least recently used ones."""
    with _connect(path, "rwc") as database:
        database.executescript(_NO_SYNC + _SCHEMA)
        database.executemany(_INSERT, ((key, _checksum(key, value), value) for key, value in values.items()))
        database.execute(_MARK_USED, [time.time(), json.dumps(list(values))])
        database.commit()
        while (size := path.stat().st_size) > limit():
            (count,) = database.execute("SELECT count(*) FROM items").fetchone()
            excess = math.ceil(count * (1 - limit() / size)) + count // 10  # It leaves room for many writes.
            oldest = database.execute("SELECT id FROM uses ORDER BY time, id LIMIT ?", [excess]).fetchall()
            if not oldest:
                break
            database.executemany("DELETE FROM items WHERE id = ?", oldest)
            database.executemany("DELETE FROM uses WHERE id = ?", oldest)
            database.commit()
