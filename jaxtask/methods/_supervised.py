"""Plain classification."""

from typing import Any

import flax.linen as nn
import jax

from jaxtask.methods.base import Method, Network, from_network, head_init


class Classifier(Network):
    """A backbone with a linear head."""

    classes: int

    @nn.compact
    def score(self, query: jax.Array, support: Any, train: bool) -> jax.Array:
        return nn.Dense(self.classes, kernel_init=head_init, name="head")(query)


def supervised(backbone: nn.Module, *, classes: int) -> Method:
    """A linear head on the backbone's features, trained by cross-entropy on labels 0..classes - 1."""
    return from_network(Classifier(backbone, classes))
