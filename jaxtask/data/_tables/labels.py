"""Columns of text as tasks: one each, lists of tags, or one-hot. Each guess leaves a note."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask._core.sampling import first_of_group
from jaxtask.data._tables.cells import (
    GAP_WORDS,
    YES,
    Column,
    Notes,
    Table,
    as_number,
    gaps_among,
    name_key,
    plain_numbers,
    require_within,
    word_keys,
    yes_or_no,
)
from jaxtask.data._tables.roles import CLASS_NAMES, holds_text, is_remarks, split_column_of
from jaxtask.data.dataset import MISSING, NO_YES

_SAMPLE = 1000
_VERDICT = re.compile(r"(?i)confidence|present|value|answer")  # Whether a row's one tag applies.
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,\s][^,]*)""")
_ONE_ITEM = re.compile(r"""\[(|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'|-?\d+)\]""")
_HASH = re.compile(r"(?<=\S)#(?=\w)")  # As doccano joins tags. That of "C#" joins nothing.


def without_gaps(column: Column, reading: Reading, notes: Notes, blank: str | None = None) -> Column:
    """The column with ``blank`` in empty cells, "N/A" and the like missing, and numbers spelled one way."""
    empty = column.codes == MISSING
    if gaps := _gaps(column, reading, notes):
        column = column.renamed(["" if value in gaps else value for value in column.values])
    may_be_ticks = len(column.values) == 1 or yes_or_no(plain_numbers(column.values[:4]))
    if blank and empty.any():
        notes.add(column, f"empty cells read as {blank!r}")
        texts, codes = [*column.values, blank], np.where(empty, len(column.values), column.codes)
        column = replace(column, codes=codes, values=texts).renamed(texts)
    elif empty.mean() > (0.25 if len(column.values) > 1 else 0) and may_be_ticks:
        notes.add(column, "its empty cells are missing; if they mean no, give --blank 0")
    return column if column.literal else column.merged(plain_numbers(column.values), notes)


def _gaps(column: Column, reading: Reading, notes: Notes) -> set[str]:
    """The words that are read as missing. If that is a guess, the note names the option that keeps them."""
    if reading.missing is None:
        gaps = set() if column.literal else gaps_among(column.values)
    else:
        numbers = set() if column.literal else set(map(as_number, reading.missing)) - {None}
        gaps = {v for v in column.values if v in reading.missing or (numbers and as_number(v) in numbers)}
    if gaps:
        remedy = "; --missing '' keeps every word as a label" if reading.missing is None else ""
        notes.add(column, f"{listing(sorted(gaps))} read as missing{remedy}")
    return gaps


def as_labels(column: Column, notes: Notes) -> Column:
    """The column with its values as labels: no and yes, or else numbers and then words, in order."""
    answers = yes_or_no(column.values)
    if answers is not None and not (column.literal and len(set(answers.values())) < len(answers)):
        return column.merged([NO_YES[answers[value]] for value in column.values], notes, NO_YES)
    column = one_spelling(column, notes)
    numbers = {value: number for value in column.values if (number := as_number(value)) is not None}
    words = sorted(value for value in column.values if value not in numbers)
    if not column.literal:
        _doubt(column, words, notes)
    return column.renamed(column.values, [*sorted(numbers, key=lambda v: (numbers[v], v)), *words])


def one_spelling(column: Column, notes: Notes) -> Column:
    """The column with each word in its commonest spelling."""
    if column.literal or len(set(keys := word_keys(column.values))) == len(keys):
        return column
    commonest = {key: value for _, value, key in sorted(zip(column.counts, column.values, keys, strict=True))}
    return column.merged([commonest[key] for key in keys], notes)


def _doubt(column: Column, words: list[str], notes: Notes) -> None:
    """Notes labels that may not have been meant as such."""
    strays = [word for word in words if yes_or_no([word]) is None]
    gaps = [word for word in words if word.casefold() in GAP_WORDS]
    if "-1" in column.values:
        gaps.insert(0, "-1")
    if gaps:
        notes.add(column, f"{listing(gaps)} is a label; if it means missing, name it with --missing")
    elif 0 < len(strays) <= 2 <= len(column.values) - len(strays):
        notes.add(column, f"{listing(strays)} is a label of its own, among numbers or yes and no")
    first: dict[object, str] = {}
    for value in column.values:
        number = None if value.isdecimal() and value[0] == "0" else as_number(value)
        key = number or (value.lower() if len(value) > 2 else value)
        if first.setdefault(key, value) != value:
            notes.add(column, f"{first[key]!r} and {value!r} may differ, and stay apart as with --literal")
            return


