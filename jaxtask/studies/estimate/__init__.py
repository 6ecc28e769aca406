"""What accuracy can I reach? Estimates it from a pilot of labelled examples and a frozen encoder."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.classify.classifier import held_out_answers, weak_notes
from jaxtask.classify.pilot import Pilot, choose_rows, make_pilot
from jaxtask.classify.trust import refusal
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.inputs import input_columns
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source
from jaxtask.features.extraction import extract
from jaxtask.features.opening import model_or_default, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.opening import model_notes, open_for, unseen_split
from jaxtask.settings.pilots import EstimateSettings
from jaxtask.studies.estimate._measuring import measure, usable_tasks
from jaxtask.studies.estimate._tables import copies_table, split_notes, tables_of
from jaxtask.studies.labels import chosen_tasks

__all__ = ["Estimate", "EstimateSettings", "estimate"]

_CHECKED_PROJECTION = 8  # times the pilot
_CHECKED_ROWS = 5  # per class


@reported
class Estimate(NamedTuple):
    """The result of ``estimate``. Accuracies are from 0 to 1, on held-out rows, with 90% intervals.

    Attributes:
        name: The name of the data set.
        model: The name of the encoder.
        tasks: One row per ``task``, least accurate first: its labelled ``rows``; the ``accuracy`` to expect
            on new rows, with its interval ``low`` to ``high``; the ``majority_accuracy``; the
            ``balanced_accuracy`` over its ``classes``; the usable ``information`` and the ``hardness`` H(Y),
            in nats; the chosen form of ``head``; and the number of duplicate rows, ``copies``. ``at`` adds
            the ``projected`` accuracy and its interval. ``shot`` adds the head's ``linear_accuracy``.
            The ``accuracy`` setting adds ``accepted_share``, the share that could go unchecked. If that is
            0, ``rows_needed`` labelled rows would allow some (NaN if no number would).
        curve: Each task's ``accuracy`` by its number of training ``rows``.
        classes: The ``accuracy`` of each ``label`` of each task, most ``errors`` first.
        pairs: The ``share`` of a label's rows that are ``taken_for`` another, most ``errors`` first.
        disputed: Possibly mislabelled rows, with their ``file`` or ``text``: an accurate head confidently
            gives the ``suggested`` label instead. The lowest ``probability`` of the given label comes first.
        images: The data set's images, indexed by the ``row`` column of ``disputed``.
        settings: The settings used.
        notes: What was left out or assumed.
        automation: For each ``confidence`` threshold, the ``share`` of rows that reach it, their
            ``accuracy``, and its lower bound ``low``.
        copies: The rows of each ``set`` of duplicates, with their ``label`` for one ``task``. Sets whose
            labels ``differ`` come first.
        together: Given an ``accuracy`` and several tasks, one row with the ``accepted_share`` and
            ``rows_needed`` if all of a row's labels must be right together. Otherwise None.
        source: Where the data was read from; None if it was given in memory.
    """

    name: str
    model: str
    tasks: pd.DataFrame
    curve: pd.DataFrame
    classes: pd.DataFrame
    pairs: pd.DataFrame
    disputed: pd.DataFrame
    images: ImageSource | None
    settings: EstimateSettings
    notes: tuple[Note, ...]
    automation: pd.DataFrame
    copies: pd.DataFrame
    together: pd.DataFrame | None
    source: DataSource | None


def estimate(dataset: Data, settings: EstimateSettings | None = None) -> Estimate:
    """Estimates each task's accuracy with a head on a frozen encoder. Full training usually does better."""
    settings = settings or EstimateSettings()
    given = as_dataset(source := as_source(dataset, settings.tasks))
    model, asked = model_or_default(settings.model, given), chosen_tasks(given, settings.tasks)
    settings = replace(settings, model=model, split=settings.split or unseen_split([model], given))
    most = settings.max_rows or (len(given.labels) if is_precomputed(model) else defaults.MAX_ROWS)
    dataset, rows = choose_rows(given, asked, [model], most, settings)
    usable = partial(usable_tasks, shot=settings.shot, named=settings.tasks is not None)
    usable(Pilot(dataset, rows, asked, np.zeros(0)))  # A pilot that is too small is refused before any work.
    encoder = open_for(model, dataset, rows, settings)
    pilot = make_pilot(dataset, rows, asked, encoder, extract(encoder, dataset, rows))
    pilot, notes = usable(replace(pilot, keep_copies=settings.keep_copies))

    measured = measure(pilot, settings)
    found = [tables_of(pilot, task, own, settings) for task, own in measured.items()]
    summary, curves, classes, pairs, disputed, automation = (
        pd.concat(each, ignore_index=True) for each in zip(*found, strict=True)
    )
    together = None
    if settings.accuracy and len(pilot.tasks) > 1:
        answers = held_out_answers(pilot, {task: measured[task].held_out for task in pilot.tasks})
        _, share, needed = answers.promise(settings.accuracy)
        together = pd.DataFrame({"accepted_share": [share], "rows_needed": [needed]})

    notes += pilot.feature_notes(_effect_of_copies(pilot, settings, summary) if pilot.holds_copies else "")
    if "train" in given.splits and not settings.keep_copies:
        notes += split_notes(pilot, model, settings.split or "train", settings.seed)
    notes += [*pilot.label_notes(), *encoder.input_notes(dataset, rows)]
    notes += model_notes(name_of(model), model, encoder, dataset, settings.split)
    if not pilot.at_random.all():
        notes.append(_of_picked_rows(settings))
    return Estimate(
        name=dataset.name,
        model=name_of(model),
        tasks=summary.sort_values("accuracy", kind="stable", ignore_index=True),
        curve=curves,
        classes=classes.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        pairs=pairs.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        disputed=_with_inputs(disputed.sort_values("probability", kind="stable", ignore_index=True), dataset),
        images=dataset.images,
        settings=settings,
        notes=as_notes([*dataset.notes, *notes, *_warnings(summary, classes, settings)]),
        automation=automation,
        copies=_with_inputs(copies_table(pilot), dataset),
        together=together,
        source=source if isinstance(source, DataSource) else None,
    )


