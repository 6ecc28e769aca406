"""The data as a run sees it: its labels, splits and images, and their digests."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.sampling import members_of
from jaxtask.classify.duplicates import before_splitting, copy_notes
from jaxtask.classify.pilot import example_rows, labels_of
from jaxtask.data import Dataset, Images, ensure_class_splits, ensure_row_splits, load_images
from jaxtask.data.dataset import MISSING, NO_YES, nonempty
from jaxtask.data.inputs import input_keys, with_present_images, without_text
from jaxtask.data.splits import with_groups_apart, with_split
from jaxtask.features import Encoder
from jaxtask.features.extraction import Encoded, readable
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.precomputed import Precomputed, is_precomputed
from jaxtask.features.text import SentenceEncoder
from jaxtask.models import Framing
from jaxtask.settings.training import TrainSettings
from jaxtask.training import AUGMENTATIONS

Copies = tuple[tuple[int, ...], ...]
"""Sets of duplicate rows. A run keeps them, so that it draws the same splits on any machine."""

_pixel_digests: dict[object, str] = {}


def with_attribute_tasks(dataset: Dataset) -> Dataset:
    """If the classes are the only task, each class attribute becomes a yes/no task of the class's rows."""
    if dataset.attributes is None or dataset.tasks != (dataset.class_task,):
        return dataset
    names, values, _ = dataset.attributes.one_hot()
    answers = np.where(np.isnan(values), MISSING, values >= 0.5)[dataset.classes]
    answers[dataset.classes < 0] = MISSING
    note = "Each image gets its class's attributes: yes where the probability is 50% or more."
    return replace(
        dataset,
        tasks=(*dataset.tasks, *names),
        labels=np.hstack([dataset.labels, answers]).astype(dataset.labels.dtype),
        label_names=(*dataset.label_names, *[NO_YES] * len(names)),
        notes=(*dataset.notes, note),
    )


def stored_framing(settings: TrainSettings, base: Encoder | None) -> Framing:
    """The framing of the stored images, which the augmentation then crops."""
    if isinstance(base, NetworkEncoder):
        return base.framing
    return Framing(AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.size))


def stored_images(dataset: Dataset, settings: TrainSettings, base: Encoder | None) -> Any:
    """The ``Images`` at the stored framing; for text or a frozen run, ``Encoded`` rows instead."""
    if base and (settings.freeze or isinstance(base, SentenceEncoder)):
        rows = dataset.rows()
        usable = readable(base, dataset, rows) if settings.skip_unreadable else rows >= 0
        if not is_precomputed(settings.backbone):
            usable &= ~without_text(dataset, rows)
        return Encoded(base, dataset, usable)
    return load_images(dataset, size=stored_framing(settings, base), skip_unreadable=settings.skip_unreadable)


def usable_rows(rows: np.ndarray, labels: np.ndarray, images: Images) -> np.ndarray:
    """The rows that have a readable image and at least one of the ``labels [rows, tasks]``."""
    return rows[(labels[rows] >= 0).any(1) & images.readable[rows]]


def training_rows(dataset: Dataset, settings: TrainSettings) -> np.ndarray:
    """The rows that a run trains on. ``dataset`` must come from ``with_splits``."""
    if not settings.few_shot:
        return dataset.splits.get("train", dataset.rows())
    return dataset.class_rows("base") if dataset.class_splits else example_rows(dataset)


def task_labels(dataset: Dataset, settings: TrainSettings) -> np.ndarray:
    """``[rows, tasks]``: the labels that the run learns."""
    tasks = settings.tasks or (dataset.tasks if len(dataset.tasks) == 1 and not settings.few_shot else ())
    return labels_of(dataset, tasks) if tasks else dataset.classes[:, None]


