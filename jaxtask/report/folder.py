"""Writes a report's files, and replaces only files that an earlier report wrote and nobody has changed."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from jaxtask._core.errors import OccupiedError
from jaxtask._core.files import local, write_whole
from jaxtask.report.document import Report, Table
from jaxtask.report.figures import pictures_of
from jaxtask.report.page import to_html
from jaxtask.report.text import to_csv

__all__ = ["write"]

_RECORD = ".jaxtask-reports.json"
_VERSION = 1

# Per report, the SHA-256 of each file that it wrote.
_Written = dict[str, dict[str, str]]


def write(report: Report, folder: str | os.PathLike[str]) -> Path:
    """Writes the report's tables as CSV, its figures as PNG and its page as HTML. Returns the page's path."""
    tables = {block.name: block.rows for block in report.blocks() if isinstance(block, Table) and block.name}
    tables[report.name] = report.rows
    pictures = pictures_of(report)
    files = {f"{name}.csv": to_csv(rows).encode() for name, rows in tables.items()}
    files |= {f"{name}.png": png for name, png in pictures.items()}
    files[f"{report.name}.html"] = to_html(report, pictures).encode()
    _publish(local(folder), report.name, files)
    return Path(folder) / f"{report.name}.html"


def _publish(folder: Path, report: str, files: Mapping[str, bytes]) -> None:
    written = _read_record(folder)
    new = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    ours = {entry for digests in (*written.values(), new) for entry in digests.items()}
    present = {path.name for path in folder.glob("*")}
    foreign = [
        name for name in new if (folder / name).exists() and (name, _digest(folder / name)) not in ours
    ]
    if foreign:
        raise OccupiedError(
            f"{folder} holds {', '.join(foreign)}, which jaxtask did not write or which was edited since. "
            "Nothing was overwritten: move that away, or give --out another folder."
        )
    # The old files go before the record changes, so that a kill at any point leaves none unaccounted for.
    for name in present & {*written.get(report, ()), *new}:
        if (name, _digest(folder / name)) in ours:
            (folder / name).unlink(missing_ok=True)
    record = json.dumps({"version": _VERSION, "reports": written | {report: new}}, indent=1)
    for name, content in {_RECORD: record.encode(), **files}.items():
        write_whole(folder / name, content)


def _read_record(folder: Path) -> _Written:
    """An absent or unreadable record vouches for no file."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return record["reports"] if record["version"] == _VERSION else {}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
