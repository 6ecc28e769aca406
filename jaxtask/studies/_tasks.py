"""Few-shot tasks as rows of class indices, drawn alike by every study."""

import itertools
import math

import jax
import numpy as np
import pandas as pd

from jaxtask import metrics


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
