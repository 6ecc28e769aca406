"""The report of ``estimate``."""

import math
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import counted
from jaxtask.classify.acceptance import LEVEL
from jaxtask.classify.scoring import on_rare_classes
from jaxtask.data.inputs import read_image
from jaxtask.report.document import Block, Canvas, Command, Figure, Gallery, Report, Section, Table
from jaxtask.report.figures import Axes, name_cells, name_rows, panels
from jaxtask.report.text import label, with_excerpts
from jaxtask.settings.pilots import recalls_of
from jaxtask.settings.spelling import changed, data_arguments, free_folder, train_command
from jaxtask.settings.training import tuning_steps
from jaxtask.studies.estimate import Estimate

__all__ = ["estimate_report"]

_DETAILS = 5
_MOST_TASKS, _MOST_PANELS, _MOST_PICTURES = 60, 12, 18
_FEW_CLASSES, _MOST_CLASSES = 4, 25
_MOST_COPIES, _OF_EACH_SET = 48, 4
_SAVED = {
    "curve": "Accuracy by the number of training rows.",
    "classes": "The accuracy, precision and recall of each class.",
    "pairs": "Each kind of error.",
    "disputed": "Rows whose label may be wrong.",
    "automation": "For each threshold of confidence, the share of rows that reach it, and their accuracy.",
    "copies": "Sets of duplicate rows.",
}
_HEADINGS = {"taken_for": "predicted", "low": "guaranteed accuracy", "differ": "labels differ"}
_FOR_TRAINING = "split", "image_size", "precision", "head", "seed", "skip_unreadable", "keep_copies"
_CONDITION = f"This holds with {LEVEL:.0%} confidence, if new rows are like these and labelled alike."
_INTERVAL = {"{low:.1f}\N{NON-BREAKING HYPHEN}{high:.1f}": "90% interval"}


def estimate_report(result: Estimate, *, top: int = defaults.TOP_LABELS) -> Report:
    """The accuracy to expect, what holds it back, and the command that keeps the model."""
    details, asked = min(top, _DETAILS), bool(result.settings.accuracy)
    tables = [Table(result.tasks, "estimate", caption="The estimate for each task.", level=90)]
    tables += [
        Table(getattr(result, name), f"estimate-{name}", caption=caption, headings=_HEADINGS)
        for name, caption in _SAVED.items()
    ]
    sections = [
        Section("What accuracy can I reach?", [*_accuracy(result, top)]),
        Section("Does fine-tuning help?", [*_tuning(result)]),
        Section("Which rows need review to find a class?", [*_flagging(result)]),
        Section("Would more labels help?", [] if result.settings.shot else [*_growth(result, top)]),
        Section("Which predictions need no review?", [*_automation(result, top)], terminal=asked),
        Section("Where are the errors?", _errors(result, details)),
        Section("Which labels may be wrong?", [*_disputes(result, details)]),
        Section("Which rows are duplicates?", [*_copies(result, 2 * details)], result.copies.differ.any()),
        Section("How do I keep this model?", _keeping(result)),
        Section("All results", tables, terminal=False),
    ]
    return Report("estimate", f"Estimate for {result.name}", result.tasks, sections, result.notes)


