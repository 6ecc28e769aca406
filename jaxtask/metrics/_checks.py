"""Input checks. A bad shape always raises; a bad value raises when concrete and gives NaN when traced."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Array = np.ndarray | jax.Array
Flag = bool | np.bool_ | Array
MAX_ENTRIES = 2**28


def traced(*values: Any) -> bool:
    """Whether any value is hidden behind a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def transforming(*values: Any) -> bool:
    """As ``traced``, but also inside a ``jit`` in which the values are constants."""
    return traced(*values, jax.device_put(0))


def namespace(*values: Any) -> ModuleType:
    """NumPy where the values can be seen, so that checking them compiles nothing; otherwise jax.numpy."""
    return jnp if traced(*values) else np


def as_array(value: Any) -> Array:
    """A traced value as it is, anything else on the host at full width."""
    if isinstance(value, jax.core.Tracer):
        return value  # type: ignore[return-value]
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)


def as_floats(value: Any) -> Array:
    """``value`` in JAX's default floating type, which is float32 unless 64 bits are enabled."""
    return as_array(value).astype(jax.dtypes.canonicalize_dtype(float))


def require_shape(name: str, array: Array, **axes: int | None) -> None:
    """Raises unless ``array`` has the named axes, none empty, of the sizes given (None for any size)."""
    if array.ndim != len(axes) or any(
        found == 0 or size not in (None, found)
        for found, size in zip(array.shape, axes.values(), strict=True)
    ):
        wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
        raise ValueError(f"{name} has shape {list(array.shape)}; give a non-empty array of shape [{wanted}].")


def require(ok: Flag, message: str | Callable[[], str]) -> Flag:
    """Raises ValueError unless all of ``ok`` holds. If traced, returns the verdict for ``nan_unless``."""
    if traced(ok):
        return jnp.all(ok)
    if not np.all(ok):
        raise ValueError(message if isinstance(message, str) else message())
    return True


def nan_unless(ok: Flag, result: Any) -> Any:
    """``result``, with NaN in its floating leaves and their gradients if a traced check failed."""
    if ok is True:
        return result
    factor = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * factor if jnp.issubdtype(x.dtype, jnp.floating) else x, result)


def as_mask(name: str, where: Any) -> Array:
    """``where`` as booleans. Row numbers or weights in its place would be misread, so they are refused."""
    mask = as_array(where)
    if mask.dtype != bool and not traced(mask):
        require(
            (mask == 0) | (mask == 1), f"{name} must be a mask of True and False, not indices or weights."
        )
    return mask.astype(bool)


def require_probabilities(name: str, values: Array) -> Flag:
    """Checks that every value lies in [0, 1], give or take rounding."""

    def message() -> str:
        if np.isnan(values).any():
            return f"{name} holds NaN. Fill unknown values in, or mask them with `where`."
        remedy = "If they are percent, divide by 100" if values.min() >= 0 else "Convert logits or scores"
        return (
            f"{name} must be probabilities from 0 to 1, but run from {values.min():g} to {values.max():g}. "
            f"{remedy}, and mask codes for unknown values, such as -1 among percent, with `where`."
        )

    return require((values >= -1e-6) & (values <= 1 + 1e-5), message)


def require_distributions(name: str, values: Array, where: Flag = True) -> Flag:
    """Checks that the last axis holds probabilities that sum to 1, in the places that ``where`` marks."""
    in_range = require_probabilities(name, values)
    sums_to_one = (abs(values.sum(-1) - 1) < 0.01) | namespace(where).logical_not(where)
    return in_range & require(sums_to_one, f"{name} must sum to 1 along its last axis. Normalise it.")


def require_size(what: str, entries: int, remedy: str) -> None:
    """Refuses an array of more than a gibibyte before it is allocated."""
    if entries > MAX_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}")
