"""Random tasks, and what can be said of a task without matching it to others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import (
    Flag,
    as_array,
    as_floats,
    as_result,
    nan_unless,
    require,
    require_shape,
    require_size,
    traced,
    transforming,
)
from jaxtask.metrics._tiles import tiles
from jaxtask.metrics.attributes import Described, attribute_shares, check_tasks, describe, require_shared

_SHARED = 10_240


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
    pool = np.arange(classes) if isinstance(classes, int | np.integer) else as_array(classes)
    require_shape("classes", pool, classes=None, **({"way": way} if pool.ndim == 2 else {}))
    if not jnp.issubdtype(pool.dtype, jnp.integer):
        raise InputError(f"classes must hold integer class indices, not {pool.dtype} values.")
    if not traced(pool):
        require(np.diff(np.sort(pool)) != 0, "classes repeats a class. Give each once, not one per example.")
    if not 1 <= way <= pool.shape[-1]:
        raise InputError(
            f"A {way}-way task cannot be drawn from {len(pool)} classes. Use 1 to {len(pool)} ways."
        )
    if count < 1:
        raise InputError(f"The number of tasks must be 1 or more, not {count}.")
    require_size("The list of tasks", count * way, "Ask for fewer tasks.")
    if weights is not None or pool.ndim == 2:
        weights = as_floats(np.ones(len(pool)) if weights is None else weights)
        require_shape("weights", weights, classes=len(pool))
        needed = way if pool.ndim == 1 else 1
        ok = require(
            (weights >= 0) & (weights < np.inf), "weights must be finite, and 0 or more. Exponentiate logits."
        )
        ok &= require((weights > 0).sum() >= needed, f"At least {needed} of the weights must be above 0.")
        return _by_weights(key, pool, weights, ok, way, count)
    shareable = way <= 10 and 2**12 < count <= _SHARED and jax.config.values["jax_threefry_partitionable"]
    if not shareable or transforming(key, pool):
        return _sample(key, pool, way, count)
    # A longer draw begins with the shorter one, so lists of the usual lengths can share one costly program.
    return as_result(pool[np.asarray(_places(key, len(pool), way, _SHARED))[:count]])


@partial(jax.jit, static_argnums=(4, 5))
def _by_weights(
    key: jax.Array, pool: jax.Array, weights: jax.Array, ok: Flag, way: int, count: int
) -> jax.Array:
    """The largest of the log-weights plus Gumbel noise are a draw without replacement (Kool et al. 2019)."""

    def draw(key: jax.Array) -> jax.Array:
        scores = jnp.log(weights) + jax.random.gumbel(key, weights.shape, weights.dtype)
        return pool[lax.top_k(scores, way)[1] if pool.ndim == 1 else scores.argmax()]

    tasks = lax.map(draw, jax.random.split(key, count), batch_size=max(2**22 // len(pool), 1))
    return jnp.where(ok, tasks, -1)


@partial(jax.jit, static_argnums=(2, 3))
def _sample(key: jax.Array, pool: jax.Array, way: int, count: int) -> jax.Array:
    return pool[_places(key, len(pool), way, count)]


@partial(jax.jit, static_argnums=(2, 3))
def _places(key: jax.Array, classes: int, way: int, count: int) -> jax.Array:
    """Draws each place's rank among the classes left, so that time and memory do not grow with the pool."""
    place = jnp.arange(way)[None]
    ranks = jax.random.randint(key, (count, way), 0, classes - place)

    def skip_taken(step: jax.Array, ranks: jax.Array) -> jax.Array:
        taken = way - 1 - step
        return ranks + ((place > taken) & (ranks >= ranks[:, taken, None]))

    return lax.fori_loop(1, way, skip_taken, ranks)


def expected_marginal_distance(
    attributes: ArrayLike, *, novel_tasks: ArrayLike, train_classes: ArrayLike, way: int | None = None
) -> jax.Array:
    """Each novel task's mean marginal TAD to all possible training tasks, in closed form.

    The number of a random task's classes that have an attribute is hypergeometric. So the training classes'
    attributes must be 0 or 1, and all known. ``way``, of the training tasks, defaults to the novel tasks'.

    >>> expected_marginal_distance([[0], [1], [1]], novel_tasks=[[2]], train_classes=[0, 1]).tolist()
    [0.5]
    """
    classes, ok = describe("attributes", attributes, None)
    require_shape("attributes", classes.values, classes=None, attributes=None)
    novel, novel_ok = check_tasks("novel_tasks", novel_tasks, classes)
    pool = as_array(train_classes)
    require_shape("train_classes", pool, classes=None)
    train, train_ok = check_tasks("train_classes", pool[None], classes)
    way = novel.shape[1] if way is None else way
    if not 1 <= way <= len(pool):
        raise InputError(f"A {way}-way task cannot be drawn from {len(pool)} training classes. Lower `way`.")
    base = classes.select(train[0]).values
    binary = require(
        (base == 0) | (base == 1),
        'The closed form needs 0/1 attributes. Threshold them, or use mean_task_distance(method="marginal").',
    )
    return nan_unless(ok & novel_ok & train_ok & binary, _expected(classes, novel, base, way))


@partial(jax.jit, static_argnums=3)
def _expected(classes: Described, novel: jax.Array, base: jax.Array, way: int) -> jax.Array:
    k = jnp.arange(way + 1.0)[:, None]

    def log_choose(n: jax.Array) -> jax.Array:
        factors = jnp.log((n[None] - k[:-1]).clip(0))
        return jnp.pad(factors.cumsum(0), ((1, 0), (0, 0))) - gammaln(k + 1)

    have = lax.stop_gradient(base).sum(0)
    chance = jax.nn.softmax(log_choose(have) + log_choose(len(base) - have)[::-1], axis=0)

    def distance(task: jax.Array) -> jax.Array:
        return (chance * jnp.abs(classes.values[task].mean(0)[None] - k / way)).sum(0).mean()

    return lax.map(distance, novel, batch_size=1024)


def task_closeness(attributes: ArrayLike, *, tasks: ArrayLike, where: ArrayLike | None = None) -> jax.Array:
    """How alike each task's own classes are: 1 minus the mean distance from a class to its nearest one.

    From 0 to 1; higher means harder. It needs neither training tasks nor a model. ``tasks`` is ``[n, way]``.

    >>> task_closeness([[0, 0], [0, 1], [1, 1]], tasks=[[0, 1], [0, 2]]).tolist()
    [0.5, 0.0]
    """
    classes, ok = describe("attributes", attributes, where)
    index, index_ok = check_tasks("tasks", tasks, classes)
    if index.shape[1] < 2:
        raise InputError("A task of one class has no other to be close to. Use 2 or more ways.")
    closeness = _closeness(classes, index)
    require_shared(closeness)
    return nan_unless(ok & index_ok, closeness)


@jax.jit
def _closeness(classes: Described, tasks: jax.Array) -> jax.Array:
    way = tasks.shape[1]

    def closeness(task: jax.Array) -> jax.Array:
        own = classes.select(task)
        distances = attribute_shares(own, own).sum(-1)
        nearest = jnp.where(jnp.eye(way, dtype=bool), jnp.inf, distances).min(1)
        return nan_unless(~jnp.isnan(distances).any(), 1 - nearest.mean())

    most = 2**21 // (way**2 * classes.values[0].size)
    return lax.map(jax.vmap(closeness), tiles(tasks, most)).ravel()[: len(tasks)]
