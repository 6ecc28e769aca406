"""Where a form of the head is fitted: in NumPy, which compiles nothing, or on all local accelerators."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxtask.metrics._checks import traced
from jaxtask.metrics._tiles import ceil_divide, round_up
from jaxtask.metrics.heads.forms import LANDMARKS, Fits

_MANY_ROWS = 20_000  # Fewer do not repay the compiling.
_ENTRIES_PER_DEVICE = 2**31


def fitted(
    form: Callable[..., Fits], points: Any, truth: Any, folds: Any, penalties: tuple[float, ...], *common: Any
) -> Fits:
    """``form`` of the other arguments. Many rows are divided among the accelerators, if they fit there."""
    count = len(points)
    devices = [] if count < _MANY_ROWS or traced(points, truth, folds) else _accelerators()
    if count * (6 * LANDMARKS + 60 * truth.shape[1]) > _ENTRIES_PER_DEVICE * len(devices):
        return form(points, truth, folds, penalties, *common)
    more = (0, round_up(ceil_divide(count, len(devices))) * len(devices) - count)
    rows = (
        np.pad(points, (more, (0, 0))),
        np.pad(truth, (more, (0, 0))),
        np.pad(folds, more, constant_values=-1),
    )
    rows = jax.device_put(rows, NamedSharding(Mesh(devices, ("rows",)), jax.P("rows")))
    fits = jax.device_get(jax.jit(form, static_argnums=3)(*rows, penalties, *common))
    return fits._replace(scores=fits.scores[:, :count])


def _accelerators() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform != "cpu"]
