"""A column of text as labels. Each guess leaves a note that names the option to overrule it."""

from dataclasses import replace

import numpy as np

from jaxtask._core.reading import Reading
from jaxtask._core.wording import listing
from jaxtask.data._tables.cells import GAP_WORDS, as_number, gaps_among, plain_numbers, word_keys, yes_or_no
from jaxtask.data._tables.columns import Column, Notes
from jaxtask.data.dataset import MISSING, NO_YES


def without_gaps(column: Column, reading: Reading, notes: Notes, blank: str | None = None) -> Column:
    """The column with ``blank`` in empty cells, "N/A" and the like missing, and numbers spelled one way."""
    empty = column.codes == MISSING
    if reading.missing is not None:
        numbers = set() if column.literal else set(map(as_number, reading.missing)) - {None}
        gaps = {v for v in column.values if v in reading.missing or (numbers and as_number(v) in numbers)}
    else:
        gaps = set() if column.literal else gaps_among(column.values)
    if gaps:
        note_gaps(column, gaps, reading, notes)
        column = column.renamed(["" if value in gaps else value for value in column.values])
    if blank and empty.any():
        notes.add(column, f"empty cells read as {blank!r}")
        texts = [*column.values, blank]
        column = replace(column, codes=np.where(empty, len(texts) - 1, column.codes), values=texts).renamed(
            texts
        )
    elif 0 < len(column.values) <= 3 and empty.mean() > (0.25 if len(column.values) > 1 else 0):
        notes.add(column, "its empty cells are missing; if they mean no, give --blank 0")
    return _merged(column, notes)


def note_gaps(column: Column, gaps: set[str], reading: Reading, notes: Notes) -> None:
    """Notes the words that were read as missing and, if that was a guess, the option that keeps them."""
    remedy = "; --missing '' keeps every word as a label" if reading.missing is None else ""
    notes.add(column, f"{listing(sorted(gaps))} read as missing{remedy}")


def _merged(column: Column, notes: Notes) -> Column:
    return column if column.literal else column.merged(plain_numbers(column.values), notes)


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
