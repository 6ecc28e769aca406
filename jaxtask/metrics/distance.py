"""Task Attribute Distance (TAD) between tasks, which are sets of classes (Hu et al., NeurIPS 2023)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from numpy.typing import ArrayLike

from jaxtask.metrics import _backend as backend
from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, tile_size, varying
from jaxtask.metrics._checks import checked, nan_unless, require
from jaxtask.metrics.attributes import (
    NOTHING_SHARED,
    Attributes,
    Masks,
    as_attribute_pair,
    as_attributes,
    as_tasks,
    attribute_shares,
    distance_table,
)
from jaxtask.metrics.matching import SUBSET_WAYS, Solver, by_assignment, by_subsets, matched_pairs

Method = Literal["exact", "marginal"]
MAX_PAIRS = 10**11
_LEAST_LANES = 64


@checked
def task_distance(
    a: ArrayLike,
    b: ArrayLike,
    method: Method = "exact",
    *,
    where: Masks | None = None,
    num_values: int | None = None,
) -> jax.Array:
    """The distance between two tasks, from the attributes of their classes: 0 to 1.

    "exact" is the mean class distance over the cheapest one-to-one matching, which
    ``match(class_distances(a, b))`` gives; every class of the smaller task is matched. "marginal" is the
    class distance between the tasks' mean attributes, and is at most the exact one for tasks of equal size.
    The other arguments are those of `class_distances`, so a third axis holds an attribute's values. For a
    batch of tasks, use ``jax.vmap`` or `task_distance_matrix`.

    >>> a, b = [[0, 0], [1, 1]], [[0, 1], [1, 0]]
    >>> float(task_distance(a, b)), float(task_distance(a, b, method="marginal"))
    (0.5, 0.0)
    """
    distance = _one_pair(*as_attribute_pair(a, b, where, num_values), _is_exact(method))
    check.require_no_nan(distance, NOTHING_SHARED)
    return distance


@partial(jax.jit, static_argnames="exact")
def _one_pair(a: Attributes, b: Attributes, exact: bool) -> jax.Array:
    rows, columns = (jnp.arange(len(x.values))[None] for x in (a, b))
    if exact:
        return _exact_or_nan(distance_table(a, b), rows, columns, mean=False)[0, 0]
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


@checked
def explain_task_distance(
    attributes: ArrayLike, *, novel_task: ArrayLike, train_tasks: ArrayLike, where: ArrayLike | None = None
) -> Explanation:
    """The classes and attributes that make one task, ``[way]`` class indices, far from the training tasks.

    >>> attributes = [[0, 0], [1, 1], [0, 1], [1, 1]]
    >>> found = explain_task_distance(attributes, novel_task=[0, 1], train_tasks=[[2, 3]])
    >>> found.by_class.tolist(), found.by_attribute.tolist()
    ([0.25, 0.0], [0.0, 0.25])
    """
    classes = as_attributes("attributes", attributes, where)
    novel = as_tasks("novel_task", novel_task, classes, way=None)
    train = as_tasks("train_tasks", train_tasks, classes, tasks=None, way=None)
    explanation = _explain(classes.select(novel), classes, train)
    check.require_no_nan(explanation.distance, NOTHING_SHARED)
    return explanation


@jax.jit
def _explain(task: Attributes, classes: Attributes, train: jax.Array) -> Explanation:
    way = len(task.values)
    shares = attribute_shares(task, classes)
    table, complete = _fill_unknown(shares.sum(-1), jnp.arange(way), train)
    matched = _match_counts(table, train) / len(train)
    parts = (matched[..., None] * jnp.where(jnp.isnan(shares), 0, shares)).sum(1) / min(way, train.shape[1])
    return nan_unless(complete, Explanation(parts.sum(), parts.sum(1), parts.sum(0), matched))


@checked
def expected_marginal_distance(
    attributes: ArrayLike, *, novel_tasks: ArrayLike, train_classes: ArrayLike, way: int | None = None
) -> jax.Array:
    """Each novel task's mean marginal TAD to all possible training tasks, in closed form.

    The number of a random task's classes that have an attribute is hypergeometric. So the training classes'
    attributes must be 0 or 1, and all known. ``way``, of the training tasks, defaults to the novel tasks'.

    >>> expected_marginal_distance([[0], [1], [1]], novel_tasks=[[2]], train_classes=[0, 1]).tolist()
    [0.5]
    """
    classes = as_attributes("attributes", attributes, None)
    check.require_shape("attributes", classes.values, classes=None, attributes=None)
    novel = as_tasks("novel_tasks", novel_tasks, classes, tasks=None, way=None)
    base = classes.select(as_tasks("train_classes", train_classes, classes, classes=None)).values
    way = novel.shape[1] if way is None else way
    require(1 <= way <= len(base), f"A {way}-way task cannot be drawn from {len(base)} classes. Lower `way`.")
    require(
        (base == 0) | (base == 1),
        'The closed form needs 0/1 attributes. Threshold them, or use mean_task_distance(method="marginal").',
    )
    return _expected(classes, novel, base, way)


@partial(jax.jit, static_argnums=3)
def _expected(classes: Attributes, novel: jax.Array, base: jax.Array, way: int) -> jax.Array:
    k = jnp.arange(way + 1.0)[:, None]

    def log_choose(n: jax.Array) -> jax.Array:
        factors = jnp.log((n[None] - k[:-1]).clip(0))
        return jnp.pad(factors.cumsum(0), ((1, 0), (0, 0))) - gammaln(k + 1)

    have = lax.stop_gradient(base).sum(0)
    chance = jax.nn.softmax(log_choose(have) + log_choose(len(base) - have)[::-1], axis=0)

    def distance(task: jax.Array) -> jax.Array:
        return (chance * jnp.abs(classes.values[task].mean(0)[None] - k / way)).sum(0).mean()

    return lax.map(distance, novel, batch_size=1024)


class BoundTerms(NamedTuple):
    """The computable terms of the bound on a novel task's error, each a mean over training tasks.

    The full bound adds two unknown terms, both 0 or more: the best heads' errors (lambda), and Delta'.
    """

    train_error: jax.Array
    vc_term: jax.Array
    distance: jax.Array


@checked
def adaptation_bound(
    *,
    train_errors: ArrayLike,
    train_sizes: ArrayLike,
    distances: ArrayLike,
    vc_dimension: float,
    delta: float = 0.05,
) -> BoundTerms:
    """The terms of Corollary 1 of Hu et al. 2023, which holds with probability ``1 - delta``.

    The VC term of a task with m examples is sqrt(4 (d log(2 e m / d) + log(4 / delta)) / m). Where d > 2m
    that growth bound does not hold, and 2m log 2 takes its place. At few-shot sizes the term alone exceeds 1:
    the bound then orders tasks by distance, but does not limit their error.

    Args:
        train_errors: The error on each training task, or their mean.
        train_sizes: The number of labelled examples in each training task, or one number for all.
        distances: The novel task's distance to each training task, or their mean.
        vc_dimension: The VC dimension of the whole model.
        delta: The chance that the bound fails.

    >>> terms = adaptation_bound(train_errors=0.1, train_sizes=85, distances=0.2, vc_dimension=100)
    >>> round(float(terms.vc_term), 2)
    2.72
    """
    named = {"train_errors": train_errors, "train_sizes": train_sizes, "distances": distances}
    check.require_aligned("index", **named)
    tasks = max(check.to_array(x).size for x in named.values())
    errors, m, far = (check.as_floats(*each, tasks=tasks, optional="tasks") for each in named.items())
    d, chance = check.as_floats("vc_dimension", vc_dimension), check.as_floats("delta", delta)
    require((errors >= 0) & (errors <= 1), "train_errors must be from 0 to 1. Divide percent by 100.")
    require((far >= 0) & (far <= 1), "distances must be from 0 to 1, as task_distance gives them.")
    require((m >= 1) & (d >= 1), "train_sizes and vc_dimension must be 1 or more.")
    require((chance > 0) & (chance < 1), "delta must lie between 0 and 1, such as 0.05.")
    growth = jnp.where(d <= 2 * m, d * jnp.log(2 * math.e * m / d), 2 * m * np.log(2))
    vc_term = jnp.sqrt(4 / m * (growth + jnp.log(4 / chance)))
    return BoundTerms(jnp.mean(errors), vc_term.mean(), jnp.mean(far))


def _is_exact(method: str) -> bool:
    require(method in ("exact", "marginal"), f'method must be "exact" or "marginal", not {method!r}.')
    return method == "exact"


@checked
def _distances(attributes: Any, novel: Any, train: Any, method: str, where: Any, mean: bool) -> jax.Array:
    classes = as_attributes("attributes", attributes, where)
    novel = as_tasks("novel_tasks", novel, classes, tasks=None, way=None)
    train = as_tasks("train_tasks", train, classes, tasks=None, way=None)
    pairs = len(novel) * len(train)
    require(
        pairs <= MAX_PAIRS,
        f"{pairs:,} pairs of tasks are past the limit of {MAX_PAIRS:,} a call. Use fewer training tasks: "
        "10,000 give a mean to about 1% of its spread.",
    )
    if not mean:
        check.require_size("The matrix of task distances", pairs, "Use mean_task_distance, or fewer tasks.")

    if _is_exact(method):
        (first, novel), (second, train) = _used_classes(classes, novel), _used_classes(classes, train)
        way = max(novel.shape[1], train.shape[1])
        work = way * 2**way // 2 if way <= SUBSET_WAYS else 10 * way**3
        distances = _run(_exact_or_nan, distance_table(first, second), novel, train, mean, work)
    elif mean and classes.known is None and len(novel) >= tile_size(cpu=128, accelerator=2**16):
        distances = _mean_marginal(classes.values, novel, train)
    else:
        distances = _run(_marginal, classes, novel, train, mean, work=4 * classes.values[0].size)
    check.require_no_nan(distances, NOTHING_SHARED)
    return distances


def _run(kernel: Callable, data: Any, novel: Array, train: Array, mean: bool, work: int) -> jax.Array:
    """Calls a kernel that does ``work`` for each pair: outside a transformation, on all cores or devices."""
    if backend.transforming(data, novel, train):
        return kernel(data, novel, train, mean)
    block = tile_size(cpu=2**29, accelerator=10**11) // (work * len(train))
    return backend.map_in_parallel(
        partial(kernel, jax.device_get(data), train=train, mean=mean), novel, max(block, 1)
    )


def _used_classes(classes: Attributes, tasks: Array) -> tuple[Attributes, Array]:
    """Only the classes that the tasks use, with the tasks renumbered, if that saves a large table."""
    if len(classes.values) <= 256:
        return classes, tasks
    if not backend.traced(tasks):
        used, renumbered = np.unique(tasks, return_inverse=True)
        used = np.resize(used, min(backend.round_up(len(used)), len(classes.values)))
        return classes.select(used), renumbered.astype(np.int32).reshape(tasks.shape)
    if tasks.size < len(classes.values):
        return classes.select(tasks.ravel()), np.arange(tasks.size, dtype=np.int32).reshape(tasks.shape)
    return classes, tasks


def _fill_unknown(table: jax.Array, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The table fit for a solver, and for each of ``rows`` whether it is known against all of ``columns``."""
    used = jnp.zeros(table.shape[1], bool).at[columns].set(True)
    valid = (table >= 0) & (table <= 1.01)
    return jnp.where(valid, table, 0), (valid | ~used[None]).all(1)[rows].all(-1)


