"""The entropies of pairs of a data set's tasks, each over the rows that both tasks have."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

import jaxtask
from jaxtask._core.errors import InputError
from jaxtask.data import Dataset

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
