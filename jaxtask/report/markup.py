"""A table as Markdown and as LaTeX, in which every name stays text."""

import re
from collections.abc import Callable

import pandas as pd

from jaxtask.report.text import visible


class Best(str):
    """A cell to set in bold."""


_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar"}
_LATEX |= {"<": "textless", ">": "textgreater", "±": "textpm"}


def _markdown(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@:#]|(?<=www)\.", r"\\\g<0>", visible(text))


def _latex(text: object) -> str:
    """A bracket or a star that begins a row would be read as part of the line break before it."""
    spelled = {sign: f"\\{name}{{}}" for sign, name in _LATEX.items()}
    spelled |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"{{{sign}}}" for sign in "[]*"}
    return visible(text).translate(str.maketrans(spelled))


def _lines(rows: pd.DataFrame, escape: Callable[[object], str], bold: str) -> list[list[str]]:
    lines = [rows.columns, *rows.to_numpy(object)]
    return [[bold % escape(x) if isinstance(x, Best) else escape(x) for x in line] for line in lines]


def to_markdown(rows: pd.DataFrame, names: int, caption: str) -> str:
    """A table whose first ``names`` columns are aligned left, and the others right."""
    head, *body = _lines(rows, _markdown, "**%s**")
    lines = [head, [":--"] * names + ["--:"] * (len(head) - names), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_markdown(caption)}\n"


def to_latex(rows: pd.DataFrame, names: int, caption: str) -> str:
    """As ``to_markdown``, for a document that uses the package booktabs."""
    head, *body = (" & ".join(line) + r" \\" for line in _lines(rows, _latex, r"\textbf{%s}"))
    columns = "l" * names + "r" * (rows.shape[1] - names)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
