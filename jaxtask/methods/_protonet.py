"""Prototypical networks."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtask.methods.base import Method, Network, from_network


class _ProtoNet(Network):
    def score(self, query: jax.Array, support: jax.Array, train: bool) -> jax.Array:
        return -jnp.sum(jnp.square(query[:, None] - support.mean(1)[None]), axis=-1)


def protonet(backbone: nn.Module, *, shot: int) -> Method:
    """ProtoNet: a logit is minus the squared distance to the mean of a class's support features.

    Snell, Swersky and Zemel, "Prototypical networks for few-shot learning", NeurIPS 2017.
    """
    return from_network(_ProtoNet(backbone), shot=shot)
