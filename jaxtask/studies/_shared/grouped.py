"""Two tasks on rows that come in groups, such as a subject's. The groups are what is independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Grouped(NamedTuple):
    """Each group's summed held-out ``losses`` and ``rows``, and the rows that count as one independent."""

    losses: np.ndarray
    rows: np.ndarray
    design_effect: float


def by_group(source: np.ndarray, target: np.ndarray, groups: np.ndarray) -> Grouped:
    """The held-out H(Y|Z) with each group left out whole, and Rao and Scott's correction of a G-test.

    Labels are 0 or more. With a row in each group, the loss is that of ``estimator="heldout"``.
    """
    from scipy.optimize import minimize_scalar

    z, y, g = (pd.factorize(each)[0] for each in (source, target, groups))
    pair = pd.factorize(z * len(y) + y)[0]
    _, first, n = np.unique(pair * len(y) + g, return_index=True, return_counts=True)
    z, y, g, pair, rows = z[first], y[first], g[first], pair[first], n.sum()

    def total(key: np.ndarray) -> np.ndarray:
        own = pd.factorize(key)[0]
        return np.bincount(own, n)[own]

    of_z, of_y, of_g, own_z, own_y = map(total, (z, y, g, g * rows + z, g * rows + y))
    marginal = (of_y - own_y + 0.5) / (rows - of_g + 0.5 * (y.max() + 1))
    in_class, in_cell = of_z - own_z, total(pair) - n

    def losses(power: float) -> np.ndarray:
        return n * np.log((in_class + 2.0**power) / (in_cell + 2.0**power * marginal))

    best = minimize_scalar(lambda power: losses(power).sum(), bounds=(-10, 20), options={"xatol": 0.2}).x
    # The mean of Pearson's statistic if the tasks were unrelated, from the pairs of rows within each group.
    chance = n @ (n * (rows / of_z) * (rows / of_y) - own_z * rows / of_z - own_y * rows / of_y + of_g) / rows
    effect = max(chance / max(z.max() * y.max(), 1), 1)
    return Grouped(np.bincount(g, min(losses(best), losses(40), key=np.sum)), np.bincount(g, n), effect)
