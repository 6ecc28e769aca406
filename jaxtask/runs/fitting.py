"""From a data set and settings to a run folder, and back."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.files import local
from jaxtask.data import Dataset, EpisodeSampler, Images
from jaxtask.methods import Batch, Method, Variables
from jaxtask.methods.table import METHODS
from jaxtask.runs.data import (
    Data,
    DataSource,
    as_dataset,
    as_source,
    class_digests,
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
from jaxtask.runs.settings import TrainSettings, make_method, make_optimiser
from jaxtask.training import AUGMENTATIONS, Model, episode_batches, fit, shuffled_batches
from jaxtask.training.journal import Callback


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

    Args:
        data: A Dataset, or a path or ``DataSource``, which the run then remembers.
        settings: How to train.
        out: The run folder.
        callback: As for ``jaxtask.training.fit``, and so are ``checkpoint_seconds`` and ``devices``.
    """
    folder, source = local(out).absolute(), as_source(data)
    dataset = with_splits(given := as_dataset(source), settings)
    settings, images = _load_images(dataset, settings)
    labels = task_labels(dataset, settings)
    rows = usable_rows(
        dataset.class_rows("base") if settings.few_shot else dataset.splits["train"], labels, images
    )
    classes = np.unique(labels[rows])
    if len(classes) < 2:
        raise InputError(
            f"There is nothing to learn: {settings.task or dataset.class_task!r} has {len(classes)} "
            f"different labels among the training rows of {dataset.name}."
        )
    settings, notes = _complete(settings, dataset, np.bincount(labels[rows])[classes].min())
    examples, attribute_names = _examples(dataset, settings, images, np.searchsorted(classes, labels))
    method = make_method(settings, len(attribute_names or classes))
    if method.episodic:
        sampler = _episodes(
            dataset, settings, images, "base", settings.way, settings.query or defaults.TRAINING_QUERY
        )
        sample = episode_batches(sampler, batch=settings.batch)
    else:
        sample = shuffled_batches(rows, batch=settings.batch, seed=settings.seed)
    epoch = len(rows) / sample(0).size
    settings = replace(
        settings, steps=math.ceil(settings.epochs * epoch) if settings.epochs else settings.steps
    )
    decay = (settings.decay_epochs or math.inf) * epoch
    try:
        _require_validation_split(given, dataset, settings)
        validate = _validation(dataset, settings, images, method, classes)
    except InputError as reason:
        validate = None
        notes.append(f"The run keeps its last weights, since it cannot validate. {reason}")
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
        settings=replace(settings, epochs=None),
        digests=digests,
        source=source.absolute() if isinstance(source, DataSource) else None,
        folder=str(folder),
        classes=tuple(classes.tolist()),
        class_names=tuple(names[label] for label in classes),
        attribute_names=attribute_names,
        class_digests=class_digests(dataset, images) if settings.few_shot else {},
        notes=(*dataset.notes, *notes),
    )
    fixed, about = record.parts()
    fitted = fit(
        method,
        examples,
        sample,
        optimiser=make_optimiser(settings.optimiser, settings.learning_rate),
        steps=settings.steps,
        seed=settings.seed,
        size=settings.image_size,
        augmentation=AUGMENTATIONS[settings.augmentation or "none"],
        schedule=lambda step: 0.1 ** (step // decay),
        validate=validate,
        validate_every=settings.validate_every,
        callback=callback,
        folder=folder,
        fixed=fixed,
        implied={"settings": asdict(TrainSettings())},
        about=about,
        checkpoint_seconds=checkpoint_seconds,
        devices=devices,
    )
    return as_run(record, folder, dataset, fitted.variables, fitted.best_step, fitted.log)


def _load_images(dataset: Dataset, settings: TrainSettings) -> tuple[TrainSettings, Images]:
    images = stored_images(dataset, settings)
    if settings.augmentation is None:
        some = images.pixels[:: max(1, len(images.pixels) // 200)]
        settings = replace(settings, augmentation="shift-flip" if np.ptp(some, axis=-1).any() else "shift")
    return settings, images


def _complete(settings: TrainSettings, dataset: Dataset, smallest: int) -> tuple[TrainSettings, list[str]]:
    """Chooses what was left as None, so that the run's record is whole."""
    query, recipe, notes = settings.query, METHODS[settings.method], []
    if query is None and settings.few_shot:
        query = fitting_query(defaults.TRAINING_QUERY, smallest - settings.shot)
        if query < defaults.TRAINING_QUERY and recipe.episodic:
            notes.append(
                f"Training episodes have {query} queries a class: one class has only {smallest} images."
            )
    parts = "parts" in recipe.takes and (
        dataset.parts is not None if settings.parts is None else settings.parts
    )
    task = None if settings.few_shot else settings.task or dataset.class_task
    return replace(settings, query=query, parts=parts, task=task, batch_size=settings.batch), notes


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
        raise InputError(f"{used.name} has no 'val' {unit}: a val/ folder or a 'split' column gives some.")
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
        sizes = np.unique_counts(labels[rows]).counts
        way, query = (
            np.clip(len(sizes), 2, settings.way),
            np.clip(sizes.min() - settings.shot, 1, defaults.TEST_QUERY),
        )
        sampler = _episodes(dataset, settings, images, "val", int(way), int(query))
        episodes = sampler.sample(0, settings.validation_episodes)

    def validate(variables: Variables) -> float:
        model = Model(method, variables, settings.image_size)
        if episodes is not None:
            return float(episode_accuracy(model.episode_logits(images, episodes)).mean())
        return float(np.mean(classes[model.head(model.embed(images, rows)).argmax(-1)] == labels[rows]))

    return validate
