"""Labels of any kind, turned into small integer codes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.sampling import is_testable
from jaxtask.metrics import _checks as check
from jaxtask.metrics._backend import Array, namespace, traced
from jaxtask.metrics._checks import masked, require

MISSING = -1
_CACHED_BYTES = 2**19
_ALIGNMENT = 64  # bytes
_ROWS_FOR_LEVELS = 2000
ClassCounts = int | Sequence[int] | None


class Labels(NamedTuple):
    """``codes[:, task]`` runs from 0 to below ``sizes[task]``, and is -1 where a row does not count.

    ``complete`` rules out a -1.
    """

    codes: Array
    sizes: tuple[int, ...]
    complete: bool = False


def as_labels(name: str, labels: Any, **axes: Any) -> Array:
    """``labels`` as an array with the named axes, before JAX can narrow or NumPy can merge any of them."""
    if np.ma.is_masked(labels):
        labels = labels.tolist()  # With None for what is masked.
    array = check.to_array(labels)
    if isinstance(labels, list | tuple) and not traced(array) and array.dtype.kind in "USf":
        array = np.array(labels, object)  # Else NaN among words becomes "nan", and large integers round.
    elif hasattr(labels, "to_numpy") and array.dtype.kind == "f" and hasattr(labels, "isna"):
        array = labels.to_numpy(object)  # A pandas table of mixed columns rounds its integers likewise.
    check.require_shape(name, array, **axes)
    return array


def encode(
    name: str,
    labels: Array,
    num_classes: ClassCounts = None,
    where: Array | None = None,
    remedy: str = "Leave the class count out",
) -> Labels:
    """Encodes ``[rows]`` or ``[rows, tasks]`` labels. NaN, None and what ``where`` leaves out are missing.

    ``num_classes`` promises that labels are 0 to K - 1 already, and ``remedy`` is the advice if they are not.
    A traced task that breaks the promise has no labels at all.
    """
    labels = labels.reshape(len(labels), -1)
    if num_classes is not None:
        return _check_codes(name, labels, num_classes, where, remedy)
    if traced(labels):
        ranks = jax.vmap(_ranks, 1, 1)(jnp.asarray(labels))
        return Labels(masked(ranks, where, MISSING), (len(labels),) * labels.shape[1])
    codes, sizes = _encode_on_host(np.asarray(labels))
    return _with_mask(Labels(codes, sizes, labels.dtype.kind in "biu" or bool(codes.min() >= 0)), where)


def encode_pair(
    source: Any, target: Any, num_classes: Sequence[int | None], where: Any, weights: Any
) -> tuple[Labels, Labels, Array | None]:
    """The codes of two tasks that label the same rows, and the rows' weights, if they have any."""
    check.require_aligned("index", source=source, target=target, where=where, weights=weights)
    source = as_labels("source", source, rows=None)
    target = as_labels("target", target, rows=len(source))
    mask = check.as_mask("where", where, rows=len(source))
    amounts = None if weights is None else check.as_weights("weights", weights, mask, rows=len(source))
    z, y = encode("source", source, num_classes[0], mask), encode("target", target, num_classes[1], mask)
    return z, y, amounts


def as_groups(groups: Any, rows: int) -> Array:
    """Each row's group, as a number below twice ``rows``. A row without one is a group of its own."""
    if groups is None:
        return np.arange(rows, dtype=np.int32)
    codes = encode("groups", as_labels("groups", groups, rows=rows)).codes[:, 0].astype(np.int32)
    return namespace(codes).where(codes < 0, max(rows, 4) + np.arange(rows), codes)


def equal_rows(features: np.ndarray) -> np.ndarray:
    """For each row, the first that equals it; or itself, if the features have so few values that rows recur.

    Those of three yes/no answers, say, are no copies of each other, and new rows will repeat them too.
    """
    seen: dict[int, int] = {}
    firsts = np.array([seen.setdefault(hash((x + 0).tobytes()), row) for row, x in enumerate(features)])
    if len(seen) == len(features):
        return firsts
    levels = 1 + (np.diff(np.sort(features[[*seen.values()][:_ROWS_FOR_LEVELS]], 0), axis=0) > 0).sum(0)
    return firsts if np.log(levels).sum() > np.log(len(features)) + 1e-9 else np.arange(len(features))


def if_testable(copies: Array, codes: Array) -> Array:
    """The groups of `equal_rows`, unless holding them out together would leave the task nothing to test."""
    rows = np.arange(len(codes))
    return rows if (copies == rows).all() or not is_testable(codes, copies) else copies


def owned(codes: Array) -> Array:
    """Codes that JAX may read after the call returns: a copy, if they are a view of the caller's labels."""
    return codes.copy() if isinstance(codes, np.ndarray) and not codes.flags.writeable else codes


def unsigned_max(labels: np.ndarray) -> int:
    """In one pass: the largest of integer labels, or more than their type allows if one is negative."""
    return int(labels.view(labels.dtype.str.replace("i", "u")).max())


def _with_mask(labels: Labels, where: Array | None) -> Labels:
    codes = masked(labels.codes, where, MISSING)
    return labels if codes is labels.codes else Labels(codes, labels.sizes)


def _ranks(column: jax.Array) -> jax.Array:
    """Each value's place in sorted order, shared by equal values."""
    ranks = jnp.searchsorted(jnp.sort(column), column)
    return jnp.where(column == column, ranks, MISSING)


def _aligned_like(labels: np.ndarray, dtype: type) -> np.ndarray:
    """``np.empty_like``, at an address from which JAX on a CPU can read without making a copy."""
    memory = np.empty(labels.size * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    order: Literal["C", "F"] = "F" if labels.flags.f_contiguous else "C"
    return np.ndarray(labels.shape, dtype, memory.data, -memory.ctypes.data % _ALIGNMENT, order=order)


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


def _check_codes(
    name: str, labels: Array, num_classes: int | Sequence[int], where: Array | None, remedy: str
) -> Labels:
    """Labels that are promised to be codes already."""
    counts = np.asarray(num_classes) if not traced(num_classes) else np.array(0)
    require(
        counts.dtype.kind in "iu" and counts.shape in ((), labels.shape[1:]) and counts.min() >= 1,
        f"The number of classes of {name} must be a positive integer, or one for each task, "
        f"and static under jit; not {num_classes!r}.",
    )
    limits = np.broadcast_to(counts, labels.shape[1:]).clip(max=2**31 - 1)
    sizes = tuple(limits.tolist())
    dtype = np.int32 if max(sizes) >= 128 or (labels.dtype == np.int32 and len(sizes) == 1) else np.int8
    if not traced(labels):
        if labels.dtype.kind in "biu":
            codes, low, high = _narrow(np.asarray(labels), dtype)
            if low >= 0 and high < min(sizes):
                return _with_mask(Labels(codes, sizes, True), where)
        elif not jnp.issubdtype(labels.dtype, jnp.floating):
            labels = _as_numbers(name, labels, remedy)

    counted = masked(labels == labels, where, False)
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

    require(~wrong, message)
    codes = masked(masked(labels, valid).astype(dtype), counted & ~wrong.any(0)[None], MISSING)
    return Labels(codes, sizes, not traced(counted) and bool(counted.all()))


def _as_numbers(name: str, labels: Array, remedy: str) -> np.ndarray:
    values = labels.ravel().tolist()
    require(
        not any(isinstance(x, str | bytes) for x in values),
        f"{name} holds text, but a class count promises labels 0 to K - 1. {remedy}.",
    )
    return np.array([np.nan if _is_missing(x) else x for x in values], float).reshape(labels.shape)
