"""Which few-shot tasks are far from training, and why: Task Attribute Distance (Hu et al., NeurIPS 2023)."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing, suggest
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Attributes, Dataset, ensure_class_splits, load, load_class_table
from jaxtask.data.dataset import NO_YES
from jaxtask.data.loading import Data, DataSource
from jaxtask.settings.few_shot import DistanceSettings
from jaxtask.studies import _tasks

__all__ = ["Distance", "DistanceSettings", "load_classes", "measure_distance"]


@reported
class Distance(NamedTuple):
    """The result of ``measure_distance``: tasks, farthest from training first.

    Attributes:
        name: The name of the data set.
        tasks: The named tasks, or else the sampled ones: a ``task`` number, its ``classes``, their mean
            ``distance`` to training tasks, their ``closeness`` to each other by the continuous attributes,
            their ``closest_pair``, and percentiles among the sampled tasks (``..._percentile``).
        classes: For each explained task and class: its ``share`` of the exact distance, and the
            ``nearest_training_class``.
        attributes: For each explained task and attribute: its ``share``, and the probability of its ``value``
            ``in_task`` and ``in_training``.
        sampled: The ``distance`` and ``closeness`` of the sampled tasks.
        named: Whether ``tasks`` are named ones.
        description: In words, what was compared with what.
        notes: What was left out or assumed.
    """

    name: str
    tasks: pd.DataFrame
    classes: pd.DataFrame
    attributes: pd.DataFrame
    sampled: pd.DataFrame
    named: bool
    description: str
    notes: tuple[Note, ...]


def load_classes(
    source: Data,
    *,
    attributes: str | os.PathLike[str] | None = None,
    class_column: str | None = None,
    reading: Reading = GUESSING,
) -> Dataset:
    """Loads data as ``jaxtask.data.load`` does, but reads a table of one row per class as a class table."""
    if isinstance(source, DataSource):
        source, attributes, class_column, reading = source[:4]
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if attributes is not None or isinstance(source, Dataset) or (path and not path.is_file()):
        return load(source, attributes=attributes, class_column=class_column, reading=reading)
    with suppress(
        InputError
    ):  # Probabilities are not labels. If the table is faulty, its other reader says so.
        examples = load(source, class_column=class_column, reading=reading)
        if examples.class_task is not None and (examples.classes >= 0).sum() > len(examples.class_names):
            return examples
    name = path.name if path else "the table"
    hint = f"If {name} has a row for each example, name its column of classes with --class-column."
    try:
        table = load_class_table(source, class_column=class_column, reading=reading)
    except InputError as error:
        if class_column is not None:
            raise
        problem = f"Found no classes with attributes. {hint}\nIf it has a row for each class: {error}"
        raise InputError(problem) from None
    note = f"Read {table.name} as a table of {len(table.labels):,} classes, named by {table.class_task!r}."
    return replace(table, notes=(note if class_column else f"{note} {hint}", *table.notes))


def measure_distance(dataset: Data, settings: DistanceSettings | None = None) -> Distance:
    """Scores tasks by their mean distance to training tasks, and by how alike their own classes are.

    The data is read by ``load_classes``. Without class attributes, it gets them from its other tasks: each
    class's shares of their labels.
    """
    settings = settings or DistanceSettings()
    dataset = _tasks.with_marginals(load_classes(dataset))
    fine = _tasks.class_attributes(dataset, continuous=True)
    attributes = _tasks.class_attributes(dataset, continuous=settings.continuous)
    described = np.flatnonzero(attributes.known.any(axis=1))
    named = _tasks.named_tasks(dataset, settings.named_tasks, described)
    base, pool, notes = _divide(dataset, described, named, settings)
    way = named.shape[1] if named.size else settings.way or min(defaults.WAY, len(pool))
    if way > len(pool):
        raise InputError(
            f"A {way}-way task cannot be drawn from {len(pool)} classes. Use --way {len(pool)} or less."
        )
    if way > len(base):
        notes.append(f"There are only {len(base)} training classes, so only that many per task are matched.")
    key = jax.random.split(jax.random.key(settings.seed))[0]
    sampled = _tasks.different_tasks(key, pool, way, settings.tasks)
    train = _tasks.training_tasks(attributes, base, way=way, count=settings.train_tasks, seed=settings.seed)
    tasks = np.concatenate([named.reshape(-1, way), sampled])

    names = np.array(dataset.class_names, object)
    with ThreadPoolExecutor(1) as helper:  # Most of the time goes to compiling, which threads can share.
        helper.submit(_explain, attributes, names, tasks[: min(settings.explain, 1)], train)
        distance = _tasks.tad(attributes, tasks, train, settings.method)
        closeness = metrics.task_closeness(fine.values, tasks=tasks, where=fine.known) if way > 1 else np.nan
    table = pd.DataFrame({"distance": distance, "closeness": np.asarray(closeness)})
    reference = table.iloc[len(named) :].reset_index(drop=True)
    table = table.head(len(named) or len(table)).sort_values("distance", ascending=False, kind="stable")
    tasks = tasks[table.index]
    summary = {
        "task": np.arange(1, len(tasks) + 1),
        "classes": [", ".join(task) for task in names[tasks]],
        "distance": table.distance,
        "distance_percentile": _percentile(table.distance, reference.distance),
        "closeness": table.closeness,
        "closeness_percentile": _percentile(table.closeness, reference.closeness),
        "closest_pair": [", ".join(pair) for pair in names[_closest_pairs(fine, tasks)]] if way > 1 else None,
    }
    by_class, by_attribute = _explain(attributes, names, tasks[: len(named) or settings.explain], train)
    if settings.method != "exact":
        notes.append("The shares of classes and attributes are those of the exact distance.")
    description = (
        f"{settings.method.capitalize()} distance by {len(attributes.names):,} attributes, averaged over "
        f"{len(train):,} tasks of {len(base):,} training classes. {len(sampled):,} different {way}-way "
        f"tasks were drawn from {len(pool):,} classes{' for comparison' if named.size else ''}."
    )
    found = pd.DataFrame(summary).reset_index(drop=True)
    return Distance(
        dataset.name, found, by_class, by_attribute, reference, bool(named.size), description, as_notes(notes)
    )


def _divide(
    dataset: Dataset, described: np.ndarray, named: np.ndarray, settings: DistanceSettings
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Of the described classes, those of training and those to sample tasks from; and all notes."""
    names, notes = np.array(dataset.class_names, object), []
    if settings.train_classes:
        base = np.unique([dataset.class_index(name) for name in settings.train_classes])
        pool = np.setdiff1d(described, base)
    elif named.size and not dataset.class_splits:
        base, pool = np.setdiff1d(described, named), described
        notes.append("The classes are not split, so all that were not named count as training classes.")
    elif not dataset.class_splits and len(described) < 10 * (settings.way or defaults.WAY):
        # The usual fifth of so few classes would hardly make two tasks.
        base, pool = np.array_split(np.random.default_rng(settings.seed).permutation(described), 2)
        notes.append(
            f"The classes are not split, so a random half stand for training: {listing(names[base])}. "
            "Choose them with --train-classes, or for every command with a class table's 'split' column."
        )
    else:
        dataset = ensure_class_splits(dataset, val=False)
        if settings.split not in dataset.class_splits:
            remedy = suggest(settings.split, dataset.class_splits)
            raise InputError(f"{dataset.name} has no class split {settings.split!r}. {remedy}")
        base, pool = dataset.class_splits["base"], dataset.class_splits[settings.split]
    if len(blank := np.setdiff1d(dataset.classes[dataset.classes >= 0], described)):
        notes.append(f"Left out the classes {listing(names[blank])}: none of their attributes is known.")
    base, pool = np.intersect1d(base, described), np.intersect1d(pool, described)
    if named.size and len(pool) <= named.shape[1]:
        pool = described
    if not len(base) or not len(pool):
        raise InputError(f"{dataset.name} needs some classes to train on and others for tasks. Add classes.")
    if len(seen := np.intersect1d(named, base)):
        notes.append(f"The training classes include {listing(names[seen])}, which a task names.")
    return base, pool, [*dataset.notes, *notes]


