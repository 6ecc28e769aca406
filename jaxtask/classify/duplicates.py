"""Exact and near duplicates ("copies"). A head would memorise them, so they are held out together."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest, digest_bytes
from jaxtask._core.errors import listing
from jaxtask._core.framing import Framing
from jaxtask._core.notes import Note
from jaxtask._core.sampling import FOLDS, is_testable, joined
from jaxtask.classify.neighbours import as_points, means_of, near_copies
from jaxtask.data import Dataset
from jaxtask.data.decoding import depth_key
from jaxtask.data.episodes import class_sizes
from jaxtask.data.inputs import read_images
from jaxtask.features import Encoder
from jaxtask.features.extraction import stream
from jaxtask.features.precomputed import is_precomputed, open_features

# The gap and the chance of each search. Two views that agree are surer than either, and messages that only
# say the same are nearer than a photograph's copies.
_FEATURES, _OF_TEXTS = (0.65, 1e-4), (0.4, 1e-4)
_THUMBNAILS, _THUMBNAILS_TOO, _BOTH = (0.65, 0.01), (0.5, 0.01), (0.7, 0.002)
_LENIENT, _FEW = 0.3, 1000
_WARY = 0.86  # on the gap otherwise: among few simple pictures, such as digits, some pairs stand apart
_ROUNDS = 4
_MANY = 0.02  # of the rows, above which a note is a warning
_SIDE, _POOLED = 8, 4

NOT_HELD_TOGETHER = Note(
    "All the rows of a class are duplicates of one another, so the accuracy holds only for more duplicates. "
    "Add different examples or, if new data will repeat them too, give --keep-copies.",
    "warning",
)


class SharedDuplicates(Note):
    """A note that the splits share duplicates. Its ``finding`` leaves out the effect on any one model."""

    finding: Note


class Thumbnails(Encoder):
    """Encodes images as thumbnails, which compression, resizing, exposure or a slight crop hardly change."""

    identity = "thumbnails 1"

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        from scipy.ndimage import gaussian_filter

        pixels = read_images(dataset, rows, Framing(_SIDE * _POOLED), errors).pixels / np.float32(255)
        pixels = gaussian_filter(pixels, _POOLED / 3, axes=(1, 2))
        pixels = pixels.reshape(len(rows), _SIDE, _POOLED, _SIDE, _POOLED, 3).mean((2, 4))
        level = pixels.mean((1, 2, 3))[:, None]
        colourful = (3 * pixels - 2 * pixels.mean(3, keepdims=True)).reshape(len(rows), -1) - level
        return np.hstack([colourful / (np.linalg.norm(colourful, axis=1, keepdims=True) + 0.1), level / 2])


def find_duplicates(
    dataset: Dataset, rows: np.ndarray, model: object = None, features: np.ndarray | None = None
) -> Dataset:
    """The data with ``copies`` set: the duplicates among these rows, by their inputs and any ``features``.

    With a file of features, the images are opened only if they are few; otherwise the features are compared.
    The result is cached, so that the runs of a sweep share one search, and do not each read every image.
    """
    search, images = partial(_search, dataset, rows, model, features), dataset.images
    if images is None or features is not None or is_precomputed(model) or 2 * len(rows) < len(images):
        return replace(dataset, copies=joined(search()))
    key = images.fingerprint(), depth_key(images), digest(rows, dataset.labels), dataset.class_task
    return replace(dataset, copies=joined(cached(entry("duplicates", key), search)[0]))


def _search(dataset: Dataset, rows: np.ndarray, model: object, features: np.ndarray | None) -> np.ndarray:
    thumbnails = None
    if dataset.images is not None and (len(rows) <= defaults.MAX_ROWS or not is_precomputed(model)):
        seen, found = _readable(Thumbnails(), dataset, rows)
        if len(seen) == len(rows) or (features is None and (len(seen) or not is_precomputed(model))):
            rows, thumbnails = seen, found
    if features is None and thumbnails is None and is_precomputed(model) and not dataset.texts:
        rows, features = _readable(open_features(model), dataset, rows)
    copies = np.full(len(dataset.labels), -1)
    labels = dataset.labels[rows, _finest_task(dataset)] if dataset.tasks else 0 * rows
    inputs, texts = (labels, features, thumbnails), dataset.texts and dataset.texts.take(rows)
    key = [each is not None and digest(each) for each in inputs], texts and tuple(texts)
    copies[rows] = cached(entry("duplicates", key), partial(find_copies, *inputs, texts))[0]
    return copies


def find_copies(
    labels: np.ndarray,
    features: np.ndarray | None,
    thumbnails: np.ndarray | None = None,
    texts: Sequence[str] | None = None,
) -> np.ndarray:
    """A number for each row, shared by its exact and near duplicates.

    Each set found is replaced by its mean and the search repeats, since many duplicates blur the gap.
    """
    given = [each.reshape(len(labels), -1) for each in (thumbnails, features) if each is not None]
    copies, views = equal_rows(len(labels), given, texts), [*map(as_points, given)]
    searches = [_THUMBNAILS if features is None else _OF_TEXTS if texts else _FEATURES][: len(views)]
    if len(views) == 2:
        views[1], searches = np.hstack(views) * np.float32(0.5**0.5), [_THUMBNAILS_TOO, _BOTH]
    for _ in range(_ROUNDS):
        before = copies.max(initial=0)
        for points, (gap, chance) in zip(views, searches, strict=True):
            firsts = np.unique(copies, return_index=True)[1]
            search = partial(near_copies, means_of(points, copies), labels[firsts])
            # Few photographs span few dimensions. There a narrower gap counts, if most rows have one.
            few = thumbnails is not None and len(firsts) <= _FEW
            if not (few and np.mean(np.bincount(found := search(gap, _LENIENT))[found] > 1) > 0.5):
                found = search(gap * _WARY if few and features is not None else gap, chance)
            copies = found[copies]
        if copies.max(initial=0) >= 0.98 * before:
            break
    return copies


def equal_rows(count: int, arrays: Sequence[np.ndarray], texts: Sequence[str] | None) -> np.ndarray:
    """A number for each row, shared by those that are equal in any of the arrays, or in their texts' keys."""
    keys = [pd.factorize(np.array([digest_bytes(row.tobytes()) for row in each]))[0] for each in arrays]
    found = joined(*keys, _text_keys(texts) if texts else None)
    return np.arange(count) if found is None else found


