"""Labels for new rows, and how far to trust them: unknown rows, a shift, what to accept, and a score."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING
from jaxtask.classify.classifier import Classifier
from jaxtask.classify.trust import LEVEL, Answers, Trust, refusal
from jaxtask.data import ImageSource
from jaxtask.data.dataset import without_labels
from jaxtask.data.inputs import at_depth, with_text
from jaxtask.data.loading import NewRows, load_new
from jaxtask.features import Encoder
from jaxtask.features.extraction import stream
from jaxtask.features.precomputed import Precomputed, is_precomputed, open_features
from jaxtask.metrics.heads.growth import wilson
from jaxtask.settings.pilots import PredictSettings

_UNTESTED = (
    "this run keeps no held-out rows. Train a new one with --freeze, or give labelled rows as --support"
)
_SAME = 0.02  # of the usual distance: the points that a run keeps are rounded
_SIGNIFICANT = 0.98  # The level of an interval that must lie below the promised accuracy to refute it.


@reported
class Prediction(NamedTuple):
    """The result of ``predict``: a label for each image or text.

    Attributes:
        rows: One row per input, in the order given: its ``file`` or ``text``, its ``label``, and the
            ``confidence`` from 0 to 1 that this is right. Several tasks have ``TASK`` and ``TASK_confidence``
            instead. A row that cannot be read, or has no text, has an ``error``. ``novelty`` is the distance
            from the labelled rows, where 1 is typical, and ``unknown`` marks unusually distant rows. Given an
            accuracy, ``accepted`` marks rows whose labels together need no check, and ``TASK_accepted``
            those of each of several tasks. An input table's other columns follow.
        notes: What was left out or assumed, and the summary in words.
        summary: One row per ``task``: the ``expected_accuracy`` on these ``rows``, and whether they have
            ``shifted`` from the training rows. For rows that came ``labelled``: the ``accuracy``, its 95%
            interval ``low`` to ``high``, and any ``accepted_accuracy``.
        images: The images, if those were the inputs.
    """

    rows: pd.DataFrame
    notes: tuple[Note, ...]
    summary: pd.DataFrame
    images: ImageSource | None


class _Predicted(NamedTuple):
    """``labels`` and ``confidence`` are ``[rows, tasks]``, and ``distances`` as ``Trust`` gives them.

    A row that was not read has None and NaN.
    """

    labels: np.ndarray
    confidence: np.ndarray
    distances: np.ndarray


def label(encoder: Encoder, classifier: Classifier, given: Any, settings: PredictSettings) -> Prediction:
    """Labels the given examples, skipping unreadable ones. With precomputed features, give features."""
    if settings.accuracy and classifier.trust is None:
        raise InputError(f"--accuracy cannot be promised: {_UNTESTED}.")
    if isinstance(encoder, Precomputed):
        encoder = _new_features(encoder, given)
        rows = without_labels("the new data", len(encoder.values), ())
        new = NewRows(rows, [*map(str, rows.rows())])
    else:
        new = load_new(given, GUESSING, classifier.text)
    dataset = at_depth(new.dataset, new.bits or classifier.bits)
    shape = len(new.names), len(classifier.classes)
    predicted = _Predicted(np.full(shape, None), np.full(shape, np.nan), np.full((shape[0], 2), np.nan))
    (wanted, errors), beyond = with_text(dataset, dataset.rows()), np.zeros(shape[0], bool)
    for places, features in stream(encoder, dataset, wanted, errors):
        own = wanted[places]
        beyond[own] = np.any([head.scaling.beyond(features) for head in classifier.heads.values()], axis=0)
        predicted.distances[own] = classifier.trust.distances(features) if classifier.trust else np.nan
        outputs = zip(classifier.classes.values(), classifier.logits(features), strict=True)
        for task, (names, logits) in enumerate(outputs):
            chances = softmax(np.asarray(logits, float), axis=1)
            predicted.labels[own, task] = np.array(names, object)[chances.argmax(1)]
            predicted.confidence[own, task] = chances.max(1)
    checks, summary, verdicts = _check(classifier, new, predicted, settings)
    notes = [*dataset.notes, *classifier.notes, *encoder.input_notes(dataset, wanted), *verdicts]
    if errors:
        text = f"{len(errors):,} of {shape[0]:,} rows cannot be read: see the 'error' column."
        notes.append(Note(text, "warning"))
    if beyond.any():
        text = (
            f"Do not trust the labels of {listing(np.array(new.names)[beyond], 5)}: their features are far "
            "beyond the range of the training rows."
        )
        notes.append(Note(text, "warning"))
    checks = {"error": [errors.get(row) for row in range(shape[0])], **checks}
    table = _table(new, classifier, predicted, checks)
    return Prediction(table, as_notes(notes), summary, dataset.images)


def _table(
    new: NewRows, classifier: Classifier, predicted: _Predicted, checks: dict[str, Any]
) -> pd.DataFrame:
    """The inputs, the predictions, the checks, and the inputs' other columns. No two columns share a name."""
    texts, tasks = new.dataset.texts, list(classifier.classes)
    columns: dict[str, Any] = {"text": list(texts)} if texts else {"file": new.names}
    for task, labels, confidence in zip(tasks, predicted.labels.T, predicted.confidence.T, strict=True):
        name = _unused(task, [*columns, *checks], "label") if len(tasks) > 1 else "label"
        columns[name] = [*map(classifier.numbers[task].get, labels)] if task in classifier.numbers else labels
        columns[_unused(f"{name}_confidence", tasks, "own") if len(tasks) > 1 else "confidence"] = confidence
    columns |= checks
    if texts and texts.files:
        columns[_unused("file", columns, "given")] = list(texts.files)
    for name, values in () if new.table is None else new.table.items():
        columns[_unused(name, [*columns, "accepted"], "given")] = values
    return pd.DataFrame(columns)


