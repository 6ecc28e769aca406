"""The three forms of the head, each fitted to all rows and without each fold.

``truth [rows, columns]`` is one-hot, with the classes of several tasks side by side. A row whose fold is -1
does not count.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask._core.sampling import FOLDS, scrambled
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


LANDMARKS = 2048
_MANY_CLASSES = 30
_ROUNDING = 2e-6  # of a matrix's trace: no smaller penalty survives float32


class Rule(NamedTuple):
    """Scores are ``points @ weights + similarity(points, landmarks) @ coefficients + bias``."""

    weights: Any
    landmarks: Any
    sharpness: Any
    coefficients: Any
    bias: Any


class Fits(NamedTuple):
    """Held-out ``scores [candidates, rows, columns]``, and the parts of each candidate's ``Rule``."""

    scores: Any
    weights: Any
    coefficients: Any
    bias: Any


def sharpness_for(width: int) -> float:
    """The kernel's sharpness. In few dimensions, a boundary needs a narrower kernel to bend."""
    return max(0.5, 4 / width)


def similarity(points: Any, landmarks: Any, sharpness: Any) -> Any:
    """The Gaussian kernel."""
    xp = namespace(points, landmarks, sharpness)
    exponents = points @ (2 * sharpness * landmarks).T
    exponents -= sharpness * xp.sum(points**2, 1)[:, None]
    exponents -= sharpness * xp.sum(landmarks**2, 1)[None]
    return exp_in_place(exponents)


def linear(points: Any, truth: Any, folds: Any, penalties: Sequence[float]) -> Fits:
    """Ridge regression."""
    if len(points) > points.shape[1]:
        scores, weights, bias = _by_columns(points.copy(), truth, folds, penalties)
    else:
        scores, duals, bias = _by_rows(points @ points.T, truth, folds, penalties)
        weights = points.T[None] @ duals
    return Fits(scores, weights, weights[:, :0], bias)


def most_landmarks(classes: int) -> int:
    """The most landmarks to use: more for many classes. Up to twice as many rows are fitted exactly."""
    return 2 * LANDMARKS if classes > _MANY_CLASSES else LANDMARKS


def some_rows(folds: Any, count: int) -> Any:
    """A fixed, pseudo-random choice of ``count`` rows, those in a fold first."""
    xp = namespace(folds)
    return xp.lexsort((scrambled(xp.cumsum(folds >= 0)), folds < 0))[:count]


def kernel(points: Any, truth: Any, folds: Any, penalties: Sequence[float], landmarks: Any) -> Fits:
    """Kernel ridge regression: exact if all rows are landmarks, and otherwise by Nyström's method."""
    xp, sharpness = namespace(points), sharpness_for(points.shape[1])
    among = similarity(landmarks, landmarks, sharpness)
    if len(landmarks) == len(points):
        scores, coefficients, bias = _by_rows(among, truth, folds, penalties)
    else:
        root = inverse_root(among, _ROUNDING * len(among))
        whitened = in_pieces(lambda some: times_upper(similarity(some, landmarks, sharpness), root), points)
        scores, weights, bias = _by_columns(whitened, truth, folds, penalties)
        coefficients = root[None] @ weights
    return Fits(
        scores, xp.zeros((len(bias), points.shape[1], truth.shape[1]), bias.dtype), coefficients, bias
    )


