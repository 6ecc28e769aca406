"""What stands in for a network whose features have been computed."""

from typing import Any

import flax.linen as nn
import jax

from jaxtask.methods._supervised import supervised
from jaxtask.methods.base import Variables, unit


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
