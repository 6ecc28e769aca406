"""The compiled part of TAD: every novel task against every training task, a tile at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxtask.metrics._checks import nan_unless
from jaxtask.metrics._tiles import tile_size, tiles, varying
from jaxtask.metrics.attributes.classes import Described, attribute_shares
from jaxtask.metrics.attributes.matching import SUBSET_WAYS, Solver, by_assignment, by_subsets, matched_pairs


def usable(table: jax.Array, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The table fit for a solver, and for each of ``rows`` whether it is known against all of ``columns``."""
    used = jnp.zeros(table.shape[1], bool).at[columns].set(True)
    valid = (table >= 0) & (table <= 1.01)
    return jnp.where(valid, table, 0), (valid | ~used[None]).all(1)[rows].all(-1)


@partial(jax.jit, static_argnames="mean")
def exact_or_nan(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    table, complete = usable(table, novel, train)
    return nan_unless(complete if mean else complete[:, None], exact(table, novel, train, mean))


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def exact(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    if max(novel.shape[1], train.shape[1]) > SUBSET_WAYS:
        return _assigned(table, novel, train, mean)
    return _sweep(by_subsets, table, novel, train, tile_size(cpu=2**13, accelerator=2**24), mean)


@exact.defjvp
def _exact_jvp(mean: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The gradient lies on the matched pairs, which only an assignment names."""
    table, novel, train = primals
    return jax.jvp(lambda table: _assigned(table, novel, train, mean), (table,), tangents[:1])


def _assigned(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    return _sweep(by_assignment, table, novel, train, _lanes(novel.shape[1], train.shape[1]), mean)


def _lanes(*ways: int) -> int:
    return max(tile_size(cpu=2**13, accelerator=2**23) // max(ways), 1)


def match_counts(table: jax.Array, train: jax.Array) -> jax.Array:
    """How often the task of all the table's rows has each matched to each column, over the training tasks."""
    train_tiles, real = _tiles_of(train, _lanes(len(table), train.shape[1]))
    task = lax.broadcasted_iota(train.dtype, (len(table), real.shape[1]), 0)

    def add(counts: jax.Array, tile: tuple) -> tuple[jax.Array, None]:
        rows, columns, matched = matched_pairs(table, task, tile[0].T)
        return counts.at[rows, columns].add((matched & tile[1][None]).astype(counts.dtype)), None

    return lax.scan(add, varying(jnp.zeros(table.shape, int), table, train), (train_tiles, real))[0]


def _tiles_of(tasks: jax.Array, most: int) -> tuple[jax.Array, jax.Array]:
    """Tiles of tasks, and which of these are not padding."""
    cut = tiles(tasks, most)
    return cut, jnp.arange(cut.shape[0] * cut.shape[1]).reshape(cut.shape[:2]) < len(tasks)


@partial(jax.jit, static_argnames="mean")
def marginal(classes: Described, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    def against(classes: Described, train: jax.Array) -> Solver:
        second = classes.average(train)
        return lambda novel: attribute_shares(classes.average(novel), second).sum(-1)

    pairs = tile_size(cpu=2**18, accelerator=2**27) // classes.values[0].size
    return _sweep(against, classes, novel, train, pairs, mean)


@jax.jit
def mean_marginal(values: jax.Array, novel: jax.Array, train: jax.Array) -> jax.Array:
    """Visits no pair: an attribute's sum of |x - y| follows from the place of x among the sorted y."""

    @jax.checkpoint
    def add(total: jax.Array, column: jax.Array) -> tuple[jax.Array, None]:
        x, y = column[novel].mean(1), jnp.sort(column[train].mean(1), stable=False)
        below, upto = (jnp.searchsorted(y, x, side, method="scan_unrolled") for side in ("left", "right"))
        sums = jnp.pad(y.cumsum(), (1, 0))
        return total + (x * below - sums[below]) + (sums[-1] - sums[upto] - x * (len(y) - upto)), None

    start = varying(jnp.zeros(len(novel)), values, novel, train)
    total, _ = lax.scan(add, start, values.reshape(len(values), -1).T)
    return total.clip(0) / float(len(train) * values.shape[1] * (2 if values.ndim == 3 else 1))


def _sweep(
    against: Callable[[Any, jax.Array], Solver],
    data: Any,
    novel: jax.Array,
    train: jax.Array,
    pairs: int,
    mean: bool,
) -> jax.Array:
    """All distances, or each row's mean, in tiles of about ``pairs``, with training tasks along the lanes."""
    train_tiles, real = _tiles_of(train, min(pairs, tile_size(cpu=512, accelerator=2**14)))
    novel_tiles = tiles(novel, pairs // train_tiles.shape[1])

    def columns(tile: jax.Array, real: jax.Array) -> jax.Array:
        solve = against(data, tile)
        row = (lambda a: jnp.where(real[None], solve(a), 0).sum(1)) if mean else solve
        return jnp.concatenate(lax.map(jax.checkpoint(row), novel_tiles))[: len(novel)]

    if not mean:
        return jnp.hstack(lax.map(lambda x: columns(*x), (train_tiles, real)))[:, : len(train)]

    def add(carry: tuple, tile: tuple) -> tuple[tuple, None]:
        total, lost = carry  # Kahan's sum: there may be thousands of tiles.
        term = columns(*tile) - lost
        return (total + term, lax.stop_gradient(total + term - total - term)), None

    zeros = varying(jnp.zeros(len(novel)), data, novel, train)
    return lax.scan(add, (zeros, zeros), (train_tiles, real))[0][0] / len(train)
