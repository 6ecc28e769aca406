"""Quotation marks in delimited text: which enclose a cell, which are text, and which are a slip."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.data._tables.cells import is_answer
from jaxtask.data._tables.header import SAMPLE_ROWS, columns_of
from jaxtask.data._tables.roles import holds_text

ONE_COLUMN = "\0"  # as a delimiter


def quoted_prose(text: bytes, delimiter: str, reading: Reading) -> bytes | None:
    """The text, validly quoted, if it is a table of messages that may span lines; None for any other.

    Where no commas are to be hidden, programs write quotation marks as they come, and they are text.
    """
    names, *rows = [cells for _, cells in islice(records_of(text, delimiter, ""), SAMPLE_ROWS)]
    columns = [replace(c, name=name.strip()) for name, c in zip(names, columns_of(rows), strict=False)]
    labels = {place: set(c.values) for place, c in enumerate(columns) if not holds_text(c, reading)}
    if len(labels) == len(columns):
        return None

    def is_row(line: str) -> bool:
        cells = line.split(delimiter)
        return len(cells) == len(names) and any(
            cells[i] in own or is_answer(cells[i]) for i, own in labels.items()
        )

    def is_sound(cells: list[str]) -> bool:
        """Whether the record is whole, and no rows that a stray mark has joined."""
        lines = delimiter.join(cells).split("\n")
        return len(cells) in (0, len(names)) and not (len(lines) > 1 and all(map(is_row, lines)))

    try:
        if all(is_sound(cells) for _, cells in records_of(text, delimiter, "", strict=True)):
            return text
    except InputError:
        return _marks_as_text(text, delimiter) if delimiter in ("\t", ONE_COLUMN) else None
    return None


def _marks_as_text(text: bytes, delimiter: str) -> bytes:
    cell = rb'(?<![^%b\n])[^%b\n"]*+"[^%b\n]*' % ((delimiter.encode(),) * 3)
    return re.sub(cell, lambda found: b'"%b"' % found[0].replace(b'"', b'""'), text)


def without_open_quotes(text: bytes, delimiter: str, usual: int, origin: str) -> bytes:
    """Refuses an unclosed quotation mark that would swallow rows. Between tabs, it is kept as text."""
    opening, start = re.compile(rb'(?:^|%b)"(?:[^"]|"")*+$' % re.escape(delimiter.encode())), 0
    lines, last = io.BytesIO(text), text.rfind(b'"')
    for number, line in enumerate(lines, 1):
        if start <= 0 and lines.tell() - len(line) > last:
            break
        whole, odd = line.count(delimiter.encode()) == usual, line.count(b'"') % 2
        if start > 0 and not whole and line.strip():
            start = -1  # A cell of several lines.
        if odd and start > 0:
            break
        if odd:
            start = 0 if start or not opening.search(line) else number if whole else -1
    if start > 0 and delimiter == "\t":
        return _marks_as_text(text, delimiter)
    if start > 0:
        raise InputError(f"{origin}, line {start}: a quotation mark runs on into the next rows. Close it.")
    return text


def records_of(
    text: bytes, delimiter: str, origin: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, and the number of its last line."""
    csv.field_size_limit(2**31 - 1)
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)
    done = 0
    try:
        for cells in reader:
            done = reader.line_num
            yield done, cells
    except csv.Error:
        raise InputError(f"{origin}, line {done + 1}: a quotation mark is opened and never closed.") from None
