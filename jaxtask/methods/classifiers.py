"""Few-shot classifiers that need no training, as pure functions for ``jit`` and ``vmap``.

Each takes an episode's ``support [way, shot, width]`` and ``query [queries, width]``, whose rows have length
one, and gives logits ``[queries, way]``. A prototype starts as the mean of its class's support. Every option
is a plain number, and the defaults were chosen on validation classes.

>>> support, query = jnp.eye(2)[:, None], jnp.array([[0.6, 0.8], [1.0, 0.0]])
>>> tim(support, query).argmax(-1).tolist()
[1, 0]
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxtask.methods.base import episode_labels, merge_leading, unit

__all__ = ["alpha_tim", "bdcspn", "laplacianshot", "logistic", "ptmap", "ridge", "simpleshot", "tim"]

# Inside, scores are [way, rows]: a CPU then sums over the few classes for many rows at once.
_softmax = partial(jax.nn.softmax, axis=0)
_log_softmax = partial(jax.nn.log_softmax, axis=0)


def simpleshot(support: Array, query: Array) -> Array:
    """SimpleShot: a logit is minus the squared distance to a prototype.

    Wang et al., "SimpleShot: revisiting nearest-neighbor classification for few-shot learning", 2019.
    """
    return _nearness(support.mean(1), query).T


def logistic(support: Array, query: Array, *, penalty: float = 0.1, iterations: int = 100) -> Array:
    """Logistic regression without a bias: the support's summed cross-entropy + ``penalty |w|² / 2``.

    Tian et al., "Rethinking few-shot image classification: a good embedding is all you need?", ECCV 2020.
    """
    rows, targets = merge_leading(support), _memberships(support)
    gram = rows @ rows.T

    def gradient(weights: Array) -> Array:  # w is a weighted sum of the support, and so is its gradient.
        return _softmax(weights @ gram) - targets + penalty * weights

    curvature = penalty + jnp.abs(gram).sum(1).max() / 2
    optimiser = optax.sgd(1 / curvature, momentum=0.9, nesterov=True)
    return query @ (_descend(gradient, jnp.zeros_like(targets), optimiser, iterations) @ rows).T


def ridge(support: Array, query: Array, *, penalty: float = 1.0, temperature: float = 10.0) -> Array:
    """Ridge regression of the support's one-hot labels Y: w = X' (X X' + ``penalty`` I)^-1 Y (R2D2).

    ``temperature`` multiplies the logits, which matters only for training a backbone.
    Bertinetto et al., "Meta-learning with differentiable closed-form solvers", ICLR 2019.
    """
    rows = merge_leading(support)
    weights = jnp.linalg.solve(rows @ rows.T + penalty * jnp.eye(len(rows)), _memberships(support).T)
    return temperature * query @ (rows.T @ weights)


def bdcspn(support: Array, query: Array, *, temperature: float = 1.0) -> Array:
    """BD-CSPN: the cosine to prototypes that take in the queries nearest to them.

    The queries are first shifted to the support's mean, and a row weighs exp(``temperature`` x its cosine).
    Liu, Song and Qin, "Prototype rectification for few-shot learning", ECCV 2020.
    """
    return query @ unit(_rectified(support, query, temperature)).T


def laplacianshot(
    support: Array, query: Array, *, neighbours: int = 4, weight: float = 0.3, iterations: int = 20
) -> Array:
    """LaplacianShot: repeats Y = softmax(``weight`` A Y - squared distances to BD-CSPN's prototypes).

    A joins each query to its nearest ``neighbours``. The authors' ``knn`` also counts the query itself.
    Ziko et al., "Laplacian regularized few-shot learning", ICML 2020.
    """
    nearness = _nearness(_rectified(support, query, 1.0), query)
    remaining = cosines = jnp.where(jnp.eye(len(query), dtype=bool), -jnp.inf, query @ query.T)
    for _ in range(neighbours):  # Ties are joined together, so that the order of the queries cannot matter.
        remaining = jnp.where(remaining == remaining.max(0), -jnp.inf, remaining)
    joined = weight * (remaining < cosines)
    return jax.lax.fori_loop(
        0, iterations, lambda _, logits: nearness + _softmax(logits) @ joined, nearness
    ).T


def tim(
    support: Array,
    query: Array,
    *,
    weight: float = 1.0,
    temperature: float = 15.0,
    rate: float = 1e-3,
    iterations: int = 100,
    cosine: bool = False,
) -> Array:
    """TIM: Adam on the prototypes, for the support's cross-entropy + ``weight`` H(Y|query) - H(Y).

    A logit is minus ``temperature`` times half the squared distance, or with ``cosine`` it is as in EasyFSL.
    The paper's ``weight`` of 0.1 does better on balanced queries, and far worse on others.
    Boudiaf et al., "Transductive information maximization for few-shot learning", NeurIPS 2020.
    """

    def shannon(shares: Array) -> Array:
        return -jnp.sum(shares * jnp.log(shares + 1e-12), axis=0)

    def score(prototypes: Array, rows: Array) -> Array:
        return temperature * (unit(prototypes) @ rows.T if cosine else _nearness(prototypes, rows) / 2)

    return _most_informative(support, query, score, shannon, weight, optax.adam(rate), iterations)


def alpha_tim(
    support: Array,
    query: Array,
    *,
    alpha: float | None = None,
    temperature: float = 15.0,
    rate: float = 1e-3,
    iterations: int = 100,
) -> Array:
    """Alpha-TIM: TIM with the entropy (1 - sum p^alpha) / (alpha - 1), which asks less for equal classes.

    ``alpha`` is above 1. By default it is the authors' 2 for one shot, 7 from five shots on, and 5 between.
    Veilleux et al., "Realistic evaluation of transductive few-shot learning", NeurIPS 2021.
    """
    shot = support.shape[1]
    power = alpha or (2 if shot == 1 else 5 if shot < 5 else 7)

    def tsallis(shares: Array) -> Array:
        return (1 - jnp.sum(shares**power, axis=0)) / (power - 1)

    def score(prototypes: Array, rows: Array) -> Array:
        return temperature * _nearness(prototypes, rows) / 2

    return _most_informative(support, query, score, tsallis, 1.0, optax.adam(rate), iterations)


def ptmap(
    support: Array,
    query: Array,
    *,
    power: float = 0.5,
    temperature: float = 5.0,
    rate: float = 0.2,
    iterations: int = 20,
    balancings: int = 30,
) -> Array:
    """PT-MAP: shares the queries equally among the classes, and moves each prototype toward its share's mean.

    Features are first raised to ``power``, keeping their signs, and the support and the queries are each
    centred. The sharing is optimal transport, by so many ``balancings`` of Sinkhorn's algorithm. The paper's
    ``temperature`` of 10 does better on balanced queries, and worse on others.
    Hu, Gripon and Pateux, "Leveraging the feature distribution in transfer-based few-shot learning", 2021.
    """

    def transformed(rows: Array) -> Array:
        rows = unit(jnp.sign(rows) * jnp.abs(rows) ** power)
        return unit(rows - rows.mean(0))

    def shared(prototypes: Array) -> Array:
        odds = _softmax(temperature * _nearness(prototypes, query))

        def balance(_: Any, plan: Array) -> Array:
            plan = plan / plan.sum(0)
            return plan * (len(query) / len(plan) / (plan.sum(1, keepdims=True) + 1e-30))

        return jax.lax.fori_loop(0, balancings, balance, odds)

    def move(_: Any, prototypes: Array) -> Array:
        plan = shared(prototypes)
        means = (support.sum(1) + plan @ query) / (support.shape[1] + plan.sum(1, keepdims=True))
        return prototypes + rate * (means - prototypes)

    support, query = transformed(merge_leading(support)).reshape(support.shape), transformed(query)
    return jnp.log(shared(jax.lax.fori_loop(0, iterations, move, support.mean(1))) + 1e-30).T


def _nearness(prototypes: Array, rows: Array) -> Array:
    """``[way, rows]``: minus the squared distances, for rows of length one."""
    return 2 * prototypes @ rows.T - jnp.square(prototypes).sum(1, keepdims=True) - 1


def _memberships(support: Array) -> Array:
    """``[way, way * shot]``: 1 where a row of the support is of that class."""
    return jax.nn.one_hot(episode_labels(support), len(support), axis=0)


def _rectified(support: Array, query: Array, temperature: float) -> Array:
    """BD-CSPN's prototypes. The shifted queries are never formed, which saves most of the time."""
    directions = unit(support.mean(1))
    shift = support.mean((0, 1)) - jnp.full(len(query), 1 / len(query)) @ query
    products = jnp.vstack([directions, shift]) @ query.T
    lengths = jnp.sqrt(jnp.maximum(1 + 2 * products[-1] + shift @ shift, 1e-10))
    cosines = (products[:-1] + (directions @ shift)[:, None]) / lengths
    of_query = jnp.exp(temperature * cosines) * (cosines == cosines.max(0))
    of_support = jnp.exp(temperature * jnp.sum(support * directions[:, None], axis=-1, keepdims=True))
    taken = of_query.sum(1, keepdims=True)
    return ((of_support * support).sum(1) + of_query @ query + taken * shift) / (of_support.sum(1) + taken)


def _most_informative(
    support: Array,
    query: Array,
    score: Callable[[Array, Array], Array],
    entropy: Callable[[Array], Array],
    weight: float,
    optimiser: optax.GradientTransformation,
    iterations: int,
) -> Array:
    """The logits by prototypes that fit the support, are sure of each query, and use every class."""
    rows, targets = jnp.vstack([merge_leading(support), query]), _memberships(support)

    def loss(prototypes: Array) -> Array:
        of_support, of_query = jnp.split(_log_softmax(score(prototypes, rows)), [targets.shape[1]], axis=1)
        shares = jnp.exp(of_query)
        cross_entropy = -(targets * of_support).sum(0).mean()
        return cross_entropy + weight * entropy(shares).mean() - entropy(shares.mean(1))

    return score(_descend(jax.grad(loss), support.mean(1), optimiser, iterations), query).T


def _descend(
    gradient: Callable[[Array], Array], start: Array, optimiser: optax.GradientTransformation, iterations: int
) -> Array:
    def step(_: Any, carry: Any) -> Any:
        updates, state = optimiser.update(gradient(carry[0]), carry[1])
        return carry[0] + updates, state

    return jax.lax.fori_loop(0, iterations, step, (start, optimiser.init(start)))[0]
