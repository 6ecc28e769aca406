"""A report and its parts. Every string in it is plain text, never markup."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from jaxtask._core.notes import as_notes
from jaxtask.report.text import to_csv, to_json, visible

if TYPE_CHECKING:
    import matplotlib.figure

    from jaxtask.data import ImageSource

__all__ = ["Block", "Figure", "Report", "Section", "Table"]

Canvas: TypeAlias = "matplotlib.figure.Figure"


@dataclass(frozen=True, eq=False)
class Table:
    """Rows, of which the terminal shows a few and the page up to several hundred.

    Attributes:
        rows: The data. Its index is ignored.
        name: The stem of the CSV file that holds it in full; None for a view of rows saved elsewhere.
        columns: The columns for the terminal, each with a heading short enough for 80 characters a line.
            Each is a column's name, or a template such as "{low:.1%} to {high:.1%}". The page shows every
            column of a named table, and only these of a view.
        head: How many of the first rows the terminal shows; None for all.
        tail: How many of the last rows it shows after them.
        bar: A column of non-negative numbers behind which the page draws bars.
        caption: What the reader needs to know to read it.
        headings: What the page calls columns of a named table, if not by their names in the file.
        level: The level, in percent, of the intervals in columns whose names end in ``low`` and ``high``.
    """

    rows: pd.DataFrame
    name: str | None = None
    columns: Mapping[str, str] | None = None
    head: int | None = 10
    tail: int = 0
    bar: str | None = None
    caption: str = ""
    headings: Mapping[str, str] | None = None
    level: int | None = None

    def brief(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The chosen columns of some of its rows, under their headings."""
        if self.columns is None:
            return rows
        return pd.DataFrame({heading: _column(rows, key) for key, heading in self.columns.items()})


def _column(rows: pd.DataFrame, key: str) -> pd.Series | list[str]:
    """The named column, or the template filled in. A row that lacks one of its values gets a dash."""
    if key in rows:
        return rows[key]
    records = rows[re.findall(r"{(\w+)", key)].to_dict("records")
    return ["-" if any(map(pd.isna, row.values())) else key.format_map(row) for row in records]


@dataclass(frozen=True)
class Figure:
    """A plot, drawn only if the report is written to a folder.

    Attributes:
        name: The stem of its PNG file.
        draw: Fills an empty Matplotlib figure. Pass users' names through ``text.label``. Mathtext is off.
        caption: What it shows.
        size: Width and height in inches.
    """

    name: str
    draw: Callable[[Canvas], object]
    caption: str = ""
    size: tuple[float, float] = (9, 4.5)


@dataclass(frozen=True, eq=False)
class Gallery:
    """Some ``rows`` of a data set's ``images``, which the page shows small, each with its title and name."""

    images: "ImageSource"
    rows: Sequence[int]
    titles: Sequence[str]
    caption: str = ""


class Command(str):
    """A line to copy into a shell, which is never wrapped."""


Block = str | Table | Figure | Gallery


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and figures under a title. With ``terminal=False`` only the page has them."""

    title: str
    blocks: Sequence[Block]
    terminal: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The answer of one command. It prints as in a terminal, and a notebook shows it as its page.

    Attributes:
        name: The stem of its page and of the CSV file of ``rows``.
        title: Its heading.
        rows: The main table in full, which the csv and json formats print.
        sections: What a person reads. Those without blocks are left out.
        notes: What was left out or assumed, and warnings.
        files: Other files for its folder: a function that gives the content of each, by the file's name.
    """

    name: str
    title: str
    rows: pd.DataFrame
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    files: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)

    def blocks(self) -> list[Block]:
        """Those of all its sections."""
        return [block for section in self.sections for block in section.blocks]

    def formatted(self, format: str = "table") -> str:
        """What a command prints for ``--format`` "table", "csv" or "json". It has no notes."""
        if format == "table":
            return resolve_name("jaxtask.report.terminal:to_text")(self)  # That module imports this one.
        return {"csv": to_csv, "json": to_json}[format](self.rows)

    def __repr__(self) -> str:
        return self.formatted() + "".join(f"\n{note.kind}: {visible(note)}" for note in as_notes(self.notes))

    def _repr_html_(self) -> str:
        return resolve_name("jaxtask.report.folder:to_frame")(self)
