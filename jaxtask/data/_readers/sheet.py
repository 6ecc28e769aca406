"""The columns that ``jaxtask pick`` writes beside the labels."""

from collections.abc import Sequence

import numpy as np

from jaxtask._core.wording import listing
from jaxtask.data._corrected import corrected
from jaxtask.data._tables.cells import name_key, plain_numbers
from jaxtask.data._tables.columns import Column, Notes
from jaxtask.data.dataset import RANDOM, REASONS, Sheet


@corrected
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
    at_random = np.array([*(word == RANDOM for word in reasons), True])[reason.codes]
    places = np.full(len(at_random), -1)
    if row:
        numbers = [int(n) if n.isdecimal() and len(n) < 10 else -1 for n in plain_numbers(row.values)]
        places = np.array([*numbers, -1])[row.codes]
    numbered = [file for file in [named.get("file")] if file and row and file.cells() == row.cells()]
    if row:
        notes.add(
            row, "locates each pick in a file of the pool's features, so keep the pool's order unchanged"
        )
    for column in (own := [*filter(None, [row]), *numbered, reason]):
        notes.add(column, "written by jaxtask pick, not a task")
    return Sheet(places, at_random), own
