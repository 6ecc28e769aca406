"""What a method is, and the parts that methods share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxtask._core.errors import InputError

Variables = dict[str, Any]
"""Flax variables: ``params``, which the optimiser moves, and ``batch_stats``, which the loss returns anew."""


class Batch(NamedTuple):
    """A batch of examples. The leading axes are ``[batch]``, or ``[way, shot + query]`` for an episode.

    Attributes:
        images: ``[..., height, width, 3]``; normalised floats by the time a method sees them.
        labels: ``[...]`` indices into the head. An episode needs none: its first axis is the class.
        parts: ``[..., parts, 2]`` x and y in 0..1; NaN where a part is hidden.
        attributes: ``[..., attributes]`` probabilities; NaN where unknown.
    """

    images: Any
    labels: Any = None
    parts: Any = None
    attributes: Any = None


class Outcome(NamedTuple):
    """What a loss returns besides its value: the updated ``batch_stats``, and the batch's ``accuracy``."""

    batch_stats: Any
    accuracy: jax.Array


class Method(NamedTuple):
    """A learning method, as four pure functions and flags that describe them.

    Attributes:
        init: ``(key, batch) -> variables``.
        loss: ``(variables, batch) -> (mean loss, Outcome)``, for one batch or one episode. In training,
            ``variables["rngs"]["dropout"]`` is a new random key at each step.
        predict: ``(variables, query [queries, ...], support [way, shot, ...]) -> logits [queries, way]``,
            on what ``embed`` returns. A supervised method takes None for ``support``.
        embed: ``(variables, images, parts) -> features [images, ...]``, each from its own image alone.
        episodic: ``loss`` takes an episode, which is never split among devices.
        adapts_backbone: ``predict`` takes images, since features cannot be computed in advance.
        transductive: A query's logits depend on the other queries.
        uses_parts: ``embed`` needs part locations, at test time too.
        embeds_attributes: ``embed`` returns the logits of the attributes.
        shot: How many of each class's images ``loss`` takes as the support, if it says so.
    """

    init: Callable[[jax.Array, Batch], Variables]
    loss: Callable[[Variables, Batch], tuple[jax.Array, Outcome]]
    predict: Callable[[Variables, jax.Array, Any], jax.Array]
    embed: Callable[[Variables, jax.Array, Any], jax.Array]
    episodic: bool = False
    adapts_backbone: bool = False
    transductive: bool = False
    uses_parts: bool = False
    embeds_attributes: bool = False
    shot: int | None = None


class Network(nn.Module):
    """A backbone and a head. Subclasses override ``score``, and ``embed`` or ``objective`` if needed."""

    backbone: Any

    def embed(self, images: jax.Array, parts: Any, train: bool) -> jax.Array:
        """The features of each image."""
        return self.backbone.pool(self.backbone(images, train))

    def score(self, query: jax.Array, support: Any, train: bool) -> jax.Array:
        """The logits of each query."""
        raise NotImplementedError

    def objective(self, logits: jax.Array, labels: jax.Array, features: jax.Array, batch: Batch) -> jax.Array:
        """The loss to minimise. An episode's ``features`` are ``[way, shot + query, ...]``."""
        return cross_entropy(logits, labels)

    def __call__(self, batch: Batch, shot: int | None) -> tuple[jax.Array, jax.Array]:
        """The training loss and accuracy of a batch or, given ``shot``, of an episode."""
        if shot is None:
            features = self.embed(batch.images, batch.parts, True)
            logits, labels = self.score(features, None, True), batch.labels
        else:
            images, parts = jax.tree.map(merge_leading, (batch.images, batch.parts))
            features = self.embed(images, parts, True)
            features = features.reshape(*batch.images.shape[:2], *features.shape[1:])
            logits = self.score(merge_leading(features[:, shot:]), features[:, :shot], True)
            labels = episode_labels(features[:, shot:])
            if logits.shape != (wanted := (len(labels), len(features))):
                raise InputError(
                    f"score must give logits [queries, way], here {[*wanted]}, not {[*logits.shape]}."
                )
        return self.objective(logits, labels, features, batch), accuracy(logits, labels)


def from_network(network: Network, *, shot: int | None = None, transductive: bool = False) -> Method:
    """The method that trains a network on plain batches or, given ``shot``, on episodes."""

    def init(key: jax.Array, batch: Batch) -> Variables:
        return {"batch_stats": {}, **network.init(key, batch, shot)}

    def loss(variables: Variables, batch: Batch) -> tuple[jax.Array, Outcome]:
        rngs = variables.get("rngs")
        (value, correct), changed = network.apply(variables, batch, shot, rngs=rngs, mutable=["batch_stats"])
        return value, Outcome(changed["batch_stats"], correct)

    def predict(variables: Variables, query: jax.Array, support: Any) -> jax.Array:
        return network.apply(variables, query, support, transductive, method="score", mutable="batch_stats")[
            0
        ]

    def embed(variables: Variables, images: jax.Array, parts: Any) -> Any:
        return network.apply(variables, images, parts, False, method="embed")

    return Method(init, loss, predict, embed, episodic=shot is not None, transductive=transductive, shot=shot)


def loss_and_gradient(method: Method, variables: Variables, batch: Batch, key: jax.Array) -> Any:
    """``(loss, outcome), gradient`` with respect to the ``params``. ``key`` is for dropout."""

    def loss(params: Any) -> tuple[jax.Array, Outcome]:
        return method.loss(with_key({**variables, "params": params}, key), batch)

    return jax.value_and_grad(loss, has_aux=True)(variables["params"])


def with_key(variables: Variables, key: jax.Array) -> Variables:
    """The variables with a key for dropout. It is a plain array, as a loss may cast all its variables."""
    return {**variables, "rngs": {"dropout": jax.random.key_data(key)}}


def merge_leading(x: jax.Array) -> jax.Array:
    """``[way, n, ...]`` to ``[way * n, ...]``."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def episode_labels(x: jax.Array) -> jax.Array:
    """The class of each row of ``merge_leading(x)``."""
    return jnp.arange(x.shape[0] * x.shape[1]) // x.shape[1]


def unit(x: jax.Array) -> jax.Array:
    """Rows of length one; zero, with a finite gradient, for a row of zeros."""
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-10)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean negative log-likelihood; NaN if a label has no logit, where JAX would wrap it round."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return jnp.where(labels < 0, jnp.nan, losses).mean()


def accuracy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The share of rows whose largest logit is their label's."""
    return jnp.mean(logits.argmax(-1) == labels)


# Uniform in +-1 / sqrt(inputs), as in PyTorch, for which the published learning rates were chosen.
head_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
