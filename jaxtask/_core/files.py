"""Stored files: their paths and format versions, and atomic writes that spare a user's own files."""

import errno
import hashlib
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from jaxtask._core.errors import InputError, OccupiedError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OPEN_FILES = Path("/proc/self/fd")

T = TypeVar("T")
_RECORD = ".jaxtask-reports.json"
_VERSION = 1

_Digests = Mapping[str, str | None]  # The SHA-256 of each file, by its name.


def local(path: str | os.PathLike[str]) -> Path:
    """The path with ``~`` expanded, unless it is a URL, which would be taken for a folder named ``gs:``."""
    if scheme := re.match(r"([a-zA-Z][a-zA-Z0-9+]+):[/\\]+", os.fspath(path)):
        raise InputError(
            f"{scheme[1]}://{os.fspath(path)[scheme.end() :]} is a URL, and jaxtask keeps its files on a "
            "disk. Give a local folder and copy it afterwards, or mount the bucket (gcsfuse, s3fs)."
        )
    return Path(path).expanduser()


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
    """Yields a scratch file that replaces ``path`` once the block has succeeded.

    On Linux it has no name until then, so a kill leaves nothing. Elsewhere the next write removes it.
    """
    (path := local(path)).parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(f".partial-{'[0-9a-f]' * 32}*"):
        with suppress(OSError):  # Its writer is still at work.
            with leftover.open("rb+") as file:
                _lock(file.fileno())
            leftover.unlink()
    named, number = path.with_name(f".partial-{uuid.uuid4().hex}"), None
    with suppress(AttributeError, OSError):
        number = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666) if _OPEN_FILES.is_dir() else None
    scratch = named if number is None else _OPEN_FILES / str(number)
    try:
        with open(named if number is None else number, "wb") as held:  # noqa: PTH123
            with suppress(OSError):  # Some file systems have no locks.
                _lock(held.fileno())
            yield scratch
            os.fsync(held.fileno())
            if number is not None:
                os.link(scratch, named, src_dir_fd=number)  # Only with that argument is a link followed.
            if sys.platform == "win32":
                held.close()
            named.replace(path)
    finally:
        named.unlink(missing_ok=True)


def _lock(file: int) -> None:
    """Marks an open file as in use, or fails if it is. Windows protects any open file by itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def write_whole(path: Path, content: bytes) -> None:
    """Writes all of a file or none of it."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def own_file(path: Path) -> Iterator[Path]:
    """Like ``atomic``, but raises ``OccupiedError`` before the block if ``path`` is a file of the user's."""
    _replaceable(path.parent, path.name, {path.name: None})
    try:
        with atomic(path) as scratch:
            yield scratch
            _claim(path.parent, path.name, {path.name: _digest(scratch)})
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        remedy = "Free some space, or give --out a place on another disk."
        raise OSError(f"There is no room in {path.parent.absolute()} ({error.strerror}). {remedy}") from error


def write_own_files(folder: Path, owner: str, files: Mapping[str, bytes]) -> None:
    """Writes ``files`` in place of all that ``owner`` wrote before, or nothing if a user's is in the way."""
    _claim(folder, owner, {name: hashlib.sha256(content).hexdigest() for name, content in files.items()})
    for name, content in files.items():
        write_whole(folder / name, content)


def own_names(folder: Path) -> set[str]:
    """The names of the files that jaxtask has written into this folder."""
    return {name for digests in _read_record(folder).values() for name in digests}


def _claim(folder: Path, owner: str, new: _Digests) -> None:
    # The old files go before the record changes, so that a kill at any point leaves none unaccounted for.
    for name in _replaceable(folder, owner, new):
        (folder / name).unlink(missing_ok=True)
    record = {"version": _VERSION, "reports": _read_record(folder) | {owner: new}}
    write_whole(folder / _RECORD, json.dumps(record, indent=1).encode())


def _replaceable(folder: Path, owner: str, new: _Digests) -> set[str]:
    """The unchanged files that ``new`` replaces. Refuses if it would replace any other."""
    written = _read_record(folder)
    known = {entry for digests in (*written.values(), new) for entry in digests.items()}
    present = {path.name for path in folder.glob("*")} & {*written.get(owner, ()), *new}
    ours = {name for name in present if (name, _digest(folder / name)) in known}
    if foreign := [name for name in new if (folder / name).exists() and name not in ours]:
        raise OccupiedError(
            f"{folder} holds {', '.join(foreign)}, which jaxtask did not write or which was edited since. "
            "Nothing was overwritten: move that away, or give another --out."
        )
    return ours


def _read_record(folder: Path) -> dict[str, _Digests]:
    """What each owner wrote. An absent or unreadable record vouches for no file."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return record["reports"] if record["version"] == _VERSION else {}
    except (FileNotFoundError, PermissionError, ValueError, KeyError, TypeError):
        return {}


def _digest(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
