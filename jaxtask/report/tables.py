"""A table as cells for people, and as CSV or JSON for programs."""

import json
import math
import re

import numpy as np
import pandas as pd

from jaxtask.report.text import cell, visible

_FORMULA = re.compile(r"\s*[=+\-@]")
_FIGURE = re.compile(r"-|[+-]?[\d.,]{1,6}([\N{NON-BREAKING HYPHEN}/][\d.]{1,6})?%?\??")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")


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

    >>> numeric_columns(pd.DataFrame({"name": ["7", "b"], "rows": [1, 2], "gain": ["9.5%", "-"]}))
    [False, True, True]
    """
    return [
        column.dtype.kind in "iuf" or all(_FIGURE.fullmatch(str(value)) for value in column)
        for _, column in rows.items()
    ]


def _values(rows: pd.DataFrame) -> list[list[object]]:
    known = rows.notna() & ~rows.isin([np.inf, -np.inf])
    return rows.astype(object).where(known, None).to_numpy().tolist()


def _inert(value: object) -> str:
    pieces = re.split(r"(\r?\n|\t)", str(value))  # A cell may hold line breaks and tabs.
    text = "".join(piece if place % 2 else visible(piece) for place, piece in enumerate(pieces))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
