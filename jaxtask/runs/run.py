"""A trained run: its settings, its data and its best weights."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError
from jaxtask.data import Dataset, Episodes, Images
from jaxtask.methods import Variables
from jaxtask.runs.data import (
    Data,
    DataSource,
    as_dataset,
    as_source,
    label_digests,
    stored_images,
    with_splits,
)
from jaxtask.runs.settings import TrainSettings, make_method
from jaxtask.training import Model
from jaxtask.training.folder import RunFolder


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
            raise InputError(f"{self.folder} was trained on data in memory. Give that data when opening it.")
        try:
            given = as_dataset(self.data)
        except FileNotFoundError as error:
            raise MissingError(
                f"The data of {self.folder} was not found. If it has moved, name it with --data. {error}"
            ) from error
        dataset = with_splits(given, self.settings)
        now = label_digests(dataset, self.settings)
        if changed := [name for name in now if now[name] != self.digests[name]]:
            raise InputError(
                f"The {' and '.join(changed)} of {dataset.name} are not those that {self.folder} was "
                "trained on. Give the original data; to test on other classes, give them as the target."
            )
        return dataset

    @property
    def model(self) -> Model:
        """Its method with its weights."""
        method = make_method(self.settings, len(self.attribute_names or self.classes))
        return Model(method, self.variables, self.settings.image_size)

    def in_mode(self, *, transductive: bool | None) -> "Run":
        """The same weights, predicting transductively or not (MAML, RelationNet); None is as trained."""
        if transductive is None:
            return self
        return replace(self, settings=replace(self.settings, transductive=transductive))

    def images(self, dataset: Dataset | None = None) -> Images:
        """The images of a data set, by default its own, at the size that it needs."""
        return stored_images(dataset or self.dataset, self.settings)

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
            raise InputError(f"{self.settings.method} predicts no attributes; apnet does.")
        return (1 + np.tanh(self.features(rows, dataset) / 2)) / 2

    def episode_logits(self, episodes: Episodes, dataset: Dataset | None = None) -> np.ndarray:
        """``[episodes, way, query, way]`` for episodes of any way, shot and query count."""
        require_few_shot(self)
        return self.model.episode_logits(self.images(dataset), episodes)


def require_few_shot(run: Run) -> None:
    """Refuses a supervised run."""
    if not run.settings.few_shot:
        raise InputError(
            f"{run.folder} is a supervised run, which cannot learn new classes. "
            "Train a few-shot method, such as --method protonet."
        )


def open_run(folder: str | os.PathLike[str], data: Data | None = None) -> Run:
    """Reopens a run, finished or not. Give ``data`` if it has moved; it is read only when it is needed."""
    store = RunFolder(folder)
    record = store.record()
    if "settings" not in record["fixed"]:
        raise InputError(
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
