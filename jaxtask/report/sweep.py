"""The report of ``sweep``."""

import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.report.figures import name_rows
from jaxtask.report.markup import Best, to_latex, to_markdown
from jaxtask.report.text import label, points, to_csv
from jaxtask.studies.sweep import Sweep
from jaxtask.studies.sweep._plan import TESTS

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
    paper, names, caption = _for_a_paper(result)
    if TESTS.keys() & result.varied:
        table = Table(paper, head=_MOST_ROWS, caption=caption)
    caption = f"{caption} The best of each column is bold. {result.description}"
    files = {
        "sweep.md": lambda: to_markdown(paper, names, caption).encode(),
        "sweep.tex": lambda: to_latex(paper, names, caption).encode(),
    }
    if len(result.episodes):
        files["sweep-episodes.csv"] = lambda: to_csv(result.episodes).encode()
    saved = {"sweep": summary, "sweep-runs": result.runs, "sweep-differences": pairs}
    sections = [
        Section("Accuracy", [result.description, table, _spread(result)]),
        Section("Is the best clearly ahead?", _lead(pairs) if len(pairs) else []),
        Section("All results", [Table(rows, name, level=95) for name, rows in saved.items()], terminal=False),
    ]
    title = f"{counted(result.runs.folder.nunique(), 'run')} on {result.name}"
    return Report("sweep", title, summary, sections, result.notes, files)


def _tests(rows: pd.DataFrame) -> pd.Series:
    """What each row's test is called, such as "5-shot unbalanced"; "accuracy" if there is only one."""
    words = [
        rows[f"test_{size}"].astype(str) + f"-{size}" for size in ("way", "shot") if f"test_{size}" in rows
    ]
    if "unbalanced" in rows:
        words.append(rows.unbalanced.map({False: "balanced", True: "unbalanced"}))
    return pd.Series([*map(" ".join, zip(*words, strict=True))] or "accuracy", rows.index)


def _for_a_paper(result: Sweep) -> tuple[pd.DataFrame, int, str]:
    """A row for each setting and a column for each test; how many columns name the setting; and a caption."""
    summary, tests, cells = result.summary, _tests(result.summary), dict[tuple[str, ...], dict[str, str]]()
    settings = _varied(result, summary).drop(columns=[*TESTS], errors="ignore")
    highest = summary.accuracy.groupby(tests).transform("max")
    for row, accuracy in summary.accuracy.items():
        text = "failed" if pd.isna(accuracy) else f"{100 * accuracy:.1f} ± {100 * result.margins[row]:.1f}"
        own = cells.setdefault(tuple(settings.loc[row]), dict(settings.loc[row]))
        own[tests[row]] = Best(text) if accuracy == highest[row] else text
    seeds = "both the seeds and " if summary.seeds.max() > 1 else ""
    caption = f"Mean accuracy in percent, with a 95% interval over {seeds}the test sample."
    if summary.low[summary.seeds > 0].isna().any():
        caption += " With one seed, it leaves out the luck of training."
    return pd.DataFrame([*cells.values()], dtype=object), settings.shape[1], caption


def _varied(result: Sweep, rows: pd.DataFrame) -> pd.DataFrame:
    """The settings of these rows, as they were typed."""
    values = rows[list(result.varied)].astype(object)
    return values.map(str).where(values.notna(), "-")


def _lead(pairs: pd.DataFrame) -> list[Block]:
    """For each test, how far its best setting is ahead."""
    pairs = pairs.assign(test=_tests(pairs), lead=points(pairs, "difference"), clear=pairs.difference_low > 0)
    pairs, blocks = pairs[pairs.setting == pairs.groupby("test").setting.transform("first")], list[Block]()
    several = pairs.test.nunique() > 1
    for test, own in pairs.groupby("test", sort=False):
        if own.difference_low.isna().all():
            luck = "To tell whether that is luck, train with at least two seeds."
        elif not own.clear.any():
            luck = "That may be luck: it is not clearly ahead of any other setting."
        else:
            count = "every other" if own.clear.all() else f"{own.clear.sum()} of {len(own)}"
            luck = f"It is clearly ahead of {count}."
        blocks.append(f"{own.setting.iloc[0]} has the highest mean{f' at {test}' if several else ''}. {luck}")
    table = Table(
        pairs,
        columns=({"test": "test"} if several else {})
        | {"against": "against", "seeds": "seeds", "lead": "lead (95% interval)", "clear": "clear"},
        head=_MOST_ROWS,
        caption="Its lead over each other setting, in percentage points, paired by seed and by test example. "
        "A lead is clear if its interval excludes 0. The intervals allow for the number of comparisons.",
    )
    return [*blocks, table]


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
