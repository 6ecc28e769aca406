"""The entropies of pairs of a data set's tasks, each over the rows that both tasks have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxtask
from jaxtask._core.errors import InputError
from jaxtask.data import Dataset


class Grouped(NamedTuple):
    """Each group's summed held-out ``losses`` and ``rows``, and the rows that count as one independent."""

    losses: np.ndarray
    rows: np.ndarray
    design_effect: float


def by_group(source: np.ndarray, target: np.ndarray, groups: np.ndarray) -> Grouped:
    """The held-out H(Y|Z) with each group left out whole, and Rao and Scott's correction of a G-test.

    Labels are 0 or more. With a row in each group, the loss is that of ``estimator="heldout"``.
    """
    from scipy.optimize import minimize_scalar

    z, y, g = (pd.factorize(each)[0] for each in (source, target, groups))
    pair = pd.factorize(z * len(y) + y)[0]
    _, first, n = np.unique(pair * len(y) + g, return_index=True, return_counts=True)
    z, y, g, pair, rows = z[first], y[first], g[first], pair[first], n.sum()

    def total(key: np.ndarray) -> np.ndarray:
        own = pd.factorize(key)[0]
        return np.bincount(own, n)[own]

    of_z, of_y, of_g, own_z, own_y = map(total, (z, y, g, g * rows + z, g * rows + y))
    marginal = (of_y - own_y + 0.5) / (rows - of_g + 0.5 * (y.max() + 1))
    in_class, in_cell = of_z - own_z, total(pair) - n

    def losses(power: float) -> np.ndarray:
        return n * np.log((in_class + 2.0**power) / (in_cell + 2.0**power * marginal))

    best = minimize_scalar(lambda power: losses(power).sum(), bounds=(-10, 20), options={"xatol": 0.2}).x
    # The mean of Pearson's statistic if the tasks were unrelated, from the pairs of rows within each group.
    chance = n @ (n * (rows / of_z) * (rows / of_y) - own_z * rows / of_z - own_y * rows / of_y + of_g) / rows
    effect = max(chance / max(z.max() * y.max(), 1), 1)
    return Grouped(np.bincount(g, min(losses(best), losses(40), key=np.sum)), np.bincount(g, n), effect)


_SMALL_JOB = 10**7  # Rows and cells, over all pairs.


def chosen_tasks(dataset: Dataset, names: Sequence[str] | None) -> list[str]:
    """The named tasks, checked and each once; all for None."""
    if names is None:
        return list(dataset.tasks)
    names = [names] if isinstance(names, str) else names
    if not names:
        raise InputError("The list of tasks is empty. Name some, or give None for all.")
    return [dataset.tasks[dataset.task_index(name)] for name in dict.fromkeys(names)]


def labels_of(dataset: Dataset, rows: np.ndarray, tasks: Sequence[str]) -> np.ndarray:
    """``[rows, tasks]`` in the narrowest type, without a wide copy on the way."""
    columns, step = [dataset.task_index(task) for task in tasks], 2**18 // len(dataset.tasks) + 1
    narrow = np.min_scalar_type(-max(len(dataset.label_names[column]) for column in columns) - 2)
    labels = np.empty((len(rows), len(columns)), narrow)
    for start in range(0, len(rows), step):
        labels[start : start + step] = dataset.labels.take(rows[start : start + step], 0).take(columns, 1)
    return labels


def pair_entropies(
    dataset: Dataset, rows: np.ndarray, sources: Sequence[str], targets: Sequence[str]
) -> pd.DataFrame:
    """A row for each source and target, in that order, with the fields of ``entropy_table``."""
    z = labels_of(dataset, rows, sources)
    y = z if list(sources) == list(targets) else labels_of(dataset, rows, targets)
    # Each group of class counts is compiled apart. A small job ends sooner as one group, of the largest.
    most_z, most_y = (max(int(side.max(initial=0)) + 1, 2) for side in (z, y))
    work = len(rows) + min(most_z * most_y, 2**16 + 16 * len(rows))
    small = len(sources) * len(targets) * work <= _SMALL_JOB
    known = z >= 0
    where = known, known if y is z else y >= 0
    table = jaxtask.entropy_table(
        sources=z.clip(0, out=z),
        targets=y.clip(0, out=y),
        num_source=most_z if small else None,
        num_target=most_y if small else None,
        where=where,
    )
    pairs = pd.MultiIndex.from_product([sources, targets], names=["source", "target"]).to_frame(index=False)
    return pairs.assign(**{name: np.asarray(values).ravel() for name, values in table._asdict().items()})
