"""A table as named columns of text, and what that text means: numbers, answers or missing labels."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, listing, suggest
from jaxtask.data.dataset import MISSING, ImageSource

LIMITS = {"bytes": 2**31, "rows": 50_000_000, "columns": 100_000, "cells": 500_000_000}

_NUMBER = re.compile(r"[+-]?(\d{1,99}([.,]\d{0,99})?|[.,]\d{1,99})([eE][+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_FILE = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,4}$")
_GUARD = re.compile(r"^'(?=\s*[-+=@])")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

# Spreadsheets write true and false in their user's language.
YES = {"1", "+", "yes", "y", "true", "t", "ja", "oui", "si", "sí", "wahr", "vrai", "verdadero", "vero"}
NO = {"0", "-1", "-", "no", "n", "false", "f", "nein", "non", "falsch", "faux", "falso"}

_SYNONYMS = {"yes", "y", "true", "no", "n", "false"}, {"true", "t", "false", "f"}
_WORDS = re.compile(r"[^\W\d_]{2,}([ _-][^\W\d_]{2,})*\.?")

_NEVER_LABELS = {"nan", "<na>", "#n/a", "#nv", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "\\n"}
_RARELY_LABELS = {"na", "n/a", "n.a.", "null", "?", "-", "--", "\u2013", "\u2014", "."}
_OFTEN_LABELS = {"none", "nil", "unknown", "missing"}
GAP_WORDS = _NEVER_LABELS | _RARELY_LABELS | _OFTEN_LABELS


def written(value: object) -> str:
    """A cell as text, exactly; empty for None."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = "" if value is None else str(value)
    return text if isinstance(value, str) else text.removesuffix(".0")


def cell_text(value: object) -> str:
    """A cell as text, without stray spaces or invisible characters."""
    text = written(value).replace("\0", "").strip()
    if is_file_name(text):  # A path must match the disk exactly.
        return text
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE).translate(_FULL_WIDTH)
    return " ".join(text.split())


def unguarded(text: str) -> str:
    """A cell without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return _GUARD.sub("", text)


def name_key(name: str) -> str:
    """A name without its letter case and punctuation: "ImageID" and "image_id" are both "image id"."""
    return " ".join(re.findall(r"[^\W_]+|[#%]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def as_number(text: str) -> Decimal | None:
    """The exact value of a number with a decimal point or comma, or None for anything else."""
    text = text.replace("\u2212", "-")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def is_answer(text: str) -> bool:
    """Whether a cell is a number, a percentage, yes, no or a missing value, and so not a column's name."""
    word = text.casefold()
    if len(word) == 1 and word.isalpha():
        return False
    return word in YES or word in NO or word in GAP_WORDS or as_number(word.rstrip(" %")) is not None


def is_file_name(text: str) -> bool:
    """Whether a cell ends like the name of a file."""
    return _FILE.search(text) is not None


def plain_numbers(values: Sequence[str]) -> list[str]:
    """Gives whole numbers one spelling: "+1" and "1.0" are "1". With any fraction, nothing changes.

    >>> plain_numbers(["+1", "1.0", "007"]), plain_numbers(["2.1", "2.10"]), plain_numbers(["1", "1,0"])
    (['1', '1', '007'], ['2.1', '2.10'], ['1', '1,0'])
    """
    marked = [value for value in values if not value.isdecimal()]
    # After 999, "1,000" is a thousand and not one.
    if all(map(_THOUSANDS.fullmatch, marked)) and any(
        len(v) == 3 and v.isdecimal() and v > "100" for v in values
    ):
        return [re.sub(r"\D", "", value) for value in values]
    codes = re.compile(r"\d+[eE]\d+")  # "1E5" is more often a code than a number.
    numbers = {v: n for v in marked if (n := as_number(v)) is not None and not codes.fullmatch(v)}
    plain = [str(int(numbers[value])) if value in numbers else value for value in values]
    lists = len(set(plain)) < len(plain) and any("," in value for value in numbers)
    return list(values) if lists or any(n != int(n) for n in numbers.values()) else plain


def yes_or_no(values: Collection[str]) -> dict[str, int] | None:
    """Maps each value to 0 or 1, if all clearly mean no or yes; otherwise None."""
    words = {value.casefold() for value in values}
    if not words <= YES | NO or (words & {"y", "n"} and words & {"t", "f"}):
        return None
    answers = {value: int(value.casefold() in YES) for value in values}
    if (given := len(set(answers.values()))) == len(answers):
        return answers
    spelled = words - {"0", "1"}
    alike = len(spelled & YES) <= 1 >= len(spelled & NO) or any(spelled <= some for some in _SYNONYMS)
    # Beside another no, "-" or -1 is something else. "T" and "t" alone may be alleles.
    sure = all(map(str.isalpha, spelled)) and (given == 2 or any(len(word) > 1 for word in spelled))
    return answers if alike and sure else None


