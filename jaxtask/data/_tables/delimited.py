"""Tables in text: separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.data._tables.cells import Column, Table, cell_text, is_answer, require_within
from jaxtask.data._tables.header import SAMPLE_ROWS, Header, as_table, columns_of, filled_rows, find_header
from jaxtask.data._tables.roles import holds_text, is_needed, names_text

_ONE_COLUMN = "\0"  # as a delimiter
_DELIMITERS = "\t;,|"
_HEAD = 2**23  # bytes


def read_delimited(text: bytes, origin: str, reading: Reading) -> Table:
    """The table in UTF-8 text."""
    if stated := re.match(rb'"?sep=([ -~\t])"?\n', text):
        text = text[stated.end() - 1 :]
    head = list(islice(io.BytesIO(text[:_HEAD].decode(errors="ignore").encode()), SAMPLE_ROWS))
    first_line = b"".join(head[:1]).decode()
    require_within(origin, columns=max(map(first_line.count, _DELIMITERS)) + 1)
    by_header = None if stated else _delimiter_beside_text(first_line, reading)
    delimiter = stated[1].decode() if stated else by_header or _delimiter(head, origin)
    marks = [len(line.split()) - 1 if delimiter == " " else line.count(delimiter.encode()) for line in head]
    usual = max(filter(None, Counter(marks)), key=marks.count, default=0)
    require_within(origin, rows=text.count(b"\n"), columns=usual + 1)
    if only_text := by_header == _ONE_COLUMN:  # Its empty lines are rows, but for those at the end.
        text = text.rstrip(b"\n") + b"\n"
    if delimiter == " ":
        text = _single_spaced(text)
    if b'"' in text and (usual or by_header):
        text = _quoted_prose(text, delimiter, reading) or _without_open_quotes(text, delimiter, usual, origin)
    sample = list(islice(_records_of(text, delimiter, origin), SAMPLE_ROWS))
    rows = [cells for _, cells in sample]
    if delimiter == " ":
        rows = _with_whole_titles(rows)
    header = _with_row_names(find_header(rows, origin, reading), rows)
    skip = sample[header.start - 1][0] if header.start else 0

    # An empty cell in quotes is how pandas tells a row of one column from no row.
    quoted = io.BytesIO(text if delimiter == _ONE_COLUMN and b'""' in text else b"")
    blanks = [number for number, line in enumerate(quoted, 1) if line.strip() == b'""']
    everything = list(range(len(header.names or rows[header.start])))
    some = [i for i in everything if not header.names or not i or is_needed(header.names[i], reading)]
    # Only all its cells can show that a row is empty.
    for chosen in (some, everything):
        if (columns := _parse_quickly(text, delimiter, skip, len(everything), chosen)) is None:
            break
        lines = skip + 1 + np.arange(len(columns[0].codes))
        if chosen == everything or filled_rows(columns, len(lines)).all():
            names = [header.names[i] for i in chosen if header.names]
            return as_table(origin, header._replace(names=names), columns, lines, reading, blanks)
    rest = islice(_records_of(text, delimiter, origin, strict=text.count(b'"') % 2 == 1), header.start, None)
    if only_text:
        records = {line: cells or [""] for line, cells in rest}
    else:
        records = {line: cells for line, cells in rest if len(cells) != 1 or not cells[0].startswith("# ")}
    columns = columns_of([*records.values()])
    table = as_table(origin, header, columns, np.array([*records], int), reading, blanks)
    _check_widths(table, header, records)
    return table


def _quoted_prose(text: bytes, delimiter: str, reading: Reading) -> bytes | None:
    """The text, validly quoted, if it is a table of messages that may span lines; None for any other.

    Where no commas are to be hidden, programs write quotation marks as they come, and they are text.
    """
    names, *rows = [cells for _, cells in islice(_records_of(text, delimiter, ""), SAMPLE_ROWS)]
    columns = [replace(c, name=name.strip()) for name, c in zip(names, columns_of(rows), strict=False)]
    labels = {place: set(c.values) for place, c in enumerate(columns) if not holds_text(c, reading)}
    if len(labels) == len(columns):
        return None

    def is_row(line: str) -> bool:
        cells = line.split(delimiter)
        labelled = (cells[i] in own or is_answer(cells[i]) for i, own in labels.items())
        return len(cells) == len(names) and any(labelled)

    def is_sound(cells: list[str]) -> bool:
        """Whether the record is whole, and no rows that a stray mark has joined."""
        lines = delimiter.join(cells).split("\n")
        return len(cells) in (0, len(names)) and not (len(lines) > 1 and all(map(is_row, lines)))

    try:
        if all(is_sound(cells) for _, cells in _records_of(text, delimiter, "", strict=True)):
            return text
    except InputError:
        return _marks_as_text(text, delimiter) if delimiter in ("\t", _ONE_COLUMN) else None
    return None


def _marks_as_text(text: bytes, delimiter: str) -> bytes:
    cell = rb'(?<![^%b\n])[^%b\n"]*+"[^%b\n]*' % ((delimiter.encode(),) * 3)
    return re.sub(cell, lambda found: b'"%b"' % found[0].replace(b'"', b'""'), text)


def _without_open_quotes(text: bytes, delimiter: str, usual: int, origin: str) -> bytes:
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


def _records_of(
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


def _delimiter_beside_text(first_line: str, reading: Reading) -> str | None:
    """The header's delimiter, if it names a column of text, whose own commas would mislead; else None."""
    delimiter = max(_DELIMITERS, key=first_line.count)
    names = [cell_text(name.strip('"\n')) for name in first_line.split(delimiter)]
    words = max(len(name.split()) for name in names)
    # A title or a first message has more words, and one line of several words may be a spaced header.
    plain = words <= 3 if len(names) > 1 else words == 1 and names[0].lower() != "title"
    if set(names) & set(reading.text) or (plain and any(map(names_text, names))):
        return delimiter if len(names) > 1 else _ONE_COLUMN
    return None


