"""From a data set and settings to a run folder."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flax.serialization import msgpack_serialize

from jaxtask import legacy
from jaxtask._core import defaults
from jaxtask._core.digests import code_digest
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask.classify.classifier import as_variables, fit_classifier, learned_tags, weak_heads
from jaxtask.classify.pilot import make_pilot, usual_tasks
from jaxtask.data import Dataset
from jaxtask.data.inputs import at_depth, depth_of
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source, portable
from jaxtask.features.extraction import extract
from jaxtask.features.precomputed import is_precomputed
from jaxtask.runs.backbone import open_backbone
from jaxtask.runs.data import (
    class_digests,
    copies_apart,
    input_digests,
    label_digests,
    stored_images,
    task_labels,
    training_rows,
    usable_rows,
    with_images,
    with_splits,
)
from jaxtask.runs.held_out import measure_held_out
from jaxtask.runs.learned import learned_notes, learned_rows
from jaxtask.runs.network import fit_network
from jaxtask.runs.opening import BACKBONE_FILE, at_checkpoint
from jaxtask.runs.options import with_options, with_stored_options
from jaxtask.runs.record import (
    ROWS_FILE,
    Record,
    as_stored,
    edited_parts,
    read_record,
    rows_file,
    source_digest,
    stored_rows,
)
from jaxtask.runs.run import Run, with_notes
from jaxtask.settings.parts import CHANGED_CODE_ALLOWED
from jaxtask.settings.training import TrainSettings
from jaxtask.training.devices import plan, to_host
from jaxtask.training.folder import Checkpoint, RunFolder
from jaxtask.training.monitor import Callback
from jaxtask.training.together import Steps, at_once, stepwise


@at_once
def train(
    data: Data,
    settings: TrainSettings,
    out: str | os.PathLike[str],
    *,
    callback: Callback | None = None,
    checkpoint_seconds: float = defaults.CHECKPOINT_SECONDS,
    devices: Sequence[Any] | None = None,
    tensorboard: bool = False,
) -> Steps[Run]:
    """Trains into the folder ``out``. The same call again resumes, and one with more steps extends.

    Supervised runs learn from the "train" rows that have a label, and few-shot runs from the "base" classes.
    A frozen classifier sets no test rows aside, unless the data does: its head is cross-validated.
    Weights are chosen on the "val" split if there is one. Runs of one shape share their compiled programs.
    A run on a pretrained backbone keeps all that it needs of it. If those weights change, it is not resumed.

    Args:
        data: A Dataset or a table; or a path or ``DataSource``, which the run then remembers.
        settings: How to train.
        out: The run folder.
        callback: As for ``jaxtask.training.fit``, and so are the arguments after it.
    """
    store = RunFolder(out, tensorboard)
    source, settings = as_source(data, settings.task), with_options(settings)
    if stored := read_record(store) if store.has_checkpoint() else None:
        if (edited := edited_parts(stored, settings.own_parts)) and not CHANGED_CODE_ALLOWED.get():
            raise InputError(
                f"The code of {' and '.join(edited)} has changed since {store.path} was begun. Give --out "
                "another folder to train again. To resume, restore the code or give --allow-changed-code."
            )
        if stored.bits and isinstance(source, DataSource) and source.reading.bits not in (None, stored.bits):
            raise InputError(
                f"{store.path} was begun on images of {stored.bits} bits. To resume it, leave out --bits. To "
                "train again, give --out another folder."
            )
        changes = legacy.as_begun(vars(settings), vars(stored.settings), stored.begun_by)
        settings = with_stored_options(replace(settings, **changes), stored.settings)
    run, dataset, images, rows = _prepare(source, settings, store, stored)
    files = {ROWS_FILE: rows_file(dataset, portable(source))}
    if run.base and (run.settings.freeze or dataset.texts):
        files[BACKBONE_FILE] = msgpack_serialize(to_host(run.base.arrays))
    leads = plan(1, devices).leads
    if run.settings.fits_head:
        return _fit_heads(run, store, dataset, rows, files, stored, leads=leads)
    loop = {"callback": callback, "checkpoint_seconds": checkpoint_seconds, "devices": devices}
    steps = stepwise(fit_network)(run, dataset, images, rows, files=files, tensorboard=tensorboard, **loop)
    run = yield from steps
    return measure_held_out(run, dataset, images, leads=leads) if run.settings.fine_tunes else run


def _prepare(
    source: Dataset | DataSource, settings: TrainSettings, store: RunFolder, stored: Record | None
) -> tuple[Run, Dataset, Any, np.ndarray]:
    """The run before it has learned, its data with splits, that data's images, and the rows to learn from."""
    same_tasks = stored and {*settings.tasks} <= {*stored.settings.tasks}
    kept = stored_rows(stored, store.path, source) if stored and same_tasks else None
    given, unlearned = kept or at_depth(as_dataset(source), stored.bits if stored else None), list[str]()
    if not (settings.few_shot or settings.tasks):
        tasks, unlearned = (
            usual_tasks(given) if settings.fits_head or len(given.tasks) == 1 else (given.class_task, [])
        )
        settings = replace(settings, task=tasks)
    copies, on_copies = (stored.copies, []) if stored else copies_apart(given, settings)
    learned, on_learned = (stored.learned, []) if stored else _learned_before(given, settings)
    if kept:
        dataset = with_splits(given, replace(settings, split=None, draw_val=False), copies)
    else:
        dataset = with_splits(given, settings, copies, learned)
    settings, base, encoder, on_backbone = open_backbone(dataset, settings, [store.path])
    images, labels = stored_images(dataset, settings, base), task_labels(dataset, settings)
    rows = usable_rows(training_rows(dataset, settings), labels, images)
    task, classes = (*settings.tasks, str(dataset.class_task))[0], np.setdiff1d(labels[rows, 0], -1)
    if len(classes) < 2:
        raise InputError(
            f"There is nothing to learn: {task!r} has {len(classes)} different labels among the training "
            f"rows of {dataset.name}."
        )
    notes = [*given.notes, *unlearned, *dataset.notes, *on_backbone, *on_learned, *on_copies]
    if not settings.few_shot and (missing := int((labels[dataset.splits["train"]] < 0).all(1).sum())):
        notes.append(f"{missing:,} training rows have no label and are left out.")
    if skipped := int((~images.readable).sum()):
        fault = "have no text" if dataset.texts else "are unreadable"
        notes.append(f"{skipped:,} of {len(images.readable):,} rows {fault} and are left out.")

    known = stored.digests if stored else {}
    digests = label_digests(dataset, settings, {} if settings.few_shot else known)
    digests |= input_digests(dataset, settings, base, known)
    run = Run(
        folder=store.path,
        written_in=str(store.path),
        settings=settings,
        data=portable(source) if kept else given,
        digests=digests | ({"weights": base.digest} if base else {}),
        classes=classes,
        class_names=tuple(dataset.label_names[dataset.task_index(task)][label] for label in classes),
        class_digests=class_digests(dataset, settings, base, known) if settings.few_shot else {},
        notes=as_notes(notes),
        base=base,
        base_settings={"kind": base.kind, **base.settings} if base else None,
        encoder=encoder,
        numbers=dataset.numbers,
        tags=learned_tags(dataset.tags, settings.tasks),
        text=dataset.texts.columns if dataset.texts else None,
        copies=copies,
        learned=learned,
        code_digests={str(part): code_digest(part.factory) for part in settings.own_parts},
        bits=None if is_precomputed(settings.backbone) else depth_of(dataset),
    )
    if isinstance(source, DataSource):
        digest = stored.source_digest if stored and kept else source_digest(source)
        run = replace(run, source=source.absolute()[:3], reading=source.reading, source_digest=digest)
    if stored:
        run = replace(run, begun_by=stored.begun_by, bits=stored.bits, notes=as_notes(stored.notes))
    return run, dataset, images, rows


