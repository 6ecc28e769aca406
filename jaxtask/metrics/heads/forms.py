"""The three forms of the head, each fitted to all rows and without each fold, and their features' scaling.

``one_hot [rows, columns]`` has the classes of several tasks side by side. A row whose fold is -1 does not
count.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxtask._core.sampling import scrambled
from jaxtask.metrics import _backend as backend
from jaxtask.metrics._backend import inverse_root, join_folds, map_values, namespace, solve

_OUTLIER = 20  # times as far from the median as most rows lie
_LONGEST = 4
_ROWS_FOR_MEDIAN = 2000
_SPREAD_OF_SIZE, _MIXED_UNITS = 0.3, 10
FORMS = ("linear", "kernel", "prototypes")
LANDMARKS = 2048
_MANY_CLASSES = 30
_ROUNDING = 2e-6  # of a matrix's trace: no smaller penalty survives float32
_RESOLUTION = 2**-14  # of the scores' unit: finer differences may be rounding errors


class Scaling(NamedTuple):
    """Points are ``(features - centre) * factor``, cut to a length of ``longest``. 0 gives unit points."""

    centre: Any
    factor: Any
    longest: Any

    def __call__(self, features: Any) -> Any:
        xp = namespace(self, features)
        with np.errstate(over="ignore"):
            points = features - self.centre[None]
            points *= self.factor[None]
        points = xp.clip(points, -1e15, 1e15)
        length = xp.sqrt(xp.einsum("nd,nd->n", points, points) + 1e-30)
        points *= xp.where(self.longest > 0, xp.minimum(self.longest / length, 1), 1 / length)[:, None]
        return points

    def beyond(self, features: np.ndarray) -> np.ndarray:
        """Marks rows far outside the training rows' range; none, if points are unit-length or unscaled."""
        points = (features - self.centre[None]) * np.asarray(self.factor, float)[None]
        return (np.linalg.norm(points, axis=1) > _OUTLIER) & (self.longest == _LONGEST)


def outlier_rows(features: Any, used: Any) -> Any:
    """Marks the rows with a value that is far beyond those of the others, as a code for "missing" is."""
    return _extent(features, used)[2]


def scalings(features: Any, used: Any) -> tuple[Scaling, Scaling, Any]:
    """One scale for all columns, one for each, and how alike the columns' scales are, from 0 to 1."""
    xp = namespace(features, used)
    median, radius, outliers = _extent(features, used)
    inliers = (used & ~outliers)[:, None]
    # Over the radius, their squares neither overflow nor vanish.
    deviations = xp.where(inliers, features - median[None], 0) / radius
    count = inliers.sum().astype(features.dtype)
    mean = deviations.sum(0) / count
    variance = xp.maximum(xp.einsum("nd,nd->d", deviations, deviations) / count - mean**2, 0)
    varies = variance > 1e-30
    width, total = varies.sum().astype(features.dtype), xp.maximum(variance.sum(), 1e-30)
    centre, longest = median + radius * mean, xp.asarray(_LONGEST, features.dtype)
    each = varies / xp.sqrt(xp.where(varies, variance * width, 1))
    return (
        Scaling(centre, xp.ones_like(centre) / xp.sqrt(total) / radius, longest),
        Scaling(centre, each / radius, longest),
        1 / xp.maximum(width * xp.sum((variance / total) ** 2), 1),
    )


def in_own_units(by_column: Scaling) -> tuple[Scaling, Any]:
    """``by_column`` for rows too few to show each column's spread, and whether the columns' units differ.

    A spread is at least a share of the column's mean. Units differ if a few columns dwarf the typical one.
    """
    xp, varies = namespace(by_column), by_column.factor > 0
    width = xp.maximum(varies.sum(), 1).astype(by_column.factor.dtype)
    shrunk = varies / xp.hypot(1, _SPREAD_OF_SIZE * xp.sqrt(width) * by_column.factor * by_column.centre)
    factor = by_column.factor * shrunk / xp.sqrt(xp.sum(shrunk**2) / width + 1e-30)
    sizes = varies / xp.where(varies, factor / factor.min(where=varies, initial=np.inf), 1)
    typical = xp.exp(xp.log(xp.where(varies, sizes, 1)).sum() / width)
    return by_column._replace(factor=factor), _MIXED_UNITS * typical * effective_width(sizes**2) < 1


def effective_width(variances: Any) -> Any:
    """How many columns of equal variance would share the total as evenly as these do."""
    return 1 / (((variances / (variances.sum() + 1e-30)) ** 2).sum() + 1e-30)


