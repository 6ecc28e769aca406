"""Finds the table in a sheet of cells: under its titles, above its footers, between its empty rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import zip_longest
from statistics import median_high
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, counted
from jaxtask._core.reading import Reading
from jaxtask.data._tables.cells import (
    GAP_WORDS,
    Column,
    Notes,
    Table,
    as_number,
    cell_text,
    is_answer,
    is_file_name,
    unguarded,
    written,
    yes_or_no,
)
from jaxtask.data._tables.roles import holds_text, names_text
from jaxtask.data.dataset import MISSING, EmptyRows

SAMPLE_ROWS = 200
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean)\b:?", re.IGNORECASE)
_KEY = re.compile(r"id|name|class|label|species", re.IGNORECASE)
_UNIT = re.compile(r"-|%|\(.*\)|\[.*\]|units?|[kmc]?[gm]")

Row = Sequence[str]


class Header(NamedTuple):
    """The columns' names (none if the sheet has no header), and the index of the first row of data."""

    names: list[str]
    start: int
    notes: tuple[str, ...]


def find_header(sample: Sequence[Sequence[object]], origin: str, reading: Reading) -> Header:
    """Tells titles, header and data apart in the first rows of a sheet."""
    rows = {i: row for i, cells in enumerate(sample) if any(row := [cell_text(cell) for cell in cells])}
    if not rows:
        raise InputError(f"{origin} is empty. It needs a header and a row for each example.")

    def below(at: int) -> list[Row]:
        return [row for i, row in rows.items() if i > at]

    widths = {i: _filled(row) for i, row in rows.items() if not _is_comment(row)} or dict.fromkeys(rows, 1)
    if reading.header is False:
        return Header([], min(widths), ())
    # A few rows may spill past the header. It may leave the first column, of row names, without a name.
    widest, usual = max(widths.values()), median_high([*widths.values()][len(widths) // 2 :])
    fewest = min(max([*widths.values()][:4]), 2)  # One cell is a title only just above wider rows.
    enough = min(usual, 2) if reading.header else min(widest // 2 + 1, max(usual, fewest))
    at, *wide = (i for i, width in widths.items() if width + (not rows[i][0] and enough == 2) >= enough)
    settled = reading.header or _heads_text(rows[at], usual)
    for following in (i for i in wide[:3] if rows[i] != rows[at] and not settled):
        row, rest = rows[following], below(following)
        gap = following - 1 not in rows and following + 1 in rows
        if _is_better_header(row, rest, gap or widths[at] < widest - (not rows[at][0])):
            at = following
            break
        if row in rest or any(cell in column for cell, column in _with_columns(row, rest)):
            break  # The data has begun.
    row, rest, notes = rows[at], below(at), []
    if titles := sum(i < at for i in rows):
        remedy = "--no-header" if reading.header else "--header and --no-header"
        first = _show(rows[min(rows)])
        notes.append(f"Skipped {counted(titles, 'line')} above the table, from {first}; see {remedy}.")
    if not (reading.header or _has_index(row, rest)) and _is_data(row, rest):
        notes.append("Took the first row for data. If it names the columns, give --header.")
        return Header([], at, tuple(notes))
    if not (reading.header or _is_surely_header(row, rest)):
        notes.append(f"Took {_show(row)} for the header. If it is data, give --no-header.")
    if units := not reading.literal and _is_units(rows.get(at + 1, []), below(at + 1)):
        notes.append(f"Skipped a row of units, {_show(rows[at + 1])}; --literal keeps it.")
    names = [*map(unguarded, [row[0].removeprefix("# "), *row[1:]])]
    return Header(names, at + 1 + units, tuple(notes))


def _heads_text(row: Row, width: int) -> bool:
    """Whether a full row names a column of text. A message under it is then no better header."""
    return _filled(row) >= max(width, 2) and any(names_text(cell) and " " not in cell for cell in row)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _is_comment(row: Row) -> bool:
    return row[0].startswith("# ") and _filled(row) == 1


def _show(row: Row) -> str:
    return repr(" ".join(filter(None, row))[:60])


def _with_columns(row: Row, below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Each filled cell of a row, and the filled cells under it, leaving out repeats of the whole row."""
    others = [other for other in below if other != row]
    return [(cell, [r[i] for r in others if i < len(r) and r[i]]) for i, cell in enumerate(row) if cell]


def _is_better_header(row: Row, below: Sequence[Row], doubted: bool) -> bool:
    """Whether this row, and not a wide title above it, names the columns."""
    pairs = _with_columns(row, below)
    if not below or _filled(row) < max(map(_filled, below)) - (not row[0]):
        return False
    if any(is_answer(c) or is_file_name(c) or c in own or _is_message(c, own) for c, own in pairs):
        return False
    over_answers = sum(
        all(map(is_answer, column)) and any(cell.casefold() not in GAP_WORDS for cell in column)
        for _, column in pairs
    )
    over_labels = any(len(set(column)) < len(column) for _, column in pairs)
    return over_answers >= 2 or (doubted and (over_answers > 0 or over_labels))


def _is_message(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell is a phrase above others, which never repeat as labels do."""
    phrases = {value for value in column if len(value.split()) > 2}
    return len(cell.split()) > 2 and not names_text(cell) and 2 * len(phrases) > len(column)


def _is_surely_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether no cell is like those below, and one is a usual name or a word above numbers or repeats."""
    pairs = _with_columns(row, below)
    return not any(is_answer(cell) or cell in column for cell, column in pairs) and any(
        _KEY.fullmatch(cell)
        or names_text(cell)
        or all(is_answer(value) or is_file_name(value) for value in column) > is_file_name(cell)
        or 4 * len(set(column)) <= len(column)
        for cell, column in pairs
    )


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row under the header holds only the likes of "kg", "(%)" and "-", above numbers."""
    pairs = _with_columns(row, below)
    return bool(pairs) and all(
        _UNIT.fullmatch(cell) and column and cell not in column and all(map(is_answer, column))
        for cell, column in pairs
    )


def _has_index(first: Sequence[str], below: list[Sequence[str]]) -> bool:
    """Whether the first column has no name and a different value in each row, as pandas writes it."""
    return not first[0] and len({row[0] for row in below} - {""}) == len(below)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    pairs = _with_columns(row, below)
    if not below:
        return False
    if _lists_files(*pairs[0]):
        return True
    others = [(cell, column) for cell, column in pairs if not _is_message(cell, column)]
    if len(others) < len(pairs) and all(_belongs(cell, column) for cell, column in others):
        return True
    if len(pairs) > 1 and not is_answer(pairs[0][0]) and pairs[0][0] not in pairs[0][1]:
        first, pairs = pairs[0][0], pairs[1:]  # The name of a row, or of the column of those.
        if _KEY.fullmatch(first) or not (re.search(r"\d", first) or all(is_answer(c) for c, _ in pairs)):
            return False
    cells = [cell for cell, _ in pairs]
    if len(set(cells)) == len(cells) > 1 and all(map(str.isdecimal, cells)):
        # Numbers can name columns: 0, 1, 2 from pandas, or years.
        counting = len(cells) > 2 and int(cells[0]) < 2 and set(np.diff([int(c) for c in cells])) == {1}
        foreign = [cell not in column and 2 * len(set(column)) <= len(column) for cell, column in pairs]
        if all(foreign) or (counting and cells[-1] not in pairs[-1][1]):
            return False
    return all(_belongs(cell, column) or (row in below and len(row) == 1) for cell, column in pairs)


def _belongs(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell is of a kind with those under it."""
    letters = set(column) <= set("YNyn") or set(column) <= set("TFtf")
    answers = is_answer(cell) or (letters and yes_or_no({cell, *column}) is not None)
    return answers or cell in column or _lists_files(cell, column)


def _lists_files(cell: str, column: Sequence[str]) -> bool:
    return bool(column) and all(map(is_file_name, [cell, *column]))


def columns_of(rows: Sequence[Sequence[object]]) -> list[Column]:
    """The columns of rows of cells, without names."""
    return [Column.from_rows("", [*map(written, cells)]) for cells in zip_longest(*rows)]


def as_table(
    origin: str,
    header: Header,
    columns: Sequence[Column],
    lines: np.ndarray,
    reading: Reading,
    blanks: Sequence[int] = (),
) -> Table:
    """Names the columns, and drops the rows and columns that hold no data, but not the lines ``blanks``."""
    names, tidying = [*header.names, *[""] * (len(columns) - len(header.names))], Notes()
    named = [replace(c, name=name) for name, c in zip(names, columns, strict=False)]
    named = [c.tidied(reading.literal, Notes() if holds_text(c, reading) else tidying) for c in named]
    named = [column for column in named if column.name or column.values]
    keep, notes = filled_rows(named, len(lines)), [*header.notes, *tidying.sentences()]
    leads_with_text = bool(named) and _is_prose(named[0], reading)
    if len(named) == 1 and (reading.blank or leads_with_text):
        keep[:] = True  # There, an empty line is an empty cell.
    keep |= np.isin(lines, blanks)
    gap = '""' if len(named) == 1 and reading.literal else "NA"
    if keep.any() and (empty := int((~keep[keep.argmax() : len(keep) - keep[::-1].argmax()]).sum())):
        remedy = f"To keep them as unlabelled rows, write {gap} there."
        notes.append(EmptyRows(f"Skipped {counted(empty, 'empty row')}. {remedy}"))

    titled = [column for column in named if column.name]
    if not reading.literal and len(titled) > 1 and all(c.name in c.values for c in reversed(titled)):
        repeats = np.logical_and.reduce([column.rows_with(column.name) for column in titled])
        if repeats.any():
            notes.append(f"Skipped a repeat of the header at line {lines[repeats][0]}; --literal keeps it.")
            keep &= ~repeats
    for row in np.flatnonzero(keep)[:0:-1]:
        if reading.literal or leads_with_text or len(named) < 2 or not _is_footer(named, row):
            break
        footer = named[0].values[named[0].codes[row]][:60]
        notes.append(f"Skipped line {lines[row]}, a footer: {footer!r}; --literal keeps it.")
        keep[row] = False

    if not keep.any():
        raise InputError(f"{origin} has no rows under its header, {_show(names)}.")
    if not keep.all():
        named = [column.take(keep) for column in named]
    table = Table(origin, [c for c in named if c.name or c.values], lines[keep], tuple(notes))
    return table if reading.literal else _with_spills_joined(table, reading)


def _with_spills_joined(table: Table, reading: Reading) -> Table:
    """Returns to a last column of text what a few rows have spilled into unnamed columns after it."""
    end = max((place for place, name in enumerate(table.names, 1) if name), default=len(table.names))
    (*others, last), spills = table.columns[:end], table.columns[end:]
    spilled = filled_rows(spills, table.rows)
    if not spills or 2 * spilled.sum() > table.rows:
        return table
    if not holds_text(last, reading):
        slipped = np.logical_or.reduce([c.per_row(np.isin(c.values, last.values), False) for c in spills])
        if slipped.any() and any(holds_text(column, reading) for column in others):
            problem = "its label has slipped to the right. Put quotation marks round the text before it"
            raise table.refusal(last, slipped, problem)
        return table
    if 2 * len(spills[0].values) <= spills[0].filled:  # What repeats is a label.
        return table
    rows = zip(last.as_written(), *(column.cells() for column in spills), strict=True)
    whole = Column.from_rows(last.name, [", ".join(filter(None, cells)) for cells in rows])
    lines = f"{counted(spilled.sum(), 'row')}, from line {np.asarray(table.lines)[spilled][0]}"
    note = f"The cells after {last.name!r} are joined to it in {lines}; --literal keeps them apart."
    return table._replace(columns=[*others, whole.tidied(False, Notes())], notes=(*table.notes, note))


def _is_prose(column: Column, reading: Reading) -> bool:
    """Whether a column is both named and written like text. A class table's first column has phrases too."""
    return column.name in reading.text or (names_text(column.name) and holds_text(column, reading))


def filled_rows(columns: Sequence[Column], count: int) -> np.ndarray:
    """A mask of the rows that hold anything."""
    return reduce(np.logical_or, (column.codes != MISSING for column in columns), np.zeros(count, bool))


def _is_footer(columns: Sequence[Column], row: int) -> bool:
    """Whether a last row is a remark or a row of totals."""
    first, *rest = [column.values[column.codes[row]] if column.codes[row] >= 0 else "" for column in columns]
    if not first or is_file_name(first) or np.count_nonzero(columns[0].codes == columns[0].codes[row]) > 1:
        return False
    if any(rest):
        totals = all(not cell or cell.casefold() in GAP_WORDS or as_number(cell) is not None for cell in rest)
        return totals and _TOTAL.fullmatch(first) is not None
    most_words = max(value.count(" ") for value in columns[0].values[: max(len(columns[0].values) // 2, 1)])
    is_sentence = first.count(" ") > most_words + 1
    return is_sentence or first.startswith(("#", "(", "*")) or _TOTAL.match(first) is not None
