"""A table with a row for each example: its labels, its image or text, and its split."""

import os
import re
import shlex
import string
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from jaxtask._core.errors import InputError, listing
from jaxtask._core.reading import Reading
from jaxtask._core.sampling import FOLDS, MIXED, is_testable, joined, strata_of
from jaxtask.data._tables import labels, roles
from jaxtask.data._tables.cells import Column, Notes, Table, as_matrix, name_key, plain_numbers, yes_or_no
from jaxtask.data.dataset import (
    MISSING,
    REASONS,
    Dataset,
    Sheet,
    Texts,
    UnclearInput,
    nonempty,
    without_labels,
)
from jaxtask.data.sources import SUFFIXES, ImageFiles
from jaxtask.data.splits import disjoint_class_splits


def read_label_table(
    table: Table, class_column: str | None, reading: Reading, wanted: Sequence[str] = ()
) -> Dataset:
    """Gives each column its role, with a task for each that holds labels. Notes explain the others."""
    if reading.tags and not reading.literal and not table.embedded:
        table = labels.one_row_each(table, _row_keys(table, reading), reading.tags)
    table, reading = labels.with_lists_read(table, reading, whole=(class_column, *wanted))
    notes, named = Notes(), [table.column(name) for name in (*reading.columns, *reading.tags)]
    chosen = None if class_column is None else table.column(class_column)
    group = table.column(reading.group) if reading.group else None
    text = [table.column(name) for name in reading.text]
    if text and (reading.images or chosen in text):
        raise InputError("--text cannot be combined with --images, or name the column of --class-column.")
    offered = [c for c in table.columns if (c in named or not reading.columns) and c.name not in reading.tags]
    class_source = chosen or roles.class_column_of([c for c in offered if c not in (group, *text)])
    split = _split_column([c for c in table.columns if c not in (class_source, group)], named, class_source)
    further = roles.further_marks(split, [c for c in table.columns if c not in (class_source, *named)])
    paths = path_column(table, reading.images, excluded=[chosen])
    others = [c for c in table.columns if c not in (class_source, split, *named)]
    dataset, prose = _with_inputs(table, paths, text, others, reading)
    sheet, of_sheet = _read_sheet([column for column in others if column is not group], notes)

    asked = [column for column in table.columns if column in named or column.name in wanted]
    rest = [c for c in table.columns if c not in (class_source, split, group, paths, *prose, *of_sheet)]
    idle = [column for column in rest if roles.is_bookkeeping(column, split)]
    ids = [] if reading.group == "" else _subject_ids([c for c in rest if c not in idle], reading, wanted)

    tasks, tags = list[Column](), {}
    passed = [*prose, *of_sheet, *(column for column in ids if column not in asked)]
    for column in (column for column in table.columns if column not in passed):
        in_pattern = paths and "{" + column.name in paths.name and len(column.values) == len(paths.values)
        if column.name in reading.tags:
            taken = [c.name for c in (*table.columns, *tasks) if c is not column]
            tasks += (own := labels.tag_tasks(column, taken, reading, notes))
            tags[column.name] = {task.name.removeprefix(f"{column.name}="): task.name for task in own}
        elif column is paths or (in_pattern and column not in (class_source, *named)):
            notes.add(column, "file names of the images, not a task")
        elif column is split or column in further:
            notes.add(column, "the split of each row, not a task")
        elif column is group and column not in (chosen, *named):
            notes.add(column, "the group of each row, not a task")
        elif column in idle and column not in asked and not roles.is_id(column):
            notes.add(column, "a counter or a record of the labelling, not a task; --columns makes it one")
        elif column in offered:
            declared = column in (chosen, *named) or column.categorical
            tasks += filter(None, [_as_task(column, reading, notes, column is class_source, declared)])
    if not tasks and (possible := [c for c in ids if c in offered and not roles.is_id(c)]):
        ids.remove(possible[-1])
        tasks += filter(None, [_as_task(possible[-1], reading, notes, False, True)])
    classes = next((task for task in tasks if class_source and task.name == class_source.name), None)
    if not tasks or (chosen and not classes):
        wanted = "column of labels" if not tasks else f"labels in {class_column!r}"
        raise InputError(" ".join([f"{table.origin} has no {wanted}.", *dataset.notes, *notes.sentences()]))

    if reading.one_hot:
        tasks.append(labels.one_hot_classes(table, tasks, notes))
        classes = classes if chosen else tasks[-1]
    elif len(run := labels.one_hot_run(tasks)) > 2:
        for column in run:
            notes.add(column, "exactly one is yes in each row; --one-hot makes a class task of them")
    splits = roles.splits_of(labels.without_gaps(split, reading, Notes()), notes, further) if split else {}
    class_splits = disjoint_class_splits(classes.codes, splits) if classes else {}
    if classes and splits.keys() & {"base", "novel"}:
        splits, class_splits = {}, _class_splits(table, classes, splits)
    id_names = {column.name for column in ids}
    subjects, finest = None, classes or max(tasks, key=lambda t: (t.name not in id_names, len(t.values)))
    for column in [group, *ids] if group else ids:
        codes = labels.one_spelling(labels.without_gaps(column, reading, notes), notes).codes
        merged = None if group else joined(subjects, codes)
        if column is group:
            subjects = codes
        elif merged is not None and _can_hold(merged, finest.codes, column, is_first=subjects is None):
            subjects = merged
            notes.add(column, "an id that repeats, so its rows are held out together; --group '' undoes that")
        elif column not in asked:
            notes.add(column, "an id, not a task; --columns makes it one, and --group a group")
    files = joined(_same_files(paths)) if paths else None
    if paths and files is not None:
        hint = "" if reading.tags else "; if each has one of its tags, see --tags"
        notes.add(paths, f"some images have several rows, which are held out together{hint}")
    return replace(
        dataset,
        tasks=tuple(task.name for task in tasks),
        labels=as_matrix([task.codes for task in tasks]),
        label_names=tuple(tuple(task.values) for task in tasks),
        class_task=classes.name if classes else None,
        splits=splits,
        class_splits=class_splits,
        notes=dataset.notes + notes.sentences(),
        groups=joined(subjects, files),
        sheet=sheet,
        tags=tags,
    )


