"""Progress of long work, on standard error."""

import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 10
_console = Console(stderr=True)

job: ContextVar[str | None] = ContextVar("job", default=None)
"""The name of the work at hand, where several processes share a terminal. It then gets lines, and no bar."""


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Yields ``items``, showing a bar on a terminal and an occasional line in a log file."""
    if name := job.get():
        description = f"{name!a}: {description}"
    elif _console.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total=total, completed=done, description=escape(description))
        return
    shown = time.monotonic()
    for count, item in enumerate(items, done + 1):
        yield item
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            _console.out(f"{description}: {count}/{total}", highlight=False)
            shown = time.monotonic()
