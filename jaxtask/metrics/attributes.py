"""Classes described by attributes, and the distance between two such classes (Hu et al., NeurIPS 2023)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import (
    FOR_A_BATCH,
    Array,
    Flag,
    as_array,
    as_floats,
    as_mask,
    namespace,
    nan_unless,
    require,
    require_distributions,
    require_indices,
    require_probabilities,
    require_shape,
    require_size,
    traced,
)
from jaxtask.metrics._tiles import tile_size, tiles
from jaxtask.metrics.contingency import tally

Masks = tuple[ArrayLike | None, ArrayLike | None]
NOTHING_SHARED = "Two classes have no attribute that is known for both. Fill some in, or leave one class out."


class Marginals(NamedTuple):
    """Attribute probabilities per class, and the mask ``[classes, attributes]`` of those that are known."""

    values: jax.Array
    known: jax.Array


class Described(NamedTuple):
    """Checked attributes, 0 where unknown. ``known`` is None where all are known."""

    values: Array
    known: Any

    def select(self, classes: Any) -> "Described":
        return jax.tree.map(lambda x: namespace(x, classes).asarray(x)[classes], self)

    def average(self, tasks: Array) -> "Described":
        """One pseudo-class per task: the mean over those of its classes for which an attribute is known."""
        values, known = self.select(tasks)
        if known is None:
            return Described(values.mean(1), None)
        return Described(values.sum(1) / _like(known.sum(1).clip(1), self.values), known.any(1))


def _like(array: Array, values: Array) -> Any:
    """``[classes, attributes]``, made to broadcast against values that may have a third axis."""
    return array[..., None] if values.ndim == 3 else array


def describe(name: str, attributes: ArrayLike, where: ArrayLike | None) -> tuple[Described, Flag]:
    """Checks ``[classes, attributes]`` probabilities or ``[classes, attributes, values]`` distributions."""
    values, known = as_floats(attributes), None
    require_shape(
        name, values, classes=None, attributes=None, **({"values": None} if values.ndim == 3 else {})
    )
    ok: Flag = True
    if where is not None:
        known, ok = as_mask(where, classes=len(values), attributes=values.shape[1])
        values = namespace(values, known).where(_like(known, values), values, 0)
        if not traced(known) and known.all():
            known = None
    if values.ndim == 3:
        ok &= require_distributions(name, values, True if known is None else known)
    else:
        ok &= require_probabilities(name, values)
    return Described(values, known), ok


def describe_both(a: ArrayLike, b: ArrayLike, where: Masks | None) -> tuple[Described, Described, Flag]:
    """Checks two sets of classes that are described by the same attributes."""
    if where is not None and not (isinstance(where, tuple) and len(where) == 2):
        raise InputError("where must be a pair: (known attributes of a, known attributes of b).")
    where_a, where_b = where or (None, None)
    if {np.ndim(a), np.ndim(b)} == {2, 3}:
        raise InputError(
            f"a has shape {list(np.shape(a))} and b {list(np.shape(b))}. Describe both by the same "
            f"attributes, with a row per class. {FOR_A_BATCH}"
        )
    (first, first_ok), (second, second_ok) = describe("a", a, where_a), describe("b", b, where_b)
    if first.values.shape[1:] != second.values.shape[1:]:
        raise InputError(
            f"a has shape {list(first.values.shape)} and b {list(second.values.shape)}. "
            "Describe both by the same attributes, with a row per class."
        )
    return first, second, first_ok & second_ok


@jax.custom_jvp
def _absolute(x: jax.Array) -> jax.Array:
    """|x| with gradient 0 at 0, so that equal attributes are not pushed apart."""
    return jnp.abs(x)


_absolute.defjvps(lambda tangent, _, x: tangent * jnp.sign(x))


def attribute_shares(a: Described, b: Described) -> jax.Array:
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
def distance_table(a: Described, b: Described) -> jax.Array:
    """``[A, B]`` class distances, a few rows at a time."""
    require_size(
        "The table of class distances", len(a.values) * len(b.values), "Use fewer classes at a time."
    )

    @jax.checkpoint
    def rows(some: Described) -> jax.Array:
        return attribute_shares(some, b).sum(-1)

    most = tile_size(cpu=2**19, accelerator=2**26) // b.values.size
    if len(a.values) <= most:
        return rows(a)
    return lax.map(rows, jax.tree.map(partial(tiles, most=most), a)).reshape(-1, len(b.values))[
        : len(a.values)
    ]


def require_shared(distances: jax.Array) -> None:
    """Names the cause of a NaN that checked attributes have led to."""
    if not traced(distances):
        require(~np.isnan(np.asarray(distances)), NOTHING_SHARED)


def class_distances(a: ArrayLike, b: ArrayLike, *, where: Masks | None = None) -> jax.Array:
    """Distances between classes, 0 to 1: the mean over attributes of the total variation distance.

    Args:
        a: ``[A, L]`` probabilities of yes/no attributes, or ``[A, L, V]`` distributions over V values.
        b: ``[B, L]`` or ``[B, L, V]``.
        where: Masks ``([A, L], [B, L])`` of the known values. Two classes are compared on what both have.

    Returns:
        ``[A, B]``. For yes/no attributes, the mean of ``|p - q|``.

    >>> class_distances([[1, 0], [0.5, 0.5]], [[1, 1]]).tolist()
    [[0.5], [0.5]]
    """
    first, second, ok = describe_both(a, b, where)
    table = distance_table(first, second)
    if where is not None:
        require_shared(table)
    return nan_unless(ok, table)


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
    answers, index = as_array(labels), as_array(classes)
    if answers.dtype.kind not in "biu":
        answers = as_floats(labels)
    require_shape("labels", answers, rows=None, attributes=None)
    require_shape("classes", index, rows=len(answers))
    require_size("The table of marginals", num_classes * answers.shape[1] * num_values, "Use fewer values.")
    given = answers == answers
    ok: Flag = True
    if where is not None:
        columns = {"attributes": answers.shape[1]} if as_array(where).ndim > 1 else {}
        mask, ok = as_mask(where, "where", rows=len(answers), **columns)
        given = given & mask.reshape(len(mask), -1)
    xp = namespace(answers, index, given)
    answers, index = xp.where(given, answers, 0), xp.where(given.any(1), index, 0)
    ok &= require_indices("classes", index, num_classes) & require(
        (answers >= 0) & (answers <= np.int32(num_values - 1)) & (num_values == 2 or answers % 1 == 0),
        f"labels must run from 0 to {num_values - 1}. Raise num_values, or mask missing ones with `where`.",
    )
    return nan_unless(ok, _marginals(answers, index.astype(np.int32), given, num_classes, num_values))


@partial(jax.jit, static_argnums=(3, 4))
def _marginals(
    answers: jax.Array, index: jax.Array, given: jax.Array, classes: int, values: int
) -> Marginals:
    counts = tally(index, classes, given)
    if values == 2:
        totals = tally(index, classes, answers)
    else:
        cell = (index[:, None], jnp.arange(answers.shape[1])[None], answers.astype(jnp.int32))
        totals = jnp.zeros((*counts.shape, values), jnp.int32).at[cell].add(given.astype(jnp.int32))
    return Marginals(totals / _like(counts.clip(1), totals), counts > 0)


def check_tasks(name: str, tasks: ArrayLike, classes: Described) -> tuple[Array, Flag]:
    """``[tasks, way]`` class indices that are safe to index with."""
    index = as_array(tasks)
    require_shape(name, index, tasks=None, way=None)
    ok = require_indices(name, index, len(classes.values))
    return index.astype(np.int32).clip(0, len(classes.values) - 1), ok
