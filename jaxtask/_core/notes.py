"""Notes: the remarks and warnings that come with a result."""

from collections.abc import Iterable
from typing import Literal, Self

Kind = Literal["info", "warning", "unfinished"]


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
