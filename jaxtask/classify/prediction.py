"""Labels for new rows, with their checks and, if they came with labels, their score."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING
from jaxtask.classify.checks import Checks, Predicted
from jaxtask.classify.classifier import Classifier
from jaxtask.classify.monitor import FEWEST_ROWS
from jaxtask.classify.scoring import accuracy_of, find_class, given_labels, indices_of, on_rare_classes, score
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.dataset import RANDOM, without_labels
from jaxtask.data.inputs import at_depth, input_columns, with_text
from jaxtask.data.loading import NewRows, load_new
from jaxtask.features import Encoder
from jaxtask.features.extraction import stream
from jaxtask.features.precomputed import Precomputed, is_precomputed, open_features
from jaxtask.settings.pilots import PredictSettings, recalls_of

SAMPLE = "sample"
"""The stem of the file in which a report saves a prediction's ``sample``."""
_UNTESTED = (
    "this run keeps no held-out rows. Train from a pretrained model, or give labelled rows as --support"
)
_SAME = 0.02  # of the usual distance: the points that a run keeps are rounded
_MOST_PROBABILITIES = 2**22  # of a task, which are plenty for its class shares
_SAMPLE_ROWS = 200


@reported
class Prediction(NamedTuple):
    """The result of ``predict``: a label for each image or text.

    Attributes:
        rows: One row per input, in the order given: its ``file`` or ``text``, its ``label``, and the
            ``confidence`` from 0 to 1 that this is right. Several tasks have ``TASK`` and ``TASK_confidence``
            instead. A row that cannot be read, or has no text, has an ``error``. ``novelty`` is the distance
            from the labelled rows, where 1 is typical, and ``unknown`` marks unusually distant rows. Given an
            accuracy, ``accepted`` marks rows whose labels together need no check, and ``TASK_accepted``
            those of each of several tasks. Given a recall, ``flagged`` marks the rows to review. Any column
            of tags, any probabilities ``p_CLASS``, and an input table's other columns follow.
        notes: What was left out or assumed, and the summary in words.
        summary: One row per ``task``: the ``expected_accuracy`` on these ``rows``, and whether they have
            ``shifted`` from the training rows. For rows that came ``labelled``: the ``accuracy``, its 95%
            interval ``low`` to ``high``, and any ``accepted_accuracy``.
        images: The images, if those were the inputs.
        classes: For each ``label`` of each ``task``: its ``share`` of the rows, whether it is ``rare``, and
            its ``precision`` and ``recall``. They are of these rows if they came labelled, or else held out.
        sample: After a shift, a sheet of random rows. Once it is labelled, it is a calibration sample.
    """

    rows: pd.DataFrame
    notes: tuple[Note, ...]
    summary: pd.DataFrame
    images: ImageSource | None
    classes: pd.DataFrame | None = None
    sample: pd.DataFrame | None = None


def label(encoder: Encoder, classifier: Classifier, given: Any, settings: PredictSettings) -> Prediction:
    """Labels the given examples, skipping unreadable ones. With precomputed features, give features."""
    if (settings.accuracy or settings.recall) and classifier.trust is None:
        raise InputError(
            f"--{'accuracy' if settings.accuracy else 'recall'} cannot be promised: {_UNTESTED}."
        )
    for name in recalls_of(settings.recall):  # A mistyped class is refused before any work.
        find_class(name, classifier.classes)
    if isinstance(encoder, Precomputed):
        encoder = _new_features(encoder, given)
        rows = without_labels("the new data", len(encoder.values), ())
        new = NewRows(rows, [*map(str, rows.rows())])
    else:
        new = load_new(given, GUESSING, classifier.text)
    dataset, classes = at_depth(new.dataset, new.bits or classifier.bits), classifier.classes
    wanted, errors = with_text(dataset, dataset.rows())
    predicted, beyond = _predict(encoder, classifier, dataset, wanted, errors, settings)
    read = predicted.classes[:, 0] >= 0
    labels = [np.array([*own, None])[predicted.classes[:, t]] for t, own in enumerate(classes.values())]

    truths = given_labels(new, classes, classifier.tags, classifier.blank)
    scores = [score(*truths[t], labels[t], own) for t, own in enumerate(classes.values())]
    right = np.stack([own for own, _ in scores], 1)
    of_classes, on_rare = classifier.held_out_classes
    if np.isfinite(right).any():
        codes = np.stack([*map(indices_of, (truth for truth, _ in truths), classes.values())], 1)
        on_rare = on_rare_classes(of_classes := classifier.scores(codes, predicted.classes), "new")
    notes = [*on_rare, *dataset.notes, *classifier.notes, *encoder.input_notes(dataset, wanted)]
    notes += [note for _, said in scores for note in said] + _doubts(new, right, predicted.distances, beyond)
    if errors:
        text = f"{len(errors):,} of {len(read):,} rows cannot be read: see the 'error' column."
        notes.append(Note(text, "warning"))

    columns = {"error": [*map(errors.get, range(len(read)))], "novelty": predicted.distances.mean(1)}
    summary = {"task": [*classes], "rows": read.sum(), "expected_accuracy": np.nan, "shifted": None}
    accuracies = [*map(accuracy_of, right.T)]
    summary |= {name: [own[name] for own in accuracies] for name in accuracies[0]}
    if classifier.trust:
        checks = Checks(classifier, predicted, right, settings)
        columns, summary, notes = columns | checks.columns, summary | checks.summary, notes + checks.notes
    else:
        columns["unknown"] = pd.array([None] * len(read), "boolean")
        notes.append(f"No row is checked for being unknown: {_UNTESTED}.")
    table = _table(new, classifier, labels, predicted, columns, settings.probabilities)
    sample = _sample(dataset, read, classifier) if summary["shifted"] and read.sum() >= FEWEST_ROWS else None
    of_classes = None if of_classes is None else of_classes.copy()
    return Prediction(table, as_notes(notes), pd.DataFrame(summary), dataset.images, of_classes, sample)


