"""What a report says, apart from how it is shown. Every string in it is plain text, never markup."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.figure

    from jaxtask.data import ImageSource


@dataclass(frozen=True, eq=False)
class Table:
    """Rows, of which the terminal shows a few and the page up to several hundred.

    Attributes:
        rows: The data. Its index is ignored.
        name: The stem of the CSV file that holds it in full; None for a view of rows saved elsewhere.
        columns: The columns for the terminal, each with a heading short enough for 80 characters a line.
            The page shows every column of a named table, and only these of a view.
        head: How many of the first rows the terminal shows.
        tail: How many of the last rows it shows after them.
        bar: A column of non-negative numbers behind which the page draws bars.
        caption: What the reader needs to know to read it.
        headings: What the page calls columns of a named table, if not by their names in the file.
        level: The level, in percent, of the intervals in columns whose names end in ``low`` and ``high``.
    """

    rows: pd.DataFrame
    name: str | None = None
    columns: Mapping[str, str] | None = None
    head: int = 10
    tail: int = 0
    bar: str | None = None
    caption: str = ""
    headings: Mapping[str, str] | None = None
    level: int | None = None

    def brief(self) -> pd.DataFrame:
        """The chosen columns under their headings."""
        if self.columns is None:
            return self.rows
        return self.rows[list(self.columns)].rename(columns=self.columns)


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
    draw: Callable[["matplotlib.figure.Figure"], object]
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
class Content:
    """All of a ``Report`` but the ways in which it shows itself.

    Attributes:
        name: The stem of its page and of the CSV file of ``rows``.
        title: Its heading.
        rows: The main table in full, which the csv and json formats print.
        sections: What a person reads.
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
