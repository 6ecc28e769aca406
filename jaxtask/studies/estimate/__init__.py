"""What accuracy can I reach? Estimates it from a pilot of labelled examples and a frozen encoder."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.sampling import effective_rows, members_of
from jaxtask.classify.acceptance import refusal, too_few_to_recall
from jaxtask.classify.classifier import held_out_answers, scored_rows, weak_notes
from jaxtask.classify.duplicates import count_copies, find_duplicates, repeats_training, shared_notes
from jaxtask.classify.pilot import Pilot, choose_rows, has_sample, make_pilot
from jaxtask.classify.scoring import class_scores, find_class
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.inputs import input_columns
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source
from jaxtask.features.extraction import extract
from jaxtask.features.opening import model_or_default, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.learned import set_learned_apart
from jaxtask.runs.opening import model_notes, open_for
from jaxtask.settings.pilots import EstimateSettings, recalls_of
from jaxtask.studies._intervals import reachable
from jaxtask.studies.estimate._measuring import LEVEL, Measured, measure, projected, usable_tasks
from jaxtask.studies.estimate._tuning import with_tuning
from jaxtask.studies.labels import chosen_tasks

__all__ = ["Estimate", "EstimateSettings", "estimate"]

_CHECKED_PROJECTION = 8  # times the pilot
_CHECKED_ROWS = 5  # per class
# A label is in doubt if the head mends half of the majority class's errors, and is sure of another label.
_GOOD, _SURE, _ODDS = 0.5, 0.5, 2
_ROWS_TO_JUDGE = 4  # in the row's own class
_OF_PILOT_ROWS = (
    "The errors by class count the pilot's rows too. The learning curve, any projection and any number of "
    "rows needed assume more rows of both kinds, and are only a rough guide."
)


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
            the ``projected`` accuracy, from ``projected_low`` to ``projected_high``. ``shot`` adds the head's
            ``linear_accuracy``.
            The ``accuracy`` setting adds ``accepted_share``, the share that could go unchecked. If that is
            0, ``rows_needed`` labelled rows would allow some (NaN if no number would). ``recall`` adds
            ``flagged``, the share of the rows to review. A fine-tuned task has a ``tuned_accuracy``, from
            ``tuned_low`` to ``tuned_high``, on ``tuned_rows`` held-out rows; the ``tuned_gain`` over the head
            on those rows, with its interval; the ``tuned_share`` of a whole training that it had; and, if
            that is under 1, whether it was still ``tuned_rising``.
        curve: Each task's ``accuracy`` by its number of training ``rows``.
        classes: The ``accuracy`` of each ``label`` of each task, most ``errors`` first. From the random
            rows alone: its ``share``, its ``precision`` and ``recall``, and whether it is ``rare``.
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
        calibration: The keywords that gave a calibration sample, if any did.
        minutes_to_tune: If nothing was fine-tuned but could be, about how long that takes on 2 CPU cores.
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
    calibration: dict[str, Any] | None = None
    minutes_to_tune: float | None = None


def estimate(dataset: Data, settings: EstimateSettings | None = None) -> Estimate:
    """Estimates each task's accuracy with a head on a frozen encoder, and perhaps with that fine-tuned."""
    settings = settings or EstimateSettings()
    given = as_dataset(source := as_source(dataset, settings.tasks))
    model, asked = model_or_default(settings.model, given), chosen_tasks(given, settings.tasks)
    settings = replace(settings, model=model)
    given, split = set_learned_apart([model], given, settings.split)
    if settings.shot and has_sample(given) and not given.sampled_at_random(given.rows()).all():
        raise InputError("--calibration is for the head, and --shot replaces it. Give one of them.")
    most = settings.max_rows or (len(given.labels) if is_precomputed(model) else defaults.MAX_ROWS)
    dataset, rows = choose_rows(given, asked, [model], most, replace(settings, split=split))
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
    if recalls := recalls_of(settings.recall):
        flagged, said = _flagged(pilot, measured, recalls)
        summary["flagged"], notes = summary.task.map(flagged), [*notes, *said]
    together = None
    if settings.accuracy and len(pilot.tasks) > 1:
        answers = held_out_answers(pilot, {task: measured[task].held_out for task in pilot.tasks})
        _, share, needed = answers.promise(settings.accuracy)
        together = pd.DataFrame({"accepted_share": [share], "rows_needed": [needed]})

    notes += pilot.feature_notes(_effect_of_copies(pilot, settings, summary) if pilot.holds_copies else "")
    if "train" in given.splits and not settings.keep_copies:
        notes += split_notes(pilot, model, split or "train", settings.seed)
    notes += [*pilot.label_notes(), *encoder.input_notes(dataset, rows)]
    notes += model_notes(name_of(model), model, encoder)
    if not pilot.at_random.all():
        notes.append(_OF_PILOT_ROWS if pilot.calibrated else _of_picked_rows(settings))
    summary, minutes = with_tuning(summary, pilot, encoder, measured, settings)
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
        minutes_to_tune=minutes,
    )


