"""A table with a row for each example and a column for each task."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError, listing
from jaxtask._core.reading import Reading
from jaxtask.data._readers.inputs import (
    find_text,
    image_files,
    joined_texts,
    path_column,
    pattern_notes,
    same_files,
)
from jaxtask.data._tables import roles
from jaxtask.data._tables.cells import Column, Notes, Table, as_matrix, name_key, plain_numbers, yes_or_no
from jaxtask.data._tables.formats import TableSource, is_parquet, read_table, table_name
from jaxtask.data._tables.labels import (
    as_labels,
    may_be_tags,
    one_hot_classes,
    one_hot_run,
    one_row_each,
    one_spelling,
    tag_tasks,
    without_gaps,
)
from jaxtask.data.dataset import MISSING, REASONS, Dataset, Sheet, nonempty
from jaxtask.data.groups import joined
from jaxtask.data.sources import ParquetImages
from jaxtask.data.splits import disjoint_class_splits


def read_sheet(columns: Sequence[Column], notes: Notes) -> tuple[Sheet | None, list[Column]]:
    """The sheet of picks in the columns ``reason`` and ``row``, and those columns. No reason means random."""
    named = {name_key(column.name): column for column in columns}
    reason, row = named.get("reason"), named.get("row")
    reasons = [value.casefold() for value in reason.values] if reason else []
    known = np.isin(reasons, REASONS)
    if reason is None or 2 * reason.counts[known].sum() <= reason.filled:
        return None, []
    if not known.all():
        notes.add(reason, f"the rows with {listing(np.array(reason.values)[~known], 2)} count as not random")
    places = np.full(len(reason.codes), -1)
    if row:
        numbers = [int(n) if n.isdecimal() and len(n) < 10 else -1 for n in plain_numbers(row.values)]
        places = np.array([*numbers, -1])[row.codes]
    numbered = [file for file in [named.get("file")] if file and row and file.cells() == row.cells()]
    for column in (own := [*filter(None, [row]), *numbered, reason]):
        notes.add(column, "written by jaxtask pick, not a task")
    return Sheet(places, np.array([*reasons, ""], object)[reason.codes]), own


def read_label_table(
    source: TableSource, class_column: str | None, reading: Reading, labelled: bool
) -> Dataset:
    """Reads a table, with a task for each column of labels. The notes say what became of the others."""
    table = read_table(source, reading := with_class_column(reading, class_column))
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else Path("table")
    dataset = as_dataset(table, table_name(source), path.parent, class_column, reading, labelled)
    if (
        table.embedded
        and not (reading.images or reading.text)
        and is_parquet(path)
        and _prefers_embedded(dataset)
    ):
        return replace(dataset, images=ParquetImages([path], table.embedded))
    return dataset


def _prefers_embedded(dataset: Dataset) -> bool:
    """Embedded images count even beside a column of file names, which only records where they came from."""
    return True


def _repeated_images(paths: Column) -> np.ndarray | None:
    """A number for each row's image, if some image has several rows."""
    files = same_files(paths)
    return None if joined(files) is None else files


def with_class_column(reading: Reading, name: str | None) -> Reading:
    """The options with the class column added to ``columns``, if those are given."""
    return replace(reading, columns=(*reading.columns, name)) if name and reading.columns else reading


