"""The Task Attribute Distance of episodes from a run's training classes, by true or predicted attributes."""

from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core.errors import InputError
from jaxtask._core.wording import listing
from jaxtask.data import Attributes, Dataset
from jaxtask.data.dataset import NO_YES
from jaxtask.runs.data import some_rows
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.studies._shared.classes import class_attributes
from jaxtask.studies._shared.tasks import random_tasks


class Tasks(NamedTuple):
    """Novel and training tasks ``[tasks, way]``, as class indices of two data sets, which may be the same."""

    novel: np.ndarray
    train: np.ndarray

    @classmethod
    def draw(cls, novel: np.ndarray, base: np.ndarray, *, count: int, seed: int) -> "Tasks":
        """The training tasks are those that ``measure_distance`` draws from the same seed."""
        key = jax.random.split(jax.random.key(seed))[1]
        return cls(novel, random_tasks(key, base, novel.shape[1], count))

    def distances(
        self, attributes: Attributes, first_novel: int, method: Literal["exact", "marginal"]
    ) -> np.ndarray:
        """Each novel task's mean distance. Its data set's classes start at row ``first_novel``."""
        # Each set of classes is measured once, so that rounding cannot tell its episodes apart.
        different, places = np.unique(np.sort(self.novel), axis=0, return_inverse=True)
        found = metrics.mean_task_distance(
            attributes.values,
            novel_tasks=different + first_novel,
            train_tasks=self.train,
            method=method,
            where=attributes.known,
        )
        return np.asarray(found, float)[places.ravel()]


def shared_attributes(source: Dataset, target: Dataset, tasks: Tasks) -> Attributes:
    """The attributes that both have, by name: a row for each class of the source, and then of the target."""
    first, second = class_attributes(source), class_attributes(target)
    ours, theirs = _by_name(first), _by_name(second)
    joined = {name: _stacked(ours[name], theirs[name]) for name in ours if name in theirs}
    if not joined:
        raise InputError(
            f"{source.name} and {target.name} have no attribute of the same name. Describe both alike, "
            "as jaxtask annotate does, and give the tables with --attributes and --target-attributes."
        )
    width = max(table.shape[1] for table in joined.values())
    if first.values.ndim == second.values.ndim == 2:
        values = np.stack([table["yes"] for table in joined.values()], axis=1)
    else:
        values = np.stack([np.pad(t, ((0, 0), (0, width - t.shape[1]))) for t in joined.values()], axis=1)
        values[np.isnan(values).any(axis=-1)] = np.nan
    attributes = Attributes(tuple(joined), values)
    names = np.array([*source.class_names, *target.class_names], object)
    used = np.union1d(tasks.train, tasks.novel + len(source.class_names))
    if len(blank := used[~attributes.known[used].any(axis=1)]):
        raise InputError(f"No attribute of {listing(names[blank])} is known. Add some to the class table.")
    return attributes


def run_tasks(run: Run, *, way: int, count: int, seed: int) -> tuple[Attributes, np.ndarray]:
    """The attributes of a few-shot run's data, and tasks of the classes that it was trained on."""
    require_few_shot(run)
    attributes = class_attributes(run.dataset)
    base = run.classes[attributes.known[run.classes].any(axis=1)]
    if not len(base):
        raise InputError(f"No attribute of a base class of {run.dataset.name} is known. Add some.")
    return attributes, random_tasks(jax.random.key(seed), base, way, count)


def predicted_attributes(run: Run, dataset: Dataset, classes: np.ndarray, most: int) -> np.ndarray:
    """``[classes of the data set, attributes]``: APNet's mean over images of ``classes``; NaN for others."""
    rows = class_sample(run, dataset, classes, most)
    by_image = pd.DataFrame(run.predicted_attributes(rows, dataset), dtype=float)
    return by_image.groupby(dataset.classes[rows]).mean().reindex(range(len(dataset.class_names))).to_numpy()


def class_sample(run: Run, dataset: Dataset, classes: np.ndarray, most: int) -> np.ndarray:
    """The rows of these classes that the run can read, at most ``most`` of each."""
    rows = np.flatnonzero(np.isin(dataset.classes, classes) & run.images(dataset).readable)
    return some_rows(dataset, rows, most, seed=0)


def _by_name(attributes: Attributes) -> dict[str, pd.DataFrame]:
    """For each attribute, the classes' distributions over its named values."""
    names, values, labels = attributes
    if values.ndim == 2:
        values, labels = np.stack([1 - values, values], axis=-1), (NO_YES,) * len(names)
    return {
        name: pd.DataFrame(values[:, i, : len(labels[i])], columns=labels[i]) for i, name in enumerate(names)
    }


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    values = first.columns.union(second.columns, sort=False)
    return pd.concat([table.reindex(columns=values, fill_value=0.0) for table in (first, second)])