def can_hold_together(dataset: Dataset, rows: np.ndarray, tasks: Sequence[str] = ()) -> bool:
    """Whether holding the data's ``copies`` out together leaves the tasks something to test."""
    if dataset.copies is None:
        return True
    labels = dataset.labels[rows][:, [*map(dataset.task_index, tasks)] or [_finest_task(dataset)]]
    groups, before = dataset.groups_of(rows), replace(dataset, copies=None).groups_of(rows)
    lost = [is_testable(own, before) and not is_testable(own, groups) for own in labels.T]
    return not (any(lost) if len(np.unique(dataset.copies[rows])) < FOLDS else all(lost))


def before_splitting(dataset: Dataset, split: Callable[[Dataset], Dataset], model: object) -> Dataset:
    """The data with its duplicates marked, if ``split`` would draw held-out rows from its training rows.

    No network's features play a part, so that every model and command draws the same rows.
    """
    rows = dataset.rows()
    if len(split(dataset).splits.get("train", rows)) == len(dataset.splits.get("train", rows)):
        return dataset
    searched = find_duplicates(dataset, rows, model)
    if can_hold_together(searched, rows):
        return searched
    return replace(dataset, copies=None, notes=(*dataset.notes, NOT_HELD_TOGETHER))


def for_episodes(dataset: Dataset, rows: np.ndarray, model: object, shot: int) -> tuple[Dataset, list[Note]]:
    """The data with these rows' duplicates marked, except in classes that would have no query; and notes.

    No network's features play a part, so that every run gets the same episodes.
    """
    dataset = find_duplicates(dataset, rows, model)
    if dataset.copies is None:
        return dataset, []
    notes, classes = [], np.unique(dataset.classes[rows])
    alike = classes[class_sizes(dataset, rows)[classes] <= shot]
    unshared = dataset.copies.max() + 1 + dataset.rows()
    copies = np.where(np.isin(dataset.classes, alike), unshared, dataset.copies)
    if count := count_copies(copies[rows]):
        text = (
            f"Of the {len(rows):,} rows that episodes are drawn from, {count:,} "
            f"{'is a duplicate' if count == 1 else 'are duplicates'} of another row, exactly or nearly. "
            "Duplicates are held together, so that no query repeats a support example. If new data will "
            "repeat these rows too, train with --keep-copies."
        )
        notes.append(Note(text, "warning" if count > _MANY * len(rows) else "info"))
    if len(alike):
        text = (
            f"The rows of {listing(dataset.class_names[label] for label in alike)} are mostly duplicates of "
            "one another, so their queries repeat the support and the accuracy is too high for new data. "
            "Add different examples."
        )
        notes.append(Note(text, "warning"))
    return replace(dataset, copies=copies), notes


