"""Relation networks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtask.methods.base import Batch, Method, Network, from_network, head_init, merge_leading
from jaxtask.models.convolution import Convolution
from jaxtask.models.layers import BatchNorm, halve, widen

_SMALLEST_UNPADDED = 10  # the side of the smallest map that survives two unpadded blocks


class _RelationNet(Network):
    def embed(self, images: jax.Array, parts: Any, train: bool) -> jax.Array:
        return self.backbone(images, train)

    @nn.compact
    def score(self, query: jax.Array, support: jax.Array, train: bool) -> jax.Array:
        dtype = self.backbone.dtype
        border = slice(None) if min(query.shape[1:3]) < _SMALLEST_UNPADDED else slice(1, -1)

        def convolve(maps: jax.Array, name: str) -> jax.Array:
            return Convolution(query.shape[-1], 3, dtype=dtype, name=name)(maps)[:, border, border]

        def activate(maps: jax.Array, name: str) -> jax.Array:
            pool = halve if min(maps.shape[1:3]) > 1 else None
            return nn.relu(BatchNorm(train, dtype, name=name)(maps, pool))

        # A convolution of two stacked maps is the sum of one over each, so it runs per map and not per pair.
        pairs = convolve(query, "query")[:, None] + convolve(support.mean(1), "support")[None]
        x = activate(convolve(activate(merge_leading(pairs), "norm1"), "joint"), "norm2")
        x = nn.relu(nn.Dense(8, kernel_init=head_init, name="hidden")(widen(x).reshape(len(x), -1)))
        return nn.Dense(1, kernel_init=head_init, name="relation")(x).reshape(len(query), len(support))

    def objective(self, logits: jax.Array, labels: jax.Array, features: jax.Array, batch: Batch) -> jax.Array:
        return jnp.mean(jnp.square(nn.sigmoid(logits) - nn.one_hot(labels, logits.shape[-1])))


def relationnet(backbone: nn.Module, *, shot: int, transductive: bool = True) -> Method:
    """RelationNet: a small network scores each pair of a query's map and a class's mean map.

    The loss is the squared error of the scores' sigmoids. Give it a backbone with ``keep_resolution``.
    If ``transductive``, prediction normalises over all of an episode's pairs; if not, by running statistics.
    By our choice, a map under 10 cells wide gets padded convolutions, and a single cell is not pooled.
    Sung et al., "Learning to compare: relation network for few-shot learning", CVPR 2018.
    """
    return from_network(_RelationNet(backbone), shot=shot, transductive=transductive)
