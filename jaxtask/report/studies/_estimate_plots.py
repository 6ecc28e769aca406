"""Figures of an estimate: intervals, learning curves, confusions and disputed images."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxtask.data import ImageSource
from jaxtask.data._images.decoding import decode_or_skip
from jaxtask.report.document import Figure
from jaxtask.report.text import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MOST_TASKS = 60
_MOST_PANELS = 12
_MOST_CLASSES = 25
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

    return Figure("estimate-tasks", draw, "The least accurate tasks first.", (8, 1.2 + 0.2 * len(tasks)))


def curves(tasks: pd.DataFrame, points: pd.DataFrame, at: int | None) -> Figure:
    """A panel for each of the least accurate tasks."""
    tasks = tasks.head(_MOST_PANELS)
    across, down = min(len(tasks), 4), math.ceil(len(tasks) / 4)

    def draw(canvas: "Canvas") -> None:
        for place, task in enumerate(tasks.itertuples(), 1):
            axes, curve = canvas.add_subplot(down, across, place), points[points.task == task.task]
            axes.plot(curve.rows, 100 * curve.accuracy, "o-", ms=4)
            axes.vlines(task.rows, 100 * task.low, 100 * task.high)
            axes.axhline(100 * task.majority_accuracy, color="C6", ls=":")
            ticks = [curve.rows.iloc[0], task.rows]
            if at:
                axes.plot([task.rows, at], [100 * task.accuracy, 100 * task.projected], "--", color="C1")
                axes.vlines(at, 100 * task.projected_low, 100 * task.projected_high, "C1")
                ticks.append(at)
            axes.set(xscale="log", title=label(task.task, 26))
            axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.minorticks_off()
        canvas.supxlabel("labelled rows", size="medium")
        canvas.supylabel("accuracy, %", size="medium")

    caption = "Learning curves. The dotted line is the majority class" + ", and orange the projection" * bool(
        at
    )
    return Figure("estimate-curves", draw, f"{caption}.", (max(6, 2.5 * across), 1.2 + 2.1 * down))


def confusion(classes: pd.DataFrame, pairs: pd.DataFrame) -> Figure:
    """The least accurate classes of one task."""
    classes = classes.head(_MOST_CLASSES)
    names = classes.label.tolist()

    def draw(canvas: "Canvas") -> None:
        axes, shares = canvas.subplots(), pairs.pivot(index="label", columns="taken_for", values="share")
        shares = shares.reindex(index=names, columns=names).fillna(0).to_numpy(float) + np.diag(
            classes.accuracy
        )
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(shares >= 0.005):
            share = shares[row, column]
            axes.text(
                column,
                row,
                f"{100 * share:.0f}",
                ha="center",
                va="center",
                size=7,
                color="w" if share > 0.55 else "k",
            )
        axes.set_xticks(range(len(names)), [label(name, 26) for name in names], rotation=90)
        axes.set_yticks(range(len(names)), [label(name, 26) for name in names])
        axes.set(xlabel="taken for", ylabel="label")

    caption = f"The least accurate classes of '{classes.task.iloc[0]}', and the percentage given each label."
    return Figure("estimate-confusion", draw, caption, (4 + 0.25 * len(names), 3 + 0.25 * len(names)))


def pictures(disputed: pd.DataFrame, images: ImageSource, *, with_task: bool) -> Figure:
    """The most disputed images."""
    disputed = disputed.head(_MOST_PICTURES)
    down = math.ceil(len(disputed) / _ACROSS)

    def draw(canvas: "Canvas") -> None:
        for place, found in enumerate(disputed.itertuples(), 1):
            axes = canvas.add_subplot(down, _ACROSS, place)
            if image := decode_or_skip(images, found.row, _PICTURE_SIZE, True):
                axes.imshow(image.pixels)
            lines = [found.task] * with_task + [found.label, f"\N{RIGHTWARDS ARROW} {found.suggested}"]
            axes.set_title("\n".join(label(line, 26) for line in lines), size=7.5)
            axes.set_axis_off()

    caption = "The most disputed images, each with its label and then the suggested one."
    return Figure("estimate-disputed", draw, caption, (10, 2.15 * down))
