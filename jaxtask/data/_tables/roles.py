"""Tells a table's columns of ids, measurements, text, classes and splits from the rest."""

import re
from collections.abc import Sequence

import numpy as np

from jaxtask._core.errors import listing
from jaxtask._core.reading import Reading
from jaxtask.data._tables.cells import Column, Notes, as_number, is_answer, is_file_name, name_key, yes_or_no
from jaxtask.data.splits import SPLIT_WORDS, distinct_splits

CLASS_NAMES = (
    "class",
    "class name",
    "classname",
    "species",
    "identity",
    "label",
    "class id",
    "classes",
    "labels",
)
_ID = re.compile(
    r"(.* )?(id|ids|idx|index|uid|uuid|key|name|file|filename|path|filepath|url|no|nr|number|#)"
    r"|row|image|img|sample|item|example|record|unnamed \d+"
)
_KEY = re.compile(r"\bu{0,2}id$")
_MEASURE = re.compile(
    r"\b(age|height|weight|length|width|depth|mass|area|price|cost|income|salary|amount|score|count|duration"
    r"|time|timestamp|temperature|distance|speed|mm|cm|kg)\b"
)
_REMARKS = re.compile(r"(.* )?(notes|comments?|remarks?)|note|description|caption")
_DATE = re.compile(
    r"(\d{4}-\d\d?-\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d)([ T]\d.*)?|\d\d?:\d\d(:.*)?"
)
_SPLIT_COLUMNS = ("set", "subset", "partition", "usage")
_SPLITS = SPLIT_WORDS | {"base": "base", "novel": "novel"}
_PATHS = re.compile(r"\b(file|path|image|img|photo|picture|phase|fold)")
_SUBJECTS = re.compile(
    r"\b(subject|patient|participant|person|speaker|user|writer|session|video)"
    r"( ?(u{0,2}id|idx|no|nr|num|number|code|name|#))?$"
)
_OF_LABELS = re.compile(r"\b(label|class|category|intent|topic|tag|species|type|diagnosis|annotator)\b")
_COUNTER = re.compile(r"id|idx|index|row( \w+)?|no|nr|#|unnamed \d+")
_BOOKKEEPING = re.compile(
    r"(annotator|labell?er)( id| name| email)?|(annotated|labell?ed|completed|updated) by|annotation id"
    r"|lead time|(created|updated) at|view id|(input|task) hash"
)
_TEXT = re.compile(r"(.* )?(text|message|body|sentence|utterance|tweet)s?")
_MAYBE_TEXT = re.compile(
    r"(.* )?(content|query|question|review|comment|description|document|post|title|subject|headline|abstract"
    r"|summary|prompt|ticket|e ?mail)s?"
)
_NEVER_TEXT = re.compile(r"(.* )?(label|class|category|intent|topic|tag|species|address)(e?s)?( text)?")
# Thai, Chinese and Japanese have no spaces, so a few characters count as a word.
_WORD = re.compile(r"[\u0e00-\u0eff]{1,4}|[\u3040-\u9fff]{1,2}|[^\W\d_][^\s\u0e00-\u0eff\u3040-\u9fff]*")
_FEW_VALUES = 10
_MANY_VALUES = 20
_SAMPLE = 1000


def class_column_of(columns: Sequence[Column]) -> Column | None:
    """The column whose name says that it holds the classes."""
    keys = {name_key(column.name): column for column in reversed(columns)}
    return next((keys[name] for name in CLASS_NAMES if name in keys), None)


def is_needed(name: str, reading: Reading, text: bool = True) -> bool:
    """Whether to read a column: no ``columns``, an option names it, or it may be a split, group or input."""
    return (
        not reading.columns
        or name in (*reading.columns, *reading.tags, *reading.text, reading.group, "")
        or (text and names_text(name))
        or "{" + name in (reading.images or "")
        or name_key(name) in ("split", "row", "reason", "pool key", "answer", *_SPLIT_COLUMNS)
        or name_key(name).startswith("is ")
        or any(pattern.search(name_key(name)) for pattern in (_PATHS, _SUBJECTS, _KEY))
    )


