"""The report of ``estimate``."""

import os
import shlex
from collections.abc import Sequence
from itertools import chain, count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import counted
from jaxtask.classify.trust import LEVEL
from jaxtask.features.precomputed import is_precomputed
from jaxtask.report import _estimate_plots as plots
from jaxtask.report._content import Command, Gallery
from jaxtask.report.document import Block, Report, Section, Table
from jaxtask.report.text import percent, with_excerpts

__all__ = ["estimate_report"]


if TYPE_CHECKING:
    from jaxtask.studies.estimate import Estimate

_DETAILS = 5
_MOST_COPIES, _OF_EACH_SET = 48, 4
_SAVED = {
    "curve": "Accuracy by the number of training rows.",
    "classes": "The accuracy of each class.",
    "pairs": "Each kind of error.",
    "disputed": "Rows whose label may be wrong.",
    "automation": "For each threshold of confidence, the share of rows that reach it, and their accuracy.",
    "copies": "Sets of duplicate rows.",
}
_HEADINGS = {"taken_for": "predicted", "low": "guaranteed accuracy", "differ": "labels differ"}


def estimate_report(
    result: "Estimate", *, top: int = defaults.TOP_LABELS, data: Sequence[str] = ("DATA",)
) -> Report:
    """The accuracy to expect, what holds it back, and the command that keeps the model of ``data``."""
    sections = [Section("What accuracy can I reach?", _accuracy(result, top))]
    if not result.settings.shot:
        sections.append(Section("Would more labels help?", _growth(result, top)))
        asked = bool(result.settings.accuracy)
        sections.append(
            Section("Which predictions need no review?", _automation(result, top), terminal=asked)
        )
    sections.append(Section("Where are the errors?", _confusions(result, min(top, _DETAILS))))
    if len(result.disputed):
        sections.append(Section("Which labels may be wrong?", _disputes(result, min(top, _DETAILS))))
    if len(result.copies):
        sections.append(
            Section(
                "Which rows are duplicates?",
                _copies(result, 2 * min(top, _DETAILS)),
                terminal=bool(result.copies.differ.any()),
            )
        )
    tables = [Table(result.tasks, "estimate", caption="The estimate for each task.", level=90)]
    tables += [
        Table(getattr(result, name), f"estimate-{name}", caption=caption, headings=_HEADINGS)
        for name, caption in _SAVED.items()
    ]
    sections.append(Section("How do I keep this model?", _keeping(result, data)))
    sections.append(Section("All results", tables, terminal=False))
    return Report("estimate", f"Estimate for {result.name}", result.tasks, sections, result.notes)


def _keeping(result: "Estimate", data: Sequence[str]) -> list[Block]:
    settings = result.settings
    if not isinstance(settings.model, str | os.PathLike):
        given = [
            f"task={result.tasks.task.tolist()!r}",
            f"split={settings.split or 'all'!r}",
            f"head={settings.head!r}",
        ]
        given += [f"image_size={settings.image_size}", f"skip_unreadable={settings.skip_unreadable}"]
        given += ["keep_copies=True"] if settings.keep_copies else []
        given += ["bfloat16=True"] if settings.precision == "bfloat16" else []
        call = f'train(data, TrainSettings(backbone=model, freeze=True, {", ".join(given)}), "run")'
        return ["To save it, call train from jaxtask.runs with the same data and model:", Command(call)]
    words = ["jaxtask", "train", *data, "--model", result.model, "--freeze"]
    words += [word for task in result.tasks.task for word in ("--task", task)]
    for name in ("split", "image_size", "precision", "head", "seed"):
        if (value := getattr(settings, name)) != getattr(type(settings), name):
            words += [f"--{name.replace('_', '-')}", str(value)]
    words += [
        f"--{name.replace('_', '-')}"
        for name in ("skip_unreadable", "keep_copies")
        if getattr(settings, name)
    ]
    fits = "a head" if settings.shot else "the same head"
    return [
        f"This fits {fits} to all the labelled rows, and saves it for jaxtask predict:",
        Command(shlex.join([*words, "--out", _unused_folder()])),
    ]


