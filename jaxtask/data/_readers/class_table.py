"""A table with a row for each class and a column for each attribute."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers.att_splits import is_att_splits, read_att_splits
from jaxtask.data._tables.cells import as_number, is_answer, name_key, yes_or_no
from jaxtask.data._tables.columns import Column, Notes, Table
from jaxtask.data._tables.formats import ROW_NAMES, TableSource, read_table, table_name
from jaxtask.data._tables.labels import as_labels, without_gaps
from jaxtask.data._tables.roles import (
    class_column_of,
    is_id,
    is_named_id,
    is_named_quantity,
    is_remarks,
    split_column_of,
    splits_of,
)
from jaxtask.data.dataset import MISSING, NO_YES, Attributes, Dataset

_CLASS_SPLITS = {"train": "base", "test": "novel"}
_LARGEST_COUNT = 10


def load_class_table(
    source: TableSource, *, class_column: str | None = None, reading: Reading = GUESSING
) -> Dataset:
    """Reads a table of class attributes as a data set with one row for each class.

    Cells hold yes or no, probabilities, percentages or words; an empty one is unknown. A column of words
    is one attribute with several values. A column "split" gives the base, val and novel classes.

    >>> table = load_class_table({"class": ["fox", "crow"], "flies": ["no", "yes"], "black": ["5%", "90%"]})
    >>> table.class_names, table.attributes.values.tolist()
    (('fox', 'crow'), [[0.0, 0.05], [1.0, 0.9]])
    """
    if is_att_splits(source):
        return read_att_splits(Path(str(source)).expanduser())
    table, notes = read_table(source, replace(reading, columns=())), Notes()
    named = [table.column(name) for name in reading.columns]
    key = _key_column(table) if class_column is None else table.column(class_column)
    classes = _class_names(table, key, notes)
    split = split_column_of([c for c in table.columns if c is not key])

    columns = []
    for column in (c for c in named or table.columns if c not in (key, split)):
        column = without_gaps(column, reading, notes, reading.blank)
        if not column.values:
            notes.add(column, "left out, having no value at all")
        elif not named and _describes(column):
            notes.add(column, "an id or a description, not an attribute")
        elif len(column.values) == 1 and _has_words(column):
            notes.add(column, "left out, having only one value; if empty cells mean no, give --blank no")
        else:
            columns.append(column)
    if not columns:
        raise InputError(" ".join([f"{table.origin} has no column of attributes.", *notes.sentences()]))

    percent = _is_in_percent(columns)
    read = [_attribute(table, column, percent, notes) for column in columns]
    tasks = [*(labels for labels in read if isinstance(labels, Column)), classes]
    attributes = _attributes([column.name for column in columns], read)
    splits = splits_of(without_gaps(split, reading, Notes()), notes) if split else {}
    return Dataset(
        name=table_name(source),
        tasks=tuple(task.name for task in tasks),
        labels=np.stack([task.codes for task in tasks], axis=1, dtype=np.int32),
        label_names=tuple(tuple(task.values) for task in tasks),
        class_task=classes.name,
        class_splits=_class_splits(splits),
        attributes=attributes,
        continuous_attributes=attributes,
        notes=table.notes + notes.sentences(),
    )


def _key_column(table: Table) -> Column | None:
    """The column of class names: one named like "class", or else the first with a word or id per row."""
    named = class_column_of(table.columns)
    distinct = [column for column in table.columns if len(column.values) == len(column.codes)]
    if named in distinct:
        return named
    first = table.columns[0]
    if named is None and _has_words(first):
        return next((c for c in distinct if is_named_id(c) and _has_words(c)), first)
    words = [column for column in distinct if _has_words(column)]
    if words and (words[0] is first or named is None):
        return words[0]
    return named or (first if _numbers_rows(first) else None)


def _has_words(column: Column) -> bool:
    answers = sum(map(is_answer, column.values))
    return 2 * answers < len(column.values) and yes_or_no(column.values) is None


def _numbers_rows(column: Column) -> bool:
    """Whether a column holds whole-number ids: it is named so, or it counts the rows."""
    count = len(column.codes)
    if len(column.values) < count or not all(map(str.isdecimal, column.values)):
        return False
    numbers = [int(cell) for cell in column.cells()]
    return is_named_id(column) or (count > 3 and numbers in (list(range(count)), list(range(1, count + 1))))


def _class_names(table: Table, key: Column | None, notes: Notes) -> Column:
    count = len(table.columns[0].codes)
    if key is None:
        key = Column("class", np.arange(count), [str(row) for row in range(count)])
        notes.add(key, "not in the table, so the classes are numbered from 0")
        return key
    if key.filled < count:
        raise InputError(f"{table.place(key, key.codes == MISSING)}: the class has no name. Give it one.")
    if len(key.values) < count:
        repeated = key.values[int(np.argmax(key.counts))]
        raise InputError(
            f"{table.place(key, key.rows_with(repeated))}: {repeated!r} has several rows, but a class table "
            "has one row for each class. Remove the repeats, or name the right column of classes 'class'."
        )
    return Column("class" if key.name in ("column 1", ROW_NAMES) else key.name, np.arange(count), key.cells())


def _describes(column: Column) -> bool:
    if all(map(is_answer, column.values)):
        return _numbers_rows(column)
    return is_id(column) or is_remarks(column) or len(column.values) == len(column.codes) > _LARGEST_COUNT


def _numbers(column: Column) -> np.ndarray | None:
    """Each value as a number, if all are numbers or percentages."""
    numbers = [as_number(value.rstrip(" %")) for value in column.values]
    return None if None in numbers else np.array(numbers, float)


def _is_marked_percent(column: Column) -> bool:
    in_name = {"%", "percent", "pct"} & set(name_key(column.name).split())
    return bool(in_name) or any(value.endswith("%") for value in column.values)


def _is_in_percent(columns: Sequence[Column]) -> bool:
    """Whether a table's plain numbers are percentages: most columns exceed 1, and the maximum suits 100."""
    tops = [n.max() for c in columns if not _is_marked_percent(c) and (n := _numbers(c)) is not None]
    above = sum(top > 1 for top in tops)
    if 2 * sum(map(is_named_quantity, columns)) >= len(columns):
        return False
    return above >= min(2, len(columns)) and 2 * above > len(tops) and _LARGEST_COUNT < max(tops) <= 100