def _accuracy(result: Estimate, top: int) -> Iterator[Block]:
    tasks, shot, first = result.tasks, result.settings.shot, result.tasks.iloc[0]
    headline = (
        f"Expect {first.accuracy:.0%} on '{first.task}' (90% interval {first.low:.0%} to {first.high:.0%}), "
        f"where always predicting the majority class gets {first.majority_accuracy:.0%}."
        if len(tasks) == 1
        else f"Expect {tasks.accuracy.mean():.0%} on average over {len(tasks):,} tasks, and "
        f"{first.accuracy:.0%} on the hardest, '{first.task}'. On "
        f"{(tasks.low > tasks.majority_accuracy).sum():,} of them, the model is clearly better than always "
        "predicting the majority class."
    )
    head = f"prototypes of {counted(shot, 'example')} per class" if shot else "a classifier (the head)"
    yield from () if shot else on_rare_classes(result.classes)
    yield f"{headline} The estimate is for {head} on frozen embeddings from {result.model}.{_beyond(result)}"
    yield Table(
        tasks.assign(low=100 * tasks.low, high=100 * tasks.high),
        columns={
            "task": "task",
            "rows": "rows",
            **({} if shot else {"head": "head"}),
            "{accuracy:.1%}": "accuracy",
            **_INTERVAL,
            "{majority_accuracy:.1%}": "majority",
            "{balanced_accuracy:.1%}": "balanced",
            "{information:.2f}/{hardness:.2f}": "usable info",
        },
        head=top,
        tail=3,
        caption="Majority is the accuracy of always predicting the commonest class. Balanced is the mean of "
        "the per-class accuracies. Usable info is the information about a label that the embeddings give, "
        "out of the information needed to know it (its entropy), in nats.",
    )
    if len(tasks) > 1:
        yield _task_intervals(tasks.head(_MOST_TASKS))


def _tuned(result: Estimate) -> list[Any]:
    """The rows of the tasks that were fine-tuned."""
    return [row for row in result.tasks.itertuples() if np.isfinite(getattr(row, "tuned_accuracy", np.nan))]


def _beyond(result: Estimate) -> str:
    """What the headline says of fine-tuning."""
    if tuned := _tuned(result):
        return f" Fine-tuning reached {tuned[0].tuned_accuracy:.0%} on '{tuned[0].task}'."
    if minutes := result.minutes_to_tune:
        time = counted(math.ceil(minutes), "minute") if minutes < 120 else f"{minutes / 60:,.0f} hours"
        return f" That is a floor: add --tune to measure fine-tuning, in about {time} on 2 CPU cores."
    return "" if result.settings.shot else " That is a floor: another model, or fine-tuning, may reach more."


def _tuning(result: Estimate) -> Iterator[Block]:
    for row in _tuned(result):
        gain, low, high = (
            f"{100 * x:+z.1f}" for x in (row.tuned_gain, row.tuned_gain_low, row.tuned_gain_high)
        )
        verdict = "fine-tune it" if row.tuned_gain_low > 0 else "fine-tuning is probably better"
        text = (
            f"Fine-tuned, expect {row.tuned_accuracy:.0%} on '{row.task}' (90% interval {row.tuned_low:.0%} "
            f"to {row.tuned_high:.0%}). On the same {row.tuned_rows:,.0f} held-out rows, that is {gain} "
            f"points from the frozen head ({low} to {high}), so "
            f"{verdict if row.tuned_gain > 0 else 'the frozen head will do'}."
        )
        if row.tuned_share < 1:
            trend = "was still rising" if row.tuned_rising else "had stopped rising"
            text += (
                f" To save time it had {row.tuned_share:.0%} of a whole training, and its accuracy {trend}. "
                "Give --tune for the whole."
            )
        yield text


def _flagging(result: Estimate) -> Iterator[Block]:
    if not (recalls := recalls_of(result.settings.recall)):
        return
    wanted = " and ".join(f"{100 * share:g}% of {name!r}" for name, share in recalls.items())
    shares = ", and ".join(
        f"{row.flagged:.1%} of all rows" + (f" for {row.task!r}" if len(result.tasks) > 1 else "")
        for row in result.tasks.dropna(subset="flagged").itertuples()
    )
    yield (
        f"To find {wanted}, review {shares}. {_CONDITION} To mark them as flagged, run jaxtask predict with "
        "the same --recall."
    )


def _task_intervals(tasks: pd.DataFrame) -> Figure:
    def draw(canvas: Canvas) -> None:
        axes, places = canvas.add_subplot(xlabel="accuracy, %"), range(len(tasks))
        axes.hlines(places, 100 * tasks.low, 100 * tasks.high, alpha=0.5, label="90% interval")
        axes.scatter(100 * tasks.accuracy, places, 20, label="estimate")
        axes.scatter(100 * tasks.majority_accuracy, places, 50, "C6", marker="|", label="majority class")
        name_rows(axes, tasks.task)
        axes.grid(axis="x")
        canvas.legend(loc="outside upper center", ncols=3)

    size = 8, 1.2 + 0.2 * len(tasks)
    return Figure("estimate-tasks", draw, "Each task's accuracy, the lowest first.", size)


