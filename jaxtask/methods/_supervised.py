"""The ordinary classifier, and what stands in for a network whose features have been computed."""

from typing import Any

import flax.linen as nn
import jax

from jaxtask.methods.base import Method, Network, Variables, from_network, head_init, unit


class Classifier(Network):
    """A backbone with a linear head."""

    classes: int

    @nn.compact
    def score(self, query: jax.Array, support: Any, train: bool) -> jax.Array:
        return nn.Dense(self.classes, kernel_init=head_init, name="head")(query)


def supervised(backbone: nn.Module, *, classes: int) -> Method:
    """A linear head on the backbone's features, trained by cross-entropy on labels 0..classes - 1."""
    return from_network(Classifier(backbone, classes))


class FrozenBackbone(nn.Module):
    """Stands in for the backbone. It may scale each row of features to length one."""

    to_unit: bool = False

    def __call__(self, features: jax.Array, train: bool) -> jax.Array:
        return features

    @nn.nowrap
    def pool(self, features: jax.Array) -> jax.Array:
        return unit(features) if self.to_unit else features


def _by_head(variables: Variables, query: jax.Array, support: Any) -> jax.Array:
    return variables["head"].logits(query)


FITTED_HEAD = supervised(FrozenBackbone(), classes=1)._replace(
    predict=_by_head, embed=lambda _, features, parts: features
)
"""The method of a result of ``jaxtask.fit_head``, whose variables are ``{"head": head}``."""
