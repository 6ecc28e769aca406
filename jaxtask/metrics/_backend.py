"""Where work runs: in NumPy or in JAX, in tiles of what size, and on which cores and devices.

Values that can be seen stay in NumPy, which compiles nothing, and traced ones go to JAX. Code for both takes
its array module from `namespace`, and from here every step that the two must do differently.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jax.sharding import Mesh, NamedSharding

from jaxtask._core.sampling import FOLDS

Array = np.ndarray | jax.Array

_ROWS_AT_ONCE = 4096
_SMALLEST_BLOCK = 48
_ROWS_TO_SHARD = 20_000  # Fewer do not repay the compiling.
_ENTRIES_PER_DEVICE = 2**31


def traced(*values: Any) -> bool:
    """Whether any value is hidden behind a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def transforming(*values: Any) -> bool:
    """Whether any value is traced, or the call is inside a ``jit`` in which the values are constants."""
    return traced(*values) or traced(jax.device_put(0))


def namespace(*values: Any) -> ModuleType:
    """NumPy if the values can be seen, and otherwise ``jax.numpy``."""
    return jnp if traced(*values) else np


def special(*values: Any) -> ModuleType:
    """The special functions that go with `namespace`."""
    return jax.scipy.special if traced(*values) else scipy.special


def as_result(value: Array) -> jax.Array:
    """``value`` as a JAX array. ``jnp.asarray`` would compile a program for each shape."""
    if isinstance(value, jax.Array):
        return value
    return jax.device_put(value) if value.ndim else _put_scalar(value)


_put_scalar = jax.jit(lambda x: x)  # Five times as fast as device_put.


def may_hold(conditions: Any) -> bool:
    """Whether any condition is true or cannot be seen, so that the work for it cannot be skipped."""
    return traced(conditions) or bool(np.any(conditions))


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two pytrees. Under a trace, an empty array stands for zeros of its counterpart's shape."""
    if not traced(condition):
        return if_true if condition else if_false

    def pick(*pair: Any) -> Any:
        shape = max(x.shape for x in pair)
        return jnp.where(condition, *(x if x.size else jnp.zeros(shape, x.dtype) for x in pair))

    return jax.tree.map(pick, if_true, if_false)


def iterate(step: Callable[[Any], Any], state: Any, times: int, settled: Callable[[Any, Any], Any]) -> Any:
    """Applies ``step`` so many ``times``. NumPy stops early, once ``settled(before, after)``."""
    if traced(state):
        return lax.fori_loop(0, times, lambda _, before: step(before), state)
    for _ in range(times):
        before, state = state, step(state)
        if settled(before, state):
            break
    return state


def map_values(function: Callable[[Any], Any], values: Any) -> Any:
    """Stacks the results for each value."""
    if isinstance(values, jax.Array):
        return lax.map(function, values)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, values))


def map_folds(function: Callable[[Any, Any, Any], Any], folds: Any) -> Any:
    """Stacks ``function(fold, rows, inside)`` for each fold.

    NumPy gives it the fold's own rows. JAX gives all rows, and ``inside [rows, 1]`` is 0 for the others.
    """

    def of_fold(fold: Any) -> Any:
        rows = np.arange(len(folds)) if traced(folds) else np.flatnonzero(folds == fold)
        return function(fold, rows, (folds[rows, None] == fold).astype(jax.dtypes.canonicalize_dtype(float)))

    return map_values(of_fold, jnp.arange(FOLDS) if traced(folds) else range(folds.max() + 1))


def join_folds(function: Callable[[Any, Any, Any], Any], folds: Any, shape: tuple[int, int]) -> Any:
    """As `map_folds`, but puts each fold's ``[shape[0], rows, shape[1]]`` in the places of its rows."""
    if traced(folds):
        return map_folds(lambda fold, rows, inside: function(fold, rows, inside) * inside[None], folds).sum(0)
    whole = np.empty((shape[0], len(folds), shape[1]), jax.dtypes.canonicalize_dtype(float))

    def place(fold: int, rows: np.ndarray, inside: np.ndarray) -> None:
        whole[:, rows] = function(fold, rows, inside)

    map_folds(place, folds)
    return whole


def map_chunks(function: Callable[[Any], Any], rows: Any) -> Any:
    """``function(rows)``. NumPy takes a few rows at a time, to bound the memory of what lies between."""
    if traced(rows) or len(rows) <= _ROWS_AT_ONCE or traced(first := function(rows[:_ROWS_AT_ONCE])):
        return function(rows)
    whole = np.empty((len(rows), *first.shape[1:]), first.dtype)
    whole[:_ROWS_AT_ONCE] = first
    for start in range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE):
        whole[start : start + _ROWS_AT_ONCE] = function(rows[start : start + _ROWS_AT_ONCE])
    return whole


def exp_in_place(exponents: Any) -> Any:
    """The exponential of values clipped below at -20, since denormal products would be slow."""
    if traced(exponents):
        return jnp.exp(jnp.maximum(exponents, -20))
    return np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)


def solve(matrix: Any, ridge: Any, right: Any) -> Any:
    """The inverse of a symmetric matrix plus ``ridge`` times the identity, times ``right``."""
    if traced(matrix, ridge):
        return jax.scipy.linalg.solve(matrix + ridge * _identity(matrix), right, assume_a="pos")
    factor, blocks = _cholesky(matrix, ridge)
    found = right.copy()
    for block, root in blocks:
        found[block] = root.T @ (found[block] - factor[: block.start, block].T @ found[: block.start])
    for block, root in reversed(blocks):
        found[block] = root @ (found[block] - factor[block, block.stop :] @ found[block.stop :])
    return found


