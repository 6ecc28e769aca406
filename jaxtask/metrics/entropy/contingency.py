"""Contingency tables of pairs of tasks, counted in whichever way suits their numbers of classes."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxtask.metrics._checks import Array, namespace, traced, transforming
from jaxtask.metrics._tiles import in_parallel, round_up, tiles
from jaxtask.metrics.entropy._bitsets import by_bits
from jaxtask.metrics.entropy._host import FEW_PAIRS, MANY_ROWS, on_host
from jaxtask.metrics.entropy.cells import Cells, Formula, dense_cells
from jaxtask.metrics.labels import Labels, private

_FEW_CLASSES = 16


def tally(segments: jax.Array, size: int, amounts: jax.Array) -> jax.Array:
    """A segment sum that skips negative segments and does not stall: in integers as far as it can be."""
    add = partial(jax.ops.segment_sum, segment_ids=segments, num_segments=size)
    if not jnp.issubdtype(amounts.dtype, jnp.floating):
        return add(amounts.astype(jnp.int32))
    # Adding small floats to a large one loses them. So count whole units of 2^-30 of the total, twice.
    total = jnp.zeros((), amounts.dtype)
    for _ in range(2):
        exponent = jnp.frexp(lax.stop_gradient(amounts).sum(0, keepdims=True))[1]
        unit = jnp.ldexp(jnp.ones((), amounts.dtype), jnp.maximum(exponent - 30, -120))
        units = jnp.floor(amounts / unit)
        total, amounts = total + add(units.astype(jnp.int32)) * unit, amounts - units * unit
    return total + add(amounts)


def count_table(z: jax.Array, y: jax.Array, weights: jax.Array | None, shape: tuple[int, int]) -> jax.Array:
    """The dense table of two columns of codes."""
    cell = z.astype(jnp.int32) * shape[1] + y
    return tally(cell, shape[0] * shape[1], _amounts(z, y, weights)).reshape(shape)


def _amounts(z: jax.Array, y: jax.Array, weights: jax.Array | None) -> jax.Array:
    both = (z >= 0) & (y >= 0)
    return both if weights is None else jnp.where(both, weights, 0)


def sorted_cells(z: jax.Array, y: jax.Array, weights: jax.Array | None) -> tuple[Cells, jax.Array]:
    """The cells that occur, found by sorting, and each row's cell. Memory is a few values a row."""
    rows, amounts = len(z), _amounts(z, y, weights)

    def group(*keys: jax.Array) -> jax.Array:
        *keys_in_order, order = lax.sort((*keys, jnp.arange(rows)), num_keys=len(keys), is_stable=False)
        starts = reduce(jnp.logical_or, [jnp.diff(key, prepend=key[:1]) != 0 for key in keys_in_order])
        return jnp.zeros(rows, jnp.int32).at[order].set(jnp.cumsum(starts, dtype=jnp.int32))

    cell, source, target = group(z, y), group(z), group(y)
    joint, sources, targets = (tally(x, rows, amounts).astype(float) for x in (cell, source, target))
    of_source, of_target = (jnp.zeros(rows).at[cell].max(x) for x in (sources[source], targets[target]))
    return Cells(joint, of_source, of_target, sources, targets, amounts.sum()), cell


def fits_dense(rows: int, shape: tuple[int, int]) -> bool:
    """Whether the dense table is no more work than sorting the rows."""
    return shape[0] * shape[1] <= min(max(16 * rows, 2**16), 2**26)


