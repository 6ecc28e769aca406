"""The report of a forecast."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask.report.document import Block, Canvas, Figure, Report, Section, Table
from jaxtask.studies.forecast import Forecast

__all__ = ["forecast_report"]

_MOST_BARS = 30


def forecast_report(result: Forecast, *, top: int = defaults.TOP_TASKS) -> Report:
    """The hardest tasks, the pairs that will be confused, and how the forecast did when checked."""
    about, tasks = result.summary.iloc[0], result.tasks
    confused = Table(
        result.pairs,
        "forecast-pairs",
        {"first": "class", "second": "taken for", "confusion": "confusion"},
        head=top,
        bar="confusion",
        caption="The share of the two classes' queries that are expected to be taken for each other.",
        headings={"first": "class", "second": "other class", "tasks": "tasks with both"},
    )
    saved = [
        Table(tasks, "forecast", level=90),
        Table(result.summary, "forecast-summary", level=95),
        Table(result.validation, "forecast-validation"),
    ]
    sections = [
        Section("How well will it do?", [*_expected(about, tasks, top)]),
        Section("Which classes will it confuse?", [confused]),
        Section("How far can this be trusted?", _trust(about, result.validation)),
        Section("All results", saved, terminal=False),
    ]
    return Report("forecast", f"Forecast for {about.run} on {about['data']}", tasks, sections, result.notes)


def _expected(about: pd.Series, tasks: pd.DataFrame, top: int) -> Iterator[Block]:
    shape, first = f"{about.way}-way {about.shot}-shot", tasks.iloc[0]
    if len(tasks) > 1:
        headline = (
            f"Expect {about.overall:.0%} over {len(tasks):,} tasks (95% interval {about.overall_low:.0%} to "
            f"{about.overall_high:.0%}). They are {shape} tasks of {about.classes:,} unseen classes, and "
            f"range from {tasks.accuracy.min():.0%} to {tasks.accuracy.max():.0%}."
        )
    else:
        headline = (
            f"Expect {first.accuracy:.0%} on this {shape} task. With 90% confidence, its mean over many "
            f"episodes is {first.mean_low:.0%} to {first.mean_high:.0%}, and one episode "
            f"{first.low:.0%} to {first.high:.0%}."
            if first.mean_high - first.mean_low < 1
            else f"Expect roughly {first.accuracy:.0%} on this {shape} task. No useful interval can be given."
        )
    yield f"{headline} Chance is {1 / about.way:.0%}."
    percent = tasks.assign(**100 * tasks[["accuracy", "low", "high", "mean_low", "mean_high"]])
    yield Table(
        percent,
        columns={
            "task": "task",
            "classes": "classes",
            "{accuracy:.0f}%": "expected",
            "{mean_low:.0f}\N{NON-BREAKING HYPHEN}{mean_high:.0f}%": "mean (90%)",
            "{low:.0f}\N{NON-BREAKING HYPHEN}{high:.0f}%": "episode (90%)",
        },
        head=top,
        caption="The ranges are 90% intervals: for the task's mean accuracy over many episodes, and for one "
        f"episode with {about['query']} queries per class.",
    )

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="task, the hardest first", ylabel="accuracy, %", ylim=(0, 100))
        for name, prefix, alpha in ("one episode", "", 0.15), ("task's mean", "mean_", 0.35):
            low, high, name = percent[f"{prefix}low"], percent[f"{prefix}high"], f"90% interval: {name}"
            if len(tasks) > _MOST_BARS:
                axes.fill_between(tasks.task, low, high, lw=0, color="C0", alpha=alpha, label=name)
            else:
                axes.bar(tasks.task, high - low, 0.3, low, color="C0", alpha=alpha, label=name)
                axes.set(xticks=tasks.task, xlim=(0.3, len(tasks) + 0.7))
        axes.plot(tasks.task, percent.accuracy, "-" if len(tasks) > _MOST_BARS else "o", label="expected")
        axes.axhline(100 / about.way, color="C6", ls=":", label="chance")
        canvas.legend(loc="outside upper right", ncols=4)

    if len(tasks) > 1:
        yield Figure(
            "forecast-tasks", draw, "Each task's expected accuracy, with its 90% intervals.", (9, 3.6)
        )


def _trust(about: pd.Series, validation: pd.DataFrame) -> list[Block]:
    source = (
        f"The forecast uses {about.attributes:,} attributes, {about.base_classes:,} base classes and "
        f"{about.validation_classes:,} validation classes, on which the model scored "
        f"{about.validation_accuracy:.0%} in {about.validation_way}-way tasks."
    )
    if validation.forecast.isna().any():
        return [f"{source} Those are too few to check it on."]

    def draw(canvas: Canvas) -> None:
        axes = canvas.add_subplot(xlabel="forecast, %", ylabel="measured over three episodes, %")
        means = 100 * validation.groupby("task").mean()
        axes.scatter(means.forecast, means.accuracy, 12, alpha=0.5, lw=0)
        axes.axline((means.forecast.mean(),) * 2, slope=1, color="C1")

    correlation = "" if np.isnan(about.r) else f" It correlated with one episode's accuracy at {about.r:.2f}."
    caption = (
        "Validation tasks, each forecast by a fit without its classes. On the line, the forecast is right."
    )
    return [
        f"{source} On validation tasks left out of the fit, it missed by {100 * about.error:.1f} points. "
        f"Forecasting their mean for every task would miss by {100 * about.constant_error:.1f}.{correlation} "
        "The intervals hold for classes and images like the validation ones.",
        Figure("forecast-check", draw, caption, (6, 4.2)),
    ]