def prototypes(points: Any, truth: Any, folds: Any, classes: Sequence[int]) -> Fits:
    """Nearness to each class's mean, for tasks with so many ``classes``."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    centre = used.T @ points / used.sum()
    points = points - centre
    sums, sizes = points.T @ truth, truth.sum(0)
    of_task = np.eye(len(classes), dtype=points.dtype).repeat(classes, 1)
    within = xp.einsum("nd,nd->n", points, points) @ used - of_task @ (
        (sums**2).sum(0) / xp.maximum(sizes, 1)
    )
    spread = (within / xp.maximum(of_task @ xp.maximum(sizes - 1, 0), 1))[None] @ of_task

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own, labels = points[rows], truth[rows] * inside
        weights, bias = nearest_mean(sums - own.T @ labels, sizes - labels.sum(0), spread)
        return (own @ weights + bias)[None]

    weights, bias = nearest_mean(sums, sizes, spread)
    scores = by_fold(held_out, folds, (1, len(sizes)))
    return Fits(scores, weights[None], weights[None, :0], bias - centre @ weights)


def nearest_mean(sums: Any, sizes: Any, spread: Any = 0) -> tuple[Any, Any]:
    """The weights and bias of minus half the squared distance to each mean of ``sums [width, classes]``.

    Noise puts the mean of n points ``spread / n`` farther from everything, so that much is taken off.
    """
    sizes = namespace(sizes).maximum(sizes, 1)[None]
    means = sums / sizes
    return means, (spread / sizes - (means**2).sum(0, keepdims=True)) / 2


def _by_columns(points: Any, truth: Any, folds: Any, penalties: Sequence[float]) -> tuple[Any, Any, Any]:
    """Ridge regression from the columns' products, minus each fold's. It centres the points in place."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    count, centre, targets = used.sum(), used.T @ points / used.sum(), _centred(truth, used)
    points -= centre

    def products(fold: Any, rows: Any, inside: Any) -> tuple[Any, Any]:
        own = points[rows]
        own *= inside
        return own.T @ own, own.T @ targets[rows]

    grams, moments = each_fold(products, folds)
    gram, moment = grams.sum(0), moments.sum(0)
    ridges = _ridges(penalties, gram)

    def solved(gram: Any, moment: Any) -> Any:
        return each(lambda ridge: solve(gram, ridge, moment), ridges)

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own, rest = points[rows], xp.maximum(count - inside.sum(), 1)
        mean, level = -inside.T @ own / rest, -inside.T @ targets[rows] / rest
        weights = solved(
            gram - grams[fold] - rest * mean.T * mean, moment - moments[fold] - rest * mean.T * level
        )
        own -= mean
        return xp.einsum("nd,pdc->pnc", own, weights, optimize=True)

    weights = solved(gram, moment)
    return (
        by_fold(held_out, folds, (len(ridges), truth.shape[1])),
        weights,
        -(centre[None] @ weights)[:, 0],
    )


def _by_rows(gram: Any, truth: Any, folds: Any, penalties: Sequence[float]) -> tuple[Any, Any, Any]:
    """Ridge regression from the rows' products K. Fold residuals are G_FF^-1 (GY)_F, G = (K + penalty)^-1."""
    xp, used = namespace(gram), (folds >= 0)[:, None].astype(gram.dtype)
    gram *= used
    gram *= used.T
    targets = _centred(truth, used)

    def fit(ridge: Any) -> tuple[Any, Any, Any]:
        root = inverse_root(gram, ridge)
        totals = root @ (root.T @ used)
        average = totals / (used.T @ totals)  # The bias is this weighted mean, and has no penalty.
        bias = average.T @ targets
        duals = root @ (root.T @ targets) - totals @ bias

        def held_out(fold: Any, rows: Any, inside: Any) -> Any:
            own = root[rows]
            block = (own @ own.T - totals[rows] * average[rows].T) * inside * inside.T
            residuals = solve(block + xp.diag(1 - inside[:, 0]), 0, duals[rows] * inside)
            level = -inside.T @ targets[rows] / xp.maximum(used.sum() - inside.sum(), 1)
            return (targets[rows] - residuals - level)[None]

        return by_fold(held_out, folds, (1, truth.shape[1]))[0], duals, bias[0]

    return each(fit, _ridges(penalties, gram))


def _ridges(penalties: Sequence[float], gram: Any) -> Any:
    xp = namespace(gram)
    return xp.maximum(np.array(penalties, gram.dtype), _ROUNDING * xp.trace(gram))


def _centred(truth: Any, used: Any) -> Any:
    """Scores leave out the class shares, which would tell a fold's labels by their absence."""
    return (truth - used.T @ truth / used.sum()) * used
