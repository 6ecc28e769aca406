"""For one target, does the source with the lowest H(Y|Z) transfer best? H(Y) alone cannot tell."""

import math
from itertools import permutations

import numpy as np
import pandas as pd

FEWEST_SOURCES = 4  # Three have too few orders for p < 0.05.
_SHUFFLES = 5040


def _compared(pairs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Entropies and errors ``[sources, targets]``, of the targets that have a choice of sources."""
    known = pairs.reindex(columns=["source", "target", "conditional_entropy", "test_error"]).dropna()
    known = known[known.groupby("target").source.transform("size") > 1]
    entropy, error = (
        known.pivot(index="source", columns="target", values=name) for name in known.columns[2:]
    )
    return entropy, error


def choices(pairs: pd.DataFrame) -> pd.DataFrame:
    """For each target, the error by which each way of choosing a source exceeds the best source's."""
    entropy, error = _compared(pairs)
    lost = error - error.min()
    if lost.empty:
        return pd.DataFrame(
            columns=["target", "predicted", "best", "single", "lost", "single_lost", "random_lost"]
        )
    # A source cannot serve its own task, for which the next best on average stands in.
    single = lost.loc[lost.mean(axis=1).sort_values(kind="stable").index].notna().idxmax()
    table = pd.DataFrame({"predicted": entropy.idxmin(), "best": error.idxmin(), "single": single})
    return table.assign(
        lost=[lost.at[source, target] for target, source in table.predicted.items()],
        single_lost=[lost.at[source, target] for target, source in table.single.items()],
        random_lost=lost.mean(),
    ).reset_index()


def residuals(pairs: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    """The entropies and errors of ``_compared``, minus least-squares effects of source and target."""
    tables = _compared(pairs)
    known = tables[0].notna().to_numpy()
    normal = np.block([[np.diag(known.sum(1)), known], [known.T, np.diag(known.sum(0))]])
    effects = (np.linalg.lstsq(normal, np.r_[each.sum(axis=1), each.sum()])[0] for each in tables)
    return tuple(
        each - own[: len(known), None] - own[len(known) :] for each, own in zip(tables, effects, strict=True)
    )


def within_targets(pairs: pd.DataFrame) -> pd.DataFrame:
    """One row: the residuals' correlation, its p-value, and the means of ``choices``.

    Pairs share sources and targets, so p comes from shuffling whole sources and, apart, whole targets. It is
    the larger of the two, and one-sided.
    """
    x, y = (table.fillna(0).to_numpy(float) for table in residuals(pairs))
    row = {"sources": len(x), "targets": x.shape[1], "r": np.nan, "p": np.nan}
    if len(x) >= FEWEST_SOURCES and x.shape[1] > 2 and min(np.abs(x).max(), np.abs(y).max()) > 1e-5:
        row["r"] = np.sum(x * y) / np.sqrt(np.sum(x * x) * np.sum(y * y))
        row["p"] = max(_share_as_large(x @ y.T), _share_as_large(x.T @ y))
    return pd.DataFrame([row | choices(pairs).filter(like="lost").mean().to_dict()])


def _share_as_large(products: np.ndarray) -> float:
    """The share of row permutations of a square matrix whose trace is at least its own."""
    own = np.arange(len(products))
    if math.factorial(len(own)) <= _SHUFFLES:
        orders = np.array(list(permutations(own)))
    else:
        orders = np.vstack([own, np.random.default_rng(0).permuted(np.tile(own, (_SHUFFLES - 1, 1)), axis=1)])
    traces = products[orders, own].sum(1)
    return float(np.mean(traces >= traces[0] - 1e-12))
