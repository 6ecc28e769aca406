"""Input checks. A bad shape always raises; a bad value raises when concrete and gives NaN when traced."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce, wraps
from itertools import combinations
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.metrics._backend import Array, namespace, traced

Flag = bool | np.bool_ | Array
P = ParamSpec("P")
R = TypeVar("R")
MAX_ENTRIES = 2**28
FOR_A_BATCH = "For a batch of tasks, use jax.vmap, or task_distance_matrix with class indices."
_VERDICTS = ContextVar[list[jax.Array]]("verdicts")


def require(ok: Flag, message: str | Callable[[], str]) -> None:
    """Raises InputError unless all of ``ok`` holds. If it is traced, the verdict is left for `checked`."""
    if traced(ok):
        _VERDICTS.get([]).append(jnp.all(ok))
    elif not np.all(ok):
        raise InputError(message if isinstance(message, str) else message())


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Makes the result NaN if a traced `require` fails. Check in the function itself, not in its kernels."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with deferred_checks():
            result = function(*args, **kwargs)
            return nan_unless(passed(), result)

    return call


@contextmanager
def deferred_checks() -> Iterator[None]:
    """Gathers the verdicts of the traced checks inside it for `passed`, apart from any others."""
    token = _VERDICTS.set([])
    try:
        yield
    finally:
        _VERDICTS.reset(token)


def passed() -> Flag:
    """Whether the traced checks have all passed so far."""
    return reduce(operator.and_, _VERDICTS.get(), True)


def nan_unless(ok: Flag, result: Any) -> Any:
    """``result``, with NaN in its floating leaves and their gradients where ``ok`` is false."""
    if ok is True:
        return result
    factor = jnp.where(ok, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * factor if jnp.issubdtype(x.dtype, jnp.floating) else x, result)


def require_shape(name: str, array: Array, optional: str | None = None, **axes: int | None) -> None:
    """Raises unless ``array`` has the named axes, none empty, of the sizes given (None for any size).

    The axis that ``optional`` names may be absent.
    """
    if optional and array.ndim < len(axes):
        del axes[optional]
    if array.ndim != len(axes) or any(
        found == 0 or size not in (None, found)
        for found, size in zip(array.shape, axes.values(), strict=True)
    ):
        wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
        raise InputError(f"{name} has shape {list(array.shape)}; give a non-empty array of shape [{wanted}].")


def require_aligned(axis: str, /, **named: Any) -> None:
    """Refuses pandas objects with the same "index" or "columns" in different orders. Others are skipped."""
    labels = {name: getattr(x, axis) for name, x in named.items() if hasattr(x, "iloc") and hasattr(x, axis)}
    for (first, a), (second, b) in combinations(labels.items(), 2):
        require(
            len(a) != len(b) or a.equals(b) or not b.isin(a).all(),
            f"{first} and {second} have the same {axis} in different orders, but are paired by position. "
            f"Align them with .reindex({axis}=...), or pass .to_numpy() if their positions are right.",
        )


def require_size(what: str, entries: int, remedy: str) -> None:
    """Refuses an array of more than a gibibyte before it is allocated."""
    if entries > MAX_ENTRIES:
        raise InputError(f"{what} would have {entries:,} entries; the limit is {MAX_ENTRIES:,}. {remedy}")


def require_no_nan(result: Array, cause: str) -> None:
    """Names the cause of a NaN that checked input has led to."""
    if not traced(result):
        require(~np.isnan(np.asarray(result)), cause)


def require_probabilities(name: str, values: Array) -> None:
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

    require((values >= -1e-6) & (values <= 1 + 1e-5), message)


def require_distributions(name: str, values: Array, where: Array | None = None) -> None:
    """Checks that the last axis holds probabilities that sum to 1, in the places that ``where`` marks."""
    require_probabilities(name, values)
    message = f"{name} is read as distributions, so its last axis must sum to 1. Normalise it."
    error = masked(abs(values.sum(-1) - 1), where)
    require(error < 0.01, f"{message} {FOR_A_BATCH}" if values.ndim == 3 else message)


def require_indices(name: str, index: Array, classes: int) -> None:
    """Checks class indices, which JAX would wrap or clamp."""
    require(
        (index >= np.int32(0)) & (index < np.int32(classes)),  # A plain int would wrap to a narrow type.
        lambda: (
            f"{name} runs from {index.min()} to {index.max()}, but with {classes} classes "
            f"the indices are 0 to {classes - 1}."
        ),
    )


def masked(values: Array, where: Any, fill: int = 0) -> Any:
    """``values``, with ``fill`` wherever the mask of their leading axes is false."""
    if where is None or (not traced(where) and where.all()):
        return values
    return namespace(values, where).where(where[(..., *[None] * (values.ndim - where.ndim))], values, fill)


def to_array(value: Any) -> Array:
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


def as_floats(name: str, value: Any, copy: bool = True, **axes: Any) -> Array:
    """An array with the named axes, in JAX's default floating type: float32, unless 64 bits are enabled."""
    array = to_array(value)
    require_shape(name, array, **axes)
    if array.dtype == object and hasattr(value, "isna"):  # pandas.NA is no number.
        array = np.where(np.asarray(value.isna()), np.nan, array)
    return array.astype(jax.dtypes.canonicalize_dtype(float), copy=copy and not traced(array))


def as_integers(name: str, value: Any, **axes: Any) -> Array:
    """An array of integers with the named axes."""
    array = to_array(value)
    require_shape(name, array, **axes)
    require(jnp.issubdtype(array.dtype, jnp.integer), f"{name} must hold integer indices, not {array.dtype}.")
    return array


def as_mask(name: str, where: Any, **axes: Any) -> Array | None:
    """``where`` as booleans. Row numbers or weights in its place would be misread, so they are refused."""
    if where is None:
        return None
    mask = to_array(where)
    require_shape(name, mask, **axes)
    if mask.dtype != bool:
        require(
            (mask == 0) | (mask == 1), f"{name} must be a mask of True and False, not indices or weights."
        )
    return mask.astype(bool, copy=False)


def as_weights(name: str, value: Any, where: Array | None = None, **axes: Any) -> Array:
    """Finite weights of 0 or more, and 0 for what ``where`` leaves out."""
    weights = masked(as_floats(name, value, **axes), where)
    message = f"{name} must hold finite numbers of 0 or more, not negative ones such as logits."
    require((weights >= 0) & (weights < np.inf), message)
    return weights


def as_features(name: str, value: Any, *, width: int | None = None) -> Array:
    """Finite floats, ``[rows, width]``."""
    return finite_rows(name, as_floats(name, value, rows=None, width=width))


def finite_rows(name: str, features: Array, where: Any = None) -> Array:
    """Checks that the rows in use are finite, and sets the others to 0."""
    features = masked(features, where)
    finite = namespace(features).isfinite(features)
    require(finite, f"{name} holds NaN or infinity. Check the model that made it.")
    return features
