"""The Task Attribute Distance of tasks from training. Every study measures it here."""

import math
from typing import Literal

import jax
import numpy as np

from jaxtask import metrics
from jaxtask._core.errors import InputError
from jaxtask._core.progress import track
from jaxtask.data import Attributes
from jaxtask.metrics.attributes.distance import MAX_PAIRS
from jaxtask.studies._shared.tasks import random_tasks

Form = Literal["exact", "marginal"]

_WORK_AT_ONCE = 4 * 10**9  # Pairs of tasks times the way cubed: seconds of a CPU.
_MARGINAL_WAY = 5  # A marginal pair costs about as much as an exact one of this way.


def training_tasks(
    attributes: Attributes, base: np.ndarray, *, way: int, count: int, seed: int
) -> np.ndarray:
    """Random tasks of base classes with a known attribute. A seed gives the same tasks in every study."""
    if not len(described := base[attributes.known[base].any(axis=1)]):
        raise InputError("No attribute of any training class is known. Add some to the class table.")
    return random_tasks(jax.random.split(jax.random.key(seed))[1], described, way, count)


def tad(attributes: Attributes, tasks: np.ndarray, train: np.ndarray, form: Form = "exact") -> np.ndarray:
    """Each task's mean distance to the training tasks. A long job goes in equal parts, to show progress."""
    # Each set of classes is measured once, so that rounding cannot tell its episodes apart.
    different, places = np.unique(np.sort(tasks), axis=0, return_inverse=True)
    count, way = different.shape
    if count * len(train) > MAX_PAIRS:
        raise InputError(
            f"{count:,} tasks against {len(train):,} are over {MAX_PAIRS:,} pairs. "
            "Lower --count or --train-tasks."
        )
    work = count * len(train) * (way if form == "exact" else _MARGINAL_WAY) ** 3
    parts = min(math.ceil(work / _WORK_AT_ONCE), count)
    found = [
        np.asarray(
            metrics.mean_task_distance(
                attributes.values, novel_tasks=part, train_tasks=train, method=form, where=attributes.known
            )
        )
        for part in track(
            np.resize(different, (parts, math.ceil(count / parts), way)), "Measuring distances", parts
        )
    ]
    return np.concatenate(found, dtype=float)[places.ravel()]
