"""Stored files: their paths, their format versions, and atomic writes."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from jaxtask._core.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

T = TypeVar("T")


def local(path: str | os.PathLike[str]) -> Path:
    """The path, unless it is a URL, which would be taken for a folder named ``gs:``."""
    if scheme := re.match(r"([a-zA-Z][a-zA-Z0-9+]+):[/\\]+", os.fspath(path)):
        raise InputError(
            f"{scheme[1]}://{os.fspath(path)[scheme.end() :]} is a URL, and jaxtask keeps its files on a "
            "disk. Give a local folder and copy it afterwards, or mount the bucket (gcsfuse, s3fs)."
        )
    return Path(path)


def folder_name(text: str, most: int = 40) -> str:
    """A safe folder name for any text. A digest at its end keeps similar texts apart.

    >>> folder_name("Has a loop?")[:11]
    'has-a-loop-'
    """
    plain = re.sub("[^a-z0-9]+", "-", text.lower())[:most].strip("-")
    return f"{plain or 'task'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def require_version(path: str | os.PathLike[str], found: int, newest: int) -> None:
    """Refuses a file of a format that this release does not know."""
    if not 1 <= found <= newest:
        raise InputError(f"{path} has format version {found}, not {newest}. Upgrade jaxtask to read it.")


def read_record(path: Path, kind: type[T], *, newest: int, remedy: str) -> T:
    """A JSON file with a ``format_version``, checked against the annotations of ``kind``."""
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: it is not JSON ({error}). {remedy}") from None
    if isinstance(fields, dict) and isinstance(found := fields.get("format_version"), int):
        require_version(path, found, newest)
    return typed(fields, kind, f"{path} is damaged", remedy)


def typed(value: Any, kind: type[T], problem: str, remedy: str) -> T:
    """Converts plain values to the type ``kind``. If they do not fit it, the error names the field."""
    import msgspec

    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{problem}: {str(error).rstrip('.')}. {remedy}".strip()) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch file, with the same suffix, that replaces ``path`` once the block has succeeded."""
    local(path).parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """Writes all of a file or none of it."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)
