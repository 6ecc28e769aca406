"""The report of ``evaluate`` for few-shot runs: paired differences, and accuracy against distance."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.data import save_episodes
from jaxtask.report.document import Figure, Report, Section, Table
from jaxtask.report.evaluation import confusion_section, evaluation_report
from jaxtask.report.text import label, points
from jaxtask.studies.difficulty import Difficulty, farthest
from jaxtask.studies.evaluation import Evaluation

__all__ = ["difficulty_report", "task_report"]


if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_NAMES = {
    "tad": "TAD",
    "marginal_tad": "marginal TAD",
    "fid": "FID",
    "emd": "EMD",
    "task2vec": "Task2Vec",
    "task2vec_norm": "Task2Vec norm",
}
_PANELS_ACROSS = 3
_MOST_POINTS = 3000
_FEWEST_FOR_A_BAR = 5


def difficulty_report(result: Difficulty, *, log: pd.DataFrame | None = None) -> Report:
    """Which run is better, and whether far tasks are harder. A single run's ``log`` draws its training."""
    summary, log = result.summary, getattr(result, "log", None) if log is None else log
    if len(summary) == 1 and log is not None:
        report = evaluation_report(Evaluation(summary, result.tasks, result.episodes, result.notes), log)
    else:
        title = f"{counted(len(summary), 'run')} on {summary['data'][0]}"
        tasks = Section("Episodes", [Table(result.tasks, "episodes")], terminal=False)
        report = Report("evaluation", title, summary, [_accuracy(result), tasks], result.notes)
    first, *rest = report.sections
    added = [*_differences(result), *_distances(result), *_times(result)]
    rest.insert(0, confusion_section(result.confusion))
    if len(result.effects):
        tables = [Table(result.effects, "effects", level=95), Table(result.bins, "bins", level=95)]
        rest.append(Section("All results by distance", tables, terminal=False))
    return replace(report, sections=[first, *added, *rest], files={"episodes.npz": partial(_npz, result)})


def _npz(result: Difficulty) -> bytes:
    with TemporaryDirectory() as folder:
        save_episodes(path := Path(folder, "episodes.npz"), result.episodes)
        return path.read_bytes()


def task_report(result: Difficulty) -> Report:
    """A row for each episode."""
    table = Table(result.tasks, head=len(result.tasks))
    return Report(
        "episodes",
        f"Episodes of {result.summary['data'][0]}",
        table.rows,
        [Section("", [table])],
        result.notes,
    )


def _accuracy(result: Difficulty) -> Section:
    runs, row = result.summary.sort_values("accuracy", ascending=False, kind="stable"), result.summary.iloc[0]
    text = (
        f"Every run was tested on the same {row.episodes:,} episodes ({row.way}-way {row.shot}-shot) of "
        f"{row.split} classes. Chance is {row.chance:.1%}."
    )
    view = runs[["run", "method"]].assign(
        accuracy=runs.accuracy.map("{:.1%}".format),
        interval=[f"{low:.1%} to {high:.1%}" for low, high in zip(runs.low, runs.high, strict=True)],
        transductive=runs.transductive,
        uses_parts=runs.uses_parts,
    )
    view = view.rename(columns={"interval": "95% interval"})
    caption = (
        "A transductive run sees all of an episode's queries together. A run that uses parts is given part "
        "locations at test time."
    )
    return Section("Accuracy", [text, Table(view, head=len(view), caption=caption)])


def _differences(result: Difficulty) -> list[Section]:
    pairs = result.differences
    if not len(pairs):
        return []
    view = pairs[["run", "against"]].assign(
        **{"lead (95% interval)": points(pairs, "difference")},
        wins=pairs.wins.map("{:.0%}".format),
        losses=pairs.losses.map("{:.0%}".format),
        clear=pairs.difference_low > 0,
    )
    caption = (
        "Each run's lead over the next best, in percentage points, and the shares of episodes that it wins "
        "and loses. A lead is clear if its interval excludes 0. The intervals ignore variation between "
        "training seeds, and are not corrected for multiple comparisons."
    )
    nearest = view.drop_duplicates("run")
    return [
        Section("Which is better?", [Table(nearest, head=len(nearest), caption=caption)]),
        Section("Every pair", [Table(pairs, "differences", level=95)], terminal=False),
    ]


def _distances(result: Difficulty) -> list[Section]:
    effects, share = result.effects, f"{100 * result.settings.farthest:g}%"
    if not len(effects):
        return []
    names = list(effects.distance.unique())
    main = effects[effects.distance == names[0]]
    view = main[["run"]].assign(
        **{
            "change (95% interval)": points(main, "change"),
            "slope (95% interval)": points(main, "slope", 1, 2),
        },
        r=main.r,
    )
    chosen = result.classes[farthest(result.distances[names[0]], result.settings.farthest)]
    commonest = pd.Series(chosen.ravel()).value_counts()
    text = (
        f"The change is the accuracy on the {counted(len(chosen), 'task')} farthest from training by "
        f"{_name(names[0])} (the farthest {share}) minus the accuracy on all tasks, in percentage points. "
        "The slope and the correlation r relate a task's accuracy (from 0 to 1) to its distance."
    )
    caption = (
        f"Tasks share classes: {commonest.index[0]} is in {commonest.iloc[0]:,} of the {len(chosen):,} "
        f"farthest. So the intervals apply only to the {len(np.unique(result.classes)):,} classes tested."
    )
    table = Table(view, head=len(view), caption=caption)
    section = Section("Are far tasks harder?", [text, table, _scatter(result, names[0])])
    return [section, *_comparison(result, share)] if len(names) > 1 else [section]


