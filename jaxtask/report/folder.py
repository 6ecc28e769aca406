"""Writes a report's files, and replaces only files that an earlier report wrote and nobody has changed."""

import os
from pathlib import Path

from jaxtask._core.files import local
from jaxtask._core.outputs import write_own_files
from jaxtask.report.document import Report, Table
from jaxtask.report.figures import pictures_of
from jaxtask.report.page import to_html
from jaxtask.report.text import to_csv

__all__ = ["write"]


def write(report: Report, folder: str | os.PathLike[str]) -> Path:
    """Writes the report's tables as CSV, its figures as PNG and its page as HTML. Returns the page's path."""
    tables = {block.name: block.rows for block in report.blocks() if isinstance(block, Table) and block.name}
    tables[report.name] = report.rows
    pictures = pictures_of(report)
    files = {f"{name}.csv": to_csv(rows).encode() for name, rows in tables.items()}
    files |= {f"{name}.png": png for name, png in pictures.items()}
    files[f"{report.name}.html"] = to_html(report, pictures).encode()
    files |= {name: content() for name, content in report.files.items()}
    write_own_files(local(folder), report.name, files)
    return Path(folder) / f"{report.name}.html"