def _flagged(
    pilot: Pilot, measured: dict[str, Measured], recalls: dict[str, float]
) -> tuple[Any, list[Note]]:
    """By task, the share of the held-out rows that reach the threshold for any of its recalls; and notes."""
    classes = {task: tuple(pilot.classes(task)[0]) for task in pilot.tasks}
    flags, notes = dict[str, np.ndarray](), []
    for name, recall in recalls.items():
        place, label = find_class(name, classes)
        own = measured[task := pilot.tasks[place]]
        threshold = held_out_answers(pilot, {task: own.held_out}).flagging(0, label, recall)
        logits = np.asarray(own.logits)[scored_rows(pilot.labels(task), pilot.at_random)]
        flags[task] = flags.get(task, False) | (softmax(logits, axis=1)[:, label] >= threshold)
        if not threshold:
            notes.append(Note(too_few_to_recall(name, recall), "warning"))
    return {task: own.mean() for task, own in flags.items()}, notes


def _effect_of_copies(pilot: Pilot, settings: EstimateSettings, summary: pd.DataFrame) -> str:
    """A sentence on what the estimate would have been without holding duplicates out together."""
    naive, quick = replace(pilot, keep_copies=True), replace(settings, curve=False, at=None, accuracy=None)
    summaries = [tables_of(naive, task, own, quick)[0] for task, own in measure(naive, quick).items()]
    apart, together = np.mean([each.accuracy for each in summaries]), f"{summary.accuracy.mean():.1%}"
    what = "the estimate" if len(summary) == 1 else "the mean estimate"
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


def copies_table(pilot: Pilot) -> pd.DataFrame:
    """Lists the sets of duplicates, with labels of the first task on which they differ, else the first."""
    rows, tasks, names = pilot.rows, pilot.tasks, [*map(pilot.names, pilot.tasks)]
    sets = members_of(pilot.copies)
    members, sizes = np.concatenate([rows[:0], *sets]), np.array([*map(len, sets)], int)
    owners = np.arange(len(sets)).repeat(sizes)
    labels = np.stack([pilot.labels(task)[members] for task in tasks], 1)
    differ = pd.DataFrame(np.where(labels < 0, np.nan, labels)).groupby(owners).nunique().to_numpy() > 1
    shown, order = differ.argmax(1)[owners], np.lexsort((-sizes, ~differ.any(1)))
    table = {
        "set": np.argsort(order)[owners] + 1,
        "row": rows[members],
        "task": [tasks[task] for task in shown],
        "label": [names[t][own[t]] if own[t] >= 0 else None for t, own in zip(shown, labels, strict=True)],
        "differ": differ.any(1)[owners],
    }
    return pd.DataFrame(table).sort_values("set", kind="stable", ignore_index=True)


def split_notes(pilot: Pilot, model: object, split: str, seed: int) -> list[Note]:
    """Notes on duplicates shared between splits. A pilot of one split is compared with other rows too."""
    dataset, rows = pilot.dataset, pilot.rows
    if split in dataset.splits and len(others := np.setdiff1d(dataset.rows(), dataset.rows(split))):
        others = others if dataset.texts else np.random.default_rng(seed).permutation(others)[: len(rows)]
        dataset = find_duplicates(dataset, rows := np.union1d(rows, others), model)
    tested = {name: np.intersect1d(rows, own) for name, own in dataset.splits.items() if name != "train"}
    return [
        note for name, own in tested.items() for note in shared_notes(repeats_training(dataset, own), name)
    ]


