"""The look of every figure, and the kinds of plot that several reports share."""

import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from jaxtask.report.document import Canvas, Figure, Report
from jaxtask.report.text import label

if TYPE_CHECKING:  # A report that is only printed must not wait for Matplotlib.
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"

_DOTS_PER_INCH = 130
_MOST_DOTS = 5000
_MOST_TICKS = 50
_NO_GLYPH = r"Glyph (\d+) .* missing from"
# Matplotlib takes each character from the first font that has it. Each comes with some system.
_FONTS = (
    "DejaVu Sans, STIXGeneral, Noto Sans CJK SC, Noto Sans CJK JP, WenQuanYi Micro Hei, Droid Sans Fallback, "
    "Noto Sans Devanagari, Noto Sans Bengali, Noto Sans Tamil, Noto Sans Telugu, Noto Sans Thai, FreeSerif, "
    "Arial Unicode MS, Microsoft YaHei, Yu Gothic, Malgun Gothic, Nirmala UI, Leelawadee UI, Segoe UI Symbol"
)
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


def pictures_of(report: Report) -> dict[str, bytes]:
    """Each figure's PNG, by its name."""
    return {block.name: to_png(block) for block in report.blocks() if isinstance(block, Figure)}


def to_png(figure: Figure) -> bytes:
    """Draws a figure, with no window. Of the user's Matplotlib settings, only ``font.family`` counts."""
    import matplotlib.figure
    import matplotlib.font_manager
    import matplotlib.style

    installed, file = set(matplotlib.font_manager.get_font_names()), io.BytesIO()
    fonts = [name for name in [*_FONTS.split(", "), *matplotlib.rcParams["font.family"]] if name in installed]
    style = _STYLE | {"font.family": fonts}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NO_GLYPH)
        figure.draw(canvas := matplotlib.figure.Figure(figsize=figure.size, layout="compressed"))
        canvas.savefig(file, format="png", dpi=min(_DOTS_PER_INCH, _MOST_DOTS / max(figure.size)))
    missing = set()
    for each in caught:  # Matplotlib warns once for each character, which would fill the screen.
        if found := re.match(_NO_GLYPH, str(each.message)):
            missing.add(chr(int(found[1])))
        else:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if missing:
        logging.getLogger(__name__).warning(
            f"No usual font has {''.join(sorted(missing)[:5])!r}, so {figure.name}.png shows boxes. Install "
            f"one, delete fontlist-*.json in {matplotlib.get_cachedir()}, and if need be name the font as "
            "font.family in your matplotlibrc."
        )
    return file.getvalue()


def panels(
    name: str,
    items: Sequence[Any],
    draw: Callable[[Axes, Any], object],
    caption: str,
    *,
    labels: tuple[str, str] | None = None,
    most_across: int = 4,
    size: tuple[float, float] = (2.5, 2.3),
    same_y: bool = False,
) -> Figure:
    """A figure with a panel of ``size`` inches for each item. The ``labels`` of the two axes are shared."""
    down = math.ceil(len(items) / most_across)
    across = math.ceil(len(items) / down)

    def draw_all(canvas: Canvas) -> None:
        for place, item in enumerate(items, 1):
            first = canvas.axes[0] if same_y and canvas.axes else None
            draw(canvas.add_subplot(down, across, place, sharey=first), item)
        if labels:
            canvas.supxlabel(labels[0], size="medium")
            canvas.supylabel(labels[1], size="medium")

    return Figure(name, draw_all, caption, (max(6, 0.5 + across * size[0]), 0.8 + down * size[1]))


def name_rows(axes: Axes, names: Sequence[str] | pd.Series, width: int = 40, **font: Any) -> None:
    """Names the rows 0, 1, 2 and so on of a plot, from the top down."""
    axes.set_yticks(range(len(names)), [label(name, width) for name in names], **font)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)


def name_cells(axes: Axes, matrix: pd.DataFrame, width: int = 26, **font: Any) -> None:
    """Names the rows and the columns of a matrix, or evenly spaced ones if they are many."""
    for axis, names, rotation in (axes.xaxis, matrix.columns, 90), (axes.yaxis, matrix.index, 0):
        places = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
        axis.set_ticks(places, [label(names[place], width) for place in places], rotation=rotation, **font)


def draw_shares(shares: pd.DataFrame, meaning: str, canvas: Canvas) -> None:
    """A matrix of values from 0 to 1. The axes take the names of its index and columns."""
    axes = canvas.add_subplot(xlabel=shares.columns.name, ylabel=shares.index.name)
    image = axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    canvas.colorbar(image, label=meaning, shrink=0.7)
    name_cells(axes, shares, 40, size=8)


def name_points(
    axes: Axes, xs: pd.Series, ys: pd.Series, names: Iterable[str], size: float = 7.5, most: int = 40
) -> None:
    """Names the first points, each where it covers no earlier name and stays inside the axes."""
    axes.autoscale_view()
    room = np.array(axes.get_window_extent().size) * 72 / axes.figure.dpi
    taken: list[tuple[float, float, float]] = []
    for x, y, name in islice(zip(xs, ys, names, strict=True), most):
        across, up = axes.transLimits.transform((x, y)) * room
        width = 0.58 * size * len(text := label(name, 44))
        for side, gap, left in ("left", 4, across + 4), ("right", -4, across - 4 - width):
            free = not any(
                abs(up - at) < 1.25 * size and left < end and start < left + width for start, end, at in taken
            )
            if free and 0 <= left <= room[0] - width and np.isfinite(up):
                axes.annotate(
                    text, (x, y), (gap, 0), "data", "offset points", ha=side, va="center", size=size
                )
                taken.append((left, left + width, up))
                break
