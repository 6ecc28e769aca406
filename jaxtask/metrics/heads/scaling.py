"""Features of any scale as points whose mean squared length is 1."""

from typing import Any, NamedTuple

import numpy as np

from jaxtask.metrics._backend import namespace

_OUTLIER = 20  # times as far from the median as most rows lie
_LONGEST = 4
_ROWS_FOR_MEDIAN = 2000
_SPREAD_OF_SIZE, _MIXED_UNITS = 0.3, 10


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
