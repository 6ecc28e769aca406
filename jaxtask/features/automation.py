"""Which predictions can be accepted unchecked at a given accuracy, by the confidence of held-out ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from jaxtask._core.errors import InputError
from jaxtask.data.groups import effective_rows

LEVEL = 0.9
_BOUND = 0.98  # Each threshold's bound is stricter than the level, since the lowest of many is taken.
_GROWTHS = 1.05 ** np.arange(300)
_MOST_POINTS = 500
_MORE_THAN_LUCK = 10  # rows


class Promise(NamedTuple):
    """A ``confidence`` threshold for accepting predictions, and the ``share`` of held-out rows that reach it.

    If none does, ``enough`` estimates how many held-out rows would give a threshold; NaN if no number would.
    """

    confidence: float
    share: float
    enough: float = np.nan


def refusal(accuracy: float, enough: float) -> str:
    """The message that says why no prediction can be accepted at this accuracy, and the remedy."""
    if np.isfinite(enough):
        return (
            f"There are too few held-out rows to promise {100 * accuracy:g}%. At this error rate, about "
            f"{enough:,.0f} rows in all would be enough."
        )
    return (
        f"To promise {100 * accuracy:g}% takes at least {fewest_rows(accuracy):,} held-out rows, of which "
        "the most confident reach that accuracy. Label more rows, try another model, or lower --accuracy."
    )


def require_share(name: str, value: float | None, example: float) -> None:
    """Refuses a value that is not strictly between 0 and 1, such as a percentage. None passes."""
    if value is not None and not 0 < value < 1:
        raise InputError(
            f"{name} must lie between 0 and 1, such as {example} for {example:.0%}, not {value:g}."
        )


def fewest_rows(accuracy: float) -> int:
    """How many held-out rows must all be right to promise this accuracy.

    >>> fewest_rows(0.95)
    77
    """
    return int(np.ceil(np.log(1 - _BOUND) / np.log(accuracy)))


def acceptance_curve(confidence: np.ndarray, right: np.ndarray, groups: np.ndarray | None) -> pd.DataFrame:
    """For each ``confidence`` threshold: the ``share`` of rows that reach it, and their ``accuracy``.

    ``low`` is the accuracy's Clopper-Pearson lower bound, at the effective sample size ``worth``.
    """
    order = np.argsort(-confidence, kind="stable")
    counts = 1 + np.flatnonzero(np.diff(confidence[order], append=-1))
    counts = counts[:: -(len(counts) // _MOST_POINTS + 1)][::-1]
    accuracy = right[order].cumsum()[counts - 1] / counts
    worth = counts * (effective_rows(right, groups) / len(right) if len(right) else 1)
    return pd.DataFrame(
        {
            "confidence": confidence[order][counts - 1].astype(float),
            "share": counts / len(right),
            "accuracy": accuracy,
            "low": _bound(accuracy, worth),
            "worth": worth,
        }
    )


def promise(curve: pd.DataFrame, accuracy: float, rows: int) -> Promise:
    """The lowest threshold on a curve of ``rows`` held-out rows whose lower bound meets ``accuracy``."""
    if len(met := curve[curve.low >= accuracy]):
        return Promise(met.confidence.iloc[-1], met.share.iloc[-1])
    hopeful = curve[(curve.accuracy > accuracy) & ((curve.worth >= _MORE_THAN_LUCK) | (curve.share > 0.5))]
    bounds = _bound(hopeful.accuracy.to_numpy(), np.outer(_GROWTHS, hopeful.worth))
    growths = _GROWTHS[(bounds >= accuracy).any(1)]
    return Promise(np.inf, 0.0, np.ceil(rows * growths[0]) if len(growths) else np.nan)


def _bound(accuracy: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(betaincinv(accuracy * rows, (1 - accuracy) * rows + 1, 1 - _BOUND))
