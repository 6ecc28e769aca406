"""The pilot: the labelled rows that a head learns from, with their embeddings, groups and duplicates."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial

import numpy as np

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.notes import Note
from jaxtask._core.sampling import by_turns
from jaxtask.classify.duplicates import (
    NOT_HELD_TOGETHER,
    before_splitting,
    can_hold_together,
    copy_notes,
    find_duplicates,
)
from jaxtask.data import Dataset, ensure_row_splits
from jaxtask.data.dataset import RANDOM
from jaxtask.data.inputs import PATHS, absent, with_present_images, with_text, without_text
from jaxtask.data.splits import with_split
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract, readable
from jaxtask.features.precomputed import is_precomputed, open_features
from jaxtask.metrics.heads.forms import outlier_rows
from jaxtask.settings.pilots import EstimateSettings, RankingSettings

PILOT = "pilot"
"""The reason that a sheet gives for each row outside its calibration sample."""
_MOST_TYPOS = 20
_USUAL_ROWS = 5  # of a label that is surely spelled right


@dataclass(frozen=True, eq=False)
class Pilot:
    """Some ``rows`` of a data set, with their ``features`` and their labels for some ``tasks``.

    ``copies`` has a number for each row that its duplicates share, or is None if none were found. Unless
    ``keep_copies``, duplicates are held out together, as far as that leaves something to test.
    """

    dataset: Dataset
    rows: np.ndarray
    tasks: Sequence[str]
    features: np.ndarray
    copies: np.ndarray | None = None
    keep_copies: bool = False

    @cached_property
    def holds_copies(self) -> bool:
        """Whether there are duplicates, and they are held out together."""
        searched = self.copies is not None and not self.keep_copies
        return searched and can_hold_together(self.dataset, self.rows, self.tasks)

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each row, shared by those that are held out together; None if each is alone."""
        dataset = self.dataset if self.holds_copies else replace(self.dataset, copies=None)
        return dataset.groups_of(self.rows)

    @cached_property
    def at_random(self) -> np.ndarray:
        """Marks the rows of a calibration sample; or else all but those that were picked as informative."""
        return self.dataset.sampled_at_random(self.rows)

    @property
    def calibrated(self) -> bool:
        """Whether its random rows are a calibration sample."""
        return has_sample(self.dataset) and bool(self.at_random.any())

    def labels(self, task: str) -> np.ndarray:
        """Each row's label as an index of ``names(task)``, or -1."""
        return self.dataset.labels[self.rows, self.dataset.task_index(task)]

    def names(self, task: str) -> np.ndarray:
        """The names of all the task's labels, also of those that no row here has."""
        return np.array(self.dataset.label_names[self.dataset.task_index(task)], object)

    def classes(self, task: str) -> tuple[np.ndarray, np.ndarray]:
        """The names of the labels that occur here, and each row's index among those, or -1."""
        present = np.setdiff1d(labels := self.labels(task), -1)
        return self.names(task)[present], np.where(labels < 0, -1, np.searchsorted(present, labels))

    def duplicate_notes(self, effect: str = "") -> list[Note]:
        """A note on any duplicates, with a sentence on the ``effect`` of holding them out together."""
        if self.holds_copies:
            return copy_notes(self.copies, effect)
        return [] if self.copies is None or self.keep_copies else [NOT_HELD_TOGETHER]

    def feature_notes(self, effect_of_copies: str = "") -> list[Note]:
        """Notes on what the features show to a head: duplicates, and extreme outliers."""
        return [*self.duplicate_notes(effect_of_copies), *self._outlier_notes()]

    def label_notes(self) -> list[Note]:
        """Notes on what the labels show: rows that are no random sample, and likely typos."""
        notes = []
        if self.calibrated:
            text = (
                f"The head learns from {len(self.rows):,} rows. Its accuracy, its thresholds and the test "
                f"for a shift come from the {self.at_random.sum():,} of the calibration sample."
            )
            notes.append(Note(text))
            sample = self.dataset.sampled_at_random(self.dataset.rows())
            labelled = (labels_of(self.dataset, self.tasks)[sample] >= 0).any(1)
            if skipped := int((~np.trim_zeros(labelled, "b")).sum()):  # To stop part of the way is harmless.
                text = (
                    f"The sample skips {counted(skipped, 'row')} with no label, which flatters the accuracy "
                    "and any promise. Label every row, with a label such as 'other' for those of no class."
                )
                notes.append(Note(text, "warning"))
            if lacking := [task for task in self.tasks if (self.labels(task)[self.at_random] < 0).all()]:
                text = f"The sample has no labels of {listing(lacking)}, so nothing is promised of those."
                notes.append(Note(text, "warning"))
        elif not self.at_random.any():
            text = (
                "All these rows were picked because they are informative, so the accuracy on them is lower "
                "than on the whole pool. Label the sheet's random rows too."
            )
            notes.append(Note(text, "warning"))
        elif picked := (~self.at_random).sum():
            text = (
                f"{picked:,} rows were picked because they are informative, so they are not a random sample. "
                "The head learns from all rows, and its accuracy is measured on the other "
                f"{self.at_random.sum():,}."
            )
            notes.append(Note(text))
        for task in self.tasks:
            if typos := ", ".join(_typos(self.labels(task), self.names(task))):
                notes.append(Note(f"These labels of {task!r} may be mistyped: {typos}.", "warning"))
        return notes

    def _outlier_notes(self) -> list[Note]:
        outliers = np.flatnonzero(outlier_rows(self.features, np.ones(len(self.rows), bool)))
        if not len(outliers):
            return []
        row, values = int(self.rows[outliers[0]]), self.features[outliers[0]]
        column = np.abs(values - np.median(self.features[:1000], 0)).argmax()
        image = "" if self.dataset.images is None else f" ({self.dataset.images.name(row)})"
        text = (
            f"The feature {values[column]:g} in row {row}{image}, column {column}, is far beyond those of "
            "the other rows (counting from 0). The head limits its weight, but check for a wrong or missing "
            "value."
        )
        if len(outliers) > 1:
            text += f" These rows have such values too: {listing(self.rows[outliers[1:]], 5)}."
        return [Note(text, "warning")]


