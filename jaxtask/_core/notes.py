"""What every result has: its notes, and the way in which it shows itself."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal, Self, TypeVar

Kind = Literal["info", "warning", "unfinished"]
T = TypeVar("T", bound=type)


class Note(str):
    """A remark on a result: a string with a ``kind``, which programs can test in place of its wording.

    The kind is "info" for what was left out or assumed, "warning" if a figure may mislead, and "unfinished"
    if the work behind it has not ended.

    >>> Note("Few rows per class.", "warning").kind
    'warning'
    """

    kind: Kind

    def __new__(cls, text: str, kind: Kind = "info") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def as_notes(sentences: Iterable[str]) -> tuple[Note, ...]:
    """The sentences as notes, in order and without duplicates. A plain string gets the kind "info"."""
    return tuple(text if isinstance(text, Note) else Note(text) for text in dict.fromkeys(sentences))


def reported(kind: T) -> T:
    """Makes results of this kind print as their report, and display as its page in a notebook."""

    def report(result: object) -> Any:
        return import_module("jaxtask.report").show(result)  # Reports import the results, so only now.

    kind.__repr__ = lambda self: repr(report(self))  # type: ignore[assignment, method-assign, misc]
    kind._repr_html_ = lambda self: report(self)._repr_html_()  # type: ignore[attr-defined]
    return kind