def _comparison(result: Difficulty, share: str) -> list[Section]:
    effects, columns = result.effects, {}
    for name, rows in effects.groupby("distance", sort=False):
        reach = 100 * (rows.change_high - rows.change).max()
        below = "-" if math.isnan(reach) else f"{reach:.1f}", f"{rows.tasks.iloc[0]:,}"
        columns[_name(name)] = [*(100 * rows.change).map("{:+z.1f}".format), *below]
    grid = pd.DataFrame({"run": [*result.accuracies, "widest 95% interval, ±", "tasks"], **columns})
    caption = f"Accuracy on the farthest {share} of tasks minus accuracy on all tasks, in percentage points."
    draw = partial(_draw_changes, effects, share)
    figure = Figure("farthest", draw, f"{caption} Bars are 95% intervals.", (9, 3.8))
    others = [_scatter(result, name) for name in effects.distance.unique()[1:]]
    return [
        Section(
            "Which distance finds the hard tasks?", [Table(grid, head=len(grid), caption=caption), figure]
        ),
        Section("Accuracy against the other distances", others, terminal=False),
    ]


def _times(result: Difficulty) -> list[Section]:
    times = result.times
    if not len(times):
        return []
    caption = (
        "Seconds include compilation and, for Task2Vec, fitting its heads and measuring its training tasks. "
        "Feature seconds are the extra time to read and embed the images, which the image-based distances "
        "share and the cache may shorten. Resumed work is counted at its original time."
    )
    table = Table(times, "times", head=len(times), caption=caption)
    return [Section("How long did each distance take?", [table], terminal=result.settings.rivals is not None)]


def _name(distance: str) -> str:
    return _NAMES.get(distance, distance)


def _scatter(result: Difficulty, name: str) -> Figure:
    distance, runs = result.distances[name].dropna(), list(result.accuracies)
    across, down = min(len(runs), _PANELS_ACROSS), math.ceil(len(runs) / _PANELS_ACROSS)
    edge = distance[farthest(distance, result.settings.farthest)].min()

    def draw(canvas: "Canvas") -> None:
        panels = canvas.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
        shown, ends = distance.head(_MOST_POINTS), np.array([distance.min(), distance.max()])
        for panel, run in zip(panels, runs, strict=False):
            bins, lines = (
                rows[(rows.distance == name) & (rows.run == run)] for rows in (result.bins, result.effects)
            )
            line, reach = (
                lines.iloc[0],
                (bins.accuracy_high - bins.accuracy).where(bins.tasks >= _FEWEST_FOR_A_BAR),
            )
            panel.axvspan(edge, ends[1], color="C6", alpha=0.12, lw=0)
            strength = float(np.clip(300 / len(shown), 0.15, 0.6))
            panel.scatter(shown, 100 * result.accuracies[run][shown.index], 7, alpha=strength, lw=0)
            panel.plot(ends, 100 * (line.intercept + line.slope * ends), "k--", lw=1)
            panel.errorbar(bins.mean_distance, 100 * bins.accuracy, 100 * reach, fmt="o-", color="C1", ms=4)
            panel.set_title(f"{label(run, 26)}, r = {line.r:z.2f}")
            panel.locator_params("x", nbins=5)
        for panel in panels[len(runs) :]:
            panel.remove()
        canvas.supxlabel(f"{label(_name(name))} from training", size="medium")
        canvas.supylabel("accuracy, %", size="medium")

    caption = (
        f"Accuracy against {_name(name)}. Dots are tasks, and the farthest are shaded. The dashed line is "
        "a least-squares fit. Orange marks the means of nine bins of equal width, with 95% intervals where "
        f"a bin has {_FEWEST_FOR_A_BAR} tasks or more."
    )
    # A run's name may not suit a file's.
    stem = name if name in (*_NAMES, "d_theta") else f"d_theta-{list(result.distances).index(name)}"
    return Figure(f"accuracy-{stem}", draw, caption, (9, 4.2 if len(runs) == 1 else 0.6 + 2.5 * down))


def _draw_changes(effects: pd.DataFrame, share: str, canvas: "Canvas") -> None:
    panel, names, runs = canvas.subplots(), effects.distance.unique(), effects.groupby("run", sort=False)
    for place, (run, rows) in enumerate(runs):
        x = np.arange(len(names)) + 0.6 * ((place + 0.5) / len(runs) - 0.5)
        reach, marker = 100 * (rows.change_high - rows.change), "osD^"[place // 7 % 4]
        # The space before each name keeps one that starts with an underscore in the legend.
        panel.errorbar(x, 100 * rows.change, reach, fmt=marker, ms=4, lw=1.2, label=f" {label(run, 26)}")
    panel.axhline(0, color="k", lw=0.8)
    panel.set_xticks(range(len(names)), [label(_name(name), 18) for name in names])
    panel.set_ylabel(f"farthest {share} minus all, points")
    canvas.legend(loc="outside upper center", ncols=min(len(runs), 6))
