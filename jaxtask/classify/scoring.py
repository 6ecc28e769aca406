"""Compares predictions with labels: those that came with new rows, or those of held-out rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, counted, listing, suggest
from jaxtask._core.reading import Reading
from jaxtask.classify.acceptance import rare_classes
from jaxtask.data import Dataset
from jaxtask.data.dataset import NO_YES
from jaxtask.data.loading import NewRows, load
from jaxtask.metrics.heads.growth import wilson

Classes = Mapping[str, Sequence[str]]
Tags = Mapping[str, Mapping[str, str]]

_ANSWERS = {"0": "no", "false": "no", "1": "yes", "true": "yes"}
_MOST_NAMED = 3


def spelled_as(names: Iterable[Any], classes: Sequence[str]) -> list[Any]:
    """The names as ``classes`` spell them, if they do.

    >>> spelled_as(["Roe deer", "1", "fox", None], ["roe-deer", "yes"])
    ['roe-deer', 'yes', 'fox', None]
    """

    def key(name: str) -> str:
        return _ANSWERS.get(folded := re.sub(r"(?<=\w)[\s_-]+", " ", name.casefold()), folded)

    exact, alike = set(classes), {key(name): name for name in classes}
    return [name if name is None or name in exact else alike.get(key(name), name) for name in names]


def labels_in(data: Dataset, task: str | None, tags: Tags) -> np.ndarray:
    """Other data's labels for a task, with None where they are missing. A tag that no row has is "no"."""
    for column, tasks in tags.items():
        if (tag := {own: tag for tag, own in tasks.items()}.get(task or "")) and (
            found := data.tags.get(column)
        ):
            task = dict(zip(spelled_as(found, [*tasks]), found.values(), strict=True)).get(tag)
            if task is None:
                return np.where(pd.isna(labels_in(data, min(found.values()), {})), np.array(None), NO_YES[0])
    if task is None or task not in data.tasks:
        return np.full(len(data.labels), None)
    place = data.task_index(task)
    return np.array([*data.label_names[place], None])[data.labels[:, place]]


def given_labels(new: NewRows, classes: Classes, tags: Tags, blank: str | None) -> list[tuple[Any, str]]:
    """For each task, the labels that came with the rows, and a phrase for where they were found."""
    given = dict[str, tuple[Any, str]]()
    for column, tasks in tags.items():
        if new.table is not None and column in new.table:
            cells = new.table[column].tolist()
            if " " in "".join(tasks) and not re.search(r"[|;,\[]", "".join(map(str, cells))):
                cells = [f"{cell}|" if cell and isinstance(cell, str) else cell for cell in cells]  # One tag.
            with suppress(InputError):  # No row has a tag.
                table = {f"{column} place": range(len(cells)), column: cells}
                data = load(table, reading=Reading(tags=(column,), blank=blank))
                given |= {t: (labels_in(data, t, tags), f"the tag {tag!r}") for tag, t in tasks.items()}
    return [given.get(task) or new.given_labels(task, classes[task], len(classes) == 1) for task in classes]


def score(
    truth: np.ndarray, origin: str, called: np.ndarray, classes: Sequence[str]
) -> tuple[Any, list[str]]:
    """Scores rows against their given labels (1 if right, 0 if wrong, NaN without one), with notes."""
    scored = pd.notna(truth) & pd.notna(called)
    right = np.where(scored, truth == called, np.nan)
    if not scored.any():
        return right, []
    others = truth[scored][~np.isin(truth[scored], np.array(classes, object))]
    if len(others) == scored.sum():
        note = f"The rows are not scored by {origin}: none of its labels is among {listing(classes, 3)}."
        return right * np.nan, [note]
    found = accuracy_of(right)
    notes = [
        f"Scored by {origin}, the accuracy is {found['accuracy']:.1%} on {counted(scored.sum(), 'row')} "
        f"(95% interval {found['low']:.1%} to {found['high']:.1%})."
    ]
    if blank := int(pd.isna(truth).sum()):
        notes.append(
            f"Scoring left out {counted(blank, 'row')} with no label, or a mark such as '?' or 'N/A'."
        )
    if unread := int((pd.notna(truth) & ~scored).sum()):
        notes.append(f"Scoring left out {counted(unread, 'labelled row')} that cannot be read.")
    if len(others):
        names = listing(dict.fromkeys(others), 3)
        notes.append(f"The model has no class {names}, which makes {counted(len(others), 'row')} wrong.")
    return right, notes


def accuracy_of(right: np.ndarray, level: float = 0.95) -> dict[str, float]:
    """How many rows were scored, their accuracy, and its interval."""
    known = right[np.isfinite(right)]
    figures = (known.mean(), *wilson(known.mean(), len(known), level)) if len(known) else (np.nan,) * 3
    return {"labelled": len(known), **dict(zip(("accuracy", "low", "high"), figures, strict=True))}


def indices_of(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Each label's index among the classes; -1 if it is missing, and one past the last if it is no class."""
    found = pd.Index(classes).get_indexer(pd.Index(labels))
    return np.where(pd.notna(labels) & (found < 0), len(classes), found)


def class_scores(labels: np.ndarray, predictions: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Each class's ``share`` of the labels, ``precision`` and ``recall``, and whether it is ``rare``."""
    used = (labels >= 0) & (predictions >= 0)
    some = labels[used], predictions[used], labels[used & (labels == predictions)]
    sizes, called, right = (np.bincount(own, minlength=classes)[:classes] for own in some)
    with np.errstate(invalid="ignore"):
        figures = {"share": sizes / used.sum(), "precision": right / called, "recall": right / sizes}
    return figures | {"rare": rare_classes(sizes)}


def on_rare_classes(classes: pd.DataFrame, rows: str = "held-out") -> list[str]:
    """The precision and recall of any rare classes in a table of ``class_scores``, the worst found first."""
    if not classes.rare.any():
        return []
    rare, figures = classes[classes.rare].sort_values("recall", kind="stable"), []
    for row in rare.head(_MOST_NAMED).itertuples():
        name = repr(row.label) + (f" of {row.task!r}" if classes.task.nunique() > 1 else "")
        precision = f"a precision of {row.precision:.0%}"
        precision = "no precision, as it is never predicted," if np.isnan(row.precision) else precision
        figures.append(f"{name} ({row.share:.1%} of rows) has {precision} and a recall of {row.recall:.0%}")
    more = f", the lowest recalls of {len(rare):,} rare classes" if len(rare) > _MOST_NAMED else ""
    return [
        f"The classes are unbalanced, so accuracy can mislead. On the {rows} rows, {'; '.join(figures)}"
        f"{more}. To find a set share of a class, give --recall CLASS=0.9."
    ]


def find_class(name: str, classes: Classes) -> tuple[int, int]:
    """The index of a task and of its class, given as CLASS, as TASK:CLASS, or by a yes/no task's name."""
    found = []
    for place, (task, own) in enumerate(classes.items()):
        wanted = name, name.removeprefix(f"{task}:"), "yes" if name == task else name
        found += [(place, own.index(each)) for each in spelled_as(wanted, own) if each in own][:1]
    if len(found) > 1:
        raise InputError(f"Several tasks have the class {name!r}. Give --recall TASK:{name}=0.9.")
    if not found:
        names = [label for task, own in classes.items() for label in ([task] if own == NO_YES else own)]
        raise InputError(f"There is no class {name!r} to recall. {suggest(name, names)}")
    return found[0]
