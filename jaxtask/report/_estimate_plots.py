"""Figures of an estimate: intervals, learning curves, what can go unchecked, confusions and disputes."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxtask.classify.trust import LEVEL
from jaxtask.data import ImageSource
from jaxtask.data.inputs import read_image
from jaxtask.report.document import Figure
from jaxtask.report.text import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MOST_TASKS = 60
_MOST_PANELS = 12
_FEW_CLASSES, _MOST_CLASSES = 4, 25
_MOST_PICTURES, _ACROSS, _PICTURE_SIZE = 18, 6, 160


def task_intervals(tasks: pd.DataFrame) -> Figure:
    """Each estimate beside its majority class."""
    tasks = tasks.head(_MOST_TASKS)

    def draw(canvas: "Canvas") -> None:
        axes, places = canvas.subplots(), range(len(tasks))
        axes.hlines(places, 100 * tasks.low, 100 * tasks.high, alpha=0.5, label="90% interval")
        axes.scatter(100 * tasks.accuracy, places, 20, label="estimate")
        axes.scatter(100 * tasks.majority_accuracy, places, 50, "C6", marker="|", label="majority class")
        axes.set_yticks(places, [label(name) for name in tasks.task])
        axes.set(xlabel="accuracy, %", ylim=(len(tasks) - 0.4, -0.6))
        axes.grid(axis="x")
        canvas.legend(loc="outside upper center", ncols=3)

    return Figure(
        "estimate-tasks", draw, "Each task's accuracy, the lowest first.", (8, 1.2 + 0.2 * len(tasks))
    )


def _panels(
    name: str,
    tasks: pd.DataFrame,
    points: pd.DataFrame,
    panel: Callable[[Any, Any, pd.DataFrame], None],
    labels: tuple[str, str],
    caption: str,
) -> Figure:
    """One for each of the least accurate tasks. ``panel`` takes the axes, the task and its points."""
    tasks = tasks.head(_MOST_PANELS)
    across, down = min(len(tasks), 4), math.ceil(len(tasks) / 4)

    def draw(canvas: "Canvas") -> None:
        for place, task in enumerate(tasks.itertuples(), 1):
            axes = canvas.add_subplot(down, across, place, title=label(task.task, 26))
            panel(axes, task, points[points.task == task.task])
        canvas.supxlabel(labels[0], size="medium")
        canvas.supylabel(labels[1], size="medium")

    return Figure(name, draw, caption, (max(6, 2.5 * across), 1.2 + 2.1 * down))


def curves(tasks: pd.DataFrame, points: pd.DataFrame, at: int | None) -> Figure:
    """Accuracy by the number of labelled rows."""

    def panel(axes: Any, task: Any, curve: pd.DataFrame) -> None:
        axes.plot(curve.rows, 100 * curve.accuracy, "o-", ms=4)
        axes.vlines(task.rows, 100 * task.low, 100 * task.high)
        axes.axhline(100 * task.majority_accuracy, color="C6", ls=":")
        ticks = [curve.rows.iloc[0], task.rows]
        if at:
            axes.plot([task.rows, at], [100 * task.accuracy, 100 * task.projected], "--", color="C1")
            axes.vlines(at, 100 * task.projected_low, 100 * task.projected_high, "C1")
            ticks.append(at)
        axes.set(xscale="log")
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()

    caption = "Learning curves. Vertical bars are 90% intervals, and the dotted line is the majority class."
    if at:
        caption += " The projection is orange."
    return _panels(
        "estimate-curves", tasks, points, panel, ("labelled rows, on a log scale", "accuracy, %"), caption
    )


def automation(tasks: pd.DataFrame, points: pd.DataFrame, wanted: float | None) -> Figure:
    """Accuracy by the share of rows that is accepted."""

    def panel(axes: Any, task: Any, curve: pd.DataFrame) -> None:
        axes.plot(100 * curve.share, 100 * curve.accuracy, 100 * curve.share, 100 * curve.low)
        least = min(curve.low.iloc[-1], wanted or 1)
        if wanted:
            axes.axhline(100 * wanted, color="C6", ls=":")
            axes.axvspan(0, 100 * task.accepted_share, color="C2", alpha=0.12, lw=0)
        axes.set(xlim=(0, 100), ylim=(max(100 * least - 5, 0), 100.5))

    caption = (
        "Blue is the accuracy of the most confident predictions on held-out rows. Orange is the accuracy "
        f"that can be guaranteed with {LEVEL:.0%} confidence."
    )
    if wanted:
        caption += " The accepted share is shaded."
    labels = "predictions accepted, most confident first, %", "their accuracy, %"
    return _panels("estimate-automation", tasks, points, panel, labels, caption)


def confusions(tasks: pd.DataFrame, classes: pd.DataFrame, pairs: pd.DataFrame) -> list[Figure]:
    """A matrix for each task. Those of few classes share a figure."""
    matrices = {
        task: confusion_matrix(classes[classes.task == task], pairs[pairs.task == task])
        for task in tasks.task.head(_MOST_TASKS)
    }
    small = {task: matrix for task, matrix in matrices.items() if len(matrix) <= _FEW_CLASSES}
    sheets = [{task: matrix} for task, matrix in matrices.items() if task not in small]
    if small:
        sheets.append(small)
    caption = "Confusion matrix of held-out rows. Errors are red, and the most confused classes come first."
    if any(len(matrix) > _MOST_CLASSES for matrix in matrices.values()):
        caption += " The last row and column add up the errors of the other classes."
    figures = []
    for number, sheet in enumerate(sheets, 1):
        across, side = min(len(sheet), 4), 0.3 * max(map(len, sheet.values()))
        down, margin = math.ceil(len(sheet) / across), 2 if len(sheet) > 1 else 3
        name, size = (
            f"estimate-confusion-{number}".removesuffix("-1"),
            (across * (side + margin), down * (side + margin)),
        )
        figures.append(Figure(name, partial(_draw_matrices, sheet, down, across), caption, size))
    return figures


def confusion_matrix(classes: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Counts of one task. The classes with fewest errors are joined, so that every error shows."""
    involved = pd.concat([pairs.groupby(side).errors.sum() for side in ("label", "taken_for")])
    involved = involved.groupby(level=0).sum().reindex(classes.label, fill_value=0)
    shown = pd.Index(involved.sort_values(ascending=False, kind="stable").index[:_MOST_CLASSES])
    names = [*shown, f"({len(classes) - len(shown):,} others)"][: len(classes)]
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (shown.get_indexer(pairs.label), shown.get_indexer(pairs.taken_for)), pairs.errors)
    counts[np.diag_indices(len(shown))] = classes.set_index("label").eval("rows - errors")[shown]
    return pd.DataFrame(counts, names, names)


