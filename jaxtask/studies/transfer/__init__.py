"""Tran et al.'s experiment: does conditional entropy predict the error of a transferred network?"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np

from jaxtask import legacy
from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import local
from jaxtask._core.notes import Note
from jaxtask._core.version import VERSION
from jaxtask.classify.duplicates import before_splitting, copy_notes
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset, portable
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs import TrainSettings
from jaxtask.runs.backbone import open_backbone
from jaxtask.runs.data import input_digests, stored_images, with_attribute_tasks, with_images, with_test_rows
from jaxtask.settings.training import TransferSettings, with_test_split
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.labels import chosen_tasks
from jaxtask.studies.transfer._sources import SOLVERS, Fixed, Record, TransferFolder, first_record
from jaxtask.studies.transfer._tables import MANY_CLASSES, Transfer, known_labels, summarise
from jaxtask.training.devices import together

__all__ = ["Transfer", "TransferSettings", "measure_transfer"]


def measure_transfer(
    data: Data,
    settings: TransferSettings,
    out: str | os.PathLike[str],
    *,
    job: tuple[int, int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Transfer:
    """Trains a network for each source, freezes it, and fits a linear SVM on its features for each target.

    All finished work is kept in ``out``, so the same call again resumes, and may add sources and targets.

    Args:
        data: A Dataset with images, or where to find one. If the classes are its only task, their
            attributes are tasks too.
        settings: What to transfer.
        out: The folder of networks and results.
        job: ``(i, n)`` does every n-th source from the i-th, counting from 1. By default the hosts of
            ``jax.distributed`` share the sources in this way, and wait for each other. The result covers all
            the finished sources in ``out``.
        workers: Start this many local Dask workers, each held to one GPU if there are any.
        scheduler: Or use the Dask cluster at this address. Its workers must see the data and ``out``.
    """
    index, jobs = job or (jax.process_index() + 1, jax.process_count())
    if not 1 <= index <= jobs:
        raise InputError(f"There is no job {index} of {jobs}: jobs count from 1.")
    place, folder = Place(workers, scheduler), local(out).absolute()
    if kept := first_record(folder):
        changes = legacy.as_begun(vars(settings.training), kept["fixed"]["training"], kept["begun_by"])
        settings = replace(settings, training=replace(settings.training, **changes))

    dataset = with_attribute_tasks(with_images(as_dataset(data), settings.training))
    sources, targets, notes = _choose(dataset, settings)
    store, keep_copies = _open(dataset, settings.training, folder)
    if not any(len(known_labels(store.dataset, target, "test")) for target in targets):
        raise InputError(
            f"No test row of {dataset.name} has a label for {listing(targets)}, so no transfer could be "
            "scored. Label some, or move labelled rows into the test split."
        )

    def missing(source: str, records: Mapping[str, Record]) -> list[str]:
        own = records[source]["targets"] if source in records else {}
        done = [target for target, found in own.items() if found["svm"] in (settings.svm, "sklearn")]
        return [target for target in targets if target != source and target not in done]

    if settings.training.freeze:
        same = (
            "A frozen backbone gives every source the same features, so a target's error is the same for all."
        )
        notes.append(Note(same, "warning"))
    records = store.records()
    constant = [source for source in sources if _classes(store.dataset, source) < 2]
    if constant:
        notes.append(f"Left out the sources {listing(constant)}: they have one class or none in training.")
    if not (sources := [source for source in sources if source not in constant]):
        raise InputError(
            f"There is nothing to learn: {listing(constant)} have fewer than two classes in training."
        )
    mine = [
        source for source in sources[index - 1 :: jobs] if source not in records or missing(source, records)
    ]
    work = partial(
        replace(store, dataset=replace(store.dataset, images=None)).complete, portable(data), settings.svm
    )
    todo = {
        source: (
            with_test_split(replace(settings.training, task=source, keep_copies=keep_copies)),
            missing(source, records),
            records.get(source),
        )
        for source in mine
    }
    with nullcontext() if job else together():
        _, failed = run_all(work, todo, place)
    for source, error in failed.items():
        if not isinstance(error, FloatingPointError):
            raise error
        notes.append(f"Left out the source {source!r}. {error}")

    records = store.records()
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
    return summarise(store, finished, targets, unfinished, [*store.dataset.notes, *notes])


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


def _open(dataset: Dataset, training: TrainSettings, folder: Path) -> tuple[TransferFolder, bool]:
    """The transfer folder, and whether its split ignores duplicates, as earlier releases' splits did."""
    training, base, *_ = open_backbone(dataset, training, sorted(folder.glob("networks/*")))
    images, draw = stored_images(dataset, training, base), partial(with_test_rows, labels=dataset.labels)
    stored = kept["fixed"]["digests"] if (kept := first_record(folder)) else {}

    def divided(dataset: Dataset) -> tuple[Dataset, str]:
        dataset = draw(dataset)
        splits = {name: rows[images.readable[rows]] for name, rows in dataset.splits.items()}
        return replace(dataset, splits=splits), digest(
            *(splits[name].astype("<i8") for name in sorted(splits))
        )

    keep_copies, found = training.keep_copies, dataset
    if not keep_copies:
        found = before_splitting(dataset, draw, base if is_precomputed(training.backbone) else None)
        keep_copies = divided(found)[1] != stored.get("splits") == divided(dataset)[1]
    found = dataset if keep_copies else replace(found, notes=(*found.notes, *copy_notes(found.copies)))
    dataset, splits = divided(found)
    names = np.frombuffer(json.dumps(dataset.tasks).encode(), np.uint8)
    digests = {
        "labels": digest(names, dataset.labels.astype("<i4")),
        "splits": splits,
        **input_digests(dataset, training, base, stored),
    } | ({"weights": base.digest} if base else {})
    fixed: Fixed = {"training": asdict(training), "digests": digests}
    return TransferFolder(folder, dataset, fixed, kept["begun_by"] if kept else VERSION), keep_copies


def _classes(dataset: Dataset, task: str) -> int:
    return len(np.unique(known_labels(dataset, task, "train")))
