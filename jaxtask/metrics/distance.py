"""Task Attribute Distance (TAD) between tasks, which are sets of classes (Hu et al., NeurIPS 2023)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from ._checks import Array, Flag, as_array, nan_unless, require_shape, require_size, traced, transforming
from ._tiles import spread, tile_size, tiles
from .attributes import (
    Described,
    Masks,
    attribute_shares,
    describe,
    describe_both,
    distance_table,
    require_indices,
    require_shared,
)
from .matching import SUBSET_WAYS, Solver, by_assignment, by_subsets, match

Method = Literal["exact", "marginal"]
MAX_PAIRS = 10**11


class Explanation(NamedTuple):
    """A task's mean distance to training tasks, taken apart.

    Attributes:
        distance: The exact mean TAD.
        by_class: ``[way]`` parts of it, which sum to ``distance``.
        by_attribute: ``[attributes]`` parts of it, which sum to ``distance``.
        matched: ``[way, classes]``: the share of training tasks in which a class is matched to each other.
    """

    distance: jax.Array
    by_class: jax.Array
    by_attribute: jax.Array
    matched: jax.Array


def task_distance(
    a: ArrayLike, b: ArrayLike, method: Method = "exact", *, where: Masks | None = None
) -> jax.Array:
    """The distance between two tasks, from the attributes of their classes: 0 to 1.

    "exact" is the mean class distance over the cheapest one-to-one matching, which
    ``match(class_distances(a, b))`` gives; every class of the smaller task is matched. "marginal" is the
    class distance between the tasks' mean attributes, and is at most the exact one for tasks of equal size.
    ``a``, ``b`` and ``where`` are as in `class_distances`.

    >>> a, b = [[0, 0], [1, 1]], [[0, 1], [1, 0]]
    >>> float(task_distance(a, b)), float(task_distance(a, b, method="marginal"))
    (0.5, 0.0)
    """
    first, second, ok = describe_both(a, b, where)
    if _is_exact(method):
        distance = match(distance_table(first, second)).cost
    else:
        first, second = (x.average(np.arange(len(x.values))[None]) for x in (first, second))
        distance = distance_table(first, second)[0, 0]
    require_shared(distance)
    return nan_unless(ok, distance)


def mean_task_distance(
    attributes: ArrayLike,
    *,
    novel_tasks: ArrayLike,
    train_tasks: ArrayLike,
    method: Method = "exact",
    where: ArrayLike | None = None,
) -> jax.Array:
    """Each novel task's mean `task_distance` to the training tasks. Memory does not grow with the pairs.

    Args:
        attributes: ``[classes, L]`` probabilities, or ``[classes, L, V]`` distributions.
        novel_tasks: ``[n, way]`` class indices.
        train_tasks: ``[t, way]`` class indices; the way may differ.
        method: "exact" or "marginal".
        where: ``[classes, L]`` mask of the known attributes.

    >>> attributes = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> mean_task_distance(attributes, novel_tasks=[[0, 1]], train_tasks=[[2, 3], [1, 0]]).tolist()
    [0.25]
    """
    return _distances(attributes, novel_tasks, train_tasks, method, where, mean=True)


def task_distance_matrix(
    attributes: ArrayLike,
    *,
    novel_tasks: ArrayLike,
    train_tasks: ArrayLike,
    method: Method = "exact",
    where: ArrayLike | None = None,
) -> jax.Array:
    """``[n, t]``: the distances that `mean_task_distance` averages."""
    return _distances(attributes, novel_tasks, train_tasks, method, where, mean=False)


def explain_task_distance(
    attributes: ArrayLike, *, novel_task: ArrayLike, train_tasks: ArrayLike, where: ArrayLike | None = None
) -> Explanation:
    """The classes and attributes that make one task, ``[way]`` class indices, far from the training tasks.

    >>> attributes = [[0, 0], [1, 1], [0, 1], [1, 1]]
    >>> found = explain_task_distance(attributes, novel_task=[0, 1], train_tasks=[[2, 3]])
    >>> found.by_class.tolist(), found.by_attribute.tolist()
    ([0.25, 0.0], [0.0, 0.25])
    """
    classes, ok = describe("attributes", attributes, where)
    novel_task = as_array(novel_task)
    require_shape("novel_task", novel_task, way=None)
    novel, novel_ok = check_tasks("novel_task", novel_task[None], classes)
    train, train_ok = check_tasks("train_tasks", train_tasks, classes)
    explanation = _explain(classes.select(novel[0]), classes, train)
    require_shared(explanation.distance)
    return nan_unless(ok & novel_ok & train_ok, explanation)


@jax.jit
def _explain(task: Described, classes: Described, train: jax.Array) -> Explanation:
    way = len(task.values)
    shares = attribute_shares(task, classes)
    table, complete = _usable(shares.sum(-1), jnp.arange(way), train)
    # The cost is linear in the table while the matchings stand, so its gradient counts the matches.
    plan = jax.grad(lambda table: _exact(table, jnp.arange(way)[None], train, True)[0])(table)
    parts = (plan[..., None] * jnp.nan_to_num(shares)).sum(1)
    return nan_unless(
        complete, Explanation(parts.sum(), parts.sum(1), parts.sum(0), plan * min(way, train.shape[1]))
    )


def check_tasks(name: str, tasks: ArrayLike, classes: Described) -> tuple[Array, Flag]:
    """``[tasks, way]`` class indices that are safe to index with."""
    index = as_array(tasks)
    require_shape(name, index, tasks=None, way=None)
    ok = require_indices(name, index, len(classes.values))
    return index.astype(np.int32).clip(0, len(classes.values) - 1), ok


def _is_exact(method: str) -> bool:
    if method not in ("exact", "marginal"):
        raise ValueError(f'method must be "exact" or "marginal", not {method!r}.')
    return method == "exact"


def _distances(
    attributes: ArrayLike,
    novel: ArrayLike,
    train: ArrayLike,
    method: str,
    where: ArrayLike | None,
    mean: bool,
) -> jax.Array:
    classes, ok = describe("attributes", attributes, where)
    novel, novel_ok = check_tasks("novel_tasks", novel, classes)
    train, train_ok = check_tasks("train_tasks", train, classes)
    pairs = len(novel) * len(train)
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"{pairs:,} pairs of tasks are past the limit of {MAX_PAIRS:,} a call. Use fewer training tasks: "
            "10,000 give a mean to about 1% of its spread."
        )
    if not mean:
        require_size(
            "The matrix of task distances", pairs, "Use mean_task_distance, or fewer tasks at a time."
        )

    if _is_exact(method):
        (first, novel), (second, train) = _used(classes, novel), _used(classes, train)
        table, function = distance_table(first, second), _exact_or_nan
        way = max(novel.shape[1], train.shape[1])
        work = way * 2**way // 2 if way <= SUBSET_WAYS else 10 * way**3
        data: Any = table if traced(table) else np.asarray(table)
    else:
        data, function, work = classes, _marginal, 4 * classes.values[0].size

    run = partial(function, data, train=train, mean=mean)
    if transforming(data, novel, train):
        distances = run(novel)
    else:
        block = tile_size(cpu=10**9, accelerator=10**11) // (work * len(train))
        distances = spread(run, novel, max(block, 1))
    require_shared(distances)
    return nan_unless(ok & novel_ok & train_ok, distances)


def _used(classes: Described, tasks: Array) -> tuple[Described, Array]:
    """Only the classes that the tasks use, with the tasks renumbered, if that saves a large table."""
    if len(classes.values) <= 256:
        return classes, tasks
    if not traced(tasks):
        used, renumbered = np.unique(tasks, return_inverse=True)
        return classes.select(used), renumbered.astype(np.int32).reshape(tasks.shape)
    if tasks.size < len(classes.values):
        return classes.select(tasks.ravel()), np.arange(tasks.size, dtype=np.int32).reshape(tasks.shape)
    return classes, tasks


def _usable(table: jax.Array, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The table fit for a solver, and for each of ``rows`` whether it is known against all of ``columns``."""
    used = jnp.zeros(table.shape[1], bool).at[columns].set(True)
    valid = (table >= 0) & (table <= 1.01)
    return jnp.where(valid, table, 0), (valid | ~used[None]).all(1)[rows].all(-1)


