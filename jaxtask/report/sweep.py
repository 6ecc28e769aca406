"""The report of ``sweep``."""

import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.report.figures import name_rows
from jaxtask.report.text import label, points
from jaxtask.studies.sweep import Sweep

__all__ = ["sweep_report"]

_MOST_ROWS = 20


def sweep_report(result: Sweep) -> Report:
    """The settings by their mean accuracy, and whether the best is clearly ahead."""
    summary, pairs = result.summary, result.differences
    accuracy = [f"{value:.1%}" if pd.notna(value) else "failed" for value in summary.accuracy]
    table = Table(
        summary.assign(**_varied(result, summary), accuracy=accuracy),
        columns={name: name for name in (*result.varied, "seeds", "accuracy")}
        | {"{low:.1%} to {high:.1%}": "95% interval"},
        head=_MOST_ROWS,
        caption="The mean is over training seeds. Its interval covers both the seeds and the test sample.",
    )
    saved = {"sweep": summary, "sweep-runs": result.runs, "sweep-differences": pairs}
    sections = [
        Section("Accuracy", [result.description, table, _spread(result)]),
        Section("Is the best clearly ahead?", _lead(pairs) if len(pairs) else []),
        Section("All results", [Table(rows, name, level=95) for name, rows in saved.items()], terminal=False),
    ]
    title = f"{counted(len(result.runs), 'run')} on {result.name}"
    return Report("sweep", title, summary, sections, result.notes)


def _varied(result: Sweep, rows: pd.DataFrame) -> pd.DataFrame:
    """The settings of these rows, as they were typed."""
    values = rows[list(result.varied)].astype(object)
    return values.map(str).where(values.notna(), "-")


def _lead(pairs: pd.DataFrame) -> list[Block]:
    pairs = pairs[pairs.setting == pairs.setting[0]]
    clear = pairs.difference_low > 0
    if pairs.difference_low.isna().all():
        luck = "To tell whether that is luck, train with at least two seeds."
    elif not clear.any():
        luck = "That may be luck: it is not clearly ahead of any other setting."
    else:
        luck = f"It is clearly ahead of {'every other' if clear.all() else f'{clear.sum()} of {len(pairs)}'}."
    table = Table(
        pairs.assign(lead=points(pairs, "difference"), clear=clear),
        columns={"against": "against", "seeds": "seeds", "lead": "lead (95% interval)", "clear": "clear"},
        head=_MOST_ROWS,
        caption="Its lead over each other setting, in percentage points, paired by seed and by test example. "
        "A lead is clear if its interval excludes 0. The intervals allow for the number of comparisons.",
    )
    return [f"{pairs.setting.iloc[0]} has the highest mean. {luck}", table]


def _spread(result: Sweep) -> Figure:
    summary, runs = result.summary, result.runs

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="accuracy, %", ylabel=label(", ".join(result.varied)))
        names, seeds = ([*map(", ".join, _varied(result, rows).to_numpy())] for rows in (summary, runs))
        axes.hlines(range(len(names)), 100 * summary.low, 100 * summary.high, "C1", label="95% interval")
        axes.scatter(100 * runs.accuracy, [*map(names.index, seeds)], 18, alpha=0.6, lw=0)
        axes.scatter(100 * summary.accuracy, range(len(names)), 120, "C1", marker="|", label="mean")
        name_rows(axes, names)
        axes.grid(axis="x")
        canvas.legend(loc="outside upper right", ncols=2)

    return Figure("sweep", draw, "Each dot is one seed.", (9, 1.4 + 0.3 * len(summary)))
