"""From a data set and settings to a run folder."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.files import local
from jaxtask._core.notes import as_notes
from jaxtask._core.reading import GUESSING
from jaxtask.classify.classifier import accuracy_notes, learn, usual_tasks
from jaxtask.classify.duplicates import find_duplicates, held_together
from jaxtask.data import Dataset, Images
from jaxtask.data.episodes import smallest_class
from jaxtask.data.inputs import at_depth, depth_of
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.precomputed import is_precomputed
from jaxtask.features.text import Described
from jaxtask.methods import Batch
from jaxtask.models.description import describe
from jaxtask.runs.classifiers import text_columns
from jaxtask.runs.data import (
    Base,
    class_digests,
    copies_apart,
    input_digests,
    label_digests,
    stored_framing,
    stored_images,
    task_labels,
    training_rows,
    usable_rows,
    with_splits,
)
from jaxtask.runs.descent import IMPLIED, Job, descend
from jaxtask.runs.older import as_begun, with_drawn_test, with_released_optimiser
from jaxtask.runs.opening import as_run
from jaxtask.runs.options import with_options, with_stored_options
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run
from jaxtask.runs.settings import TrainSettings, fitting_query
from jaxtask.runs.start import start_of
from jaxtask.runs.stored import as_variables, encoder_files
from jaxtask.training import Fitted
from jaxtask.training.checkpoint import Checkpoint
from jaxtask.training.devices import plan
from jaxtask.training.folder import RunFolder
from jaxtask.training.monitor import Callback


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
    A frozen classifier sets no test rows aside, unless the data does: its head is cross-validated.
    Weights are chosen on the "val" split if there is one. Runs of one shape share their compiled programs.
    A run on a pretrained backbone keeps all that it needs of it. If those weights change, it is not resumed.

    Args:
        data: A Dataset, or a path or ``DataSource``, which the run then remembers.
        settings: How to train.
        out: The run folder.
        callback: As for ``jaxtask.training.fit``, and so are ``checkpoint_seconds`` and ``devices``.
    """
    settings = with_options(settings)
    folder, source, stored = local(out).absolute(), as_source(data), None
    if (store := RunFolder(folder)).has_checkpoint():
        stored = Record.read(store)
        settings = as_begun(settings, vars(stored.settings))
        settings = with_stored_options(with_released_optimiser(settings, stored.settings), stored.settings)
        settings = with_drawn_test(settings) if stored.has_released_head else settings
        given = at_depth(as_dataset(source), stored.bits)
        if not (stored.copies or stored.tasks):  # Nothing that it has kept depends on this.
            settings = replace(settings, keep_copies=stored.settings.keep_copies)
    else:
        given = as_dataset(source)
    if settings.solved and not (settings.few_shot or settings.tasks):
        tasks, unlearned = usual_tasks(given)
        settings, given = replace(settings, task=tasks), replace(given, notes=(*given.notes, *unlearned))
    copies, said = (stored.copies, []) if stored else copies_apart(given, settings)
    dataset = with_splits(given, settings, copies)
    settings, base, notes, encoder = start_of(dataset, settings, [folder])
    settings, images = _load_images(dataset, settings, base)
    labels = task_labels(dataset, settings)
    rows = usable_rows(training_rows(dataset, settings), labels, images)
    classes = np.setdiff1d(labels[rows, 0], -1)
    if len(classes) < 2:
        raise InputError(
            f"There is nothing to learn: {(*settings.tasks, dataset.class_task)[0]!r} has {len(classes)} "
            f"different labels among the training rows of {dataset.name}."
        )
    settings, chosen = _complete(settings, dataset, images, len(classes))
    examples, attribute_names = _examples(dataset, settings, images, np.searchsorted(classes, labels[:, 0]))
    notes += [*said, *chosen]
    if not settings.few_shot and (missing := int((labels[dataset.splits["train"]] < 0).all(1).sum())):
        notes.append(f"{missing:,} training rows have no label and are left out.")
    if skipped := int((~images.readable).sum()):
        fault = "have no text" if dataset.texts else "are unreadable"
        notes.append(f"{skipped:,} of {len(images.readable):,} rows {fault} and are left out.")

    known = stored.digests if stored else {}
    digests = label_digests(dataset, settings) | input_digests(dataset, settings, base, known)
    digests |= {
        name: digest(x) for name in ("parts", "attributes") if (x := getattr(examples, name)) is not None
    }
    names = (
        dataset.label_names[dataset.task_index(settings.tasks[0])] if settings.tasks else dataset.class_names
    )
    record = Record(
        settings=settings,
        digests=digests | ({"weights": base.digest} if base else {}),
        source=source.absolute()[:3] if isinstance(source, DataSource) else None,
        reading=source.reading if isinstance(source, DataSource) else GUESSING,
        folder=str(folder),
        classes=tuple(classes.tolist()),
        class_names=tuple(names[label] for label in classes),
        attribute_names=attribute_names,
        class_digests=class_digests(dataset, settings, base, known) if settings.few_shot else {},
        network=describe(base.backbone) if isinstance(base, NetworkEncoder) else None,
        framing=stored_framing(settings, base) if base else None,
        notes=(*dataset.notes, *notes),
        encoder={"kind": base.kind, **base.settings} if isinstance(base, Described) else None,
        text=text_columns(dataset),
        copies=copies,
        bits=stored.bits if stored else None if is_precomputed(settings.backbone) else depth_of(dataset),
    )
    job = Job(record, base, given, dataset, images, examples, rows, store, devices)
    if base and settings.solved:
        record, fitted = _solve(job, base, stored)
    else:
        record, fitted = descend(job, callback, checkpoint_seconds)
    run = as_run(record, folder, dataset, fitted.variables, fitted.best_step, fitted.log, base)
    return replace(run, encoder=encoder)