def has_sample(dataset: Dataset) -> bool:
    """Whether the data holds a calibration sample: it is a sheet whose rows are random or of the pilot."""
    return dataset.sheet is not None and {*dataset.sheet.reasons} <= {RANDOM, PILOT}


def _typos(labels: np.ndarray, names: np.ndarray) -> list[str]:
    """Labels that occur once, and are spelled much like a common label."""
    sizes = np.bincount(labels[labels >= 0], minlength=len(names))
    usual, lone = names[sizes >= _USUAL_ROWS].tolist(), names[sizes == 1][:_MOST_TYPOS]
    near = {name: get_close_matches(name, usual, 1, 0.75) for name in lone if name[-1:].isalpha()}
    return [f"{name!r} for {like[0]!r}" for name, like in near.items() if like]


def make_pilot(
    dataset: Dataset,
    rows: np.ndarray,
    tasks: Sequence[str],
    encoder: Encoder,
    features: np.ndarray,
    keep_copies: bool = False,
) -> Pilot:
    """The pilot of rows whose ``features`` the encoder has given, after a search for their duplicates."""
    if keep_copies:
        return Pilot(dataset, rows, tasks, features, keep_copies=True)
    dataset = find_duplicates(dataset, rows, encoder, features)
    return Pilot(dataset, rows, tasks, features, None if dataset.copies is None else dataset.copies[rows])


def support_pilot(encoder: Encoder, support: Dataset, tasks: Sequence[str], keep_copies: bool) -> Pilot:
    """The pilot of a support's readable labelled rows. The notes of its data set say what was left out."""
    labels, rows, notes = labels_of(support, tasks), example_rows(support), list[str]()
    if len(rows) < len(labels):
        notes.append(f"The support is the 'train' rows of {support.name}.")
    read, features, errors = embed_readable(encoder, support, rows := rows[(labels[rows] >= 0).any(1)])
    notes += [Note(f"In the support: {note}", note.kind) for note in encoder.input_notes(support, read)]
    if errors:
        notes.append(Note(f"Left out {len(errors):,} support rows. {errors[min(errors)]}", "warning"))
    for task, own in zip(tasks, labels.T, strict=True):
        if len(lost := np.setdiff1d(own[rows], [-1, *own[read]])):
            names = listing(support.label_names[support.task_index(task)][label] for label in lost)
            kind = "text" if support.texts else "image"
            raise InputError(f"No support {kind} of {names} can be read. {errors[min(errors)]}")
    support = replace(support, notes=(*support.notes, *notes))
    return make_pilot(support, read, tasks, encoder, features, keep_copies)


