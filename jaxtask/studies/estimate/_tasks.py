"""Which tasks a pilot can estimate."""

from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, listing
from jaxtask.data import Dataset

_MOST_ENTRIES = 2**27  # rows x classes
_MOST_CLASSES = 5000
_ENTRIES_AT_ONCE = 2**23


class Task(NamedTuple):
    """``labels`` index ``names``, which all occur, and are -1 where missing."""

    name: str
    labels: np.ndarray
    names: np.ndarray


class Pilot(NamedTuple):
    """For each row: its group, whether it was sampled at random, and its set of duplicates."""

    groups: np.ndarray | None
    at_random: np.ndarray
    copies: np.ndarray | None


def usable_tasks(
    dataset: Dataset, rows: np.ndarray, asked: list[str], *, shot: int | None, named: bool
) -> tuple[list[Task], list[str]]:
    """The tasks that these rows can estimate, and notes on the rest. An unusable named task is an error."""
    tasks: list[Task] = []
    obstacles: dict[str, list[str]] = {}
    for name in asked:
        column = dataset.task_index(name)
        labels = dataset.labels[rows, column]
        present, sizes = np.unique(labels[labels >= 0], return_counts=True)
        names = np.array(dataset.label_names[column], object)[present]
        groups = dataset.groups_of(rows[labels >= 0])
        if obstacle := _obstacle(names, sizes, len(rows), shot) or _lacks_groups(labels[labels >= 0], groups):
            if dataset.copies is not None:
                obstacle += ". Duplicates count as one group, unless you give --keep-copies"
            obstacles.setdefault(obstacle, []).append(name)
        else:
            tasks.append(Task(name, np.where(labels < 0, -1, np.searchsorted(present, labels)), names))
    notes = [f"No estimate for {listing(names)}: {obstacle}." for obstacle, names in obstacles.items()]
    if not tasks or (notes and named):
        raise InputError(" ".join(notes))
    return tasks, notes


def batches(tasks: list[Task], rows: int) -> list[list[Task]]:
    """Tasks of equally many classes are fitted together, as far as memory allows."""
    found = []
    for count in {len(task.names) for task in tasks}:
        alike, each = (
            [task for task in tasks if len(task.names) == count],
            max(_ENTRIES_AT_ONCE // (rows * count), 1),
        )
        found += [alike[start : start + each] for start in range(0, len(alike), each)]
    return found


def _obstacle(names: np.ndarray, sizes: np.ndarray, rows: int, shot: int | None) -> str | None:
    if np.sum(sizes > 1) < 2 or np.sum(sizes == 1) > sizes.sum() / 2:
        return "it takes two classes of two rows or more, with most rows in such classes. Label more rows"
    if len(sizes) > _MOST_CLASSES or len(sizes) * rows > _MOST_ENTRIES:
        return f"the limits are {_MOST_CLASSES:,} classes, and {_MOST_ENTRIES:,} rows x classes. " + (
            "Merge classes"
            if len(sizes) > _MOST_CLASSES
            else f"Give --max-rows {_MOST_ENTRIES // len(sizes)}, or merge classes"
        )
    if shot and len(short := names[sizes <= shot]):
        remedy = "Lower --shot" if sizes.min() > 1 else "Label more of them, or leave them out with --missing"
        return f"--shot {shot} takes {shot + 1} rows of each class, which {listing(short)} lack. {remedy}"
    return None


def _lacks_groups(labels: np.ndarray, groups: np.ndarray | None) -> str | None:
    if groups is not None and np.sum(np.bincount(np.unique([labels, groups], axis=1)[0]) > 1) < 2:
        return "it takes two classes that each occur in two groups or more. Add groups, or leave out --group"
    return None