def _percentile(values: pd.Series, among: pd.Series) -> np.ndarray:
    return np.where(values.isna(), np.nan, 100 * np.searchsorted(np.sort(among), values) / len(among))


def _between(attributes: Attributes, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    values, known = attributes.values, attributes.known
    where, count = (known[a], known[b]), values.shape[2] if values.ndim == 3 else None
    return np.asarray(metrics.class_distances(values[a], values[b], where=where, num_values=count))


def _closest_pairs(attributes: Attributes, tasks: np.ndarray) -> np.ndarray:
    used, places = np.unique(tasks, return_inverse=True)
    pairs = np.stack(np.triu_indices(tasks.shape[1], 1))
    gaps = _between(attributes, used, used)[places[:, pairs[0]], places[:, pairs[1]]]
    return np.take_along_axis(tasks, pairs.T[gaps.argmin(axis=1)], axis=1)


def _explain(
    attributes: Attributes, names: np.ndarray, tasks: np.ndarray, train: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    base, by_class, by_attribute = np.unique(train), [], []
    for number, task in enumerate(tasks, 1):
        found = metrics.explain_task_distance(
            attributes.values, novel_task=task, train_tasks=train, where=attributes.known
        )
        total = float(found.distance) or math.inf
        nearest = base[_between(attributes, task, base).argmin(axis=1)]
        for name, part, other in zip(names[task], found.by_class.tolist(), names[nearest], strict=True):
            by_class.append((number, name, part / total, other))
        contrasts = _contrasts(attributes, task, base)
        for name, part, contrast in zip(
            attributes.names, found.by_attribute.tolist(), contrasts, strict=True
        ):
            by_attribute.append((number, name, part / total, *contrast))
    return (
        _by_share(by_class, "task class share nearest_training_class"),
        _by_share(by_attribute, "task attribute share value in_task in_training"),
    )


def _by_share(rows: list[tuple], columns: str) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns.split())
    return table.sort_values(["task", "share"], ascending=[True, False], ignore_index=True)


def _contrasts(attributes: Attributes, task: np.ndarray, base: np.ndarray) -> Iterator[tuple]:
    """Per attribute: yes, or the value that the task has most in excess, and its probability on each side."""
    values = np.ma.masked_invalid(attributes.values.reshape(*attributes.known.shape, -1))
    in_task, in_training = (values[classes].mean(axis=0).filled(np.nan) for classes in (task, base))
    for index, (ours, theirs) in enumerate(zip(in_task, in_training, strict=True)):
        labels = attributes.value_names[index] if attributes.values.ndim == 3 else ("yes",)
        value = 1 if labels == NO_YES else np.nan_to_num(ours - theirs)[: len(labels)].argmax()
        yield labels[value], ours[value], theirs[value]
