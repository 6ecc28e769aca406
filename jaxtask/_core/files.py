"""Stored files: where caches live, format versions, and writes that a kill or a full disk cannot halve."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxtask._core.errors import InputError


def cache_folder(kind: str) -> Path:
    """The folder for one kind of cached file, under ``JAXTASK_CACHE`` or the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtask"
    return Path(os.environ.get("JAXTASK_CACHE") or default).absolute() / kind


def require_version(path: str | os.PathLike[str], found: object, known: int) -> None:
    """Refuses a file of another format version."""
    if found != known:
        raise InputError(f"{path} has format version {found}, not {known}. Upgrade jaxtask to read it.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch file, with the same suffix, that replaces ``path`` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
