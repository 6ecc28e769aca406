"""What labelling tools and text classifiers write, as plain tables: fastText, Label Studio and Prodigy."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxtask._core.errors import counted
from jaxtask._core.reading import Reading
from jaxtask.data._tables.cells import Column, Table
from jaxtask.data.dataset import MISSING

_PREFIXED = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?")
_NUMBERED = re.compile(r"^\s*([-+]?\d{1,3}|[A-Z]+:[a-z]+)(?!\S)")  # The second is TREC's, as NUM:date.
_WORDS = re.compile(r"( [^\W\d_]+){3}")


def labelled_lines(content: bytes) -> dict[str, Any] | None:
    """The columns of a file whose lines each hold labels and a text, with no separator; else None."""
    head = content[: 2**14].decode(errors="ignore").strip().split("\n")
    lines = [line for line in head[: max(len(head) - 1, 2)] if line.strip()] or [""]
    has_header = "\t" in lines[0] and "__label__" not in lines[0]
    is_prefixed = not has_header and any(re.search(r"(?<!\S)__label__[^\s,;|]+(?!\S)", own) for own in lines)
    if not (is_prefixed or _are_numbered(lines)):
        return None
    label = _PREFIXED if is_prefixed else _NUMBERED
    lines = [line for line in content.decode().split("\n") if line.strip()]
    labels = pd.Series([sorted(set(label.findall(line))) for line in lines])
    return {"label": labels, "text": [label.sub("", line).strip() for line in lines]}


def _are_numbered(lines: list[str]) -> bool:
    """Whether each line is a class's number and a sentence. A table has a separator, or equal lines."""
    labels = [found[1] for line in lines if (found := _NUMBERED.match(line))]
    repeat = len(labels) == len(lines) >= 2 * len(set(labels))
    is_table = len({len(line.split()) for line in lines}) < 3 or set(",;|\t").intersection(*lines)
    return repeat and not is_table and 2 * sum(map(bool, map(_WORDS.search, lines))) > len(lines)


def label_studio_rows(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A row for each annotation, as in Label Studio's own CSV. A task that has none is an unlabelled row."""
    rows = []
    for task in tasks:
        done = [own["result"] for own in task.get("annotations", ()) if not own.get("was_cancelled")]
        for results in done or [[]]:
            labels = defaultdict[str, set[str]](set)
            for result in results:
                value = result.get("value", {}).get(result["type"], [])
                for own in value if isinstance(value, list) else [value]:  # A taxonomy's label is a path.
                    labels[result["from_name"]].add("/".join(own) if isinstance(own, list) else str(own))
            rows.append(({"id": task.get("id"), **task["data"]}, labels))
    names = dict.fromkeys(name for _, labels in rows for name in labels)
    return [data | {name: sorted(labels[name]) or None for name in names} for data, labels in rows]


def without_rejected(table: Table, reading: Reading) -> Table:
    """Applies Prodigy's column ``answer`` to the labels. Where only one label was asked, it is yes or no."""
    named = dict(zip(table.names, table.columns, strict=True))
    answer, label = named.get("answer"), named.get("accept") or named.get("label")
    if reading.literal or "answer" in reading.columns or not (answer and label and answer.values):
        return table
    if not set(answer.values) <= {"accept", "reject", "ignore"}:
        return table
    if label.name == "label" and len(label.values) == 1:
        verdicts = [{"accept": "yes", "reject": "no"}.get(value, "") for value in answer.cells()]
        read, effect = Column.from_rows("label", verdicts), f"whether {label.values[0]!r} applies"
    else:
        accepted = answer.rows_with("accept")
        read = replace(label, codes=np.where(accepted, label.codes, MISSING), raw=None)
        effect = f"which labels were accepted, which leaves {counted((~accepted).sum(), 'row')} unlabelled"
    read = read.take(np.arange(table.rows))
    columns = [read if column is label else column for column in table.columns if column is not answer]
    note = f"Column 'answer' says {effect}; --literal makes it a task of its own."
    return table._replace(columns=columns, notes=(*table.notes, note))