def _unused(name: Any, taken: Any, suffix: str) -> Any:
    return _unused(f"{name}_{suffix}", taken, suffix) if name in taken else name


def _new_features(known: Precomputed, given: Any) -> Precomputed:
    """Reads new features from an array or a file, and checks that they are as wide as the ``known``."""
    if isinstance(given, list) and len(given) == 1 and np.ndim(given[0]) != 1:
        given = given[0]
    if isinstance(given, str | os.PathLike) and is_precomputed(given):
        known.require_comparable(opened := open_features(given))
        given = opened.values
    if np.shape(given)[1:] != known.values.shape[1:]:
        remedy = "Give them as one .npy file or array, from the same model."
        if np.ndim(given) == 2:
            remedy = f"These have {np.shape(given)[1]:,} columns: compute them with the same model."
        elif not is_precomputed(known.name):
            remedy += " To label images, give the function again: open_run(folder, encoder=function)."
        raise InputError(
            f"A head on {known.name} needs features of shape [rows, {known.values.shape[1]}]. {remedy}"
        )
    known.require_comparable(new := Precomputed.of(given, "the new features"))
    return new


def _check(
    classifier: Classifier, new: NewRows, predicted: _Predicted, settings: PredictSettings
) -> tuple[dict[str, Any], pd.DataFrame, list[str]]:
    """The columns ``novelty``, ``unknown`` and any on acceptance; a summary of each task; and notes."""
    (labels, confidence, distances), tasks, trust = predicted, list(classifier.classes), classifier.trust
    novelty = distances.mean(1)
    read, unknown, shifted = np.isfinite(confidence[:, 0]), np.zeros(len(novelty), bool), False
    summary = pd.DataFrame({"task": tasks, "rows": read.sum(), "expected_accuracy": np.nan})
    notes: list[str] = [] if trust else [f"No row is checked for being unknown: {_UNTESTED}."]
    if trust and read.any():
        unknown, note = _unknown(trust, novelty, settings.false_alarms)
        shifted = trust.is_shifted(novelty[read], confidence[read])
        tested = np.isfinite(trust.answers.confidence).any(0)
        summary["expected_accuracy"] = np.where(tested, confidence[read].mean(0), np.nan)
        notes += [note, *_expectation(summary, shifted)]
    columns = {"novelty": novelty, "unknown": pd.arrays.BooleanArray(unknown, np.isnan(novelty))}

    scored = [_score(new, task, classifier, own) for task, own in zip(tasks, labels.T, strict=True)]
    right = np.stack([own for own, _ in scored], 1)
    summary = summary.assign(shifted=shifted if trust else None).join(pd.DataFrame(map(_accuracy, right.T)))
    notes += [*(note for _, said in scored for note in said), *_doubts(new, right, distances)]
    if trust and settings.accuracy:
        accept = partial(_accept, accuracy=settings.accuracy, known=~unknown, shifted=shifted)
        together, note = accept(trust.answers, confidence.prod(1), right.min(1))
        each = [accept(trust.answers.of_task(t), confidence[:, t], right[:, t]) for t in range(len(tasks))]
        summary["accepted_accuracy"] = [_accuracy(right[x, t])["accuracy"] for t, (x, _) in enumerate(each)]
        if len(tasks) > 1:
            for task, (own, said) in zip(tasks, each, strict=True):
                columns[f"{task}_accepted"] = own
                notes.append(Note(f"For {task!r}: {said}", said.kind))
            note = Note(f"For all tasks together: {note}", note.kind)
        columns["accepted"] = together
        notes.append(note)
    return columns, summary, notes


def _doubts(new: NewRows, right: np.ndarray, distances: np.ndarray) -> list[Note]:
    """Why the accuracy on the rows' own labels may mislead."""
    texts, scored = [], np.isfinite(right).any(1)
    if seen := int(((distances[:, 0] < _SAME) & scored).sum()):
        texts.append(f"The model learned from {seen:,} of the scored rows, so the accuracy is optimistic.")
    if scored.any() and new.table is not None and {"confidence", "novelty"} <= {*new.table}:
        texts.append(
            "This table is a prediction itself. Unless someone has checked its labels, the accuracy "
            "measured against them means nothing."
        )
    return [Note(text, "warning") for text in texts]