def tables_of(
    pilot: Pilot, task: str, measured: Measured, settings: EstimateSettings
) -> tuple[pd.DataFrame, ...]:
    """A task's summary, curve, classes, pairs, disputed rows, and what can be accepted."""
    held, (names, labels) = measured.held_out, pilot.classes(task)
    used, scored, count = np.flatnonzero(labels >= 0), scored_rows(labels, pilot.at_random), len(names)
    truth, called = labels[used], held.predictions[used]
    right = (held.predictions == labels)[scored]
    groups = None if pilot.groups is None else pilot.groups[scored]
    sizes, worth = np.bincount(truth), effective_rows(right, groups)
    counts = np.bincount(truth * count + called, minlength=count**2).reshape(count, -1)
    hardness, (accuracy, low, high) = entr(sizes / len(used)).sum(), reachable(held, worth, LEVEL)
    by_class = class_scores(labels[scored], held.predictions[scored], count)
    balanced = np.mean(counts.diagonal() / sizes) - np.mean(called == truth)
    balanced = np.nanmean(by_class["recall"]) - right.mean() if pilot.calibrated else balanced
    row: dict[str, Any] = {
        **{"task": task, "rows": len(used), "accuracy": accuracy, "low": low, "high": high},
        "majority_accuracy": np.bincount(labels[scored]).max() / scored.sum(),
        "balanced_accuracy": np.clip(accuracy + balanced, 0, 1),
        **{"classes": count, "information": max(0, hardness - float(held.log_loss)), "hardness": hardness},
    }
    if settings.at:
        ends = projected(held, worth, measured.curve, settings.at)
        row |= zip(("projected", "projected_low", "projected_high"), ends, strict=True)
    if episodic := measured.episodic:
        row |= {"accuracy": episodic.accuracy, "low": episodic.low, "high": episodic.high}
        row |= {"majority_accuracy": 1 / count, "balanced_accuracy": episodic.accuracy}
        row |= {"shot": settings.shot, "linear_accuracy": accuracy}
        counts = episodic.confusion * sizes[:, None]
    errors = np.where(np.eye(count), 0, counts)
    own, other = np.nonzero(errors)

    confidence, likelihood = held.confidence[used], held.likelihood[used]
    good = 1 - accuracy <= _GOOD * (1 - held.majority)
    known = (sizes[truth] >= _ROWS_TO_JUDGE) & (likelihood > 0)  # 0 if all its class is in its own fold.
    doubted = np.flatnonzero(good & known & (confidence >= np.maximum(_SURE, _ODDS * likelihood)))
    answers = held_out_answers(pilot, {task: held})
    copies = None if pilot.copies is None else pilot.copies[used]
    row |= {"head": measured.form, "copies": count_copies(copies)}
    if settings.accuracy:
        _, row["accepted_share"], row["rows_needed"] = answers.promise(settings.accuracy, len(used))
    tables: tuple[dict[str, Any], ...] = (
        {
            "rows": [*measured.curve[:, 0].round().astype(int), len(used)],
            "accuracy": [*measured.curve[:, 1], accuracy],
        },
        {"label": names, "rows": sizes, "accuracy": counts.diagonal() / sizes, "errors": errors.sum(1)}
        | by_class,
        {
            "label": names[own],
            "rows": sizes[own],
            "taken_for": names[other],
            "share": errors[own, other] / sizes[own],
            "errors": errors[own, other],
        },
        {
            "row": pilot.rows[used[doubted]],
            "label": names[truth[doubted]],
            "suggested": names[called[doubted]],
            "probability": likelihood[doubted],
        },
        dict(answers.curve().drop(columns="worth").items()),
    )
    return pd.DataFrame([row]), *(pd.DataFrame({"task": task, **table}) for table in tables)