def _unused_folder() -> str:
    names = chain(["run"], (f"run-{number}" for number in count(2)))
    return next(name for name in names if not Path(name).exists())


def _percent(values: pd.Series) -> pd.Series:
    return values.map(percent)


def _ranges(low: pd.Series, high: pd.Series) -> list[str]:
    return [f"{100 * a:.1f}\N{NON-BREAKING HYPHEN}{100 * b:.1f}" for a, b in zip(low, high, strict=True)]


def _view(result: "Estimate", rows: pd.DataFrame, top: int, caption: str) -> Table:
    return Table(rows if len(result.tasks) > 1 else rows.drop(columns="task"), head=top, caption=caption)


def _accuracy(result: "Estimate", top: int) -> list[Block]:
    tasks, shot = result.tasks, result.settings.shot
    first, beaten = tasks.iloc[0], (tasks.low > tasks.majority_accuracy).sum()
    if len(tasks) == 1:
        headline = (
            f"Expect {first.accuracy:.0%} on '{first.task}' (90% interval {first.low:.0%} to "
            f"{first.high:.0%}), where always predicting the majority class gets "
            f"{first.majority_accuracy:.0%}."
        )
    else:
        headline = (
            f"Expect {tasks.accuracy.mean():.0%} on average over {len(tasks):,} tasks, and "
            f"{first.accuracy:.0%} on the hardest, '{first.task}'. On {beaten:,} of them, the model is "
            "clearly better than always predicting the majority class."
        )
    head = f"prototypes of {counted(shot, 'example')} per class" if shot else "a classifier (the head)"
    what = f"The estimate is for {head} on frozen embeddings from {result.model}."
    if result.images is not None and not is_precomputed(result.settings.model):
        what += " Full training usually beats it."
    view = tasks[["task", "rows"] if shot else ["task", "rows", "head"]].assign(
        accuracy=_percent(tasks.accuracy),
        interval=_ranges(tasks.low, tasks.high),
        majority=_percent(tasks.majority_accuracy),
        balanced=_percent(tasks.balanced_accuracy),
        usable=[f"{a:.2f}/{b:.2f}" for a, b in zip(tasks.information, tasks.hardness, strict=True)],
    )
    view = view.rename(columns={"interval": "90% interval", "usable": "usable info"})
    caption = (
        "Majority is the accuracy of always predicting the commonest class. Balanced is the mean of the "
        "per-class accuracies. Usable info is the information about a label that the embeddings give, out "
        "of the information needed to know it (its entropy), in nats."
    )
    blocks: list[Block] = [f"{headline} {what}", Table(view, head=top, tail=3, caption=caption)]
    return [*blocks, plots.task_intervals(tasks)] if len(tasks) > 1 else blocks


def _growth(result: "Estimate", top: int) -> list[Block]:
    tasks, at = result.tasks, result.settings.at
    steps = result.curve.groupby("task").tail(2).groupby("task").filter(lambda own: len(own) == 2)
    blocks: list[Block] = []
    if len(steps):
        (fewer, before), (more, after) = (steps[["rows", "accuracy"]][i::2].mean() for i in (0, 1))
        what = f"the mean accuracy of {counted(len(steps) // 2, 'task')}" if len(tasks) > 1 else "accuracy"
        blocks.append(
            f"From {fewer:,.0f} training rows to {more:,.0f}, {what} went from {before:.1%} to {after:.1%}."
        )
    if at:
        gains = tasks.projected - tasks.accuracy
        view = tasks[["task"]].assign(
            now=_percent(tasks.accuracy),
            projected=_percent(tasks.projected),
            interval=_ranges(tasks.projected_low, tasks.projected_high),
            gain=(100 * gains).map("{:+z.1f}".format),
        )
        view = view.rename(columns={"interval": "90% interval"})
        caption = (
            f"The accuracy projected for {at:,} labelled rows like these, with the same encoder. The gain is "
            "in percentage points."
        )
        blocks.append(Table(view.loc[gains.sort_values(ascending=False).index], head=top, caption=caption))
    else:
        blocks.append("Give --at N to project the accuracy to N labelled rows.")
    return [*blocks, plots.curves(tasks, result.curve, at)]


