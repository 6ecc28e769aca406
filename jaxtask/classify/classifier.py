"""Fits a head for each task of a data set, and writes the notes on them. Every command fits them here."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask.classify.duplicates import copy_notes
from jaxtask.classify.trust import Trust, trust_of
from jaxtask.data import Dataset
from jaxtask.metrics import Head, fit_head
from jaxtask.metrics.heads.head import HeldOut
from jaxtask.metrics.heads.scaling import outlier_rows

_MOST_TYPOS = 20
_USUAL_ROWS = 5  # of a label that is surely spelled right


def usual_tasks(dataset: Dataset) -> tuple[tuple[str, ...], list[str]]:
    """The default tasks, with any note: the class task, or else every task with at least two labels."""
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
    head = form_for(head, dataset.sampled_at_random(rows))
    heads = fit_head(features, labels, head=head, where=labels >= 0, groups=dataset.groups_of(rows))
    return {
        task: replace(
            fitted,
            names=tuple(dataset.label_names[column][code] for code in fitted.names),
            held_out=on_random_rows(fitted.held_out, own, dataset.sampled_at_random(rows)),
        )
        for task, column, own, fitted in zip(tasks, columns, labels.T, heads, strict=True)
    }


class Learned(NamedTuple):
    """Each task's head, the ``trust`` by which new rows are judged, and notes on the training rows."""

    heads: dict[str, Head]
    trust: Trust
    notes: list[Note]


def learn(
    dataset: Dataset, rows: np.ndarray, features: np.ndarray, tasks: Sequence[str], head: str
) -> Learned:
    """Fits each task's head as ``fit_tasks`` does, and adds what is needed to judge new rows."""
    heads = fit_tasks(dataset, rows, features, tasks, head)
    held_out = []
    for task, own in heads.items():
        right = _right(own.held_out, dataset.labels[rows, dataset.task_index(task)])
        held_out.append((own.held_out.confidence * np.isfinite(own.accuracy), right))
    trust = trust_of(features, held_out, dataset.groups_of(rows), dataset.sampled_at_random(rows))
    notes = [*copy_notes(dataset, rows), *sheet_notes(dataset, rows), *wild_notes(dataset, rows, features)]
    return Learned(heads, trust, [*notes, *typo_notes(dataset, rows, tasks)])


def form_for(head: str, at_random: np.ndarray) -> str:
    """The head to fit. "auto" is "kernel" if most rows were picked, as cross-validation then misleads."""
    return "kernel" if head == defaults.HEAD and at_random.mean() < 0.5 else head


def scored_rows(labels: np.ndarray, at_random: np.ndarray) -> np.ndarray:
    """Marks the labelled rows that are a random sample; or, if there are none, all that are labelled."""
    return own if (own := at_random & (labels >= 0)).any() else labels >= 0


def on_random_rows(held_out: HeldOut, labels: np.ndarray, at_random: np.ndarray) -> HeldOut:
    """The held-out results, summarised over ``scored_rows`` only, since picked rows are harder than most."""
    if at_random.all() or np.isnan(held_out.accuracy):
        return held_out
    scored, least = scored_rows(labels, at_random), 1 / (held_out.rows * held_out.classes)
    return held_out._replace(
        accuracy=np.float32(_right(held_out, labels)[scored].mean()),
        log_loss=np.float32(-np.log(np.maximum(held_out.likelihood[scored], least)).mean()),
        majority=np.float32(np.bincount(labels[scored]).max() / scored.sum()),
    )


def _right(held_out: HeldOut, labels: np.ndarray) -> np.ndarray:
    return (np.unique(labels[labels >= 0])[held_out.predictions] == labels) & (held_out.likelihood > 0)


def sheet_notes(dataset: Dataset, rows: np.ndarray) -> list[Note]:
    """A note on how the non-random rows from ``jaxtask pick`` count towards the accuracy."""
    if (at_random := dataset.sampled_at_random(rows)).all():
        return []
    if not at_random.any():
        text = (
            "All these rows were picked because they are informative, so the accuracy on them is lower than "
            "on the whole pool. Label the sheet's random rows too."
        )
        return [Note(text, "warning")]
    text = (
        f"{(~at_random).sum():,} rows were picked because they are informative, so they are not a random "
        "sample. The head learns from all rows, and its accuracy is measured on the other "
        f"{at_random.sum():,}."
    )
    return [Note(text)]


def typo_notes(dataset: Dataset, rows: np.ndarray, tasks: Sequence[str]) -> list[Note]:
    """Warnings on labels that occur once, and are spelled much like a common label."""
    notes = []
    for task in tasks:
        column = dataset.task_index(task)
        labels, names = dataset.labels[rows, column], np.array(dataset.label_names[column], object)
        sizes = np.bincount(labels[labels >= 0], minlength=len(names))
        usual, lone = names[sizes >= _USUAL_ROWS].tolist(), names[sizes == 1][:_MOST_TYPOS]
        near = {name: get_close_matches(name, usual, 1, 0.75) for name in lone if name[-1:].isalpha()}
        if typos := [f"{name!r} for {like[0]!r}" for name, like in near.items() if like]:
            notes.append(Note(f"These labels of {task!r} may be mistyped: {', '.join(typos)}.", "warning"))
    return notes


def accuracy_notes(heads: dict[str, Head]) -> list[Note]:
    """Warnings on heads that are untested, or no better than the majority class."""
    return weak_notes({task: (float(head.accuracy), head.held_out.majority) for task, head in heads.items()})


def weak_notes(accuracies: dict[str, tuple[float, float]]) -> list[Note]:
    """Warnings on untested or weak heads, from each task's accuracy and majority-class accuracy."""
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
    """A warning that names the rows whose features are extreme outliers."""
    wild = np.flatnonzero(outlier_rows(features, np.ones(len(rows), bool)))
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
