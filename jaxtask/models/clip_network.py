"""CLIP's two transformers (Radford et al. 2021). Layers bear the names that the published weights use."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "gelu": partial(nn.gelu, approximate=False),
}


class Tower(NamedTuple):
    """The sizes of one transformer, under their names in ``config.json``."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int = 12
    hidden_act: str = "quick_gelu"
    layer_norm_eps: float = 1e-5

    def norm(self, name: str) -> nn.Module:
        return nn.LayerNorm(self.layer_norm_eps, use_fast_variance=False, name=name)


class _Encoder(nn.Module):
    tower: Tower
    causal: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        tower, width = self.tower, self.tower.hidden_size
        heads = (*x.shape[:2], tower.num_attention_heads, -1)
        for layer in (f"layers.{index}" for index in range(tower.num_hidden_layers)):
            y = tower.norm(f"{layer}.layer_norm1")(x)
            query, key, value = (
                nn.Dense(width, name=f"{layer}.self_attn.{role}_proj")(y).reshape(heads) for role in "qkv"
            )
            y = jax.nn.dot_product_attention(query, key, value, is_causal=self.causal).reshape(x.shape)
            x += nn.Dense(width, name=f"{layer}.self_attn.out_proj")(y)
            y = nn.Dense(tower.intermediate_size, name=f"{layer}.mlp.fc1")(
                tower.norm(f"{layer}.layer_norm2")(x)
            )
            x += nn.Dense(width, name=f"{layer}.mlp.fc2")(ACTIVATIONS[tower.hidden_act](y))
        return x


class ImageEncoder(nn.Module):
    """Normalised images ``[N, H, W, 3]`` to embeddings ``[N, features]``."""

    tower: Tower
    patch: int
    features: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        width, embeddings = self.tower.hidden_size, "vision_model.embeddings"
        cut = nn.Conv(
            width,
            (self.patch,) * 2,
            self.patch,
            "VALID",
            use_bias=False,
            name=f"{embeddings}.patch_embedding",
        )
        first = self.param(f"{embeddings}.class_embedding", nn.initializers.normal(), (width,))
        patches = cut(images).reshape(len(images), -1, width)
        x = jnp.concatenate([jnp.broadcast_to(first, (len(images), 1, width)), patches], axis=1)
        x += nn.Embed(x.shape[1], width, name=f"{embeddings}.position_embedding").embedding[None]
        x = self.tower.norm("vision_model.pre_layrnorm")(x)  # Spelled so in the published weights.
        x = _Encoder(self.tower, causal=False, name="vision_model.encoder")(x)
        x = self.tower.norm("vision_model.post_layernorm")(x[:, 0])
        return nn.Dense(self.features, use_bias=False, name="visual_projection")(x)


class TextEncoder(nn.Module):
    """Tokens ``[N, length]`` to embeddings ``[N, features]``, read at each text's last token ``ends [N]``.

    Attention looks only backwards, so whatever pads a text after its end has no effect.
    """

    tower: Tower
    vocabulary: int
    context: int
    features: int

    @nn.compact
    def __call__(self, tokens: jax.Array, ends: jax.Array) -> jax.Array:
        width, embeddings = self.tower.hidden_size, "text_model.embeddings"
        x = nn.Embed(self.vocabulary, width, name=f"{embeddings}.token_embedding")(tokens)
        places = nn.Embed(self.context, width, name=f"{embeddings}.position_embedding").embedding
        x = _Encoder(self.tower, causal=True, name="text_model.encoder")(x + places[None, : x.shape[1]])
        x = self.tower.norm("text_model.final_layer_norm")(x[jnp.arange(len(x)), ends])
        return nn.Dense(self.features, use_bias=False, name="text_projection")(x)