def read_inputs(table: Table, reading: Reading) -> Dataset:
    """Only a table's rows, with their images or texts if it has any. A lone column is taken for text."""
    text = [table.column(name) for name in reading.text]
    paths = None if text else path_column(table, reading.images)
    if len(table.columns) == 1 and not (text or paths or table.embedded):
        note = f"Column {table.names[0]!r} is read as the text; see --text."
        table, text = table._replace(notes=(*table.notes, note)), table.columns
    return _with_inputs(table, paths, text, table.columns, reading)[0]


def _subject_ids(columns: Sequence[Column], reading: Reading, wanted: Sequence[str]) -> list[Column]:
    """The ids that may make groups, subjects first. So does one that is a task beside other tasks."""
    ids = [column for column in columns if column.name not in reading.tags and roles.is_repeating_id(column)]
    if (asked := set(wanted or reading.columns)) <= {column.name for column in ids}:
        ids = [column for column in ids if column.name not in asked]
    return sorted(ids, key=lambda column: (not roles.names_subjects(column), -len(column.values)))


def _can_hold(groups: np.ndarray, labels: np.ndarray, column: Column, *, is_first: bool) -> bool:
    """Whether to hold out the groups that an id makes, together with any earlier ids."""
    sizes, is_subject = np.bincount(groups), roles.names_subjects(column)
    if not is_testable(labels, groups):  # Many are there to be recognised. A few must lead to a refusal.
        return is_first and is_subject and len(sizes) < FOLDS
    if is_first:  # A few cameras or sites, which each see several classes, are no subjects.
        return is_subject or len(sizes) >= FOLDS or MIXED not in strata_of(labels, groups)
    return 2 * sizes.max() <= len(groups) and (is_subject or len(sizes) >= FOLDS)  # Crossed ids join all.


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
    if not column.categorical and not roles.is_measurement(column) and labels.may_be_tags(column):
        notes.add(column, "if its cells are lists, --tags makes a task of each tag")
    if not declared and (kind := _other_kind(column, is_class)):
        notes.add(column, f"{kind}, not a task; --columns makes it one")
        return None
    column = labels.without_gaps(column, reading, notes, reading.blank)
    if not column.values:
        notes.add(column, "left out, having no label at all")
        return None
    column = labels.as_labels(column, notes)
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


def _read_sheet(columns: Sequence[Column], notes: Notes) -> tuple[Sheet | None, list[Column]]:
    """The sheet of picks in the columns ``reason`` and ``row``, and those columns. No reason means random."""
    named = {name_key(column.name): column for column in columns}
    reason, row, file = named.get("reason"), named.get("row"), named.get("file")
    reasons = [value.casefold() for value in reason.values] if reason else []
    known = np.isin(reasons, REASONS)
    if reason is None or 2 * reason.counts[known].sum() <= reason.filled:
        return None, []
    if not known.all():
        notes.add(reason, f"the rows with {listing(np.array(reason.values)[~known], 2)} count as not random")
    places, own = np.full(len(reason.codes), -1), [reason]
    if row:
        numbers = [int(n) if n.isdecimal() and len(n) < 10 else -1 for n in plain_numbers(row.values)]
        places = row.per_row(numbers, -1)
        own = [row, file, reason] if file and file.cells() == row.cells() else [row, reason]
    own += filter(None, [named.get("pool key")])
    for column in own:
        notes.add(column, "written by jaxtask pick, not a task")
    return Sheet(places, reason.per_row(reasons, "", object)), own


