"""A report as a short answer in a terminal."""

import re
from typing import Any

import pandas as pd
import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.containers import Lines
from rich.text import Text

from jaxtask.report.document import Command, Report, Table
from jaxtask.report.text import cells, numeric_columns, visible

__all__ = ["to_text"]

_WIDEST_PARAGRAPH = 100


def to_text(report: Report) -> str:
    """The report, less its figures and notes, at the width and with the styles that standard output takes."""
    console = Console(highlight=False)
    width = min(console.width, _WIDEST_PARAGRAPH)
    with console.capture() as captured:
        console.print(Text(visible(report.title), style="bold"))
        for section in (each for each in report.sections if each.terminal and each.blocks):
            if section.title:
                console.print(Text(f"\n{visible(section.title)}", style="bold cyan"))
            for block in section.blocks:
                if isinstance(block, str):
                    text = Text(f"\n{visible(block)}")
                    console.print(text, width=width, soft_wrap=isinstance(block, Command))
                elif isinstance(block, Table):
                    _print_table(console, block, width)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _print_table(console: Console, table: Table, width: int) -> None:
    """Its first and last rows, and its caption. Text may fold over lines, but a number may not."""
    rows, footer = table.rows, visible(table.caption)
    if table.head is not None and len(rows) > table.head + table.tail + 1:
        footer = f"Showing {table.head + table.tail} of {len(rows):,} rows. {footer}"
        rows = pd.concat([rows.head(table.head), rows.tail(table.tail)])
    rows = table.brief(rows)
    lines = cells(rows)
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, (name, numeric) in enumerate(zip(rows, numeric_columns(rows), strict=True)):
        heading = visible(name).replace("_", " ")
        widest = max(map(cell_len, [*heading.split(), *(line[place] for line in lines)]), default=1)
        justify, fixed = ("right", widest) if numeric else ("left", None)
        grid.add_column(Text(heading), justify=justify, overflow="fold", width=fixed)  # type: ignore[arg-type]
    if table.tail and len(rows) < len(table.rows):
        lines.insert(-table.tail, ["..."])
    for line in lines:
        grid.add_row(*map(_Cell, line))
    console.print("", grid)
    if footer:
        console.print(Text(footer, style="dim"), width=width)


class _Cell(Text):
    """Text that folds between the words of a name or a path, as well as at spaces."""

    def wrap(self, console: Console, width: int, **options: Any) -> Lines:
        lines = [""]
        for word in re.split("(?<=[ _/-])", self.plain):
            if lines[-1] and cell_len(lines[-1] + word.rstrip()) > width:
                lines.append("")
            lines[-1] += word
        return Text("\n".join(lines)).wrap(console, width, **options)
