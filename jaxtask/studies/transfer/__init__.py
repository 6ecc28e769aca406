"""Which source transfers best to each target, and did conditional entropy predict it (Tran et al.)?"""

import json
import os
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtask import legacy
from jaxtask._core import VERSION
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.files import local
from jaxtask._core.notes import Note
from jaxtask._core.sampling import by_turns
from jaxtask.classify.duplicates import before_splitting, copy_notes
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset, as_source, portable
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.backbone import open_backbone
from jaxtask.runs.data import (
    input_digests,
    moved_to_training,
    stored_images,
    with_attribute_tasks,
    with_images,
    with_test_rows,
)
from jaxtask.runs.learned import learned_rows
from jaxtask.settings.training import TrainSettings, with_test_split
from jaxtask.settings.transfer import TransferSettings
from jaxtask.studies._jobs import Place, run_all
from jaxtask.studies.labels import chosen_tasks
from jaxtask.studies.transfer._sources import (
    FORMAT_VERSION,
    UNTRAINED,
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
# Steps too small to move a weight leave a source's network as it began, but give it BatchNorm's statistics.
_NO_LEARNING: dict[str, Any] = {"steps": 16, "epochs": None, "learning_rate": 1e-12, "validate": False}
_NO_LEARNING["recompute_statistics"] = True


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

    All finished work is kept in ``out``, so the same call again resumes, and may add sources, targets
    and seeds. The first job also fits the SVMs on the untrained network, as a baseline.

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
    begun_by, stored = VERSION, None
    if first := next(iter(read_results(folder).values()), None):
        begun_by, stored = first["begun_by"], first["fixed"]
        training = replace(training, **legacy.as_begun(vars(training), first["fixed"]["training"], begun_by))
    data = as_source(data, settings.sources, settings.targets)
    dataset = with_images(as_dataset(data), training)
    if settings.max_rows and settings.max_rows < len(dataset.labels):
        data = dataset = _sample(dataset, settings.max_rows, training)
    dataset = with_attribute_tasks(dataset)
    sources, targets = chosen_tasks(dataset, settings.sources), chosen_tasks(dataset, settings.targets)
    if len(dataset.tasks) < 2:
        raise InputError(
            f"Transfer needs two tasks or more, and {dataset.name} has only {listing(dataset.tasks)}. "
            "Give a class table (--attributes), or a table with a column of image paths and more labels."
        )
    dataset, fixed, keep_copies = _with_splits(dataset, training, folder, stored)
    sources, targets, notes = _usable(dataset, settings, sources, targets)

    fixed["max_rows"] = settings.max_rows
    seeds = range(training.seed, training.seed + settings.seeds)
    folders = {seed: folder / f"seed-{seed}" for seed in seeds} | {training.seed: folder}

    def missing(source: str, kept: dict[str, SourceResults]) -> list[str]:
        own = kept[source]["targets"] if source in kept else {}
        done = [target for target, found in own.items() if found["svm"] in (settings.svm, "sklearn")]
        return [target for target in targets if target != source and target not in done]

    def is_done(source: str, kept: dict[str, SourceResults]) -> bool:
        return source in kept and not missing(source, kept)

    to_train, source_of = {}, {}
    for seed in seeds:
        shared = _at_seed(fixed, seed)
        kept = _matching_results(folders[seed], shared)
        due = [source for source in sources[index - 1 :: jobs] if not is_done(source, kept)]
        # An earlier release's folder is left as it is, unless there is something to add.
        changing = (
            due or settings.seeds > 1 or any(x["format_version"] == FORMAT_VERSION for x in kept.values())
        )
        if index == 1 and changing and not (training.freeze or is_done(UNTRAINED, kept)):
            due.insert(0, UNTRAINED)
        for source in due:
            own = replace(training, task=source or sources[0], keep_copies=keep_copies, seed=seed)
            own = replace(own, **_NO_LEARNING) if source == UNTRAINED else with_test_split(own)
            name = (source or "the untrained network") + (f", seed {seed}" if settings.seeds > 1 else "")
            record = kept.get(source, {"source": source, "begun_by": begun_by, "fixed": shared})
            to_train[name], source_of[name] = (folders[seed], own, missing(source, kept), record), source
    work = partial(measure_source, portable(data), replace(dataset, images=None), settings.svm, tensorboard)
    with nullcontext() if job else together():
        _, errors = run_all(work, to_train, place)
    failed = {source_of[name]: error for name, error in errors.items()}
    for source, error in failed.items():
        if not isinstance(error, FloatingPointError):
            raise error
        notes.append(f"Left out the {f'source {source!r}' if source else 'untrained network'}. {error}")

    by_seed = [_matching_results(folders[seed], _at_seed(fixed, seed)) for seed in seeds]
    done = [source for source in (*sources, UNTRAINED) if all(is_done(source, kept) for kept in by_seed)]
    finished = {source: [kept[source] for kept in by_seed] for source in done}
    untrained = finished.pop(UNTRAINED, [])
    if failed and not finished:
        raise next(iter(failed.values()))
    if unfinished := tuple(source for source in sources if source not in finished and source not in failed):
        text = f"Other jobs have yet to finish {listing(unfinished)}. Then run it again for the whole result."
        notes.append(Note(text, "unfinished"))
    elif not (untrained or training.freeze or UNTRAINED in failed):
        notes.append("This folder has no untrained network to compare with. Add a seed, and it will get one.")
    return summarise(dataset, finished, untrained, targets, unfinished, [*dataset.notes, *notes])


def _at_seed(fixed: Fixed, seed: int) -> Fixed:
    return {**fixed, "training": fixed["training"] | {"seed": seed}}


def _sample(dataset: Dataset, count: int, training: TrainSettings) -> Dataset:
    """So many rows, in which each split keeps its share. They are the same for every seed."""
    if is_precomputed(training.backbone):
        raise InputError("--max-rows saves reading images, and features need none. Leave it out.")
    splits = np.zeros(len(dataset.labels), int)
    for number, name in enumerate(sorted(dataset.splits), 1):
        splits[dataset.splits[name]] = number
    sample = dataset.subset(np.sort(by_turns(np.random.default_rng(0), splits)[:count]))
    return replace(sample, notes=(*sample.notes, f"This is a sample of {count:,} of {len(splits):,} rows."))


def _with_splits(
    dataset: Dataset, training: TrainSettings, folder: Path, begun: Fixed | None
) -> tuple[Dataset, Fixed, bool]:
    """The data with readable "train" and "test" rows, its digests, and whether those rows ignore duplicates.

    They are the rows that ``train`` draws. They are needed even where no network is trained, or kept.
    """
    training, base, *_ = open_backbone(dataset, training, sorted(folder.glob("networks/*")))
    readable = stored_images(dataset, training, base).readable
    draw = partial(with_test_rows, labels=dataset.labels)
    if begun:
        stored, learned = begun["digests"], begun.get("learned", [])
    else:
        stored, learned = {}, np.flatnonzero(learned_rows([training.backbone], dataset)).tolist()

    def divided(dataset: Dataset) -> tuple[Dataset, str]:
        dataset = moved_to_training(draw(dataset), learned)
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
    fixed = Fixed(training=asdict(training), digests=digests)
    if learned:
        fixed["learned"] = learned
    return chosen, fixed, keep_copies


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
        if settings.seeds > 1:
            raise InputError("A frozen backbone is not trained, so it takes one seed. Leave out --seeds.")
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
                "Only the sources, targets and number of seeds may change. "
                "Restore the rest, or train again in another folder."
            )
    return kept
