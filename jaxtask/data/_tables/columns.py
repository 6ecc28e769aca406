"""A table as named columns of text, and a column as labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.wording import listing, suggest
from jaxtask.data._tables.cells import GAP_WORDS, as_number, cell_text, gaps_among, plain_numbers, yes_or_no
from jaxtask.data.dataset import MISSING, NO_YES

_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_]{2})[ _-](?=[^\W\d_]{2})")


@dataclass(frozen=True, eq=False)
class Column:
    """Each distinct text once, in ``values``, and an index for each row in ``codes``: -1 for an empty cell.

    ``categorical`` is set where the source itself says that these are labels.
    """

    name: str
    codes: np.ndarray
    values: Sequence[str]
    categorical: bool = False

    @classmethod
    def of(cls, name: str, codes: np.ndarray, cells: Iterable[object]) -> "Column":
        """A column from raw cells and an index into them for each row."""
        return cls(name, codes, ()).renamed([cell_text(cell) for cell in cells])

    def renamed(self, texts: Sequence[str], order: Iterable[str] | None = None) -> "Column":
        """The column with a new text for each value. Equal texts merge, and an empty one is a gap."""
        values = [text for text in dict.fromkeys(texts if order is None else order) if text]
        if values == texts:
            return replace(self, values=values)
        index = {text: code for code, text in enumerate(values)}
        recode = np.array([*(index.get(text, MISSING) for text in texts), MISSING], np.int32)
        return replace(self, codes=recode[self.codes], values=values)

    def take(self, rows: np.ndarray) -> "Column":
        """These rows, without the values that only others have."""
        part = replace(self, codes=self.codes[rows])
        return part.renamed([value if n else "" for value, n in zip(self.values, part.counts, strict=True)])

    @property
    def counts(self) -> np.ndarray:
        """How many rows have each value."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    @property
    def filled(self) -> int:
        """How many rows have a value."""
        return int(np.count_nonzero(self.codes != MISSING))

    def cells(self) -> list[str]:
        """The text of each row."""
        return np.array([*self.values, ""], object)[self.codes].tolist()

    def rows_with(self, value: str) -> np.ndarray:
        """A mask of the rows that hold this text."""
        return self.codes == (self.values.index(value) if value in self.values else len(self.values))


class Table(NamedTuple):
    """Columns, and where they came from: ``lines`` has the line of each row, if the source has lines."""

    origin: str
    columns: list[Column]
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def column(self, name: str) -> Column:
        """A column by name."""
        for column in self.columns:
            if column.name == name:
                return column
        names = [column.name for column in self.columns]
        raise InputError(f"{self.origin} has no column {name!r}. {suggest(name, names)}")

    def place(self, column: Column, rows: np.ndarray) -> str:
        """Where a message should point: this column, in the first row of a mask."""
        row = int(np.argmax(rows))
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.origin}, {line}, column {column.name!r}"


class Notes:
    """Remarks on columns. One that holds for many columns is made once."""

    def __init__(self) -> None:
        self._columns: dict[str, list[str]] = {}

    def add(self, column: Column, remark: str) -> None:
        self._columns.setdefault(remark, []).append(column.name)

    def sentences(self) -> tuple[str, ...]:
        return tuple(
            f"Column{'s' * (len(names) > 1)} {listing(names)}: {remark}."
            for remark, names in self._columns.items()
        )


def without_gaps(column: Column, notes: Notes) -> Column:
    """The column with words such as "N/A" as empty cells, and one spelling for each number."""
    gaps = gaps_among(column.values)
    if gaps:
        notes.add(column, f"{listing(sorted(gaps))} read as missing")
        column = column.renamed(["" if value in gaps else value for value in column.values])
    return column.renamed(plain_numbers(column.values))


def as_labels(column: Column, notes: Notes) -> Column:
    """The column with its values as labels: no and yes, or else numbers and then words, in order."""
    if len(column.values) == 1 and column.filled < len(column.codes):
        notes.add(column, "one value and empty cells, which are missing; if they mean no, write 'no' in them")
    answers = yes_or_no(column.values)
    if answers is not None:
        return column.renamed([NO_YES[answers[value]] for value in column.values], NO_YES)
    column = _merge_spellings(column, notes)
    numbers = {value: number for value in column.values if (number := as_number(value)) is not None}
    words = sorted(value for value in column.values if value not in numbers)
    if min(numbers.values(), default=0) == -1:
        notes.add(column, "-1 is a label of its own; if it means missing, leave those cells empty")
    doubtful = [word for word in words if word.casefold() in GAP_WORDS]
    if doubtful:
        notes.add(column, f"{listing(doubtful)} is a label; if it means missing, leave those cells empty")
    elif strays := _strays(column):
        notes.add(column, f"{listing(strays)} is a label of its own, among numbers or yes and no")
    return column.renamed(column.values, [*sorted(numbers, key=lambda v: (numbers[v], v)), *words])


def _merge_spellings(column: Column, notes: Notes) -> Column:
    """Makes one label of "Roe deer", "roe-deer" and "roe deer.". In short codes, "a" and "A" may differ."""
    keys = [
        _BETWEEN_WORDS.sub("", v.casefold()).rstrip(".") if len(v) > 2 or v.casefold() == "no" else v
        for v in column.values
    ]
    if len(set(keys)) == len(keys):
        return column
    spellings = sorted(zip(column.counts.tolist(), column.values, keys, strict=True))
    commonest = {key: value for _, value, key in spellings}
    merged = next(key for key, count in Counter(keys).items() if count > 1)
    notes.add(column, f"spellings of one word, such as those of {commonest[merged]!r}, are one label")
    return column.renamed([commonest[key] for key in keys])


def _strays(column: Column) -> list[str]:
    """One or two words in a column that otherwise has none: likely typing errors."""
    words = [v for v in column.values if as_number(v) is None and yes_or_no([v]) is None]
    return sorted(words) if len(words) <= 2 <= len(column.values) - len(words) else []