def _delimiter(head: list[bytes], origin: str) -> str:
    """The delimiter that gives most lines equally many cells. In a ``.csv``, spaces separate only numbers."""
    named_csv = bool({".csv", ".tsv"} & set(Path(origin.lower()).suffixes))
    lines = [line for line in head if line.strip()]
    lines = [line for line in lines if not line.startswith(b"# ")] or lines
    # Quoted text hides delimiters, and may be cut short here.
    rows, scores = re.sub(rb'"[^"]*"', b"_", b"".join(lines)).splitlines(), {}
    for delimiter in _DELIMITERS:
        widths = Counter(row.count(delimiter.encode()) for row in rows)
        scores[delimiter] = max((n / len(rows) for width, n in widths.items() if width), default=0)
        if 2 * widths[0] > len(rows) and not (delimiter.encode() in rows[-1] and len(rows) < 12):
            scores[delimiter] = 0
    best = max(scores, key=lambda delimiter: scores[delimiter])

    words = [line.decode().split() for line in lines]
    body = words[len(words) // 2 :]
    numeric = bool(body) and all(len(row) > 1 and any(map(is_answer, row)) for row in body)
    tail = b"".join(lines[-len(body) :])
    if best == "," and numeric and b"," not in re.sub(rb"\d,\d", b"", tail):
        # Only digits touch the commas: they are decimal commas, unless the header has them too.
        return " " if scores[best] < 1 and not re.search(rb"[^\d\s],\S", b"".join(lines)) else best
    if scores[best]:
        return best
    even = len({len(row) for row in words}) == 1
    spaced = numeric and (not named_csv or even or len(body[-1]) > 2)
    return " " if spaced or (not named_csv and (even or _mostly_even(words))) else _ONE_COLUMN


def _mostly_even(words: list[list[str]]) -> bool:
    """Whether lines under a title have equally many words. A one-word header is that of one column."""
    widths = {len(row) for row in words[min(3, len(words) // 2) :]}
    return len(widths) == 1 and min(widths) > 1 and len(words[0]) > 1


def _single_spaced(text: bytes) -> bytes:
    codes = np.frombuffer(b"\n" + text.replace(b"\t", b" ") + b"\n", np.uint8)
    gap = codes <= ord(" ")
    codes = codes[1:][(codes[1:] != ord(" ")) | ~gap[:-1]]
    return codes[:-1].tobytes().replace(b" \n", b"\n").rstrip()


def _with_whole_titles(rows: list[list[str]]) -> list[list[str]]:
    """Rejoins the words of each line above a spaced table, and uncovers a header written as a comment."""
    lengths = Counter(len(cells) for cells in rows[len(rows) // 2 :] if cells)
    width = max(lengths, key=lambda length: lengths[length], default=0)
    for i, cells in enumerate(rows):
        above_table = i + 1 < len(rows) and len(rows[i + 1]) == width and rows[i + 1][0] != "#"
        if cells[:1] == ["#"] and len(cells) == width + 1 and above_table:
            return [*rows[:i], cells[1:], *rows[i + 1 :]]
        if cells[:1] != ["#"] and (len(cells) == width or (len(cells) == width - 1 and above_table)):
            break
        rows = [*rows[:i], [" ".join(cells)], *rows[i + 1 :]]
    return rows


def _with_row_names(header: Header, rows: list[list[str]]) -> Header:
    """The header with an empty name for the column of row names, which R and CelebA leave out."""
    body = [cells for cells in rows[header.start :] if any(cells)]
    longer = header.names and all(len(cells) == len(header.names) + 1 for cells in body)
    if longer and any(cells[-1].strip() for cells in body) and len({cells[0] for cells in body}) == len(body):
        return header._replace(names=["", *header.names])
    return header


def _parse_quickly(
    text: bytes, delimiter: str, skip: int, width: int, chosen: list[int]
) -> list[Column] | None:
    """Some columns of a regular file. None leaves an irregular one to the slower, more exact reader."""
    has_quotes = b'"' in text
    spaced = has_quotes and delimiter != " " and b' "' in text and re.search(rb'(?m)(^|[\t;,|]) +"', text)
    if spaced or (has_quotes and text.count(b'"') % 2):
        return None
    body = io.BytesIO(text)
    for _ in range(skip):
        body.readline()
    copy = pa.BufferOutputStream()  # Arrow's threads may outlive the call, so they get memory of their own.
    copy.write(memoryview(text)[body.tell() :])
    names = [str(column) for column in range(width)]
    try:
        batches = pyarrow.csv.open_csv(
            pa.BufferReader(copy.getvalue()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter="\x01" if delimiter == _ONE_COLUMN else delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())),
                include_columns=[names[column] for column in chosen],
            ),
        )
        pieces = [[(array.dictionary, _narrow(array)) for array in batch.columns] for batch in batches]
    except pa.ArrowInvalid:
        return None
    return [_column(own) for own in zip(*pieces, strict=True)] or None


def _narrow(array: pa.DictionaryArray) -> np.ndarray:
    return array.indices.to_numpy().astype(np.min_scalar_type(len(array.dictionary)))


def _column(pieces: Sequence[tuple[pa.Array, np.ndarray]]) -> Column:
    """One column from Arrow's batches, each given as its distinct values and its rows' indices into them."""
    whole = pa.concat_arrays([values for values, _ in pieces]).dictionary_encode()
    column = Column("", whole.indices.to_numpy(), whole.dictionary.to_pylist())
    column = column if all(column.values) else column.renamed(column.values)
    recodes = np.split(column.codes, np.cumsum([len(values) for values, _ in pieces])[:-1])
    codes = [new.take(old) for new, (_, old) in zip(recodes, pieces, strict=True)]
    return replace(column, codes=np.concatenate(codes))


def _check_widths(table: Table, header: Header, records: dict[int, list[str]]) -> None:
    """Refuses rows whose cells may have slipped into other columns."""
    kept = {line: records[line] for line in np.asarray(table.lines).tolist()}
    width = len(header.names or next(iter(kept.values())))
    named = max((i + 1 for i, name in enumerate(header.names) if name), default=width)
    for line, cells in kept.items():
        if len(cells) < named:
            remedy = "Give every row a cell for each column, empty if its value is missing."
        elif any(cell.strip() for cell in cells[width:]):
            remedy = "Put quotation marks round any value that holds the separator."
        else:
            continue
        raise InputError(f"{table.origin}, line {line} has {len(cells)} cells for {named} columns. {remedy}")
