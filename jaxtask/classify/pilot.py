"""The rows on which models are scored, and whether a model has seen them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, counted
from jaxtask._core.notes import Note
from jaxtask._core.sampling import by_turns
from jaxtask.classify.duplicates import before_splitting
from jaxtask.data import Dataset
from jaxtask.data.inputs import PATHS, absent, with_present_images, without_text
from jaxtask.data.splits import with_split
from jaxtask.features import Encoder
from jaxtask.features.extraction import readable
from jaxtask.features.opening import Candidate, is_untrained, open_encoder
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.data import label_digests
from jaxtask.runs.encoders import open_model
from jaxtask.runs.run import Run


def pilot_rows(
    dataset: Dataset,
    tasks: Sequence[str],
    models: Collection[Candidate],
    *,
    split: str | None,
    most: int,
    skip_unreadable: bool,
    seed: int,
    keep_copies: bool,
) -> tuple[Dataset, np.ndarray]:
    """The data with its split and notes, and up to ``most`` labelled rows. Others replace skipped rows."""
    sources = [model for model in models if is_precomputed(model)]
    dataset, divided = dataset if sources else with_present_images(dataset), partial(with_split, split=split)
    if not keep_copies:
        dataset = before_splitting(dataset, divided, sources[0] if len(sources) == len(models) else None)
    dataset = replace(divided(dataset), copies=None)
    labels, rows = dataset.labels[:, [dataset.task_index(task) for task in tasks]], dataset.rows(split)
    labelled, notes = (labels[rows] >= 0).any(1), []
    if not labelled.all():
        notes.append(f"Left out {(~labelled).sum():,} rows with no label.")
    rows = rows[labelled]
    if len(sources) < len(models) and (empty := without_text(dataset, rows)).any():
        notes.append(f"Left out {counted(int(empty.sum()), 'row')} with no text.")
        rows = rows[~empty]
    queue = rows[shuffled(labels[rows], dataset.groups_of(rows), np.random.default_rng(seed))]
    if skip_unreadable and not sources and 0 < (gone := absent(dataset, queue)).sum() < len(queue):
        notes.append(
            Note(f"Left out {gone.sum():,} of {len(queue):,} rows, whose images are missing.", "warning")
        )
        queue = queue[~gone]
    rows, tried = queue[:0], 0
    while len(rows) < most and tried < len(queue):
        some = queue[tried : tried + most - len(rows)]
        tried += len(some)
        rows = np.concatenate([rows, _readable(dataset, some, sources) if skip_unreadable else some])
    if tried > len(rows):
        share = f", of the {tried:,} that were tried" if tried < len(queue) else ""
        notes.append(f"Left out {tried - len(rows):,} unreadable rows{share}.")
    if tried and not len(rows):
        raise InputError(f"Nothing in {dataset.name} can be read. {'' if sources else PATHS}".rstrip())
    if tried < len(queue):
        notes.append(f"Scored a sample of {most:,} of the {len(queue):,} rows; see --max-rows.")
    return replace(dataset, notes=(*dataset.notes, *notes)), np.sort(rows)


def _readable(dataset: Dataset, rows: np.ndarray, sources: list[Candidate]) -> np.ndarray:
    """The rows whose image, if any, can be read, and whose precomputed features are finite."""
    for source in sources:
        with suppress(InputError):  # Extraction will say what is wrong with the file.
            rows = rows[readable(open_encoder(source), dataset, rows)]
    return rows if dataset.images is None else rows[readable(None, dataset, rows)]


def open_for(model: Candidate, dataset: Dataset, rows: np.ndarray, settings: Any) -> Encoder:
    """The encoder for these rows and a study's settings. tfidf takes its vocabulary from them alone."""
    own = dataset.subset(rows) if dataset.texts else dataset
    return open_model(
        model, own, image_size=settings.image_size, seed=settings.seed, precision=settings.precision
    )


def shuffled(labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """An order of the rows of ``[n, T]`` labels; for a single task, class by class."""
    if labels.shape[1] == 1:
        return by_turns(rng, labels[:, 0], groups)
    return by_turns(rng, np.zeros(len(labels), int), groups)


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