def is_named_id(column: Column) -> bool:
    """Whether a column has a name that ids have."""
    return _ID.fullmatch(name_key(column.name)) is not None


def is_named_quantity(column: Column) -> bool:
    """Whether a column has a name such as "age" or "price"."""
    return _MEASURE.search(name_key(column.name)) is not None


def is_id(column: Column) -> bool:
    """Whether a column names its rows, rather than grouping them: nearly every value occurs once.

    In a very short table a task can look like that, so there it takes the name of an id, too.
    """
    distinct, filled = len(column.values), column.filled
    if yes_or_no(column.values[:30]) is not None:
        return False
    if is_named_id(column) or all(map(is_file_name, column.values[:_SAMPLE])):
        return 3 * distinct > 2 * filled
    return filled >= _MANY_VALUES and 10 * distinct > 9 * filled


def names_subjects(column: Column) -> bool:
    """Whether a column is named like "patient". A message or a lesson has a subject too, but in words."""
    key, sample = name_key(column.name), column.values[:_SAMPLE]
    in_words = key.startswith("subject") and not any(re.search(r"\d|^.{1,2}$", value) for value in sample)
    return bool(_SUBJECTS.search(key)) and not in_words and all(value.count(" ") < 3 for value in sample)


def is_repeating_id(column: Column) -> bool:
    """Whether a column seems to name things, such as patients, that have several rows, and not labels."""
    key, sample = name_key(column.name), column.values[:_SAMPLE]
    if not 1 < len(column.values) < column.filled or yes_or_no(sample) or _OF_LABELS.search(key):
        return False
    coded = is_named_id(column) or all(re.fullmatch(r"[^\W\d]{1,12}-?\d+", value) for value in sample)
    return names_subjects(column) or (coded and len(sample) > (2 if _KEY.search(key) else _MANY_VALUES))


def is_bookkeeping(column: Column, split: Column | None) -> bool:
    """Whether a column says who labelled a row, or how; or numbers the rows of each split afresh."""
    if _BOOKKEEPING.fullmatch(name_key(column.name)) or column.name in ("_session_id", "_timestamp"):
        return True
    if not (split and _COUNTER.fullmatch(name_key(column.name))):
        return False
    return np.unique([column.codes, split.codes], axis=1).shape[1] == len(column.codes)


def is_remarks(column: Column) -> bool:
    """Whether a column is free text: named like "notes", with phrases or with many empty cells."""
    if not _REMARKS.fullmatch(name_key(column.name)) or all(map(is_answer, column.values)):
        return False
    return 2 * column.filled < len(column.codes) or any(v.count(" ") > 1 for v in column.values[:_SAMPLE])


def names_text(name: str) -> bool:
    """Whether a column has a name such as "text" or "review"."""
    key = name_key(name)
    return bool(_TEXT.fullmatch(key) or _MAYBE_TEXT.fullmatch(key)) and not _NEVER_TEXT.fullmatch(key)


def is_text(column: Column) -> bool:
    """Whether a column holds messages: phrases that seldom repeat. A name such as "text" asks less of it."""
    key, sample = name_key(column.name), column.values[:100]
    if not sample or _NEVER_TEXT.fullmatch(key) or is_named_id(column):
        return False
    words = sum(len(_WORD.findall(value[:200])) for value in sample) / len(sample)
    varied = 3 * len(column.values) > 2 * column.filled
    if _TEXT.fullmatch(key):
        likely = words >= 1 if varied else words >= 2 and len(column.values) > _FEW_VALUES
    else:
        varied &= not column.categorical
        likely = varied and (words >= 2 if names_text(key) else words >= 3 and column.filled >= _FEW_VALUES)
    return likely and not (is_dates(column) or all(map(is_file_name, sample)))


def holds_text(column: Column, reading: Reading) -> bool:
    """Whether a column was named as text, or looks like it."""
    return column.name in reading.text or is_text(column)