def inverse_root(matrix: Any, ridge: Any) -> Any:
    """The upper triangular R for which ``R @ R.T`` is the inverse of ``matrix + ridge * I``."""
    if traced(matrix, ridge):
        upper = jax.scipy.linalg.cholesky(matrix + ridge * _identity(matrix))
        return jax.scipy.linalg.solve_triangular(upper, _identity(matrix))
    factor, blocks = _cholesky(matrix, ridge)
    whole = np.zeros(matrix.shape, matrix.dtype)
    for block, root in blocks:
        before = slice(block.start)
        whole[block, block], whole[before, block] = (
            root,
            whole[before, before] @ factor[before, block] @ -root,
        )
    return whole


def _cholesky(matrix: np.ndarray, ridge: float) -> tuple[np.ndarray, list[tuple[slice, np.ndarray]]]:
    """The Cholesky factor above its diagonal blocks, and each block's rows and inverse.

    It uses NumPy's products alone. SciPy's LAPACK has threads of its own, and the two sets would contend.
    """
    factor, blocks, size = np.empty_like(matrix), [], max(len(matrix) // 8, _SMALLEST_BLOCK)
    for start in range(0, len(matrix), size):
        block = slice(start, start + size)
        rows = matrix[block, start:] - factor[:start, block].T @ factor[:start, start:]
        if size > _SMALLEST_BLOCK:
            root = inverse_root(rows[:, :size], ridge)
        else:
            root = np.linalg.inv(np.linalg.cholesky(rows[:, :size] + ridge * _identity(rows), upper=True))
        factor[block, block.stop :] = root.T @ rows[:, size:]
        blocks.append((block, root))
    return factor, blocks


def _identity(matrix: Any) -> Any:
    return namespace(matrix).eye(len(matrix), dtype=matrix.dtype)


def tile_size(*, cpu: int, accelerator: int) -> int:
    """A CPU wants tiles that fit its cache; an accelerator wants enough work to hide each launch."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def round_up(size: int) -> int:
    """At most a quarter more than ``size``, so that data of slightly different sizes share a program."""
    step = 1 << max(size.bit_length() - 3, 0)
    return ceil_divide(size, step) * step


def tiles(rows: jax.Array, most: int) -> jax.Array:
    """``rows`` in equal tiles of at most ``most``, along a new first axis, padded with the last row."""
    count = ceil_divide(len(rows), max(most, 1))
    size = ceil_divide(len(rows), count)
    padding = [(0, count * size - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding, mode="edge").reshape(count, size, *rows.shape[1:])


def map_tiles(function: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """``function(rows)`` for a function that treats each row alone, as a compiled loop over `tiles`."""
    results = lax.map(function, jax.tree.map(partial(tiles, most=most), rows))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(jax.tree.leaves(rows)[0])], results)


def varying(start: Any, *like: Any) -> Any:
    """``start``, marked as differing between devices where ``like`` does, which ``shard_map`` requires."""
    nothing = reduce(jnp.logical_or, [jnp.zeros_like(x, bool, shape=()) for x in jax.tree.leaves(like)])
    return jax.tree.map(lambda x: x + nothing, start)


def map_in_parallel(function: Callable[[np.ndarray], jax.Array], rows: Array, most: int) -> jax.Array:
    """As `map_tiles`, but outside any transformation, and on all cores or devices."""
    if len(rows) <= most:
        return function(np.asarray(rows))
    count = min(ceil_divide(len(rows), most * _workers()) * _workers(), len(rows))
    blocks = np.asarray(rows).take(np.arange(count * ceil_divide(len(rows), count)), 0, mode="clip")
    results = in_parallel([partial(function, block) for block in np.split(blocks, count)])
    return as_result(np.concatenate(results)[: len(rows)])


def in_parallel(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The results of untraced calls, on the host. Each core or device has a thread that feeds it.

    XLA compiles a program, and runs a loop of small kernels, on one core only.
    """
    chosen, wide = (jax.config.values[name] for name in ("jax_default_device", "jax_enable_x64"))
    devices = jax.local_devices() if chosen is None else [chosen]

    def run(turn: int) -> Any:
        with jax.default_device(devices[turn % len(devices)]), jax.enable_x64(wide):
            return jax.device_get(calls[turn]())

    with ThreadPoolExecutor(_workers()) as pool:
        return list(pool.map(run, range(len(calls))))


def _workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(jax.local_device_count(), cores if jax.default_backend() == "cpu" else 2)


def shard_rows(arrays: tuple[Any, ...], fills: tuple[int, ...], entries_per_row: int) -> Any:
    """The arrays, padded with ``fills`` and divided by rows among the accelerators.

    It is None if they are traced, too few to gain by it, or need more memory than the accelerators have.
    """
    count = len(arrays[0])
    devices = [] if count < _ROWS_TO_SHARD or traced(arrays) else _accelerators()
    if count * entries_per_row > _ENTRIES_PER_DEVICE * len(devices):
        return None
    more = round_up(ceil_divide(count, len(devices))) * len(devices) - count
    padded = [
        np.pad(x, [(0, more)] + [(0, 0)] * (x.ndim - 1), constant_values=fill)
        for x, fill in zip(arrays, fills, strict=True)
    ]
    return jax.device_put(padded, NamedSharding(Mesh(devices, ("rows",)), jax.P("rows")))


def _accelerators() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform != "cpu"]