def apply(formula: Formula, sources: Labels, targets: Labels, weights: Array | None) -> Any:
    """``formula`` of every source with every target. Each leaf is ``[S, T]``, and may be NumPy's."""
    first = _alike(sources)
    second = first if targets is sources else _alike(targets)
    complete = sources.complete and targets.complete
    hostable = (
        weights is None and len(sources.codes) >= MANY_ROWS and not traced(sources.codes, targets.codes)
    )

    def block(z: Any, y: Any, shape: tuple[int, int]) -> Any:
        pairs = z.shape[1] * y.shape[1]
        if hostable and pairs <= (1 if max(shape) <= _FEW_CLASSES else FEW_PAIRS):
            return on_host(formula, z, y, shape, complete)
        rounded = round_up(shape[0]), round_up(shape[1])
        if pairs > 1 and max(shape) <= _FEW_CLASSES and weights is None:
            return by_bits(formula, z, y, rounded, complete)
        return _apply(formula, private(z), None if y is z else private(y), weights, rounded)

    calls = [partial(block, z, y, (z_size, y_size)) for z, z_size, _ in first for y, y_size, _ in second]
    if len(calls) == 1:
        return calls[0]()
    in_place = transforming(sources.codes, targets.codes, weights)
    blocks = [call() for call in calls] if in_place else in_parallel(calls)
    rows, columns = (
        np.argsort(np.concatenate([tasks for *_, tasks in groups])) for groups in (first, second)
    )

    def assemble(*leaves: jax.Array) -> jax.Array:
        grid = [list(leaves[start : start + len(second)]) for start in range(0, len(leaves), len(second))]
        return namespace(leaves).block(grid)[rows][:, columns]

    return jax.tree.map(assemble, *blocks)


def _alike(labels: Labels) -> list[tuple[Array, int, np.ndarray]]:
    """Groups of tasks with like numbers of classes, so that one large task does not slow the small ones."""
    if len(labels.sizes) == 1 and len(labels.codes) >= MANY_ROWS:
        return [(labels.codes, labels.sizes[0], np.zeros(1, int))]
    sizes = np.array(labels.sizes)
    kinds = np.digitize(sizes, [4, _FEW_CLASSES, 256], right=True)
    groups = []
    for tasks in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        codes = labels.codes if len(tasks) == len(sizes) else labels.codes[:, tasks]
        size = int(sizes[tasks].max())
        narrow = codes.astype(np.int8, copy=False) if size < 128 and not traced(codes) else codes
        groups.append((narrow, size, tasks))
    return groups


@partial(jax.jit, static_argnums=(0, 4))
def _apply(
    formula: Formula,
    z: jax.Array,
    y: jax.Array | None,
    weights: jax.Array | None,
    shape: tuple[int, int],
) -> Any:
    y = z if y is None else y
    rows = len(z)

    def of_tables(tables: jax.Array) -> Any:
        return jax.vmap(lambda table: formula(dense_cells(table)))(tables)

    def of_pair(source: jax.Array, target: jax.Array) -> Any:
        if fits_dense(rows, shape):
            return formula(dense_cells(count_table(source, target, weights, shape)))
        return formula(sorted_cells(source, target, weights)[0])

    if y.shape[1] > 1 and shape[1] <= _FEW_CLASSES and fits_dense(rows, shape):
        return _by_rows(of_tables, z, y, weights, shape)
    return lax.map(lambda source: lax.map(partial(of_pair, source), y.T), z.T)


def _by_rows(
    of_tables: Callable, z: jax.Array, y: jax.Array, weights: jax.Array | None, shape: tuple[int, int]
) -> Any:
    """Few target classes: one segment sum per source, over whole rows of one-hot targets."""

    def of_targets(targets: jax.Array) -> Any:
        one_hot = targets.T[:, None] == jnp.arange(shape[1], dtype=y.dtype)[None, :, None]
        amounts = one_hot if weights is None else one_hot * weights[:, None, None]
        count = partial(tally, size=shape[0], amounts=amounts.reshape(len(z), -1))
        return lax.map(
            lambda source: of_tables(count(source).reshape(*shape, -1).transpose(2, 0, 1)),
            z.T.astype(jnp.int32),
        )

    results = lax.map(of_targets, tiles(y.T, 2**24 // (shape[1] * max(len(z), shape[0]))))
    return jax.tree.map(lambda x: jnp.hstack(x)[:, : y.shape[1]], results)
