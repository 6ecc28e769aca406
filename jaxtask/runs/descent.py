"""Training a run by gradient steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.sampling import some_of_each
from jaxtask.data import Dataset, EpisodeSampler, Images
from jaxtask.data.episodes import smallest_class
from jaxtask.features.extraction import Encoded, extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Batch, Method, Variables
from jaxtask.metrics import probe
from jaxtask.runs.building import episodes_of, make_method, optimiser_of
from jaxtask.runs.data import Base, task_labels, usable_rows
from jaxtask.runs.optimising import make_schedule
from jaxtask.runs.record import Record
from jaxtask.runs.settings import TrainSettings
from jaxtask.runs.stored import encoder_files
from jaxtask.runs.vetting import leak_notes, shapes_of
from jaxtask.training import AUGMENTATIONS, Fitted, Model, fit, shuffled_batches
from jaxtask.training.devices import to_host
from jaxtask.training.folder import RunFolder
from jaxtask.training.inference import episode_accuracy
from jaxtask.training.monitor import Callback

IMPLIED = {"settings": asdict(TrainSettings())}
"""What a stored run has if it lacks a setting."""


class Job(NamedTuple):
    """A run that is ready to learn from ``rows``. ``given`` is its data before any split was drawn."""

    record: Record
    base: Base | None
    given: Dataset
    dataset: Dataset
    images: Any
    examples: Batch
    rows: np.ndarray
    store: RunFolder
    devices: Sequence[Any] | None


def descend(job: Job, callback: Callback | None, checkpoint_seconds: float) -> tuple[Record, Fitted]:
    """Trains by gradient steps. The record gains their number, and a note if it cannot validate."""
    record, base, given, dataset, images, examples, rows, store, devices = job
    settings, classes, notes = record.settings, np.array(record.classes), record.notes
    network = base if isinstance(base, NetworkEncoder) else None
    method = make_method(
        settings, len(record.attribute_names or classes), network.backbone if network else None
    )
    if method.episodic:
        sampler = _episodes(
            dataset, settings, images, "base", settings.way, settings.query or defaults.TRAINING_QUERY
        )
        sample = episodes_of(settings, sampler, dataset)
    else:
        sample = shuffled_batches(rows, batch=settings.batch, seed=settings.seed)
    epoch = len(rows) / sample(0).size
    steps = math.ceil(settings.epochs * epoch) if settings.epochs else settings.steps
    decay = (settings.decay_epochs or math.inf) * epoch
    if base and settings.freeze:
        examples = examples._replace(images=_features(job, base))
        images = Encoded(Precomputed(examples.images), dataset, images.readable)
    try:
        _require_validation_split(given, dataset, settings)
        validate = _validation(dataset, settings, images, method, classes)
    except InputError as reason:
        validate = None
        notes += (f"The run keeps its last weights, since it cannot validate. {reason}",)
    if settings.code:
        record = replace(record, shapes=shapes_of(examples, sample(0), settings.image_size))
        notes += leak_notes(settings, method, record.shapes)
    record = replace(record, settings=replace(settings, steps=steps, epochs=None), notes=notes)
    fixed, about = record.parts()
    return record, fit(
        method,
        examples,
        sample,
        optimiser=optimiser_of(settings),
        steps=steps,
        seed=settings.seed,
        initial=_pretrained(job, network) if network and network.variables and not settings.freeze else None,
        size=settings.image_size,
        augmentation=AUGMENTATIONS[settings.augmentation or "none"],
        schedule=make_schedule(settings.schedule, steps, decay),
        validate=validate,
        validate_every=settings.validate_every,
        callback=callback,
        folder=store.path,
        fixed=fixed,
        implied=IMPLIED,
        about=about,
        files=encoder_files(base) if base and settings.freeze else None,
        checkpoint_seconds=checkpoint_seconds,
        devices=devices,
    )


def _features(job: Job, base: Base) -> np.ndarray:
    """The features of the base and validation classes, and zeros for the other rows."""
    dataset = job.dataset
    used = np.concatenate([dataset.class_splits.get(name, ()) for name in ("base", "val")])
    rows = np.flatnonzero(np.isin(dataset.classes, used) & job.images.readable)
    some = extract(base, dataset, rows)
    features = np.zeros((len(dataset.labels), some.shape[1]), np.float32)
    features[rows] = some
    return features


def _pretrained(job: Job, base: NetworkEncoder) -> Variables:
    """The backbone's weights, and a linear head that fits them: a random one's gradients would undo them."""
    initial, classes = to_host(base.model.variables), len(job.record.classes)
    if job.record.settings.warm and not job.store.has_checkpoint():
        labels = job.examples.labels
        rows = some_of_each(job.rows, labels, max(defaults.MAX_ROWS // classes, 2), job.record.settings.seed)
        features, groups = extract(base, job.dataset, rows), job.dataset.groups_of(rows)
        found = probe(features, labels[rows], num_classes=classes, groups=groups)
        initial["params"]["head"] = {"kernel": np.float32(found.weights), "bias": np.float32(found.bias)}
    return initial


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
        return float(np.mean(classes[model.head(model.embed(images, rows)).argmax(-1)] == labels[rows, 0]))

    return validate