def word_keys(values: Sequence[str]) -> list[str]:
    """One key for "Roe deer", "roe-deer" and "roe deer.". Case matters in codes, and beside "AaBb"."""
    coded = any(v.isalpha() and v not in (v.lower(), v.upper(), v.title()) for v in values)
    return [
        re.sub("[_-]", " ", v if coded else v.lower()).rstrip(".")
        if _WORDS.fullmatch(v) and (len(v) > 2 or v.lower() == "no")
        else v
        for v in values
    ]


def gaps_among(values: Collection[str]) -> set[str]:
    """The values that mean "missing", judged by the column's other values.

    Among numbers or yes and no, "None" and "NA" are gaps. Among words "None" is a label, as in none, short,
    long; and so is "NA" among codes like itself, as in EU, NA, SA.
    """
    suspects = {value for value in values if value.casefold() in GAP_WORDS}
    if not suspects:
        return suspects
    others = [value for value in values if value not in suspects]
    gap_words = _NEVER_LABELS | _RARELY_LABELS
    answers = {value.casefold() for value in others} <= YES | NO
    if answers or all(as_number(value.rstrip(" %")) is not None for value in others):
        gap_words = GAP_WORDS
    elif all(len(value) == 2 and value.isalpha() for value in others):
        gap_words = gap_words - {"na"}
    if any(value.startswith("+") and not value.strip("+") for value in others):
        gap_words = gap_words - {"-", "--"}
    return {value for value in suspects if value.casefold() in gap_words}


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

    @classmethod
    def from_rows(cls, name: str, cells: Sequence[object] | np.ndarray) -> "Column":
        """A column from a raw cell for each row."""
        return cls.of(name, *pd.factorize(np.array(cells, object)))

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

    def unguarded(self) -> "Column":
        """The column with each cell ``unguarded``, so that a table that jaxtask wrote reads as it was."""
        if "\n'" not in "\n".join(["", *self.values]):
            return self
        return replace(self.renamed([*map(unguarded, self.values)]), raw=self.raw and self.raw.unguarded())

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

    def per_row(self, per_value: Iterable[Any], empty: Any, dtype: type | None = None) -> np.ndarray:
        """For each row, what ``per_value`` gives for its value, or else ``empty``."""
        return np.array([*per_value, empty], dtype)[self.codes]

    def cells(self) -> list[str]:
        """The text of each row."""
        return self.per_row(self.values, "", object).tolist()

    def as_written(self) -> list[str]:
        """The text of each row, with its original line breaks and spaces."""
        return (self.raw or self).cells()

    def rows_with(self, value: str) -> np.ndarray:
        """A mask of the rows that hold this text."""
        return self.codes == (self.values.index(value) if value in self.values else len(self.values))


class Table(NamedTuple):
    """Named columns of equal length.

    Attributes:
        origin: What messages call the table.
        columns: Its columns, in order.
        lines: Each row's line in the file, if it has lines.
        notes: What was left out or assumed in reading it.
        embedded: The images that it holds itself, in a Parquet file or in memory.
        name: What reports call its data set.
        folder: Where the paths in its cells start.
    """

    origin: str
    columns: list[Column]
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    embedded: ImageSource | None = None
    name: str = "table"
    folder: Path = Path()

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.columns[0].codes) if self.columns else len(self.embedded or ())

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column:
        """A column by name."""
        if name not in (names := self.names):
            problem = f"{self.origin} has no column {name!r}."
            raise InputError(" ".join([problem, suggest(name, names), *self.notes]))
        return self.columns[names.index(name)]

    def refusal(self, column: Column, rows: np.ndarray, problem: str) -> InputError:
        """An error that names the file, the column, and the line of the first row in the mask ``rows``."""
        row = int(np.argmax(rows))
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return InputError(f"{self.origin}, {line}, column {column.name!r}: {problem}.")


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


def require_within(origin: object, size: int = 0, *, rows: int = 0, columns: int = 0) -> None:
    """Refuses an unpacked ``size`` or a shape that is past the limits."""
    for (unit, most), found in zip(LIMITS.items(), (size, rows, columns, rows * columns), strict=True):
        if found > most:
            raise InputError(f"{origin} passes the limit of {most:,} {unit}. Give fewer rows or columns.")


@contextmanager
def parsing(origin: object, remedy: str = "copy it again, or save it as CSV") -> Iterator[None]:
    """Turns any error in parsing a file into an InputError: each format's library has its own."""
    try:
        yield
    except (MemoryError, ImportError, PermissionError, InputError):
        raise
    except Exception as error:
        problem = f"{origin} cannot be read ({error})."
        raise InputError(f"{problem} It may be damaged or cut short: {remedy}.") from None
