"""What accuracy can I reach? Estimates it from a pilot of labelled examples and a frozen encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing, require_at_least
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.progress import track
from jaxtask.classify.classifier import form_for, sheet_notes, typo_notes, weak_notes, wild_notes
from jaxtask.classify.duplicates import copy_notes, find_duplicates, held_together
from jaxtask.classify.pilot import model_notes, open_for, pilot_rows
from jaxtask.classify.trust import refusal, require_share
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.inputs import input_columns
from jaxtask.features.extraction import extract, text_notes
from jaxtask.features.opening import Candidate, name_of, usual_model
from jaxtask.features.precomputed import is_precomputed
from jaxtask.metrics.heads.head import forms_of
from jaxtask.studies.estimate._measuring import measure
from jaxtask.studies.estimate._tables import copies_table, effect_of_copies, split_notes, tables_of
from jaxtask.studies.estimate._tasks import Pilot, Task, batches, usable_tasks
from jaxtask.studies.labels import chosen_tasks

__all__ = ["Estimate", "EstimateSettings", "estimate"]

_CHECKED_PROJECTION = 8  # times the pilot
_CHECKED_ROWS = 5  # per class


@dataclass(frozen=True)
class EstimateSettings:
    """Settings for ``estimate``.

    Attributes:
        model: The encoder, as ``extract_features`` takes it. For text, the default is all-MiniLM-L6-v2.
        tasks: The label columns to estimate. By default, every one with enough labelled rows.
        split: Use only these rows. Data that is not split is divided as ``train`` divides it.
        image_size: Resize the whole image to this side, in place of the encoder's published preprocessing.
        max_rows: Sample this many rows if there are more. By default 5,000, or all of a features file.
        at: Also project the accuracy to this many labelled rows.
        shot: Report few-shot accuracy (class prototypes of this many rows each), in place of the head's.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        curve: Also measure the learning curve, which takes about half of the time. ``at`` implies it.
        head: The form of the head, as for ``jaxtask.fit_head``.
        accuracy: Also give the share of rows that could be accepted unchecked at this accuracy.
        keep_copies: Treat duplicates as independent rows. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
    """

    model: Candidate = defaults.ENCODER
    tasks: Sequence[str] | None = None
    split: str | None = None
    image_size: int | None = None
    max_rows: int | None = None
    at: int | None = None
    shot: int | None = None
    skip_unreadable: bool = False
    seed: int = 0
    curve: bool = True
    head: str = defaults.HEAD
    accuracy: float | None = None
    keep_copies: bool = False
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_at_least(self, image_size=1, max_rows=4, at=2, shot=1, seed=0)
        forms_of(self.head)
        require_share("--accuracy", self.accuracy, 0.95)
        if self.shot and (self.at or self.accuracy):
            flag = "--at projects" if self.at else "--accuracy is for"
            raise InputError(f"{flag} the head, and --shot replaces it. Give one of them.")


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


def estimate(dataset: Dataset, settings: EstimateSettings | None = None) -> Estimate:
    """Estimates each task's accuracy with a head on a frozen encoder. Full training usually does better."""
    settings = settings or EstimateSettings()
    settings = replace(settings, model=usual_model(settings.model, dataset))
    asked, model, is_split = chosen_tasks(dataset, settings.tasks), settings.model, "train" in dataset.splits
    given, rows = pilot_rows(
        dataset,
        asked,
        [model],
        split=settings.split,
        most=settings.max_rows or (len(dataset.labels) if is_precomputed(model) else defaults.MAX_ROWS),
        skip_unreadable=settings.skip_unreadable,
        seed=settings.seed,
        keep_copies=settings.keep_copies,
    )
    usable = partial(
        usable_tasks, rows=rows, asked=asked, shot=settings.shot, named=settings.tasks is not None
    )
    usable(given)  # A pilot that is too small is refused before any work.
    encoder = open_for(model, given, rows, settings)
    features = extract(encoder, given, rows)
    searched = find_duplicates(given, rows, model, features)
    dataset = given if settings.keep_copies else held_together(searched, rows, asked)
    tasks, notes = usable(dataset)

    copies = None if searched.copies is None else searched.copies[rows]
    summary, curves, classes, pairs, disputed, automation = _tables(
        dataset, rows, features, tasks, settings, copies
    )
    if dataset.copies is not None:
        naive = _tables(
            given, rows, features, tasks, replace(settings, curve=False, at=None, accuracy=None), None
        )[0]
        notes += copy_notes(dataset, rows, effect_of_copies(summary, naive))
    if is_split and not settings.keep_copies:
        notes += split_notes(searched, rows, model, settings.split, settings.seed)
    disputed = disputed.assign(row=rows[disputed.row]).sort_values(
        "probability", kind="stable", ignore_index=True
    )
    notes += [*sheet_notes(dataset, rows), *text_notes(encoder, dataset, rows)]
    notes += model_notes(name_of(model), model, encoder, dataset, settings.split)
    if settings.split is None and dataset.splits.keys() - {"train"}:
        notes.append("This uses the rows of every split. To leave the test rows aside, give --split train.")
    if not dataset.sampled_at_random(rows).all():
        notes.append(_of_picked_rows(settings))
    notes += [*wild_notes(dataset, rows, features), *_warnings(summary, classes, settings)]
    notes += typo_notes(dataset, rows, [task.name for task in tasks])
    return Estimate(
        name=dataset.name,
        model=name_of(model),
        tasks=summary.sort_values("accuracy", kind="stable", ignore_index=True),
        curve=curves,
        classes=classes.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        pairs=pairs.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        disputed=_with_inputs(disputed, dataset),
        images=dataset.images,
        settings=settings,
        notes=as_notes([*dataset.notes, *notes]),
        automation=automation,
        copies=_with_inputs(copies_table(copies, rows, tasks), dataset),
    )


def _tables(
    dataset: Dataset,
    rows: np.ndarray,
    features: np.ndarray,
    tasks: list[Task],
    settings: EstimateSettings,
    copies: np.ndarray | None,
) -> list[pd.DataFrame]:
    """The tables of ``tables_of``, each concatenated over all tasks."""
    pilot, fits = (
        Pilot(dataset.groups_of(rows), dataset.sampled_at_random(rows), copies),
        batches(tasks, len(rows)),
    )
    curve, head = settings.curve or bool(settings.at), form_for(settings.head, pilot.at_random)
    found = [
        tables_of(task, measured, pilot, at=settings.at, shot=settings.shot, wanted=settings.accuracy)
        for batch in track(fits, "Fitting", len(fits))
        for task, measured in measure(features, batch, pilot, head, curve, settings.shot, settings.seed)
    ]
    return [pd.concat(each, ignore_index=True) for each in zip(*found, strict=True)]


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
