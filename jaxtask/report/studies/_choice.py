"""The part of a transfer's report that compares the sources of each target."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask.report._points import name_points
from jaxtask.report.document import Figure, Section, Table
from jaxtask.report.text import cell
from jaxtask.studies.transfer._within import residuals

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

    from jaxtask.studies.transfer import Transfer

_LOST = {"lost": "predicted", "single_lost": "best single", "random_lost": "random"}


def choice_section(result: "Transfer") -> Iterator[Section]:
    """None, unless there are enough sources."""
    within, choices = result.within, result.choices
    found = within.iloc[0]
    if math.isnan(found.r):
        return
    predicted, single, random = (100 * found[name] for name in _LOST)
    answer = "was not confirmed"
    if found.r > 0 and found.p < 0.05:
        answer = "held" if predicted < random else "held in part"
    verdict = (
        f"The prediction {answer}. Within a target, H(Y|Z) and test error correlate at r = {found.r:.2f} "
        f"(p = {cell(found.p)}; {found.sources:.0f} sources, {found.targets:.0f} targets). On average, "
        f"choosing the source with the lowest H(Y|Z) lost {predicted:.2f} points of accuracy against each "
        f"target's best source. Using one source for all targets, the best in hindsight, lost {single:.2f}, "
        f"and choosing at random lost {random:.2f}."
    )
    view = choices.sort_values("random_lost", ascending=False).assign(
        **choices[list(_LOST)].map(lambda x: f"{100 * x:.1f}")
    )
    columns = {
        "target": "target",
        "predicted": "predicted source",
        "best": "best source",
        "lost": "points lost",
        "random_lost": "lost at random",
    }
    caption = (
        "Points of accuracy lost against the best source, by the predicted source and by a random one. The "
        "targets where the choice matters most come first. Which source is best is partly luck."
    )
    table = Table(view, None, columns, head=5, caption=caption)
    yield Section(
        "Within a target: is the predicted source the best?", [verdict, table, _scatter(result.pairs)]
    )


def _scatter(pairs: pd.DataFrame) -> Figure:
    def draw(canvas: "Canvas") -> None:
        x, y = (table.stack().dropna() for table in residuals(pairs))
        axes, order = canvas.subplots(), x.abs().sort_values(ascending=False).index
        axes.scatter(x, 100 * y, 12, alpha=0.6, lw=0)
        axes.set(xlabel="H(Y|Z), nats", ylabel="test error, points")
        axes.grid()
        name_points(axes, x[order], 100 * y[order], (" \u2192 ".join(pair) for pair in order), most=12)

    caption = (
        "Each point is a pair, after subtracting the average effects of its source and its target. Lower "
        "entropy should mean lower error."
    )
    return Figure("transfer-within", draw, caption, (8, 5))
