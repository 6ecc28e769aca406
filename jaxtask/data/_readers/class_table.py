"""A table with a row for each class and a column for each attribute."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError, listing, suggest
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data._readers.release import damaged, read_lines, read_mat, strings
from jaxtask.data._tables import ROW_NAMES, TableSource, read_table, roles
from jaxtask.data._tables.cells import (
    Column,
    Notes,
    Table,
    as_number,
    cell_text,
    is_answer,
    name_key,
    plain_numbers,
    yes_or_no,
)
from jaxtask.data._tables.labels import as_labels, without_gaps
from jaxtask.data.dataset import MISSING, NO_YES, Attributes, Dataset, nonempty, of_classes
from jaxtask.data.splits import CLASS_SPLITS

_LARGEST_COUNT = 10
# For each split of att_splits.mat: the variable that lists its images, and the file that lists its classes.
_ZERO_SHOT = {"val": ("val_loc", "valclasses1.txt"), "novel": ("test_unseen_loc", "testclasses.txt")}


def is_att_splits(source: object) -> bool:
    """Whether the source is a ``.mat`` file, which is assumed to be ``att_splits.mat``."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mat"


def _read_att_splits(path: Path) -> Dataset:
    """Reads a row per class. The file's splits list images, so they need labels or class lists beside it."""
    stored = read_mat(path)
    if not {"original_att", "allclasses_names"} <= stored.keys():
        raise InputError(f"{path} lacks original_att or allclasses_names. Give att_splits.mat, or a CSV.")
    names = strings(stored["allclasses_names"])
    values, notes = np.asarray(stored["original_att"]).T, []
    if values.dtype.kind not in "biuf" or len(values) != len(names) or len(set(names)) < len(names):
        raise damaged(path, "original_att does not have a column of numbers for each different class")
    values = np.where(values == -1, np.nan, values)
    if (values > 1).any():
        values, notes = values / 100, ["original_att is read as percentages, with -1 as unknown."]
    if ((values < 0) | (values > 1)).any():
        raise damaged(path, "original_att holds neither probabilities nor percentages")
    splits = _zero_shot_splits(path, stored, names)
    if "test_unseen_loc" in stored and not splits:
        notes.append("The classes are not split: that takes res101.mat or testclasses.txt beside the file.")
    attributes = Attributes(tuple(f"attribute {i + 1}" for i in range(values.shape[1])), values)
    dataset = of_classes(path.stem, names, np.arange(len(names)), class_splits=splits, notes=notes)
    return replace(dataset, attributes=attributes, continuous_attributes=attributes)