def embed_readable(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Those of the rows that can be read, their features, and the error of each of the others."""
    tried, errors = with_text(dataset, rows) if encoder.reads_inputs else (rows, {})
    features = extract(encoder, dataset, tried, errors)
    read = ~np.isin(tried, list(errors))
    return tried[read], features[read], errors


def usual_tasks(dataset: Dataset) -> tuple[tuple[str, ...], list[str]]:
    """The default tasks, with any note: the class task, or else every task with at least two labels."""
    columns = zip(dataset.tasks, dataset.labels.T, strict=True)
    varied = tuple(task for task, own in columns if len(np.unique(own[own >= 0])) > 1)
    tasks = (dataset.class_task,) if dataset.class_task else varied or dataset.tasks
    others = [task for task in varied if task not in tasks]
    return tasks, [f"Only {tasks[0]!r} is learned. For {listing(others, 3)}, give --task."] if others else []


def labels_of(dataset: Dataset, tasks: Sequence[str]) -> np.ndarray:
    """The tasks' columns of labels, ``[rows, tasks]``."""
    return dataset.labels[:, [dataset.task_index(task) for task in tasks]]


def example_rows(dataset: Dataset) -> np.ndarray:
    """The rows that show what each class looks like: all, or "train" if other rows test the same classes."""
    return dataset.rows(None if dataset.class_splits or "train" not in dataset.splits else "train")


def learning_rows(dataset: Dataset, split: str | None) -> np.ndarray:
    """The rows of a split, or "all". By default, all that the data does not set aside as "val" or "test"."""
    if split is None and dataset.splits:
        return ensure_row_splits(dataset, val=False, test=False).splits["train"]
    return dataset.rows() if split in (None, "all") else with_split(dataset, split).rows(split)


def choose_rows(
    dataset: Dataset,
    tasks: Sequence[str],
    models: Collection[object],
    most: int,
    settings: EstimateSettings | RankingSettings,
) -> tuple[Dataset, np.ndarray]:
    """The data with its split and notes, and up to ``most`` labelled rows that all the models can read."""
    files = [model for model in models if is_precomputed(model)]
    only_files, split, skip_unreadable = len(files) == len(models), settings.split, settings.skip_unreadable
    dataset, notes = dataset if files else with_present_images(dataset), list[str]()
    if split not in (None, "all"):
        divide = partial(with_split, split=split)
        if not settings.keep_copies:
            dataset = before_splitting(dataset, divide, files[0] if only_files else None)
        dataset = replace(divide(dataset), copies=None)
    labels, rows = labels_of(dataset, tasks), learning_rows(dataset, split)
    if split is None and (aside := len(labels) - len(rows)):
        notes.append(f"Left out the {counted(aside, 'row')} that the data sets aside; see --split.")
    if not (labelled := (labels[rows] >= 0).any(1)).all():
        notes.append(f"Left out {(~labelled).sum():,} rows with no label.")
        rows = rows[labelled]
    if not only_files and (empty := without_text(dataset, rows)).any():
        notes.append(f"Left out {counted(int(empty.sum()), 'row')} with no text.")
        rows = rows[~empty]
    queue = rows[shuffled(labels[rows], dataset.groups_of(rows), np.random.default_rng(settings.seed))]
    if has_sample(dataset):  # If not all rows are used, the sample's are.
        queue = queue[np.argsort(~dataset.sampled_at_random(queue), kind="stable")]
    if skip_unreadable and not files and 0 < (gone := absent(dataset, queue)).sum() < len(queue):
        text = f"Left out {gone.sum():,} of {len(queue):,} rows, whose images are missing."
        notes.append(Note(text, "warning"))
        queue = queue[~gone]
    rows, tried = queue[:0], 0
    while len(rows) < most and tried < len(queue):  # Other rows replace those that are skipped.
        some = queue[tried : tried + most - len(rows)]
        tried += len(some)
        rows = np.concatenate([rows, _readable(dataset, some, files) if skip_unreadable else some])
    if tried and not len(rows):
        raise InputError(f"Nothing in {dataset.name} can be read. {'' if files else PATHS}".rstrip())
    if tried > len(rows):
        share = f", of the {tried:,} that were tried" if tried < len(queue) else ""
        notes.append(f"Left out {tried - len(rows):,} unreadable rows{share}.")
    if tried < len(queue):
        notes.append(f"Scored a sample of {most:,} of the {len(queue):,} rows; see --max-rows.")
    return replace(dataset, notes=(*dataset.notes, *notes)), np.sort(rows)


def _readable(dataset: Dataset, rows: np.ndarray, files: list[object]) -> np.ndarray:
    """The rows whose image, if any, can be read, and whose precomputed features are finite."""
    for file in files:
        with suppress(InputError):  # Extraction will say what is wrong with the file.
            rows = rows[readable(open_features(file), dataset, rows)]
    return rows if dataset.images is None else rows[readable(None, dataset, rows)]


def shuffled(labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """An order of the rows of ``[n, T]`` labels; for a single task, class by class."""
    return by_turns(rng, labels[:, 0] if labels.shape[1] == 1 else np.zeros(len(labels), int), groups)
