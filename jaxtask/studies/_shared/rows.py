"""The rows on which models are scored, and whether a model has seen them."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask.data import Dataset, ensure_class_splits, ensure_row_splits
from jaxtask.data._images.decoding import decode_or_skip
from jaxtask.data._images.sources import pictured
from jaxtask.data.splits import with_groups_apart
from jaxtask.runs.data import label_digests
from jaxtask.runs.feature_files import is_feature_file
from jaxtask.runs.features import Candidate, is_untrained
from jaxtask.runs.run import Run

_CHECK_SIZE = 8


def with_split(dataset: Dataset, split: str | None, models: Iterable[Candidate]) -> Dataset:
    """Data that lacks the split is divided as ``train`` divides it, so that a run's rows can be held out."""
    if not any(isinstance(model, str | os.PathLike) and is_feature_file(model) for model in models):
        dataset = pictured(dataset)
    if split in ("base", "novel") and split not in dataset.class_splits:
        return ensure_class_splits(dataset, val=False)
    if split in ("train", "test") and split not in dataset.splits:
        return ensure_row_splits(dataset, val=False)
    return with_groups_apart(dataset) if split else dataset


def by_turns(rng: np.random.Generator, labels: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """A random order, any stretch of which has a like share of each class, in pairs so that none is alone.

    A group's rows stay together, in the turn of its first.
    """
    if groups is not None:
        _, firsts, own = np.unique(groups, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(by_turns(rng, labels[firsts]))[own], kind="stable")
    order = np.lexsort((rng.random(len(labels)), labels))
    _, starts, classes, sizes = np.unique(labels[order], True, True, True)
    pair = (np.arange(len(labels)) - starts[classes]) // 2
    turn = (pair + rng.random(len(sizes))[classes]) / np.ceil(sizes / 2)[classes]
    return order[np.argsort(turn, kind="stable")]


def first_rows(
    dataset: Dataset, queue: np.ndarray, most: int, skip_unreadable: bool
) -> tuple[np.ndarray, list[str]]:
    """The first ``most`` of these rows, sorted, and notes. An image that is skipped gives way to the next."""
    images, rows, tried = dataset.images, queue[:0], 0
    with ThreadPoolExecutor() as pool:
        while len(rows) < most and tried < len(queue):
            some = queue[tried : tried + most - len(rows)]
            tried += len(some)
            if skip_unreadable and images is not None:
                found = pool.map(lambda row: decode_or_skip(images, row, _CHECK_SIZE, True), some.tolist())
                some = some[[image is not None for image in found]]
            rows = np.concatenate([rows, some])
    notes = [f"Left out {tried - len(rows):,} unreadable images."] * (tried > len(rows))
    notes += [f"Scored a sample of {most:,} of the {len(queue):,} rows; see --max-rows."] * (
        tried < len(queue)
    )
    return np.sort(rows), notes


def model_notes(
    name: str, given: Candidate, opened: object, dataset: Dataset, split: str | None
) -> list[str]:
    """Why a model's score on these rows may mislead."""
    if is_untrained(given) and "untrained" not in name:
        return [f"{name} has random weights. For ImageNet's, give a name such as {defaults.PROBE}."]
    if not isinstance(opened, Run):
        return []
    notes: list[str] = [note for note in opened.notes if note.kind == "unfinished"]
    with suppress(InputError):  # Data without the run's task is not its data.
        unseen = "novel" if opened.settings.few_shot else "test"
        if label_digests(dataset, opened.settings)["labels"] == opened.digests["labels"] and split != unseen:
            notes.append(
                Note(f"{name} was trained on this data, which flatters it. Give --split {unseen}.", "warning")
            )
    return notes