def _with_inputs(
    table: Table, paths: Column | None, text: list[Column], others: list[Column], reading: Reading
) -> tuple[Dataset, list[Column]]:
    """The table's rows with their images or texts but no tasks yet, and the columns that hold text.

    Unless ``text`` is named or each row has an image, it is sought among the ``others``.
    """
    has_inputs = text or table.embedded or (paths and paths.filled == table.rows)
    found, notes = [] if has_inputs else likely_text(others), list(table.notes)
    names = listing(column.name for column in found)
    if found and paths:
        found = []
        notes.append(UnclearInput(f"To read {names} in place of the images, give --text."))
    elif len(found) > 1:
        notes.append(UnclearInput(f"Columns {names} hold free text. Give --text for each to read."))
    elif found:
        text = found
        notes.append(f"The text is read from the column {names}. To choose another, give --text.")
    elif not (paths or has_inputs):
        notes += _pattern_notes(table)
    named = [c for c in others if c is not paths and roles.is_named_id(c) and len(c.values) == table.rows]
    shared = [
        c for c in others if (roles.is_repeating_id(c) if reading.group is None else c.name == reading.group)
    ]
    ids = {
        kind: {column.name: np.array(column.cells(), object) for column in columns}
        for kind, columns in {"ids": named, "subjects": shared}.items()
    }
    if text:
        return without_labels(table.name, table.rows, notes, texts=joined_texts(text), **ids), text
    images = image_files(table, paths) if paths and (reading.images or not table.embedded) else table.embedded
    return without_labels(table.name, table.rows, notes, images=images, **ids), found


def likely_text(columns: Sequence[Column]) -> list[Column]:
    """The columns that may hold each row's text. A column of occasional remarks is not one."""
    return [column for column in columns if 2 * column.filled > len(column.codes) and roles.is_text(column)]


def joined_texts(columns: Sequence[Column]) -> Texts:
    """Each row's cells as they were written, with a line break between those that hold anything."""
    rows = zip(*(column.as_written() for column in columns), strict=True)
    return Texts(["\n".join(filter(str.strip, cells)) for cells in rows], [column.name for column in columns])


def path_column(table: Table, pattern: str | None, excluded: Sequence[Column | None] = ()) -> Column | None:
    """The pattern filled in from each row, or else the first column of mostly names of image files."""
    if pattern is None:
        return next((c for c in table.columns if c not in excluded and names_images(c.values)), None)
    example = f"--images takes columns' names in braces, as in 'images/{{id}}.jpg', which {pattern!r} lacks"
    try:
        pieces = list(string.Formatter().parse(pattern))
    except ValueError as error:
        raise InputError(f"{example} ({error}).") from None
    if not any(name for _, name, _, _ in pieces):
        raise InputError(f"{example}.")
    paths, known = np.full(table.rows, "", object), np.ones(table.rows, bool)
    for text, name, form, _ in pieces:
        paths += text
        if name:
            column = table.column(name)
            paths += column.per_row((_formatted(table, column, v, form) for v in column.values), "", object)
            known &= column.codes >= 0
    return Column.from_rows(pattern, np.where(known, paths, ""))


def _formatted(table: Table, column: Column, value: str, form: str | None) -> str:
    try:
        return format(int(value), form) if form else value
    except ValueError:
        problem = f"{value!r} does not fit ':{form}' of --images, which is for whole numbers"
        raise table.refusal(column, column.rows_with(value), problem) from None


def names_images(values: Sequence[str]) -> bool:
    """Whether most values are the paths of image files."""
    sample = [value.strip().lower() for value in values[:1000]]
    return 2 * sum(value.endswith(tuple(SUFFIXES)) and "://" not in value for value in sample) > len(sample)


def image_files(table: Table, column: Column) -> ImageFiles:
    """A column's image files, sought beside the table, then in "images", then in a folder named after it."""
    paths = [path.strip().replace("\\", "/") or "(no file name)" for path in column.cells()]
    roots = [table.folder / inside for inside in ("", "images", table.name)]
    return ImageFiles(next((root for root in roots if os.path.isfile(root / paths[0])), roots[0]), paths)  # noqa: PTH113


def _pattern_notes(table: Table) -> list[UnclearInput]:
    """A note that suggests an --images pattern, if a nearby folder has an image named after a row's id."""
    ids = [column for column in table.columns if 2 * len(column.values) > table.rows][:3]
    if not ids or table.origin == "The table":
        return []
    folders = dict.fromkeys(["images", table.name, *(p.name for p in islice(table.folder.glob("*/"), 20))])
    for inside, column in product(folders, ids):
        for value, suffix in product(column.values[:5], (".jpg", ".png", ".jpeg", ".JPG", ".tif", ".webp")):
            if os.path.isfile(table.folder / inside / f"{value}{suffix}"):  # noqa: PTH113
                pattern = shlex.quote(f"{inside}/{{{column.name}}}{suffix}")
                return [UnclearInput(f"To use the images in {inside!r}, give --images {pattern}.")]
    return []


def _same_files(column: Column) -> np.ndarray:
    """A number for each row, shared by those that name one file."""
    if not re.search(r"[\\\s]|\./|//", "|".join(column.values)):
        return column.codes
    return column.renamed([os.path.normpath(path.strip().replace("\\", "/")) for path in column.values]).codes