def _draw_matrices(matrices: dict[str, pd.DataFrame], down: int, across: int, canvas: "Canvas") -> None:
    for place, (task, matrix) in enumerate(matrices.items(), 1):
        axes, counts = canvas.add_subplot(down, across, place), matrix.to_numpy()
        named = np.arange(len(counts)) < _MOST_CLASSES  # The sums of the other classes would hide the rest.
        right = np.diag(named)
        wrong = np.outer(named, named) & ~right & (counts > 0)
        worst = counts[wrong].max(initial=1)
        axes.imshow(np.ma.masked_where(~right, counts), cmap="Blues", vmin=0, vmax=2.5 * counts.max())
        axes.imshow(np.ma.masked_where(~wrong, counts), cmap="Reds", vmin=0, vmax=1.8 * worst)
        for row, column in np.argwhere(counts >= 0.5):
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", size=7)
        names = [label(name, 26) for name in matrix.index]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="label", title=label(task, 26))


def pictures(disputed: pd.DataFrame, images: ImageSource, *, with_task: bool) -> Figure:
    """The most disputed images."""
    disputed = disputed.head(_MOST_PICTURES)
    down = math.ceil(len(disputed) / _ACROSS)

    def draw(canvas: "Canvas") -> None:
        for place, found in enumerate(disputed.itertuples(), 1):
            axes = canvas.add_subplot(down, _ACROSS, place)
            if (image := read_image(images, found.row, _PICTURE_SIZE, True)) is not None:
                axes.imshow(image)
            lines = [found.label, f"\N{RIGHTWARDS ARROW} {found.suggested}"]
            if with_task:
                lines.insert(0, found.task)
            axes.set_title("\n".join(label(line, 26) for line in lines), size=7.5)
            axes.set_axis_off()

    caption = "The images most likely to be mislabelled, each with its label and then the suggested one."
    return Figure("estimate-disputed", draw, caption, (10, 2.15 * down))
