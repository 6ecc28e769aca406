"""What accuracy can I reach? From a pilot of labelled examples, by the best head on a frozen encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.progress import track
from jaxtask._core.wording import listing
from jaxtask.data import Dataset, ImageSource
from jaxtask.data.inputs import input_columns
from jaxtask.features.extraction import extract, text_notes
from jaxtask.features.opening import Candidate, name_of, usual_model
from jaxtask.features.precomputed import is_precomputed
from jaxtask.features.tasks import weak_notes, wild_notes
from jaxtask.metrics.heads.head import forms_of
from jaxtask.studies._shared.pairs import chosen_tasks
from jaxtask.studies._shared.rows import model_notes, open_for, pilot_rows
from jaxtask.studies.estimate._measuring import measure
from jaxtask.studies.estimate._tables import tables_of
from jaxtask.studies.estimate._tasks import batches, usable_tasks

__all__ = ["Estimate", "EstimateSettings", "estimate"]

_CHECKED_PROJECTION = 8  # times the pilot
_CHECKED_ROWS = 5  # per class


@dataclass(frozen=True)
class EstimateSettings:
    """What to estimate.

    Attributes:
        model: The encoder, as ``extract_features`` takes it. For text, the default is all-MiniLM-L6-v2.
        tasks: By default all that the pilot has enough of.
        split: Use only these rows. Data that is not split is divided as ``train`` divides it.
        image_size: If given, the encoder sees the whole image at this side, not as it was published.
        max_rows: More rows than this are sampled. By default 5,000, but all rows of a file of features.
        at: Also project the accuracy to this many labelled rows.
        shot: Give the accuracy of prototypes of this many rows a class, in place of the head's.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        curve: Also fit smaller pilots, which takes about half of the time. ``at`` always does.
        head: The form of the head, as for ``jaxtask.fit_head``.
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
    head: str = defaults.HEAD

    def __post_init__(self) -> None:
        require_at_least(self, image_size=1, max_rows=4, at=2, shot=1, seed=0)
        forms_of(self.head)
        if self.at and self.shot:
            raise InputError("--at projects the head, and --shot replaces it. Give one of them.")


class Estimate(NamedTuple):
    """Accuracies are from 0 to 1, and intervals 90%. All come from rows that a head was not fitted to.

    Attributes:
        name: The data set's.
        model: The encoder's.
        tasks: A row a ``task``, the least accurate first: its labelled ``rows``; the ``accuracy`` to expect
            on new ones, ``low`` to ``high``; the ``majority_accuracy``; the ``balanced_accuracy`` over its
            ``classes``; and the usable ``information`` beside its ``hardness`` H(Y), in nats. With ``at``,
            also the ``projected`` accuracy and its interval. ``head`` is the form that won.
            With ``shot``, ``linear_accuracy`` is the accuracy of that head.
        curve: Each task's ``accuracy`` by its number of training ``rows``.
        classes: The ``accuracy`` of each ``label`` of each task, in order of its ``errors``.
        pairs: The ``share`` of a label's rows that are ``taken_for`` another, in order of the ``errors``.
        disputed: Rows to which a good head surely gives another label, the ``suggested`` one, in order of the
            ``probability`` that is left to their own. Each has its ``file`` or its ``text``.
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
    """Each task's accuracy with the model that a frozen run keeps. Full training usually beats that."""
    settings = settings or EstimateSettings()
    settings = replace(settings, model=usual_model(settings.model, dataset))
    asked, model = chosen_tasks(dataset, settings.tasks), settings.model
    dataset, rows = pilot_rows(
        dataset,
        asked,
        [model],
        split=settings.split,
        most=settings.max_rows or (len(dataset.labels) if is_precomputed(model) else defaults.MAX_ROWS),
        skip_unreadable=settings.skip_unreadable,
        seed=settings.seed,
    )
    groups, named = dataset.groups_of(rows), settings.tasks is not None
    tasks, notes = usable_tasks(dataset, rows, asked, shot=settings.shot, named=named)
    encoder = open_for(model, dataset, rows, settings.image_size, settings.seed)
    features = extract(encoder, dataset, rows)

    curve, fits = settings.curve or bool(settings.at), batches(tasks, len(rows))
    found = [
        tables_of(task, measured, groups, at=settings.at, shot=settings.shot)
        for batch in track(fits, "Fitting", len(fits))
        for task, measured in measure(
            features, batch, groups, settings.head, curve, settings.shot, settings.seed
        )
    ]
    summary, curves, classes, pairs, disputed = (
        pd.concat(each, ignore_index=True) for each in zip(*found, strict=True)
    )
    disputed = disputed.assign(row=rows[disputed.row]).sort_values(
        "probability", kind="stable", ignore_index=True
    )
    for place, (name, values) in enumerate(input_columns(dataset, disputed.row.to_numpy()).items(), 2):
        disputed.insert(place, name, values)
    notes += text_notes(encoder, dataset, rows)
    notes += model_notes(name_of(model), model, encoder, dataset, settings.split)
    if settings.split is None and dataset.splits.keys() - {"train"}:
        notes.append("This uses the rows of every split. To leave the test rows aside, give --split train.")
    return Estimate(
        name=dataset.name,
        model=name_of(model),
        tasks=summary.sort_values("accuracy", kind="stable", ignore_index=True),
        curve=curves,
        classes=classes.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        pairs=pairs.sort_values("errors", ascending=False, kind="stable", ignore_index=True),
        disputed=disputed,
        images=dataset.images,
        settings=settings,
        notes=as_notes(
            [
                *dataset.notes,
                *notes,
                *wild_notes(dataset, rows, features),
                *_warnings(summary, classes, settings),
            ]
        ),
    )


def _warnings(summary: pd.DataFrame, classes: pd.DataFrame, settings: EstimateSettings) -> Iterator[str]:
    yield from weak_notes({row.task: (row.accuracy, row.majority_accuracy) for row in summary.itertuples()})
    for task, lone in classes[classes.rows == 1].groupby("task", sort=False).label:
        yield f"A class of one row cannot be tested, and counts as wrong: {listing(lone)} of {task!r}."
    if len(thin := summary.task[summary.rows < _CHECKED_ROWS * summary.classes]) and not settings.shot:
        yield Note(
            f"With under {_CHECKED_ROWS} rows a class, an estimate is rough: {listing(thin)}.", "warning"
        )
    if settings.at and len(far := summary.task[settings.at > _CHECKED_PROJECTION * summary.rows]):
        yield Note(
            f"A projection past {_CHECKED_PROJECTION} times the pilot is unchecked: {listing(far)}.",
            "warning",
        )
