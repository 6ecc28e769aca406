"""`Dataset`, which every reader returns, and its parts."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing, suggest
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.sampling import joined

MISSING = -1
NO_YES = ("no", "yes")
RANDOM, REPRESENTATIVE, UNCERTAIN = REASONS = ("random", "representative", "uncertain")


class Texts(tuple[str, ...]):
    """A string for each row, empty where there is none, with the ``columns`` or ``files`` they came from."""

    columns: tuple[str, ...]
    files: tuple[str, ...]

    def __new__(cls, values: Iterable[Any], columns: Sequence[str] = (), files: Sequence[str] = ()) -> Self:
        if isinstance(values, str):
            raise InputError("Texts are a list of strings, with one for each row.")
        texts = super().__new__(cls, map(_as_text, values))
        texts.columns, texts.files = tuple(columns), tuple(files)
        return texts

    def __repr__(self) -> str:
        return f"<{len(self):,} texts>"

    def take(self, rows: np.ndarray) -> "Texts":
        """The texts of these rows."""
        files = self.files and [self.files[row] for row in rows]
        return Texts([self[row] for row in rows], self.columns, files)

    @property
    def filled(self) -> np.ndarray:
        """Marks the rows whose text is not blank."""
        return np.array([bool(text.strip()) for text in self], bool)


def _as_text(value: object) -> str:
    """A value as valid text: empty if it is missing, and with "?" for half an emoji (a lone surrogate)."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    import pandas as pd

    if pd.isna(value) is not True:
        raise InputError(f"A text is a string, not {value!r:.60}.")
    return ""


class ImageSource(Protocol):
    """The protocol for a data set's images, one per row. No image is read until it is asked for."""

    def __len__(self) -> int: ...

    def name(self, row: int) -> str:
        """The path or id by which a message names this image."""

    def read(self, row: int) -> bytes | np.ndarray:
        """A row's image: the bytes of its file, or uint8 pixels ``[height, width, 3]``."""

    def fingerprint(self) -> str:
        """A digest that changes when any image does."""


class Attributes(NamedTuple):
    """Class attributes: what is known of each class, such as whether it has stripes.

    ``values`` is ``[classes, attributes]``: the probability that a class has an attribute, NaN if unknown.
    If any attribute has several values (red, green, blue), it is ``[classes, attributes, values]`` instead:
    a distribution over each attribute's ``value_names``, padded with zeros, and all NaN if unknown.
    """

    names: tuple[str, ...]
    values: np.ndarray
    value_names: tuple[tuple[str, ...], ...] = ()

    @property
    def known(self) -> np.ndarray:
        """``[classes, attributes]``: true where the value is known."""
        return ~np.isnan(self.values if self.values.ndim == 2 else self.values[..., 0])

    def one_hot(self) -> "Attributes":
        """The attributes as probabilities ``[classes, columns]``, with multi-valued ones one-hot encoded.

        This suits regression and training. For distances, use the original, where each attribute counts once.
        """
        if self.values.ndim == 2:
            return self
        columns = {}
        for attribute, (name, values) in enumerate(zip(self.names, self.value_names, strict=True)):
            if values == NO_YES:
                columns[name] = self.values[:, attribute, 1]
            else:
                columns |= {f"{name}={v}": self.values[:, attribute, i] for i, v in enumerate(values)}
        return Attributes(tuple(columns), np.stack(list(columns.values()), axis=1))


class UnclearInput(Note):
    """A note on where the texts or images may be, when none were read."""


class EmptyRows(Note):
    """A note that a table's empty rows were skipped, which may explain extra rows in a file of features."""


