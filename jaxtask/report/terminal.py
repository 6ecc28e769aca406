"""A report as a short answer in a terminal."""

import pandas as pd
import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from jaxtask.report.document import Report, Table
from jaxtask.report.tables import cells, numeric_columns
from jaxtask.report.text import visible

__all__ = ["to_text"]

_WIDEST_PARAGRAPH = 100


def to_text(report: Report) -> str:
    """The report, less its figures and notes, at the width and with the styles that standard output takes."""
    console = Console(highlight=False)
    width = min(console.width, _WIDEST_PARAGRAPH)
    with console.capture() as captured:
        console.print(Text(visible(report.title), style="bold"))
        for section in report.sections:
            if not section.terminal:
                continue
            if section.title:
                console.print()
                console.print(Text(visible(section.title), style="bold cyan"))
            for block in section.blocks:
                if isinstance(block, str):
                    console.print()
                    console.print(Text(visible(block)), width=width)
                elif isinstance(block, Table):
                    console.print()
                    console.print(_grid(block))
                    if footer := _footer(block):
                        console.print(Text(footer, style="dim"), width=width)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _hidden(table: Table) -> int:
    hidden = len(table.rows) - table.head - table.tail
    return hidden if hidden > 1 else 0


def _footer(table: Table) -> str:
    shown = f"{table.head + table.tail} of {len(table.rows):,} rows. " if _hidden(table) else ""
    return (shown + visible(table.caption)).strip()


def _grid(table: Table) -> rich.table.Table:
    rows = table.brief()
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    if _hidden(table):
        rows = pd.concat([rows.head(table.head), rows.tail(table.tail)])
    lines = cells(rows)
    for position, numeric in enumerate(numeric_columns(rows)):
        heading = visible(rows.columns[position]).replace("_", " ")
        # Names may fold over lines, but a number may not: its column is as wide as its longest word.
        words = [*heading.split(), *(line[position] for line in lines)]
        grid.add_column(
            Text(heading),
            justify="right" if numeric else "left",
            overflow="fold",
            width=max(map(len, words), default=1) if numeric else None,
        )
    for number, line in enumerate(lines):
        if number == table.head and _hidden(table):
            grid.add_row(Text("..."))
        grid.add_row(*map(Text, line))
    return grid