def _attribute(table: Table, column: Column, percent: bool, notes: Notes) -> Column | np.ndarray:
    """A column as labels, or as a probability for each row."""
    numbers = _numbers(column)
    if numbers is None:
        words = [value for value in column.values if as_number(value.rstrip(" %")) is None]
        signs = column.literal or not "".join(column.values).strip("+-0")
        if len(words) < len(column.values) and yes_or_no(column.values) is None and not signs:
            raise _refusal(
                table, column, words[0], "is a word among numbers. Name it with --missing, or give --literal"
            )
        return as_labels(column, notes)
    if _is_marked_percent(column):
        bare = [v for v, n in zip(column.values, numbers, strict=True) if 0 < n <= 1 and "%" not in v]
        if bare and any("%" in value for value in column.values):
            raise _refusal(table, column, bare[0], "has no % sign, unlike others. Write them all one way")
        return _probabilities(table, column, numbers, 100, notes)
    if percent:
        if set(numbers) in ({0, 1}, {1}, {-1, 1}):
            raise _refusal(
                table, column, "1", "could be yes or 1% in a table of percentages. Write yes or 1%"
            )
        notes.add(column, "read as percentages")
        return _probabilities(table, column, numbers, 100, notes)
    if yes_or_no(column.values) is not None:
        return as_labels(column, notes)
    if numbers.max() > 1 and (column.categorical or set(numbers) <= set(range(_LARGEST_COUNT + 1))):
        notes.add(column, "its numbers are read as categories, so any two are equally far apart")
        return as_labels(column, notes)
    return _probabilities(table, column, numbers, 1, notes)


def _probabilities(table: Table, column: Column, numbers: np.ndarray, scale: int, notes: Notes) -> np.ndarray:
    if scale == 100 and (numbers == -1).any():
        notes.add(column, "-1 read as unknown")
        numbers = np.where(numbers == -1, np.nan, numbers)
    outside = (numbers < 0) | (numbers > scale)
    if outside.any():
        remedy = (
            "Write percentages with a % sign, group measurements into words, and leave unknown values empty"
        )
        kind = "probability from 0 to 1" if scale == 1 else "percentage from 0 to 100"
        raise _refusal(table, column, column.values[int(np.argmax(outside))], f"is not a {kind}. {remedy}")
    return np.append(numbers / scale, np.nan)[column.codes]


def _refusal(table: Table, column: Column, value: str, problem: str) -> InputError:
    return InputError(f"{table.place(column, column.rows_with(value))}: {value!r} {problem}.")


def _attributes(names: Sequence[str], read: Sequence[Column | np.ndarray]) -> Attributes:
    """Probabilities; or distributions, if any attribute has more than two values."""
    value_names = [tuple(one.values) if isinstance(one, Column) else NO_YES for one in read]
    width = max(2, *map(len, value_names))
    one_hot = np.vstack([np.eye(width), np.full(width, np.nan)])
    values = np.stack(
        [
            one_hot[one.codes] if isinstance(one, Column) else np.stack([1 - one, one], 1) @ one_hot[:2]
            for one in read
        ],
        axis=1,
    )
    if width > 2:
        return Attributes(tuple(names), values, tuple(value_names))
    # Two words make a yes/no attribute, named after the second.
    pairs = zip(names, value_names, strict=True)
    return Attributes(
        tuple(name if two == NO_YES else f"{name}={two[-1]}" for name, two in pairs), values[..., 1]
    )


def _class_splits(splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    merged: dict[str, np.ndarray] = {}
    for name, rows in splits.items():
        name = _CLASS_SPLITS.get(name, name)
        merged[name] = np.union1d(merged.get(name, rows), rows)
    return merged
