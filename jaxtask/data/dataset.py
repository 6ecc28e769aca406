"""The one form that every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

MISSING = -1


class ImageSource(Protocol):
    """The images of a data set's rows. Nothing is touched until it is asked for."""

    def __len__(self) -> int: ...

    def name(self, row: int) -> str:
        """The path or id by which a message names this image."""

    def read(self, row: int) -> bytes | np.ndarray:
        """The encoded file, or uint8 pixels ``[height, width, 3]``."""

    def fingerprint(self) -> str:
        """A digest that changes when any image does."""


class Attributes(NamedTuple):
    """What is known of each class.

    ``values`` is ``[classes, attributes]``: the probability that a class has an attribute, NaN if unknown.
    """

    names: tuple[str, ...]
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples with their labels and, where the source has them, classes, attributes, splits and images.

    Attributes:
        name: What reports call it.
        tasks: The name of each column of ``labels``.
        labels: ``[rows, tasks]`` integers that index ``label_names``; -1 where a label is missing.
        label_names: Per task, the name of each label. A yes/no task has no at 0 and yes at 1.
        class_task: The task whose labels are the classes: species, identity, scene.
        splits: Row indices of "train", "val" and "test", where the source divides its rows.
        class_splits: Class indices of "base", "val" and "novel", where the source divides its classes.
        attributes: Class attributes by the papers' recipe, or as the user's class table gives them.
        continuous_attributes: The same before any threshold or selection.
        images: The image of each row.
        parts: ``[rows, parts, 2]`` x and y in the pixels of the stored image; NaN where a part is hidden.
        notes: What the reader left out or assumed, for the user to see.
    """

    name: str
    tasks: tuple[str, ...]
    labels: np.ndarray
    label_names: tuple[tuple[str, ...], ...]
    class_task: str | None = None
    splits: Mapping[str, np.ndarray] = field(default_factory=dict)
    class_splits: Mapping[str, np.ndarray] = field(default_factory=dict)
    attributes: Attributes | None = None
    continuous_attributes: Attributes | None = None
    images: ImageSource | None = None
    parts: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def task_index(self, task: str) -> int:
        """The column of a task, by name."""
        return self.tasks.index(task)

    def rows(self, split: str | None = None) -> np.ndarray:
        """Row indices of a split of rows or of classes; all rows for None."""
        return np.arange(len(self.labels)) if split is None else self.splits[split]

    @property
    def classes(self) -> np.ndarray:
        """The class of each row."""
        return self.labels[:, self.task_index(self.class_task or "")]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class."""
        return self.label_names[self.task_index(self.class_task or "")]
