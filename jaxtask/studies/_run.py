"""A trained run: its settings, its data and its best weights."""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask.data import Dataset, Episodes, Images, ensure_class_splits, ensure_row_splits, load, load_images
from jaxtask.methods import Variables
from jaxtask.studies._settings import TrainSettings, make_method
from jaxtask.training import AUGMENTATIONS, Model
from jaxtask.training.folder import RunFolder, differences


class DataSource(NamedTuple):
    """The arguments of ``jaxtask.data.load``, which a run keeps so that it can find its data again."""

    path: str
    attributes: str | None = None
    class_column: str | None = None

    def load(self) -> Dataset:
        """Reads the data."""
        return load(self.path, attributes=self.attributes, class_column=self.class_column)

    def absolute(self) -> "DataSource":
        """The same from any working directory."""
        path, attributes = (
            str(Path(name).absolute()) if name and Path(name).exists() else name
            for name in (self.path, self.attributes)
        )
        return DataSource(str(path), attributes, self.class_column)


Data = Dataset | DataSource | str | os.PathLike[str]


def as_source(data: Data) -> Dataset | DataSource:
    """A path becomes a ``DataSource``."""
    return data if isinstance(data, Dataset | DataSource) else DataSource(os.fspath(data))


@dataclass(frozen=True, eq=False)
class Run:
    """What ``train`` and ``open_run`` return.

    Attributes:
        folder: Where it is kept.
        settings: Its settings, with the values that were chosen for those left as None.
        data: The data, or where to find it; None if it was in memory and has not been given again.
        classes: The labels that it was trained on. Output ``i`` of a head stands for ``classes[i]``.
        class_names: Their names.
        attribute_names: The attributes that it predicts, if it is an APNet.
        variables: The weights that did best on validation; without validation, the last.
        step: The steps trained so far.
        best_step: The step of ``variables``.
        log: The lines of ``metrics.csv``.
        notes: What training left out or assumed.
        digests: Of the labels, splits and images that it was trained on.
    """

    folder: Path
    settings: TrainSettings
    data: Dataset | DataSource | None
    classes: np.ndarray
    class_names: tuple[str, ...]
    attribute_names: tuple[str, ...]
    variables: Variables
    step: int
    best_step: int
    log: pd.DataFrame
    notes: tuple[str, ...]
    digests: dict[str, str]

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.settings.method}, {self.step:,} steps>"

    @cached_property
    def dataset(self) -> Dataset:
        """Its data, with the splits that it used. Data whose labels or splits have changed is refused."""
        if self.data is None:
            raise ValueError(f"{self.folder} was trained on data in memory. Give that data when opening it.")
        try:
            given = self.data if isinstance(self.data, Dataset) else self.data.load()
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"The data of {self.folder} was not found. If it has moved, name it with --data. {error}"
            ) from error
        dataset = with_splits(given, self.settings)
        now = label_digests(dataset, self.settings)
        if changed := [
            text.split()[0] for text in differences({name: self.digests[name] for name in now}, now)
        ]:
            raise ValueError(
                f"The {' and '.join(changed)} of {dataset.name} are not those that {self.folder} was "
                "trained on. Give the original data; to test on other classes, give them as the target."
            )
        return dataset

    @property
    def model(self) -> Model:
        """Its method with its weights."""
        method = make_method(self.settings, len(self.attribute_names or self.classes))
        return Model(method, self.variables, self.settings.image_size)

    def in_mode(self, *, transductive: bool) -> "Run":
        """The same weights, predicting transductively or not. Only MAML and RelationNet have both modes."""
        return replace(self, settings=replace(self.settings, transductive=transductive))

    def images(self, dataset: Dataset | None = None) -> Images:
        """The images of a data set, by default its own, at the size that it needs."""
        size = AUGMENTATIONS[self.settings.augmentation or "none"].stored_size(self.settings.image_size)
        return load_images(dataset or self.dataset, size=size, skip_unreadable=self.settings.skip_unreadable)

    def features(self, rows: np.ndarray | None = None, dataset: Dataset | None = None) -> np.ndarray:
        """``[rows, width]``: each image's embedding, by default of all. APNet's is attribute logits."""
        images = self.images(dataset)
        features = self.model.embed(images, np.arange(len(images.pixels)) if rows is None else rows)
        return features.reshape(len(features), -1)

    def logits(self, rows: np.ndarray | None = None, dataset: Dataset | None = None) -> np.ndarray:
        """``[rows, classes]`` from the head of a supervised or Baseline++ run."""
        return self.model.head(self.features(rows, dataset))

    def predicted_attributes(
        self, rows: np.ndarray | None = None, dataset: Dataset | None = None
    ) -> np.ndarray:
        """``[rows, attributes]``: the probability that APNet gives each of ``attribute_names``."""
        if not self.model.method.embeds_attributes:
            raise ValueError(f"{self.settings.method} predicts no attributes; apnet does.")
        return (1 + np.tanh(self.features(rows, dataset) / 2)) / 2

    def episode_logits(self, episodes: Episodes, dataset: Dataset | None = None) -> np.ndarray:
        """``[episodes, way, query, way]`` for episodes of any way, shot and query count."""
        if not self.settings.few_shot:
            raise ValueError(f"{self.folder} is a supervised run. Episodes need a few-shot method.")
        return self.model.episode_logits(self.images(dataset), episodes)


