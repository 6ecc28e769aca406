"""Cheapest one-to-one matchings: of one cost matrix, and of millions of small ones side by side.

The bulk solvers read every cost from one small table of class distances in [0, 1], so no cost matrix is
ever stored. They work in fixed point: integer minima vectorise far better than floating ones, and integer
duals cannot drift.
"""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask.metrics._backend import ceil_divide, varying
from jaxtask.metrics._checks import as_floats, nan_unless

SUBSET_WAYS = 6  # The subset programme doubles with each way.
_FEW_MATCHINGS = 120
_SPARE_BITS = 9
_WORD = 32

Solver = Callable[[jax.Array], jax.Array]
"""Given tasks ``first``, ``match(table[a][:, b]).cost`` for each ``a`` in it and each ``b`` in ``second``."""


class Matching(NamedTuple):
    """The result of ``match``: ``rows[k]``, ascending, pairs with ``columns[k]``, at a mean ``cost``."""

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
    return _match(as_floats("cost", cost, rows=None, columns=None))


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
    """For any number of ways, with the gradient on the matched pairs."""

    def solve(first: jax.Array) -> jax.Array:
        a, b = jnp.repeat(first.T, len(second), axis=1), jnp.tile(second.T, (1, len(first)))
        rows, columns, matched = matched_pairs(table, a, b)
        costs = jnp.where(matched, _take(table, (rows, columns)), 0).sum(0) / min(len(a), len(b))
        return costs.reshape(len(first), len(second))

    return solve