def _extent(features: Any, used: Any) -> tuple[Any, Any, Any]:
    """The median row, the farthest that an inlier's values lie from it, and the outliers."""
    xp = namespace(features, used)

    def quantile(values: Any, counted: Any, share: float) -> Any:
        return xp.sort(xp.where(counted, values, np.inf), axis=0)[((counted.sum() - 1) * share).astype(int)]

    sample = xp.argsort(~used, stable=True)[:_ROWS_FOR_MEDIAN]
    median = quantile(features[sample], used[sample, None], 0.5)
    gaps = xp.abs(features - median[None]).max(1)
    usual = quantile(gaps, used & (gaps > 0), 0.75)
    outliers = used & (gaps / _OUTLIER > usual) & (used.sum() > 2)
    radius = xp.where(used & ~outliers, gaps, 0).max()
    return median, xp.where(radius > 0, radius, 1), outliers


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


def most_landmarks(classes: int) -> int:
    """The most landmarks to use: more for many classes. Up to twice as many rows are fitted exactly."""
    return 2 * LANDMARKS if classes > _MANY_CLASSES else LANDMARKS


def sample_rows(folds: Any, count: int) -> Any:
    """A fixed, pseudo-random choice of ``count`` rows, those in a fold first."""
    xp = namespace(folds)
    return xp.lexsort((scrambled(xp.cumsum(folds >= 0)), folds < 0))[:count]


def sharpness_for(width: int) -> float:
    """The kernel's sharpness. In few dimensions, a boundary needs a narrower kernel to bend."""
    return max(0.5, 4 / width)


def similarity(points: Any, landmarks: Any, sharpness: Any) -> Any:
    """The Gaussian kernel."""
    xp = namespace(points, landmarks, sharpness)
    exponents = points @ (2 * sharpness * landmarks).T
    exponents -= sharpness * xp.sum(points**2, 1)[:, None]
    exponents -= sharpness * xp.sum(landmarks**2, 1)[None]
    return backend.exp_in_place(exponents)


def linear(points: Any, one_hot: Any, folds: Any, penalties: Sequence[float]) -> Fits:
    """Ridge regression."""
    if len(points) > points.shape[1]:
        scores, weights, bias = _primal_ridge(points.copy(), one_hot, folds, penalties)
    else:
        scores, duals, bias = _dual_ridge(lambda x: x @ x.T, points, one_hot, folds, penalties)
        weights = points.T[None] @ duals
    return Fits(_resolved(scores, 1, points), weights, weights[:, :0], bias)


def kernel(points: Any, one_hot: Any, folds: Any, penalties: Sequence[float], landmarks: Any) -> Fits:
    """Kernel ridge regression: exact if all rows are landmarks, and otherwise by Nyström's method."""
    xp, sharpness = namespace(points), sharpness_for(points.shape[1])

    def gram_of(rows: Any) -> Any:
        return similarity(rows, rows, sharpness)

    if len(landmarks) == len(points):
        scores, coefficients, bias = _dual_ridge(gram_of, points, one_hot, folds, penalties)
    else:
        root = inverse_root(gram_of(landmarks), _ROUNDING * len(landmarks))
        whitened = backend.map_chunks(
            lambda x: _times_upper(similarity(x, landmarks, sharpness), root), points
        )
        scores, weights, bias = _primal_ridge(whitened, one_hot, folds, penalties)
        coefficients = root[None] @ weights
    weights = xp.zeros((len(bias), points.shape[1], one_hot.shape[1]), bias.dtype)
    return Fits(_resolved(scores, 1, points), weights, coefficients, bias)


