"""Classes described by attributes, the tasks that they form, and distances between classes.

The class distance is that of Hu et al., NeurIPS 2023.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, as_result, map_tiles, namespace, tile_size, traced, transforming
from jaxtask.metrics._checks import Flag, checked, masked, require
from jaxtask.metrics.contingency import exact_segment_sum

Masks = tuple[ArrayLike | None, ArrayLike | None]
NOTHING_SHARED = "Two classes have no attribute that is known for both. Fill some in, or leave one class out."
_USUAL_TASKS = 10_240


class Marginals(NamedTuple):
    """Attribute probabilities per class, and the mask ``[classes, attributes]`` of those that are known."""

    values: jax.Array
    known: jax.Array


class Attributes(NamedTuple):
    """Checked attributes, 0 where unknown. ``known`` is None where all are known."""

    values: Array
    known: Any

    def select(self, classes: Any) -> "Attributes":
        return jax.tree.map(lambda x: namespace(x, classes).asarray(x)[classes], self)

    def average(self, tasks: Array) -> "Attributes":
        """One pseudo-class per task: the mean over those of its classes for which an attribute is known."""
        values, known = self.select(tasks)
        if known is None:
            return Attributes(values.mean(1), None)
        return Attributes(values.sum(1) / _like(known.sum(1).clip(1), self.values), known.any(1))


def _like(array: Array, values: Array) -> Any:
    """``[classes, attributes]``, made to broadcast against values that may have a third axis."""
    return array[..., None] if values.ndim == 3 else array


def as_attributes(name: str, attributes: ArrayLike, where: ArrayLike | None) -> Attributes:
    """Checks ``[classes, attributes]`` probabilities or ``[classes, attributes, values]`` distributions."""
    for axis in "index", "columns":
        check.require_aligned(axis, **{name: attributes}, where=where)
    values = check.as_floats(name, attributes, classes=None, attributes=None, values=None, optional="values")
    known = check.as_mask("where", where, classes=len(values), attributes=values.shape[1])
    filled = masked(values, known)
    if values.ndim == 3:
        check.require_distributions(name, filled, known)
    else:
        check.require_probabilities(name, filled)
    return Attributes(filled, None if filled is values else known)


def as_attribute_pair(
    a: ArrayLike, b: ArrayLike, where: Masks | None, num_values: int | None
) -> tuple[Attributes, Attributes]:
    """Checks two sets of classes that are described by the same attributes."""
    where = (None, None) if where is None else where
    require(
        isinstance(where, tuple) and len(where) == 2,
        "where must be a pair: (known attributes of a, known attributes of b).",
    )
    first, second = (list(check.to_array(x).shape) for x in (a, b))
    require(
        first[1:] == second[1:],
        f"a has shape {first} and b {second}. Describe both by the same attributes, with a row per class."
        + (f" {check.FOR_A_BATCH}" if len(first) != len(second) else ""),
    )
    check.require_aligned("columns", a=a, b=b)
    pair = as_attributes("a", a, where[0]), as_attributes("b", b, where[1])
    if len(first) == 3 and num_values != first[2]:  # Two batches of tasks have the shape of distributions.
        require(
            num_values is None and not traced(pair) and any((x.values % 1).any() for x in pair),
            f"a has shape {first}. {check.FOR_A_BATCH} If the last axis holds the values of each attribute, "
            f"give num_values={first[2]}.",
        )
    return pair


def as_tasks(name: str, tasks: ArrayLike, classes: Attributes, /, **axes: None) -> Array:
    """Class indices with the named axes, made safe to index with."""
    index = check.as_integers(name, tasks, **axes)
    check.require_indices(name, index, len(classes.values))
    return index.astype(np.int32).clip(0, len(classes.values) - 1)


@jax.custom_jvp
def _absolute(x: jax.Array) -> jax.Array:
    """|x| with gradient 0 at 0, so that equal attributes are not pushed apart."""
    return jnp.abs(x)


_absolute.defjvps(lambda tangent, _, x: tangent * jnp.sign(x))


def attribute_shares(a: Attributes, b: Attributes) -> jax.Array:
    """``[A, B, attributes]``: each attribute's part of each class distance. NaN if none is known to both."""
    gap = _absolute(jnp.asarray(a.values)[:, None] - jnp.asarray(b.values)[None])
    if gap.ndim == 4:
        gap = gap.sum(-1) / 2
    if a.known is None and b.known is None:
        return gap / gap.shape[-1]
    known_a, known_b = (jnp.ones(x.values.shape[:2], bool) if x.known is None else x.known for x in (a, b))
    shared = known_a[:, None] & known_b[None]
    count = shared.sum(-1, keepdims=True)
    return jnp.where(count > 0, jnp.where(shared, gap, 0) / count.clip(1), jnp.nan)


