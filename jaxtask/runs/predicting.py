"""Labels for new examples, from a model's own classes or from a few examples of each."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core import sampling
from jaxtask._core.errors import InputError
from jaxtask._core.framing import Framing
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.reading import GUESSING
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.data.inputs import read_images, without_text
from jaxtask.data.unlabelled import Listed, Unlabelled, list_inputs
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract, stream, text_notes
from jaxtask.features.network import embed_images
from jaxtask.features.precomputed import Precomputed, is_precomputed, read_features
from jaxtask.features.tasks import accuracy_notes, fit_tasks, usual_tasks, weak_notes, wild_notes
from jaxtask.metrics import Head
from jaxtask.metrics.heads.calibration import calibrate
from jaxtask.metrics.heads.head import Scaling, logits_of
from jaxtask.runs.data import example_rows
from jaxtask.training import Model

_ASSUMED = "Confidence is calibrated on those rows, and assumes that new ones are like them."


class Prediction(NamedTuple):
    """The label of each image or text.

    Attributes:
        rows: A row per input, in the order given: its ``file`` or ``text``, its ``label``, and the
            ``confidence`` from 0 to 1 that this is right. Several tasks have ``TASK`` and ``TASK_confidence``
            instead. A row that cannot be read, or has no text, has an ``error``. The other columns of a table
            that was given follow.
        notes: What was left out or assumed.
    """

    rows: pd.DataFrame
    notes: tuple[Note, ...]


class Classifier(NamedTuple):
    """Each task's ``classes``, a function from features to each task's logits, and what to know of them.

    ``scalings`` are those of its heads, which tell how far the training rows reached. If it reads text,
    ``text`` has the columns that it learned from.
    """

    classes: dict[str, Sequence[str]]
    logits: Callable[[np.ndarray], Sequence[Any]]
    notes: Sequence[str] = ()
    scalings: Sequence[Scaling] = ()
    text: tuple[str, ...] | None = None


def of_heads(heads: dict[str, Head]) -> Classifier:
    """Its notes say which form each head has, and how well it did."""
    notes: list[str] = []
    for task, head in heads.items():
        tested = (
            "" if np.isnan(head.accuracy) else f", and cross-validation expects {head.accuracy:.1%} right"
        )
        notes.append(f"The head for {task!r} is {head.form}{tested}.")
    if not np.isnan([head.accuracy for head in heads.values()]).all():
        notes.append("Confidence is calibrated on held-out rows, and assumes that new rows are like them.")
    classes: dict[str, Sequence[str]] = {task: head.names for task, head in heads.items()}
    return Classifier(
        classes,
        lambda x: logits_of([*heads.values()], x),
        [*notes, *accuracy_notes(heads)],
        [head.scaling for head in heads.values()],
    )


def label(encoder: Encoder, classifier: Classifier, given: Unlabelled) -> Prediction:
    """An unreadable example stops no other. An encoder that is features already takes more features."""
    if isinstance(encoder, Precomputed):
        encoder = _more_features(encoder, given)
        listed = Listed([str(row) for row in range(len(encoder.values))], None, [], None)
    else:
        listed = list_inputs(given, GUESSING, classifier.text)
    dataset, count = listed.as_dataset(), len(listed.names)
    wanted, errors = _with_text(dataset, dataset.rows())
    wild = np.zeros(count, bool)
    answers = {task: (np.full(count, None), np.full(count, np.nan)) for task in classifier.classes}
    for places, features in stream(encoder, dataset, wanted, errors):
        rows = wanted[places]
        wild[rows] = np.any([scaling.beyond(features) for scaling in classifier.scalings], axis=0)
        for (task, names), logits in zip(
            classifier.classes.items(), classifier.logits(features), strict=True
        ):
            chances, (labels, confidence) = softmax(np.asarray(logits, float), axis=1), answers[task]
            labels[rows], confidence[rows] = np.array(names, object)[chances.argmax(1)], chances.max(1)

    columns: dict[str, Any] = {"text": list(listed.texts)} if listed.texts else {"file": listed.names}
    for task, (labels, confidence) in answers.items():
        name = _unused(task, [*columns, "error"], "label") if len(answers) > 1 else "label"
        columns[name] = labels
        columns[_unused(f"{name}_confidence", answers, "own") if len(answers) > 1 else "confidence"] = (
            confidence
        )
    columns["error"] = [errors.get(row) for row in range(count)]
    if listed.texts and listed.texts.files:
        columns[_unused("file", columns, "given")] = list(listed.texts.files)
    for name, values in () if listed.table is None else listed.table.items():
        columns[_unused(name, columns, "given")] = values
    notes = [*listed.notes, *classifier.notes, *text_notes(encoder, dataset, wanted)]
    if errors:
        notes.append(Note(f"{len(errors):,} of {count:,} rows cannot be read: see their error.", "warning"))
    if wild.any():
        names = listing(np.array(listed.names)[wild], 5)
        notes.append(
            Note(
                f"Do not trust the labels of {names}: their features are far beyond the training rows'.",
                "warning",
            )
        )
    return Prediction(pd.DataFrame(columns), as_notes(notes))


def _with_text(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """The rows but for those whose text is empty, which have an error."""
    empty, files = without_text(dataset, rows), dataset.texts and dataset.texts.files
    names = {row: files[row] if files else f"Row {row} (counting from 0)" for row in rows[empty].tolist()}
    return rows[~empty], {row: f"{name} has no text." for row, name in names.items()}


def _unused(name: Any, taken: Any, suffix: str) -> Any:
    return _unused(f"{name}_{suffix}", taken, suffix) if name in taken else name


def _more_features(known: Precomputed, given: Any) -> Precomputed:
    (given,) = given if isinstance(given, list) and len(given) == 1 else (given,)
    if isinstance(given, str | os.PathLike) and is_precomputed(given):
        given = read_features(Path(given).expanduser()).values
    if np.shape(given)[1:] != known.values.shape[1:]:
        remedy = "Give them as one .npy file or array, from the same model."
        if np.ndim(given) == 2:
            remedy = f"These have {np.shape(given)[1]:,} columns: compute them with the same model."
        elif not is_precomputed(known.name):
            remedy += " To label images, give the function again: open_run(folder, encoder=function)."
        raise InputError(
            f"A head on {known.name} labels features of shape [rows, {known.values.shape[1]}]. {remedy}"
        )
    return Precomputed(np.asarray(given), "the new features")


def from_support(encoder: Encoder, support: Dataset, tasks: Sequence[str] | None, head: str) -> Classifier:
    """The heads that ``train`` would fit to the support."""
    tasks, chosen = (tasks, []) if tasks else usual_tasks(support)
    rows, features, notes = _read_support(encoder, support, tasks)
    notes += chosen
    classifier = of_heads(fit_tasks(support, rows, features, tasks, head))
    notes += [*wild_notes(support, rows, features), *classifier.notes]
    return classifier._replace(notes=notes, text=text_columns(support))


def text_columns(dataset: Dataset) -> tuple[str, ...] | None:
    """Those that its texts came from; None if it has no texts."""
    return dataset.texts.columns if dataset.texts else None


class AsCompared(NamedTuple):
    """An encoder of what a trained few-shot method compares: vectors, maps, or the pixels themselves."""

    model: Model
    framing: Framing
    identity: None = None

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        if self.model.method.adapts_backbone:
            return read_images(dataset, rows, self.framing, errors).pixels
        return embed_images(self.model, self.framing, dataset, rows, errors)


def by_method(encoder: Encoder, model: Model, support: Dataset, frozen: bool) -> Classifier:
    """The support's classes by a trained few-shot method, with the head's calibration of its logits."""
    class_names, task = support.class_names, str(support.class_task)
    rows, features, notes = _read_support(encoder, support, [task])
    known, codes = np.unique(support.classes[rows], return_inverse=True)
    if len(known) < 2:
        raise InputError(f"The support {support.name} has one class. Give a folder for each of two or more.")

    def logits(kept: np.ndarray, query: np.ndarray) -> np.ndarray:
        examples = [features[kept & (codes == code)] for code in range(len(known))]
        if frozen:
            examples, query = [model.project(own) for own in examples], model.project(query)
        return model.task_logits(examples, query)

    folds = sampling.folds(np.where(np.bincount(codes)[codes] > 1, codes, -1), support.groups_of(rows))
    scores, tested = np.zeros((len(rows), len(known)), np.float32), np.zeros(len(rows), bool)
    for held in (folds == fold for fold in range(folds.max() + 1)):
        if len(np.unique(codes[~held])) == len(known):
            scores[held], tested[held] = logits(~held, features[held]), True
    slope, accuracy = 1.0, np.nan
    if tested.any():
        truth = np.eye(len(known), dtype=np.float32)[codes[tested]].T
        slope = calibrate(scores[tested].T[None], truth, truth >= 0, 0 * truth[:, 0]).slope[0]
        accuracy = np.mean(scores[tested].argmax(1) == codes[tested])
        notes.append(f"Of the support rows that were held out in turn, {accuracy:.0%} were right. {_ASSUMED}")
    notes += weak_notes(
        {task: (accuracy, np.bincount(codes[tested], minlength=1).max() / max(tested.sum(), 1))}
    )
    names = [class_names[label] for label in known]
    return Classifier(
        {task: names}, lambda query: [slope * logits(codes >= 0, query)], notes, text=text_columns(support)
    )


def _read_support(
    encoder: Encoder, support: Dataset, tasks: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Its labelled rows that can be read, their features, and notes."""
    rows, notes = example_rows(support), list(support.notes)
    if len(rows) < len(support.labels):
        notes.append(f"The support is the 'train' rows of {support.name}.")
    columns = [support.task_index(task) for task in tasks]
    rows = rows[(support.labels[rows][:, columns] >= 0).any(1)]
    tried, errors = (rows, {}) if isinstance(encoder, Precomputed) else _with_text(support, rows)
    features = extract(encoder, support, tried, errors)[~np.isin(tried, list(errors))]
    read = ~np.isin(rows, list(errors))
    notes += [Note(f"In the support: {note}", note.kind) for note in text_notes(encoder, support, tried)]
    if errors:
        notes.append(Note(f"Left out {len(errors):,} support rows. {errors[min(errors)]}", "warning"))
    kind = "text" if support.texts else "image"
    for column in columns:
        labels = support.labels[rows, column]
        if len(lost := np.setdiff1d(labels[labels >= 0], labels[read])):
            names = listing(support.label_names[column][label] for label in lost)
            raise InputError(f"No support {kind} of {names} can be read. {errors[min(errors)]}")
    return rows[read], features, notes
