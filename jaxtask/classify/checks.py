"""The checks on predictions, as columns and in words: unknown rows, a shift, and what to accept or flag."""

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from jaxtask._core.errors import counted, listing
from jaxtask._core.notes import Note
from jaxtask._core.sampling import scrambled
from jaxtask.classify.acceptance import LEVEL, Answers, refusal, too_few_to_recall
from jaxtask.classify.classifier import Classifier
from jaxtask.classify.monitor import FEWEST_ROWS
from jaxtask.classify.scoring import accuracy_of, find_class
from jaxtask.classify.trust import Trust
from jaxtask.settings.pilots import PredictSettings, recalls_of

_SIGNIFICANT = 0.98  # The level of an interval that must lie below the promised accuracy to refute it.
_TO_CHECK = 5
_SAMPLE = "label a random sample of the real inputs, and give it to train as --calibration"


class Predicted(NamedTuple):
    """What a classifier says of new rows. A row that was not read has -1 and NaN.

    Attributes:
        classes: ``[rows, tasks]``: the index of each predicted class.
        confidence: ``[rows, tasks]``: its probability.
        distances: ``[rows, 2]``, as ``Trust`` gives them.
        probabilities: For each task, ``[rows, classes]``. If the rows are many, it may be of only some.
    """

    classes: np.ndarray
    confidence: np.ndarray
    distances: np.ndarray
    probabilities: list[np.ndarray]


