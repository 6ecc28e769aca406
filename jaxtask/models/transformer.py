"""The transformers of ViT, DINOv2, CLIP and BERT. Layers bear the names of CLIP's published weights."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "gelu": lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)),  # nn.gelu's erfc is slower.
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
        """A LayerNorm with this transformer's epsilon."""
        return nn.LayerNorm(self.layer_norm_eps, use_fast_variance=False, name=name)


def _product(x: jax.Array, kernel: jax.Array, axes: Any, precision: Any, *, dtype: DTypeLike) -> jax.Array:
    """A matrix product with only its inputs rounded to ``dtype``: rounding the sums too is slow on a CPU."""
    return jax.lax.dot_general(x.astype(dtype), kernel.astype(dtype), axes, precision, x.dtype)


def _attention(query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array | None) -> jax.Array:
    """Attention on ``[N, length, heads, width]``. It divides by the softmax's sum last, which is cheapest."""
    query, key, value = (each.swapaxes(1, 2) for each in (query * query.shape[-1] ** -0.5, key, value))
    scores = jnp.einsum("nhqd,nhkd->nhqk", query, key)
    scores = scores if mask is None else jnp.where(mask, scores, -jnp.inf)
    odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (odds @ value / odds.sum(-1, keepdims=True)).swapaxes(1, 2)


class _Encoder(nn.Module):
    """A stack of layers. DINOv2 has ``layer_scale``, and BERT normalises after each residual sum."""

    tower: Tower
    layer_scale: bool = False
    dtype: DTypeLike = jnp.float32
    norm_after: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        tower, shape, width = self.tower, x.shape, self.tower.hidden_size
        dense = partial(nn.Dense, dot_general=partial(_product, dtype=self.dtype))

        def attend(x: jax.Array, layer: str) -> jax.Array:
            heads = (*shape[:2], tower.num_attention_heads, -1)
            query, key, value = (
                dense(width, name=f"{layer}.self_attn.{role}_proj")(x).reshape(heads) for role in "qkv"
            )
            y = _attention(query, key, value, mask)
            return dense(width, name=f"{layer}.self_attn.out_proj")(y.reshape(x.shape))

        def feed_forward(x: jax.Array, layer: str) -> jax.Array:
            y = dense(tower.intermediate_size, name=f"{layer}.mlp.fc1")(x)
            return dense(width, name=f"{layer}.mlp.fc2")(ACTIVATIONS[tower.hidden_act](y))

        x = x.reshape(-1, width)
        for layer in (f"layers.{index}" for index in range(tower.num_hidden_layers)):
            for number, block in enumerate((attend, feed_forward), 1):
                norm = tower.norm(f"{layer}.layer_norm{number}")
                y = block(x if self.norm_after else norm(x), layer)
                if self.layer_scale:
                    y *= self.param(f"{layer}.layer_scale{number}", nn.initializers.ones, (width,))[None]
                x = norm(x + y) if self.norm_after else x + y
        return x.reshape(shape)


