"""Attribute prototypical networks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxtask._core import defaults
from jaxtask.methods.base import Batch, Method, Network, cross_entropy, from_network, head_init, unit

_TEMPERATURE = 0.2


def _cell_weights(position: jax.Array, cells: int) -> jax.Array:
    """``[images, parts, cells]`` weights of linear interpolation at positions in 0..1; uniform at NaN."""
    cell = jnp.clip(position * cells - 0.5, 0, cells - 1)[..., None]
    return jnp.where(jnp.isnan(cell), 1 / cells, nn.relu(1 - jnp.abs(cell - jnp.arange(cells)[None, None])))


def _at_parts(maps: jax.Array, parts: jax.Array) -> jax.Array:
    """The features at each part, then the global mean, which also stands in for a hidden part."""
    parts = jnp.pad(parts, ((0, 0), (0, 1), (0, 0)), constant_values=jnp.nan)
    rows, columns = _cell_weights(parts[..., 1], maps.shape[1]), _cell_weights(parts[..., 0], maps.shape[2])
    return jnp.einsum("nph,npw,nhwc->npc", rows, columns, maps).reshape(len(maps), -1)


def log_odds(logits: Any, attributes: int) -> Any:
    """Each attribute's log-odds, from one logit each, or from all "no" logits followed by all "yes"."""
    return logits if logits.shape[-1] == attributes else logits[..., attributes:] - logits[..., :attributes]


class _APNet(Network):
    attributes: int
    beta: float
    parts: bool
    two_logits: bool

    @nn.compact
    def embed(self, images: jax.Array, parts: Any, train: bool) -> jax.Array:
        maps = self.backbone(images, train)
        features = _at_parts(maps, parts) if self.parts else self.backbone.pool(maps)
        return nn.Dense(self.attributes * (1 + self.two_logits), kernel_init=head_init, name="head")(features)

    def score(self, query: jax.Array, support: jax.Array, train: bool) -> jax.Array:
        return unit(query) @ unit(support.mean(1)).T / _TEMPERATURE

    def objective(self, logits: jax.Array, labels: jax.Array, features: jax.Array, batch: Batch) -> jax.Array:
        known = ~jnp.isnan(batch.attributes)
        errors = optax.sigmoid_binary_cross_entropy(
            log_odds(features, self.attributes), jnp.where(known, batch.attributes, 0)
        )
        class_loss = cross_entropy(logits, labels)
        return class_loss + self.beta * errors.sum(where=known) / jnp.maximum(known.sum(), 1)


def apnet(
    backbone: nn.Module,
    *,
    shot: int,
    attributes: int,
    beta: float = defaults.BETA,
    parts: bool = False,
    two_logits: bool = False,
) -> Method:
    """APNet: predicts attributes, and classifies by the cosine of their logits to each class's mean.

    The loss is the classes' cross-entropy plus ``beta`` times the known attributes'. With ``parts``, the
    feature map is interpolated at each part's location, where the authors round to a cell. With
    ``two_logits``, an attribute has a logit for no and one for yes, as in their code.
    Hu et al., NeurIPS 2023.
    """
    method = from_network(_APNet(backbone, attributes, beta, parts, two_logits), shot=shot)
    return method._replace(uses_parts=parts, embeds_attributes=True)
