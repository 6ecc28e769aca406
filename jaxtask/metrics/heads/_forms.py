"""The three forms of the head, each fitted to all rows and without each fold.

Concrete arrays stay in NumPy and SciPy, which compile nothing. Under a transformation the same code is JAX's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask._core.sampling import FOLDS, scrambled
from jaxtask.metrics._checks import namespace, traced

EXACT_ROWS = 4096
LANDMARKS = 2048
_ROUNDING = 2e-6  # of a matrix's trace: no smaller penalty survives float32
_ROWS_AT_ONCE = 4096


class Rule(NamedTuple):
    """Scores are ``points @ weights + similarity(points, landmarks) @ coefficients + bias``."""

    weights: Any
    landmarks: Any
    sharpness: Any
    coefficients: Any
    bias: Any


class Fits(NamedTuple):
    """Held-out ``scores [penalties, rows, columns]``, and what ``Rule`` needs, by penalty likewise."""

    scores: Any
    weights: Any
    bias: Any
    landmarks: Any = None


def sharpness_for(width: int) -> float:
    """Of the kernel. In few dimensions, a boundary needs a narrower one to bend."""
    return max(0.5, 4 / width)


def similarity(points: Any, landmarks: Any, sharpness: Any) -> Any:
    """The Gaussian kernel."""
    xp = namespace(points, landmarks, sharpness)
    exponents = points @ (2 * sharpness * landmarks).T
    exponents -= sharpness * xp.sum(points**2, 1)[:, None]
    exponents -= sharpness * xp.sum(landmarks**2, 1)[None]
    return xp.exp(exponents)


def in_pieces(function: Callable[[Any], Any], rows: Any) -> Any:
    """``function(rows)``, with the memory of a few rows for what lies between."""
    first = function(rows if traced(rows) else rows[:_ROWS_AT_ONCE])
    if len(first) == len(rows):
        return first
    if traced(first):
        return function(rows)
    whole = np.empty((len(rows), *first.shape[1:]), first.dtype)
    whole[:_ROWS_AT_ONCE] = first
    for start in range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE):
        whole[start : start + _ROWS_AT_ONCE] = function(rows[start : start + _ROWS_AT_ONCE])
    return whole


def linear(points: Any, truth: Any, folds: Any, penalties: tuple[float, ...]) -> Fits:
    """Ridge regression to the one-hot ``truth [rows, columns]``."""
    if len(points) > points.shape[1]:
        return _by_columns(points.copy(), truth, folds, penalties)
    fits = _by_rows(points @ points.T, truth, folds, penalties)
    return fits._replace(weights=points.T[None] @ fits.weights)


def kernel(points: Any, truth: Any, folds: Any, penalties: tuple[float, ...]) -> Fits:
    """Kernel ridge regression. Many rows are described by their likeness to a few (Nyström's method)."""
    xp, sharpness = namespace(points), sharpness_for(points.shape[1])
    if len(points) <= EXACT_ROWS:
        fits = _by_rows(similarity(points, points, sharpness), truth, folds, penalties)
        return fits._replace(landmarks=points)
    landmarks = points[xp.lexsort((scrambled(xp.cumsum(folds >= 0)), folds < 0))[:LANDMARKS]]
    among = similarity(landmarks, landmarks, sharpness) + _ROUNDING * LANDMARKS * _identity(landmarks)
    linalg = _linalg(among)
    root = linalg.cholesky(among, lower=True)

    def whitened(some: Any) -> Any:
        near = similarity(some, landmarks, sharpness)
        return linalg.solve_triangular(root, near.T, lower=True, check_finite=False).T

    fits = _by_columns(in_pieces(whitened, points), truth, folds, penalties)
    weights = [linalg.solve_triangular(root, each, lower=True, trans="T") for each in fits.weights]
    return fits._replace(weights=xp.stack(weights), landmarks=landmarks)


def prototypes(points: Any, truth: Any, folds: Any) -> Fits:
    """Nearness to each class's mean, for the ``truth`` of one task."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    centre = xp.sum(points * used, 0, keepdims=True) / used.sum()
    points = (points - centre) * used
    sums, sizes = points.T @ truth, truth.sum(0)
    within = xp.sum(points**2) - xp.sum(sums**2 / xp.maximum(sizes, 1)[None])
    spread = within / xp.maximum(xp.maximum(sizes - 1, 0).sum(), 1)

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own = truth[rows] * inside
        weights, bias = nearest_mean(sums - points[rows].T @ own, sizes - own.sum(0), spread)
        return (points[rows] @ weights + bias)[None]

    weights, bias = nearest_mean(sums, sizes, spread)
    return Fits(_held_out(held_out, folds), weights[None], bias - centre @ weights)


def nearest_mean(sums: Any, sizes: Any, spread: Any = 0) -> tuple[Any, Any]:
    """The weights and bias of minus half the squared distance to each mean of ``sums [width, classes]``.

    Noise puts the mean of n points ``spread / n`` farther from everything, so that much is taken off.
    """
    sizes = namespace(sizes).maximum(sizes, 1)[None]
    means = sums / sizes
    return means, (spread / sizes - (means**2).sum(0, keepdims=True)) / 2


def _by_columns(points: Any, truth: Any, folds: Any, penalties: tuple[float, ...]) -> Fits:
    """From the columns' products, less those of each fold. The points are centred in place."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    count, centre = used.sum(), used.T @ points / used.sum()
    points -= centre
    points *= used
    targets = _centred(truth, used)

    def products(fold: Any, rows: Any, inside: Any) -> tuple[Any, Any]:
        own = points[rows] * inside
        return own.T @ own, own.T @ targets[rows]

    grams, moments = _each_fold(products, folds)
    gram, moment = grams.sum(0), moments.sum(0)
    ridges = [xp.maximum(penalty, _ROUNDING * xp.trace(gram)) for penalty in penalties]

    def solved(gram: Any, moment: Any) -> Any:
        identity = _identity(gram)
        return xp.stack([_solve(gram + ridge * identity, moment) for ridge in ridges])

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own, rest = points[rows], xp.maximum(count - inside.sum(), 1)
        mean, level = -inside.T @ own / rest, -inside.T @ targets[rows] / rest
        weights = solved(
            gram - grams[fold] - rest * mean.T * mean, moment - moments[fold] - rest * mean.T * level
        )
        return (own - mean)[None] @ weights

    weights = solved(gram, moment)
    return Fits(_held_out(held_out, folds), weights, -(centre[None] @ weights)[:, 0])


def _by_rows(gram: Any, truth: Any, folds: Any, penalties: tuple[float, ...]) -> Fits:
    """From the rows' products K. With G the inverse of K + penalty, a fold's residuals are G_FF^-1 (GY)_F."""
    xp, used = namespace(gram), (folds >= 0)[:, None].astype(gram.dtype)
    gram, targets = gram * used * used.T, _centred(truth, used)

    def fit(penalty: float) -> tuple[Any, Any, Any]:
        inverse = _inverse(gram + xp.maximum(penalty, _ROUNDING * xp.trace(gram)) * _identity(gram))
        totals = inverse @ used
        average = totals / (used.T @ totals)  # The bias is this weighted mean, and has no penalty.
        bias = average.T @ targets
        weights = inverse @ targets - totals @ bias

        def held_out(fold: Any, rows: Any, inside: Any) -> Any:
            block = (inverse[rows[:, None], rows[None]] - totals[rows] * average[rows].T) * inside * inside.T
            residuals = _solve(block + xp.diag(1 - inside[:, 0]), weights[rows] * inside)
            level = -inside.T @ targets[rows] / xp.maximum(used.sum() - inside.sum(), 1)
            return (targets[rows] - residuals - level)[None]

        return _held_out(held_out, folds)[0], weights, bias[0]

    return Fits(*map(xp.stack, zip(*map(fit, penalties), strict=True)))


def _centred(truth: Any, used: Any) -> Any:
    """Scores leave out the class shares, which would tell a fold's labels by their absence."""
    return (truth - used.T @ truth / used.sum()) * used


def _each_fold(function: Callable[[Any, Any, Any], Any], folds: Any) -> Any:
    """Stacks ``function(fold, rows, inside [rows, 1])``. A traced fold has all rows, and 0 outside."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    if traced(folds):
        rows = np.arange(len(folds))
        return jax.lax.map(lambda f: function(f, rows, (folds == f)[:, None].astype(dtype)), np.arange(FOLDS))
    members = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    found = [function(fold, rows, np.ones((len(rows), 1), dtype)) for fold, rows in enumerate(members)]
    return jax.tree.map(lambda *parts: np.stack(parts), *found)


def _held_out(function: Callable[[Any, Any, Any], Any], folds: Any) -> Any:
    """Puts each fold's scores ``[penalties, rows, columns]`` in the places of its rows."""
    if traced(folds):
        return _each_fold(lambda fold, rows, inside: function(fold, rows, inside) * inside[None], folds).sum(
            0
        )
    whole: list[np.ndarray] = []

    def place(fold: int, rows: np.ndarray, inside: np.ndarray) -> None:
        scores = function(fold, rows, inside)
        if not whole:
            whole.append(np.empty((len(scores), len(folds), scores.shape[2]), scores.dtype))
        whole[0][:, rows] = scores

    _each_fold(place, folds)
    return whole[0]


def _linalg(matrix: Any) -> Any:
    if traced(matrix):
        return jax.scipy.linalg
    import scipy.linalg

    return scipy.linalg


def _identity(rows: Any) -> Any:
    return namespace(rows).eye(len(rows), dtype=rows.dtype)


def _solve(matrix: Any, right: Any) -> Any:
    linalg = _linalg(matrix)
    factor = linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, right, check_finite=False)


def _inverse(matrix: Any) -> Any:
    if traced(matrix):
        return _solve(matrix, _identity(matrix))
    linalg = _linalg(matrix)
    root = linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
    half = linalg.get_lapack_funcs("potri", [root])(root, overwrite_c=True)[0]  # A third of a solve's work.
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole
