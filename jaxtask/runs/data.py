"""The data as a run sees it: where it is, and its labels, splits and images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxtask._core.digests import digest
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Dataset, Images, ensure_class_splits, ensure_row_splits, load, load_images
from jaxtask.data._images.sources import pictured
from jaxtask.data.dataset import MISSING, NO_YES
from jaxtask.models import Framing
from jaxtask.runs.base import Base
from jaxtask.runs.feature_files import is_feature_file
from jaxtask.runs.settings import TrainSettings
from jaxtask.training import AUGMENTATIONS

_pixel_digests: dict[object, str] = {}


class _Place(NamedTuple):
    path: str
    attributes: str | None = None
    class_column: str | None = None


class DataSource(_Place):
    """The arguments of ``jaxtask.data.load``, which a run keeps so that it can find its data again.

    ``reading`` is not one of the tuple's fields.
    """

    reading = GUESSING

    def __new__(
        cls,
        path: str,
        attributes: str | None = None,
        class_column: str | None = None,
        reading: Reading = GUESSING,
    ) -> Self:
        source = super().__new__(cls, path, attributes, class_column)
        source.reading = reading
        return source

    def _replace(self, **changes: Any) -> Self:  # type: ignore[override, misc]
        return type(self)(**{**self._asdict(), "reading": self.reading, **changes})

    def load(self) -> Dataset:
        """Reads the data."""
        return load(
            self.path, attributes=self.attributes, class_column=self.class_column, reading=self.reading
        )

    def absolute(self) -> "DataSource":
        """The same from any working directory."""
        path, attributes = (
            str(Path(name).absolute())
            if name and not str(name).startswith("tfds:") and Path(name).exists()
            else name
            for name in (self.path, self.attributes)
        )
        return self._replace(path=path, attributes=attributes)


def followed(path: str, *moves: tuple[str | None, str | os.PathLike[str]]) -> str:
    """Where a file is now: in its place, or else beside one of the things that moved ``(from, to)``."""
    if not Path(path).is_absolute():
        return path
    places = [os.path.normpath(Path(to, os.path.relpath(path, start))) for start, to in moves if start]
    return next((place for place in (path, *places) if Path(place).exists()), path)


Data = Dataset | DataSource | str | os.PathLike[str]


def as_source(data: Data) -> Dataset | DataSource:
    """A path becomes a ``DataSource``."""
    return data if isinstance(data, Dataset | DataSource) else DataSource(os.fspath(data))


def portable(data: Data) -> Dataset | DataSource:
    """The data as a process in another working directory can find it."""
    source = as_source(data)
    return source if isinstance(source, Dataset) else source.absolute()


def as_dataset(data: Data) -> Dataset:
    """Reads the data, unless it is in memory."""
    source = as_source(data)
    return source if isinstance(source, Dataset) else source.load()


def with_attribute_tasks(dataset: Dataset) -> Dataset:
    """If the classes are the only task, each class attribute becomes a yes/no task of the class's rows."""
    if dataset.attributes is None or dataset.tasks != (dataset.class_task,):
        return dataset
    names, values, _ = dataset.attributes.one_hot()
    answers = np.where(np.isnan(values), MISSING, values >= 0.5)[dataset.classes]
    answers[dataset.classes < 0] = MISSING
    note = "An image has the attributes of its class: yes from a probability of 50%."
    return replace(
        dataset,
        tasks=(*dataset.tasks, *names),
        labels=np.hstack([dataset.labels, answers]).astype(dataset.labels.dtype),
        label_names=(*dataset.label_names, *[NO_YES] * len(names)),
        notes=(*dataset.notes, note),
    )


def stored_framing(settings: TrainSettings, base: Base | None) -> Framing:
    """That of the images from which the settings' augmentation crops."""
    if base:
        return base.framing
    return Framing(AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.image_size))


