"""A report as a short answer in a terminal."""

import pandas as pd
import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.segment import SegmentLines
from rich.text import Text

from jaxtask.report._content import Command, Content, Table
from jaxtask.report.text import cells, numeric_columns, visible

__all__ = ["to_text"]

_WIDEST_PARAGRAPH = 100
_GAP = 2


def to_text(report: Content) -> str:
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
                    console.print(Text(visible(block)), width=width, soft_wrap=isinstance(block, Command))
                elif isinstance(block, Table):
                    console.print()
                    _print_table(console, block)
                    if footer := _footer(block):
                        console.print(Text(footer, style="dim"), width=width)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _hidden(table: Table) -> int:
    hidden = len(table.rows) - table.head - table.tail
    return hidden if hidden > 1 else 0


def _footer(table: Table) -> str:
    shown = f"Showing {table.head + table.tail} of {len(table.rows):,} rows. " if _hidden(table) else ""
    return (shown + visible(table.caption)).strip()


def _print_table(console: Console, table: Table) -> None:
    rows = table.brief()
    if _hidden(table):
        rows = pd.concat([rows.head(table.head), rows.tail(table.tail)])
    headings, lines = [visible(name).replace("_", " ") for name in rows.columns], cells(rows)
    if _hidden(table) and table.tail:
        lines.insert(table.head, ["...", *[""] * (len(headings) - 1)])
    numeric = numeric_columns(rows)
    widths = [
        max(map(cell_len, [*heading.split(), *(line[place] for line in lines)]), default=1)
        for place, heading in enumerate(headings)
    ]
    rest = sum(width + _GAP for width in widths[1:])
    if not console.width / 3 < rest < console.width < rest + widths[0]:
        console.print(_grid(headings, lines, numeric, widths))
        return
    # Names too long to stand beside their figures get a line of their own, and stay whole.
    widths[0] = console.width - rest
    fitting = [[name if cell_len(name) <= widths[0] else "", *figures] for name, *figures in lines]
    drawn = console.render_lines(_grid(headings, fitting, numeric, widths, wrap=False))
    top = len(drawn) - len(lines)
    console.print(SegmentLines(drawn[:top], new_lines=True))
    for line, shown, figures in zip(lines, fitting, drawn[top:], strict=True):
        if line != shown:
            console.print(Text(line[0]))
        console.print(SegmentLines([figures], new_lines=True))


def _grid(
    headings: list[str], lines: list[list[str]], numeric: list[bool], widths: list[int], wrap: bool = True
) -> rich.table.Table:
    """Text may fold over lines, but a number may not."""
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading, number, width in zip(headings, numeric, widths, strict=True):
        fixed = width if number or not wrap else None
        grid.add_column(Text(heading), justify="right" if number else "left", overflow="fold", width=fixed)
    for line in lines:
        grid.add_row(*map(Text, line))
    return grid
