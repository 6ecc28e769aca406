"""Baseline++: plain training with a cosine head, and a new head for each task."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxtask.methods.base import Method, Network, episode_labels, from_network, head_init, merge_leading, unit

_SCALE, _MANY_CLASSES = 2.0, 200
_PASSES, _BATCH = 100, 4
_RATE, _MOMENTUM, _DAMPENING, _DECAY = 0.01, 0.9, 0.9, 1e-3


def _new_head(key: jax.Array, width: int, classes: int) -> dict[str, jax.Array]:
    direction = head_init(key, (width, classes)).T
    return {"direction": direction, "norm": jnp.linalg.norm(direction, axis=-1)}


def _cosine_logits(head: dict[str, jax.Array], features: jax.Array, scale: float = _SCALE) -> jax.Array:
    return scale * unit(features) @ (head["norm"][:, None] * unit(head["direction"])).T


def _batches(key: jax.Array, count: int) -> jax.Array:
    """``[steps, batch]`` indices of shuffled passes; -1 fills the last batch of each pass."""
    passes = jax.vmap(lambda key: jax.random.permutation(key, count))(jax.random.split(key, _PASSES))
    return jnp.pad(passes, ((0, 0), (0, -count % _BATCH)), constant_values=-1).reshape(-1, _BATCH)


def _fit_head(head: Any, features: jax.Array, labels: jax.Array, batches: jax.Array) -> Any:
    """SGD as PyTorch runs it: momentum is dampened, except at the first step. optax has no dampening."""

    def loss(head: Any, rows: jax.Array) -> jax.Array:
        logits = _cosine_logits(head, features[rows])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]).mean(where=rows >= 0)

    def step(carry: Any, rows: jax.Array) -> tuple[Any, None]:
        head, velocity, factor = carry
        gradient = jax.tree.map(lambda g, weight: g + _DECAY * weight, jax.grad(loss)(head, rows), head)
        velocity = jax.tree.map(lambda v, g: _MOMENTUM * v + factor * g, velocity, gradient)
        head = jax.tree.map(lambda weight, v: weight - _RATE * v, head, velocity)
        return (head, velocity, 1 - _DAMPENING), None

    return jax.lax.scan(step, (head, jax.tree.map(jnp.zeros_like, head), 1.0), batches)[0][0]


class _Baseline(Network):
    classes: int
    scale: float

    @nn.compact
    def score(self, query: jax.Array, support: Any, train: bool) -> jax.Array:
        if support is None:
            head = self.param("head", _new_head, query.shape[-1], self.classes)
            return _cosine_logits(head, query, self.scale)
        way, shot, width = support.shape
        # One key for every task, so that a task's result does not depend on its place among others.
        head_key, order_key = jax.random.split(jax.random.key(0))
        head, batches = _new_head(head_key, width, way), _batches(order_key, way * shot)
        head = _fit_head(head, merge_leading(support), episode_labels(support), batches)
        return _cosine_logits(head, query)


def baseline_plus_plus(backbone: nn.Module, *, classes: int, wide_scale: float = _SCALE) -> Method:
    """Baseline++: a cosine classifier of the base classes, whose head is learned anew on each support set.

    Its cosines are scaled by 2, or by ``wide_scale`` above 200 base classes. By our choice, the head of
    every task starts from the same random weights.
    Chen et al., "A closer look at few-shot classification", ICLR 2019.
    """
    return from_network(_Baseline(backbone, classes, wide_scale if classes > _MANY_CLASSES else _SCALE))
