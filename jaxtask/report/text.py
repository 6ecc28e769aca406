"""Values and tables as text that a terminal, a page or a spreadsheet shows and does not act on."""

from __future__ import annotations

import json
import math
import numbers
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Every message passes through ``visible``, and --help must not wait for pandas.
    import pandas as pd

# Control characters, line separators, overrides of writing direction, and undecodable bytes of file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_FIGURE = re.compile(r"-|[+-]?[\d.,]{1,6}([\N{NON-BREAKING HYPHEN}/][\d.]{1,6})?%?\??")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


def visible(text: object) -> str:
    r"""The text with its control characters spelled out.

    >>> print(visible("a\x1b[31m\n"))
    a\x1b[31m\n
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def label(text: object, width: int = 40) -> str:
    """A name that fits an axis. The middle goes first, since related names differ at their ends.

    >>> label("has_upperparts_color::iridescent", 21)
    'has_upperp…iridescent'
    """
    name = visible(text)
    half = (width - 1) // 2
    return name if len(name) <= width else f"{name[:half]}…{name[-half:]}"


def cell(value: object) -> str:
    """One value of a table, rounded for reading.

    >>> [cell(value) for value in (0.69315, 202599, 3e-12, 1234.56, float("nan"), True)]
    ['0.693', '202,599', '3e-12', '1,235', '-', 'yes']
    """
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        if 0 < abs(value) < 0.0005:
            return f"{value:.0e}"
        return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.3f}"
    return "-" if value is None else visible(value)


def to_csv(rows: pd.DataFrame) -> str:
    """CSV in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = rows.rename(columns=_inert)
    for position, dtype in enumerate(rows.dtypes):
        if dtype.kind not in "iuf":
            column = rows.iloc[:, position].astype(object)
            safe.isetitem(position, column.map({value: _inert(value) for value in column.dropna().unique()}))
    return safe.to_csv(index=False, lineterminator="\n")


def to_json(rows: pd.DataFrame) -> str:
    """A JSON list of rows, one a line, with names exactly as given and null for NaN and infinity."""
    names = [str(name) for name in rows.columns]
    lines = (json.dumps(dict(zip(names, row, strict=True)), default=str) for row in _values(rows))
    return "[\n" + ",\n".join(lines) + "\n]\n"


def cells(rows: pd.DataFrame) -> list[list[str]]:
    """Each value as rounded, harmless text."""
    return [[cell(value) for value in row] for row in _values(rows)]


def with_excerpts(rows: pd.DataFrame, width: int = 120) -> pd.DataFrame:
    """For reading: each ``text`` on one line, and only its beginning if it is long."""
    if "text" not in rows:
        return rows
    lines = [" ".join(str(text).split()) for text in rows["text"]]
    return rows.assign(text=[line if len(line) <= width else f"{line[: width - 1]}…" for line in lines])


def points(rows: pd.DataFrame, name: str, scale: int = 100, digits: int = 1) -> list[str]:
    """A column of differences as text, each with its interval ``name_low`` to ``name_high`` if it has one."""
    values = scale * rows[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    return [
        f"{value:+z.{digits}f}" + ("" if math.isnan(low) else f" ({low:+.{digits}f} to {high:+.{digits}f})")
        for value, low, high in values
    ]


def numeric_columns(rows: pd.DataFrame) -> list[bool]:
    """Which columns hold numbers, or figures that are already text.

    >>> import pandas as pd
    >>> numeric_columns(pd.DataFrame({"name": ["7", "b"], "rows": [1, 2], "gain": ["9.5%", "-"]}))
    [False, True, True]
    """
    return [
        column.dtype.kind in "iuf" or all(_FIGURE.fullmatch(str(value)) for value in column)
        for _, column in rows.items()
    ]


def _values(rows: pd.DataFrame) -> list[list[object]]:
    known = rows.notna() & ~rows.isin([math.inf, -math.inf])
    return rows.astype(object).where(known, None).to_numpy().tolist()


def _inert(value: object) -> str:
    pieces = re.split(r"(\r?\n|\t)", str(value))  # A cell may hold line breaks and tabs.
    text = "".join(piece if place % 2 else visible(piece) for place, piece in enumerate(pieces))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
