"""A table with a row for each example and a column for each task."""

import os
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.data._images.sources import SUFFIXES, ImageFiles
from jaxtask.data._tables.columns import Column, Notes, Table, as_labels, without_gaps
from jaxtask.data._tables.formats import TableSource, read_table, table_name
from jaxtask.data._tables.roles import (
    class_column_of,
    is_dates,
    is_id,
    is_measurement,
    is_named_id,
    is_remarks,
    may_be_measurement,
    split_column_of,
    splits_of,
)
from jaxtask.data.dataset import MISSING, Dataset, nonempty
from jaxtask.data.splits import disjoint_class_splits


def read_label_table(source: TableSource, class_column: str | None = None) -> Dataset:
    """Every column that holds labels as a task. The notes say what became of the others."""
    table, notes = read_table(source), Notes()
    chosen = None if class_column is None else table.column(class_column)
    class_source = chosen or class_column_of(table.columns)
    split = split_column_of(table._replace(columns=[c for c in table.columns if c is not class_source]))
    paths = next((c for c in table.columns if c is not chosen and holds_images(c)), None)

    tasks: dict[str, Column] = {}
    for column in table.columns:
        if column is paths:
            notes.add(column, "file names of the images, not a task")
        elif column is split:
            notes.add(column, "the split of each row, not a task")
        elif task := _as_task(column, notes, column is class_source, column is chosen or column.categorical):
            tasks[task.name] = task
    if not tasks or (chosen and chosen.name not in tasks):
        wanted = "column of labels" if not tasks else f"labels in {class_column!r}"
        raise InputError(" ".join([f"{table.origin} has no {wanted}.", *table.notes, *notes.sentences()]))

    classes = tasks.get(class_source.name) if class_source else None
    splits = splits_of(without_gaps(split, notes), notes) if split else {}
    class_splits = disjoint_class_splits(classes.codes, splits) if classes else {}
    if classes and splits.keys() & {"base", "novel"}:
        splits, class_splits = {}, _class_splits(table, classes, splits)
    folder = Path(source).expanduser().parent if isinstance(source, str | os.PathLike) else Path()
    return Dataset(
        name=table_name(source),
        tasks=tuple(tasks),
        labels=np.stack([task.codes for task in tasks.values()], dtype=np.int32).T.copy(),
        label_names=tuple(tuple(task.values) for task in tasks.values()),
        class_task=classes.name if classes else None,
        splits=splits,
        class_splits=class_splits,
        images=image_files(paths, folder, table_name(source)) if paths else None,
        notes=table.notes + notes.sentences(),
    )


def _as_task(column: Column, notes: Notes, is_class: bool, declared: bool) -> Column | None:
    """The column's labels, or None if it has none. What the user has ``declared`` to be labels always is."""
    if not declared:
        if is_measurement(column, whole_numbers_too=not is_class):
            notes.add(column, "measurements, not a task; to use them, group the values into classes")
            return None
        if not is_class and (is_remarks(column) or is_dates(column)):
            notes.add(column, "dates or free text, not a task")
            return None
        if not is_class and is_id(column):
            notes.add(column, "an id, not a task: nearly every row has a value of its own")
            return None
    column = without_gaps(column, notes)
    if not column.values:
        notes.add(column, "left out, having no label at all")
        return None
    column = as_labels(column, notes)
    if not (declared or is_class):
        if may_be_measurement(column):
            notes.add(column, "each number is read as a class; if they are measurements, remove the column")
        elif is_named_id(column) and len(column.values) > 2:
            notes.add(column, "named like an id, but a task, since values repeat")
    return column


def holds_images(column: Column) -> bool:
    """Whether most of its values are named like image files."""
    sample = [value.lower() for value in column.values[:1000]]
    files = sum(value.endswith(tuple(SUFFIXES)) and "://" not in value for value in sample)
    return 2 * files > len(sample)


def image_files(column: Column, folder: Path, name: str) -> ImageFiles:
    """Paths start beside the table, or else in a folder there named "images" or after the table."""
    paths = [path.replace("\\", "/") or "(no file name)" for path in column.cells()]
    roots = (folder, folder / "images", folder / name)
    return ImageFiles(next((root for root in roots if os.path.isfile(root / paths[0])), folder), paths)  # noqa: PTH113


def _class_splits(table: Table, classes: Column, splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups = {name: np.setdiff1d(classes.codes[rows], [MISSING]) for name, rows in splits.items()}
    shared = np.flatnonzero(np.bincount(np.concatenate(list(groups.values()))) > 1)
    if len(shared):
        raise InputError(
            f"{table.origin} puts the class {classes.values[shared[0]]!r} in several of base, val and novel. "
            "Keep each class in one, or split the rows into train, val and test."
        )
    return nonempty(groups)