def _unknown(trust: Trust, novelty: np.ndarray, false_alarms: float) -> tuple[np.ndarray, str]:
    threshold, chance = trust.alarm(false_alarms)
    unknown, rows = novelty > threshold, np.isfinite(novelty).sum()
    if not chance:
        return unknown, (
            f"No row can be marked unknown: a false-alarm rate of {100 * false_alarms:g}% takes "
            f"{np.ceil(1 / false_alarms) - 1:,.0f} held-out rows, and there are {trust.measured:,}. "
            "Label more rows, or raise --false-alarms."
        )
    return unknown, (
        f"Marked {unknown.sum():,} of {counted(rows, 'row')} as unknown: their novelty (distance from the "
        f"training rows) is above {threshold:.2f}. If no row were unusual, about {chance * rows:,.0f} "
        f"({chance:.1%}) would be marked by chance."
    )


def _expectation(summary: pd.DataFrame, shifted: bool) -> list[Note]:
    known = summary.dropna(subset="expected_accuracy")
    figures = ", ".join(
        f"{row.expected_accuracy:.1%}" + (f" for {row.task!r}" if len(summary) > 1 else "")
        for row in known.itertuples()
    )
    text = f"Judging by the model's confidence, expect an accuracy of {figures} on these rows."
    notes = [Note(text)] if figures else []
    if shifted:
        text = (
            "This batch is unlike the training rows: it has more novel or low-confidence rows than chance "
            "explains, so its accuracy may be well below the expected one. Label a random sample of it, and "
            "add those rows to the training data."
        )
        notes.append(Note(text, "warning"))
    return notes


def _score(
    new: NewRows, task: str, classifier: Classifier, called: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Scores rows against their given labels (1 if right, 0 if wrong, NaN without one), with notes."""
    classes = classifier.classes[task]
    truth, origin = new.given_labels(task, classes, alone=len(classifier.classes) == 1)
    scored = pd.notna(truth) & pd.notna(called)
    right = np.where(scored, truth == called, np.nan)
    if not scored.any():
        return right, []
    others = truth[scored][~np.isin(truth[scored], np.array(classes, object))]
    if len(others) == scored.sum():
        note = f"The rows are not scored by {origin}: none of its labels is among {listing(classes, 3)}."
        return right * np.nan, [note]
    found = _accuracy(right)
    notes = [
        f"Scored by {origin}, the accuracy is {found['accuracy']:.1%} on {counted(scored.sum(), 'row')} "
        f"(95% interval {found['low']:.1%} to {found['high']:.1%})."
    ]
    if len(others):
        names = listing(dict.fromkeys(others), 3)
        notes.append(f"The model has no class {names}, which makes {counted(len(others), 'row')} wrong.")
    return right, notes


def _accuracy(right: np.ndarray, level: float = 0.95) -> dict[str, float]:
    known = right[np.isfinite(right)]
    figures = (known.mean(), *wilson(known.mean(), len(known), level)) if len(known) else (np.nan,) * 3
    return {"labelled": len(known), **dict(zip(("accuracy", "low", "high"), figures, strict=True))}


def _accept(
    held_out: Answers,
    confidence: np.ndarray,
    right: np.ndarray,
    *,
    accuracy: float,
    known: np.ndarray,
    shifted: bool,
) -> tuple[np.ndarray, Note]:
    """Marks the rows that can go unchecked: none if the batch has shifted or its labels refute it."""
    promise, wanted = held_out.promise(accuracy), f"{100 * accuracy:g}%"
    accepted = (confidence >= promise.confidence) & known
    found = _accuracy(right[accepted], _SIGNIFICANT)
    checked = f" Of the {found['labelled']:,} that came with a label, {found['accuracy']:.1%} are right."
    checked = checked if found["labelled"] else ""
    if not promise.share:
        return accepted, Note(f"No row is accepted. {refusal(accuracy, promise.enough)}", "warning")
    if shifted or found["high"] < accuracy:
        cause = "the batch is unlike the training rows" if shifted else "the batch's own labels refute it"
        text = (
            f"No row is accepted: the promise of {wanted} is withdrawn, since {cause}. Otherwise "
            f"{accepted.sum():,} would have been.{checked}"
        )
        return np.zeros_like(accepted), Note(text, "warning")
    text = (
        f"Accepted {accepted.sum():,} of {counted(np.isfinite(confidence).sum(), 'row')}: those that are not "
        f"unknown, with a confidence of {promise.confidence:.3f} or more. We can be {LEVEL:.0%} sure that, "
        f"in the long run, at least {wanted} of accepted rows are right.{checked}"
    )
    return accepted, Note(text)
