"""The columns that ``jaxtask pick`` writes beside the labels."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxtask._core.wording import listing
from jaxtask.data._tables.cells import name_key, plain_numbers
from jaxtask.data._tables.columns import Column, Notes, Table
from jaxtask.data.dataset import REASONS, Sheet


def as_picked(table: Table) -> Table:
    """A sheet without the apostrophes that keep a spreadsheet from running its cells as formulas."""
    if read_sheet(table.columns, Notes())[0] is None:
        return table
    return table._replace(columns=[*map(_unguarded, table.columns)])


def _unguarded(column: Column) -> Column:
    plain = column.renamed([re.sub(r"^'(?=\s*[-+=@])", "", value) for value in column.values])
    return replace(plain, raw=column.raw and _unguarded(column.raw))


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
