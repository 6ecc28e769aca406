"""Attributes of training and tested classes together: those that two data sets share, or APNet's own."""

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask._core.sampling import some_of_each
from jaxtask._core.wording import listing
from jaxtask.data import Attributes, Dataset
from jaxtask.data.dataset import NO_YES
from jaxtask.runs.run import Run
from jaxtask.studies._shared.classes import class_attributes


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