def _predict(
    encoder: Encoder,
    classifier: Classifier,
    dataset: Dataset,
    wanted: np.ndarray,
    errors: dict[int, str],
    settings: PredictSettings,
) -> tuple[Predicted, np.ndarray]:
    """The predictions of the ``wanted`` rows, and a mask of the rows whose features are out of range."""
    rows, sizes = len(dataset.labels), [*map(len, classifier.classes.values())]
    step = 1 if settings.probabilities or settings.recall else rows * max(sizes) // _MOST_PROBABILITIES + 1
    shape, kept = (rows, len(sizes)), [np.full((-(-rows // step), size), np.nan) for size in sizes]
    predicted = Predicted(np.full(shape, -1), np.full(shape, np.nan), np.full((rows, 2), np.nan), kept)
    beyond = np.zeros(rows, bool)
    for places, features in stream(encoder, dataset, wanted, errors):
        own = wanted[places]
        beyond[own] = np.any([head.scaling.beyond(features) for head in classifier.heads.values()], axis=0)
        predicted.distances[own] = classifier.trust.distances(features) if classifier.trust else np.nan
        for task, logits in enumerate(classifier.logits(features)):
            chances = softmax(np.asarray(logits, float), axis=1)
            predicted.classes[own, task], predicted.confidence[own, task] = chances.argmax(1), chances.max(1)
            kept[task][own[own % step == 0] // step] = chances[own % step == 0]
    return predicted, beyond


def _table(
    new: NewRows,
    classifier: Classifier,
    labels: list[np.ndarray],
    predicted: Predicted,
    checks: dict[str, Any],
    with_probabilities: bool,
) -> pd.DataFrame:
    """The inputs, the predictions, the checks, and the inputs' other columns. No two columns share a name."""
    texts, tasks = new.dataset.texts, list(classifier.classes)
    columns: dict[str, Any] = {"text": list(texts)} if texts else {"file": new.names}
    for task, own, confidence in zip(tasks, labels, predicted.confidence.T, strict=True):
        name = _unused(task, [*columns, *checks], "label") if len(tasks) > 1 else "label"
        numbers = classifier.numbers.get(task)
        columns[name] = [numbers.get(each, each) for each in own] if numbers else own
        columns[_unused(f"{name}_confidence", tasks, "own") if len(tasks) > 1 else "confidence"] = confidence
    columns |= checks
    for column, of_tag in classifier.tags.items():
        answers = zip(*(labels[tasks.index(task)] for task in of_tag.values()), strict=True)
        cells = [row[0] and "|".join(np.array([*of_tag])[np.array(row) == "yes"]) for row in answers]
        columns[_unused(column, columns, "tags")] = cells
    for task, chances in zip(tasks, predicted.probabilities, strict=True) if with_probabilities else ():
        for name, own in zip(classifier.classes[task], chances.T, strict=True):
            name = classifier.numbers.get(task, {}).get(name, name)
            columns[_unused(f"{task}_p_{name}" if len(tasks) > 1 else f"p_{name}", columns, "own")] = own
    if texts and texts.files:
        columns[_unused("file", columns, "given")] = list(texts.files)
    for name, values in () if new.table is None else new.table.items():
        columns[_unused(name, [*columns, "accepted", "flagged"], "given")] = values
    return pd.DataFrame(columns, copy=False)


def _sample(dataset: Dataset, read: np.ndarray, classifier: Classifier) -> pd.DataFrame:
    """A sheet of random rows, with empty columns that are named as those of the training data were."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(read))[:_SAMPLE_ROWS]
    inputs = input_columns(dataset, rows)
    if dataset.texts:
        columns = classifier.text or ()
        inputs = {columns[0] if len(columns) == 1 else "text": inputs["text"]}
    tagged = [task for own in classifier.tags.values() for task in own.values()]
    blanks = dict.fromkeys([*(task for task in classifier.classes if task not in tagged), *classifier.tags])
    return pd.DataFrame({"row": rows, **inputs, **blanks, "reason": RANDOM})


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


def _doubts(new: NewRows, right: np.ndarray, distances: np.ndarray, beyond: np.ndarray) -> list[Note]:
    """Why the accuracy on the rows' own labels may mislead, and which predictions may."""
    texts, scored = [], np.isfinite(right).any(1)
    if seen := int(((distances[:, 0] < _SAME) & scored).sum()):
        texts.append(f"The model learned from {seen:,} of the scored rows, so the accuracy is optimistic.")
    if scored.any() and new.table is not None and {"confidence", "novelty"} <= {*new.table}:
        texts.append(
            "This table is a prediction itself. Unless someone has checked its labels, the accuracy "
            "measured against them means nothing."
        )
    if beyond.any():
        texts.append(
            f"Do not trust the labels of {listing(np.array(new.names)[beyond], 5)}: their features are far "
            "beyond the range of the training rows."
        )
    return [Note(text, "warning") for text in texts]
