"""Task Attribute Distance (TAD) between tasks, which are sets of classes (Hu et al., NeurIPS 2023)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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
from jaxtask.metrics._tiles import round_up, spread, tile_size
from jaxtask.metrics.attributes import _sweeps
from jaxtask.metrics.attributes.classes import (
    Described,
    Masks,
    attribute_shares,
    check_tasks,
    describe,
    describe_both,
    distance_table,
    require_shared,
)
from jaxtask.metrics.attributes.matching import SUBSET_WAYS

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
        return _sweeps.exact_or_nan(distance_table(a, b), rows, columns, mean=False)[0, 0]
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
    table, complete = _sweeps.usable(shares.sum(-1), jnp.arange(way), train)
    matched = _sweeps.match_counts(table, train) / len(train)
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
        distances = _run(_sweeps.exact_or_nan, distance_table(first, second), novel, train, mean, work)
    elif mean and classes.known is None and len(novel) >= tile_size(cpu=128, accelerator=2**16):
        distances = _sweeps.mean_marginal(classes.values, novel, train)
    else:
        distances = _run(_sweeps.marginal, classes, novel, train, mean, work=4 * classes.values[0].size)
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
