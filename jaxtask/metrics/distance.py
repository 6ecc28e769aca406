"""Task Attribute Distance (TAD) between tasks, which are sets of classes (Hu et al., NeurIPS 2023)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import (
    Array,
    as_array,
    nan_unless,
    require_shape,
    require_size,
    traced,
    transforming,
)
from jaxtask.metrics._tiles import round_up, spread, tile_size, tiles, varying
from jaxtask.metrics.attributes import (
    Described,
    Masks,
    attribute_shares,
    check_tasks,
    describe,
    describe_both,
    distance_table,
    require_shared,
)
from jaxtask.metrics.matching import SUBSET_WAYS, Solver, by_assignment, by_subsets, matched_pairs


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


Method = Literal["exact", "marginal"]
MAX_PAIRS = 10**11


class Explanation(NamedTuple):
    """A task's mean distance to training tasks, broken down by class and by attribute.

    Attributes:
        distance: The exact mean TAD.
        by_class: ``[way]``: each class's contribution. They sum to ``distance``.
        by_attribute: ``[attributes]``: each attribute's contribution. They sum to ``distance``.
        matched: ``[way, classes]``: the share of training tasks in which each pair of classes is matched.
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
    ``a``, ``b`` and ``where`` are as in `class_distances`, so a third axis holds an attribute's values. For a
    batch of tasks, use ``jax.vmap`` or `task_distance_matrix`. Two batches have the same shape as such
    tasks, so under ``jit``, which hides the values, they give NaN instead of an error.

    >>> a, b = [[0, 0], [1, 1]], [[0, 1], [1, 0]]
    >>> float(task_distance(a, b)), float(task_distance(a, b, method="marginal"))
    (0.5, 0.0)
    """
    first, second, ok = describe_both(a, b, where)
    distance = _one_pair(first, second, _is_exact(method))
    require_shared(distance)
    return nan_unless(ok, distance)


@partial(jax.jit, static_argnames="exact")
def _one_pair(a: Described, b: Described, exact: bool) -> jax.Array:
    rows, columns = (jnp.arange(len(x.values))[None] for x in (a, b))
    if exact:
        return exact_or_nan(distance_table(a, b), rows, columns, mean=False)[0, 0]
    return distance_table(a.average(rows), b.average(columns))[0, 0]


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
    """The `task_distance` of every novel task to every training task, ``[n, t]``.

    The arguments are those of `mean_task_distance`.
    """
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
    table, complete = usable(shares.sum(-1), jnp.arange(way), train)
    matched = match_counts(table, train) / len(train)
    parts = (matched[..., None] * jnp.where(jnp.isnan(shares), 0, shares)).sum(1) / min(way, train.shape[1])
    return nan_unless(complete, Explanation(parts.sum(), parts.sum(1), parts.sum(0), matched))


def _is_exact(method: str) -> bool:
    if method not in ("exact", "marginal"):
        raise InputError(f'method must be "exact" or "marginal", not {method!r}.')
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
        raise InputError(
            f"{pairs:,} pairs of tasks are past the limit of {MAX_PAIRS:,} a call. Use fewer training tasks: "
            "10,000 give a mean to about 1% of its spread."
        )
    if not mean:
        require_size(
            "The matrix of task distances", pairs, "Use mean_task_distance, or fewer tasks at a time."
        )

    if _is_exact(method):
        (first, novel), (second, train) = _used(classes, novel), _used(classes, train)
        way = max(novel.shape[1], train.shape[1])
        work = way * 2**way // 2 if way <= SUBSET_WAYS else 10 * way**3
        distances = _run(exact_or_nan, distance_table(first, second), novel, train, mean, work)
    elif mean and classes.known is None and len(novel) >= tile_size(cpu=128, accelerator=2**16):
        distances = mean_marginal(classes.values, novel, train)
    else:
        distances = _run(marginal, classes, novel, train, mean, work=4 * classes.values[0].size)
    require_shared(distances)
    return nan_unless(ok & novel_ok & train_ok, distances)


def _run(kernel: Callable, data: Any, novel: Array, train: Array, mean: bool, work: int) -> jax.Array:
    """Calls a kernel that does ``work`` for each pair: outside a transformation, on all cores or devices."""
    if transforming(data, novel, train):
        return kernel(data, novel, train, mean)
    block = tile_size(cpu=10**9, accelerator=10**11) // (work * len(train))
    return spread(partial(kernel, jax.device_get(data), train=train, mean=mean), novel, max(block, 1))


def _used(classes: Described, tasks: Array) -> tuple[Described, Array]:
    """Only the classes that the tasks use, with the tasks renumbered, if that saves a large table."""
    if len(classes.values) <= 256:
        return classes, tasks
    if not traced(tasks):
        used, renumbered = np.unique(tasks, return_inverse=True)
        used = np.resize(used, min(round_up(len(used)), len(classes.values)))
        return classes.select(used), renumbered.astype(np.int32).reshape(tasks.shape)
    if tasks.size < len(classes.values):
        return classes.select(tasks.ravel()), np.arange(tasks.size, dtype=np.int32).reshape(tasks.shape)
    return classes, tasks
