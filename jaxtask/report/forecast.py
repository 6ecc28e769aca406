"""The report of a forecast."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask.report.document import Figure, Report, Section, Table
from jaxtask.studies.forecast import Forecast

__all__ = ["forecast_report"]


if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MOST_BARS = 30


def forecast_report(result: Forecast, *, top: int = defaults.TOP_TASKS) -> Report:
    """The hardest tasks, the pairs that will be confused, and how the forecast did when checked."""
    about, tasks = result.summary.iloc[0], result.tasks
    shape = f"{about.way}-way {about.shot}-shot"
    if len(tasks) == 1:
        only = tasks.iloc[0]
        headline = (
            f"Expect {only.accuracy:.0%} on this {shape} task. With 90% confidence, its mean over many "
            f"episodes is {only.mean_low:.0%} to {only.mean_high:.0%}, and one episode "
            f"{only.low:.0%} to {only.high:.0%}."
            if only.mean_high - only.mean_low < 1
            else f"Expect roughly {only.accuracy:.0%} on this {shape} task. No useful interval can be given."
        )
    else:
        headline = (
            f"Expect {about.overall:.0%} over {len(tasks):,} tasks (95% interval {about.overall_low:.0%} to "
            f"{about.overall_high:.0%}). They are {shape} tasks of {about.classes:,} unseen classes, and "
            f"range from {tasks.accuracy.min():.0%} to {tasks.accuracy.max():.0%}."
        )
    view = tasks.assign(
        expected=tasks.accuracy.map("{:.0%}".format),
        mean=_ranges(tasks.mean_low, tasks.mean_high),
        episode=_ranges(tasks.low, tasks.high),
    )
    columns = {
        "task": "task",
        "classes": "classes",
        "expected": "expected",
        "mean": "mean (90%)",
        "episode": "episode (90%)",
    }
    caption = (
        "The ranges are 90% intervals: for the task's mean accuracy over many episodes, and for one episode "
        f"with {about['query']} queries per class."
    )
    drawn = "Each task's expected accuracy, with its 90% intervals."
    ranked = Figure("forecast-tasks", partial(_draw_tasks, tasks, 1 / about.way), drawn, (9, 3.6))
    blocks: list[str | Table | Figure] = [
        f"{headline} Chance is {1 / about.way:.0%}.",
        Table(view, None, columns, top, caption=caption),
    ]
    confused = Table(
        result.pairs,
        "forecast-pairs",
        {"first": "class", "second": "taken for", "confusion": "confusion"},
        top,
        bar="confusion",
        caption="The share of the two classes' queries that are expected to be taken for each other.",
        headings={"first": "class", "second": "other class", "tasks": "tasks with both"},
    )
    saved: list[str | Table | Figure] = [
        Table(tasks, "forecast", level=90),
        Table(result.summary, "forecast-summary", level=95),
        Table(result.validation, "forecast-validation"),
    ]
    sections = [
        Section("How well will it do?", [*blocks, ranked] if len(tasks) > 1 else blocks),
        Section("Which classes will it confuse?", [confused]),
        Section("How far can this be trusted?", _trust(about, result.validation)),
        Section("All results", saved, terminal=False),
    ]
    return Report("forecast", f"Forecast for {about.run} on {about['data']}", tasks, sections, result.notes)


def _ranges(low: pd.Series, high: pd.Series) -> list[str]:
    return [f"{100 * a:.0f}\N{NON-BREAKING HYPHEN}{b:.0%}" for a, b in zip(low, high, strict=True)]


def _trust(about: pd.Series, validation: pd.DataFrame) -> list[str | Figure]:
    source = (
        f"The forecast uses {about.attributes:,} attributes, {about.base_classes:,} base classes and "
        f"{about.validation_classes:,} validation classes, on which the model scored "
        f"{about.validation_accuracy:.0%} in {about.validation_way}-way tasks."
    )
    if validation.forecast.isna().any():
        return [f"{source} Those are too few to check it on."]
    check = (
        f"On validation tasks left out of the fit, it missed by {100 * about.error:.1f} points. "
        f"Forecasting their mean for every task would miss by {100 * about.constant_error:.1f}."
    )
    if not np.isnan(about.r):
        check += f" It correlated with one episode's accuracy at {about.r:.2f}."
    limit = "The intervals hold for classes and images like the validation ones."
    caption = (
        "Validation tasks, each forecast by a fit without its classes. On the line, the forecast is right."
    )
    figure = Figure("forecast-check", partial(_draw_check, validation), caption, (6, 4.2))
    return [f"{source} {check} {limit}", figure]


def _draw_tasks(tasks: pd.DataFrame, chance: float, canvas: "Canvas") -> None:
    axes, number = canvas.subplots(), tasks.task
    bands = (
        ("one episode", tasks.low, tasks.high, 0.15),
        ("task's mean", tasks.mean_low, tasks.mean_high, 0.35),
    )
    for name, low, high, alpha in bands:
        style: dict[str, Any] = {"color": "C0", "alpha": alpha, "label": f"90% interval: {name}"}
        if len(tasks) > _MOST_BARS:
            axes.fill_between(number, 100 * low, 100 * high, lw=0, **style)
        else:
            axes.bar(number, 100 * (high - low), 0.3, 100 * low, **style)
            axes.set(xticks=number, xlim=(0.3, len(tasks) + 0.7))
    axes.plot(number, 100 * tasks.accuracy, "-" if len(tasks) > _MOST_BARS else "o", label="expected")
    axes.axhline(100 * chance, color="C6", ls=":", label="chance")
    axes.set(xlabel="task, the hardest first", ylabel="accuracy, %", ylim=(0, 100))
    canvas.legend(loc="outside upper right", ncols=4)


def _draw_check(validation: pd.DataFrame, canvas: "Canvas") -> None:
    axes, means = canvas.subplots(), 100 * validation.groupby("task").mean()
    axes.scatter(means.forecast, means.accuracy, 12, alpha=0.5, lw=0)
    axes.axline((means.forecast.mean(),) * 2, slope=1, color="C1")
    axes.set(xlabel="forecast, %", ylabel="measured over three episodes, %")
