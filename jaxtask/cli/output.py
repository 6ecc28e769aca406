"""Answers go to standard output; all else goes to standard error."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from jaxtask._core.notes import as_notes
from jaxtask.cli.options import Format
from jaxtask.report.text import visible

if TYPE_CHECKING:
    from jaxtask.report.document import Report

_CLOSED_PIPE = 128 + getattr(signal, "SIGPIPE", 13)


def show(report: "Report", format: Format = Format.TABLE, out: Path | None = None) -> None:
    """Writes the report to ``out`` if that is given, and prints it and its notes."""
    from jaxtask.report.terminal import to_text
    from jaxtask.report.text import to_csv, to_json

    page = None
    if out is not None:
        from jaxtask.report.folder import write

        page = write(report, out)
    if format is Format.TABLE:
        answer(to_text(report) + ("\n" if report.notes or page else ""))
    else:
        answer(to_csv(report.rows) if format is Format.CSV else to_json(report.rows))
    for note in as_notes(report.notes):
        say(f"{'warning' if note.kind == 'warning' else 'note'}: {note}")
    if page:
        say(f"Report: {page}")


def answer(text: str) -> None:
    """Prints to standard output, and stops quietly if its reader has gone, as ``head`` does."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(_CLOSED_PIPE) from None


def say(message: str) -> None:
    """Prints to standard error."""
    print(*map(visible, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    """Says the library's messages, through a progress bar if one is showing."""

    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
