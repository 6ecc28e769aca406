"""What a result says beside its tables."""

from collections.abc import Iterable
from typing import Literal, Self

Kind = Literal["info", "warning", "unfinished"]


class Note(str):
    """A sentence with a ``kind``, for programs to test in place of its wording.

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
    """Each sentence once, in order. One without a kind is "info"."""
    return tuple(text if isinstance(text, Note) else Note(text) for text in dict.fromkeys(sentences))