def open_run(folder: str | os.PathLike[str], data: Data | None = None) -> Run:
    """Reopens a run, finished or not. Give ``data`` if it has moved; it is read only when it is needed."""
    store = RunFolder(folder)
    record = store.record()
    if "settings" not in record["fixed"]:
        raise ValueError(
            f"{store.path} was written by fit with a method of its own, so it cannot be rebuilt."
        )
    checkpoint, about = store.restore(), record["about"]
    source = DataSource(**about["source"]) if about["source"] else None
    if source and isinstance(data, str | os.PathLike):
        data = source._replace(path=os.fspath(data))
    notes = tuple(about["notes"])
    if checkpoint.step < record["steps"]:
        notes += (f"{store.path} is unfinished: it has {checkpoint.step:,} of {record['steps']:,} steps.",)
    return Run(
        folder=store.path,
        settings=TrainSettings(**record["fixed"]["settings"], steps=record["steps"]),
        data=source if data is None else as_source(data),
        classes=np.array(about["classes"]),
        class_names=tuple(about.get("class_names", ())),
        attribute_names=tuple(about["attribute_names"]),
        variables=checkpoint.variables,
        step=checkpoint.step,
        best_step=checkpoint.best_step,
        log=pd.DataFrame(checkpoint.log),
        notes=notes,
        digests=record["fixed"]["digests"],
    )


def task_labels(dataset: Dataset, settings: TrainSettings) -> np.ndarray:
    """The label of each row that the run learns."""
    return dataset.classes if settings.task is None else dataset.labels[:, dataset.task_index(settings.task)]


def with_splits(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """The data with something to train on and something to test on. No validation split is made up."""
    if settings.few_shot:
        return ensure_class_splits(dataset, val=False)
    dataset = ensure_row_splits(dataset, val=False)
    labels = task_labels(dataset, settings)
    known = labels[dataset.splits["train"]]
    seen = {
        name: rows for name, rows in dataset.splits.items() if np.isin(labels[rows], known[known >= 0]).any()
    }
    if len(seen) == len(dataset.splits) or "train" not in seen:
        return dataset
    unseen = " and ".join(repr(name) for name in dataset.splits if name not in seen)
    note = f"No label of the {unseen} rows occurs in training, so those rows are not used."
    return ensure_row_splits(replace(dataset, splits=seen, notes=(*dataset.notes, note)), val=False)


def label_digests(dataset: Dataset, settings: TrainSettings) -> dict[str, str]:
    """Digests that change when the labels or the splits do."""
    splits = dataset.class_splits if settings.few_shot else dataset.splits
    members = [np.asarray(splits.get(name, ()), "<i8") for name in ("train", "base", "val", "test", "novel")]
    return {"labels": digest(task_labels(dataset, settings).astype("<i8")), "splits": digest(*members)}


def digest(*arrays: np.ndarray) -> str:
    """A short digest of the arrays' shapes and contents."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()[:16]
