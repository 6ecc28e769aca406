"""Rows that are not independent: those of one image, or of one subject."""

import numpy as np

from jaxtask._core.sampling import first_of_group


def joined(*keys: np.ndarray | None) -> np.ndarray | None:
    """A group number per row, shared by rows equal in any key; None if no rows are. -1 equals nothing.

    >>> joined(np.array([0, 0, 1, -1, -1]), np.array([0, 1, 1, 2, 3])).tolist()
    [0, 0, 0, 1, 2]
    """
    linking = [key for key in keys if key is not None and (np.bincount(key[key >= 0]) > 1).any()]
    if not linking:
        return None
    from scipy.sparse import coo_array, csgraph

    rows = np.arange(len(linking[0]))
    firsts = [np.where(key < 0, rows, first_of_group(key)) for key in linking]
    ends = np.tile(rows, len(firsts)), np.concatenate(firsts)
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(rows),) * 2)
    return csgraph.connected_components(links, directed=False)[1]


def members_of(groups: np.ndarray | None) -> list[np.ndarray]:
    """The rows of each group that has several.

    >>> members_of(np.array([0, 1, 0, 2, 2]))
    [array([0, 2]), array([3, 4])]
    """
    if groups is None or not len(rows := np.flatnonzero(np.bincount(groups)[groups] > 1)):
        return []
    rows = rows[np.argsort(groups[rows], kind="stable")]
    return np.split(rows, 1 + np.flatnonzero(np.diff(groups[rows])))


def effective_rows(values: np.ndarray, groups: np.ndarray | None) -> float:
    """The effective sample size: how many independent rows would give these values' mean as precisely.

    >>> effective_rows(np.array([0, 0, 1, 1, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 2, 2, 3, 3]))
    3.0
    """
    if groups is None:
        return len(values)
    _, own, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fewest, deviations = len(values) ** 2 / np.sum(sizes**2.0), values - values.mean()
    between = np.sum(np.bincount(own, deviations) ** 2) * len(sizes) / max(len(sizes) - 1, 1)
    if not deviations.any() or len(sizes) < 2:  # Nothing shows how alike a group's rows are.
        return float(fewest)
    return float(len(values) / max(between / np.sum(deviations**2), 1))
