"""An estimate's tables."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxtask._core.notes import Note
from jaxtask.classify.classifier import on_random_rows, scored_rows
from jaxtask.classify.duplicates import count_copies, find_duplicates, repeats_training, shared_notes
from jaxtask.classify.trust import acceptance_curve, promise
from jaxtask.data import Dataset
from jaxtask.data.groups import effective_rows, members_of
from jaxtask.studies._intervals import reachable
from jaxtask.studies.estimate._measuring import LEVEL, Measured, projected
from jaxtask.studies.estimate._tasks import Pilot, Task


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
        dataset = find_duplicates(dataset, rows, model)
    tested = {name: np.intersect1d(rows, own) for name, own in dataset.splits.items() if name != "train"}
    return [
        note for name, own in tested.items() for note in shared_notes(repeats_training(dataset, own), name)
    ]


# A label is in doubt if the head mends half of the majority class's errors, and is sure of another label.
_GOOD, _SURE, _ODDS = 0.5, 0.5, 2
_ROWS_TO_JUDGE = 4  # in the row's own class


def tables_of(
    task: Task, measured: Measured, pilot: Pilot, *, at: int | None, shot: int | None, wanted: float | None
) -> tuple[pd.DataFrame, ...]:
    """The summary, curve, classes, pairs, disputed rows, and what can be accepted."""
    held, count = on_random_rows(measured.held_out, task.labels, pilot.at_random), len(task.names)
    used, scored = np.flatnonzero(task.labels >= 0), scored_rows(task.labels, pilot.at_random)
    truth, called = task.labels[used], held.predictions[used]
    right, groups = (
        (held.predictions == task.labels)[scored],
        None if pilot.groups is None else pilot.groups[scored],
    )
    sizes, worth = np.bincount(truth), effective_rows(right, groups)
    counts = np.bincount(truth * count + called, minlength=count**2).reshape(count, -1)
    hardness, (accuracy, low, high) = entr(sizes / len(used)).sum(), reachable(held, worth, LEVEL)
    row: dict[str, Any] = {
        **{"task": task.name, "rows": len(used), "accuracy": accuracy, "low": low, "high": high},
        "majority_accuracy": np.bincount(task.labels[scored]).max() / scored.sum(),
        "balanced_accuracy": np.clip(
            np.mean(counts.diagonal() / sizes) + accuracy - np.mean(called == truth), 0, 1
        ),
        **{"classes": count, "information": max(0, hardness - float(held.log_loss)), "hardness": hardness},
    }
    if at:
        ends = projected(held, worth, measured.curve, at)
        row |= zip(("projected", "projected_low", "projected_high"), ends, strict=True)
    if episodic := measured.episodic:
        row |= {"accuracy": episodic.accuracy, "low": episodic.low, "high": episodic.high}
        row |= {"majority_accuracy": 1 / count, "balanced_accuracy": episodic.accuracy}
        row |= {"shot": shot, "linear_accuracy": accuracy}
        counts = episodic.confusion * sizes[:, None]
    errors = np.where(np.eye(count), 0, counts)
    own, other = np.nonzero(errors)

    confidence, likelihood = held.confidence[used], held.likelihood[used]
    good = 1 - accuracy <= _GOOD * (1 - held.majority)
    known = (sizes[truth] >= _ROWS_TO_JUDGE) & (likelihood > 0)  # 0 if all its class is in its own fold.
    doubted = np.flatnonzero(good & known & (confidence >= np.maximum(_SURE, _ODDS * likelihood)))
    automation = acceptance_curve(held.confidence[scored], right, groups)
    row |= {
        "head": measured.form,
        "copies": count_copies(None if pilot.copies is None else pilot.copies[used]),
    }
    if wanted:
        _, row["accepted_share"], row["rows_needed"] = promise(automation, wanted, len(used))
    tables: tuple[dict[str, Any], ...] = (
        {
            "rows": [*measured.curve[:, 0].round().astype(int), len(used)],
            "accuracy": [*measured.curve[:, 1], accuracy],
        },
        {"label": task.names, "rows": sizes, "accuracy": counts.diagonal() / sizes, "errors": errors.sum(1)},
        {
            "label": task.names[own],
            "rows": sizes[own],
            "taken_for": task.names[other],
            "share": errors[own, other] / sizes[own],
            "errors": errors[own, other],
        },
        {
            "row": used[doubted],
            "label": task.names[truth[doubted]],
            "suggested": task.names[called[doubted]],
            "probability": likelihood[doubted],
        },
        dict(automation.drop(columns="worth").items()),
    )
    return pd.DataFrame([row]), *(pd.DataFrame({"task": task.name, **table}) for table in tables)
