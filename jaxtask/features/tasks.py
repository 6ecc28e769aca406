"""The heads of a data set's tasks, and what a user must be told of them. Every command fits them here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.metrics import Head, fit_head
from jaxtask.metrics.heads.scaling import wild_rows


def usual_tasks(dataset: Dataset) -> tuple[tuple[str, ...], list[str]]:
    """What is learned if no task is named: the classes, or else every task with two labels. And a note."""
    columns = zip(dataset.tasks, dataset.labels.T, strict=True)
    varied = tuple(task for task, own in columns if len(np.unique(own[own >= 0])) > 1)
    tasks = (dataset.class_task,) if dataset.class_task else varied or dataset.tasks
    others = [task for task in varied if task not in tasks]
    return tasks, [f"Only {tasks[0]!r} is learned. For {listing(others, 3)}, give --task."] if others else []


def fit_tasks(
    dataset: Dataset, rows: np.ndarray, features: np.ndarray, tasks: Sequence[str], head: str
) -> dict[str, Head]:
    """Each task's head, from the ``features`` of these rows. Its classes are the labels' names."""
    columns = [dataset.task_index(task) for task in tasks]
    labels = dataset.labels[rows][:, columns]
    for task, own in zip(tasks, labels.T, strict=True):
        if len(np.unique(own[own >= 0])) < 2:
            raise InputError(
                f"There is nothing to learn: {task!r} needs two different labels in {dataset.name}."
            )
    heads = fit_head(features, labels, head=head, where=labels >= 0, groups=dataset.groups_of(rows))
    return {
        task: replace(own, names=tuple(dataset.label_names[column][code] for code in own.names))
        for task, column, own in zip(tasks, columns, heads, strict=True)
    }


def accuracy_notes(heads: dict[str, Head]) -> list[Note]:
    """Which heads are untested, and which are no use."""
    return weak_notes({task: (float(head.accuracy), head.held_out.majority) for task, head in heads.items()})


def weak_notes(accuracies: dict[str, tuple[float, float]]) -> list[Note]:
    """The same from each task's accuracy, and that of its commonest label."""
    notes = []
    if untested := [task for task, (own, _) in accuracies.items() if np.isnan(own)]:
        notes.append(
            f"With one example per class of {listing(untested)}, nothing can be held out: the accuracy is "
            "unknown, and confidence only ranks the rows."
        )
    if weak := [task for task, (own, majority) in accuracies.items() if own <= majority + 1e-6]:
        notes.append(
            f"On {listing(weak)}, the head does no better than always giving the majority class. "
            "Try another model, or more labels."
        )
    return [Note(text, "warning") for text in notes]


def wild_notes(dataset: Dataset, rows: np.ndarray, features: np.ndarray) -> list[Note]:
    """Names the rows that hold values far beyond those of the others."""
    wild = np.flatnonzero(wild_rows(features, np.ones(len(rows), bool)))
    if not len(wild):
        return []
    row, values = int(rows[wild[0]]), features[wild[0]]
    column = np.abs(values - np.median(features[:1000], 0)).argmax()
    image = "" if dataset.images is None else f" ({dataset.images.name(row)})"
    text = (
        f"The feature {values[column]:g} in row {row}{image}, column {column}, is far beyond those of the "
        "other rows (counting from 0). The head limits its weight, but check for a wrong or missing value."
    )
    if len(wild) > 1:
        text += f" These rows have such values too: {listing(rows[wild[1:]], 5)}."
    return [Note(text, "warning")]
