"""Few-shot tasks as rows of class indices, drawn alike by every study."""

import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core.errors import InputError

_MOST_TASKS = 10**6


def check_tasks(named: Sequence[Sequence[str]], way: int | None, **counts: int) -> None:
    """Refuses named tasks, a way and counts of tasks that are out of range or do not agree."""
    for name, value in {"way": way, **counts}.items():
        if value is not None and not 1 <= value <= _MOST_TASKS:
            raise InputError(f"{name} must be from 1 to {_MOST_TASKS:,}, not {value}.")
    for task in named:
        if isinstance(task, str) or not task or len(set(task)) < len(task):
            raise InputError(f"A task is a list of different class names, which {task!r} is not.")
    if len(ways := {len(task) for task in named} | ({way} if way else set())) > 1:
        raise InputError(
            f"The tasks and the way must agree in size, not be {sorted(ways)}. Score each size separately."
        )


def random_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """``count`` random tasks, or every task if there are no more. With too few classes, one task has all."""
    way = min(way, len(classes))
    if math.comb(len(classes), way) <= count:
        return np.array(list(itertools.combinations(classes, way)))
    return np.asarray(metrics.sample_tasks(key, classes, way=way, count=count))


def different_tasks(key: jax.Array, classes: np.ndarray, way: int, count: int) -> np.ndarray:
    """Up to ``count`` tasks in random order, no two with the same classes."""
    # Of twice as many drawn from more than twice as many, over half are different.
    drawn = np.sort(random_tasks(key, classes, way, 2 * count + 20))
    drawn = pd.DataFrame(drawn).drop_duplicates().to_numpy()
    return drawn[np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(len(drawn))[:count]]
