"""Input checks. A bad shape always raises; a bad value raises when concrete and gives NaN when traced."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError

Array = np.ndarray | jax.Array
Flag = bool | np.bool_ | Array
MAX_ENTRIES = 2**28


def traced(*values: Any) -> bool:
    """Whether any value is hidden behind a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def transforming(*values: Any) -> bool:
    """Whether any value is traced, or the call is inside a ``jit`` in which the values are constants."""
    return traced(*values) or traced(jax.device_put(0))


def namespace(*values: Any) -> ModuleType:
    """NumPy where the values can be seen, so that checking them compiles nothing; otherwise jax.numpy."""
    return jnp if traced(*values) else np


def as_array(value: Any) -> Array:
    """A traced value in one piece, anything else on the host at full width. Masked entries become NaN."""
    if isinstance(value, jax.core.Tracer):
        sharding = jax.typeof(value).sharding  # Sorts and scatters refuse an explicitly sharded operand.
        return jax.reshard(value, sharding.update(spec=jax.P())) if any(sharding.spec) else value
    if np.ma.is_masked(value):
        return value.astype(float).filled(np.nan)
    if getattr(value, "null_count", 0) and hasattr(value, "to_pylist"):  # Arrow
        return np.array(value.to_pylist(), object)
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)


def as_floats(value: Any) -> Array:
    """``value`` in JAX's default floating type, which is float32 unless 64 bits are enabled."""
    array = as_array(value)
    if array.dtype == object and hasattr(value, "isna"):  # pandas.NA is no number.
        array = np.where(np.asarray(value.isna()), np.nan, array)
    return array.astype(jax.dtypes.canonicalize_dtype(float))


def as_result(value: Array) -> jax.Array:
    """``value`` as a JAX array. ``jnp.asarray`` would compile a program for each shape."""
    if isinstance(value, jax.Array):
        return value
    return jax.device_put(value) if value.ndim else _put_scalar(value)


_put_scalar = jax.jit(lambda x: x)  # Five times as fast as device_put.


def require_shape(name: str, array: Array, **axes: int | None) -> None:
    """Raises unless ``array`` has the named axes, none empty, of the sizes given (None for any size)."""
    if array.ndim != len(axes) or any(
        found == 0 or size not in (None, found)
        for found, size in zip(array.shape, axes.values(), strict=True)
    ):
        wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
        raise InputError(f"{name} has shape {list(array.shape)}; give a non-empty array of shape [{wanted}].")


def require(ok: Flag, message: str | Callable[[], str]) -> Flag:
    """Raises ValueError unless all of ``ok`` holds. If traced, returns the verdict for ``nan_unless``."""
    if traced(ok):
        return jnp.all(ok)
    if not np.all(ok):
        raise InputError(message if isinstance(message, str) else message())
    return True


def nan_unless(ok: Flag, result: Any) -> Any:
    """``result``, with NaN in its floating leaves and their gradients if a traced check failed."""
    if ok is True:
        return result
    factor = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * factor if jnp.issubdtype(x.dtype, jnp.floating) else x, result)


def as_mask(where: Any, name: str = "where", **axes: int | None) -> tuple[Array, Flag]:
    """``where`` as booleans. Row numbers or weights in its place would be misread, so they are refused."""
    mask = as_array(where)
    require_shape(name, mask, **axes)
    if mask.dtype == bool:
        return mask, True
    message = f"{name} must be a mask of True and False, not indices or weights."
    return mask.astype(bool), require((mask == 0) | (mask == 1), message)


def as_task_mask(where: Any, rows: int, tasks: int) -> tuple[Array | None, Flag]:
    """``where``, of shape ``[rows]`` or ``[rows, tasks]``, as a boolean mask with two axes."""
    if where is None:
        return None, True
    mask, ok = as_mask(where, "where", rows=rows, **({"tasks": tasks} if np.ndim(where) > 1 else {}))
    return mask.reshape(rows, -1), ok


def require_indices(name: str, index: Array, classes: int) -> Flag:
    """Checks class indices, which JAX would wrap or clamp."""
    if not jnp.issubdtype(index.dtype, jnp.integer):
        raise InputError(f"{name} must hold integer class indices, not {index.dtype} values.")
    return require(
        (index >= np.int32(0)) & (index < np.int32(classes)),  # A plain int would wrap to a narrow type.
        lambda: (
            f"{name} runs from {index.min()} to {index.max()}, but with {classes} classes "
            f"the indices are 0 to {classes - 1}."
        ),
    )


FOR_A_BATCH = "For a batch of tasks, use jax.vmap, or task_distance_matrix with class indices."


def require_probabilities(name: str, values: Array) -> Flag:
    """Checks that every value lies in [0, 1], give or take rounding."""

    def message() -> str:
        seen = np.asarray(jax.lax.stop_gradient(values))  # Under `grad` alone, the values can be seen.
        if np.isnan(seen).any():
            return f"{name} holds NaN. Fill unknown values in, or mask them with `where`."
        remedy = "If they are percent, divide by 100" if seen.min() >= 0 else "Convert logits or scores"
        return (
            f"{name} must be probabilities from 0 to 1, but run from {seen.min():g} to {seen.max():g}. "
            f"{remedy}, and mask codes for unknown values, such as -1 among percent, with `where`."
        )

    return require((values >= -1e-6) & (values <= 1 + 1e-5), message)


def require_distributions(name: str, values: Array, where: Flag = True) -> Flag:
    """Checks that the last axis holds probabilities that sum to 1, in the places that ``where`` marks."""
    in_range = require_probabilities(name, values)
    sums_to_one = (abs(values.sum(-1) - 1) < 0.01) | namespace(where).logical_not(where)
    message = f"{name} is read as distributions, so its last axis must sum to 1. Normalise it."
    return in_range & require(sums_to_one, f"{message} {FOR_A_BATCH}" if values.ndim == 3 else message)


def require_size(what: str, entries: int, remedy: str) -> None:
    """Refuses an array of more than a gibibyte before it is allocated."""
    if entries > MAX_ENTRIES:
        raise InputError(f"{what} would have {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}")
