"""The report of ``evaluate`` for few-shot runs: paired differences, and accuracy against distance."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from jaxtask._core.errors import counted
from jaxtask.data import save_episodes
from jaxtask.report.document import Canvas, Figure, Report, Section, Table
from jaxtask.report.evaluation import (
    ACCURACY,
    accuracy_sections,
    confusion_section,
    tested_on,
    training_section,
)
from jaxtask.report.figures import Axes, panels
from jaxtask.report.text import label, points
from jaxtask.studies._intervals import paired_differences
from jaxtask.studies.difficulty import Difficulty, farthest

__all__ = ["difficulty_report", "task_report"]

_NAMES = {
    "tad": "TAD",
    "marginal_tad": "marginal TAD",
    "fid": "FID",
    "emd": "EMD",
    "task2vec": "Task2Vec",
    "task2vec_norm": "Task2Vec norm",
}
_MOST_POINTS = 3000
_FEWEST_FOR_A_BAR = 5


def difficulty_report(result: Difficulty, *, log: pd.DataFrame | None = None) -> Report:
    """Which run is better, and whether far tasks are harder. A single run's ``log`` draws its training."""
    summary, first = result.summary, result.summary.iloc[0]
    if len(summary) == 1:
        title = f"{first.run}: {first.method} on {first['data']}"
        accuracy, episodes = accuracy_sections(summary, result.tasks)
        details = [episodes, training_section(first, result.log if log is None else log)]
    else:
        title, accuracy = f"{counted(len(summary), 'run')} on {first['data']}", _accuracy(summary)
        details = [Section("Episodes", [Table(result.tasks, "episodes")], terminal=False)]
    by_distance = [Table(result.effects, "effects", level=95), Table(result.bins, "bins", level=95)]
    unbalanced = paired_differences(result.unbalanced)
    sections = [
        accuracy,
        *(_differences(result.differences) if len(result.differences) else []),
        *(_differences(unbalanced, " on unbalanced queries", "unbalanced") if len(unbalanced) else []),
        *(_distances(result) if len(result.effects) else []),
        *([_times(result)] if len(result.times) else []),
        confusion_section(result.confusion),
        *details,
        Section("All results by distance", by_distance if len(result.effects) else [], terminal=False),
    ]
    files = {"episodes.npz": partial(_saved_episodes, result)}
    return Report("evaluation", title, summary, sections, result.notes, files)


def task_report(result: Difficulty) -> Report:
    """A row for each episode."""
    sections = [Section("", [Table(result.tasks, head=None)])]
    return Report(
        "episodes", f"Episodes of {result.summary['data'][0]}", result.tasks, sections, result.notes
    )


def _saved_episodes(result: Difficulty) -> bytes:
    with TemporaryDirectory() as folder:
        save_episodes(path := Path(folder, "episodes.npz"), result.episodes)
        return path.read_bytes()


def _accuracy(summary: pd.DataFrame) -> Section:
    row = summary.iloc[0]
    text = (
        f"Every run was tested on the same {row.episodes:,} episodes ({row.way}-way {row.shot}-shot) of "
        f"{tested_on(row)}. Chance is {row.chance:.1%}."
    )
    columns = {"run": "run", "method": "method", **ACCURACY}
    if "unbalanced_accuracy" in summary:
        columns["{unbalanced_accuracy:.1%}"] = "unbalanced"
        text += " The unbalanced accuracy is on the same support, with random class shares of the queries."
    columns |= {"transductive": "transductive"} | (
        {"uses_parts": "uses parts"} if summary.uses_parts.any() else {}
    )
    table = Table(
        summary.sort_values("accuracy", ascending=False, kind="stable"),
        columns=columns,
        head=None,
        caption="A transductive run sees all of an episode's queries together. A run that uses parts is "
        "given part locations at test time.",
    )
    return Section("Accuracy", [text, table])


def _differences(pairs: pd.DataFrame, kind: str = "", file: str = "differences") -> Iterator[Section]:
    view = pairs.assign(lead=points(pairs, "difference"), clear=pairs.difference_low > 0)
    table = Table(
        view.drop_duplicates("run"),
        columns={"run": "run", "against": "against", "lead": "lead (95% interval)"}
        | {"{wins:.0%}": "wins", "{losses:.0%}": "losses", "clear": "clear"},
        head=None,
        caption="Each run's lead over the next best, in percentage points, and the shares of episodes that "
        "it wins and loses. A lead is clear if its interval excludes 0. The intervals ignore variation "
        "between training seeds, and are not corrected for multiple comparisons.",
    )
    yield Section(f"Which is better{kind}?", [table])
    yield Section(f"Every pair{kind}", [Table(pairs, file, level=95)], terminal=False)


