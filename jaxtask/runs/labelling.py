"""Labels for new images, from a model's own classes or from a few examples of each."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.wording import listing
from jaxtask.data import Dataset, Images, ImageSource
from jaxtask.data._images.decoding import decode
from jaxtask.data._images.sources import require_images
from jaxtask.data._readers.unlabelled import Unlabelled, list_images
from jaxtask.methods.frozen import Scorer, by_class, calibrated, prototype_logits, unit_rows
from jaxtask.models import Framing
from jaxtask.runs.data import example_rows
from jaxtask.runs.feature_files import is_feature_file, read_features

_AT_ONCE = 1024

Head = Callable[[np.ndarray], np.ndarray]


class Prediction(NamedTuple):
    """What is in each image.

    Attributes:
        rows: A row an image, in the order given: its ``file``, its ``label``, and the ``confidence`` from 0
            to 1 that this is right. One that cannot be read has neither, and an ``error``.
        notes: What was left out or assumed.
    """

    rows: pd.DataFrame
    notes: tuple[Note, ...]


class Reader(NamedTuple):
    """How a model frames images, and what it makes of them. ``kept`` gives the same through the cache."""

    framing: Framing
    embed: Callable[[Images, np.ndarray], np.ndarray]
    kept: Callable[[Dataset], np.ndarray] | None = None

    def pieces(self, source: ImageSource, errors: dict[int, str]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Readable rows and their features, a few at a time."""
        for rows, images in self.decoded(source, errors):
            yield rows, self.embed(images, np.arange(len(rows)))

    def features(self, dataset: Dataset) -> np.ndarray:
        """Of images that are all readable, and likely to be given again."""
        if self.kept:
            return self.kept(dataset)
        return np.concatenate([features for _, features in self.pieces(require_images(dataset), {})])

    def decoded(self, source: ImageSource, errors: dict[int, str]) -> Iterator[tuple[list[int], Images]]:
        """Readable rows and their images, a few at a time. Why the others failed goes into ``errors``."""

        def attempt(row: int) -> np.ndarray | None:
            try:
                return decode(source, row, self.framing).pixels
            except InputError as error:
                errors[row] = str(error)
                return None

        with ThreadPoolExecutor() as pool:
            for start in range(0, len(source), _AT_ONCE):
                rows = range(start, min(start + _AT_ONCE, len(source)))
                read = {row: x for row, x in zip(rows, pool.map(attempt, rows), strict=True) if x is not None}
                if read:
                    yield list(read), Images(np.stack(list(read.values())), None, np.ones(len(read), bool))


class Classes(NamedTuple):
    """Their names, a function from features to their logits, and what to know of its confidence."""

    names: Sequence[str]
    head: Head
    notes: Sequence[str] = ()


def label_images(reader: Reader, classes: Classes, images: Unlabelled) -> Prediction:
    """An unreadable image stops no other."""
    listed, errors = list_images(images), dict[int, str]()
    rows = _table(listed.names, classes, reader.pieces(listed.source, errors), errors)
    notes = [*listed.notes, *classes.notes]
    if errors:
        notes.append(
            Note(f"{len(errors):,} of {len(rows):,} files cannot be read: see their error.", "warning")
        )
    return Prediction(rows, as_notes(notes))


def label_features(width: int, classes: Classes, given: Unlabelled) -> Prediction:
    """The same for features ``[rows, width]``, or their file. A row is called by its number."""
    (given,) = given if isinstance(given, list) and len(given) == 1 else (given,)
    if isinstance(given, str | os.PathLike) and is_feature_file(given):
        given = read_features(Path(given).expanduser())[0]
    if not isinstance(given, np.ndarray) or given.shape[1:] != (width,) or given.dtype.kind not in "biuf":
        raise InputError(
            f"This run was trained on a file of features, so it labels features of shape [rows, {width}] "
            "from the same model. Give them as one .npy file."
        )
    features = given.astype(np.float32)
    finite = np.isfinite(features).all(1)
    errors = dict.fromkeys(np.flatnonzero(~finite).tolist(), "Its features are not finite.")
    pieces = [(np.flatnonzero(finite).tolist(), features[finite])] * bool(finite.any())
    rows = _table([str(row) for row in range(len(features))], classes, iter(pieces), errors)
    return Prediction(rows, as_notes(classes.notes))


def _table(
    files: list[str], classes: Classes, pieces: Iterator[tuple[list[int], np.ndarray]], errors: dict[int, str]
) -> pd.DataFrame:
    labels, confidence = np.full(len(files), None), np.full(len(files), np.nan)
    for rows, features in pieces:
        chances = softmax(np.asarray(classes.head(features), float), axis=1)
        labels[rows], confidence[rows] = np.array(classes.names, object)[chances.argmax(1)], chances.max(1)
    causes = [errors.get(row) for row in range(len(files))]
    return pd.DataFrame({"file": files, "label": labels, "confidence": confidence, "error": causes})


def from_support(reader: Reader, support: Dataset, score: Scorer | None) -> Classes:
    """The support's classes, by a method's ``score`` or else by prototypes of unit features."""
    require_images(support)
    rows, errors = example_rows(support), dict[int, str]()
    notes: list[str] = list(support.notes)
    if len(rows) < len(support.labels):
        notes.append(f"The support is the 'train' rows of {support.name}.")
    support = support.subset(rows[support.classes[rows] >= 0])
    rows = np.array([row for read, _ in reader.decoded(require_images(support), errors) for row in read], int)
    labels = support.classes[rows]
    known = np.unique(labels)
    if errors:
        notes.append(Note(f"Left out {len(errors):,} support images. {errors[min(errors)]}", "warning"))
    if lost := [support.class_names[label] for label in np.setdiff1d(support.classes, known)]:
        raise InputError(f"No support image of {listing(lost)} can be read. {errors[min(errors)]}")
    if len(known) < 2:
        raise InputError(f"The support {support.name} has one class. Give a folder for each of two or more.")
    features = reader.features(support.subset(rows))
    prepare = np.asarray if score else lambda x: unit_rows(x.reshape(len(x), -1))
    examples = [prepare(features[labels == label]) for label in known]
    scale, held_out = calibrated(
        score or prototype_logits, examples, by_class(support.groups_of(rows), labels)
    )
    logits = partial(score or prototype_logits, examples)
    return Classes(
        [support.class_names[label] for label in known],
        lambda query: scale * logits(prepare(query)),
        [*notes, calibration_note(held_out.accuracy)],
    )


def calibration_note(accuracy: float) -> Note:
    """What confidences rest on, given the accuracy on examples that were left out in turn."""
    if np.isnan(accuracy):
        return Note("With one image a class, confidence cannot be calibrated: it only ranks.", "warning")
    return Note(
        f"Confidence is calibrated on examples left out in turn, of which {accuracy:.0%} were right. "
        "It assumes that each image is like them, and of one of their classes."
    )
