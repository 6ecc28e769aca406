"""Which rows of a data set a run's network has learned. Whatever is measured on those flatters it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask.classify.pilot import learning_rows
from jaxtask.data import Dataset
from jaxtask.data.inputs import input_keys
from jaxtask.data.loading import DataSource
from jaxtask.runs.data import label_digests, task_labels, training_rows, with_splits, with_test_of_rest
from jaxtask.runs.record import Record, is_run, read_record, stored_rows
from jaxtask.training.folder import RunFolder


def learned_rows(
    models: Iterable[Any], dataset: Dataset, tasks: Sequence[str] = (), *, validated: bool = True
) -> np.ndarray:
    """Marks the rows whose image or text one of the models was trained or ``validated`` on.

    Rows are known by their content, so the data may have been sorted, filtered or extended since. Given
    ``tasks``, only a model that learned one of them counts.
    """
    learned = np.zeros(len(dataset.labels), bool)
    for record, folder in (each for model in models for each in _lineage(model)):
        if record.tasks or (tasks and not {*tasks} & {*record.settings.tasks}):
            continue
        same, own = has_own_labels(record, dataset), _stored(record, folder)
        if same and (own is None or len(learned) > defaults.MAX_ROWS):  # So many are not read again.
            own = own or with_splits(dataset, record.settings, record.copies)
            learned[_rows(record, own, validated)] = True
        elif own and (dataset.texts or dataset.images is not None):
            known = {*input_keys(own, _rows(record, own, validated))} - {""}
            learned |= [key in known for key in input_keys(dataset, dataset.rows())]
    return learned


def set_learned_apart(
    models: Iterable[Any], dataset: Dataset, split: str | None, tasks: Sequence[str] = ()
) -> tuple[Dataset, str | None]:
    """The data and the split on which to measure these models. By default, all that they have not learned."""
    learned = learned_rows(models, dataset, tasks)
    dataset = replace(dataset, notes=(*dataset.notes, *learned_notes(dataset, learned, split)))
    if split or not learned.any():
        return dataset, split
    return with_test_of_rest(dataset, learned), "test"


def learned_notes(dataset: Dataset, learned: np.ndarray, split: str | None) -> list[Note]:
    """Says that the ``learned`` rows are left out or, if a split that was asked for has some, warns."""
    if not (count := learned.sum() and learned[learning_rows(dataset, split or "all")].sum()):
        return []
    if split:
        text = f"The model was trained on {count:,} of these rows, which flatters its accuracy and promises."
        return [Note(text, "warning")]
    return [Note(f"Left out the {count:,} rows that the model was trained on, since they would flatter it.")]


def has_own_labels(record: Record, dataset: Dataset) -> bool:
    """Whether the data's labels are those that the run was trained on."""
    with suppress(InputError):  # Data without the run's task is not its data.
        return label_digests(dataset, record.settings)["labels"] == record.digests["labels"]
    return False


def _lineage(model: Any) -> Iterator[tuple[Record, Path]]:
    """The record and folder of a run, of the run that it began from, and so on."""
    met = set[Path]()
    with suppress(InputError):  # Opening a damaged run says what is wrong.
        while isinstance(model, Record) or is_run(model):
            if (folder := RunFolder(getattr(model, "folder", model)).path.resolve()) in met:
                return
            met.add(folder)
            yield (record := model if isinstance(model, Record) else read_record(RunFolder(folder))), folder
            model = record.settings.backbone


def _stored(record: Record, folder: Path) -> Dataset | None:
    """A run's rows as they were, if it kept them and their inputs are still to be had."""
    source = getattr(record, "data", None)  # An open run has followed its data, if that moved.
    if not isinstance(source, DataSource):
        source = record.source and DataSource(*record.source, record.reading)
    with suppress(InputError):
        return stored_rows(record, folder, source, changed=True)
    return None


def _rows(record: Record, own: Dataset, validated: bool) -> np.ndarray:
    rows, few_shot = training_rows(own, record.settings), record.settings.few_shot
    if validated and "val" in (own.class_splits if few_shot else own.splits):
        rows = np.append(rows, own.class_rows("val") if few_shot else own.splits["val"])
    return rows[(task_labels(own, record.settings)[rows] >= 0).any(1)]