def prototypes(points: Any, one_hot: Any, folds: Any, classes: Sequence[int]) -> Fits:
    """Nearness to each class's mean, for tasks with so many ``classes``."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    centre = used.T @ points / used.sum()
    points = points - centre
    sums, sizes = points.T @ one_hot, one_hot.sum(0)
    of_task = np.eye(len(classes), dtype=points.dtype).repeat(classes, 1)
    between = of_task @ ((sums**2).sum(0) / xp.maximum(sizes, 1))
    total = xp.einsum("nd,nd->n", points, points) @ used
    spread = ((total - between) / xp.maximum(of_task @ xp.maximum(sizes - 1, 0), 1))[None] @ of_task

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own, labels = points[rows], one_hot[rows] * inside
        weights, bias = nearest_mean(sums - own.T @ labels, sizes - labels.sum(0), spread)
        return (own @ weights + bias)[None]

    weights, bias = nearest_mean(sums, sizes, spread)
    scores = _resolved(join_folds(held_out, folds, (1, len(sizes))), total[0] / used.sum(), points)
    return Fits(scores, weights[None], weights[None, :0], bias - centre @ weights)


def nearest_mean(sums: Any, sizes: Any, spread: Any = 0) -> tuple[Any, Any]:
    """The weights and bias of minus half the squared distance to each mean of ``sums [width, classes]``.

    Noise puts the mean of n points ``spread / n`` farther from everything, so that much is taken off.
    """
    sizes = namespace(sizes).maximum(sizes, 1)[None]
    means = sums / sizes
    return means, (spread / sizes - (means**2).sum(0, keepdims=True)) / 2


def _primal_ridge(points: Any, one_hot: Any, folds: Any, penalties: Sequence[float]) -> tuple[Any, Any, Any]:
    """Ridge regression from the columns' products, minus each fold's. It centres the points in place."""
    xp, used = namespace(points), (folds >= 0)[:, None].astype(points.dtype)
    count, centre, targets = used.sum(), used.T @ points / used.sum(), _centred(one_hot, used)
    points -= centre

    def products(fold: Any, rows: Any, inside: Any) -> tuple[Any, Any]:
        own = points[rows]
        own *= inside
        return own.T @ own, own.T @ targets[rows]

    grams, moments = backend.map_folds(products, folds)
    gram, moment = grams.sum(0), moments.sum(0)
    ridges = _ridges(penalties, gram)

    def solved(gram: Any, moment: Any) -> Any:
        return map_values(lambda ridge: solve(gram, ridge, moment), ridges)

    def held_out(fold: Any, rows: Any, inside: Any) -> Any:
        own, rest = points[rows], xp.maximum(count - inside.sum(), 1)
        mean, level = -inside.T @ own / rest, -inside.T @ targets[rows] / rest
        weights = solved(
            gram - grams[fold] - rest * mean.T * mean, moment - moments[fold] - rest * mean.T * level
        )
        own -= mean
        return xp.einsum("nd,pdc->pnc", own, weights, optimize=True)

    weights = solved(gram, moment)
    scores = join_folds(held_out, folds, (len(ridges), one_hot.shape[1]))
    return scores, weights, -(centre[None] @ weights)[:, 0]


def _dual_ridge(
    gram_of: Callable[[Any], Any], points: Any, one_hot: Any, folds: Any, penalties: Sequence[float]
) -> tuple[Any, Any, Any]:
    """Ridge regression from the rows' products K. Fold residuals are G_FF^-1 (GY)_F, G = (K + penalty)^-1.

    Rows are scrambled, since G's rounding errors are alike for adjacent rows, and would tell sorted labels.
    """
    xp, order = namespace(points), sample_rows(folds, len(folds))
    gram, one_hot, folds = gram_of(points[order]), one_hot[order], folds[order]
    used = (folds >= 0)[:, None].astype(gram.dtype)
    gram *= used
    gram *= used.T
    targets = _centred(one_hot, used)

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

        return join_folds(held_out, folds, (1, one_hot.shape[1]))[0], duals, bias[0]

    (scores, duals, bias), places = map_values(fit, _ridges(penalties, gram)), xp.argsort(order)
    return scores[:, places], duals[:, places], bias


def _resolved(scores: Any, unit: Any, points: Any) -> Any:
    """Held-out scores without their last digits, and 0 if no point differs from the centre.

    They come from subtracting a fold's labels, of which rounding leaves a trace that would decide every tie.
    """
    xp, step = namespace(scores), _RESOLUTION * unit + 1e-30
    return xp.round(scores / step) * (step * points.any()).astype(scores.dtype)


def _ridges(penalties: Sequence[float], gram: Any) -> Any:
    return namespace(gram).maximum(np.array(penalties, gram.dtype), _ROUNDING * gram.trace())


def _centred(one_hot: Any, used: Any) -> Any:
    """Scores leave out the class shares, which would tell a fold's labels by their absence."""
    return (one_hot - used.T @ one_hot / used.sum()) * used


def _times_upper(rows: Any, upper: Any) -> Any:
    """``rows @ upper``, without most of the zeros below the diagonal."""
    ends = np.linspace(0, len(upper), 5).astype(int)
    parts = [rows[:, :stop] @ upper[:stop, start:stop] for start, stop in pairwise(ends)]
    return namespace(rows, upper).concatenate(parts, 1)
