"""The counts of one pair of tasks, as every way of counting gives them and every formula reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask.metrics._checks import Array


class Cells(NamedTuple):
    """Counts of one pair of tasks. The first three broadcast together; a cell may be empty.

    Attributes:
        joint: The rows in each cell.
        source: The rows of each cell's source class.
        target: The rows of each cell's target class.
        source_classes: The rows of each source class.
        target_classes: The rows of each target class.
        rows: All rows: an exact integer, if they have no weights.
    """

    joint: Any
    source: Any
    target: Any
    source_classes: Any
    target_classes: Any
    rows: Any

    @property
    def total(self) -> Any:
        return self.target_classes.sum()

    @property
    def xp(self) -> Any:
        """NumPy or jax.numpy, whichever made the counts."""
        return jnp if isinstance(self.joint, jax.Array) else np


Formula = Callable[[Cells], Any]


def dense_cells(table: Array) -> Cells:
    """The cells of a ``[source classes, target classes]`` table."""
    floats = jax.dtypes.canonicalize_dtype(float)
    source, target = table.sum(1).astype(floats), table.sum(0).astype(floats)
    return Cells(table.astype(floats), source[:, None], target[None], source, target, table.sum())
