"""Prototypical networks."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtask.methods.base import Method, Network, from_network


class _ProtoNet(Network):
    scaled: bool

    def score(self, query: jax.Array, support: jax.Array, train: bool) -> jax.Array:
        distances = jnp.sum(jnp.square(query[:, None] - support.mean(1)[None]), axis=-1)
        return -distances / (query.shape[-1] ** 0.5 if self.scaled else 1)


def protonet(backbone: nn.Module, *, shot: int, scaled: bool = True) -> Method:
    """ProtoNet: a logit is minus the squared distance to the mean of a class's support features.

    If ``scaled``, logits are divided by the root of the number of features. That is our choice: it changes no
    prediction for fixed weights, but the softmax does not start saturated, so training is quicker.
    Snell, Swersky and Zemel, "Prototypical networks for few-shot learning", NeurIPS 2017.
    """
    return from_network(_ProtoNet(backbone, scaled), shot=shot)