@partial(jax.jit, static_argnames="mean")
def _exact_or_nan(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    table, complete = _usable(table, novel, train)
    return nan_unless(complete if mean else complete[:, None], _exact(table, novel, train, mean))


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _exact(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    if max(novel.shape[1], train.shape[1]) > SUBSET_WAYS:
        return _assigned(table, novel, train, mean)
    return _sweep(partial(by_subsets, table), novel, train, tile_size(cpu=2**13, accelerator=2**24), mean)


@_exact.defjvp
def _exact_jvp(mean: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The gradient lies on the matched pairs, which only an assignment names."""
    table, novel, train = primals
    return jax.jvp(lambda table: _assigned(table, novel, train, mean), (table,), tangents[:1])


def _assigned(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    pairs = tile_size(cpu=2**13, accelerator=2**23) // max(novel.shape[1], train.shape[1])
    return _sweep(partial(by_assignment, table), novel, train, pairs, mean)


@partial(jax.jit, static_argnames="mean")
def _marginal(classes: Described, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    def against(train: jax.Array) -> Solver:
        second = classes.average(train)
        return lambda novel: attribute_shares(classes.average(novel), second).sum(-1)

    return _sweep(
        against, novel, train, tile_size(cpu=2**18, accelerator=2**27) // classes.values[0].size, mean
    )


def _sweep(
    against: Callable[[jax.Array], Solver], novel: jax.Array, train: jax.Array, pairs: int, mean: bool
) -> jax.Array:
    """All distances, or each row's mean, in tiles of about ``pairs``, with training tasks along the lanes."""
    train_tiles = tiles(train, min(pairs, tile_size(cpu=512, accelerator=2**14)))
    novel_tiles = tiles(novel, pairs // train_tiles.shape[1])
    real = jnp.arange(train_tiles[..., 0].size).reshape(train_tiles.shape[:2]) < len(train)

    def columns(tile: jax.Array, real: jax.Array) -> jax.Array:
        solve = against(tile)
        row = (lambda a: jnp.where(real[None], solve(a), 0).sum(1)) if mean else solve
        return jnp.concatenate(lax.map(jax.checkpoint(row), novel_tiles))[: len(novel)]

    if not mean:
        return jnp.hstack(lax.map(lambda x: columns(*x), (train_tiles, real)))[:, : len(train)]

    def add(carry: tuple, tile: tuple) -> tuple[tuple, None]:
        total, lost = carry  # Kahan's sum: there may be thousands of tiles.
        term = columns(*tile) - lost
        return (total + term, lax.stop_gradient(total + term - total - term)), None

    zeros = jnp.zeros(len(novel))
    return lax.scan(add, (zeros, zeros), (train_tiles, real))[0][0] / len(train)
