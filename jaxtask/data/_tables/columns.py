"""A table as named columns of text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.wording import listing, suggest
from jaxtask.data._tables.cells import cell_text, written
from jaxtask.data.dataset import MISSING


@dataclass(frozen=True, eq=False)
class Column:
    """Each distinct text once, in ``values``, and an index for each row in ``codes``: -1 for an empty cell.

    ``categorical`` is set where the source itself says that these are labels. The values of a ``literal``
    column are never merged. ``raw`` is the column before it was tidied.
    """

    name: str
    codes: np.ndarray
    values: Sequence[str]
    categorical: bool = False
    literal: bool = False
    raw: "Column | None" = None

    def __post_init__(self) -> None:
        narrow = np.min_scalar_type(-len(self.values) - 2)
        object.__setattr__(self, "codes", self.codes.astype(narrow, copy=False))

    @classmethod
    def of(cls, name: str, codes: np.ndarray, cells: Iterable[object]) -> "Column":
        """A column from raw cells and an index into them for each row."""
        texts = list(map(written, cells))
        return cls(name, codes, texts).renamed(texts)

    def renamed(self, texts: Sequence[str], order: Iterable[str] | None = None) -> "Column":
        """The column with a new text for each value. Equal texts merge, and an empty one is a gap."""
        values = [text for text in dict.fromkeys(texts if order is None else order) if text]
        if values == texts:
            return replace(self, values=values)
        index = {text: code for code, text in enumerate(values)}
        recode = np.array([*(index.get(text, MISSING) for text in texts), MISSING], np.int32)
        return replace(self, codes=recode[self.codes], values=values)

    def merged(self, texts: Sequence[str], notes: "Notes", order: Iterable[str] | None = None) -> "Column":
        """As ``renamed``, with a note if two values become one."""
        first: dict[str, str] = {}
        for value, text in zip(self.values, texts, strict=True):
            if text and first.setdefault(text, value) != value:
                spellings = f"{first[text][:40]!r} and {value[:40]!r}"
                notes.add(self, f"spellings such as {spellings} are one label; --literal keeps them apart")
                break
        return self.renamed(texts, order)

    def tidied(self, literal: bool, notes: "Notes") -> "Column":
        """The column without stray spaces and invisible characters, unless it is to be ``literal``."""
        column = replace(self, literal=literal)
        # Cleaning a long column of ids cell by cell would take longer than reading the file.
        if all(self.values) and re.fullmatch(r"[!-~]*", "".join(self.values)):
            return column
        texts = [v if literal and v.strip() else cell_text(v) for v in self.values]
        return replace(column.merged(texts, notes), raw=None if texts == self.values else self)

    def take(self, rows: np.ndarray) -> "Column":
        """The column with only these rows, and only the values that they use."""
        part = replace(self, codes=self.codes[rows], raw=self.raw and self.raw.take(rows))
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

    def as_written(self) -> list[str]:
        """The text of each row, with its original line breaks and spaces."""
        return (self.raw or self).cells()

    def rows_with(self, value: str) -> np.ndarray:
        """A mask of the rows that hold this text."""
        return self.codes == (self.values.index(value) if value in self.values else len(self.values))


class Table(NamedTuple):
    """Columns, their origin, each row's line if any, and the unread column of ``embedded`` images."""

    origin: str
    columns: list[Column]
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    embedded: str | None = None

    def column(self, name: str) -> Column:
        """A column by name."""
        for column in self.columns:
            if column.name == name:
                return column
        names = [column.name for column in self.columns]
        raise InputError(
            " ".join([f"{self.origin} has no column {name!r}.", suggest(name, names), *self.notes])
        )

    def place(self, column: Column, rows: np.ndarray) -> str:
        """The file, line and column for a message to name: the first row that the mask ``rows`` marks."""
        row = int(np.argmax(rows))
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.origin}, {line}, column {column.name!r}"


class Notes:
    """Remarks on columns. One that holds for many columns is made once."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[str, None]] = {}

    def add(self, column: Column, remark: str) -> None:
        self._columns.setdefault(remark, {})[column.name or "without a name"] = None

    def sentences(self) -> tuple[str, ...]:
        return tuple(
            f"{'Columns' if len(names) > 1 else 'Column'} {listing(names)}: {remark}."
            for remark, names in self._columns.items()
        )


def as_matrix(codes: Sequence[np.ndarray]) -> np.ndarray:
    """The columns as an int32 matrix ``[rows, columns]``, filled in blocks that fit the CPU's cache."""
    matrix, step = np.empty((len(codes[0]), len(codes)), np.int32), max(2**17 // len(codes), 1024)
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = np.stack([column[start : start + step] for column in codes]).T
    return matrix