def _automation(result: "Estimate", top: int) -> list[Block]:
    tasks, wanted = result.tasks, result.settings.accuracy
    if result.automation.empty:
        return []
    figure = plots.automation(tasks, result.automation, wanted)
    if not wanted:
        return [
            "Give --accuracy 0.95 to see how many predictions could skip review at that accuracy.",
            figure,
        ]
    share = f"{tasks.accepted_share.mean():.0%} of predictions"
    share += " (on average over the tasks)" if len(tasks) > 1 else ""
    blocks: list[Block] = [
        f"For an accuracy of {100 * wanted:g}%, the most confident {share} could be accepted without review. "
        f"This holds with {LEVEL:.0%} confidence for new rows like these. To mark them, run jaxtask predict "
        f"--accuracy {wanted:g}."
        if tasks.accepted_share.any()
        else f"These labelled rows cannot guarantee an accuracy of {100 * wanted:g}% for any prediction."
    ]
    if len(tasks) > 1:
        view = tasks[["task"]].assign(
            accepted=_percent(tasks.accepted_share), rows_needed=tasks.rows_needed.astype("Int64")
        )
        caption = (
            "Where none is accepted, rows needed is how many labelled rows it would take to accept some."
        )
        blocks.append(Table(view, head=top, tail=3, caption=caption))
    return [*blocks, figure]


def _copies(result: "Estimate", top: int) -> list[Block]:
    rows = result.copies
    sets, differing = rows.set.nunique(), rows.set[rows.differ].nunique()
    text = f"{len(rows):,} rows form {counted(sets, 'set')} of duplicates."
    if differing:
        text += f" The labels differ within {differing:,} of these sets, which are listed first."
    view = with_excerpts(rows.drop(columns="differ"))
    if result.images is None:
        return [text, _view(result, view.drop(columns="file", errors="ignore"), top, "")]
    shown = rows.groupby("set").head(_OF_EACH_SET).head(_MOST_COPIES)
    titles = [f"set {row.set}: {row.label}" for row in shown.itertuples()]
    return [
        text,
        _view(result, view.drop(columns="row").assign(file=_short(rows.file)), top, ""),
        Gallery(
            result.images,
            shown.row.tolist(),
            titles,
            f"The first sets, with up to {_OF_EACH_SET} images of each.",
        ),
    ]


def _short(files: pd.Series) -> list[str]:
    """Each path from where they differ, and at least with its folder."""
    paths = [Path(name).parts for name in files]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    return ["/".join(parts[max(min(shared, len(parts) - 2), 0) :]) for parts in paths]


def _confusions(result: "Estimate", top: int) -> list[Block]:
    if result.pairs.empty:
        return ["Every held-out row was predicted correctly."]
    classes, pairs = result.classes[result.classes.errors > 0], result.pairs
    return [
        _view(
            result,
            classes.assign(accuracy=_percent(classes.accuracy)),
            top,
            "The classes with the most errors.",
        ),
        _view(
            result,
            pairs.assign(share=_percent(pairs.share)).rename(columns=_HEADINGS),
            top,
            "The commonest errors. The share is out of all the rows with that label.",
        ),
        *plots.confusions(result.tasks, result.classes, pairs),
    ]


def _disputes(result: "Estimate", top: int) -> list[Block]:
    rows = result.disputed.assign(probability=_percent(result.disputed.probability))
    rows = rows.rename(columns={"probability": "label_probability"})
    caption = (
        "When these rows were held out, the classifier disagreed with their labels. The probability is how "
        "likely it finds the current label."
    )
    if result.images is None:
        return [_view(result, with_excerpts(rows.drop(columns="file", errors="ignore")), top, caption)]
    return [
        _view(result, rows.drop(columns="row").assign(file=_short(rows.file)), top, caption),
        plots.pictures(rows, result.images, with_task=len(result.tasks) > 1),
    ]
