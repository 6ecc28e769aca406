"""The table and notes on a pilot's duplicate rows."""

import numpy as np
import pandas as pd

from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.data.groups import members_of
from jaxtask.features.copies import repeats_training, shared_notes, with_copies
from jaxtask.studies.estimate._tasks import Task


def copies_table(copies: np.ndarray | None, rows: np.ndarray, tasks: list[Task]) -> pd.DataFrame:
    """Lists the sets of duplicates, with labels of the first task on which they differ, else the first."""
    sets = members_of(copies)
    members, sizes = np.concatenate([rows[:0], *sets]), np.array([*map(len, sets)], int)
    owners = np.arange(len(sets)).repeat(sizes)
    labels = np.stack([task.labels[members] for task in tasks], 1)
    differ = pd.DataFrame(np.where(labels < 0, np.nan, labels)).groupby(owners).nunique().to_numpy() > 1
    shown, order = differ.argmax(1)[owners], np.lexsort((-sizes, ~differ.any(1)))
    table = {
        "set": np.argsort(order)[owners] + 1,
        "row": rows[members],
        "task": [tasks[task].name for task in shown],
        "label": [
            tasks[t].names[own[t]] if own[t] >= 0 else None for t, own in zip(shown, labels, strict=True)
        ],
        "differ": differ.any(1)[owners],
    }
    return pd.DataFrame(table).sort_values("set", kind="stable", ignore_index=True)


def effect_of_copies(summary: pd.DataFrame, naive: pd.DataFrame) -> str:
    """A sentence on what the estimate would have been without holding duplicates out together."""
    what = "the estimate" if len(summary) == 1 else "the mean estimate"
    apart, together = (f"{table.accuracy.mean():.1%}" for table in (naive, summary))
    if apart == together:
        return f" This leaves {what} unchanged."
    return f" Otherwise {what} would have been {apart}, not {together}."


def split_notes(
    dataset: Dataset, rows: np.ndarray, model: object, split: str | None, seed: int
) -> list[Note]:
    """Notes on duplicates shared between splits. A pilot of one split is compared with other rows too."""
    if split in dataset.splits and len(others := np.setdiff1d(dataset.rows(), dataset.rows(split))):
        others = others if dataset.texts else np.random.default_rng(seed).permutation(others)[: len(rows)]
        rows = np.union1d(rows, others)
        dataset = with_copies(dataset, rows, model)
    tested = {name: np.intersect1d(rows, own) for name, own in dataset.splits.items() if name != "train"}
    return [
        note for name, own in tested.items() for note in shared_notes(repeats_training(dataset, own), name)
    ]