def _learned_before(given: Dataset, settings: TrainSettings) -> tuple[tuple[int, ...], list[Note]]:
    """The rows from which the backbone has learned these tasks, if it is a run, and notes on them."""
    if settings.few_shot:
        return _learned_of_new_classes(given, settings)
    dataset, split = with_images(given, settings), settings.split or ("train" if settings.draw_val else None)
    validated = settings.fits_head and not split  # A run that validates may do so on the same rows again.
    learned = learned_rows([settings.backbone], dataset, settings.tasks, validated=validated)
    notes = learned_notes(dataset, learned, split) if settings.fits_head else []
    return tuple(np.flatnonzero(learned).tolist()), notes


def _learned_of_new_classes(given: Dataset, settings: TrainSettings) -> tuple[tuple[int, ...], list[Note]]:
    """The same for a few-shot run, outside its base classes. Their classes stay familiar, hence a warning."""
    dataset = with_splits(given, settings)
    learned = np.flatnonzero(learned_rows([settings.backbone], dataset, validated=False))
    if "base" in dataset.class_splits:
        learned = np.setdiff1d(learned, dataset.class_rows("base"))
    text = (
        f"The model was trained on {len(learned):,} examples of the test classes. Test episodes omit those, "
        "but their classes are not new to it. Pretrain on the base classes alone: --method baseline++."
    )
    return tuple(learned.tolist()), [Note(text, "warning")] if len(learned) else []


def _fit_heads(
    run: Run,
    store: RunFolder,
    dataset: Dataset,
    rows: np.ndarray,
    files: dict[str, bytes],
    stored: Record | None,
    *,
    leads: bool,
) -> Run:
    """Fits a frozen run's classifier, unless it is ``stored``, and keeps it as the checkpoint of step 0."""
    settings = replace(run.settings, steps=0, epochs=None, batch_size=None)
    if settings.few_shot and not dataset.class_splits:
        settings = replace(settings, way=min(settings.way, len(run.classes)))
    if stored:
        run, checkpoint = replace(run, settings=settings, tasks=stored.tasks), store.restore()
    else:
        began, tasks = time.perf_counter(), settings.tasks or [str(dataset.class_task)]
        features = extract(run.base or run, dataset, rows)
        pilot = make_pilot(dataset, rows, tasks, run.frozen or run, features, settings.keep_copies)
        heads = (classifier := fit_classifier(pilot, settings.form)).heads
        run = replace(run, settings=settings, tasks={task: head.names for task, head in heads.items()})
        run = with_notes(run, *pilot.feature_notes(), *pilot.label_notes(), *weak_heads(heads))
        figures = [(head.held_out.log_loss, head.accuracy) for head in heads.values()]
        (loss, accuracy), seconds = np.mean(figures, 0).tolist(), time.perf_counter() - began
        line = {"step": 0, "loss": loss, "accuracy": accuracy, "seconds": seconds, "waiting": 0}
        variables = as_variables(classifier)
        if settings.few_shot and dataset.class_splits:  # Some methods subtract the mean of the base classes.
            variables["batch_stats"] = {"centre": features.mean(0)}
        checkpoint = Checkpoint(0, {"variables": variables}, history=(line,))
    if leads:
        with store.lock():
            if store.begin(0, checkpoint.state, **as_stored(run), files=files) is None:
                store.save(checkpoint)
            store.write_log(checkpoint.log)
    return at_checkpoint(run, checkpoint)