@partial(jax.jit, static_argnames="mean")
def _exact_or_nan(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    table, complete = _fill_unknown(table, novel, train)
    return nan_unless(complete if mean else complete[:, None], _exact(table, novel, train, mean))


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def _exact(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    if max(novel.shape[1], train.shape[1]) > SUBSET_WAYS:
        return _by_assignment(table, novel, train, mean)
    return _sweep(by_subsets, table, novel, train, tile_size(cpu=2**13, accelerator=2**24), mean)


@_exact.defjvp
def _exact_jvp(mean: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """The gradient lies on the matched pairs, which only an assignment names."""
    table, novel, train = primals
    return jax.jvp(lambda table: _by_assignment(table, novel, train, mean), (table,), tangents[:1])


def _by_assignment(table: jax.Array, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    return _sweep(by_assignment, table, novel, train, _lanes(novel.shape[1], train.shape[1]), mean)


def _lanes(*ways: int) -> int:
    """Matchings to solve side by side. With more on a CPU, XLA hands each short kernel between threads."""
    return max(tile_size(cpu=2**11, accelerator=2**23) // max(ways), _LEAST_LANES)


def _match_counts(table: jax.Array, train: jax.Array) -> jax.Array:
    """How often the task of all the table's rows has each matched to each column, over the training tasks."""
    train_tiles, real = _tiles_of(train, _lanes(len(table), train.shape[1]))
    task = lax.broadcasted_iota(train.dtype, (len(table), real.shape[1]), 0)

    def add(counts: jax.Array, tile: tuple) -> tuple[jax.Array, None]:
        rows, columns, matched = matched_pairs(table, task, tile[0].T)
        return counts.at[rows, columns].add((matched & tile[1][None]).astype(counts.dtype)), None

    return lax.scan(add, varying(jnp.zeros(table.shape, int), table, train), (train_tiles, real))[0]


def _tiles_of(tasks: jax.Array, most: int) -> tuple[jax.Array, jax.Array]:
    """Tiles of tasks, and which of these are not padding."""
    cut = backend.tiles(tasks, most)
    return cut, jnp.arange(cut.shape[0] * cut.shape[1]).reshape(cut.shape[:2]) < len(tasks)


@partial(jax.jit, static_argnames="mean")
def _marginal(classes: Attributes, novel: jax.Array, train: jax.Array, mean: bool) -> jax.Array:
    def against(classes: Attributes, train: jax.Array) -> Solver:
        second = classes.average(train)
        return lambda novel: attribute_shares(classes.average(novel), second).sum(-1)

    pairs = tile_size(cpu=2**18, accelerator=2**27) // classes.values[0].size
    return _sweep(against, classes, novel, train, pairs, mean)


@jax.jit
def _mean_marginal(values: jax.Array, novel: jax.Array, train: jax.Array) -> jax.Array:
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
    against: Callable[..., Solver], data: Any, novel: jax.Array, train: jax.Array, pairs: int, mean: bool
) -> jax.Array:
    """All distances, or each row's mean, in tiles of about ``pairs``, with training tasks along the lanes."""
    train_tiles, real = _tiles_of(train, min(pairs, tile_size(cpu=512, accelerator=2**14)))

    def columns(tile: jax.Array, real: jax.Array) -> jax.Array:
        solve = against(data, tile)
        row = (lambda a: jnp.where(real[None], solve(a), 0).sum(1)) if mean else solve
        return backend.map_tiles(jax.checkpoint(row), novel, pairs // len(tile))

    if not mean:
        return jnp.hstack(lax.map(lambda x: columns(*x), (train_tiles, real)))[:, : len(train)]

    def add(carry: tuple, tile: tuple) -> tuple[tuple, None]:
        total, lost = carry  # Kahan's sum: there may be thousands of tiles.
        term = columns(*tile) - lost
        return (total + term, lax.stop_gradient(total + term - total - term)), None

    zeros = varying(jnp.zeros(len(novel)), data, novel, train)
    return lax.scan(add, (zeros, zeros), (train_tiles, real))[0][0] / len(train)
