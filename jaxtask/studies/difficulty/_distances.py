"""Every distance of episodes from the training of some runs: TAD, APNet's d_theta and the rivals."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core.cache import timed
from jaxtask._core.errors import InputError, listing
from jaxtask._core.sampling import some_of_each
from jaxtask.data import Attributes, Dataset, Episodes, load
from jaxtask.data.dataset import NO_YES
from jaxtask.runs.run import Run, own_images
from jaxtask.settings.few_shot import DifficultySettings
from jaxtask.studies._tasks import Form, class_attributes, tad, training_tasks
from jaxtask.studies.rivals import measure_rivals


def shared_attributes(source: Dataset, target: Dataset, novel: np.ndarray) -> Attributes:
    """The attributes that both have, by name: a row for each class of the source, and then of the target."""
    first, second = class_attributes(source), class_attributes(target)
    ours, theirs = _by_name(first), _by_name(second)
    joined = {name: _stacked(ours[name], theirs[name]) for name in ours if name in theirs}
    if not joined:
        raise InputError(
            f"{source.name} and {target.name} have no attribute of the same name. Describe both alike, "
            "as jaxtask annotate does, and give the tables with --attributes and --test-attributes."
        )
    width = max(table.shape[1] for table in joined.values())
    if first.values.ndim == second.values.ndim == 2:
        values = np.stack([table["yes"] for table in joined.values()], axis=1)
    else:
        values = np.stack([np.pad(t, ((0, 0), (0, width - t.shape[1]))) for t in joined.values()], axis=1)
        values[np.isnan(values).any(axis=-1)] = np.nan
    attributes = Attributes(tuple(joined), values)
    known = attributes.known[len(source.class_names) :]
    if blank := [target.class_names[label] for label in np.unique(novel) if not known[label].any()]:
        raise InputError(f"No attribute of {listing(blank)} is known. Add some to the class table.")
    return attributes


def predicted_attributes(run: Run, dataset: Dataset, classes: np.ndarray, most: int) -> np.ndarray:
    """``[classes of the data set, attributes]``: APNet's mean over images of ``classes``; NaN for others."""
    rows = class_sample(run, dataset, classes, most)
    by_image = pd.DataFrame(run.predicted_attributes(rows, dataset), dtype=float)
    return by_image.groupby(dataset.classes[rows]).mean().reindex(range(len(dataset.class_names))).to_numpy()


def class_sample(run: Run, dataset: Dataset, classes: np.ndarray, most: int) -> np.ndarray:
    """The rows of these classes that the run can read, at most ``most`` of each."""
    rows = np.flatnonzero(np.isin(dataset.classes, classes) & run.images(dataset).readable)
    return some_of_each(rows, dataset.classes, most, seed=0)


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


if TYPE_CHECKING:
    from jaxtask.data.loading import TableSource


class Measured(NamedTuple):
    """The values of each distance, the rows of ``Difficulty.times``, and notes."""

    distances: dict[str, "np.ndarray | pd.Series"]
    times: list[tuple[str, int, float, float]]
    notes: list[str]


def same_data(run: Run, other: Run) -> bool:
    """Whether two runs were trained on one data set, however they split it."""
    if run.digests["labels"] != other.digests["labels"]:
        return False
    return run.data == other.data or run.dataset.class_names == other.dataset.class_names


def measure_distances(
    runs: dict[str, Run],
    settings: DifficultySettings,
    dataset: Dataset,
    episodes: Episodes,
    table: "TableSource | Dataset | None",
    own: bool,
) -> Measured:
    """Measures every distance it can. A failure is an error if that distance was asked for, else a note."""
    found, first, count = Measured({}, [], []), next(iter(runs.values())), len(episodes.classes)
    try:
        if not all(
            same_data(run, first) and np.array_equal(run.classes, first.classes) for run in runs.values()
        ):
            raise InputError(
                "The runs were trained on different classes: evaluate each alone for its distances."
            )
        source = first.dataset
        if own and first.settings.solved and not source.class_splits:
            raise InputError("The run took no steps, and its data has no base classes to stand for training.")
    except InputError as reason:
        if table is not None or settings.rivals:
            raise
        return found._replace(notes=[f"No distance from training was measured. {reason}"])
    if table is not None:
        described = load(source, attributes=table)
        found.notes.extend(described.notes[len(source.notes) :])
        source = replace(source, attributes=described.attributes)
    dataset = source if own else dataset
    if not own and (both := {source.class_names[i] for i in first.classes} & _names(dataset, episodes)):
        found.notes.append(
            f"Classes of these episodes have the names of training classes: {listing(sorted(both))}."
        )

    def add(name: str, attributes: Attributes, form: Form, feature_seconds: float = 0) -> None:
        """The rows of ``attributes`` are the classes of the source, and then those of the episodes' data."""
        way, tasks = episodes.classes.shape[1], episodes.classes + len(source.class_names)
        train = training_tasks(
            attributes, first.classes, way=way, count=settings.train_tasks, seed=settings.seed
        )
        found.distances[name], seconds = timed(partial(tad, attributes, tasks, train, form))
        found.times.append((name, count, seconds, feature_seconds))

    try:
        attributes = shared_attributes(source, dataset, episodes.classes)
        add("tad", attributes, "exact")
        add("marginal_tad", attributes, "marginal")
        if not own or source.attributes is None:
            found.notes.append(f"TAD uses {len(attributes.names):,} attributes: {listing(attributes.names)}.")
    except InputError as reason:
        if table is not None:
            raise
        if source.attributes or dataset.attributes:
            found.notes.append(f"TAD was not measured. {reason}")

    apnets = {name: run for name, run in runs.items() if run.attribute_names}
    for name, run in apnets.items():
        own_images(run, source)
        sides = ((source, first.classes), (dataset, episodes.classes))
        means, seconds = timed(
            lambda: [predicted_attributes(run, *side, settings.images_per_class) for side in sides]  # noqa: B023
        )
        column = "d_theta" if len(apnets) == 1 else f"d_theta_{name}"
        add(column, Attributes(run.attribute_names, np.concatenate(means)), "exact", seconds)

    if settings.rivals:
        own_images(first, source)
        rows = class_sample(first, source, first.classes, settings.images_per_class)
        rivals = measure_rivals(
            dataset, episodes, training=source.subset(rows), settings=settings.rivals, seed=settings.seed
        )
        found.distances.update(rivals.distances.items())
        found.times.extend(rivals.times.itertuples(index=False, name=None))
    return found


def _names(dataset: Dataset, episodes: Episodes) -> set[str]:
    return {dataset.class_names[index] for index in np.unique(episodes.classes)}
