"""Writes into a user's folder, and replaces only files that jaxtask wrote and nobody has changed since."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from jaxtask._core.errors import OccupiedError
from jaxtask._core.files import NO_ROOM, atomic, write_whole

_RECORD = ".jaxtask-reports.json"
_VERSION = 1

_Digests = Mapping[str, str | None]  # The SHA-256 of each file, by its name.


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
