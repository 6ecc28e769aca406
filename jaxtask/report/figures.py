"""The look of every figure."""

import io
import warnings
from typing import Any

import matplotlib.figure
import matplotlib.style

from jaxtask.report.document import Figure

_DOTS_PER_INCH = 130
_MOST_DOTS = 5000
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


def to_png(figure: Figure) -> bytes:
    """Draws a figure, with no window and whatever the user's Matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = matplotlib.figure.Figure(figsize=figure.size, layout="constrained")
        figure.draw(canvas)
        file = io.BytesIO()
        canvas.savefig(file, format="png", dpi=min(_DOTS_PER_INCH, _MOST_DOTS / max(figure.size)))
    return file.getvalue()
