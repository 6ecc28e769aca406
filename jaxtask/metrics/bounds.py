"""The two papers' bounds."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxtask.metrics._checks import as_floats, nan_unless, require, require_shape
from jaxtask.metrics.entropy import conditional_entropy


def transfer_bound(
    *,
    source_log_likelihood: ArrayLike,
    source: Any,
    target: Any,
    num_source: int | None = None,
    num_target: int | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """A lower bound, l_Z - H(Y|Z), on the target's mean log-likelihood with the best head on frozen features.

    ``source_log_likelihood``, l_Z, is the source model's mean log-likelihood over the same rows.
    Theorem 1 of Tran et al. 2019.

    >>> round(float(transfer_bound(source_log_likelihood=-0.1, source=[0, 0], target=[0, 1])), 4)
    -0.7931
    """
    likelihood = as_floats(source_log_likelihood)
    require_shape("source_log_likelihood", likelihood)
    ok = require(
        likelihood <= 0, "source_log_likelihood must be 0 or less. If it is a loss, give its negative."
    )
    entropy = conditional_entropy(
        source=source,
        target=target,
        num_source=num_source,
        num_target=num_target,
        where=where,
        weights=weights,
    )
    return nan_unless(ok, -entropy + likelihood)


class BoundTerms(NamedTuple):
    """The computable terms of the bound on a novel task's error, each a mean over training tasks.

    The full bound adds two unknown terms, both 0 or more: the best heads' errors (lambda), and Delta'.
    """

    train_error: jax.Array
    vc_term: jax.Array
    distance: jax.Array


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
    errors, m, far = values = [as_floats(x) for x in named.values()]
    tasks = max(x.size for x in values)
    for name, x in zip(named, values, strict=True):
        if x.ndim:
            require_shape(name, x, train_tasks=tasks)
    d, chance = as_floats(vc_dimension), as_floats(delta)
    ok = (
        require(
            (errors >= 0) & (errors <= 1),
            "train_errors must be from 0 to 1. If they are percent, divide by 100.",
        )
        & require((far >= 0) & (far <= 1), "distances must be from 0 to 1, as task_distance gives them.")
        & require((m >= 1) & (d >= 1), "train_sizes and vc_dimension must be 1 or more.")
        & require((chance > 0) & (chance < 1), "delta must lie between 0 and 1, such as 0.05.")
    )
    growth = jnp.where(d <= 2 * m, d * jnp.log(2 * math.e * m / d), 2 * m * np.log(2))
    vc_term = jnp.sqrt(4 / m * (growth + jnp.log(4 / chance)))
    return nan_unless(ok, BoundTerms(jnp.mean(errors), vc_term.mean(), jnp.mean(far)))
