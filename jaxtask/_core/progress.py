"""Progress of long work, on standard error."""

import itertools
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
"""The name of the work at hand, where several runs share a terminal. It then gets lines, and no bar."""


def of_job(text: str) -> str:
    """The text, after the name of the ``job`` if there is one."""
    return f"{name!a}: {text}" if (name := job.get()) else text


def track(items: Iterable[T], description: str, total: int, done: int = 0, each: int = 1) -> Iterator[T]:
    """Yields ``items``, each worth ``each`` of ``total``, with a bar in a terminal or lines in a log."""
    counted = zip(items, (min(count, total) for count in itertools.count(done + each, each)), strict=False)
    if _console.is_terminal and total > each and not job.get():
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=_console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(description), total=total, completed=done)
            for item, count in counted:
                yield item
                bar.update(task, completed=count)
        return
    shown = time.monotonic()
    for item, count in counted:
        yield item
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            _console.out(f"{of_job(description)}: {count}/{total}", highlight=False)
            shown = time.monotonic()