def _lists(values: Sequence[str]) -> tuple[list[list[str]], str]:
    """The tags of each cell, and what separates them: brackets, the first mark that occurs, or spaces."""
    if any(listed := [_listed_cell(value) for value in values]):
        return [[value] if own is None else own for value, own in zip(values, listed, strict=True)], "["
    if values and all(re.fullmatch(r"(?s)[\[({].*[\])}]", value) for value in values):
        return [_items(value[1:-1]) for value in values], "["
    mark = next((mark for mark in "|;," if any(mark in value for value in values)), " ")
    if mark == " " and any(map(_HASH.search, values)):
        return [_HASH.split(value) for value in values], "#"
    return [[tag.strip() for tag in value.split(mark) if tag.strip()] for value in values], mark


def _items(inside: str) -> list[str]:
    """The items between a list's brackets, as Python, JSON or NumPy writes them."""
    if "'" not in inside and '"' not in inside:
        inside = re.sub(r"(?<=\d)\s+(?=\d)", ",", inside)
    return [re.sub(r"\\(.)", r"\1", "".join(item)).strip() for item in _ITEM.findall(inside)]


def _listed_cell(value: str) -> list[str] | None:
    """The tags of ["rain", "wind"] or {"choices": ["rain", "wind"]}. A single one may be written plainly."""
    found = re.match(r"""\{\s*["']\w+["']\s*:\s*\[|\[(?=["'\]])""", value)
    return _items(value[found.end() : value.rfind("]")]) if found else None


def one_row_each(table: Table, keys: Sequence[Column], tags: Sequence[str]) -> Table:
    """Merges a table that has one row per tag into one row per value of the first of the ``keys``."""
    if not keys or (key := keys[0]).filled != len(key.codes) or len(key.values) == len(key.codes):
        return table
    if any(may_be_tags(table.column(name)) for name in tags):
        return table
    split = split_column_of(table.columns) or key  # An image that is in two splits stays two rows.
    leaders = first_of_group(np.unique([key.codes, split.codes], axis=1, return_inverse=True)[1].ravel())
    columns, firsts, mixed = [], np.unique(leaders), []
    marks = [c for c in table.columns if _VERDICT.fullmatch(c.name) and (c.codes != c.codes[leaders]).any()]
    mark = next((column for column in marks if yes_or_no(column.values)), None)
    present = mark is None or mark.per_row([value.casefold() in YES for value in mark.values], True, bool)
    for column in (column for column in table.columns if column is not mark):
        if column.name in tags:
            cells = pd.Series(np.where(present, np.array(column.cells(), object), ""))
            cells = cells.groupby(leaders).agg(lambda own: sorted(set(own) - {""}))
            lists = [json.dumps(own, ensure_ascii=False) if own else "" for own in cells]
            columns.append(replace(Column.from_rows(column.name, lists), literal=column.literal))
        elif (column.codes == column.codes[leaders]).all():
            columns.append(column.take(firsts))
        else:
            mixed.append(column.name)
    note = f"The rows of each {key.name!r} are joined, as each has one tag; --literal keeps them apart."
    warning = (
        f"Left out {listing(mixed)}, which differs within those rows. Each row's tag is read as present, "
        "so remove any rows that mark a tag as absent."
    )
    notes = [note, Note(warning, "warning")] if mixed else [note]
    lines = None if table.lines is None else table.lines[firsts]
    return table._replace(columns=columns, lines=lines, notes=(*table.notes, *notes))


def may_be_tags(column: Column) -> bool:
    """Whether cells combine a few words or numbers, which recur in other combinations."""
    lists, mark = _lists([value[:_SAMPLE] for value in column.values[:_SAMPLE]])
    uses, several = Counter(tag for tags in lists for tag in tags), sum(len(tags) > 1 for tags in lists)
    if mark != " ":
        return several > 0 and max(uses.values()) > 1
    stands_alone = any(uses[tags[0]] > 1 for tags in lists if len(tags) == 1)
    return several > 1 and len(uses) <= len(lists) and stands_alone


def are_tags(column: Column) -> bool:
    """Whether cells surely combine labels: most of their parts also stand alone, or they list "labels"."""
    lists, mark = _lists([value[:_SAMPLE] for value in column.values[:_SAMPLE]])
    parts = {tag for tags in lists if len(tags) > 1 for tag in tags}
    if mark == " " or not parts or (mark == "," and all(map(str.isdecimal, parts))):  # As in 1,5.
        return False
    if mark == "[" and name_key(column.name) in (*CLASS_NAMES, "accept"):  # Unless it is a vector.
        return len({*map(len, lists)}) > 1 and all(len(set(tags)) == len(tags) for tags in lists)
    return 2 * len(parts & {tags[0] for tags in lists if len(tags) == 1}) > len(parts)


