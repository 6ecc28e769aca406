"""Labels of any kind, turned into small integer codes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.metrics._checks import Array, Flag, as_array, namespace, require, require_shape, traced

MISSING = -1
_CACHED_BYTES = 2**19
_ALIGNMENT = 64  # bytes
ClassCounts = int | Sequence[int] | None


class Labels(NamedTuple):
    """``codes[:, task]`` runs from 0 to below ``sizes[task]``, and is -1 where a row does not count.

    ``ok`` is True, or says for each task whether a traced check passed. ``complete`` rules out a -1.
    """

    codes: Array
    sizes: tuple[int, ...]
    ok: Flag
    complete: bool = False


def as_labels(name: str, labels: Any, **axes: int | None) -> Array:
    """``labels`` as an array with the named axes, before JAX can narrow or NumPy can merge any of them."""
    if np.ma.is_masked(labels):
        labels = labels.tolist()  # With None for what is masked.
    array = as_array(labels)
    if isinstance(labels, list | tuple) and not traced(array) and array.dtype.kind in "USf":
        array = np.array(labels, object)  # Else NaN among words becomes "nan", and large integers round.
    elif hasattr(labels, "to_numpy") and array.dtype.kind == "f" and hasattr(labels, "isna"):
        array = labels.to_numpy(object)  # A pandas table of mixed columns rounds its integers likewise.
    require_shape(name, array, **axes)
    return array


def encode(
    name: str,
    labels: Array,
    num_classes: ClassCounts = None,
    where: Array | None = None,
    remedy: str = "Leave the class count out",
) -> Labels:
    """Encodes ``[rows, tasks]`` labels. NaN and None are missing, as is whatever ``where`` leaves out.

    ``num_classes`` promises that labels are 0 to K - 1 already, and ``remedy`` is the advice if they are not.
    ``where`` broadcasts against the labels.
    """
    if num_classes is not None:
        return _promised(name, labels, num_classes, where, remedy)
    if traced(labels):
        ranks = jax.vmap(_ranks, 1, 1)(jnp.asarray(labels))
        return Labels(_masked(ranks, where), (len(labels),) * labels.shape[1], True)
    codes, sizes = _encode_on_host(np.asarray(labels))
    return _concrete(codes, sizes, where, np.asarray(labels).dtype.kind in "biu")


def as_groups(groups: Any, rows: int) -> Array:
    """Each row's group, as a number below twice ``rows``. A row without one is a group of its own."""
    codes = encode("groups", as_labels("groups", groups, rows=rows)[:, None]).codes[:, 0].astype(np.int32)
    return namespace(codes).where(codes < 0, max(rows, 4) + np.arange(rows), codes)


def _concrete(codes: np.ndarray, sizes: tuple[int, ...], where: Array | None, whole: bool) -> Labels:
    """``whole`` says that no code is missing, if that is known."""
    if where is not None and (traced(where) or not where.all()):
        return Labels(_masked(codes, where), sizes, True)
    return Labels(codes, sizes, True, whole or bool(codes.min() >= 0))


def private(codes: Array) -> Array:
    """Codes that JAX may read after the call returns: a copy, if they are a view of the caller's labels."""
    return codes.copy() if isinstance(codes, np.ndarray) and not codes.flags.writeable else codes


def _masked(codes: Array, where: Array | None) -> Array:
    return codes if where is None else namespace(codes, where).where(where, codes, MISSING)


def _ranks(column: jax.Array) -> jax.Array:
    """Each value's place in sorted order, shared by equal values."""
    ranks = jnp.searchsorted(jnp.sort(column), column)
    return jnp.where(column == column, ranks, MISSING)


