"""Matching networks with full context embeddings."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtask.methods.base import Method, Network, from_network, head_init, merge_leading, unit

_SCALE = 100.0


def _lstm(width: int, name: str) -> nn.OptimizedLSTMCell:
    return nn.OptimizedLSTMCell(width, kernel_init=head_init, recurrent_kernel_init=head_init, name=name)


class _MatchingNet(Network):
    @nn.compact
    def score(self, query: jax.Array, support: jax.Array, train: bool) -> jax.Array:
        way, shot, width = support.shape
        memory = merge_leading(support)
        forward: Any = nn.RNN(_lstm(width, "forward"))
        backward: Any = nn.RNN(_lstm(width, "backward"), reverse=True, keep_order=True)
        memory = memory + forward(memory) + backward(memory)

        def read(cell: nn.OptimizedLSTMCell, carry: Any, _: None) -> tuple[Any, None]:
            recalled = nn.softmax(carry[1] @ memory.T) @ memory
            (state, hidden), _output = cell(carry, jnp.concatenate([query, recalled], axis=-1))
            return (state, hidden + query), None

        reads = nn.scan(read, variable_broadcast="params", split_rngs={"params": False}, length=way * shot)
        (_, context), _ = reads(_lstm(width, "reader"), (jnp.zeros_like(query), query), None)
        attention = nn.log_softmax(_SCALE * nn.relu(unit(context) @ unit(memory).T))
        return nn.logsumexp(attention.reshape(-1, way, shot), axis=-1)


def matchingnet(backbone: nn.Module, *, shot: int) -> Method:
    """MatchingNet: a query attends to the supports by cosine, and a class gets its supports' attention.

    Supports are embedded in context by a bidirectional LSTM, and each query by an LSTM that reads them.
    Vinyals et al., "Matching networks for one shot learning", NeurIPS 2016.
    """
    return from_network(_MatchingNet(backbone), shot=shot)