def _solve(job: Job, base: Base, stored: Record | None) -> tuple[Record, Fitted]:
    """Fits the heads, unless they are ``stored``, and keeps them as the checkpoint of step 0."""
    record, dataset, implied = job.record, job.dataset, IMPLIED
    if stored:
        record, checkpoint = replace(record, tasks=stored.tasks, notes=stored.notes), job.store.restore()
        implied = {"settings": asdict(stored.settings)}
    else:
        began, tasks = time.perf_counter(), record.settings.tasks or [str(dataset.class_task)]
        features = extract(base, dataset, job.rows)
        if not record.settings.keep_copies:
            searched = find_duplicates(dataset, job.rows, record.settings.backbone, features)
            dataset = held_together(searched, job.rows, tasks)
        heads, trust, said = learn(dataset, job.rows, features, tasks, record.settings.form)
        notes = as_notes([*record.notes, *dataset.notes, *said, *accuracy_notes(heads)])
        record = replace(record, tasks={task: head.names for task, head in heads.items()}, notes=notes)
        loss, accuracy = np.mean(
            [(head.held_out.log_loss, head.accuracy) for head in heads.values()], 0
        ).tolist()
        line = {
            "step": 0,
            "loss": loss,
            "accuracy": accuracy,
            "seconds": time.perf_counter() - began,
            "waiting": 0,
        }
        checkpoint = Checkpoint(0, {"variables": as_variables(heads, trust)}, history=(line,))
    if plan(1, job.devices).leads:
        fixed, about = record.parts()
        with job.store.lock():
            kept = job.store.begin(
                0, checkpoint.state, fixed=fixed, implied=implied, about=about, files=encoder_files(base)
            )
            if kept is None:
                job.store.save(checkpoint)
            job.store.write_log(checkpoint.log)
    return record, Fitted(checkpoint.variables, 0, checkpoint.variables, checkpoint.log)


def _load_images(dataset: Dataset, settings: TrainSettings, base: Base | None) -> tuple[TrainSettings, Any]:
    images = stored_images(dataset, settings, base)
    if settings.augmentation is None:
        some = images.pixels[:: max(1, len(images.pixels) // 200)]
        settings = replace(settings, augmentation="shift-flip" if np.ptp(some, axis=-1).any() else "shift")
    return settings, images


def _complete(
    settings: TrainSettings, dataset: Dataset, images: Images, classes: int
) -> tuple[TrainSettings, list[str]]:
    """Chooses what was left as None, so that the run's record is whole."""
    query, recipe, notes = settings.query, settings.recipe, []
    if settings.solved:
        settings = replace(settings, steps=0, epochs=None)
        if settings.few_shot and not dataset.class_splits:
            settings = replace(settings, way=min(settings.way, classes))
    elif query is None and settings.few_shot:
        smallest = smallest_class(dataset, "base", images.readable)
        query = fitting_query(settings, defaults.TRAINING_QUERY, smallest - settings.shot)
        if query < defaults.TRAINING_QUERY and recipe.episodic:
            notes.append(
                f"Training episodes have {query} queries per class: one class has only {smallest} images."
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
    examples = Batch(
        None if settings.freeze else images.pixels,
        labels.astype(np.int32),
        images.parts if settings.parts else None,
    )
    if "attributes" not in settings.recipe.takes:
        return examples, ()
    if dataset.attributes is None or not dataset.attributes.known[dataset.class_splits["base"]].any():
        raise InputError(
            f"{settings.method} needs the attributes of the base classes, and {dataset.name} has none. "
            "Give a class table (--attributes), or make one with jaxtask annotate."
        )
    attributes = dataset.attributes.one_hot()
    values = attributes.values.astype(np.float32)[dataset.classes]
    return examples._replace(attributes=values), attributes.names
