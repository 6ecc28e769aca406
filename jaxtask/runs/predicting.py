"""Labels for new examples, from a model's own classes or from a few examples of each."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING
from jaxtask.data import ImageSource
from jaxtask.data.inputs import at_depth, with_text
from jaxtask.data.unlabelled import Listed, Unlabelled, list_inputs
from jaxtask.features import Encoder
from jaxtask.features.extraction import stream, text_notes
from jaxtask.features.precomputed import Precomputed, is_precomputed, read_features
from jaxtask.runs.classifiers import Classifier
from jaxtask.runs.judging import Checks, judge


@reported
class Prediction(NamedTuple):
    """The result of ``predict``: a label for each image or text.

    Attributes:
        rows: One row per input, in the order given: its ``file`` or ``text``, its ``label``, and the
            ``confidence`` from 0 to 1 that this is right. Several tasks have ``TASK`` and ``TASK_confidence``
            instead. A row that cannot be read, or has no text, has an ``error``. ``novelty`` is the distance
            from the labelled rows, where 1 is typical, and ``unknown`` marks unusually distant rows. Given an
            accuracy, ``accepted`` marks rows that need no check. An input table's other columns follow.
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


def label(encoder: Encoder, classifier: Classifier, given: Unlabelled, checks: Checks) -> Prediction:
    """Labels the given examples, skipping unreadable ones. With precomputed features, give features."""
    checks.require(trust := classifier.trust)
    if isinstance(encoder, Precomputed):
        encoder = more_features(encoder, given)
        listed = Listed([str(row) for row in range(len(encoder.values))], None, [], None)
    else:
        listed = list_inputs(given, GUESSING, classifier.text)
    dataset, count = listed.as_dataset(), len(listed.names)
    dataset = dataset if listed.bits else at_depth(dataset, classifier.bits)
    wanted, errors = with_text(dataset, dataset.rows())
    wild, distances = np.zeros(count, bool), np.full((count, 2), np.nan)
    answers = {task: (np.full(count, None), np.full(count, np.nan)) for task in classifier.classes}
    for places, features in stream(encoder, dataset, wanted, errors):
        rows = wanted[places]
        wild[rows] = np.any([scaling.beyond(features) for scaling in classifier.scalings], axis=0)
        distances[rows] = trust.distances(features) if trust else np.nan
        for (task, names), logits in zip(
            classifier.classes.items(), classifier.logits(features), strict=True
        ):
            chances, (labels, confidence) = softmax(np.asarray(logits, float), axis=1), answers[task]
            labels[rows], confidence[rows] = np.array(names, object)[chances.argmax(1)], chances.max(1)
    marks, summary, verdicts = judge(classifier, listed, answers, distances, checks)

    columns: dict[str, Any] = {"text": list(listed.texts)} if listed.texts else {"file": listed.names}
    for task, (labels, confidence) in answers.items():
        name = _unused(task, [*columns, "error", *marks], "label") if len(answers) > 1 else "label"
        columns[name] = labels
        columns[_unused(f"{name}_confidence", answers, "own") if len(answers) > 1 else "confidence"] = (
            confidence
        )
    columns["error"] = [errors.get(row) for row in range(count)]
    columns |= marks
    if listed.texts and listed.texts.files:
        columns[_unused("file", columns, "given")] = list(listed.texts.files)
    for name, values in () if listed.table is None else listed.table.items():
        columns[_unused(name, [*columns, "accepted"], "given")] = values
    notes = [*listed.notes, *classifier.notes, *text_notes(encoder, dataset, wanted), *verdicts]
    if errors:
        notes.append(
            Note(f"{len(errors):,} of {count:,} rows cannot be read: see the 'error' column.", "warning")
        )
    if wild.any():
        names = listing(np.array(listed.names)[wild], 5)
        notes.append(
            Note(
                f"Do not trust the labels of {names}: their features are far beyond the range of the "
                "training rows.",
                "warning",
            )
        )
    return Prediction(pd.DataFrame(columns), as_notes(notes), summary, dataset.images)


def _unused(name: Any, taken: Any, suffix: str) -> Any:
    return _unused(f"{name}_{suffix}", taken, suffix) if name in taken else name


def more_features(known: Precomputed, given: Any) -> Precomputed:
    """Reads new features from an array or a file, and checks that they are as wide as the ``known``."""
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
            f"A head on {known.name} needs features of shape [rows, {known.values.shape[1]}]. {remedy}"
        )
    return Precomputed(np.asarray(given), "the new features")