def _growth(result: Estimate, top: int) -> Iterator[Block]:
    tasks, at = result.tasks, result.settings.at
    steps = result.curve.groupby("task").tail(2).groupby("task").filter(lambda own: len(own) == 2)
    if len(steps):
        (fewer, before), (more, after) = (steps[["rows", "accuracy"]][i::2].mean() for i in (0, 1))
        what = f"the mean accuracy of {counted(len(steps) // 2, 'task')}" if len(tasks) > 1 else "accuracy"
        yield f"From {fewer:,.0f} training rows to {more:,.0f}, {what} went from {before:.1%} to {after:.1%}."
    if at:
        gain = 100 * (tasks.projected - tasks.accuracy)
        view = tasks.assign(gain=gain, low=100 * tasks.projected_low, high=100 * tasks.projected_high)
        columns = {"task": "task", "{accuracy:.1%}": "now", "{projected:.1%}": "projected", **_INTERVAL}
        yield Table(
            view.sort_values("gain", ascending=False),
            columns=columns | {"{gain:+z.1f}": "gain"},
            head=top,
            caption=f"The accuracy projected for {at:,} labelled rows like these, with the same encoder. The "
            "gain is in percentage points.",
        )
    else:
        yield "Give --at N to project the accuracy to N labelled rows."
    yield "This is for the frozen encoder. Fine-tuning, or another encoder, can gain more than labels do."

    def draw(axes: Axes, task: Any) -> None:
        curve = result.curve[result.curve.task == task.task]
        axes.plot(curve.rows, 100 * curve.accuracy, "o-", ms=4)
        axes.vlines(task.rows, 100 * task.low, 100 * task.high)
        axes.axhline(100 * task.majority_accuracy, color="C6", ls=":")
        if at:
            axes.plot([task.rows, at], [100 * task.accuracy, 100 * task.projected], "--", color="C1")
            axes.vlines(at, 100 * task.projected_low, 100 * task.projected_high, "C1")
        axes.set(xscale="log", title=label(task.task, 26))
        ticks = [curve.rows.iloc[0], task.rows, at or task.rows]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()

    yield panels(
        "estimate-curves",
        [*tasks.head(_MOST_PANELS).itertuples()],
        draw,
        "Learning curves. Vertical bars are 90% intervals, and the dotted line is the majority class."
        + (" The projection is orange." if at else ""),
        labels=("labelled rows, on a log scale", "accuracy, %"),
    )


def _automation(result: Estimate, top: int) -> Iterator[Block]:
    tasks, wanted = result.tasks, result.settings.accuracy
    if result.settings.shot or result.automation.empty:
        return
    if not wanted:
        yield "Give --accuracy 0.95 to see how many predictions could skip review at that accuracy."
    elif not tasks.accepted_share.any():
        yield f"These labelled rows cannot guarantee an accuracy of {100 * wanted:g}% for any prediction."
    else:
        yield (
            f"For an accuracy of {100 * wanted:g}%, the most confident {tasks.accepted_share.mean():.0%} of "
            f"predictions{' (on average over the tasks)' if len(tasks) > 1 else ''} could be accepted "
            f"without review. {_CONDITION} To mark them, run jaxtask predict --accuracy {wanted:g}."
        )
    if result.together is not None:
        yield (
            "If all of a row's labels must be right together, "
            f"{result.together.accepted_share.iloc[0]:.0%} of rows could be accepted. jaxtask predict marks "
            "those as accepted, and each task's own as TASK_accepted."
        )
        rows = pd.concat([tasks, result.together.assign(task="all together")], ignore_index=True)
        columns = {"task": "task", "{accepted_share:.1%}": "accepted", "{rows_needed:,.0f}": "rows needed"}
        needed = "Where none is accepted, rows needed is how many labelled rows it would take to accept some."
        yield Table(rows, None, columns, head=top, tail=4, caption=needed)

    def draw(axes: Axes, task: Any) -> None:
        curve = result.automation[result.automation.task == task.task]
        axes.plot(100 * curve.share, 100 * curve.accuracy, 100 * curve.share, 100 * curve.low)
        if wanted:
            axes.axhline(100 * wanted, color="C6", ls=":")
            axes.axvspan(0, 100 * task.accepted_share, color="C2", alpha=0.12, lw=0)
        least = min(curve.low.iloc[-1], wanted or 1)
        axes.set(xlim=(0, 100), ylim=(max(100 * least - 5, 0), 100.5), title=label(task.task, 26))

    yield panels(
        "estimate-automation",
        [*tasks.head(_MOST_PANELS).itertuples()],
        draw,
        "Blue is the accuracy of the most confident predictions on held-out rows. Orange is its "
        f"{LEVEL:.0%} lower bound, for any one share that is chosen in advance."
        + (" The accepted share is shaded." if wanted else ""),
        labels=("predictions accepted, most confident first, %", "their accuracy, %"),
    )


