"""Finished pieces of long work, kept in the cache. A piece that is damaged is computed again."""

import hashlib
import json
import logging
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core.files import atomic, cache_folder

_VERSION = 1
_log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]


def digest(*arrays: np.ndarray) -> str:
    """A short digest of the arrays' shapes and contents. Runs store it, so it must never change."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()[:16]


def entry(kind: str, *key: object) -> Path:
    """Where to keep a result. ``key`` must name all that it depends on, by its repr."""
    name = hashlib.sha256(repr((version("jaxtask"), key)).encode()).hexdigest()[:32]
    return cache_folder(kind) / f"v{_VERSION}-{name}"


def kept_arrays(
    path: Path, compute: Callable[[], Arrays], *, usable: Callable[[Arrays], bool] = lambda _: True
) -> Arrays:
    """Named arrays, computed only if the ``.npz`` file lacks usable ones."""
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        if usable(arrays := dict(np.load(file))):
            return arrays
    arrays = compute()
    _keep(path, lambda scratch: np.savez(scratch, **arrays))  # type: ignore[arg-type]
    return arrays


def timed(compute: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return compute(), time.perf_counter() - start


def kept(key: tuple[object, ...], compute: Callable[[], Any], *, above: float = 0) -> tuple[Any, float]:
    """As ``timed``, for a result that suits JSON. One that took over ``above`` seconds is computed once."""
    path = entry("results", *key).with_suffix(".json")
    with suppress(OSError, ValueError):
        result, seconds = json.loads(path.read_bytes())
        return result, seconds
    result, seconds = timed(compute)
    if seconds > above:
        _keep(path, lambda scratch: scratch.write_text(json.dumps([result, seconds])))
    return result, seconds


def _keep(path: Path, write: Callable[[Path], object]) -> None:
    """A full disk costs the cache, and not the result."""
    try:
        with atomic(path) as scratch:
            write(scratch)
    except OSError as error:
        _log.warning("Progress could not be kept in %s: %s", path.parent, error)