def _zero_shot_splits(path: Path, stored: dict[str, Any], names: Sequence[str]) -> dict[str, np.ndarray]:
    if "labels" not in stored and (features := path.with_name("res101.mat")).is_file():
        stored = stored | read_mat(features, "labels")
    held = {}
    for split, (images, listed) in _ZERO_SHOT.items():
        if images in stored and "labels" in stored:
            if (numbers := stored[images].ravel().astype(int)).max(initial=0) > stored["labels"].size:
                raise damaged(path, f"{images} numbers more images than there are labels")
            held[split] = np.unique(stored["labels"].ravel()[numbers - 1]).astype(int) - 1
        elif path.with_name(listed).is_file():
            held[split] = np.flatnonzero(np.isin(names, read_lines(path.with_name(listed))))
    if not len(held.get("novel", ())):
        return {}
    return nonempty({"base": np.setdiff1d(np.arange(len(names)), np.concatenate([*held.values()])), **held})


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
        return _read_att_splits(Path(str(source)).expanduser())
    table, notes = read_table(source, replace(reading, columns=())), Notes()
    named = [table.column(name) for name in reading.columns]
    key = _key_column(table) if class_column is None else table.column(class_column)
    classes = _class_names(table, key, notes)
    split = roles.split_column_of([c for c in table.columns if c is not key])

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
    splits = roles.splits_of(without_gaps(split, reading, Notes()), notes) if split else {}
    return Dataset(
        name=table.name,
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
    named = roles.class_column_of(table.columns)
    distinct = [column for column in table.columns if len(column.values) == len(column.codes)]
    if named in distinct:
        return named
    first = table.columns[0]
    if named is None and _has_words(first):
        return next((c for c in distinct if roles.is_named_id(c) and _has_words(c)), first)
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
    return roles.is_named_id(column) or (
        count > 3 and numbers in (list(range(count)), list(range(1, count + 1)))
    )


def _class_names(table: Table, key: Column | None, notes: Notes) -> Column:
    if key is None:
        key = Column("class", np.arange(table.rows), [str(row) for row in range(table.rows)])
        notes.add(key, "not in the table, so the classes are numbered from 0")
    if key.filled < table.rows:
        raise table.refusal(key, key.codes == MISSING, "the class has no name. Give it one")
    if len(key.values) < table.rows:
        problem = (
            "has several rows, but a class table has one row for each class. Remove the repeats, or name the "
            "right column of classes 'class'"
        )
        raise _refusal(table, key, key.values[int(np.argmax(key.counts))], problem)
    name = "class" if key.name in ("column 1", ROW_NAMES) else key.name
    return Column(name, np.arange(table.rows), key.cells())


def _describes(column: Column) -> bool:
    if all(map(is_answer, column.values)):
        return _numbers_rows(column)
    return (
        roles.is_id(column)
        or roles.is_remarks(column)
        or len(column.values) == len(column.codes) > _LARGEST_COUNT
    )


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
    if 2 * sum(map(roles.is_named_quantity, columns)) >= len(columns):
        return False
    return above >= min(2, len(columns)) and 2 * above > len(tops) and _LARGEST_COUNT < max(tops) <= 100


def _attribute(table: Table, column: Column, percent: bool, notes: Notes) -> Column | np.ndarray:
    """A column as labels, or as a probability for each row."""
    numbers = _numbers(column)
    if numbers is None:
        words = [value for value in column.values if as_number(value.rstrip(" %")) is None]
        signs = column.literal or not "".join(column.values).strip("+-0")
        if len(words) < len(column.values) and yes_or_no(column.values) is None and not signs:
            problem = "is a word among numbers. Name it with --missing, or give --literal"
            raise _refusal(table, column, words[0], problem)
        return as_labels(column, notes)
    if _is_marked_percent(column):
        bare = [v for v, n in zip(column.values, numbers, strict=True) if 0 < n <= 1 and "%" not in v]
        if bare and any("%" in value for value in column.values):
            raise _refusal(table, column, bare[0], "has no % sign, unlike others. Write them all one way")
        return _probabilities(table, column, numbers, 100, notes)
    if percent:
        if set(numbers) in ({0, 1}, {1}, {-1, 1}):
            problem = "could be yes or 1% in a table of percentages. Write yes or 1%"
            raise _refusal(table, column, "1", problem)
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
    if (outside := (numbers < 0) | (numbers > scale)).any():
        problem = (
            f"is not a {'probability' if scale == 1 else 'percentage'} from 0 to {scale}. Write percentages "
            "with a % sign, group measurements into words, and leave unknown values empty"
        )
        raise _refusal(table, column, column.values[int(np.argmax(outside))], problem)
    return column.per_row(numbers / scale, np.nan)


def _refusal(table: Table, column: Column, value: str, problem: str) -> InputError:
    return table.refusal(column, column.rows_with(value), f"{value!r} {problem}")


def _attributes(names: Sequence[str], read: Sequence[Column | np.ndarray]) -> Attributes:
    """Probabilities; or distributions, if any attribute has more than two values."""
    value_names = [tuple(one.values) if isinstance(one, Column) else NO_YES for one in read]
    width = max(2, *map(len, value_names))
    one_hot = np.vstack([np.eye(width), np.full(width, np.nan)])
    shares = [
        one_hot[one.codes] if isinstance(one, Column) else np.stack([1 - one, one], 1) @ one_hot[:2]
        for one in read
    ]
    values = np.stack(shares, axis=1)
    if width > 2:
        return Attributes(tuple(names), values, tuple(value_names))
    # Two words make a yes/no attribute, named after the second.
    endings = ["" if words == NO_YES else f"={words[-1]}" for words in value_names]
    return Attributes(tuple(name + end for name, end in zip(names, endings, strict=True)), values[..., 1])


def _class_splits(splits: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    merged: dict[str, np.ndarray] = {}
    for name, rows in splits.items():
        name = CLASS_SPLITS.get(name, name)
        merged[name] = np.union1d(merged.get(name, rows), rows)
    return merged


def with_attributes(dataset: Dataset, table: Dataset, reading: Reading) -> Dataset:
    """The data set with a class table's attributes, and its split if it has one, joined by class name."""
    if dataset.class_task is None and table.class_task in dataset.tasks:
        dataset = replace(dataset, class_task=table.class_task)
    if table.attributes is None:
        raise InputError(f"{table.name} has no class attributes.")
    rows = _match(dataset.class_names, table.class_names, reading)
    present = np.isin(np.arange(len(rows)), dataset.classes)
    if absent := [dataset.class_names[i] for i in np.flatnonzero(present & (rows == MISSING))]:
        unused = [name for row, name in enumerate(table.class_names) if row not in rows]
        raise InputError(
            f"The class table {table.name} has no row for {listing(absent)} of {dataset.name}. "
            + (suggest(absent[0], unused) if unused else "Add a row for each.")
        )

    def joined(attributes: Attributes | None) -> Attributes | None:
        if attributes is None:
            return None
        padded = np.concatenate([attributes.values, np.full_like(attributes.values[:1], np.nan, float)])
        return attributes._replace(values=padded[rows])

    notes = [f"In {table.name}: {note}" for note in table.notes]
    pairs = ((dataset.class_names[i], table.class_names[row]) for i, row in enumerate(rows) if row >= 0)
    if loose := next((pair for pair in pairs if pair[0] != pair[1]), None):
        notes.append(f"Joined names such as {loose[0]!r} and {loose[1]!r}; --literal joins only equal names.")
    if extra := [table.class_names[i] for i in np.setdiff1d(np.arange(len(table.class_names)), rows)]:
        notes.append(f"Left out {listing(extra)} of the class table: {dataset.name} has no such class.")
    splits = {name: np.flatnonzero(np.isin(rows, own) & present) for name, own in table.class_splits.items()}
    return replace(
        dataset,
        attributes=joined(table.attributes),
        continuous_attributes=joined(table.continuous_attributes),
        class_splits=nonempty(splits) or dataset.class_splits,
        notes=(*dataset.notes, *notes),
    )


def _match(names: Sequence[str], listed: Sequence[str], reading: Reading) -> np.ndarray:
    """Each name's index in ``listed``: its exact match, or else its only loose match, or -1."""
    if tuple(names) == NO_YES:  # A yes/no class column has lost its own spelling.
        answers = yes_or_no(listed) or {name: own[name] for name in listed if (own := yes_or_no([name]))}
        listed = [NO_YES[answers[name]] if name in answers else name for name in listed]
    key = str if reading.literal else _class_key
    exact, loose = {name: row for row, name in enumerate(listed)}, dict[object, int]()
    for row, name in enumerate(listed):
        loose[key(name)] = MISSING if key(name) in loose else row
    rows = np.array([exact.get(name, loose.get(key(name), MISSING)) for name in names], int)
    contested = (np.bincount(rows + 1)[rows + 1] > 1) & np.array([name not in exact for name in names])
    return np.where(contested, MISSING, rows)


def _class_key(name: str) -> str:
    """A class name for loose matching, without case or separators. Signs and marks between digits stay.

    >>> [_class_key(name) for name in ("Grizzly+Bear", "001.Sooty_Tern", "A+", "<5", "1-2", "07", "1.0")]
    ['grizzlybear', '001sootytern', 'A+', '<5', '1-2', '7', '1']
    """
    (name,), letter = plain_numbers([cell_text(name)]), r"[^\W\d_]"
    if name.isdecimal() or len(name) <= 2:
        return name.lstrip("0") or name[-1:] if name.isdecimal() else name
    after_word = rf"(?<={letter}{{2}})([-+/](?={letter})|[.,]?[ _]+(?=\w))"
    between = rf"{after_word}|(?<={letter})[ _']+(?=\w)|(?<=\d)[ _.]+(?={letter})"
    return re.sub(between, "", name.lower())
