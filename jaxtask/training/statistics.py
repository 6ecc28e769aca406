"""BatchNorm's statistics for the present weights. Its running averages are those of earlier weights."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

_IMAGES, _MOST_BATCHES = 512, 16
_HUGE = 2.0**60  # beside which a batch's own statistics are lost in rounding
_ROUNDING = 1e-6


def recent_steps(step: int, images: int) -> range:
    """The steps before this one whose batches, of so many images each, are enough to average over."""
    return range(max(0, step - min(-(-_IMAGES // images), _MOST_BATCHES)), step)


def recomputed(update: Callable[[Any, int], Any], running: Any, steps: Sequence[int]) -> Any:
    """The mean of these steps' own statistics. ``update(old, step)`` gives the running ones after a step.

    An update is ``momentum * old + (1 - momentum) * own``, with any momentum. From a huge value it shows the
    momentum, and from zero the rest. Whatever is fixed, or is no such average, stays as it is throughout.
    """
    if not jax.tree.leaves(running):
        return running

    def replaced(chosen: Any, value: float) -> Any:
        return jax.tree.map(lambda where, old: np.where(where, value, old).astype(old.dtype), chosen, running)

    moved = update(running, steps[0])
    moves = jax.tree.map(lambda new, old: not np.allclose(new, old, _ROUNDING, 0), moved, running)
    if not any(jax.tree.leaves(moves)):
        return running
    momentum = jax.tree.map(lambda new: new / _HUGE, update(replaced(moves, _HUGE), steps[0]))
    averages = jax.tree.map(lambda m: (m > _ROUNDING) & (m < 1 - _ROUNDING), momentum)

    def mean(average: np.ndarray, m: np.ndarray, old: np.ndarray, *new: np.ndarray) -> np.ndarray:
        return np.divide(np.mean(new, 0), 1 - m, out=np.array(old), where=average)

    from_zero = [update(replaced(averages, 0), step) for step in steps]
    return jax.tree.map(mean, averages, momentum, running, *from_zero)
