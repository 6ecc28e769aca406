"""Is one source really better than another?"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics import entropy as _formulas
from jaxtask.metrics._checks import namespace, nan_unless, require
from jaxtask.metrics.contingency import count_table, dense_cells, fits_dense, sorted_cells
from jaxtask.metrics.entropy import check_rows
from jaxtask.metrics.labels import MISSING, as_labels, encode

_GROUPS, _RESAMPLES = 512, 2000


class Comparison(NamedTuple):
    """The held-out H(Y | first) minus H(Y | second). Below 0, the first source is better.

    Attributes:
        difference: The estimate, in nats.
        low: The lower end of its interval, 95% by default. Only an interval that excludes 0 shows an order.
        high: The upper end.
        rows: The number of rows that all three tasks label.
    """

    difference: jax.Array
    low: jax.Array
    high: jax.Array
    rows: jax.Array


def compare_sources(
    key: jax.Array,
    *,
    first: Any,
    second: Any,
    target: Any,
    where: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Comparison:
    """Compares two sources for one target by a paired bootstrap of each row's held-out log-loss.

    The losses are resampled and not counted anew: a row that was drawn twice would predict itself. Rows are
    taken to be independent.

    >>> target = [0, 1] * 20
    >>> found = compare_sources(jax.random.key(0), first=target, second=[0, 0, 1, 1] * 10, target=target)
    >>> bool(found.high < 0)
    True
    """
    if not 0 < confidence < 1:
        raise InputError(f"confidence must lie between 0 and 1, such as 0.95; not {confidence}.")
    rows = len(as_labels("target", target, rows=None))
    mask, _, ok = check_rows(rows, where, None)
    named = {"first": first, "second": second, "target": target}
    a, b, y = (encode(name, as_labels(name, x, rows=rows)[:, None], None, mask) for name, x in named.items())
    counted = (a.codes >= 0) & (b.codes >= 0) & (y.codes >= 0)
    ok &= require(
        counted.sum() > 1, "Fewer than two rows have labels of all three tasks. Check `where` and the labels."
    )
    codes = [namespace(counted).where(counted, x.codes, MISSING)[:, 0].astype(np.int32) for x in (a, b, y)]
    shape = tuple(1 << (size - 1).bit_length() for size in (max(a.sizes + b.sizes), y.sizes[0]))
    return nan_unless(ok, _compare(key, *codes, confidence, shape))


@partial(jax.jit, static_argnums=5)
def _compare(
    key: jax.Array, a: jax.Array, b: jax.Array, y: jax.Array, confidence: float, shape: tuple[int, int]
) -> Comparison:
    def losses(z: jax.Array) -> jax.Array:
        if fits_dense(len(y), shape):
            return _formulas.heldout_losses(dense_cells(count_table(z, y, None, shape)))[z, y]
        cells, cell = sorted_cells(z, y, None)
        return _formulas.heldout_losses(cells)[cell]

    counted = y >= 0
    differences = jnp.where(counted, jnp.subtract(*jax.lax.map(losses, jnp.stack([a, b]))), 0)
    # Random groups of rows resample as the rows themselves do, at a cost that does not grow with the data.
    grouping, resampling = jax.random.split(key)
    group = jax.random.randint(grouping, y.shape, 0, _GROUPS)
    totals = jax.ops.segment_sum(jnp.stack([differences, counted], 1), group, _GROUPS)
    drawn = jnp.matmul(jax.random.exponential(resampling, (_RESAMPLES, _GROUPS)), totals, precision="highest")
    low, high = jnp.quantile(drawn[:, 0] / drawn[:, 1], jnp.array([1 - confidence, 1 + confidence]) / 2)
    return Comparison(differences.sum() / counted.sum(), low, high, counted.sum())