def stored_images(dataset: Dataset, settings: TrainSettings, base: Base | None) -> Images:
    """The images so framed, or the file of features that stands in for them."""
    if base and base.network is None:
        return Images(base.arrays["features"], None, np.ones(len(dataset.labels), bool))
    return load_images(dataset, size=stored_framing(settings, base), skip_unreadable=settings.skip_unreadable)


def usable_rows(rows: np.ndarray, labels: np.ndarray, images: Images) -> np.ndarray:
    """Those that have a label and a readable image."""
    return rows[(labels[rows] >= 0) & images.readable[rows]]


def example_rows(dataset: Dataset) -> np.ndarray:
    """The rows that show what each class looks like: all, or "train" if other rows test the same classes."""
    return dataset.rows(None if dataset.class_splits or "train" not in dataset.splits else "train")


def some_rows(dataset: Dataset, rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A random choice of at most ``most`` of these rows from each class, in order."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return np.sort(pd.Series(shuffled).groupby(dataset.classes[shuffled]).head(most))


def task_labels(dataset: Dataset, settings: TrainSettings) -> np.ndarray:
    """The label of each row that the run learns."""
    return dataset.classes if settings.task is None else dataset.labels[:, dataset.task_index(settings.task)]


def with_images(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """The rows of a partial release. All stay if absent images are skipped, or features stand in."""
    return dataset if settings.skip_unreadable or is_feature_file(settings.backbone) else pictured(dataset)


def with_splits(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """The data with something to train on and something to test on, and to validate on if that is asked."""
    dataset = with_images(dataset, settings)
    if settings.few_shot:
        every_class_is_new = settings.solved and not dataset.class_splits
        return dataset if every_class_is_new else ensure_class_splits(dataset, val=settings.draw_val)
    if settings.task is not None and settings.task not in dataset.tasks:
        dataset = with_attribute_tasks(dataset)
    dataset = with_test_rows(dataset, task_labels(dataset, settings)[:, None])
    return ensure_row_splits(dataset) if settings.draw_val else dataset


def with_test_rows(dataset: Dataset, labels: np.ndarray) -> Dataset:
    """The data with "train" and "test" rows, less any split with none of training's ``labels [rows, T]``."""
    dataset = ensure_row_splits(dataset, val=False)
    known = [(column, np.setdiff1d(column[dataset.splits["train"]], MISSING)) for column in labels.T]
    seen = {
        name: rows
        for name, rows in dataset.splits.items()
        if any(np.isin(column[rows], values).any() for column, values in known)
    }
    if len(seen) == len(dataset.splits) or "train" not in seen:
        return dataset
    unseen = " and ".join(repr(name) for name in dataset.splits if name not in seen)
    note = f"No label of the {unseen} rows occurs in training, so those rows are not used."
    return ensure_row_splits(replace(dataset, splits=seen, notes=(*dataset.notes, note)), val=False)


def label_digests(dataset: Dataset, settings: TrainSettings) -> dict[str, str]:
    """Digests that change when the labels, the splits or the groups do."""
    splits = dataset.class_splits if settings.few_shot else dataset.splits
    members = [np.asarray(splits.get(name, ()), "<i8") for name in ("train", "base", "val", "test", "novel")]
    members += [] if dataset.groups is None else [dataset.groups.astype("<i8")]
    return {"labels": digest(task_labels(dataset, settings).astype("<i8")), "splits": digest(*members)}


def pixel_digest(images: Images) -> str:
    """Of the decoded pixels, which stay the same when files move. A cache file is read once a process."""
    if not isinstance(images.pixels, np.memmap):
        return digest(images.pixels)
    key = images.pixels.filename, images.readable.tobytes()
    if key not in _pixel_digests:
        _pixel_digests[key] = digest(images.pixels)
    return _pixel_digests[key]


def class_digests(dataset: Dataset, images: Images) -> dict[int, str]:
    """The same for each class that has rows."""
    members = pd.Series(dataset.classes).groupby(dataset.classes).indices
    return {int(label): digest(images.pixels[rows]) for label, rows in members.items() if label >= 0}
