"""Tran et al.'s experiment: does conditional entropy predict the error of a transferred network?"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import jax
import numpy as np

from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.files import local
from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.runs import TrainSettings
from jaxtask.runs.data import (
    Data,
    as_dataset,
    pixel_digest,
    stored_images,
    with_attribute_tasks,
    with_test_rows,
)
from jaxtask.studies._shared.pairs import chosen_tasks
from jaxtask.studies.transfer._sources import Record, Sweep
from jaxtask.studies.transfer._tables import MANY_CLASSES, Transfer, known_labels, summarise
from jaxtask.training.hosts import together

__all__ = ["Transfer", "TransferSettings", "measure_transfer"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferSettings:
    """What to transfer.

    Attributes:
        training: How each source's network is trained; ``jaxtask.runs.TRAN_2019`` is the paper's
            way.
        sources: The tasks to train on; by default all.
        targets: The tasks to transfer to; by default all with at most 20 classes, since each class costs an
            SVM.
    """

    training: TrainSettings = field(default_factory=TrainSettings)
    sources: Sequence[str] | None = None
    targets: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.training.few_shot or self.training.task is not None:
            raise InputError(
                "Transfer trains supervised networks on its sources: leave method and task unset."
            )


def measure_transfer(
    data: Data, settings: TransferSettings, out: str | os.PathLike[str], *, job: tuple[int, int] | None = None
) -> Transfer:
    """Trains a network for each source, freezes it, and fits a linear SVM on its features for each target.

    All finished work is kept in ``out``, so the same call again resumes, and may add sources and targets.

    Args:
        data: A Dataset with images, or where to find one. If the classes are its only task, their
            attributes are tasks too.
        settings: What to transfer.
        out: The sweep's folder.
        job: ``(i, n)`` does every n-th source from the i-th, counting from 1. By default the hosts of
            ``jax.distributed`` divide them so, and wait for each other. The result
            covers all the finished sources in ``out``.
    """
    index, jobs = job or (jax.process_index() + 1, jax.process_count())
    if not 1 <= index <= jobs:
        raise InputError(f"There is no job {index} of {jobs}: jobs count from 1.")
    folder, dataset = local(out), with_attribute_tasks(as_dataset(data))
    sources, targets, notes = _choose(dataset, settings)
    sweep = _open(dataset, settings.training, folder)
    if not any(len(known_labels(sweep.dataset, target, "test")) for target in targets):
        raise InputError(
            f"No test row of {dataset.name} has a label for {listing(targets)}, so no transfer could be "
            "scored. Label some, or move labelled rows into the test split."
        )

    def missing(source: str, records: Mapping[str, Record]) -> list[str]:
        done = records[source]["targets"] if source in records else ()
        return [target for target in targets if target != source and target not in done]

    records, failed = sweep.records(), {}
    constant = [source for source in sources if _classes(sweep.dataset, source) < 2]
    if constant:
        notes.append(f"Left out the sources {listing(constant)}: they have one class or none in training.")
    if not (sources := [source for source in sources if source not in constant]):
        raise InputError(
            f"There is nothing to learn: {listing(constant)} have fewer than two classes in training."
        )
    mine = [
        source for source in sources[index - 1 :: jobs] if source not in records or missing(source, records)
    ]
    with nullcontext() if job else together():
        for number, source in enumerate(mine, 1):
            _log.info("Source %d of %d: %s", number, len(mine), source)
            training = replace(settings.training, task=source)
            try:
                sweep.complete(data, training, missing(source, records), records.get(source))
            except FloatingPointError as error:
                failed[source] = error
                notes.append(f"Left out the source {source!r}. {error}")

    records = sweep.records()
    finished = {name: records[name] for name in sources if name in records and not missing(name, records)}
    if failed and not finished:
        raise next(iter(failed.values()))
    unfinished = tuple(source for source in sources if source not in finished and source not in failed)
    if unfinished:
        notes.append(
            Note(
                f"Other jobs have yet to finish {listing(unfinished)}. "
                "Then run it again for the whole result.",
                "unfinished",
            )
        )
    return summarise(sweep, finished, targets, unfinished, [*sweep.dataset.notes, *notes])


def _choose(dataset: Dataset, settings: TransferSettings) -> tuple[list[str], list[str], list[str]]:
    sources, targets = chosen_tasks(dataset, settings.sources), chosen_tasks(dataset, settings.targets)
    if len(dataset.tasks) < 2:
        raise InputError(
            f"Transfer needs two tasks or more, and {dataset.name} has only {listing(dataset.tasks)}. "
            "Give a class table (--attributes), or a table with a column of image paths and more labels."
        )
    large = [task for task in targets if len(dataset.label_names[dataset.task_index(task)]) > MANY_CLASSES]
    if settings.targets is not None or not large or large == targets:
        return sources, targets, []
    note = f"Tasks of over {MANY_CLASSES} classes are targets only if named: {listing(large)}."
    return sources, [task for task in targets if task not in large], [note]


def _open(dataset: Dataset, training: TrainSettings, folder: Path) -> Sweep:
    images = stored_images(dataset, training)
    dataset = with_test_rows(dataset, dataset.labels)
    splits = {name: rows[images.readable[rows]] for name, rows in dataset.splits.items()}
    names = np.frombuffer(json.dumps(dataset.tasks).encode(), np.uint8)
    digests = {
        "labels": digest(names, dataset.labels.astype("<i4")),
        "splits": digest(*(splits[name].astype("<i8") for name in sorted(splits))),
        "images": pixel_digest(images),
    }
    return Sweep(folder, replace(dataset, splits=splits), {"training": asdict(training), "digests": digests})


def _classes(dataset: Dataset, task: str) -> int:
    return len(np.unique(known_labels(dataset, task, "train")))
