"""Groups of related rows, and the one place that draws rows, splits and folds, keeping groups whole.

``folds`` and its parts also take traced JAX arrays. Stored runs depend on what ``draw_share`` draws.
"""

from typing import Any

import numpy as np

FOLDS = 10
FEW = 30  # rows or groups per class, below which one of every class is held out together
MIXED = -2


def strata_of(labels: Any, groups: Any) -> Any:
    """Each row's label, or ``MIXED`` if its group has several.

    >>> strata_of(np.array([0, 0, 0, 1, 1]), np.array([7, 7, 8, 8, 9])).tolist()
    [0, 0, -2, -2, 1]
    """
    xp = labels.__array_namespace__()
    order = xp.lexsort((labels, groups))
    lowest = labels[order[xp.searchsorted(groups[order], groups)]]
    highest = labels[order[xp.searchsorted(groups[order], groups, "right") - 1]]
    return xp.where(lowest == highest, labels, MIXED)


def first_of_group(groups: Any) -> Any:
    """For each row, the first row of its group."""
    xp = groups.__array_namespace__()
    order = xp.argsort(groups, stable=True)
    return order[xp.searchsorted(groups[order], groups)]


def ranks_within(strata: Any, keys: Any) -> tuple[Any, Any]:
    """Each row's place in its stratum, in the order of the keys, and the size of that stratum."""
    xp = strata.__array_namespace__()
    order = xp.lexsort((keys, strata))
    start = xp.searchsorted(strata[order], strata)
    return xp.argsort(order) - start, xp.searchsorted(strata[order], strata, "right") - start


def scrambled(numbers: Any) -> Any:
    """Hashes of the numbers. Sorting by them gives a pseudo-random order that needs no seed."""
    keys = numbers.astype(np.uint32)
    for factor in (0x9E3779B1, 0x7FEB352D, 0x846CA68B):
        keys = keys * np.uint32(factor)
        keys = keys ^ (keys >> 15)
    return keys


def count_distinct(values: Any, used: Any) -> Any:
    """The number of distinct ``values`` where ``used`` is true. Those values must be 0 or more."""
    xp = used.__array_namespace__()
    return (xp.diff(xp.sort(xp.where(used, values, -1)), prepend=-1) > 0).sum()


def are_few(labels: Any, groups: Any) -> Any:
    """Whether the labelled rows have under ``FEW`` groups per class."""
    return count_distinct(groups, labels >= 0) < FEW * count_distinct(labels, labels >= 0)


def is_testable(labels: Any, groups: Any) -> bool:
    """Whether two classes each have rows that can be held out apart."""
    pairs = None if groups is None else groups * (labels.max(initial=0) + np.int64(2)) + labels
    owners = labels if pairs is None else labels[np.unique(pairs, return_index=True)[1]]
    return int(np.sum(np.bincount(owners[owners >= 0]) > 1)) > 1


def folds(labels: Any, groups: Any = None) -> Any:
    """Each row's fold for cross-validation, or -1 if it has no label.

    With few rows per class, holding one out would handicap its own class, so a fold takes one of every class.
    Otherwise the labels play no part, and tasks share their folds. Two groups always give two folds.

    >>> folds(np.array([0, 0, 1, 1, -1])).tolist()
    [0, 1, 1, 0, -1]
    """
    xp, used = labels.__array_namespace__(), labels >= 0
    rows = xp.arange(len(labels))
    groups = xp.where(used, rows if groups is None else groups, -1)
    first, keys = first_of_group(groups), scrambled(xp.cumsum(used))
    leads = used & (first == rows)
    strata = xp.where(leads, strata_of(labels, groups), -1)
    by_class = are_few(labels, groups) & (ranks_within(strata, keys)[1] > 1)
    turns = ranks_within(xp.where(leads & ~by_class, MIXED, strata), keys)[0]
    return xp.where(used, turns[first] % FOLDS, -1)


def by_turns(rng: np.random.Generator, labels: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """A stratified random order of the rows. A class's rows come in pairs, so that none is alone."""
    if groups is not None:
        _, firsts, own = np.unique(groups, return_index=True, return_inverse=True)
        order = by_turns(rng, strata_of(labels, groups)[firsts])
        return np.argsort(np.argsort(order)[own], kind="stable")
    place, size = ranks_within(labels, rng.random(len(labels)))
    classes = np.unique(labels, return_inverse=True)[1]
    turn = (place // 2 + rng.random(len(labels))[classes]) / np.ceil(size / 2)
    return np.lexsort((place, turn))


def some_of_each(rows: np.ndarray, labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """A sorted random sample of ``rows``, with at most ``most`` per class of ``labels``."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return np.sort(shuffled[ranks_within(labels[shuffled], np.arange(len(rows)))[0] < most])


def draw_share(
    rng: np.random.Generator, labels: np.ndarray, groups: np.ndarray | None, share: float
) -> np.ndarray:
    """A mask of a random ``share`` of the rows or groups per class. At least one per class is left out."""
    if groups is not None:
        _, firsts, own = np.unique(groups, return_index=True, return_inverse=True)
        return draw_share(rng, strata_of(labels, groups)[firsts], None, share)[own]
    order = np.lexsort((rng.random(len(labels)), labels))
    spare = order[1:][labels[order[1:]] == labels[order[:-1]]]
    count = min(max(round(share * len(labels)), 1), len(spare))
    drawn = np.zeros(len(labels), bool)
    drawn[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]] = True
    return drawn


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