def _effect_of_copies(pilot: Pilot, settings: EstimateSettings, summary: pd.DataFrame) -> str:
    """A sentence on what the estimate would have been without holding duplicates out together."""
    naive, quick = replace(pilot, keep_copies=True), replace(settings, curve=False, at=None, accuracy=None)
    apart = np.mean(
        [tables_of(naive, task, own, quick)[0].accuracy for task, own in measure(naive, quick).items()]
    )
    what, together = (
        "the estimate" if len(summary) == 1 else "the mean estimate",
        f"{summary.accuracy.mean():.1%}",
    )
    if f"{apart:.1%}" == together:
        return f" This leaves {what} unchanged."
    return f" Otherwise {what} would have been {apart:.1%}, not {together}."


def _of_picked_rows(settings: EstimateSettings) -> str:
    figures = "accuracies" if settings.shot else "per-class accuracies"
    text = f"The {figures} count the picked rows too, which are harder than most, so they are too low."
    if not settings.shot:
        text += " The learning curve and any projection are only a rough guide."
    if settings.accuracy:
        text += " Any number of rows needed assumes more picks with the same share of random rows."
    return text


def _with_inputs(table: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """Inserts each ``row``'s file or text into the table."""
    for place, (name, values) in enumerate(input_columns(dataset, table.row.to_numpy()).items(), 2):
        table.insert(place, name, values)
    return table


def _warnings(summary: pd.DataFrame, classes: pd.DataFrame, settings: EstimateSettings) -> Iterator[str]:
    yield from weak_notes({row.task: (row.accuracy, row.majority_accuracy) for row in summary.itertuples()})
    for task, lone in classes[classes.rows == 1].groupby("task", sort=False).label:
        yield f"A class with one row cannot be tested, and counts as wrong: {listing(lone)} of {task!r}."
    if len(thin := summary.task[summary.rows < _CHECKED_ROWS * summary.classes]) and not settings.shot:
        yield Note(
            f"With under {_CHECKED_ROWS} rows per class, an estimate is rough: {listing(thin)}.", "warning"
        )
    if settings.accuracy and len(none := summary[summary.accepted_share == 0]):
        first = none.sort_values("rows_needed", kind="stable").iloc[0]
        others = f" Nor can any of {listing(none.task[none.task != first.task])}." if len(none) > 1 else ""
        cause = refusal(settings.accuracy, first.rows_needed)
        yield Note(f"No row of {first.task!r} can be accepted unchecked. {cause}{others}", "warning")
    if settings.at and len(far := summary.task[settings.at > _CHECKED_PROJECTION * summary.rows]):
        yield Note(
            f"A projection past {_CHECKED_PROJECTION} times the labelled rows has not been validated, so "
            f"treat it as a guess: {listing(far)}.",
            "warning",
        )
