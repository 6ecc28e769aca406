"""BatchNorm's statistics for the present weights. Its running averages are those of earlier weights."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtask.training.step import State

_IMAGES, _MOST_BATCHES = 512, 16
_HUGE, _ROUNDING = 2.0**60, 1e-6


def recomputed(repeat: Callable[[State], State], images: int, state: State) -> State:
    """The state with the mean statistics of its latest steps' batches, which have so many ``images`` each.

    ``repeat`` takes a step, and so makes them ``momentum * old + (1 - momentum) * own``. From a huge value
    that shows any momentum, and from zero the rest. What is fixed, or no such average, is never altered.
    """
    running = state.variables["batch_stats"]
    steps = range(state.step)[-min(-(-_IMAGES // images), _MOST_BATCHES) :]

    def after(step: int, chosen: Any, value: float) -> Any:
        start = jax.tree.map(lambda at, old: np.where(at, value, old).astype(old.dtype), chosen, running)
        stepped = repeat(state.with_statistics(start)._replace(step=np.int32(step)))
        return jax.device_get(stepped.variables["batch_stats"])

    def mean(average: np.ndarray, momentum: np.ndarray, old: np.ndarray, *new: np.ndarray) -> np.ndarray:
        return np.divide(np.mean(new, 0), 1 - momentum, out=np.array(old), where=average)

    moved = running and after(steps[0], jax.tree.map(lambda _: False, running), 0)
    moves = jax.tree.map(lambda new, old: not np.allclose(new, old, _ROUNDING, 0), moved, running)
    if not any(jax.tree.leaves(moves)):
        return state
    momenta = jax.tree.map(lambda new: new / _HUGE, after(steps[0], moves, _HUGE))
    averages = jax.tree.map(lambda momentum: (momentum > _ROUNDING) & (momentum < 1 - _ROUNDING), momenta)
    from_zero = [after(step, averages, 0) for step in steps]
    return state.with_statistics(jax.tree.map(mean, averages, momenta, running, *from_zero))
