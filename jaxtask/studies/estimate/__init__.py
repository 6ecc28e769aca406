"""What accuracy can I reach? From a pilot of labelled images, by a linear head on a frozen encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.progress import track
from jaxtask._core.wording import listing
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.groups import effective_rows
from jaxtask.metrics import Probe, probe
from jaxtask.runs.features import Candidate, extract_features, open_model
from jaxtask.studies._shared.pairs import chosen_tasks
from jaxtask.studies._shared.rows import by_turns, first_rows, model_notes, with_split
from jaxtask.studies.estimate import _curve
from jaxtask.studies.estimate._few_shot import few_shot
from jaxtask.studies.estimate._tasks import MOST_ENTRIES, Task, usable_tasks

__all__ = ["Estimate", "EstimateSettings", "estimate"]

_CHECKED_PROJECTION = 8  # times the pilot
_CHECKED_ROWS = 5  # a class


@dataclass(frozen=True)
class EstimateSettings:
    """What to estimate.

    Attributes:
        model: The encoder, as ``extract_features`` takes it.
        tasks: By default all that the pilot has enough of.
        split: Use only these rows. Data that is not split is divided as ``train`` divides it.
        image_size: If given, the encoder sees the whole image at this side, not as it was published.
        max_rows: More rows than this are sampled. By default 5,000, but all rows of a file of features.
        at: Also project the accuracy to this many labelled rows.
        shot: Give the accuracy of prototypes of this many images a class, in place of the linear head's.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        curve: Also fit smaller pilots, which takes most of a first call's time. ``at`` always does.
    """

    model: Candidate = defaults.ENCODER
    tasks: Sequence[str] | None = None
    split: str | None = None
    image_size: int | None = None
    max_rows: int | None = None
    at: int | None = None
    shot: int | None = None
    skip_unreadable: bool = False
    seed: int = 0
    curve: bool = True

    def __post_init__(self) -> None:
        require_at_least(self, image_size=1, max_rows=4, at=2, shot=1, seed=0)
        if self.at and self.shot:
            raise InputError("--at projects the linear head, and --shot replaces it. Give one of them.")


class Estimate(NamedTuple):
    """Accuracies are from 0 to 1, and intervals 90%. All come from rows that a head was not fitted to.

    Attributes:
        name: The data set's.
        model: The encoder's.
        tasks: A row a ``task``, the least accurate first: its labelled ``rows``; the ``accuracy`` to expect
            on new ones, ``low`` to ``high``; the ``majority_accuracy``; the ``balanced_accuracy`` over its
            ``classes``; and the usable ``information`` beside its ``hardness`` H(Y), in nats. With ``at``,
            also the ``projected`` accuracy and its interval. With ``shot``, also the ``linear_accuracy``.
        curve: Each task's ``accuracy`` by its number of training ``rows``.
        classes: The ``accuracy`` of each ``label`` of each task, the worst first.
        pairs: The ``share`` of a label's rows that are ``taken_for`` another, the largest first.
        disputed: Rows whose held-out prediction is another label, the ``suggested`` one, in order of the
            ``probability`` that is left to their own.
        images: The data set's images, by the ``row`` of ``disputed``.
        settings: As given.
        notes: What was left out or assumed.
    """

    name: str
    model: str
    tasks: pd.DataFrame
    curve: pd.DataFrame
    classes: pd.DataFrame
    pairs: pd.DataFrame
    disputed: pd.DataFrame
    images: ImageSource | None
    settings: EstimateSettings
    notes: tuple[Note, ...]


def estimate(dataset: Dataset, settings: EstimateSettings | None = None) -> Estimate:
    """Each task's accuracy with a frozen encoder and a linear head. Full training usually beats that."""
    settings = settings or EstimateSettings()
    dataset = with_split(dataset, settings.split, [settings.model])
    rng = np.random.default_rng(settings.seed)
    asked, model = chosen_tasks(dataset, settings.tasks), open_model(settings.model, seed=settings.seed)
    name = str(settings.model) if isinstance(settings.model, str | Path) else "the given model"

    labels, rows = (
        dataset.labels[:, [dataset.task_index(task) for task in asked]],
        dataset.rows(settings.split),
    )
    rows = rows[(labels[rows] >= 0).any(axis=1)]
    most = settings.max_rows or (len(rows) if isinstance(model, Path) else defaults.MAX_ROWS)
    rows, sampled = first_rows(
        dataset, rows[_shuffled(labels[rows], dataset.groups_of(rows), rng)], most, settings.skip_unreadable
    )
    tasks, left_out = usable_tasks(dataset, rows, asked, shot=settings.shot, named=settings.tasks is not None)
    features = extract_features(dataset, model, rows=rows, image_size=settings.image_size).values
    features = features.astype(np.float32, copy=False)

    batches = list(_batches(tasks, len(rows)))
    found = [
        tables
        for batch in track(batches, "Fitting", len(batches))
        for tables in _measure(features, batch, dataset.groups_of(rows), settings, rng)
    ]
    summary, curve, classes, pairs, disputed = (
        pd.concat(each, ignore_index=True) for each in zip(*found, strict=True)
    )
    disputed = disputed.assign(row=rows[disputed.row]).sort_values(
        "probability", kind="stable", ignore_index=True
    )
    if images := dataset.images:
        disputed.insert(2, "file", [images.name(row) for row in disputed.row])
    notes = [
        *dataset.notes,
        *sampled,
        *left_out,
        *model_notes(name, settings.model, model, dataset, settings.split),
    ]
    return Estimate(
        name=dataset.name,
        model=name,
        tasks=summary.sort_values("accuracy", kind="stable", ignore_index=True),
        curve=curve,
        classes=classes.sort_values("accuracy", kind="stable", ignore_index=True),
        pairs=pairs.sort_values("share", ascending=False, kind="stable", ignore_index=True),
        disputed=disputed,
        images=images,
        settings=settings,
        notes=as_notes([*notes, *_warnings(summary, classes, settings)]),
    )


