"""From a data set and settings to a run folder, and back."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.files import local
from jaxtask._core.reading import GUESSING
from jaxtask.data import Dataset, EpisodeSampler, Images
from jaxtask.data.episodes import smallest_class
from jaxtask.methods import Batch, Method, Variables
from jaxtask.methods.frozen import HeldOut
from jaxtask.methods.table import METHODS
from jaxtask.models.architectures.description import describe
from jaxtask.runs.base import Base
from jaxtask.runs.corrections import stored_data
from jaxtask.runs.data import (
    Data,
    DataSource,
    as_dataset,
    as_source,
    class_digests,
    example_rows,
    label_digests,
    pixel_digest,
    stored_images,
    task_labels,
    usable_rows,
    with_splits,
)
from jaxtask.runs.episodes import episode_accuracy, fitting_query
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run, as_run
from jaxtask.runs.settings import TrainSettings, as_begun, make_method, make_optimiser
from jaxtask.runs.start import start_of
from jaxtask.training import AUGMENTATIONS, Fitted, Model, episode_batches, fit, shuffled_batches
from jaxtask.training.checkpoint import Checkpoint
from jaxtask.training.devices import plan
from jaxtask.training.folder import RunFolder
from jaxtask.training.journal import Callback

_IMPLIED = {"settings": asdict(TrainSettings())}


def train(
    data: Data,
    settings: TrainSettings,
    out: str | os.PathLike[str],
    *,
    callback: Callback | None = None,
    checkpoint_seconds: float = defaults.CHECKPOINT_SECONDS,
    devices: Sequence[Any] | None = None,
) -> Run:
    """Trains into the folder ``out``. The same call again resumes, and one with more steps extends.

    Supervised runs learn from the "train" rows that have a label, and few-shot runs from the "base" classes.
    Weights are chosen on the "val" split if there is one. Runs of one shape share their compiled programs.
    A run on a pretrained backbone keeps all that it needs of it. If those weights change, it is not resumed.

    Args:
        data: A Dataset, or a path or ``DataSource``, which the run then remembers.
        settings: How to train.
        out: The run folder.
        callback: As for ``jaxtask.training.fit``, and so are ``checkpoint_seconds`` and ``devices``.
    """
    folder, source = local(out).absolute(), as_source(data)
    if (store := RunFolder(folder)).has_checkpoint():
        stored = Record.read(store)
        settings = as_begun(settings, vars(stored.settings))
        given = stored_data(source, stored.settings, stored.digests, stored.base(folder))
    else:
        given = as_dataset(source)
    dataset = with_splits(given, settings)
    settings, base, notes = start_of(dataset, settings, [folder])
    settings, images = _load_images(dataset, settings, base)
    labels = task_labels(dataset, settings)
    rows = usable_rows(_training_rows(dataset, settings), labels, images)
    classes = np.unique(labels[rows])
    if len(classes) < 2:
        raise InputError(
            f"There is nothing to learn: {settings.task or dataset.class_task!r} has {len(classes)} "
            f"different labels among the training rows of {dataset.name}."
        )
    settings, chosen = _complete(settings, dataset, images, len(classes))
    examples, attribute_names = _examples(dataset, settings, images, np.searchsorted(classes, labels))
    notes += chosen
    if not settings.few_shot and (missing := int((labels[dataset.splits["train"]] < 0).sum())):
        notes.append(f"{missing:,} training rows have no label and are left out.")
    if skipped := int((~images.readable).sum()):
        notes.append(f"{skipped:,} of {len(images.readable):,} images are unreadable and are left out.")

    digests = label_digests(dataset, settings) | {"images": pixel_digest(images)}
    digests |= {
        name: digest(x) for name in ("parts", "attributes") if (x := getattr(examples, name)) is not None
    }
    names = dataset.label_names[dataset.task_index(settings.task)] if settings.task else dataset.class_names
    record = Record(
        settings=settings,
        digests=digests | ({"weights": base.digest} if base else {}),
        source=source.absolute() if isinstance(source, DataSource) else None,
        reading=source.reading if isinstance(source, DataSource) else GUESSING,
        folder=str(folder),
        classes=tuple(classes.tolist()),
        class_names=tuple(names[label] for label in classes),
        attribute_names=attribute_names,
        class_digests=class_digests(dataset, images) if settings.few_shot else {},
        network=describe(base.network) if base and base.network else None,
        framing=base.framing if base else None,
        notes=(*dataset.notes, *notes),
    )
    job = _Job(record, base, given, dataset, images, examples, rows, store, devices)
    if base and settings.solved:
        fitted = _solve(job, base)
    else:
        record, fitted = _descend(job, callback, checkpoint_seconds)
    return as_run(record, folder, dataset, fitted.variables, fitted.best_step, fitted.log, base)


class _Job(NamedTuple):
    """A run that is ready to learn from ``rows``. ``given`` is its data before any split was drawn."""

    record: Record
    base: Base | None
    given: Dataset
    dataset: Dataset
    images: Images
    examples: Batch
    rows: np.ndarray
    store: RunFolder
    devices: Sequence[Any] | None


def _solve(job: _Job, base: Base) -> Fitted:
    """Finds the head in closed form, and keeps it as the checkpoint of step 0."""
    began = time.perf_counter()
    variables, held_out = _solution(job, base, job.rows)
    line = {"step": 0, **held_out._asdict(), "seconds": time.perf_counter() - began, "waiting": 0}
    checkpoint = Checkpoint(0, {"variables": variables}, history=(line,))
    if plan(1, job.devices).leads:
        fixed, about = job.record.parts()
        with job.store.lock():
            kept = job.store.begin(
                0, checkpoint.state, fixed=fixed, implied=_IMPLIED, about=about, files=base.files()
            )
            if kept is None:
                job.store.save(checkpoint)
            checkpoint = kept or checkpoint
            job.store.write_log(checkpoint.log)
    return Fitted(checkpoint.variables, 0, checkpoint.variables, checkpoint.log)


def _solution(job: _Job, base: Base, rows: np.ndarray) -> tuple[Variables, HeldOut]:
    settings = job.record.settings
    solve = METHODS[settings.method].solve
    assert solve is not None
    features = base.features(job.dataset, rows, settings.image_size)
    return solve(features, job.examples.labels[rows], len(job.record.classes), job.dataset.groups_of(rows))


def _descend(job: _Job, callback: Callback | None, checkpoint_seconds: float) -> tuple[Record, Fitted]:
    """Trains by gradient steps. The record gains their number, and a note if it cannot validate."""
    record, base, given, dataset, images, examples, rows, store, devices = job
    settings, classes, notes = record.settings, np.array(record.classes), record.notes
    method = make_method(settings, len(record.attribute_names or classes), base.network if base else None)
    if method.episodic:
        sampler = _episodes(
            dataset, settings, images, "base", settings.way, settings.query or defaults.TRAINING_QUERY
        )
        sample = episode_batches(sampler, batch=settings.batch)
    else:
        sample = shuffled_batches(rows, batch=settings.batch, seed=settings.seed)
    epoch = len(rows) / sample(0).size
    steps = math.ceil(settings.epochs * epoch) if settings.epochs else settings.steps
    decay = (settings.decay_epochs or math.inf) * epoch
    if base and settings.freeze:
        images = _with_features(job, base)
        examples = examples._replace(images=images.pixels)
    try:
        _require_validation_split(given, dataset, settings)
        validate = _validation(dataset, settings, images, method, classes)
    except InputError as reason:
        validate = None
        notes += (f"The run keeps its last weights, since it cannot validate. {reason}",)
    record = replace(record, settings=replace(settings, steps=steps, epochs=None), notes=notes)
    fixed, about = record.parts()
    return record, fit(
        method,
        examples,
        sample,
        optimiser=make_optimiser(settings.optimiser, settings.learning_rate),
        steps=steps,
        seed=settings.seed,
        initial=_pretrained(job, base) if base and base.arrays and not settings.freeze else None,
        size=settings.image_size,
        augmentation=AUGMENTATIONS[settings.augmentation or "none"],
        schedule=lambda step: 0.1 ** (step // decay),
        validate=validate,
        validate_every=settings.validate_every,
        callback=callback,
        folder=store.path,
        fixed=fixed,
        implied=_IMPLIED,
        about=about,
        files=base.files() if base and settings.freeze else None,
        checkpoint_seconds=checkpoint_seconds,
        devices=devices,
    )


def _with_features(job: _Job, base: Base) -> Images:
    """Features in place of the pixels, for the classes that training and validation read."""
    dataset = job.dataset
    used = np.concatenate([dataset.class_splits.get(name, ()) for name in ("base", "val")])
    rows = np.flatnonzero(np.isin(dataset.classes, used) & job.images.readable)
    some = base.features(dataset, rows, job.record.settings.image_size)
    features = np.zeros((len(dataset.labels), some.shape[1]), np.float32)
    features[rows] = some
    return Images(features, None, job.images.readable)


def _pretrained(job: _Job, base: Base) -> Variables:
    """The backbone's weights, and a head that fits them: the gradients of a random one would undo them."""
    initial = {name: {"backbone": layers} for name, layers in base.arrays.items()}
    if job.record.settings.warm and not job.store.has_checkpoint():
        rows = np.random.default_rng(job.record.settings.seed).permutation(job.rows)
        most = max(defaults.MAX_ROWS // len(job.record.classes), 2)
        some = np.sort(pd.Series(rows).groupby(job.examples.labels[rows]).head(most))
        initial["params"] |= _solution(job, base, some)[0]["params"]
    return initial


def _training_rows(dataset: Dataset, settings: TrainSettings) -> np.ndarray:
    if not settings.few_shot:
        return dataset.splits["train"]
    return dataset.class_rows("base") if dataset.class_splits else example_rows(dataset)


def _load_images(
    dataset: Dataset, settings: TrainSettings, base: Base | None
) -> tuple[TrainSettings, Images]:
    images = stored_images(dataset, settings, base)
    if settings.augmentation is None:
        some = images.pixels[:: max(1, len(images.pixels) // 200)]
        settings = replace(settings, augmentation="shift-flip" if np.ptp(some, axis=-1).any() else "shift")
    return settings, images


def _complete(
    settings: TrainSettings, dataset: Dataset, images: Images, classes: int
) -> tuple[TrainSettings, list[str]]:
    """Chooses what was left as None, so that the run's record is whole."""
    query, recipe, notes = settings.query, METHODS[settings.method], []
    if settings.solved:
        settings = replace(settings, steps=0, epochs=None)
        if settings.few_shot and not dataset.class_splits:
            settings = replace(settings, way=min(settings.way, classes))
    elif query is None and settings.few_shot:
        smallest = smallest_class(dataset, "base", images.readable)
        query = fitting_query(settings, defaults.TRAINING_QUERY, smallest - settings.shot)
        if query < defaults.TRAINING_QUERY and recipe.episodic:
            notes.append(
                f"Training episodes have {query} queries a class: one class has only {smallest} images."
            )
    parts = "parts" in recipe.takes and (
        dataset.parts is not None if settings.parts is None else settings.parts
    )
    task = None if settings.few_shot else settings.task or dataset.class_task
    batch = None if settings.solved else settings.batch
    return replace(settings, query=query, parts=parts, task=task, batch_size=batch), notes


def _examples(
    dataset: Dataset, settings: TrainSettings, images: Images, labels: np.ndarray
) -> tuple[Batch, tuple[str, ...]]:
    if settings.parts and images.parts is None:
        raise InputError(f"{dataset.name} has no part locations. Train {settings.method} without parts.")
    examples = Batch(images.pixels, labels.astype(np.int32), images.parts if settings.parts else None)
    if "attributes" not in METHODS[settings.method].takes:
        return examples, ()
    if dataset.attributes is None or not dataset.attributes.known[dataset.class_splits["base"]].any():
        raise InputError(
            f"{settings.method} needs the attributes of the base classes, and {dataset.name} has none. "
            "Give a class table (--attributes), or make one with jaxtask annotate."
        )
    attributes = dataset.attributes.one_hot()
    values = attributes.values.astype(np.float32)[dataset.classes]
    return examples._replace(attributes=values), attributes.names


def _episodes(
    dataset: Dataset, settings: TrainSettings, images: Images, split: str, way: int, query: int
) -> EpisodeSampler:
    return EpisodeSampler(
        dataset,
        split=split,
        way=way,
        shot=settings.shot,
        query=query,
        seed=settings.seed,
        readable=images.readable,
    )


def _require_validation_split(given: Dataset, used: Dataset, settings: TrainSettings) -> None:
    before, after = (data.class_splits if settings.few_shot else data.splits for data in (given, used))
    unit = "classes" if settings.few_shot else "rows"
    if "val" in after:
        return
    if "val" not in before:
        raise InputError(
            f"{used.name} has no 'val' {unit}: --draw-val, a val/ folder or a 'split' column gives some."
        )
    if np.array_equal(before["val"], after["novel" if settings.few_shot else "test"]):
        raise InputError(
            f"The 'val' {unit} of {used.name} are kept for testing. To validate on them, add labelled test "
            f"{unit}: a test/ folder, or 'test' in the 'split' column."
        )
    raise InputError(f"The 'val' {unit} of {used.name} have no label that occurs in training.")


def _validation(
    dataset: Dataset, settings: TrainSettings, images: Images, method: Method, classes: np.ndarray
) -> Callable[[Variables], float]:
    """The accuracy of given weights on the "val" split. Raises InputError if that split cannot give one."""
    labels = task_labels(dataset, settings)
    rows = usable_rows(
        dataset.class_rows("val") if settings.few_shot else dataset.splits["val"], labels, images
    )
    if not len(rows):
        raise InputError("No 'val' row has a label and an image.")
    episodes = None
    if settings.few_shot:
        way = np.clip(len(np.unique(labels[rows])), 2, settings.way)
        spare = smallest_class(dataset, "val", images.readable) - settings.shot
        query = np.clip(spare, 1, defaults.TEST_QUERY)
        sampler = _episodes(dataset, settings, images, "val", int(way), int(query))
        episodes = sampler.sample(0, settings.validation_episodes)

    def validate(variables: Variables) -> float:
        model = Model(method, variables, settings.image_size)
        if episodes is not None:
            return float(episode_accuracy(model.episode_logits(images, episodes)).mean())
        return float(np.mean(classes[model.head(model.embed(images, rows)).argmax(-1)] == labels[rows]))

    return validate
