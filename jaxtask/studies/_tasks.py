"""Few-shot tasks as sets of classes with attributes, and their distance from training."""

import itertools
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core.errors import InputError, listing
from jaxtask._core.progress import track
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Attributes, Dataset, load, load_class_table
from jaxtask.data.dataset import NO_YES
from jaxtask.metrics.distance import MAX_PAIRS

_MOST_VALUES = 32


def load_classes(
    source: str | os.PathLike[str],
    *,
    attributes: str | os.PathLike[str] | None = None,
    class_column: str | None = None,
    reading: Reading = GUESSING,
) -> Dataset:
    """Loads data as ``jaxtask.data.load`` does, but reads a table of one row per class as a class table."""
    if attributes is not None or str(source).startswith("tfds:") or not Path(source).expanduser().is_file():
        return load(source, attributes=attributes, class_column=class_column, reading=reading)
    try:
        examples = load(source, class_column=class_column, reading=reading)
        if examples.class_task is not None and (examples.classes >= 0).sum() > len(examples.class_names):
            return examples
    except InputError:  # Probabilities are not labels. If the table is faulty, its other reader says so.
        pass
    hint = (
        f"If {Path(source).name} has a row for each example, name its column of classes with --class-column."
    )
    try:
        table = load_class_table(source, class_column=class_column, reading=reading)
    except InputError as error:
        if class_column is not None:
            raise
        raise InputError(
            f"Found no classes with attributes. {hint}\nIf it has a row for each class: {error}"
        ) from None
    note = (
        f"Read {table.name} as a table of {len(table.class_names):,} classes, named by {table.class_task!r}."
    )
    return replace(table, notes=(note if class_column else f"{note} {hint}", *table.notes))


def with_marginals(dataset: Dataset) -> Dataset:
    """The data set with class attributes: its own, or else each class's shares of the other tasks' labels."""
    if dataset.attributes is not None:
        return dataset
    attributes, notes = _marginals(dataset)
    return replace(
        dataset, attributes=attributes, continuous_attributes=attributes, notes=(*dataset.notes, *notes)
    )


def class_attributes(dataset: Dataset) -> Attributes:
    """The attributes that ``with_marginals`` gives it."""
    return dataset.attributes or _marginals(dataset)[0]


def _marginals(dataset: Dataset) -> tuple[Attributes, list[str]]:
    classes = dataset.classes
    others = {task: i for i, task in enumerate(dataset.tasks) if task != dataset.class_task}
    kept = {task: i for task, i in others.items() if len(dataset.label_names[i]) <= _MOST_VALUES}
    if not kept:
        raise InputError(
            f"{dataset.name} has no attributes to measure distance by. Give a class table (--attributes), "
            "or make one with jaxtask annotate."
        )
    labels, values = dataset.labels[:, list(kept.values())], [dataset.label_names[i] for i in kept.values()]
    width = max(2, *map(len, values))
    found = metrics.attribute_marginals(
        labels,
        classes=classes,
        num_classes=len(dataset.class_names),
        num_values=width,
        where=(labels >= 0) & (classes >= 0)[:, None],
    )
    shares = np.array(found.values, float)
    shares[~np.asarray(found.known)] = np.nan
    if width > 2:
        attributes = Attributes(tuple(kept), shares, tuple(values))
    else:
        names = (
            task if two == NO_YES else f"{task}={two[-1]}" for task, two in zip(kept, values, strict=True)
        )
        attributes = Attributes(tuple(names), shares)
    notes = [
        f"The attributes of each {dataset.class_task!r} are its label frequencies in {len(kept)} columns."
    ]
    if left := [task for task in others if task not in kept]:
        notes.append(f"Left out {listing(left)}: an attribute has at most {_MOST_VALUES} values.")
    return attributes, notes


def random_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """``count`` random tasks, or every task if there are no more. With too few classes, one task has all."""
    way = min(way, len(classes))
    if math.comb(len(classes), way) <= count:
        return np.array(list(itertools.combinations(classes, way)))
    return np.asarray(metrics.sample_tasks(key, classes, way=way, count=count))


def different_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """Up to ``count`` tasks in random order, no two with the same classes."""
    # Of twice as many drawn from more than twice as many, over half are different.
    drawn = np.sort(random_tasks(key, classes, way, 2 * count + 20))
    drawn = pd.DataFrame(drawn).drop_duplicates().to_numpy()
    return drawn[np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(drawn))[:count]]


Form = Literal["exact", "marginal"]

_WORK_AT_ONCE = 4 * 10**9  # Pairs of tasks times the way cubed: seconds of a CPU.
_MARGINAL_WAY = 5  # A marginal pair costs about as much as an exact one of this way.


def training_tasks(
    attributes: Attributes, base: np.ndarray, *, way: int, count: int, seed: int
) -> np.ndarray:
    """Random tasks of base classes with a known attribute. A seed gives the same tasks in every study."""
    if not len(described := base[attributes.known[base].any(axis=1)]):
        raise InputError("No attribute of any training class is known. Add some to the class table.")
    return random_tasks(jax.random.split(jax.random.key(seed))[1], described, way, count)


def tad(attributes: Attributes, tasks: np.ndarray, train: np.ndarray, form: Form = "exact") -> np.ndarray:
    """Each task's mean distance to the training tasks. A long job goes in equal parts, to show progress."""
    # Each set of classes is measured once, so that rounding cannot tell its episodes apart.
    different, places = np.unique(np.sort(tasks), axis=0, return_inverse=True)
    count, way = different.shape
    if count * len(train) > MAX_PAIRS:
        raise InputError(
            f"{count:,} tasks against {len(train):,} are over {MAX_PAIRS:,} pairs. "
            "Lower --count or --train-tasks."
        )
    work = count * len(train) * (way if form == "exact" else _MARGINAL_WAY) ** 3
    parts = min(math.ceil(work / _WORK_AT_ONCE), count)
    found = [
        np.asarray(
            metrics.mean_task_distance(
                attributes.values, novel_tasks=part, train_tasks=train, method=form, where=attributes.known
            )
        )
        for part in track(
            np.resize(different, (parts, math.ceil(count / parts), way)), "Measuring distances", parts
        )
    ]
    return np.concatenate(found, dtype=float)[places.ravel()]
