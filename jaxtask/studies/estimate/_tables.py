"""An estimate's tables."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxtask._core.notes import Note
from jaxtask.classify.classifier import held_out_answers, scored_rows
from jaxtask.classify.duplicates import count_copies, find_duplicates, repeats_training, shared_notes
from jaxtask.classify.pilot import Pilot
from jaxtask.data.groups import effective_rows, members_of
from jaxtask.settings.pilots import EstimateSettings
from jaxtask.studies._intervals import reachable
from jaxtask.studies.estimate._measuring import LEVEL, Measured, projected

# A label is in doubt if the head mends half of the majority class's errors, and is sure of another label.
_GOOD, _SURE, _ODDS = 0.5, 0.5, 2
_ROWS_TO_JUDGE = 4  # in the row's own class


def copies_table(pilot: Pilot) -> pd.DataFrame:
    """Lists the sets of duplicates, with labels of the first task on which they differ, else the first."""
    rows, tasks, names = pilot.rows, pilot.tasks, [*map(pilot.names, pilot.tasks)]
    sets = members_of(pilot.copies)
    members, sizes = np.concatenate([rows[:0], *sets]), np.array([*map(len, sets)], int)
    owners = np.arange(len(sets)).repeat(sizes)
    labels = np.stack([pilot.labels(task)[members] for task in tasks], 1)
    differ = pd.DataFrame(np.where(labels < 0, np.nan, labels)).groupby(owners).nunique().to_numpy() > 1
    shown, order = differ.argmax(1)[owners], np.lexsort((-sizes, ~differ.any(1)))
    table = {
        "set": np.argsort(order)[owners] + 1,
        "row": rows[members],
        "task": [tasks[task] for task in shown],
        "label": [names[t][own[t]] if own[t] >= 0 else None for t, own in zip(shown, labels, strict=True)],
        "differ": differ.any(1)[owners],
    }
    return pd.DataFrame(table).sort_values("set", kind="stable", ignore_index=True)


def split_notes(pilot: Pilot, model: object, split: str, seed: int) -> list[Note]:
    """Notes on duplicates shared between splits. A pilot of one split is compared with other rows too."""
    dataset, rows = pilot.dataset, pilot.rows
    if split in dataset.splits and len(others := np.setdiff1d(dataset.rows(), dataset.rows(split))):
        others = others if dataset.texts else np.random.default_rng(seed).permutation(others)[: len(rows)]
        dataset = find_duplicates(dataset, rows := np.union1d(rows, others), model)
    tested = {name: np.intersect1d(rows, own) for name, own in dataset.splits.items() if name != "train"}
    return [
        note for name, own in tested.items() for note in shared_notes(repeats_training(dataset, own), name)
    ]


def tables_of(
    pilot: Pilot, task: str, measured: Measured, settings: EstimateSettings
) -> tuple[pd.DataFrame, ...]:
    """A task's summary, curve, classes, pairs, disputed rows, and what can be accepted."""
    held, (names, labels) = measured.held_out, pilot.classes(task)
    used, scored, count = np.flatnonzero(labels >= 0), scored_rows(labels, pilot.at_random), len(names)
    truth, called = labels[used], held.predictions[used]
    right, groups = (
        (held.predictions == labels)[scored],
        None if pilot.groups is None else pilot.groups[scored],
    )
    sizes, worth = np.bincount(truth), effective_rows(right, groups)
    counts = np.bincount(truth * count + called, minlength=count**2).reshape(count, -1)
    hardness, (accuracy, low, high) = entr(sizes / len(used)).sum(), reachable(held, worth, LEVEL)
    row: dict[str, Any] = {
        **{"task": task, "rows": len(used), "accuracy": accuracy, "low": low, "high": high},
        "majority_accuracy": np.bincount(labels[scored]).max() / scored.sum(),
        "balanced_accuracy": np.clip(
            np.mean(counts.diagonal() / sizes) + accuracy - np.mean(called == truth), 0, 1
        ),
        **{"classes": count, "information": max(0, hardness - float(held.log_loss)), "hardness": hardness},
    }
    if settings.at:
        ends = projected(held, worth, measured.curve, settings.at)
        row |= zip(("projected", "projected_low", "projected_high"), ends, strict=True)
    if episodic := measured.episodic:
        row |= {"accuracy": episodic.accuracy, "low": episodic.low, "high": episodic.high}
        row |= {"majority_accuracy": 1 / count, "balanced_accuracy": episodic.accuracy}
        row |= {"shot": settings.shot, "linear_accuracy": accuracy}
        counts = episodic.confusion * sizes[:, None]
    errors = np.where(np.eye(count), 0, counts)
    own, other = np.nonzero(errors)

    confidence, likelihood = held.confidence[used], held.likelihood[used]
    good = 1 - accuracy <= _GOOD * (1 - held.majority)
    known = (sizes[truth] >= _ROWS_TO_JUDGE) & (likelihood > 0)  # 0 if all its class is in its own fold.
    doubted = np.flatnonzero(good & known & (confidence >= np.maximum(_SURE, _ODDS * likelihood)))
    answers = held_out_answers(pilot, {task: held})
    row |= {
        "head": measured.form,
        "copies": count_copies(None if pilot.copies is None else pilot.copies[used]),
    }
    if settings.accuracy:
        _, row["accepted_share"], row["rows_needed"] = answers.promise(settings.accuracy, len(used))
    tables: tuple[dict[str, Any], ...] = (
        {
            "rows": [*measured.curve[:, 0].round().astype(int), len(used)],
            "accuracy": [*measured.curve[:, 1], accuracy],
        },
        {"label": names, "rows": sizes, "accuracy": counts.diagonal() / sizes, "errors": errors.sum(1)},
        {
            "label": names[own],
            "rows": sizes[own],
            "taken_for": names[other],
            "share": errors[own, other] / sizes[own],
            "errors": errors[own, other],
        },
        {
            "row": pilot.rows[used[doubted]],
            "label": names[truth[doubted]],
            "suggested": names[called[doubted]],
            "probability": likelihood[doubted],
        },
        dict(answers.curve().drop(columns="worth").items()),
    )
    return pd.DataFrame([row]), *(pd.DataFrame({"task": task, **table}) for table in tables)
