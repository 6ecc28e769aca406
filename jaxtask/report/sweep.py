"""The report of ``sweep``."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.report.document import Block, Figure, Report, Section, Table
from jaxtask.report.text import label, points

__all__ = ["sweep_report"]


if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

    from jaxtask.studies.sweep import Sweep

_MOST_ROWS = 20


def sweep_report(result: "Sweep") -> Report:
    """The settings by their mean accuracy, and whether the best is clearly ahead."""
    summary, pairs, varied = result.summary, result.differences, list(result.varied)
    view = (
        summary[varied]
        .astype(object)
        .map(_shown)
        .assign(
            seeds=summary.seeds,
            accuracy=[f"{value:.1%}" if pd.notna(value) else "failed" for value in summary.accuracy],
            interval=[
                f"{a:.1%} to {b:.1%}" if pd.notna(a) else "-" for a, b in summary[["low", "high"]].values
            ],
        )
    )
    view = view.rename(columns={"interval": "95% interval"})
    caption = (
        "Means and intervals are over training seeds, and ignore sampling error in the shared test data."
    )
    spread = Figure("sweep", partial(_draw, result), "Each dot is one seed.", (9, 1.4 + 0.3 * len(summary)))
    sections = [
        Section("Accuracy", [result.description, Table(view, head=_MOST_ROWS, caption=caption), spread])
    ]
    if len(pairs):
        sections.append(
            Section("Is the best clearly ahead?", _lead(pairs[pairs.setting == pairs.setting[0]]))
        )
    saved = {"sweep": summary, "sweep-runs": result.runs, "sweep-differences": pairs}
    tables = [Table(rows, name, level=95) for name, rows in saved.items()]
    sections.append(Section("All results", tables, terminal=False))
    title = f"{counted(len(result.runs), 'run')} on {result.name}"
    return Report("sweep", title, summary, sections, result.notes)


def _shown(value: Any) -> str:
    return "-" if pd.isna(value) is True else str(value)


def _lead(pairs: pd.DataFrame) -> list[Block]:
    clear = pairs.difference_low > 0
    if pairs.difference_low.isna().all():
        judged = "To tell whether that is luck, train with at least two seeds whose results differ."
    elif not clear.any():
        judged = "That may be luck: it is not clearly ahead of any other setting."
    else:
        judged = (
            f"It is clearly ahead of {'every other' if clear.all() else f'{clear.sum()} of {len(pairs)}'}."
        )
    view = pairs[["against", "seeds"]].assign(
        **{"lead (95% interval)": points(pairs, "difference")}, clear=clear
    )
    caption = (
        "Its lead over each other setting, in percentage points, paired by seed. A lead is clear if its "
        "interval excludes 0. The intervals are not corrected for multiple comparisons, and the best of many "
        "settings tends to look better than it is: choose with --split val, then test that choice once."
    )
    return [
        f"{pairs.setting.iloc[0]} has the highest mean. {judged}",
        Table(view, head=_MOST_ROWS, caption=caption),
    ]


def _draw(result: "Sweep", canvas: "Canvas") -> None:
    axes, summary, varied = canvas.subplots(), result.summary, list(result.varied)

    def names(rows: pd.DataFrame) -> list[str]:
        return [", ".join(map(_shown, values)) for values in rows[varied].astype(object).to_numpy()]

    places = {name: place for place, name in enumerate(names(summary))}
    axes.hlines(range(len(summary)), 100 * summary.low, 100 * summary.high, "C1", label="95% interval")
    axes.scatter(
        100 * result.runs.accuracy, [places[name] for name in names(result.runs)], 18, alpha=0.6, lw=0
    )
    axes.scatter(100 * summary.accuracy, range(len(summary)), 120, "C1", marker="|", label="mean")
    axes.set_yticks(range(len(places)), [label(name) for name in places])
    axes.set(xlabel="accuracy, %", ylabel=label(", ".join(varied)), ylim=(len(summary) - 0.5, -0.5))
    axes.grid(axis="x")
    canvas.legend(loc="outside upper right", ncols=2)