def count_copies(copies: np.ndarray | None) -> int:
    """How many rows repeat another."""
    return 0 if copies is None else len(copies) - len(np.unique(copies))


def copy_notes(copies: np.ndarray | None, effect: str = "") -> list[Note]:
    """A note on how many of some rows are duplicates, including any sentence on the ``effect``."""
    if copies is None or not (count := count_copies(copies)):
        return []
    text = (
        f"Of {len(copies):,} rows, {count:,} {'is a duplicate' if count == 1 else 'are duplicates'} of "
        f"another row, exactly or nearly. Duplicates are held out together.{effect} If new data will "
        "repeat these rows too, give --keep-copies."
    )
    return [Note(text, "warning" if count > _MANY * len(copies) else "info")]


def repeats_training(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Marks the rows that have a known duplicate among the "train" rows."""
    if dataset.copies is None or "train" not in dataset.splits:
        return np.zeros(len(rows), bool)
    return np.isin(dataset.copies[rows], dataset.copies[dataset.splits["train"]])


def shared_notes(shared: np.ndarray, split: str, effect: str = "") -> list[Note]:
    """A note on the rows of a split that duplicate training rows, as marked by ``repeats_training``."""
    text = (
        f"The splits share duplicates: {shared.sum():,} of {len(shared):,} {split!r} rows repeat a 'train' "
        f"row, exactly or nearly, which inflates any accuracy on {split!r}."
    )
    if not shared.any():
        return []
    note = SharedDuplicates(text + effect, "warning" if shared.mean() > _MANY else "info")
    note.finding = Note(text, note.kind)
    return [note]


def _text_keys(texts: Sequence[str]) -> np.ndarray:
    """A number for each text, shared by those that differ only in case, spaces or punctuation, or -1."""
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    dropped = {ord(c): None for c in set().union(*folded) if unicodedata.category(c)[0] in "PZC"}
    return pd.factorize(np.array([t.translate(dropped) or t.strip() or None for t in folded], object))[0]


def _finest_task(dataset: Dataset) -> int:
    """The class task's column, or else the one with most labels, whichever task was asked for."""
    if dataset.class_task:
        return dataset.task_index(dataset.class_task)
    return int(np.argmax([len(names) for names in dataset.label_names]))


def _readable(encoder: Encoder, dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows that can be encoded, and their features."""
    if not (pieces := list(stream(encoder, dataset, rows, {}))):
        return rows[:0], None
    places, features = map(np.concatenate, zip(*pieces, strict=True))
    return rows[places], features
