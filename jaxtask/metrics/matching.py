"""Cheapest one-to-one matchings: of one cost matrix, and of millions of small ones side by side.

The bulk solvers read every cost from one small table of class distances in [0, 1], so no cost matrix is
ever stored. They work in fixed point: integer minima vectorise far better than floating ones, and integer
duals cannot drift.
"""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from ._checks import as_floats, nan_unless, require_shape
from ._tiles import varying

SUBSET_WAYS = 6  # The subset programme doubles with each way.
_SHORT = 15
_LANE_WAYS = 31  # A set of columns is the bits of one integer.

Solver = Callable[[jax.Array], jax.Array]
"""Given tasks ``first``, ``match(table[a][:, b]).cost`` for each ``a`` in it and each ``b`` in ``second``."""


class Matching(NamedTuple):
    """Row ``rows[k]`` goes with column ``columns[k]``; rows ascend. ``cost`` is the mean over these pairs."""

    cost: jax.Array
    rows: jax.Array
    columns: jax.Array


def match(cost: ArrayLike) -> Matching:
    """The cheapest matching of every row, or of every column if there are fewer, by the Hungarian method.

    A cost that is not finite gives NaN, with -1 for every row and column.

    >>> found = match([[4.0, 1.0], [2.0, 8.0]])
    >>> float(found.cost), found.columns.tolist()
    (1.5, [1, 0])
    """
    cost = as_floats(cost)
    require_shape("cost", cost, rows=None, columns=None)
    return _match(cost)


@jax.jit
def _match(cost: jax.Array) -> Matching:
    from optax.assignment import hungarian_algorithm  # Slow to import, and most commands never come here.

    finite = jnp.isfinite(cost).all()
    rows, columns = hungarian_algorithm(lax.stop_gradient(jnp.where(finite, cost, 0)))
    rows, columns = lax.sort((rows, columns))
    mean = nan_unless(finite, cost[rows, columns].mean())
    return Matching(mean, jnp.where(finite, rows, -1), jnp.where(finite, columns, -1))


def by_subsets(table: jax.Array, second: jax.Array) -> Solver:
    """Row by row, the best cost of using each subset of columns: for few ways, and without a gradient.

    Call the solver from a loop. XLA then fuses it whole into one vector kernel, with ``lanes`` kept outside.
    """
    steps, step = _fixed_point(table)
    lanes = [_take(steps.T, b).T for b in second.T]

    def solve(first: jax.Array) -> jax.Array:
        costs = [[_take(lane, first[:, i]) for lane in lanes] for i in range(first.shape[1])]
        if len(costs) > len(lanes):
            costs = [list(column) for column in zip(*costs, strict=True)]
        best = {frozenset([j]): cost for j, cost in enumerate(costs[0])}
        for size, row in enumerate(costs[1:], 2):
            subsets = map(frozenset, itertools.combinations(range(len(row)), size))
            best = {used: reduce(jnp.minimum, [best[used - {j}] + row[j] for j in used]) for used in subsets}
        return reduce(jnp.minimum, best.values()).astype(table.dtype) * (step / len(costs))

    return solve


def by_assignment(table: jax.Array, second: jax.Array) -> Solver:
    """The Hungarian method: for any number of ways, with the gradient on the matched pairs."""

    def solve(first: jax.Array) -> jax.Array:
        a, b = jnp.repeat(first.T, len(second), axis=1), jnp.tile(second.T, (1, len(first)))
        costs = _assigned_cost(table, a, b) if len(a) <= len(b) else _assigned_cost(table.T, b, a)
        return costs.reshape(len(first), len(second))

    return solve


