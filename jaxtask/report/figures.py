"""The look of every figure."""

import io
import logging
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib import font_manager

from jaxtask.report._content import Content, Figure
from jaxtask.report.text import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def name_points(
    axes: "Axes",
    xs: Iterable[float],
    ys: Iterable[float],
    names: Iterable[str],
    size: float = 7.5,
    most: int = 40,
) -> None:
    """Names the first points, each where it covers no earlier name and stays inside the axes."""
    axes.autoscale_view()
    room = np.array(axes.get_window_extent().size) * 72 / axes.figure.dpi
    taken: list[tuple[float, float, float]] = []
    for x, y, name in islice(zip(xs, ys, names, strict=True), most):
        across, up = axes.transLimits.transform((x, y)) * room
        width = 0.58 * size * len(text := label(name, 44))
        for side, left in ("left", across + 4), ("right", across - 4 - width):
            free = not any(
                abs(up - at) < 1.25 * size and left < end and start < left + width for start, end, at in taken
            )
            if free and 0 <= left <= room[0] - width and np.isfinite(up):
                offset = (4 if side == "left" else -4, 0)
                axes.annotate(
                    text, (x, y), offset, textcoords="offset points", ha=side, va="center", size=size
                )
                taken.append((left, left + width, up))
                break


_log = logging.getLogger(__name__)

_DOTS_PER_INCH = 130
_MOST_DOTS = 5000
_NO_GLYPH = r"Glyph (\d+) .* missing from"
# "C0" to "C6" in a plot name these colours, which stay distinct under the common kinds of colour blindness.
_COLOURS = ["#2166ac", "#e08214", "#1b9e77", "#b2182b", "#8073ac", "#56b4e9", "#7f7f7f"]
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "xtick.color": "#9aa3ad",
    "ytick.color": "#9aa3ad",
    "xtick.labelcolor": "#30363d",
    "ytick.labelcolor": "#30363d",
    "legend.frameon": False,
}


def pictures_of(report: Content) -> dict[str, bytes]:
    """Each figure's PNG, by its name."""
    return {block.name: to_png(block) for block in report.blocks() if isinstance(block, Figure)}


def to_png(figure: Figure) -> bytes:
    """Draws a figure, with no window and whatever the user's Matplotlib settings are."""
    png, missing = _draw(figure, [])
    if fonts := sorted(set(filter(None, map(_font_with, missing)))):
        png, missing = _draw(figure, fonts)
    if missing:
        _log.warning(
            "No font has %r, so %s.png shows boxes. Install one, and delete fontlist-*.json in %s.",
            "".join(sorted(missing)[:5]),
            figure.name,
            matplotlib.get_cachedir(),
        )
    return png


def _draw(figure: Figure, fallbacks: list[str]) -> tuple[bytes, set[str]]:
    """The picture, and the characters that its fonts lack."""
    style = _STYLE | {"font.family": ["DejaVu Sans", *fallbacks]}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NO_GLYPH)
        canvas = matplotlib.figure.Figure(figsize=figure.size, layout="constrained")
        figure.draw(canvas)
        file = io.BytesIO()
        canvas.savefig(file, format="png", dpi=min(_DOTS_PER_INCH, _MOST_DOTS / max(figure.size)))
    missing = set()
    for each in caught:
        if found := re.match(_NO_GLYPH, str(each.message)):
            missing.add(chr(int(found[1])))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return file.getvalue(), missing


@cache
def _font_with(character: str) -> str | None:
    """An installed font that has the character. "Last Resort" has a box for every one."""
    for font in font_manager.fontManager.ttflist:
        if font.style == "normal" and font.weight == 400 and not font.name.startswith((".", "Last")):
            with suppress(OSError, RuntimeError):  # The list of fonts may be out of date.
                if font_manager.get_font(font.fname).get_char_index(ord(character)):
                    return font.name
    return None
