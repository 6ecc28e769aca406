"""Distances between rows of features, a block at a time, so that memory is linear in the rows."""

from collections.abc import Iterator

import numpy as np

from jaxtask.metrics.heads.forms import scalings

_ENTRIES_AT_ONCE = 2**23
_ALL_PAIRS_UP_TO, _CELL, _CELLS_PER_ROW = 10_000, 1000, 3
_ROUNDING = 4e-6  # of squared distances between scaled points
_ROWS_FOR_DIMENSION = 500
_MOST_OF_CLASS = 0.75


def squared_distances(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields each block's slice of ``rows``, and its squared distances ``[block, others]``."""
    lengths, step = np.einsum("nd,nd->n", others, others), max(_ENTRIES_AT_ONCE // len(others), 1)
    for start in range(0, len(rows), step):
        some = rows[block := slice(start, start + step)]
        squares = (-2 * some) @ others.T
        squares += lengths[None]
        squares += np.einsum("nd,nd->n", some, some)[:, None]
        yield block, np.maximum(squares, 0, out=squares)


def as_points(features: np.ndarray) -> np.ndarray:
    """The features, centred and scaled to a mean squared length of 1."""
    return scalings(features, np.ones(len(features), bool))[0](features)


def means_of(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The mean of each group, for groups that are numbered from 0."""
    from scipy.sparse import coo_array

    weights = 1 / np.bincount(groups)[groups].astype(points.dtype)
    return coo_array((weights, (groups, np.arange(len(groups))))) @ points


def near_copies(points: np.ndarray, labels: np.ndarray, gap: float, chance: float) -> np.ndarray:
    """A group number for each of the scaled points, counting from 0 and shared by near duplicates.

    A row's copies are all that lie before a gap in its sorted distances: the last is under ``gap`` times as
    far as the next. That holds however many copies there are, and rows that are merely alike leave no gap.
    So that a tight class is no set of copies, a set is smaller than most of the row's class, and narrower
    than ``gap`` times the usual distance within it, and than ``gap`` squared times that between any two rows.
    In few dimensions such gaps are common, so the ratio is lowered until one has less than this ``chance``
    among evenly spread rows.
    """
    from scipy.sparse import coo_array, csgraph

    rows, classes = np.arange(len(points)), np.unique(labels, return_inverse=True)[1]
    means, some = means_of(points, classes), rows[:: len(rows) // _ROWS_FOR_DIMENSION + 1]
    spread = means_of(np.einsum("nd,nd->n", points, points), classes) - (means**2).sum(1)
    dimension = _dimension(points[some] - means[classes[some]])
    squared = min(gap, chance ** (1 / max(dimension - 1, 1))) ** 2
    farthest = 2 * squared * np.minimum(spread[classes], squared)
    most = np.maximum(_MOST_OF_CLASS * np.bincount(classes)[classes], 2)

    nearest, first = rows.copy(), rows.copy()
    for own, others in _cells(points):
        for block, squares in squared_distances(points[own], points[others]):
            squares[np.arange(len(squares)), np.searchsorted(others, own[block])] = np.inf
            close = squares.min(1) < farthest[own[block]]
            squares, asked = np.maximum(squares[close], _ROUNDING), own[block][close]
            ordered = np.sort(squares, 1)[:, :-1]
            ends = (ordered[:, :-1] < squared * ordered[:, 1:]) & (ordered[:, :-1] < farthest[asked, None])
            ends &= np.arange(2, ends.shape[1] + 2)[None] <= most[asked, None]
            reach = ordered[:, :-1].max(1, where=ends, initial=0)
            squares, asked, reach = squares[reach > 0], asked[reach > 0], reach[reach > 0]
            nearest[asked] = others[squares.argmin(1)]
            first[asked] = others[(squares <= reach[:, None]).argmax(1)]
    ends = np.tile(rows, 2), np.append(nearest, first)
    links = coo_array((np.ones(2 * len(rows)), ends), shape=(len(rows),) * 2)
    return csgraph.connected_components(links, directed=False)[1]


def _dimension(points: np.ndarray) -> float:
    """The points' effective dimension: the larger of two estimates, since duplicates can lower either.

    One is how many axes of equal variance would spread the points alike. For the other, a squared cosine is
    about chi-squared over the dimension, and so has a median of 0.455 over it.
    """
    squares = (points @ points.T).astype(float) ** 2 + 1e-100
    lengths = np.sqrt(squares.diagonal())
    cosines = squares / np.outer(lengths, lengths)
    return max(lengths.sum() ** 2 / squares.sum(), 0.455 / (float(np.median(cosines)) + 1e-9))


def _cells(points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields sets of rows and the rows to compare them with: all, or if many, those near the same anchor."""
    if len(points) <= _ALL_PAIRS_UP_TO:
        yield np.arange(len(points)), np.arange(len(points))
        return
    anchors = points[np.random.default_rng(0).choice(len(points), len(points) // _CELL, replace=False)]
    anchors = anchors / (np.linalg.norm(anchors, axis=1, keepdims=True) + 1e-30)
    cells = np.concatenate(
        [squares.argsort(1)[:, :_CELLS_PER_ROW].copy() for _, squares in squared_distances(points, anchors)]
    )
    for cell in np.unique(cells[:, 0]):
        yield np.flatnonzero(cells[:, 0] == cell), np.flatnonzero((cells == cell).any(1))