class VisionTransformer(nn.Module):
    """A vision transformer (Dosovitskiy et al. 2021), as a backbone for images of any size.

    Attributes:
        family: "vit" pools to its class token, "dinov2" to that and the mean of its patches, and "clip" to
            its class token's projection. "deit" is a "vit" with a distillation token.
        tower: The transformer's sizes: widths, attention heads and layers.
        patch: The side of a patch, in pixels.
        grid: Patches along a side in training. For other sizes the positions are interpolated.
        projection: The width of CLIP's embedding.
        mean: The pixel mean that it was trained with. Its input is still the output of ``normalise``.
        deviation: The pixel standard deviation that it was trained with.
        dtype: The type in which its dense layers multiply. All else is float32.
        registers: The number of register tokens, which have no position (Darcet et al. 2024).
    """

    family: Literal["vit", "deit", "dinov2", "clip"]
    tower: Tower
    patch: int
    grid: int
    projection: int | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_DEVIATION
    dtype: DTypeLike = jnp.float32
    registers: int = 0

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        """The feature map ``[N, H / patch, W / patch, C]``. A cell holds the class token, then its own."""
        count, (rows, columns) = len(images), (side // self.patch for side in images.shape[1:3])
        if not rows or not columns:
            raise InputError(
                f"This model needs images of {self.patch} px or more, not {min(images.shape[1:3])} px."
            )
        leading, patches = self._embed(images, rows, columns)
        x = jnp.concatenate([jnp.broadcast_to(leading, (count, *leading.shape)), patches], axis=1)
        if self.family == "clip":
            x = self.tower.norm("vision_model.pre_layrnorm")(x)  # Spelled so in the published weights.
        x = _Encoder(self.tower, self.family == "dinov2", self.dtype, name="vision_model.encoder")(x)
        x = self.tower.norm("vision_model.post_layernorm")(x)
        token = x[:, :1]
        if self.projection:
            token = nn.Dense(self.projection, use_bias=False, name="visual_projection")(token)
        cells = jnp.concatenate([token.repeat(rows * columns, 1), x[:, len(leading) :]], -1)
        return cells.reshape(count, rows, columns, -1)

    @nn.nowrap
    def _embed(self, images: jax.Array, rows: int, columns: int) -> tuple[jax.Array, jax.Array]:
        """The learned tokens that precede the patches, and the patches, with their positions added."""
        width, prefix = self.tower.hidden_size, "vision_model.embeddings"
        scale, shift = np.array([IMAGENET_DEVIATION, np.subtract(IMAGENET_MEAN, self.mean)]) / self.deviation
        images = images * scale.astype("f")[None, None, None] + shift.astype("f")[None, None, None]

        def learned(name: str, *shape: int) -> jax.Array:
            return self.param(f"{prefix}.{name}", nn.initializers.normal(), (*shape, width))

        names = ["class_embedding", "distillation_token"] if self.family == "deit" else ["class_embedding"]
        leading = jnp.stack([learned(name) for name in names])
        positions = nn.Embed(len(names) + self.grid**2, width, name=f"{prefix}.position_embedding").embedding
        leading += positions[: len(names)]
        if self.registers:
            leading = jnp.concatenate([leading, learned("register_tokens", self.registers)])
        resize = _antialiased if self.registers else _bicubic
        down, across = resize(self.grid, rows), resize(self.grid, columns)
        grid = positions[len(names) :].reshape(self.grid, self.grid, width)
        grid = jnp.einsum("ri,cj,ijw->rcw", down, across, grid, precision="highest")
        size, bias = (self.patch, self.patch), self.family != "clip"
        patches = nn.Conv(width, size, size, "VALID", use_bias=bias, name=f"{prefix}.patch_embedding")(images)
        return leading, (patches + grid[None]).reshape(len(images), -1, width)

    @nn.nowrap
    def pool(self, features: jax.Array) -> jax.Array:
        """One vector per image, pooled from the feature map as ``family`` describes."""
        token, width = features[..., 0, 0, :], self.projection or self.tower.hidden_size
        patches = [features[..., width:].mean((-3, -2))] if self.family == "dinov2" else []
        return jnp.concatenate([token[..., :width], *patches], -1)


def _bicubic(stored: int, wanted: int) -> np.ndarray:
    """``[wanted, stored]`` weights of PyTorch's bicubic interpolation, whose kernel is sharper than JAX's."""
    centres = (np.arange(wanted) + 0.5) * stored / wanted - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap, a = abs(taps - centres[:, None]), -0.75
    weights = np.where(gap < 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2)
    return np.einsum("wt,wts->ws", weights, np.eye(stored)[taps.clip(0, stored - 1)]).astype(np.float32)


def _antialiased(stored: int, wanted: int) -> jax.Array:
    """``[wanted, stored]`` weights of PyTorch's antialiased bicubic interpolation, which equals JAX's."""
    return jax.image.resize(jnp.eye(stored, dtype=jnp.float32), (wanted, stored), "cubic")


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
        earlier = jnp.tri(x.shape[1], dtype=bool)[None, None]
        x = _Encoder(self.tower, name="text_model.encoder")(x + places[None, : x.shape[1]], earlier)
        x = self.tower.norm("text_model.final_layer_norm")(x[jnp.arange(len(x)), ends])
        return nn.Dense(self.features, use_bias=False, name="text_projection")(x)


class Bert(nn.Module):
    """BERT (Devlin et al. 2019), and RoBERTa: ``[N, length]`` tokens to their states ``[N, length, width]``.

    A row may hold several texts. Each token has its ``position`` in its text, and attends only to those that
    have the same number in ``texts``.
    """

    tower: Tower
    vocabulary: int
    context: int
    token_types: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: jax.Array, positions: jax.Array, texts: jax.Array) -> jax.Array:
        def table(name: str, size: int) -> nn.Embed:
            return nn.Embed(size, self.tower.hidden_size, name=f"embeddings.{name}_embeddings")

        x = table("word", self.vocabulary)(tokens) + table("token_type", self.token_types)(0 * tokens)
        x = self.tower.norm("embeddings.LayerNorm")(x + table("position", self.context)(positions))
        same = texts[:, None, :, None] == texts[:, None, None, :]
        return _Encoder(self.tower, dtype=self.dtype, norm_after=True, name="encoder")(x, same)
