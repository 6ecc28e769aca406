"""Tran et al.'s experiment: does conditional entropy predict the error of a transferred network?"""

import json
import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np

from jaxtask import legacy
from jaxtask._core import VERSION
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import local
from jaxtask._core.notes import Note
from jaxtask.classify.duplicates import before_splitting, copy_notes
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset, as_source, portable
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.backbone import open_backbone
from jaxtask.runs.data import input_digests, stored_images, with_attribute_tasks, with_images, with_test_rows
from jaxtask.settings.training import TrainSettings, TransferSettings, with_test_split
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.labels import chosen_tasks
from jaxtask.studies.transfer._sources import (
    FORMAT_VERSION,
    Fixed,
    SourceResults,
    measure_source,
    read_results,
)
from jaxtask.studies.transfer._tables import MANY_CLASSES, Transfer, known_labels, summarise
from jaxtask.training.devices import together
from jaxtask.training.folder import differences
from jaxtask.training.tensorboard import require_tensorboard

__all__ = ["Transfer", "TransferSettings", "measure_transfer"]

_SAME_FEATURES = (
    "A frozen backbone gives every source the same features, so a target's error is the same for all."
)


def measure_transfer(
    data: Data,
    settings: TransferSettings,
    out: str | os.PathLike[str],
    *,
    job: tuple[int, int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tensorboard: bool = False,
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
        tensorboard: As for ``train``.
    """
    if tensorboard:
        require_tensorboard()
    index, jobs = job or (jax.process_index() + 1, jax.process_count())
    if not 1 <= index <= jobs:
        raise InputError(f"There is no job {index} of {jobs}: jobs count from 1.")
    place, folder, training = Place(workers, scheduler), local(out).absolute(), settings.training
    begun_by, stored = VERSION, dict[str, str]()
    if first := next(iter(read_results(folder).values()), None):
        begun_by, stored = first["begun_by"], first["fixed"]["digests"]
        training = replace(training, **legacy.as_begun(vars(training), first["fixed"]["training"], begun_by))
    data = as_source(data, settings.sources, settings.targets)
    dataset = with_attribute_tasks(with_images(as_dataset(data), training))
    sources, targets = chosen_tasks(dataset, settings.sources), chosen_tasks(dataset, settings.targets)
    if len(dataset.tasks) < 2:
        raise InputError(
            f"Transfer needs two tasks or more, and {dataset.name} has only {listing(dataset.tasks)}. "
            "Give a class table (--attributes), or a table with a column of image paths and more labels."
        )
    dataset, fixed, keep_copies = _with_splits(dataset, training, folder, stored)
    sources, targets, notes = _usable(dataset, settings, sources, targets)

    def missing(source: str, kept: dict[str, SourceResults]) -> list[str]:
        own = kept[source]["targets"] if source in kept else {}
        done = [target for target, found in own.items() if found["svm"] in (settings.svm, "sklearn")]
        return [target for target in targets if target != source and target not in done]

    kept = _matching_results(folder, fixed)
    to_train = {
        source: (
            with_test_split(replace(training, task=source, keep_copies=keep_copies)),
            missing(source, kept),
            kept.get(source, {"format_version": FORMAT_VERSION, "begun_by": begun_by, "fixed": fixed}),
        )
        for source in sources[index - 1 :: jobs]
        if source not in kept or missing(source, kept)
    }
    work = partial(
        measure_source, portable(data), replace(dataset, images=None), folder, settings.svm, tensorboard
    )
    with nullcontext() if job else together():
        _, failed = run_all(work, to_train, place)
    for source, error in failed.items():
        if not isinstance(error, FloatingPointError):
            raise error
        notes.append(f"Left out the source {source!r}. {error}")

    kept = _matching_results(folder, fixed)
    finished = {source: kept[source] for source in sources if source in kept and not missing(source, kept)}
    if failed and not finished:
        raise next(iter(failed.values()))
    if unfinished := tuple(source for source in sources if source not in finished and source not in failed):
        text = f"Other jobs have yet to finish {listing(unfinished)}. Then run it again for the whole result."
        notes.append(Note(text, "unfinished"))
    return summarise(dataset, finished, targets, unfinished, [*dataset.notes, *notes])


def _with_splits(
    dataset: Dataset, training: TrainSettings, folder: Path, stored: dict[str, str]
) -> tuple[Dataset, Fixed, bool]:
    """The data with readable "train" and "test" rows, its digests, and whether those rows ignore duplicates.

    They are the rows that ``train`` draws. They are needed even where no network is trained, or kept.
    """
    training, base, *_ = open_backbone(dataset, training, sorted(folder.glob("networks/*")))
    readable = stored_images(dataset, training, base).readable
    draw = partial(with_test_rows, labels=dataset.labels)

    def divided(dataset: Dataset) -> tuple[Dataset, str]:
        dataset = draw(dataset)
        splits = {name: rows[readable[rows]] for name, rows in dataset.splits.items()}
        return replace(dataset, splits=splits), digest(
            *(splits[name].astype("<i8") for name in sorted(splits))
        )

    (chosen, splits), keep_copies = divided(dataset), training.keep_copies
    if not keep_copies:
        found = before_splitting(dataset, draw, base if is_precomputed(training.backbone) else None)
        apart = divided(replace(found, notes=(*found.notes, *copy_notes(found.copies))))
        keep_copies = legacy.split_ignoring_duplicates(stored, splits, apart[1])
        chosen, splits = (chosen, splits) if keep_copies else apart
    names = np.frombuffer(json.dumps(dataset.tasks).encode(), np.uint8)
    digests = {"labels": digest(names, dataset.labels.astype("<i4")), "splits": splits}
    digests |= input_digests(dataset, training, base, stored) | ({"weights": base.digest} if base else {})
    return chosen, {"training": asdict(training), "digests": digests}, keep_copies


def _usable(
    dataset: Dataset, settings: TransferSettings, sources: list[str], targets: list[str]
) -> tuple[list[str], list[str], list[str]]:
    """The sources that can be learned, the targets to fit, and notes on the rest."""
    notes: list[str] = []
    large = [task for task in targets if len(dataset.label_names[dataset.task_index(task)]) > MANY_CLASSES]
    if settings.targets is None and 0 < len(large) < len(targets):
        notes.append(f"Tasks of over {MANY_CLASSES} classes are targets only if named: {listing(large)}.")
        targets = [task for task in targets if task not in large]
    if not any(len(known_labels(dataset, target, "test")) for target in targets):
        raise InputError(
            f"No test row of {dataset.name} has a label for {listing(targets)}, so no transfer could be "
            "scored. Label some, or move labelled rows into the test split."
        )
    if settings.training.freeze:
        notes.append(Note(_SAME_FEATURES, "warning"))
    constant = [source for source in sources if len(np.unique(known_labels(dataset, source, "train"))) < 2]
    if constant == sources:
        raise InputError(
            f"There is nothing to learn: {listing(constant)} have fewer than two classes in training."
        )
    if constant:
        notes.append(f"Left out the sources {listing(constant)}: they have one class or none in training.")
    return [source for source in sources if source not in constant], targets, notes


def _matching_results(folder: Path, fixed: Fixed) -> dict[str, SourceResults]:
    """What the folder keeps, by source. Results of other settings or data are refused."""
    kept = read_results(folder)
    for results in kept.values():
        if changes := list(differences(results["fixed"], fixed, {"training": asdict(TrainSettings())})):
            raise InputError(
                f"{folder} holds a transfer run with other settings or data: {'; '.join(changes)}. "
                "Only the sources and targets may change. Restore them, or train again in another folder."
            )
    return kept
