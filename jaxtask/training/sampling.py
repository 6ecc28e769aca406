"""The rows of each step, as a pure function of the step's number."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.data import EpisodeSampler

Sampler = Callable[[int], np.ndarray]


def shuffled_batches(rows: np.ndarray, *, batch: int, seed: int = 0) -> Sampler:
    """A sampler from a step to ``[batch]`` rows. Each epoch is reshuffled, and a batch may span two.

    >>> sample = shuffled_batches(np.arange(6), batch=2)
    >>> sorted(np.concatenate([sample(step) for step in range(3)]).tolist())
    [0, 1, 2, 3, 4, 5]
    """
    if batch < 1 or not len(rows):
        raise InputError(f"Batches of {batch} cannot be drawn from {len(rows)} rows.")

    @lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(rows)

    def sample(step: int) -> np.ndarray:
        epochs, places = np.divmod(np.arange(step * batch, (step + 1) * batch), len(rows))
        return np.concatenate([order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])

    return sample


def episode_batches(sampler: EpisodeSampler, *, batch: int = 1) -> Sampler:
    """A sampler from a step to the rows ``[batch, way, shot + query]`` of the next episodes, in order."""

    def sample(step: int) -> np.ndarray:
        episodes = sampler.sample(step * batch, batch)
        return np.concatenate([episodes.support, episodes.query], axis=-1)

    return sample