def unlisted(column: Column) -> Column:
    """The column with ``["cat"]`` as ``cat``, and an empty list as an empty cell."""
    if not any(map(_ONE_ITEM.fullmatch, column.values)):
        return column
    texts = ["".join(_items(v[1:-1])) if _ONE_ITEM.fullmatch(v) else v for v in column.values]
    return replace(column, raw=None).renamed(texts)


def with_lists_read(table: Table, reading: Reading, whole: Collection[str | None]) -> tuple[Table, Reading]:
    """Unwraps lists of one label, and adds columns of several to ``tags``, unless they stay ``whole``."""
    columns, found, notes = [*table.columns], [], Notes()
    for place, column in enumerate(table.columns):
        if column.literal or column.name in (*reading.tags, reading.group) or holds_text(column, reading):
            continue
        columns[place] = unlisted(column)
        offered = column.name not in whole and column.name in (reading.columns or [column.name])
        if offered and are_tags(column) and not is_remarks(column):
            found.append(column.name)
            notes.add(column, "each of its tags is a task; --literal keeps each cell as one label")
    table = table._replace(columns=columns, notes=(*table.notes, *notes.sentences()))
    return table, replace(reading, tags=(*reading.tags, *found))


def tag_tasks(column: Column, taken: Collection[str], reading: Reading, notes: Notes) -> list[Column]:
    """A yes/no task for each tag, named after it; after the column too, if such a name is ``taken``."""
    for value in column.values[:_SAMPLE]:
        if len(re.findall(r"""["']\w+\\?["']\s*:""", value)) > (value[0] == "{" and "[" in value):
            raise InputError(
                f"The column {column.name!r} holds objects, not tags: {value:.60}. Export a flat table, "
                "such as FiftyOne's image classification data set."
            )
    gaps = _gaps(column, reading, notes)
    lists, _ = _lists([value for value in column.values if value not in gaps])
    owners = np.repeat(np.flatnonzero([value not in gaps for value in column.values]), [*map(len, lists)])
    flat = Column.of(column.name, np.arange(len(owners)), [tag for tags in lists for tag in tags])
    tags = one_spelling(replace(flat, literal=column.literal), notes)
    origin = f"With a task for each tag, {column.name!r}"
    require_within(origin, rows=len(column.codes), columns=len(tags.values))
    if column.filled < len(column.codes) and not reading.blank:
        notes.add(column, "its empty cells are missing; if they mean no tag, give --blank 0")
    if "[]" in column.values and "[]" not in gaps:
        notes.add(column, "an empty list has no tag; if those rows are unlabelled, give --missing '[]'")
    untagged = [*(MISSING if v in gaps else 0 for v in column.values), 0 if reading.blank else MISSING]
    start, tasks = np.array(untagged, np.int8), []
    prefix = f"{column.name}=" if set(tags.values) & set(taken) else ""
    for tag in sorted(tags.values):
        answers = start.copy()
        answers[owners[tags.rows_with(tag)]] = 1
        tasks.append(Column(prefix + tag, answers[column.codes], NO_YES))
    return tasks


def one_hot_run(tasks: Sequence[Column], rows: slice = slice(_SAMPLE)) -> list[Column]:
    """The longest run of yes/no columns of which exactly one holds in each row."""
    binary, best = [task for task in tasks if tuple(task.values) == NO_YES], list[Column]()
    for start in range(len(binary)):
        count = 0
        for stop in range(start, len(binary)):
            if (count := count + (binary[stop].codes[rows] == 1)).max() > 1:
                break
            if stop - start >= max(len(best), 1) and count.all():
                best = binary[start : stop + 1]
        else:
            break
    return best


def one_hot_classes(table: Table, tasks: Sequence[Column], notes: Notes) -> Column:
    """The class of each row: the name of the column that says yes. It is missing where none does."""
    binary = [task for task in tasks if tuple(task.values) == NO_YES]
    if len(binary) < 2:
        raise InputError(f"--one-hot takes two or more columns of yes and no, which {table.origin} lacks.")
    several = np.sum([task.codes == 1 for task in binary], 0) > 1
    if not (chosen := one_hot_run(binary, slice(None)) if several.any() else binary):
        both = [task for task in binary if task.codes[several.argmax()] == 1]
        problem = f"{both[1].name!r} holds too, so these columns are not one-hot"
        raise table.refusal(both[0], several, f"{problem}. Name those that are with --columns")
    yes = np.stack([task.codes == 1 for task in chosen])
    name = "one-hot class" if any(task.name == "class" for task in tasks) else "class"
    classes = Column(name, np.where(yes.any(0), yes.argmax(0), MISSING), [task.name for task in chosen])
    notes.add(classes, f"made of {listing(classes.values)}")
    if none := len(classes.codes) - classes.filled:
        notes.add(classes, f"missing in the {none:,} rows where none of them is yes")
    return classes