def _shuffled(labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """An order of the rows of ``[n, T]`` labels; for a single task, class by class."""
    if groups is None and labels.shape[1] > 1:
        return rng.permutation(len(labels))
    return by_turns(rng, labels[:, 0] * (labels.shape[1] == 1), groups)


def _batches(tasks: list[Task], rows: int) -> Iterator[list[Task]]:
    """Tasks of equally many classes are fitted together, as far as memory allows."""
    for count in {len(task.names) for task in tasks}:
        alike, each = [task for task in tasks if len(task.names) == count], MOST_ENTRIES // (rows * count)
        yield from (alike[start : start + each] for start in range(0, len(alike), each))


def _measure(
    features: np.ndarray,
    tasks: list[Task],
    groups: np.ndarray | None,
    settings: EstimateSettings,
    rng: np.random.Generator,
) -> Iterator[tuple[pd.DataFrame, ...]]:
    """Each task's rows of the five tables."""
    labels, count = np.stack([task.labels for task in tasks], axis=1), len(tasks[0].names)
    head = Probe._make(
        map(np.asarray, probe(features, labels, num_classes=count, where=labels >= 0, groups=groups))
    )
    parts = _curve.PARTS if settings.curve or settings.at else ()
    curves = _curve.smaller_pilots(features, labels, _shuffled(labels, groups, rng), groups, parts)
    for column, (task, curve) in enumerate(zip(tasks, curves, strict=True)):
        used = np.flatnonzero(task.labels >= 0)
        truth, called = task.labels[used], np.asarray(head.predictions[used, column])
        sizes, wrong = np.bincount(truth), np.flatnonzero(called != truth)
        figures = (float(field[column]) for field in (head.accuracy, head.log_loss, head.trained_share))
        units = None if groups is None else groups[used]
        worth = effective_rows(called == truth, units)
        pilot = _curve.Pilot(len(used), worth, count, sizes.max() / len(used), *figures)
        confusion = (
            np.bincount(truth * count + called, minlength=count**2).reshape(count, -1) / sizes[:, None]
        )
        hardness, (accuracy, low, high) = entr(sizes / len(used)).sum(), _curve.reachable(pilot)
        row: dict[str, Any] = {
            **{"task": task.name, "rows": len(used), "accuracy": accuracy, "low": low, "high": high},
            "majority_accuracy": pilot.majority,
            "balanced_accuracy": min(1, confusion.diagonal().mean() + accuracy - pilot.accuracy),
            **{"classes": count, "information": max(0, hardness - pilot.log_loss), "hardness": hardness},
        }
        if settings.at:
            ends = _curve.projected(pilot, curve, settings.at)
            row |= zip(("projected", "projected_low", "projected_high"), ends, strict=True)
        if settings.shot:
            mean, low, high, confusion = few_shot(features[used], truth, units, settings.shot, rng)
            row |= {"accuracy": mean, "low": low, "high": high, "majority_accuracy": 1 / count}
            row |= {"balanced_accuracy": mean, "shot": settings.shot, "linear_accuracy": accuracy}
        own, other = np.nonzero(confusion * (1 - np.eye(count)))
        tables: tuple[dict[str, Any], ...] = (
            {"rows": [*curve.rows.round().astype(int), len(used)], "accuracy": [*curve.accuracy, accuracy]},
            {"label": task.names, "rows": sizes, "accuracy": confusion.diagonal()},
            {
                "label": task.names[own],
                "rows": sizes[own],
                "taken_for": task.names[other],
                "share": confusion[own, other],
            },
            {
                "row": used[wrong],
                "label": task.names[truth[wrong]],
                "suggested": task.names[called[wrong]],
                "probability": head.probabilities[used[wrong], column, truth[wrong]],
            },
        )
        yield pd.DataFrame([row]), *(pd.DataFrame({"task": task.name, **table}) for table in tables)


def _warnings(summary: pd.DataFrame, classes: pd.DataFrame, settings: EstimateSettings) -> Iterator[str]:
    if len(lone := classes.label[classes.rows == 1]):
        yield f"A class of one row cannot be both learned and tested, and counts as wrong: {listing(lone)}."
    if len(thin := summary.task[summary.rows < _CHECKED_ROWS * summary.classes]) and not settings.shot:
        yield Note(
            f"With under {_CHECKED_ROWS} rows a class, an estimate is rough: {listing(thin)}.", "warning"
        )
    if settings.at and len(far := summary.task[settings.at > _CHECKED_PROJECTION * summary.rows]):
        yield Note(
            f"A projection past {_CHECKED_PROJECTION} times the pilot is unchecked: {listing(far)}.",
            "warning",
        )
