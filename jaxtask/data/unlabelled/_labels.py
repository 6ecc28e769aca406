"""The labels that new rows may come with, by which their predictions are scored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.reading import GUESSING
from jaxtask.data._tables.cells import is_answer, name_key
from jaxtask.data._tables.columns import Column, Notes
from jaxtask.data._tables.labels import as_labels, without_gaps
from jaxtask.data._tables.roles import CLASS_NAMES
from jaxtask.data.dataset import NO_YES
from jaxtask.data.unlabelled._listed import Listed


def given_labels(listed: Listed, task: str, classes: Sequence[str], alone: bool) -> tuple[np.ndarray, str]:
    """The labels that came with new rows (None where missing), and a phrase for where they were found.

    They are sought in the column named after the task; if it is the only task (``alone``), in a column such
    as "label" or one that mostly holds its classes; then in the files' folders. They are spelled as
    ``classes``.
    """
    table = listed.table if listed.labels is None else listed.labels
    names = {} if table is None else {name_key(str(name)): name for name in table.columns}
    is_class = name_key(task) in CLASS_NAMES or (alone and tuple(classes) != NO_YES)
    keys = [name_key(task), *(CLASS_NAMES if is_class else ())]
    found = [names[key] for key in keys if key in names]
    if table is not None and is_class and alone and not any(map(is_answer, classes)):
        found += [name for name, own in table.items() if 2 * own.isin(classes).sum() > own.count()]
    if table is not None and found:
        return _spelled_as(table[found[0]], classes), f"the column {found[0]!r}"
    if files := listed.texts.files if listed.texts else listed.source and listed.names:
        depths = sorted({name.count("/") + 1 for name in classes}, reverse=True)
        paths = [["/".join(Path(file).parent.parts[-depth:]) for depth in depths] for file in files]
        known = set(classes)
        folders = _spelled_as([next((p for p in own if p in known), own[-1]) for own in paths], classes)
        if 2 * sum(folder in known for folder in folders) > len(folders):
            return folders, "their folders"
    return np.full(len(listed.names), None), ""


def _spelled_as(cells: Sequence[object], classes: Sequence[str]) -> np.ndarray:
    """The cells in the spelling of ``classes``, so that "Roe deer" is "roe-deer", and 1 is "yes"."""
    codes, values = pd.factorize(np.array([*classes, *cells], object))
    given, notes = Column.of("", codes, values).tidied(False, Notes()), Notes()
    read = as_labels(without_gaps(given, GUESSING, notes), notes)
    of_read = {code: name for code, name in zip(read.codes.tolist(), classes, strict=False) if code >= 0}
    exact = dict(zip(given.codes.tolist(), classes, strict=False))
    labels = [
        exact.get(own) or of_read.get(code) or cell or None
        for own, code, cell in zip(given.codes.tolist(), read.codes.tolist(), read.cells(), strict=True)
    ]
    return np.array(labels[len(classes) :], object)
