"""The layers that the backbones share, with PyTorch's conventions so that its weights carry over."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

_HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


def convolution(features: int, size: int, stride: int = 1, *, dtype: DTypeLike, name: str) -> nn.Module:
    """A square convolution without bias, padded equally on all sides ("SAME" is lopsided at stride 2)."""
    return nn.Conv(
        features,
        (size, size),
        stride,
        size // 2,
        use_bias=False,
        dtype=dtype,
        kernel_init=_HE_NORMAL,
        name=name,
    )


def batch_norm(train: bool, *, dtype: DTypeLike, axis_name: str | None, name: str) -> nn.Module:
    """BatchNorm over all but the channel axis."""
    return nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5, dtype=dtype, axis_name=axis_name, name=name)


def halve(x: jax.Array) -> jax.Array:
    """2 x 2 max-pooling. An odd last row or column is dropped."""
    count, height, width, channels = x.shape
    cells = x[:, : height // 2 * 2, : width // 2 * 2].reshape(count, height // 2, 2, width // 2, 2, channels)
    return cells.max((2, 4))


def widen(x: jax.Array) -> jax.Array:
    """``x`` in float32, or in its own type if that is wider."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
