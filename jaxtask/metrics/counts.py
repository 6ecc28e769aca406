"""Entropies inside a training loop: counts that add up over batches and devices, and soft labels."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics import entropy as _formulas
from jaxtask.metrics._checks import (
    Array,
    Flag,
    as_array,
    as_floats,
    namespace,
    nan_unless,
    require,
    require_distributions,
    require_shape,
    require_size,
)
from jaxtask.metrics.contingency import Formula, count_table, dense_cells
from jaxtask.metrics.entropy import NO_ROWS, NOT_WHOLE, Estimator, check_pair, check_rows, require_scale
from jaxtask.metrics.labels import private


class LabelCounts(NamedTuple):
    """The contingency table of the rows seen so far: a pytree to carry through ``scan`` and sum by ``psum``.

    The entropy of merged counts is that of all their rows, which a mean of batch entropies is not.

    Attributes:
        table: ``[num_source, num_target]``, int32 without weights, which is exact up to 2^31 rows.
        faults: Not 0 once a traced label or weight was bad or the counts overflowed. Results are then NaN.

    >>> counts = LabelCounts.zeros(num_source=2, num_target=2)
    >>> for z, y in [([0, 1], [0, 1]), ([0, 1], [1, 0])]:
    ...     counts = counts.update(source=z, target=y)
    >>> round(float(counts.conditional_entropy()), 4)
    0.6931
    """

    table: jax.Array
    faults: jax.Array

    @classmethod
    def zeros(cls, *, num_source: int, num_target: int, weighted: bool = False) -> "LabelCounts":
        """Empty counts. Set ``weighted`` if you will give weights, since ``scan`` needs one dtype."""
        require_size(
            "The table of counts", num_source * num_target, "Keep the labels and use conditional_entropy."
        )
        return cls(
            jnp.zeros((num_source, num_target), float if weighted else jnp.int32), jnp.zeros((), jnp.int32)
        )

    def update(
        self, *, source: Any, target: Any, where: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> "LabelCounts":
        """Returns these counts with a batch added. Its labels must run from 0 to K - 1."""
        require_shape("The table of counts", self.table, num_source=None, num_target=None)
        z, y, amounts, ok = check_pair(source, target, *self.table.shape, where, weights)  # type: ignore[call-arg]
        return self.merge(_count(private(z.codes), private(y.codes), amounts, ok, self.table.shape))

    def merge(self, other: "LabelCounts") -> "LabelCounts":
        """The counts of both sets of rows."""
        if self.table.shape != other.table.shape:
            raise InputError(f"Counts of shapes {self.table.shape} and {other.table.shape} cannot be merged.")
        table = self.table + other.table
        faulty = (self.faults != 0) | (other.faults != 0) | (table < 0).any()
        return LabelCounts(table, faulty.astype(jnp.int32))

    def __add__(self, other: "LabelCounts") -> "LabelCounts":  # type: ignore[override]
        return self.merge(other)

    def conditional_entropy(self, estimator: Estimator = "plugin") -> jax.Array:
        """H(Y|Z) of all rows counted."""
        return self._read(_formulas.estimator_named(estimator))

    def hardness(self) -> jax.Array:
        """H(Y) of all rows counted."""
        return self._read(_formulas.target_entropy)

    def mutual_information(self) -> jax.Array:
        """H(Y) - H(Y|Z) of all rows counted."""
        return self._read(_formulas.information)

    def _read(self, formula: Formula) -> jax.Array:
        if self.table.ndim != 2:
            raise InputError(
                "These counts have a leading axis. Sum over it: jax.tree.map(lambda x: x.sum(0), counts)."
            )
        ok = require(
            (self.faults == 0) & (self.table >= 0).all(),
            "A label outside the class counts, a bad weight or over 2^31 rows a cell went into these counts. "
            "Mask such rows with `where`, and start again from LabelCounts.zeros.",
        )
        ok &= require_scale(self.table)
        value = _read(formula, self.table)
        require(self.table.any(), NO_ROWS)
        require(value == value, NOT_WHOLE)
        return nan_unless(ok, value)


@partial(jax.jit, static_argnums=4)
def _count(
    z: jax.Array, y: jax.Array, weights: jax.Array | None, ok: Flag, shape: tuple[int, int]
) -> LabelCounts:
    return LabelCounts(count_table(z[:, 0], y[:, 0], weights, shape), jnp.logical_not(ok).astype(jnp.int32))


@partial(jax.jit, static_argnums=0)
def _read(formula: Formula, table: jax.Array) -> jax.Array:
    return formula(dense_cells(table.astype(float)))


def soft_conditional_entropy(
    *, source: ArrayLike, target: ArrayLike, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> jax.Array:
    """H(Y|Z) of the soft counts sum_i source[i, z] target[i, y], with gradients that stay finite at 0.

    ``source`` is ``[n, Z]`` and ``target`` ``[n, Y]`` class probabilities; use ``jax.nn.one_hot`` for hard
    labels. One-hot rows on both sides give `conditional_entropy`.

    >>> round(float(soft_conditional_entropy(source=[[0.5, 0.5], [0.5, 0.5]], target=[[1, 0], [0, 1]])), 4)
    0.6931
    """
    z, y = as_array(source), as_array(target)
    require_shape("source", z, rows=None, classes=None)
    require_shape("target", y, rows=len(z), classes=None)
    require_size("The table of counts", z.shape[1] * y.shape[1], "Use conditional_entropy on hard labels.")
    mask, amounts, ok = check_rows(len(z), where, weights)
    ok &= require_scale(amounts)

    def counted(name: str, probabilities: Array) -> tuple[Array, Flag]:
        values = as_floats(probabilities)
        if mask is None:
            return values, require_distributions(name, values)
        values = namespace(mask, values).where(mask, values, 0)
        return values, require_distributions(name, values, mask[:, 0])

    (z, source_ok), (y, target_ok) = counted("source", z), counted("target", y)
    value = _soft(z, y, np.ones(len(z), z.dtype) if amounts is None else amounts)
    require(value == value, NO_ROWS)
    return nan_unless(ok & source_ok & target_ok, value)


@jax.jit
def _soft(z: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    return _formulas.plugin(dense_cells(jnp.matmul(z.T, y * weights[:, None], precision="highest")))
