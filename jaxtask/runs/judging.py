"""How far a batch's labels can be trusted: its unknown rows, a shift, what to accept, and its score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.notes import Note
from jaxtask.classify.trust import LEVEL, Trust, refusal, require_share
from jaxtask.data.unlabelled import Listed, given_labels
from jaxtask.metrics.heads.growth import wilson
from jaxtask.runs.classifiers import Classifier

_UNTESTED = (
    "this run keeps no held-out rows. Train a new one with --freeze, or give labelled rows as --support"
)
_SAME = 0.02  # of the usual distance: the points that a run keeps are rounded
_SIGNIFICANT = 0.98  # The level of an interval that must lie below the promised accuracy to refute it.

Answers = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each task's labels and their confidence: None and NaN for a row that was not read."""


@dataclass(frozen=True)
class Checks:
    """The ``accuracy`` that accepted rows must reach, and the share of ``false_alarms`` among usual rows."""

    accuracy: float | None = None
    false_alarms: float = defaults.FALSE_ALARMS

    def __post_init__(self) -> None:
        require_share("--accuracy", self.accuracy, 0.95)
        require_share("--false-alarms", self.false_alarms, defaults.FALSE_ALARMS)

    def require(self, trust: Trust | None) -> None:
        """Raises an error if an accuracy is wanted but there are no held-out rows to base it on."""
        if self.accuracy and trust is None:
            raise InputError(f"--accuracy cannot be promised: {_UNTESTED}.")


def judge(
    classifier: Classifier, listed: Listed, answers: Answers, distances: np.ndarray, checks: Checks
) -> tuple[dict[str, Any], pd.DataFrame, list[str]]:
    """The columns ``novelty``, ``unknown`` and any ``accepted``; a summary of each task; and notes."""
    confidence, trust = np.stack([own for _, own in answers.values()], 1), classifier.trust
    novelty = distances.mean(1)
    read, unknown, shifted = np.isfinite(confidence[:, 0]), np.zeros(len(novelty), bool), False
    summary = pd.DataFrame({"task": list(answers), "rows": read.sum(), "expected_accuracy": np.nan})
    notes: list[str] = [] if trust else [f"No row is checked for being unknown: {_UNTESTED}."]
    if trust and read.any():
        unknown, said = _unknown(trust, novelty, checks.false_alarms)
        shifted = trust.is_shifted(novelty[read], confidence[read])
        summary["expected_accuracy"] = np.where(
            np.isfinite(trust.confidence).any(0), confidence[read].mean(0), np.nan
        )
        notes += [said, *_expectation(summary, shifted)]
    marks = {"novelty": novelty, "unknown": pd.arrays.BooleanArray(unknown, np.isnan(novelty))}

    scored = {task: _score(listed, task, classifier, answers[task][0]) for task in answers}
    right = np.stack([own for own, _ in scored.values()], 1)
    summary = summary.assign(shifted=shifted if trust else None).join(pd.DataFrame(map(_accuracy, right.T)))
    notes += [note for _, said in scored.values() for note in said]
    if seen := int(((distances[:, 0] < _SAME) & np.isfinite(right).any(1)).sum()):
        notes.append(
            Note(
                f"The model learned from {seen:,} of the scored rows, so the accuracy is optimistic.",
                "warning",
            )
        )
    if np.isfinite(right).any() and listed.table is not None and {"confidence", "novelty"} <= {*listed.table}:
        notes.append(
            Note(
                "This table is a prediction itself. Unless someone has checked its labels, the accuracy "
                "measured against them means nothing.",
                "warning",
            )
        )
    if trust and checks.accuracy:
        accepted, said = _accept(trust, checks.accuracy, confidence.prod(1), ~unknown, right.min(1), shifted)
        marks["accepted"], notes = accepted, [*notes, said] if read.any() else notes
        summary["accepted_accuracy"] = [_accuracy(own[accepted])["accuracy"] for own in right.T]
    return marks, summary, notes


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
    notes = (
        [Note(f"Judging by the model's confidence, expect an accuracy of {figures} on these rows.")]
        if figures
        else []
    )
    if shifted:
        text = (
            "This batch is unlike the training rows: it has more novel or low-confidence rows than chance "
            "explains, so its accuracy may be well below the expected one. Label a random sample of it, and "
            "add those rows to the training data."
        )
        notes.append(Note(text, "warning"))
    return notes


def _score(
    listed: Listed, task: str, classifier: Classifier, called: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Scores rows against their given labels (1 if right, 0 if wrong, NaN without one), with notes."""
    classes = classifier.classes[task]
    truth, origin = given_labels(listed, task, classes, alone=len(classifier.classes) == 1)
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
    trust: Trust, accuracy: float, confidence: np.ndarray, known: np.ndarray, right: np.ndarray, shifted: bool
) -> tuple[np.ndarray, Note]:
    """Marks the rows that can go unchecked: none if the batch has shifted or its labels refute it."""
    promise, wanted = trust.promise(accuracy), f"{100 * accuracy:g}%"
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
