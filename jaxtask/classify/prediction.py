"""Labels for new examples, from a model's own classes or from a few examples of each."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING
from jaxtask.classify.checks import UNTESTED, Predicted, check
from jaxtask.classify.classifier import Classifier
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.inputs import at_depth, with_text
from jaxtask.data.loading import NewRows, load_new
from jaxtask.features import Encoder
from jaxtask.features.extraction import stream
from jaxtask.features.precomputed import Precomputed, is_precomputed, open_features
from jaxtask.settings.pilots import PredictSettings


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


def label(encoder: Encoder, classifier: Classifier, given: Any, settings: PredictSettings) -> Prediction:
    """Labels the given examples, skipping unreadable ones. With precomputed features, give features."""
    if settings.accuracy and classifier.trust is None:
        raise InputError(f"--accuracy cannot be promised: {UNTESTED}.")
    if isinstance(encoder, Precomputed):
        encoder = _new_features(encoder, given)
        rows = Dataset("the new data", (), np.empty((len(encoder.values), 0), np.int8), ())
        new = NewRows(rows, [*map(str, rows.rows())])
    else:
        new = load_new(given, GUESSING, classifier.text)
    dataset, shape = (
        at_depth(new.dataset, new.bits or classifier.bits),
        (len(new.names), len(classifier.classes)),
    )
    predicted = Predicted(np.full(shape, None), np.full(shape, np.nan), np.full((shape[0], 2), np.nan))
    (wanted, errors), beyond = with_text(dataset, dataset.rows()), np.zeros(shape[0], bool)
    for places, features in stream(encoder, dataset, wanted, errors):
        own = wanted[places]
        beyond[own] = np.any([head.scaling.beyond(features) for head in classifier.heads.values()], axis=0)
        predicted.distances[own] = classifier.trust.distances(features) if classifier.trust else np.nan
        for task, (names, logits) in enumerate(
            zip(classifier.classes.values(), classifier.logits(features), strict=True)
        ):
            chances = softmax(np.asarray(logits, float), axis=1)
            predicted.labels[own, task] = np.array(names, object)[chances.argmax(1)]
            predicted.confidence[own, task] = chances.max(1)
    checks, summary, verdicts = check(classifier, new, predicted, settings)
    notes = [*dataset.notes, *classifier.notes, *encoder.input_notes(dataset, wanted), *verdicts]
    if errors:
        notes.append(
            Note(f"{len(errors):,} of {shape[0]:,} rows cannot be read: see the 'error' column.", "warning")
        )
    if beyond.any():
        text = (
            f"Do not trust the labels of {listing(np.array(new.names)[beyond], 5)}: their features are far "
            "beyond the range of the training rows."
        )
        notes.append(Note(text, "warning"))
    checks = {"error": [errors.get(row) for row in range(shape[0])], **checks}
    return Prediction(
        _table(new, [*classifier.classes], predicted, checks), as_notes(notes), summary, dataset.images
    )


def _table(new: NewRows, tasks: list[str], predicted: Predicted, checks: dict[str, Any]) -> pd.DataFrame:
    """The inputs, the predictions, the checks, and the inputs' other columns. No two columns share a name."""
    texts = new.dataset.texts
    columns: dict[str, Any] = {"text": list(texts)} if texts else {"file": new.names}
    for task, labels, confidence in zip(tasks, predicted.labels.T, predicted.confidence.T, strict=True):
        name = _unused(task, [*columns, *checks], "label") if len(tasks) > 1 else "label"
        columns[name] = labels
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
    (given,) = given if isinstance(given, list) and len(given) == 1 else (given,)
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
    return Precomputed.of(given, "the new features")