def with_images(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """Drops rows whose images a partial download lacks, unless unreadable ones are skipped or unneeded."""
    keeps_all = settings.skip_unreadable or is_precomputed(settings.backbone)
    return dataset if keeps_all else with_present_images(dataset)


def copies_apart(dataset: Dataset, settings: TrainSettings) -> tuple[Copies, list[str]]:
    """The sets of duplicates that a new run's splits must keep together, and notes on them."""
    if settings.keep_copies or settings.few_shot:
        return (), []
    dataset = with_images(dataset, settings)
    found = before_splitting(dataset, partial(with_splits, settings=settings), settings.backbone)
    notes = [*found.notes[len(dataset.notes) :], *([] if settings.fits_head else copy_notes(found.copies))]
    return tuple(tuple(rows.tolist()) for rows in members_of(found.copies)), notes


def with_splits(
    dataset: Dataset, settings: TrainSettings, copies: Copies = (), learned: Sequence[int] = ()
) -> Dataset:
    """The data with something to train on and, unless a head is cross-validated, something to test on.

    Rows that the backbone has ``learned`` are neither cross-validated by default, nor tested on.
    """
    if dataset.texts and settings.few_shot and not settings.freeze:
        raise InputError(
            f"{dataset.name} holds text, on which a few-shot method needs a frozen encoder. Add --freeze."
        )
    dataset = with_images(dataset, settings)
    if copies:
        firsts = {row: rows[0] for rows in copies for row in rows}
        dataset = replace(dataset, copies=np.array([firsts.get(row, row) for row in dataset.rows()]))
    if settings.few_shot:
        every_class_is_new = settings.fits_head and not dataset.class_splits
        return dataset if every_class_is_new else ensure_class_splits(dataset, val=settings.draw_val)
    if set(settings.tasks) - set(dataset.tasks):
        dataset = with_attribute_tasks(dataset)
    labels, split = task_labels(dataset, settings), settings.split
    draws = not settings.fits_head or settings.draw_val or split == "train"
    if learned and not (draws or split):
        dataset, split = with_test_of_rest(dataset, np.isin(dataset.rows(), learned)), "test"
    if split == "all" or not (draws or split or dataset.splits):
        return replace(dataset, splits={"train": dataset.rows()})
    if split not in (None, "train"):
        return replace(dataset, splits={"train": with_split(dataset, split).rows(split)})
    dataset = with_test_rows(dataset, labels, draws)
    dataset = ensure_row_splits(dataset) if settings.draw_val else dataset
    return moved_to_training(dataset, learned)


def moved_to_training(dataset: Dataset, learned: Sequence[int]) -> Dataset:
    """The data with the rows that its model has ``learned`` in "train", unless that leaves no test."""
    train = dataset.splits["train"]
    if not len(moved := np.setdiff1d(learned, train)):
        return dataset
    splits = {name: np.setdiff1d(rows, moved) for name, rows in dataset.splits.items()}
    if "test" in splits and not len(splits["test"]):
        text = "The model was trained on all the test rows before, so their accuracy is too high. Add others."
        return replace(dataset, notes=(*dataset.notes, Note(text, "warning")))
    splits["train"] = np.union1d(train, moved)
    note = f"Moved {len(moved):,} held-out rows to 'train', since the model was trained on them before."
    return with_groups_apart(replace(dataset, splits=nonempty(splits), notes=(*dataset.notes, note)))


def with_test_of_rest(dataset: Dataset, learned: np.ndarray) -> Dataset:
    """The data with the rows that a model has ``learned`` as its "train" split, and the rest as "test"."""
    if (dataset.labels[~learned] < 0).all():
        raise InputError(
            f"The model was trained on all the labelled rows of {dataset.name}, so they cannot measure it. "
            "Label other rows. To use these anyway in train, estimate or rank, give --split all."
        )
    splits = {"train": np.flatnonzero(learned), "test": np.flatnonzero(~learned)}
    return replace(dataset, splits=splits, class_splits={})


def with_test_rows(dataset: Dataset, labels: np.ndarray, draw: bool = True) -> Dataset:
    """Drops any split that shares no label with the training rows. With ``draw``, adds a test split."""
    dataset = ensure_row_splits(dataset, val=False, test=draw)
    known = [(column, np.setdiff1d(column[dataset.splits["train"]], MISSING)) for column in labels.T]
    seen = {
        name: rows
        for name, rows in dataset.splits.items()
        if any(np.isin(column[rows], values).any() for column, values in known)
    }
    if len(seen) == len(dataset.splits) or "train" not in seen:
        return dataset
    unseen = " and ".join(repr(name) for name in dataset.splits if name not in seen)
    note = f"No label of the {unseen} rows occurs in training, so those rows are not used."
    dataset = replace(dataset, splits=seen, notes=(*dataset.notes, note))
    return ensure_row_splits(dataset, val=False, test=draw)


def label_digests(
    dataset: Dataset, settings: TrainSettings, stored: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Digests of the labels, and the splits and groups. New groups may leave ``stored`` test rows valid."""
    splits = dataset.class_splits if settings.few_shot else dataset.splits
    members = [np.asarray(splits.get(name, ()), "<i8") for name in ("train", "base", "val", "test", "novel")]
    still_apart = stored and {"test", "novel"} & splits.keys() and digest(*members) == stored["splits"]
    members += [] if dataset.groups is None or still_apart else [dataset.groups.astype("<i8")]
    return {"labels": digest(*task_labels(dataset, settings).astype("<i8").T), "splits": digest(*members)}


def input_digests(
    dataset: Dataset, settings: TrainSettings, base: Encoder | None, stored: Collection[str]
) -> dict[str, str]:
    """A digest of the decoded "images" or a frozen run's "files". A kind in ``stored`` takes priority."""
    kind, inputs = _inputs(dataset, settings, base, stored)
    if not isinstance(inputs, np.memmap):
        return {kind: digest(inputs)}
    state = Path(str(inputs.filename)).stat()
    if (key := (inputs.filename, state.st_mtime_ns)) not in _pixel_digests:  # A process reads the file once.
        _pixel_digests[key] = digest(inputs)
    return {kind: _pixel_digests[key]}


def class_digests(
    dataset: Dataset, settings: TrainSettings, base: Encoder | None, stored: Collection[str]
) -> dict[int, str]:
    """A digest of the inputs of each class that has rows."""
    inputs = _inputs(dataset, settings, base, stored)[1]
    members = pd.Series(dataset.classes).groupby(dataset.classes).indices
    return {int(label): digest(inputs[rows]) for label, rows in members.items() if label >= 0}


def _inputs(
    dataset: Dataset, settings: TrainSettings, base: Encoder | None, stored: Collection[str]
) -> tuple[str, np.ndarray]:
    if isinstance(base, Precomputed):
        return "images", base.values
    if (settings.freeze or dataset.texts) and "images" not in stored:
        return "files", np.array(input_keys(dataset, dataset.rows()), "S16")
    framing = stored_framing(settings, base)
    return "images", load_images(dataset, size=framing, skip_unreadable=settings.skip_unreadable).pixels
