"""Turns a study's tables into terminal text, CSV, JSON, figures and one HTML page."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Every command imports this package, and --help must not wait for pandas.
    from jaxtask.report.document import Report

__all__ = ["save", "show"]


def show(result: object) -> "Report":
    """The report of a run or of any study's result. End a notebook's cell with it, or print it."""
    from jaxtask.report.results import report_of

    return report_of(result)


def save(result: object, folder: str | os.PathLike[str]) -> Path:
    """Writes that report's tables, figures and page, as ``--out`` does. Returns the page's path."""
    from jaxtask.report.folder import write

    return write(show(result), folder)
