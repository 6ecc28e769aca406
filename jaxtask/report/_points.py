"""Names beside the points of a scatter plot."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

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
