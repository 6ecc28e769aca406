"""Answers go to standard output; all else goes to standard error."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import typer

from jaxtask import report
from jaxtask._core.notes import as_notes
from jaxtask.cli.options import Format
from jaxtask.report.text import visible

_CLOSED_PIPE = 128 + getattr(signal, "SIGPIPE", 13)


def show(result: object, format: Format = Format.TABLE, out: Path | None = None, **options: Any) -> None:
    """Saves the result's report in ``out`` if that is given, and prints it and its notes."""
    shown = report.show(result, **options)
    page = None if out is None else report.save(result if options.get("per_task") else shown, out)
    gap = "\n" if format is Format.TABLE and (shown.notes or page) else ""
    answer(shown.formatted(format.value) + gap)
    for note in as_notes(shown.notes):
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