def matched_pairs(table: jax.Array, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The cheapest matching of tasks ``[way, lanes]``: rows and columns of the table, and which are pairs."""
    if len(a) > len(b):
        columns, rows, matched = matched_pairs(table.T, b, a)
        return rows, columns, matched
    solver = _try_all if math.perm(len(b), len(a)) <= _FEW_MATCHINGS and len(b) <= SUBSET_WAYS else _assign
    owner = solver(_fixed_point(table)[0], a, b)
    return _pick(a, jnp.maximum(owner, 0)), b, owner >= 0


def _try_all(steps: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """As `_assign`, by adding up every matching, which compiles in a fraction of the time."""
    choices = np.array(list(itertools.permutations(range(len(columns)), len(rows))))
    owners = np.full((len(choices), len(columns)), -1, np.int32)
    np.put_along_axis(owners, choices, np.arange(len(rows)), 1)
    costs = _take(steps, (rows[:, None], columns[None]))
    totals = reduce(jnp.add, map(_take, costs, choices.T))
    return _take(jnp.asarray(owners), totals.argmin(0)).T


def _take(array: jax.Array, index: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fixed_point(table: jax.Array) -> tuple[jax.Array, float]:
    """The table as integers, with bits to spare for sums and tags, and the value of one step."""
    bits = 8 * table.dtype.itemsize
    step = 2.0 ** (_SPARE_BITS - bits)
    return jnp.round(lax.stop_gradient(table) / step).astype(f"int{bits}"), step


def _pick(array: jax.Array, index: jax.Array) -> jax.Array:
    """``array[index[..., lane], lane]`` for each lane."""
    lanes = array.shape[1]
    return _take(
        array.ravel(), index * lanes + lax.broadcasted_iota(index.dtype, index.shape, index.ndim - 1)
    )


def _nearest(distance: jax.Array, taken: jax.Array, seen: jax.Array) -> tuple[jax.Array, ...]:
    """Each lane's nearest unseen column, a free one on a tie: its distance, index and freedom."""
    bits, far = (len(distance) - 1).bit_length(), jnp.iinfo(distance.dtype).max
    index = jnp.arange(len(distance), dtype=distance.dtype)[:, None]
    tag = jnp.where(taken, index + (1 << bits), index)
    if bits + 1 < _SPARE_BITS:
        # One minimum finds both. No path to the nearest is longer than the longest edge, so far ones are cut.
        half = far >> (_SPARE_BITS - 1)
        best = jnp.where(seen, far, jnp.minimum(distance - half, half - 1) << (bits + 1) | tag).min(0)
        length = (best >> (bits + 1)) + half
    else:
        length = jnp.where(seen, far, distance).min(0)
        best = jnp.where(seen | (distance != length[None]), far, tag).min(0)
    return length, jnp.minimum(best & ((1 << bits) - 1), len(distance) - 1), best >> bits & 1 == 0


class _Search(NamedTuple):
    """Shortest-path searches for a free column, one problem to a lane. Sets of columns are words of bits."""

    # [columns, lanes]
    owner: jax.Array  # The row matched to each column, or -1.
    price: jax.Array  # The column's dual variable.
    distance: jax.Array  # The shortest known path to the column,
    via: jax.Array  # and its last row, with the turn in which that was scanned.
    # [lanes]
    placed: jax.Array  # The number of rows that have found a column.
    row: jax.Array  # The row to scan next,
    offset: jax.Array  # and its distance less its dual.
    length: jax.Array  # The length of the path that the last step completed, or -1.
    # [words, lanes]
    found: jax.Array  # The columns of that path.
    seen: jax.Array
    trails: jax.Array  # For each turn, the columns on the way to its row.
    turn: jax.Array | int  # Counts steps, round a ring that is longer than any search.


def _assign(steps: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The Hungarian method on ``steps[rows[:, lane]][:, columns[:, lane]]``; returns each column's row.

    One loop makes one step of Dijkstra's search in every lane, each on whichever row it has reached. So no
    lane waits for another between rows, as it would under ``vmap``, and a path is applied without a walk.
    """
    starts, flat = rows * steps.shape[1], steps.ravel()
    index = jnp.arange(len(columns), dtype=steps.dtype)[:, None]
    word = jnp.arange(ceil_divide(len(columns), _WORD), dtype=steps.dtype)[:, None]
    far, ring = jnp.iinfo(steps.dtype).max, 1 << len(rows).bit_length()

    def members(words: jax.Array) -> jax.Array:
        return jnp.repeat(words, _WORD, 0)[: len(columns)] >> index % _WORD & 1 != 0

    def augmented(s: _Search) -> jax.Array:
        return jnp.where(members(s.found), s.via >> len(rows).bit_length(), s.owner)

    def advance(s: _Search) -> _Search:
        # A path is applied one step late, so that these whole-array updates read nothing but loop state.
        owner, restart = augmented(s), s.length[None] >= 0
        price = s.price + jnp.where(restart, jnp.minimum(s.distance - s.length[None], 0), 0)
        known = jnp.where(restart, far, s.distance)

        offered = s.offset[None] + _take(flat, _pick(starts, s.row)[None] + columns) - price
        distance = jnp.minimum(offered, known)
        via = jnp.where(offered < known, s.row[None] * ring + s.turn, s.via)

        length, column, free = _nearest(distance, owner >= 0, members(s.seen))
        free &= s.placed < len(rows)
        bit = jnp.where(word == column[None] >> 5, 1 << (column[None] & 31), 0)
        trail = _pick(s.trails, (_pick(via, column)[None] & (ring - 1)) * len(word) + word) | bit

        placed, turn = s.placed + free, (s.turn + 1) % ring
        row = jnp.clip(jnp.where(free, placed, _pick(owner, column)), 0, len(rows) - 1)
        dual = _take(flat, _pick(starts, row) + _pick(columns, column)) - _pick(price, column)
        offset, length = jnp.where(free, 0, length - dual), jnp.where(free, length, -1)
        onward, seen = (jnp.where(free[None], 0, x) for x in (trail, s.seen | bit))
        trails = lax.dynamic_update_slice_in_dim(s.trails, onward, turn * len(word), 0)
        return _Search(
            owner, price, distance, via, placed, row, offset, length, free[None] * trail, seen, trails, turn
        )

    grid = varying(jnp.zeros(columns.shape, steps.dtype), steps, rows, columns)
    lane, sets = grid[0], grid[: len(word)]
    price = grid
    if len(rows) == len(columns):
        # No column stays free, so any prices are right; each column's least cost shortens the searches.
        price, _ = lax.scan(
            lambda least, at: (jnp.minimum(least, _take(flat, at[None] + columns)), None), grid + far, starts
        )
    per_column, per_lane = (grid - 1, price, grid + far, grid), (lane, lane, lane, lane - 1)
    start = _Search(*per_column, *per_lane, found=sets, seen=sets, trails=jnp.tile(sets, (ring, 1)), turn=0)
    return augmented(lax.while_loop(lambda s: (s.placed < len(rows)).any(), advance, start))
