"""Finished pieces of long work, kept in the cache with the time that each took."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from jaxtask._files import atomic, cache_folder

_VERSION = 1
_log = logging.getLogger(__name__)


def timed(compute: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return compute(), time.perf_counter() - start


def kept(key: tuple[object, ...], compute: Callable[[], Any], *, above: float = 0) -> tuple[Any, float]:
    """As ``timed``, but computed only once. ``key`` must name all that the result depends on, by its repr.

    The result must suit JSON. It is kept if it took more than ``above`` seconds.
    """
    name = hashlib.sha256(repr((version("jaxtask"), key)).encode()).hexdigest()[:32]
    path = cache_folder("results") / f"v{_VERSION}-{name}.json"
    with suppress(OSError, ValueError):
        result, seconds = json.loads(path.read_bytes())
        return result, seconds
    result, seconds = timed(compute)
    if seconds > above:
        try:
            with atomic(path) as scratch:
                scratch.write_text(json.dumps([result, seconds]))
        except OSError as error:
            _log.warning("Progress could not be kept in %s: %s", path.parent, error)
    return result, seconds