def _aligned_like(labels: np.ndarray, dtype: type) -> np.ndarray:
    """``np.empty_like``, at an address from which JAX on a CPU can read without making a copy."""
    memory = np.empty(labels.size * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    order: Literal["C", "F"] = "F" if labels.flags.f_contiguous else "C"
    return np.ndarray(labels.shape, dtype, memory.data, -memory.ctypes.data % _ALIGNMENT, order=order)


def unsigned_max(labels: np.ndarray) -> int:
    """In one pass: the largest of integer labels, or more than their type allows if one is negative."""
    return int(labels.view(labels.dtype.str.replace("i", "u")).max())


def _narrow(labels: np.ndarray, dtype: type) -> tuple[np.ndarray, int, int]:
    """Integer labels in a narrow type, with bounds on their true values, from one pass over memory."""
    if labels.dtype == dtype:
        view, high = labels.view(), unsigned_max(labels)
        view.flags.writeable = False
        unshifted = high <= (1 if dtype is np.int8 else np.iinfo(dtype).max)
        return (view, 0, high) if unshifted else (view, int(labels.min()), int(labels.max()))
    narrow = _aligned_like(labels, dtype)
    lows, highs = [], []
    # A DataFrame's values lie column by column.
    wide, out = (labels.T, narrow.T) if labels.flags.f_contiguous else (labels, narrow)
    if wide.flags.c_contiguous and out.flags.c_contiguous:
        wide, out = wide.reshape(-1), out.reshape(-1)
    step = max(1, _CACHED_BYTES * len(wide) // wide.nbytes)
    for start in range(0, len(wide), step):
        block = wide[start : start + step]
        lows.append(block.min())
        highs.append(block.max())
        out[start : start + step] = block
    return narrow, int(min(lows)), int(max(highs))


def _encode_on_host(labels: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
    if labels.dtype.kind in "biu":
        codes, low, high = _narrow(labels, np.int8)
        if high - low < 4 and abs(low) < 100:
            return codes - np.int8(low) if low else codes, (high - low + 1,) * labels.shape[1]
        if low >= -128 and high < 128:
            labels = codes
    columns = [_encode_column(column) for column in np.ascontiguousarray(labels.T)]
    sizes = tuple(max(int(column.max()) + 1, 1) for column in columns)
    return np.stack(columns, dtype=np.int8 if max(sizes) < 128 else np.int32).T, sizes


def _encode_column(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "OT":
        seen: dict[Any, int] = {}
        return np.array(
            [MISSING if _is_missing(x) else seen.setdefault(x, len(seen)) for x in column.tolist()]
        )
    if column.dtype.kind in "iu" and int(column.max()) - int(column.min()) < 4 * len(column):
        wide = column.astype(np.int64)
        offsets = wide - wide[column.argmin()]
        return (np.cumsum(np.bincount(offsets) > 0, dtype=np.int32) - 1)[offsets]
    given = column == column
    codes = np.full(len(column), MISSING, np.int32)
    codes[given] = np.unique(column[given], return_inverse=True)[1]
    return codes


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _promised(
    name: str, labels: Array, num_classes: int | Sequence[int], where: Array | None, remedy: str
) -> Labels:
    counts = np.asarray(num_classes) if not traced(num_classes) else np.array(0)
    if counts.dtype.kind not in "iu" or counts.shape not in ((), labels.shape[1:]) or (counts < 1).any():
        raise InputError(
            f"The number of classes of {name} must be a positive integer, or one for each task, "
            f"and static under jit; not {num_classes!r}."
        )
    limits = np.broadcast_to(counts, labels.shape[1:]).clip(max=2**31 - 1)
    sizes = tuple(limits.tolist())
    dtype = np.int32 if max(sizes) >= 128 or (labels.dtype == np.int32 and len(sizes) == 1) else np.int8
    if not traced(labels):
        if labels.dtype.kind in "biu":
            codes, low, high = _narrow(np.asarray(labels), dtype)
            if low >= 0 and high < min(sizes):
                return _concrete(codes, sizes, where, True)
        elif not jnp.issubdtype(labels.dtype, jnp.floating):
            labels = _as_numbers(name, labels, remedy)

    xp = namespace(labels, where)
    counted = labels == labels if where is None else (labels == labels) & where
    valid = (labels >= np.int32(0)) & (labels < limits[None])
    if jnp.issubdtype(labels.dtype, jnp.floating):
        valid &= namespace(labels).floor(labels) == labels
    wrong = counted & ~valid

    def message() -> str:
        row, task = np.argwhere(wrong)[0]
        return (
            f"{name} has the label {labels[row, task]} in row {row}, but {sizes[task]} classes run from 0 "
            f"to {sizes[task] - 1}. {remedy}, or mask missing labels with `where`."
        )

    ok = ~wrong.any(0) if traced(wrong) else require(~wrong, message)
    codes = namespace(labels).where(valid, labels, 0).astype(dtype)
    complete = xp is np and bool(counted.all())
    return Labels(xp.where(counted & valid, codes, MISSING), sizes, ok, complete)


def _as_numbers(name: str, labels: Array, remedy: str) -> np.ndarray:
    values = labels.ravel().tolist()
    if any(isinstance(x, str | bytes) for x in values):
        raise InputError(f"{name} holds text, but a class count promises labels 0 to K - 1. {remedy}.")
    return np.array([np.nan if _is_missing(x) else x for x in values], float).reshape(labels.shape)