def _view(result: Estimate, rows: pd.DataFrame, top: int, caption: str = "") -> Table:
    """Rows for reading. They name their task if there are several, and their file if it is an image."""
    if "file" in rows and result.images is not None:
        paths = [Path(name).parts for name in rows.file]
        shared = len([*takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))])
        # Each path is shown from where they differ, and at least with its folder.
        files = ["/".join(parts[max(min(shared, len(parts) - 2), 0) :]) for parts in paths]
        rows = rows.drop(columns="row").assign(file=files)
    else:
        rows = with_excerpts(rows.drop(columns="file", errors="ignore"))
    rows = rows.assign(**rows.filter(["accuracy", "share", "label_probability"]).map("{:.1%}".format))
    return Table(rows if len(result.tasks) > 1 else rows.drop(columns="task"), head=top, caption=caption)


def _errors(result: Estimate, top: int) -> list[Block]:
    if result.pairs.empty:
        return ["Every held-out row was predicted correctly."]
    classes = result.classes.loc[result.classes.errors > 0, ["task", "label", "rows", "accuracy", "errors"]]
    commonest = "The commonest errors. The share is out of all the rows with that label."
    return [
        _view(result, classes, top, "The classes with the most errors."),
        _view(result, result.pairs.rename(columns=_HEADINGS), top, commonest),
        *confusions(result.tasks, result.classes, result.pairs),
    ]