class Sheet(NamedTuple):
    """For a sheet from ``jaxtask pick``: each row's index in the pool (or -1), and its reason (or "")."""

    pool_rows: np.ndarray
    reasons: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples with their labels and, where the source has them, classes, attributes, splits and inputs.

    Attributes:
        name: What reports call it.
        tasks: The name of each column of ``labels``.
        labels: ``[rows, tasks]`` integers that index ``label_names``; -1 where a label is missing.
        label_names: Per task, the name of each label. A yes/no task has no at 0 and yes at 1.
        class_task: The task whose labels are the classes: species, identity, scene.
        splits: Row indices of "train", "val" and "test", where the source divides its rows.
        class_splits: Class indices of "base", "val" and "novel", where the source divides its classes.
        attributes: Class attributes, from the user's class table or as the papers derive them.
        continuous_attributes: The class attributes before any thresholding or selection.
        images: The image of each row.
        parts: Keypoints ``[rows, parts, 2]`` as x and y in the stored image's pixels; NaN where hidden.
        notes: What the reader left out or assumed, for the user to see.
        groups: A number for each row, shared by the rows of one image or subject, which are held out
            together. None if all rows are independent.
        texts: The text of each row, in place of an image. Any list of strings may be given.
        copies: A number for each row, shared by exact or near duplicates. Like a group, they are held out
            together, but the data's own splits stay as they are.
        sheet: For a sheet from ``jaxtask pick``, each row's index in the pool and why it was picked.
        ids: By name, a table's columns of ids that have another value in each row.
        subjects: By name, its columns of ids that rows share, such as a patient's. A sheet repeats them.
        numbers: For labels that were given as numbers beside their inputs, each task's number for each name.
        tags: For each column of tags that was read, the task of each tag.
        origin: If it has a calibration sample, the command-line arguments that read its pilot.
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
    groups: np.ndarray | None = None
    texts: Texts | None = None
    copies: np.ndarray | None = None
    sheet: Sheet | None = None
    ids: Mapping[str, np.ndarray] = field(default_factory=dict)
    subjects: Mapping[str, np.ndarray] = field(default_factory=dict)
    numbers: dict[str, dict[str, Any]] = field(default_factory=dict)
    tags: dict[str, dict[str, str]] = field(default_factory=dict)
    origin: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", as_notes(self.notes))
        if self.texts is not None:
            if not isinstance(self.texts, Texts):
                object.__setattr__(self, "texts", Texts(self.texts))
            if len(self.texts) != len(self.labels) or self.images is not None:
                raise InputError(f"Give a text for each of the {len(self.labels):,} rows, and no images.")
        if self.groups is not None:
            if np.shape(self.groups) != self.labels.shape[:1]:
                raise InputError(f"groups has shape {np.shape(self.groups)}. Give one value for each row.")
            _, numbers = np.unique(self.groups, return_inverse=True, equal_nan=False)
            object.__setattr__(self, "groups", numbers)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self.labels):,} rows, {len(self.tasks):,} tasks>"

    def task_index(self, task: str) -> int:
        """The column of a task, by name."""
        if task not in self.tasks:
            why = " ".join(note for note in self.notes if repr(task) in note)
            raise InputError(f"{self.name} has no task {task!r}. {suggest(task, self.tasks)} {why}".rstrip())
        return self.tasks.index(task)

    def class_index(self, name: str) -> int:
        """The index of a class, by name."""
        if name not in self.class_names:
            raise InputError(f"{self.name} has no class {name!r}. {suggest(name, self.class_names)}")
        return self.class_names.index(name)

    def rows(self, split: str | None = None) -> np.ndarray:
        """The row indices of a split, such as "train" or "novel"; all rows for None.

        "val" means the validation rows if there are any, and otherwise the rows of the validation classes.
        """
        if split is None:
            return np.arange(len(self.labels))
        if split in self.splits:
            return self.splits[split]
        if split in self.class_splits:
            return self.class_rows(split)
        names = dict.fromkeys([*self.splits, *self.class_splits])
        remedy = suggest(split, names) if names else "It is not split: a table needs a column named 'split'."
        raise InputError(f"{self.name} has no split {split!r}. {remedy}")

    def class_rows(self, split: str) -> np.ndarray:
        """Row indices of the examples of the "base", "val" or "novel" classes."""
        if split not in self.class_splits:
            remedy = suggest(split, self.class_splits) if self.class_splits else "Its classes are not split."
            raise InputError(f"{self.name} has no class split {split!r}. {remedy}")
        return np.flatnonzero(np.isin(self.classes, self.class_splits[split]))

    @property
    def classes(self) -> np.ndarray:
        """The class of each row."""
        return self.labels[:, self._class_column()]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class."""
        return self.label_names[self._class_column()]

    def _class_column(self) -> int:
        if self.class_task is None:
            raise InputError(
                f"{self.name} has no column of classes. Name that column 'class', or give its name as "
                f"--class-column (class_column in Python). The columns are {listing(self.tasks)}."
            )
        return self.task_index(self.class_task)

    def groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        """A group number for each of these rows, shared by duplicates too; None if the data has neither."""
        groups = self.groups if self.copies is None else joined(self.copies, self.groups)
        return None if groups is None else groups[rows]

    def sampled_at_random(self, rows: np.ndarray) -> np.ndarray:
        """A mask of all the rows except those that ``jaxtask pick`` chose for being informative."""
        if self.sheet is None:
            return np.ones(len(rows), bool)
        return np.isin(self.sheet.reasons[rows], [RANDOM, ""])

    def subset(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        """The data set with only these rows, given as indices or as a mask, in the order given.

        Labels and classes keep their numbers. A class with no rows left is dropped from its class split.
        """
        chosen = indices(self, rows)
        splits = {name: np.flatnonzero(np.isin(chosen, held)) for name, held in self.splits.items()}
        classes = {name: c[np.isin(c, self.classes[chosen])] for name, c in self.class_splits.items()}
        return replace(
            self,
            labels=self.labels[chosen],
            splits=nonempty(splits),
            class_splits=nonempty(classes),
            images=None if self.images is None else _take(self.images, chosen),
            texts=None if self.texts is None else self.texts.take(chosen),
            parts=None if self.parts is None else self.parts[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            copies=None if self.copies is None else self.copies[chosen],
            sheet=self.sheet and Sheet._make(column[chosen] for column in self.sheet),
            ids={name: own[chosen] for name, own in self.ids.items()},
            subjects={name: own[chosen] for name, own in self.subjects.items()},
        )


def without_labels(name: str, rows: int, notes: Iterable[str], **inputs: Any) -> Dataset:
    """A data set that has no tasks, with ``images`` or ``texts`` if any."""
    return Dataset(name, (), np.empty((rows, 0), np.int8), (), notes=tuple(notes), **inputs)


def of_classes(name: str, class_names: Iterable[str], classes: np.ndarray, **fields: Any) -> Dataset:
    """A data set whose only task is "class"."""
    labels = classes[:, None].astype(np.int32)
    return Dataset(name, ("class",), labels, (tuple(class_names),), "class", **fields)


def indices(dataset: Dataset, rows: Sequence[int] | np.ndarray | None) -> np.ndarray:
    """Checked row indices, from indices or a mask; all rows for None."""
    chosen = np.asarray(dataset.rows() if rows is None else rows)
    try:
        chosen = dataset.rows()[chosen if chosen.size else []]
    except IndexError as error:
        raise InputError(f"Rows of {dataset.name} must be indices or a mask: {error}") from None
    if chosen.ndim != 1:
        raise InputError(f"Rows of {dataset.name} must be a list of indices, not of shape {chosen.shape}.")
    return chosen


def _take(images: ImageSource, rows: np.ndarray) -> ImageSource:
    return images.take(rows) if hasattr(images, "take") else _SomeImages(images, rows)


@dataclass(frozen=True, eq=False)
class _SomeImages:
    whole: ImageSource
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, row: int) -> str:
        return self.whole.name(int(self.rows[row]))

    def read(self, row: int) -> bytes | np.ndarray:
        return self.whole.read(int(self.rows[row]))

    def fingerprint(self) -> str:
        return hashlib.sha256(self.whole.fingerprint().encode() + self.rows.tobytes()).hexdigest()


def require_images(dataset: Dataset) -> ImageSource:
    """The data set's images. Raises InputError if it has none."""
    if dataset.texts is not None:
        raise InputError(
            f"{dataset.name} has no images: it holds text, and this needs pixels. On text, use estimate, "
            f"rank, embed, train --freeze or predict, with a model of text such as {defaults.TEXT_ENCODER}."
        )
    if dataset.images is None or not len(dataset.images):
        remedy = (
            "Give a folder of images, or a data set together with its images. A table needs a column of "
            "paths, a pattern such as --images 'photos/{id}.jpg', or a column of text as --text. In Python, "
            "give features or images apart from their labels, as in jaxtask.estimate(features, labels)."
        )
        raise InputError(f"{dataset.name} has no images. {unclear_input(dataset) or remedy}")
    return dataset.images


def require_texts(dataset: Dataset) -> Texts:
    """The data set's texts. Raises InputError if it has none."""
    if dataset.texts is None:
        remedy = "Name a table's column of text with --text, or give a folder of .txt files for each class."
        problem = f"{dataset.name} has no text, which this model reads."
        raise InputError(unclear_input(dataset) or f"{problem} {remedy}")
    return dataset.texts


def unclear_input(dataset: Dataset) -> str:
    """The reader's hints on where the images or texts may be; empty if there are none."""
    return " ".join(note for note in dataset.notes if isinstance(note, UnclearInput))


def nonempty(splits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The splits that hold something."""
    return {name: members for name, members in splits.items() if len(members)}
