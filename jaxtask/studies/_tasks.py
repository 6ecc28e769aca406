"""Few-shot tasks as sets of classes with attributes, and their distance from training."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core.errors import InputError, listing
from jaxtask._core.progress import track
from jaxtask.data import Attributes, Dataset
from jaxtask.data.dataset import NO_YES
from jaxtask.metrics.distance import MAX_PAIRS

Form = Literal["exact", "marginal"]

_MOST_VALUES = 32
_WORK_AT_ONCE = 4 * 10**9  # Pairs of tasks times the way cubed: seconds of a CPU.
_MARGINAL_WAY = 5  # A marginal pair costs about as much as an exact one of this way.


def with_marginals(dataset: Dataset) -> Dataset:
    """The data set with class attributes: its own, or else each class's shares of the other tasks' labels."""
    if dataset.attributes is not None:
        return dataset
    attributes, notes = _marginals(dataset)
    return replace(
        dataset, attributes=attributes, continuous_attributes=attributes, notes=(*dataset.notes, *notes)
    )


def class_attributes(dataset: Dataset, *, continuous: bool = False) -> Attributes:
    """The attributes that ``with_marginals`` gives it; if ``continuous``, before any thresholding."""
    return (continuous and dataset.continuous_attributes) or dataset.attributes or _marginals(dataset)[0]


def _marginals(dataset: Dataset) -> tuple[Attributes, list[str]]:
    others = [task for task in dataset.tasks if task != dataset.class_task]
    classes, values_of = dataset.classes, dict(zip(dataset.tasks, dataset.label_names, strict=True))
    kept = {task: values_of[task] for task in others if len(values_of[task]) <= _MOST_VALUES}
    if not kept:
        raise InputError(
            f"{dataset.name} has no attributes to measure distance by. Give a class table (--attributes), "
            "or make one with jaxtask annotate."
        )
    labels, width = dataset.labels[:, [*map(dataset.task_index, kept)]], max(2, *map(len, kept.values()))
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
        attributes = Attributes(tuple(kept), shares, tuple(kept.values()))
    else:
        names = (task if values == NO_YES else f"{task}={values[-1]}" for task, values in kept.items())
        attributes = Attributes(tuple(names), shares)
    notes = [
        f"The attributes of each {dataset.class_task!r} are its label frequencies in {len(kept)} columns."
    ]
    if left := [task for task in others if task not in kept]:
        notes.append(f"Left out {listing(left)}: an attribute has at most {_MOST_VALUES} values.")
    return attributes, notes


def named_tasks(dataset: Dataset, tasks: Sequence[Sequence[str]], described: np.ndarray) -> np.ndarray:
    """``[tasks, way]`` class indices. Each class must be among the ``described`` ones."""
    named = np.array([[dataset.class_index(name) for name in task] for task in tasks], int)
    if blank := [dataset.class_names[label] for label in np.setdiff1d(named, described)]:
        raise InputError(f"No attribute of {listing(blank)} is known. Add some, or name other classes.")
    return named


def _random_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """``count`` random tasks, or every task if there are no more. With too few classes, one task has all."""
    way = min(way, len(classes))
    if math.comb(len(classes), way) <= count:
        return np.array(list(itertools.combinations(classes, way)))
    return np.asarray(metrics.sample_tasks(key, classes, way=way, count=count))


def different_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """Up to ``count`` tasks in random order, no two with the same classes."""
    # Of twice as many drawn from more than twice as many, over half are different.
    drawn = np.sort(_random_tasks(key, classes, way, 2 * count + 20))
    drawn = pd.DataFrame(drawn).drop_duplicates().to_numpy()
    return drawn[np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(drawn))[:count]]


def training_tasks(
    attributes: Attributes, base: np.ndarray, *, way: int, count: int, seed: int
) -> np.ndarray:
    """Random tasks of base classes with a known attribute. A seed gives the same tasks in every study."""
    if not len(described := base[attributes.known[base].any(axis=1)]):
        raise InputError("No attribute of any training class is known. Add some to the class table.")
    return _random_tasks(jax.random.split(jax.random.key(seed))[1], described, way, count)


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
    padded = np.resize(different, (parts, math.ceil(count / parts), way))
    measure = partial(metrics.mean_task_distance, train_tasks=train, method=form, where=attributes.known)
    found = [
        np.asarray(measure(attributes.values, novel_tasks=part))
        for part in track(padded, "Measuring distances", parts)
    ]
    return np.concatenate(found, dtype=float)[places.ravel()]