def _distances(result: Difficulty) -> Iterator[Section]:
    effects, share = result.effects, f"{100 * result.settings.farthest:g}%"
    first, *others = effects.distance.unique()
    main = effects[effects.distance == first]
    chosen = result.classes[farthest(result.distances[first], result.settings.farthest)]
    commonest = pd.Series(chosen.ravel()).value_counts()
    text = (
        f"The change is the accuracy on the {counted(len(chosen), 'task')} farthest from training by "
        f"{_NAMES.get(first, first)} (the farthest {share}) minus the accuracy on all tasks, in percentage "
        "points. The slope and the correlation r relate a task's accuracy (from 0 to 1) to its distance."
    )
    table = Table(
        main.assign(change=points(main, "change"), slope=points(main, "slope", 1, 2)),
        columns={"run": "run", "change": "change (95% interval)", "slope": "slope (95% interval)", "r": "r"},
        head=None,
        caption=f"Tasks share classes: {commonest.index[0]} is in {commonest.iloc[0]:,} of the "
        f"{len(chosen):,} farthest. So the intervals apply only to the {len(np.unique(result.classes)):,} "
        "classes tested.",
    )
    yield Section("Are far tasks harder?", [text, table, _scatter(result, first)])
    if others:
        yield _comparison(effects.replace({"distance": _NAMES}), share)
        scatters = [_scatter(result, name) for name in others]
        yield Section("Accuracy against the other distances", scatters, terminal=False)


def _comparison(effects: pd.DataFrame, share: str) -> Section:
    effects = effects.assign(change=100 * effects.change, reach=100 * (effects.change_high - effects.change))
    grid = pd.DataFrame({"run": [*effects.run.unique(), "widest 95% interval, ±", "tasks"]})
    for name, rows in effects.groupby("distance", sort=False):
        widest = "-" if math.isnan(rows.reach.max()) else f"{rows.reach.max():.1f}"
        grid[name] = [*rows.change.map("{:+z.1f}".format), widest, f"{rows.tasks.iloc[0]:,}"]

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(ylabel=f"farthest {share} minus all, points")
        names, runs = effects.distance.unique(), effects.groupby("run", sort=False)
        for place, (run, rows) in enumerate(runs):
            x = np.arange(len(names)) + 0.6 * ((place + 0.5) / len(runs) - 0.5)
            marker = "osD^"[place // 7 % 4]
            # The space before each name keeps one that starts with an underscore in the legend.
            axes.errorbar(x, rows.change, rows.reach, fmt=marker, ms=4, lw=1.2, label=f" {label(run, 26)}")
        axes.axhline(0, color="k", lw=0.8)
        axes.set_xticks(range(len(names)), [label(name, 18) for name in names])
        canvas.legend(loc="outside upper center", ncols=min(len(runs), 6))

    caption = f"Accuracy on the farthest {share} of tasks minus accuracy on all tasks, in percentage points."
    figure = Figure("farthest", draw, f"{caption} Bars are 95% intervals.", (9, 3.8))
    return Section("Which distance finds the hard tasks?", [Table(grid, head=None, caption=caption), figure])


def _times(result: Difficulty) -> Section:
    caption = (
        "Seconds include compilation and, for Task2Vec, fitting its heads and measuring its training tasks. "
        "Feature seconds are the extra time to read and embed the images, which the image-based distances "
        "share and the cache may shorten. Resumed work is counted at its original time."
    )
    table = Table(result.times, "times", head=None, caption=caption)
    return Section("How long did each distance take?", [table], terminal=result.settings.rivals is not None)


def _scatter(result: Difficulty, name: str) -> Figure:
    distance, runs, title = result.distances[name].dropna(), list(result.accuracies), _NAMES.get(name, name)

    def draw(axes: Axes, run: str) -> None:
        bins, lines = (
            rows[(rows.distance == name) & (rows.run == run)] for rows in (result.bins, result.effects)
        )
        line, shown, ends = lines.iloc[0], distance.head(_MOST_POINTS), distance.quantile([0, 1])
        far = distance[farthest(distance, result.settings.farthest)]
        axes.axvspan(far.min(), far.max(), color="C6", alpha=0.12, lw=0)
        strength = float(np.clip(300 / len(shown), 0.15, 0.6))
        axes.scatter(shown, 100 * result.accuracies[run][shown.index], 7, alpha=strength, lw=0)
        axes.plot(ends, 100 * (line.intercept + line.slope * ends), "k--", lw=1)
        reach = (bins.accuracy_high - bins.accuracy).where(bins.tasks >= _FEWEST_FOR_A_BAR)
        axes.errorbar(bins.mean_distance, 100 * bins.accuracy, 100 * reach, fmt="o-", color="C1", ms=4)
        axes.set_title(f"{label(run, 26)}, r = {line.r:z.2f}")
        axes.locator_params("x", nbins=5)

    # A run's name may not suit a file's.
    stem = name if name in (*_NAMES, "d_theta") else f"d_theta-{list(result.distances).index(name)}"
    return panels(
        f"accuracy-{stem}",
        runs,
        draw,
        f"Accuracy against {title}. Dots are tasks, and the farthest are shaded. The dashed line is a "
        "least-squares fit. Orange marks the means of nine bins of equal width, with 95% intervals where a "
        f"bin has {_FEWEST_FOR_A_BAR} tasks or more.",
        labels=(f"{label(title)} from training", "accuracy, %"),
        most_across=3,
        size=(8.5, 3.4) if len(runs) == 1 else (3.2, 2.5),
        same_y=True,
    )
