"""A report and its parts. Every string in it is plain text, never markup."""

from jaxtask._core.notes import as_notes
from jaxtask.report._content import Block, Content, Figure, Section, Table
from jaxtask.report.text import visible

__all__ = ["Block", "Figure", "Report", "Section", "Table"]


class Report(Content):
    """The answer of one command: a ``name``, a ``title``, the main ``rows``, ``sections`` and ``notes``.

    It prints as in a terminal, and a notebook shows it as its page.
    """

    def __repr__(self) -> str:
        from jaxtask.report.terminal import to_text

        return to_text(self) + "".join(f"\n{note.kind}: {visible(note)}" for note in as_notes(self.notes))

    def _repr_html_(self) -> str:
        from jaxtask.report.figures import pictures_of
        from jaxtask.report.page import to_frame

        return to_frame(self, pictures_of(self))