def confusions(tasks: pd.DataFrame, classes: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[Figure]:
    """A matrix for each task. Those of few classes share a figure."""
    matrices = {
        task: confusion_matrix(classes[classes.task == task], pairs[pairs.task == task])
        for task in tasks.task.head(_MOST_TASKS)
    }
    small = [task for task, matrix in matrices.items() if len(matrix) <= _FEW_CLASSES]
    sheets = [[task] for task in matrices if task not in small] + ([small] if small else [])
    caption = "Confusion matrix of held-out rows. Errors are red, and the most confused classes come first."
    if any(len(matrix) > _MOST_CLASSES for matrix in matrices.values()):
        caption += " The last row and column add up the errors of the other classes."

    def draw(axes: Axes, task: str) -> None:
        counts = matrices[task].to_numpy()
        named = np.arange(len(counts)) < _MOST_CLASSES  # The sums of the other classes would hide the rest.
        right = np.diag(named)
        wrong = np.outer(named, named) & ~right & (counts > 0)
        axes.imshow(np.ma.masked_where(~right, counts), "Blues", vmin=0, vmax=2.5 * counts.max())
        axes.imshow(
            np.ma.masked_where(~wrong, counts), "Reds", vmin=0, vmax=1.8 * counts[wrong].max(initial=1)
        )
        for row, column in np.argwhere(counts >= 0.5):
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", size=7)
        name_cells(axes, matrices[task])
        axes.set(xlabel="predicted", ylabel="label", title=label(task, 26))

    for number, sheet in enumerate(sheets, 1):
        side = 2 + 0.3 * max(len(matrices[task]) for task in sheet)
        name = f"estimate-confusion-{number}".removesuffix("-1")
        yield panels(name, sheet, draw, caption, size=(side, side))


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


def _disputes(result: Estimate, top: int) -> Iterator[Block]:
    rows, images = result.disputed, result.images
    if rows.empty:
        return
    yield _view(
        result,
        rows.rename(columns={"probability": "label_probability"}),
        top,
        "When these rows were held out, the classifier disagreed with their labels. The probability is how "
        "likely it finds the current label.",
    )
    if images is None:
        return

    def draw(axes: Axes, found: Any) -> None:
        if (image := read_image(images, found.row, 160, True)) is not None:
            axes.imshow(image)
        lines = [found.task] if len(result.tasks) > 1 else []
        lines += [found.label, f"\N{RIGHTWARDS ARROW} {found.suggested}"]
        axes.set_title("\n".join(label(line, 26) for line in lines), size=7.5)
        axes.set_axis_off()

    shown = [*rows.head(_MOST_PICTURES).itertuples()]
    caption = "The images most likely to be mislabelled, each with its label and then the suggested one."
    yield panels("estimate-disputed", shown, draw, caption, most_across=6, size=(1.6, 1.9))


def _copies(result: Estimate, top: int) -> Iterator[Block]:
    rows = result.copies
    if rows.empty:
        return
    text = f"{len(rows):,} rows form {counted(rows.set.nunique(), 'set')} of duplicates."
    if differing := rows.set[rows.differ].nunique():
        text += f" The labels differ within {differing:,} of these sets, which are listed first."
    yield text
    yield _view(result, rows.drop(columns="differ"), top)
    if result.images is not None:
        shown = rows.groupby("set").head(_OF_EACH_SET).head(_MOST_COPIES)
        titles = [f"set {row.set}: {row.label}" for row in shown.itertuples()]
        caption = f"The first sets, with up to {_OF_EACH_SET} images of each."
        yield Gallery(result.images, shown.row.tolist(), titles, caption)


def _keeping(result: Estimate) -> list[Block]:
    """For each task that fine-tuning improves, the command that trains it; and one for all the others."""
    settings, blocks = result.settings, list[Block]()
    better = [row for row in _tuned(result) if row.tuned_gain > 0]
    for number, row in enumerate(better, 1):
        brief = {"steps": tuning_steps(row.rows - row.rows // 5), "batch_size": defaults.TUNING_BATCH}
        options = {"task": row.task, **(brief if result.images else {})} | changed(settings, _FOR_TRAINING)
        options = {name: x for name, x in options.items() if name not in ("split", "head")}
        out = f"tuned-{number}" if len(better) > 1 else "tuned"
        blocks += _training(result, options, out, f"This fine-tunes the encoder on '{row.task}'")
    if rest := [task for task in result.tasks.task if task not in {row.task for row in better}]:
        options = {"freeze": True, "task": rest} | changed(settings, _FOR_TRAINING)
        head = "a head" if settings.shot else "the same head"
        blocks += _training(result, options, "run", f"This fits {head} to all the labelled rows")
    return blocks


def _training(result: Estimate, options: dict[str, Any], out: str, does: str) -> list[Block]:
    """The command that trains with these options or, if the data or the model has no name, the call."""
    named = isinstance(result.settings.model, str | os.PathLike)
    sample = {name: x for name, x in (result.calibration or {}).items() if isinstance(x, str | os.PathLike)}
    options = options | sample | {"out": free_folder(out)}
    if result.source is None or not named or len(sample) < len(result.calibration or {}):
        keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
        call = f"jaxtask.train(data, model={repr(result.model) if named else 'model'}, {keywords})"
        same = "data" if named else "data and model"
        same += " and calibration" if result.calibration and not sample else ""
        apart = "If you gave inputs and their labels, give both in place of data"
        apart += "" if named else ", and leave out the model if the inputs are features"
        return [f"To save it, call train with the same {same}, read in the same way. {apart}:", Command(call)]
    command = train_command(data_arguments(result.source), {"model": result.model} | options)
    return [f"{does}, and saves it for jaxtask predict:", Command(command)]