@jax.jit
def distance_table(a: Attributes, b: Attributes) -> jax.Array:
    """``[A, B]`` class distances, a few rows at a time."""
    entries = len(a.values) * len(b.values)
    check.require_size("The table of class distances", entries, "Use fewer classes at a time.")
    most = tile_size(cpu=2**19, accelerator=2**26) // b.values.size
    return map_tiles(jax.checkpoint(lambda tile: attribute_shares(tile, b).sum(-1)), a, most)


@checked
def class_distances(
    a: ArrayLike, b: ArrayLike, *, where: Masks | None = None, num_values: int | None = None
) -> jax.Array:
    """Distances between classes, 0 to 1: the mean over attributes of the total variation distance.

    Args:
        a: ``[A, L]`` probabilities of yes/no attributes, or ``[A, L, V]`` distributions over V values.
        b: ``[B, L]`` or ``[B, L, V]``.
        where: Masks ``([A, L], [B, L])`` of the known values. Two classes are compared on what both have.
        num_values: V. One-hot or traced distributions need it, since they could also be a batch of tasks.

    Returns:
        ``[A, B]``. For yes/no attributes, the mean of ``|p - q|``.

    >>> class_distances([[1, 0], [0.5, 0.5]], [[1, 1]]).tolist()
    [[0.5], [0.5]]
    """
    table = distance_table(*as_attribute_pair(a, b, where, num_values))
    if where is not None:
        check.require_no_nan(table, NOTHING_SHARED)
    return table


@checked
def attribute_marginals(
    labels: ArrayLike,
    *,
    classes: ArrayLike,
    num_classes: int,
    num_values: int = 2,
    where: ArrayLike | None = None,
) -> Marginals:
    """Estimates p(attribute | class) from the attribute labels of single examples.

    Args:
        labels: ``[n, L]`` answers from 0 to ``num_values - 1``. Yes/no answers may be probabilities.
        classes: ``[n]`` class indices, from 0 to ``num_classes - 1``.
        num_classes: The number of rows of the result.
        num_values: With 2, ``values`` is the share of yes, ``[classes, L]``; else it has a third axis.
        where: ``[n, L]`` or ``[n]`` mask of the answers that were given. NaN answers are left out too.

    >>> attribute_marginals([[1], [0], [1]], classes=[0, 0, 1], num_classes=2).values.tolist()
    [[0.5], [1.0]]
    """
    check.require_aligned("index", labels=labels, classes=classes, where=where)
    check.require_aligned("columns", labels=labels, where=where)
    answers = check.to_array(labels)
    if answers.dtype.kind not in "biu":
        answers = check.as_floats("labels", labels, rows=None, attributes=None)
    check.require_shape("labels", answers, rows=None, attributes=None)
    rows, width = answers.shape
    index = check.as_integers("classes", classes, rows=rows)
    check.require_size("The table of marginals", num_classes * width * num_values, "Use fewer values.")
    mask = check.as_mask("where", where, rows=rows, attributes=width, optional="attributes")
    given = masked(answers == answers, mask, False)
    answers = namespace(answers, given).where(given, answers, 0)
    index = masked(index, given.any(1))
    check.require_indices("classes", index, num_classes)
    require(
        (answers >= 0) & (answers <= np.int32(num_values - 1)) & (num_values == 2 or answers % 1 == 0),
        f"labels must run from 0 to {num_values - 1}. Raise num_values, or mask missing ones with `where`.",
    )
    return _marginals(answers, index.astype(np.int32), given, num_classes, num_values)


@partial(jax.jit, static_argnums=(3, 4))
def _marginals(
    answers: jax.Array, index: jax.Array, given: jax.Array, classes: int, values: int
) -> Marginals:
    counts = exact_segment_sum(index, classes, given)
    if values == 2:
        totals = exact_segment_sum(index, classes, answers)
    else:
        cell = (index[:, None], jnp.arange(answers.shape[1])[None], answers.astype(jnp.int32))
        totals = jnp.zeros((*counts.shape, values), jnp.int32).at[cell].add(given.astype(jnp.int32))
    return Marginals(totals / _like(counts.clip(1), totals), counts > 0)