def as_dataset(
    table: Table, name: str, folder: Path, class_column: str | None, reading: Reading, labelled: bool = True
) -> Dataset:
    """Gives each column its role. Paths of images start in ``folder``."""
    if reading.tags and not reading.literal and not table.embedded:
        table = one_row_each(table, _row_keys(table, reading), reading.tags)
    notes, named = Notes(), [table.column(name) for name in (*reading.columns, *reading.tags)]
    chosen = None if class_column is None else table.column(class_column)
    group = table.column(reading.group) if reading.group else None
    text = [table.column(name) for name in reading.text]
    if text and (reading.images or chosen in text):
        raise InputError(
            "--text cannot be combined with --images, or name the same column as --class-column."
        )
    offered = [c for c in table.columns if (c in named or not reading.columns) and c.name not in reading.tags]
    offered = [column for column in offered if column not in text]
    class_source = chosen or roles.class_column_of([c for c in offered if c is not group])
    split = _split_column([c for c in table.columns if c not in (class_source, group)], named, class_source)
    further = roles.further_marks(split, [c for c in table.columns if c not in (class_source, *named)])
    paths = path_column(
        table._replace(columns=[c for c in table.columns if reading.images or c is not chosen]),
        reading.images,
    )
    others = [c for c in table.columns if c not in (class_source, split, *named)]
    found, said = ([], ()) if text or table.embedded else find_text(others, paths)
    text, said = found if len(found) == 1 else text, table.notes + said
    texts = joined_texts(text) if text else None
    sheet, of_sheet = read_sheet([column for column in others if column is not group], notes)

    tasks: list[Column] = []
    for column in (column for column in table.columns if column not in (*text, *found, *of_sheet)):
        names_images = paths and "{" + column.name in paths.name and len(column.values) == len(paths.values)
        if column.name in reading.tags:
            tasks += tag_tasks(
                column, [c.name for c in (*table.columns, *tasks) if c is not column], reading, notes
            )
        elif column is paths or (names_images and column not in (class_source, *named)):
            notes.add(column, "file names of the images, not a task")
        elif column is split or column in further:
            notes.add(column, "the split of each row, not a task")
        elif column is group and column not in (chosen, *named):
            notes.add(column, "the group of each row, not a task")
        elif column in offered:
            declared = column in (chosen, *named) or column.categorical
            tasks += filter(None, [_as_task(column, reading, notes, column is class_source, declared)])
    if not (tasks or labelled):
        if len(table.columns) == 1 and not (paths or text or table.embedded):
            texts = joined_texts(table.columns)
            said += (f"Column {table.columns[0].name!r} is read as the text; see --text.",)
        elif not (paths or text or found or table.embedded):
            said += pattern_notes(table, folder, name)
        images = image_files(paths, folder, name) if paths and not text else None
        empty = np.empty((len(table.columns[0].codes), 0), np.int8)
        return Dataset(name, (), empty, (), images=images, texts=texts, notes=said)
    if not tasks or (chosen and chosen.name not in [task.name for task in tasks]):
        wanted = "column of labels" if not tasks else f"labels in {class_column!r}"
        raise InputError(" ".join([f"{table.origin} has no {wanted}.", *said, *notes.sentences()]))

    classes = next((task for task in tasks if class_source and task.name == class_source.name), None)
    if reading.one_hot:
        tasks.append(one_hot_classes(table, tasks, notes))
        classes = classes if chosen else tasks[-1]
    elif len(run := one_hot_run(tasks)) > 2:
        for column in run:
            notes.add(column, "exactly one is yes in each row; --one-hot makes a class task of them")
    splits = roles.splits_of(without_gaps(split, reading, Notes()), notes, further) if split else {}
    class_splits = disjoint_class_splits(classes.codes, splits) if classes else {}
    if classes and splits.keys() & {"base", "novel"}:
        splits, class_splits = {}, _class_splits(table, classes, splits)
    shared = [one_spelling(without_gaps(group, reading, notes), notes).codes] if group else []
    if paths and (files := _repeated_images(paths)) is not None:
        hint = "" if reading.tags else "; if each has one of its tags, see --tags"
        notes.add(paths, f"some images have several rows, which are held out together{hint}")
        shared.append(files)
    if not (paths or text or found or table.embedded):
        said += pattern_notes(table, folder, name)
    return Dataset(
        name=name,
        tasks=tuple(task.name for task in tasks),
        labels=as_matrix([task.codes for task in tasks]),
        label_names=tuple(tuple(task.values) for task in tasks),
        class_task=classes.name if classes else None,
        splits=splits,
        class_splits=class_splits,
        images=image_files(paths, folder, name) if paths and not text else None,
        texts=texts,
        notes=said + notes.sentences(),
        groups=joined(*shared),
        sheet=sheet,
    )


def _row_keys(table: Table, reading: Reading) -> list[Column]:
    """The columns that identify a row's example: its image, its text or its id."""
    columns = [c for c in table.columns if c.name not in (*reading.tags, reading.group)]
    texts = [column for column in columns if roles.holds_text(column, reading)]
    paths = path_column(table._replace(columns=columns), reading.images)
    return [*filter(None, [paths]), *texts, *filter(roles.is_named_id, columns)]


def _split_column(columns: list[Column], named: list[Column], classes: Column | None) -> Column | None:
    """The column of splits, if any. A yes/no one is a task instead if it is ``named`` or the only task."""
    split = roles.split_column_of(columns)
    if split is None or yes_or_no(split.values) is None:
        return split
    alone = not classes and all(c is split or _other_kind(c, False) for c in columns)
    return None if split in named or alone else split


def _as_task(column: Column, reading: Reading, notes: Notes, is_class: bool, declared: bool) -> Column | None:
    """The column's labels, or None if it has none. What the user has ``declared`` to be labels always is."""
    if not column.categorical and not roles.is_measurement(column) and may_be_tags(column):
        notes.add(column, "if its cells are lists, --tags makes a task of each tag")
    if not (is_class or reading.group) and roles.is_repeating_id(column):
        notes.add(column, "looks like an id that repeats; if its rows share a subject, name it with --group")
    if not declared and (kind := _other_kind(column, is_class)):
        notes.add(column, f"{kind}, not a task; --columns makes it one")
        return None
    column = without_gaps(column, reading, notes, reading.blank)
    if not column.values:
        notes.add(column, "left out, having no label at all")
        return None
    column = as_labels(column, notes)
    if not (declared or is_class) and roles.may_be_measurement(column):
        notes.add(column, "each number is read as a class; if they are measurements, choose other --columns")
    return column


def _other_kind(column: Column, is_class: bool) -> str | None:
    if roles.is_measurement(column, whole_numbers_too=not is_class):
        return "measurements"
    if not is_class and (roles.is_remarks(column) or roles.is_dates(column)):
        return "dates or free text"
    if is_class or not roles.is_id(column):
        return None
    return "free text" if roles.is_text(column) else "an id with nearly a value for each row"


def _class_splits(table: Table, classes: Column, splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups = {name: np.setdiff1d(classes.codes[rows], [MISSING]) for name, rows in splits.items()}
    shared = np.flatnonzero(np.bincount(np.concatenate(list(groups.values()))) > 1)
    if len(shared):
        raise InputError(
            f"{table.origin} puts the class {classes.values[shared[0]]!r} in several of base, val and novel. "
            "Keep each class in one, or split the rows into train, val and test."
        )
    return nonempty(groups)