class Checks:
    """The checks of one call's rows, of which some may be known to be ``right``.

    They leave ``columns`` for the table of rows, those of the tasks' ``summary``, and ``notes``.
    """

    def __init__(
        self, classifier: Classifier, predicted: Predicted, right: np.ndarray, asked: PredictSettings
    ):
        trust = cast(Trust, classifier.trust)
        self.classifier, self.trust, self.predicted, self.right = classifier, trust, predicted, right
        self.novelty, self.read = predicted.distances.mean(1), predicted.classes[:, 0] >= 0
        self.columns, self.summary, self.notes = dict[str, Any](), dict[str, Any](), list[str]()
        oddness = trust.oddness(predicted.distances[self.read], predicted.confidence[self.read])
        probabilities = [own[np.isfinite(own[:, 0])] for own in predicted.probabilities]
        self.reference, self.shifted = classifier.monitor.observe(oddness, probabilities)
        self.testable = trust.calibrated or oddness.shape[1] >= FEWEST_ROWS
        self.like = "the calibration sample" if trust.calibrated else "the training rows"
        self.unknown = self._mark_unknown(asked.false_alarms)
        self._describe_batch()
        if asked.accuracy:
            self._accept_tasks(asked.accuracy)
        if asked.recall:
            self._flag(recalls_of(asked.recall))

    def _mark_unknown(self, false_alarms: float) -> np.ndarray:
        threshold, chance = self.trust.alarm(false_alarms)
        unknown, rows = self.novelty > threshold, np.isfinite(self.novelty).sum()
        self.columns["unknown"] = pd.arrays.BooleanArray(unknown, np.isnan(self.novelty))
        if not chance:
            self.notes.append(
                f"No row can be marked unknown: a false-alarm rate of {100 * false_alarms:g}% takes "
                f"{np.ceil(1 / false_alarms) - 1:,.0f} held-out rows, and there are {self.trust.measured:,}. "
                "Label more rows, or raise --false-alarms."
            )
        elif rows:
            self.notes.append(
                f"Marked {unknown.sum():,} of {counted(rows, 'row')} as unknown: their novelty (distance "
                f"from the training rows) is above {threshold:.2f}. If no row were unusual, about "
                f"{chance * rows:,.0f} ({chance:.1%}) would be marked by chance."
            )
        return unknown

    def _describe_batch(self) -> None:
        """The accuracy to expect, any change in the class shares, and any shift."""
        classes, answers = self.classifier.classes, self.trust.answers
        excess = pd.DataFrame(answers.confidence - answers.right).mean()  # of confidence over accuracy
        expected = (pd.DataFrame(self.predicted.confidence).mean() - excess).clip(0, 1).to_numpy()
        self.summary |= {"expected_accuracy": expected, "shifted": self.shifted}
        if figures := ", ".join(
            f"{own:.1%}" + (f" for {task!r}" if len(classes) > 1 else "")
            for task, own in zip(classes, expected, strict=True)
            if np.isfinite(own)
        ):
            self.notes.append(
                f"Judging by the model's confidence, expect an accuracy of {figures} on these rows."
            )
        if self.shifted:
            pooled = self.trust.calibrated and self.read.sum() < FEWEST_ROWS
            text = (
                f"{'The latest calls are' if pooled else 'This batch is'} unlike {self.like}, with more "
                "novel or low-confidence rows than chance explains, so the accuracy may be well below the "
                f"expected one. To adapt, {_SAMPLE}."
            )
            self.notes.append(Note(text, "warning"))
            return
        for place, (before, now) in self.reference.shares.items():
            task, label = [*classes][place], int((now - before).argmax())
            self.notes.append(
                f"The class shares of {task!r} seem to have changed: {classes[task][label]!r} is about "
                f"{now[label]:.1%} of the new rows, and {before[label]:.1%} of the held-out ones. Any "
                "threshold for accepting rows allows for that."
            )

    def _accept_tasks(self, accuracy: float) -> None:
        usual, weighted, tasks = self.trust.answers, self.reference.answers, [*self.classifier.classes]
        together, note = self._accept(accuracy, slice(None), usual, weighted)
        accepted = [together] * len(tasks)
        if len(tasks) > 1:
            for place, task in enumerate(tasks):
                accepted[place], said = self._accept(
                    accuracy, [place], usual.tasks[place], weighted.tasks[place]
                )
                self.columns[f"{task}_accepted"] = accepted[place]
                self.notes.append(Note(f"For {task!r}: {said}", said.kind))
            note = Note(f"For all tasks together: {note}", note.kind)
        self.columns["accepted"] = together
        scores = (accuracy_of(right[own]) for right, own in zip(self.right.T, accepted, strict=True))
        self.summary["accepted_accuracy"] = [own["accuracy"] for own in scores]
        self.notes.append(note)
        if len(rows := np.flatnonzero(np.any([together, *accepted], 0))):
            some = np.sort(rows[np.argsort(scrambled(rows + 1))[:_TO_CHECK]])
            self.notes.append(
                "Only labels can show that the labelling has changed, so check a few accepted rows, such as "
                f"{', '.join(f'row {row}' for row in some)} (counting from 0)."
            )

    def _accept(self, accuracy: float, tasks: Any, *held_out: Answers) -> tuple[np.ndarray, Note]:
        """Marks the rows whose labels of these tasks need no check, by the strictest of the ``held_out``."""
        classes, chances = self.predicted.classes[:, tasks], self.predicted.confidence[:, tasks]
        confidence, right = chances.prod(1), self.right[:, tasks].min(1)
        eligible = held_out[0].passes(classes, chances).all(1) & ~self.unknown
        sampled = self.trust.measured if self.trust.calibrated else None
        promise = max(own.promise(accuracy, sampled or self.trust.rows) for own in held_out)
        wanted = f"{100 * accuracy:g}%"
        accepted = (confidence >= promise.confidence) & eligible
        found = accuracy_of(right[accepted], _SIGNIFICANT)
        checked = f" Of the {found['labelled']:,} that came with a label, {found['accuracy']:.1%} are right."
        checked = checked if found["labelled"] else ""
        if not promise.share:
            text = f"No row is accepted. {refusal(accuracy, promise.enough)}"
            text += " Only the rows of the calibration sample count." if sampled else ""
        elif self.shifted or found["high"] < accuracy:
            cause = f"the rows are unlike {self.like}" if self.shifted else "the batch's own labels refute it"
            text = (
                f"No row is accepted: the promise of {wanted} is withdrawn, since {cause}. Otherwise "
                f"{accepted.sum():,} would have been.{checked}"
            )
        elif not self.testable:
            text = (
                f"No row is accepted: it takes {FEWEST_ROWS} different rows to test whether a batch is like "
                f"the training rows. Send larger batches. Or, to have single rows accepted, {_SAMPLE}. If "
                "the training rows are such a sample, give those."
            )
        else:
            barred = (confidence >= promise.confidence) & ~eligible & ~self.unknown
            held = f" Another {barred.sum():,} are held back, since they could hide much of some other class."
            held = held if barred.any() else ""
            return accepted, Note(
                f"Accepted {accepted.sum():,} of {counted(self.read.sum(), 'row')}: those that are not "
                f"unknown, with a confidence of {promise.confidence:.3f} or more.{held} {self._sure()}, "
                f"in the long run at least {wanted} of accepted rows are right.{checked}"
            )
        return np.zeros_like(accepted), Note(text, "warning")

    def _flag(self, recalls: dict[str, float]) -> None:
        flagged, rows = ~self.read, len(self.read)
        for name, recall in recalls.items():
            task, label = find_class(name, self.classifier.classes)
            threshold = self.trust.answers.flagging(task, label, recall)
            own = ~(self.predicted.probabilities[task][:, label] < threshold)
            flagged = flagged | own
            text = (
                f"Flagged {own.sum():,} of {counted(rows, 'row')} ({own.mean():.1%}) to review for {name!r}: "
                f"those with a probability of {threshold:.3g} or more."
            )
            if not threshold:
                self.notes.append(Note(f"Every row is flagged. {too_few_to_recall(name, recall)}", "warning"))
            elif self.shifted:
                self.notes.append(Note(f"{text} After a shift, no recall can be promised.", "warning"))
            else:
                self.notes.append(
                    f"{text} {self._sure()}, they hold at least {100 * recall:g}% of that class."
                )
        self.columns["flagged"] = flagged
        if len(recalls) > 1:
            self.notes.append(f"In all, {flagged.mean():.1%} of the rows are flagged for {listing(recalls)}.")

    def _sure(self) -> str:
        return f"We can be {LEVEL:.0%} sure that, if new rows are like {self.like} and labelled alike"