def _assigned_cost(table: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    if len(columns) > _LANE_WAYS:
        return jax.vmap(lambda a, b: _match(table[a[:, None], b[None]]).cost, in_axes=1)(rows, columns)
    owner = _assign(_fixed_point(table)[0], rows, columns)
    matched = _take(table, (_pick(rows, jnp.maximum(owner, 0)), columns))
    return jnp.where(owner >= 0, matched, 0).sum(0) / len(rows)


def _take(array: jax.Array, index: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fixed_point(table: jax.Array) -> tuple[jax.Array, float]:
    """The table as integers, with 9 bits to spare for sums and tags, and the value of one step."""
    bits = 8 * table.dtype.itemsize
    step = 2.0 ** (9 - bits)
    return jnp.round(lax.stop_gradient(table) / step).astype(f"int{bits}"), step


def _pick(array: jax.Array, index: jax.Array) -> jax.Array:
    """``array[index[..., lane], lane]`` for each lane."""
    lanes = array.shape[1]
    return _take(
        array.ravel(), index * lanes + lax.broadcasted_iota(index.dtype, index.shape, index.ndim - 1)
    )


def _smallest(array: jax.Array) -> jax.Array:
    """Each lane's minimum. XLA copies a short chain into each reader, and is slow at a long reduction."""
    return array.min(0) if len(array) <= _SHORT else reduce(jnp.minimum, array)


class _Search(NamedTuple):
    """Shortest-path searches for a free column, one problem to a lane. Sets of columns are bit masks."""

    # [columns, lanes]
    owner: jax.Array  # The row matched to each column, or -1.
    price: jax.Array  # The column's dual variable.
    distance: jax.Array  # The shortest known path to the column,
    via: jax.Array  # its last row,
    path: jax.Array  # and the columns on the way.
    # [lanes]
    placed: jax.Array  # The number of rows that have found a column.
    row: jax.Array  # The row to scan next,
    offset: jax.Array  # its distance less its dual,
    trail: jax.Array  # and the columns on the way to it.
    seen: jax.Array
    found: jax.Array  # The path that the last step completed, if it did,
    length: jax.Array  # and how long it is.


def _assign(steps: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The Hungarian method on ``steps[rows[:, lane]][:, columns[:, lane]]``; returns each column's row.

    One loop makes one step of Dijkstra's search in every lane, each on whichever row it has reached. So no
    lane waits for another between rows, as it would under ``vmap``, and a path is applied without a walk.
    """
    starts, flat = rows * steps.shape[1], steps.ravel()
    index = jnp.arange(len(columns), dtype=steps.dtype)[:, None]
    far = jnp.iinfo(steps.dtype).max

    def augmented(s: _Search) -> jax.Array:
        return jnp.where(s.found[None] >> index & 1, s.via, s.owner)

    def advance(s: _Search) -> _Search:
        # A path is applied one step late, so that these whole-array updates read nothing but loop state.
        owner, restart = augmented(s), s.found[None] != 0
        price = s.price + jnp.where(restart, jnp.minimum(s.distance - s.length[None], 0), 0)
        known = jnp.where(restart, far, s.distance)

        offered = s.offset[None] + _take(flat, _pick(starts, s.row)[None] + columns) - price
        distance = jnp.minimum(offered, known)
        via = jnp.where(offered < known, s.row[None], s.via)
        path = jnp.where(offered < known, s.trail[None], s.path)

        # One minimum finds the nearest unseen column, a free one on a tie.
        tagged = jnp.minimum(distance, far >> 6) << 6 | jnp.where(owner < 0, index, index + 32)
        nearest = _smallest(jnp.where(s.seen[None] >> index & 1, far, tagged))
        length, column = nearest >> 6, nearest & 31
        trail = _pick(path, column) | 1 << column
        free = (nearest & 32 == 0) & (s.placed < len(rows))

        placed = s.placed + free
        row = jnp.clip(jnp.where(free, placed, _pick(owner, column)), 0, len(rows) - 1)
        dual = _take(flat, _pick(starts, row) + _pick(columns, column)) - _pick(price, column)
        offset, onward, seen = (jnp.where(free, 0, x) for x in (length - dual, trail, s.seen | 1 << column))
        return _Search(
            owner, price, distance, via, path, placed, row, offset, onward, seen, free * trail, length
        )

    grid = varying(jnp.zeros(columns.shape, steps.dtype), steps, rows, columns)
    start = _Search(grid - 1, grid, grid + far, grid, grid, *[grid[0]] * 7)
    return augmented(lax.while_loop(lambda s: (s.placed < len(rows)).any(), advance, start))