def is_dates(column: Column) -> bool:
    """Whether a column holds dates or times of day, too many to be a few batches."""
    sample = column.values[:_SAMPLE]
    dates = sum(_DATE.fullmatch(value) is not None for value in sample)
    return 5 * dates > 4 * len(sample) and (dates > _FEW_VALUES or 2 * dates > column.filled)


def is_measurement(column: Column, whole_numbers_too: bool = True) -> bool:
    """Whether a column holds quantities: fractions of many values, or whole numbers that are no codes."""
    sample = column.values[:_SAMPLE]
    numbers = [n for value in sample if (n := as_number(value.strip(" %$€£"))) is not None]
    if 5 * len(numbers) <= 4 * len(sample):
        return False
    distinct = len(column.values)
    rarely_repeated = 2 * distinct > column.filled
    if any(number != int(number) for number in numbers):
        return distinct > _FEW_VALUES or rarely_repeated
    if not whole_numbers_too or is_named_id(column):
        return False
    if is_named_quantity(column):
        return distinct > _FEW_VALUES or (rarely_repeated and distinct > 3)
    return distinct > _FEW_VALUES and rarely_repeated and max(numbers) - min(numbers) > 3 * column.filled


def may_be_measurement(column: Column) -> bool:
    """Whether labels are numbers that do not look like codes: fractions, or many and not from 0 or 1."""
    numbers = [as_number(value) for value in column.values[:_SAMPLE]]
    known = [number for number in numbers if number is not None]
    if len(known) < len(numbers) or is_named_id(column):
        return False
    return any(n != int(n) for n in known) or (len(known) > _MANY_VALUES and min(known) not in (-1, 0, 1))


def split_column_of(columns: Sequence[Column]) -> Column | None:
    """The column named "split", one that holds only words such as train and test, or one like "is_valid"."""
    for column in columns:
        if name_key(column.name) == "split" and yes_or_no(column.values) is None:
            return column
    for column in columns:
        named = name_key(column.name) in _SPLIT_COLUMNS
        if 2 - named <= len(column.values) < 30 and all(name_key(v) in _SPLITS for v in column.values):
            return column
    return next(filter(_marks_split, columns), None)


def _marks_split(column: Column) -> str | None:
    """The split that a column of yes and no marks."""
    found = re.fullmatch(r"is (\w+)( (set|image|row|data))?", name_key(column.name))
    answers = found and 0 < len(column.values) < 30 and yes_or_no(column.values)
    return SPLIT_WORDS.get(found[1]) if found and answers else None


def further_marks(split: Column | None, columns: Sequence[Column]) -> list[Column]:
    """The other yes/no columns that mark splits, such as "is_test" beside the split column "is_valid"."""
    return [c for c in columns if c is not split and _marks_split(c)] if split and _marks_split(split) else []


def splits_of(column: Column, notes: Notes, further: Sequence[Column] = ()) -> dict[str, np.ndarray]:
    """The rows of each split. Names other than the usual ones are kept as they are."""
    if _marks_split(column):
        marks = {str(_marks_split(own)): own for own in (column, *further)}
        names = [*marks, next(name for name in ("train", "test", "val", "") if name not in marks)]
        codes = np.where(column.codes < 0, -1, len(marks))
        for code, (name, own) in enumerate(marks.items()):
            answers = yes_or_no(own.values) or {}
            codes[own.per_row(map(answers.get, own.values), False, bool)] = code
            notes.add(own, f"yes is {name!r}, and other rows are {names[-1]!r}; --columns makes it a task")
        column = Column.of(column.name, codes, names).take(np.arange(len(codes)))
    splits = distinct_splits({value: _SPLITS.get(name_key(value), value) for value in column.values})
    column = column.renamed([*splits.values()])
    if others := set(column.values) - set(_SPLITS.values()):
        notes.add(column, f"{listing(sorted(others))} is not train, val or test, and is a split of its own")
    if column.filled < len(column.codes):
        notes.add(column, f"{len(column.codes) - column.filled:,} rows are in no split")
    return {name: np.flatnonzero(column.rows_with(name)) for name in column.values}
