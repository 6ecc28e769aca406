"""A report as files: its tables, its figures, and one page that needs no other file, network or script."""

import base64
import html
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2

from jaxtask._core import VERSION
from jaxtask._core.files import local, write_own_files
from jaxtask._core.notes import as_notes
from jaxtask.report.document import Command, Figure, Gallery, Report, Table
from jaxtask.report.figures import pictures_of
from jaxtask.report.text import cells, numeric_columns, to_csv, visible

__all__ = ["write"]

_MOST_ROWS = 500
_TILE = 224  # pixels


def write(report: Report, folder: str | os.PathLike[str]) -> Path:
    """Writes the report's tables as CSV, its figures as PNG and its page as HTML. Returns the page's path.

    It replaces only files that an earlier report wrote and nobody has changed.
    """
    tables = {block.name: block.rows for block in report.blocks() if isinstance(block, Table) and block.name}
    tables[report.name] = report.rows
    pictures = pictures_of(report)
    files = {f"{name}.csv": to_csv(rows).encode() for name, rows in tables.items()}
    files |= {f"{name}.png": png for name, png in pictures.items()}
    files[f"{report.name}.html"] = to_html(report, pictures).encode()
    files |= {name: content() for name, content in report.files.items()}
    write_own_files(local(folder), report.name, files)
    return Path(folder) / f"{report.name}.html"


def to_frame(report: Report) -> str:
    """The page in a sandboxed frame, so that its styles do not reach the notebook around it."""
    page = html.escape(to_html(report, pictures_of(report), linked=False))
    style = "width: 100%; height: 40rem; border: 0"
    return f'<iframe sandbox="" title="jaxtask report" style="{style}" srcdoc="{page}"></iframe>'


def to_html(report: Report, pictures: Mapping[str, bytes], *, linked: bool = True) -> str:
    """The page, given each figure's PNG by the figure's name. If ``linked``, its CSV files lie beside it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxtask.report", "."),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(base64=lambda data: base64.b64encode(data).decode(), grid=_grid, tiles=_tiles)
    environment.tests.update(a=isinstance)
    template = environment.get_template(
        "page.html", globals={"Command": Command, "Figure": Figure, "Gallery": Gallery, "version": VERSION}
    )
    return template.render(report=report, notes=as_notes(report.notes), pictures=pictures, linked=linked)


def _tiles(gallery: Gallery) -> list[tuple[bytes, str, str]]:
    """Each image as a small JPEG, with its title and its file's name."""
    from jaxtask.data.inputs import small_jpeg

    names = [Path(gallery.images.name(row)).name for row in gallery.rows]
    with ThreadPoolExecutor() as pool:
        jpegs = pool.map(lambda row: small_jpeg(gallery.images, row, _TILE), gallery.rows)
    return list(zip(jpegs, gallery.titles, names, strict=True))


def _grid(table: Table) -> dict[str, Any]:
    """A table's first rows as text. A cell that holds a pair is in two pieces, between which it wraps."""
    first = table.rows.head(_MOST_ROWS)
    rows = first if table.name else table.brief(first)
    lines = [[re.split(" (?=-> )", text) for text in line] for line in cells(rows)]
    grid: dict[str, Any] = {
        "headings": [_heading(table, name) for name in rows.columns],
        "numeric": numeric_columns(rows),
        "lines": lines,
        "widths": [
            max((len(piece) for line in lines for piece in line[place]), default=0)
            for place in range(rows.shape[1])
        ],
        "bar": None,
    }
    if table.bar:
        grid["bar"] = list(first if table.name else table.columns or first).index(table.bar)
        shares = first[table.bar].clip(lower=0) / table.rows[table.bar].max()
        grid["lengths"] = (100 * shares).fillna(0).round().astype(int).tolist()
    return grid


def _heading(table: Table, column: str) -> str:
    words = str(column).replace("_", " ")
    if table.level:
        words = re.sub(r"\b(low|high)$", rf"{table.level}% interval, \1", words)
    return (table.headings or {}).get(column, words)
