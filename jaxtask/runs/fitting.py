"""From a data set and settings to a run folder, and back."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core.cache import digest
from jaxtask._core.errors import InputError
from jaxtask.data import Dataset, EpisodeSampler, Images
from jaxtask.methods import Batch, Method, Variables
from jaxtask.runs.data import (
    Data,
    DataSource,
    as_dataset,
    as_source,
    label_digests,
    stored_images,
    task_labels,
    usable_rows,
    with_splits,
)
from jaxtask.runs.episodes import episode_accuracy, fitting_query
from jaxtask.runs.run import Run
from jaxtask.runs.settings import TrainSettings, make_method, make_optimiser
from jaxtask.training import AUGMENTATIONS, Model, episode_batches, fit, shuffled_batches
from jaxtask.training.journal import Callback

_pixel_digests: dict[Any, str] = {}


def train(
    data: Data,
    settings: TrainSettings,
    out: str | os.PathLike[str],
    *,
    callback: Callback | None = None,
    checkpoint_seconds: float = 30,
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
    source = as_source(data)
    dataset = with_splits(as_dataset(source), settings)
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
        sampler = _episodes(dataset, settings, images, "base", settings.way, settings.query or 16)
        sample = episode_batches(sampler, batch=settings.batch)
    else:
        sample = shuffled_batches(rows, batch=settings.batch, seed=settings.seed)
    epoch = len(rows) / sample(0).size
    settings = replace(
        settings, steps=math.ceil(settings.epochs * epoch) if settings.epochs else settings.steps
    )
    decay = (settings.decay_epochs or math.inf) * epoch
    try:
        validate = _validation(dataset, settings, images, method, classes)
    except ValueError as reason:
        validate = None
        notes.append(f"The run keeps its last weights, since it cannot validate. {reason}")
    if not settings.few_shot and (missing := int((labels[dataset.splits["train"]] < 0).sum())):
        notes.append(f"{missing:,} training rows have no label and are left out.")
    if skipped := int((~images.readable).sum()):
        notes.append(f"{skipped:,} of {len(images.readable):,} images are unreadable and are left out.")

    digests = label_digests(dataset, settings) | {"images": _pixel_digest(images)}
    digests |= {
        name: digest(x) for name in ("parts", "attributes") if (x := getattr(examples, name)) is not None
    }
    names = dataset.label_names[dataset.task_index(settings.task)] if settings.task else dataset.class_names
    class_names = tuple(names[label] for label in classes)
    about = {
        "source": source.absolute()._asdict() if isinstance(source, DataSource) else None,
        "classes": classes.tolist(),
        "class_names": class_names,
        "attribute_names": attribute_names,
        "notes": (*dataset.notes, *notes),
    }
    fixed = {name: value for name, value in asdict(settings).items() if name not in ("steps", "epochs")}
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
        folder=out,
        fixed={"settings": fixed, "digests": digests},
        about=about,
        checkpoint_seconds=checkpoint_seconds,
        devices=devices,
    )
    return Run(
        folder=Path(out).absolute(),
        settings=replace(settings, epochs=None),
        data=dataset,
        classes=classes,
        class_names=class_names,
        attribute_names=attribute_names,
        variables=fitted.variables,
        step=settings.steps,
        best_step=fitted.best_step,
        log=pd.DataFrame(fitted.log),
        notes=(*dataset.notes, *notes),
        digests=digests,
    )


def _load_images(dataset: Dataset, settings: TrainSettings) -> tuple[TrainSettings, Images]:
    images = stored_images(dataset, settings)
    if settings.augmentation is None:
        some = images.pixels[:: max(1, len(images.pixels) // 200)]
        settings = replace(settings, augmentation="shift-flip" if np.ptp(some, axis=-1).any() else "shift")
    return settings, images


def _complete(settings: TrainSettings, dataset: Dataset, smallest: int) -> tuple[TrainSettings, list[str]]:
    """Chooses what was left as None, so that the run's record is whole."""
    query, notes = settings.query, []
    if query is None and settings.few_shot:
        query = fitting_query(16, smallest - settings.shot)
        if query < 16 and settings.method != "baseline++":
            notes.append(
                f"Training episodes have {query} queries a class: one class has only {smallest} images."
            )
    parts = settings.method == "apnet" and (
        dataset.parts is not None if settings.parts is None else settings.parts
    )
    task = None if settings.few_shot else settings.task or dataset.class_task
    return replace(settings, query=query, parts=parts, task=task, batch_size=settings.batch), notes


def _examples(
    dataset: Dataset, settings: TrainSettings, images: Images, labels: np.ndarray
) -> tuple[Batch, tuple[str, ...]]:
    examples = Batch(images.pixels, labels.astype(np.int32))
    if settings.method != "apnet":
        return examples, ()
    if dataset.attributes is None or not dataset.attributes.known[dataset.class_splits["base"]].any():
        raise InputError(
            f"apnet needs the attributes of the base classes, and {dataset.name} has none. "
            "Give a class table (--attributes), or make one with jaxtask annotate."
        )
    if settings.parts and images.parts is None:
        raise InputError(f"{dataset.name} has no part locations. Train apnet without parts.")
    attributes = dataset.attributes.one_hot()
    values = attributes.values.astype(np.float32)[dataset.classes]
    return examples._replace(
        parts=images.parts if settings.parts else None, attributes=values
    ), attributes.names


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


def _validation(
    dataset: Dataset, settings: TrainSettings, images: Images, method: Method, classes: np.ndarray
) -> Callable[[Variables], float]:
    """The accuracy of given weights on the "val" split. Raises ValueError if that split cannot give one."""
    labels = task_labels(dataset, settings)
    if "val" not in (dataset.class_splits if settings.few_shot else dataset.splits):
        unit = "classes" if settings.few_shot else "rows"
        raise InputError(f"{dataset.name} has no 'val' {unit}: a val/ folder or a 'split' column gives some.")
    rows = usable_rows(
        dataset.class_rows("val") if settings.few_shot else dataset.splits["val"], labels, images
    )
    if not len(rows):
        raise InputError("No 'val' row has a label and an image.")
    episodes = None
    if settings.few_shot:
        sizes = np.unique_counts(labels[rows]).counts
        way, query = np.clip(len(sizes), 2, settings.way), np.clip(sizes.min() - settings.shot, 1, 15)
        sampler = _episodes(dataset, settings, images, "val", int(way), int(query))
        episodes = sampler.sample(0, settings.validation_episodes)

    def validate(variables: Variables) -> float:
        model = Model(method, variables, settings.image_size)
        if episodes is not None:
            return float(episode_accuracy(model.episode_logits(images, episodes)).mean())
        return float(np.mean(classes[model.head(model.embed(images, rows)).argmax(-1)] == labels[rows]))

    return validate


def _pixel_digest(images: Images) -> str:
    """Of the decoded pixels, which stay the same when files move. A cache file is read once a process."""
    key = getattr(images.pixels, "filename", None), images.readable.tobytes()
    if key not in _pixel_digests:
        _pixel_digests[key] = digest(images.pixels)
    return _pixel_digests[key]
