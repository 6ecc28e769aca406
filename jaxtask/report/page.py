"""A report as one HTML page that needs no other file, no network and no script."""

import base64
import html
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from jaxtask._core.notes import as_notes
from jaxtask._core.version import VERSION
from jaxtask.report._content import Block, Command, Content, Figure, Gallery, Table
from jaxtask.report.text import cells, numeric_columns, visible

_MOST_ROWS = 500
_TILE = 224  # pixels
_WIDEST_UNSCALED = 11  # inches


def to_frame(report: Content, pictures: Mapping[str, bytes]) -> str:
    """The page in a sandboxed frame, so that its styles do not reach the page around it."""
    page, style = (
        html.escape(to_html(report, pictures, linked=False)),
        "width: 100%; height: 40rem; border: 0",
    )
    return f'<iframe sandbox="" title="jaxtask report" style="{style}" srcdoc="{page}"></iframe>'


def to_html(report: Content, pictures: Mapping[str, bytes], *, linked: bool = True) -> str:
    """The page, given each figure's PNG by the figure's name. If ``linked``, its CSV files lie beside it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxtask.report", "."),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = [
        (section.title, [_block(block, pictures) for block in section.blocks]) for section in report.sections
    ]
    template = environment.get_template("page.html")
    return template.render(
        report=report,
        notes=as_notes(report.notes),
        sections=sections,
        version=VERSION,
        linked=linked,
    )


def _small_picture(gallery: Gallery, row: int) -> str:
    from jaxtask.data.inputs import small_jpeg

    return base64.b64encode(small_jpeg(gallery.images, row, _TILE)).decode()


def _heading(table: Table, column: str) -> str:
    words = str(column).replace("_", " ")
    quantity, _, end = words.rpartition(" ")
    if table.level and end in ("low", "high"):
        words = f"{quantity} {table.level}% interval, {end}".strip()
    return (table.headings or {}).get(column, words)


def _pieces(text: str) -> list[str]:
    """A cell's text, split where it had best wrap.

    >>> _pieces("wing colour -> eye colour")
    ['wing colour', '-> eye colour']
    """
    return re.split(r" (?=-> )", text)


def _block(block: Block, pictures: Mapping[str, bytes]) -> dict[str, Any]:
    if isinstance(block, str):
        return {"kind": "command" if isinstance(block, Command) else "text", "text": block}
    if isinstance(block, Figure):
        return {
            "kind": "figure",
            "figure": block,
            "png": base64.b64encode(pictures[block.name]).decode(),
            "large": block.size[0] > _WIDEST_UNSCALED,
        }
    if isinstance(block, Gallery):
        names = [Path(block.images.name(row)).name for row in block.rows]
        with ThreadPoolExecutor() as pool:
            jpegs = list(pool.map(partial(_small_picture, block), block.rows))
        return {
            "kind": "gallery",
            "caption": block.caption,
            "tiles": zip(jpegs, block.titles, names, strict=True),
        }
    rows = (block.rows if block.name else block.brief()).head(_MOST_ROWS)
    bar, lengths = None, []
    if block.bar:
        bar = list(block.rows if block.name else block.columns or block.rows).index(block.bar)
        values = block.rows[block.bar].clip(lower=0)
        lengths = (100 * values / values.max()).fillna(0).head(_MOST_ROWS).round().astype(int).tolist()
    lines = [[_pieces(text) for text in line] for line in cells(rows)]
    widths = [
        max((len(piece) for line in lines for piece in line[place]), default=0)
        for place in range(rows.shape[1])
    ]
    return {
        "kind": "table",
        "table": block,
        "headings": [_heading(block, name) for name in rows.columns],
        "numeric": numeric_columns(rows),
        "widths": widths,
        "lines": lines,
        "bar": bar,
        "lengths": lengths,
    }