@checked
def task_closeness(attributes: ArrayLike, *, tasks: ArrayLike, where: ArrayLike | None = None) -> jax.Array:
    """How alike each task's own classes are: 1 minus the mean distance from a class to its nearest one.

    From 0 to 1; higher means harder. It needs neither training tasks nor a model. ``tasks`` is ``[n, way]``.

    >>> task_closeness([[0, 0], [0, 1], [1, 1]], tasks=[[0, 1], [0, 2]]).tolist()
    [0.5, 0.0]
    """
    classes = as_attributes("attributes", attributes, where)
    index = as_tasks("tasks", tasks, classes, tasks=None, way=None)
    require(index.shape[1] > 1, "A task of one class has no other to be close to. Use 2 or more ways.")
    closeness = _closeness(classes, index)
    check.require_no_nan(closeness, NOTHING_SHARED)
    return closeness


@jax.jit
def _closeness(classes: Attributes, tasks: jax.Array) -> jax.Array:
    way = tasks.shape[1]

    def closeness(task: jax.Array) -> jax.Array:
        own = classes.select(task)
        distances = attribute_shares(own, own).sum(-1)
        nearest = jnp.where(jnp.eye(way, dtype=bool), jnp.inf, distances).min(1)
        return check.nan_unless(~jnp.isnan(distances).any(), 1 - nearest.mean())

    return map_tiles(jax.vmap(closeness), tasks, 2**21 // (way**2 * classes.values[0].size))


@checked
def sample_tasks(
    key: jax.Array, classes: int | ArrayLike, *, way: int, count: int, weights: ArrayLike | None = None
) -> jax.Array:
    """Draws ``count`` independent tasks of ``way`` distinct classes, ``[count, way]``, uniformly by default.

    ``classes`` is a list of class indices, or their number. With ``weights``, one for each, a task's classes
    are drawn one after another in proportion to the weights of those that are left. ``classes`` may also be
    ``[tasks, way]``, from which whole tasks are drawn, with a weight for each. Bad traced weights give -1.

    >>> sample_tasks(jax.random.key(0), [2, 4, 6], way=3, count=2).sort().tolist()
    [[2, 4, 6], [2, 4, 6]]
    """
    check.require_aligned("index", classes=classes, weights=weights)
    pool = np.arange(classes) if isinstance(classes, int | np.integer) else classes
    pool = check.as_integers("classes", pool, classes=None, way=way, optional="way")
    if not traced(pool):
        require(np.diff(np.sort(pool)) != 0, "classes repeats a class. Give each once, not one per example.")
    most = pool.shape[-1]
    require(1 <= way <= most, f"A {way}-way task cannot be drawn from {most} classes. Use 1 to {most} ways.")
    require(count >= 1, f"The number of tasks must be 1 or more, not {count}.")
    check.require_size("The list of tasks", count * way, "Ask for fewer tasks.")
    if weights is not None or pool.ndim == 2:
        weights = np.ones(len(pool)) if weights is None else weights
        weights, needed = (
            check.as_weights("weights", weights, classes=len(pool)),
            way if pool.ndim == 1 else 1,
        )
        require((weights > 0).sum() >= needed, f"At least {needed} of the weights must be above 0.")
        return _sample_weighted(key, pool, weights, check.passed(), way, count)
    usual = way <= 10 and 2**12 < count <= _USUAL_TASKS and jax.config.values["jax_threefry_partitionable"]
    if not usual or transforming(key, pool):
        return _sample_uniform(key, pool, way, count)
    # A longer draw begins with the shorter one, so lists of the usual lengths can share one costly program.
    return as_result(np.asarray(_sample_uniform(key, pool, way, _USUAL_TASKS))[:count])


@partial(jax.jit, static_argnums=(4, 5))
def _sample_weighted(
    key: jax.Array, pool: jax.Array, weights: jax.Array, ok: Flag, way: int, count: int
) -> jax.Array:
    """The largest of the log-weights plus Gumbel noise are a draw without replacement (Kool et al. 2019)."""

    def draw(key: jax.Array) -> jax.Array:
        scores = jnp.log(weights) + jax.random.gumbel(key, weights.shape, weights.dtype)
        return pool[lax.top_k(scores, way)[1] if pool.ndim == 1 else scores.argmax()]

    tasks = lax.map(draw, jax.random.split(key, count), batch_size=max(2**22 // len(pool), 1))
    return jnp.where(ok, tasks, -1)


@partial(jax.jit, static_argnums=(2, 3))
def _sample_uniform(key: jax.Array, pool: jax.Array, way: int, count: int) -> jax.Array:
    """Draws each place's rank among the classes left, so that time and memory do not grow with the pool."""
    place = jnp.arange(way)[None]
    ranks = jax.random.randint(key, (count, way), 0, len(pool) - place)

    def skip_taken(step: jax.Array, ranks: jax.Array) -> jax.Array:
        taken = way - 1 - step
        return ranks + ((place > taken) & (ranks >= ranks[:, taken, None]))

    return pool[lax.fori_loop(1, way, skip_taken, ranks)]
