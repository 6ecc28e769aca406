"""One task's rows of an estimate's tables."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxtask.data.groups import effective_rows
from jaxtask.features.automation import acceptance_curve, promise
from jaxtask.features.copies import count_copies
from jaxtask.features.tasks import on_random_rows, scored_rows
from jaxtask.studies._shared.intervals import reachable
from jaxtask.studies.estimate._curve import LEVEL, projected
from jaxtask.studies.estimate._measuring import Measured
from jaxtask.studies.estimate._tasks import Pilot, Task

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
