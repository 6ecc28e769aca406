"""A few pairs of tasks on many rows, in NumPy, which counts a pair as fast as XLA and compiles nothing."""

from typing import Any

import jax
import numpy as np

from jaxtask.metrics.entropy.cells import Cells, Formula, dense_cells

MANY_ROWS, FEW_PAIRS = 2**16, 64


def on_host(formula: Formula, z: np.ndarray, y: np.ndarray, shape: tuple[int, int], complete: bool) -> Any:
    """``formula`` of every column of codes in ``z`` with every one in ``y``: each leaf is ``[S, T]``."""
    sources, targets = np.ascontiguousarray(z.T), np.ascontiguousarray(y.T)
    with np.errstate(all="ignore"):  # Where nothing is counted, a formula gives NaN.
        found = [formula(_cells(source, target, shape, complete)) for source in sources for target in targets]
    return jax.tree.map(lambda *values: np.reshape(values, (len(sources), len(targets))), *found)


def _cells(z: np.ndarray, y: np.ndarray, shape: tuple[int, int], complete: bool) -> Cells:
    if not complete:
        both = (z >= 0) & (y >= 0)
        z, y = z[both], y[both]
    if shape[0] * shape[1] <= max(len(z), MANY_ROWS):
        # NumPy is slow along a short last axis, so the side with more classes lies along it.
        table = _table(y, z, shape[::-1]).T if shape[0] > shape[1] else _table(z, y, shape)
        return dense_cells(table)
    cell, joint = np.unique(z.astype(np.int64) * shape[1] + y, return_counts=True)
    floats = jax.dtypes.canonicalize_dtype(float)
    sources, targets = (np.bincount(x, minlength=1).astype(floats) for x in (z, y))
    source, target = np.divmod(cell, shape[1])
    return Cells(joint.astype(floats), sources[source], targets[target], sources, targets, np.int32(len(z)))


def _table(a: np.ndarray, b: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    cell = np.multiply(a, shape[1], dtype=np.int32)
    cell += b
    return np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
