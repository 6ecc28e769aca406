"""Loops and solves that are NumPy's on concrete arrays, and so compile nothing, and otherwise JAX's."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxtask._core.sampling import FOLDS
from jaxtask.metrics._checks import namespace, traced

_ROWS_AT_ONCE = 4096
_SMALLEST_BLOCK = 48

OfFold = Callable[[Any, Any, Any], Any]
"""Takes a fold's number, its rows, and ``inside [rows, 1]``. A traced fold has all rows, and 0 outside."""


def each(function: Callable[[Any], Any], values: Any) -> Any:
    """Stacks the results for each value."""
    if traced(values):
        return jax.lax.map(function, values)
    return jax.tree.map(lambda *parts: np.stack(parts), *map(function, values))


def each_fold(function: OfFold, folds: Any) -> Any:
    """Stacks the results for each fold."""
    dtype = jax.dtypes.canonicalize_dtype(float)

    def of(fold: Any) -> Any:
        rows = np.arange(len(folds)) if traced(folds) else np.flatnonzero(folds == fold)
        return function(fold, rows, (folds[rows, None] == fold).astype(dtype))

    return jax.lax.map(of, np.arange(FOLDS)) if traced(folds) else each(of, range(folds.max() + 1))


def by_fold(function: OfFold, folds: Any, shape: tuple[int, int]) -> Any:
    """Puts each fold's ``[shape[0], rows, shape[1]]`` in the places of its rows."""
    if traced(folds):
        return each_fold(lambda fold, rows, inside: function(fold, rows, inside) * inside[None], folds).sum(0)
    whole = np.empty((shape[0], len(folds), shape[1]), jax.dtypes.canonicalize_dtype(float))

    def place(fold: int, rows: np.ndarray, inside: np.ndarray) -> None:
        whole[:, rows] = function(fold, rows, inside)

    each_fold(place, folds)
    return whole


def in_pieces(function: Callable[[Any], Any], rows: Any) -> Any:
    """``function(rows)``, with the memory of a few rows for what lies between."""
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
        return jax.numpy.exp(jax.numpy.maximum(exponents, -20))
    return np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)


def times_upper(rows: Any, upper: Any) -> Any:
    """``rows @ upper``, without most of the zeros below the diagonal."""
    ends = np.linspace(0, len(upper), 5).astype(int)
    parts = [rows[:, :stop] @ upper[:stop, start:stop] for start, stop in pairwise(ends)]
    return namespace(rows, upper).concatenate(parts, 1)


def solve(matrix: Any, ridge: Any, right: Any) -> Any:
    """The inverse of a symmetric matrix plus ``ridge`` times the identity, times ``right``."""
    if traced(matrix, ridge):
        return jax.scipy.linalg.solve(matrix + ridge * _identity(matrix), right, assume_a="pos")
    factor, blocks = _factor(matrix, ridge)
    found = right.copy()
    for own, root in blocks:
        found[own] = root.T @ (found[own] - factor[: own.start, own].T @ found[: own.start])
    for own, root in reversed(blocks):
        found[own] = root @ (found[own] - factor[own, own.stop :] @ found[own.stop :])
    return found


def inverse_root(matrix: Any, ridge: Any) -> Any:
    """The upper triangular R for which ``R @ R.T`` is the inverse of ``matrix + ridge * I``."""
    if traced(matrix, ridge):
        upper = jax.scipy.linalg.cholesky(matrix + ridge * _identity(matrix))
        return jax.scipy.linalg.solve_triangular(upper, _identity(matrix))
    factor, blocks = _factor(matrix, ridge)
    whole = np.zeros(matrix.shape, matrix.dtype)
    for own, root in blocks:
        before = slice(own.start)
        whole[own, own], whole[before, own] = root, whole[before, before] @ factor[before, own] @ -root
    return whole


def _factor(matrix: np.ndarray, ridge: float) -> tuple[np.ndarray, list[tuple[slice, np.ndarray]]]:
    """The Cholesky factor above its diagonal blocks, and each block's rows and inverse.

    It uses NumPy's products alone. SciPy's LAPACK has threads of its own, and the two sets would contend.
    """
    factor, blocks, size = np.empty_like(matrix), [], max(len(matrix) // 8, _SMALLEST_BLOCK)
    for start in range(0, len(matrix), size):
        own = slice(start, start + size)
        rows = matrix[own, start:] - factor[:start, own].T @ factor[:start, start:]
        if size > _SMALLEST_BLOCK:
            root = inverse_root(rows[:, :size], ridge)
        else:
            root = np.linalg.inv(np.linalg.cholesky(rows[:, :size] + ridge * _identity(rows), upper=True))
        factor[own, own.stop :] = root.T @ rows[:, size:]
        blocks.append((own, root))
    return factor, blocks


def _identity(matrix: Any) -> Any:
    return namespace(matrix).eye(len(matrix), dtype=matrix.dtype)
