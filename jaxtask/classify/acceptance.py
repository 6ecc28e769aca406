"""What held-out predictions can promise: the accuracy of accepted rows, and the recall of flagged ones."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, betaincinv

from jaxtask._core.sampling import effective_rows

LEVEL = 0.9
_BOUND = 0.98  # Each threshold's bound is stricter than the level, since the lowest of many is taken.
_GROWTHS = 1.05 ** np.arange(300)
_MOST_POINTS = 500
_MORE_THAN_LUCK = 10  # rows
_RARER, _DOMINANT = 3, 0.1
_MOST_OF_RARE = 0.25  # of a rare class's rows may be accepted under other labels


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


def too_few_to_recall(name: str, recall: float) -> str:
    """The message that says why no threshold can be set for a recall, and the remedy."""
    return (
        f"To promise a recall of {100 * recall:g}% takes at least {fewest_rows(recall, LEVEL):,} different "
        f"held-out rows of {name!r}. Label more of them and train again, or lower --recall."
    )


def fewest_rows(share: float, level: float = _BOUND) -> int:
    """How many held-out rows must all be right to promise that this share of new ones will be.

    >>> fewest_rows(0.95)
    77
    """
    return int(np.ceil(np.log(1 - level) / np.log(share)))


def most_misses(rows: int, share: float) -> int:
    """How many held-out rows a threshold may miss, if it is to miss at most this share of new rows.

    That holds with the confidence ``LEVEL`` (Wilks 1941). With too few rows for it, the result is -1.

    >>> most_misses(30, 0.25), most_misses(21, 0.1)
    (4, -1)
    """
    return int(np.sum(bdtr(np.arange(rows), rows, share) <= 1 - LEVEL)) - 1


def rare_classes(sizes: np.ndarray) -> np.ndarray:
    """Marks the classes that are dwarfed by one which has a good part of all the rows.

    >>> rare_classes(np.array([60, 35, 5, 0])).tolist()
    [False, False, True, False]
    """
    largest = sizes.max(initial=0)
    return (sizes > 0) & (_RARER * sizes < largest) & (largest >= _DOMINANT * sizes.sum())


@dataclass(frozen=True, eq=False)
class Answers:
    """The held-out predictions of a pilot's rows. All but ``groups`` are ``[rows, tasks]``.

    Attributes:
        confidence: Each prediction's confidence; NaN if it is absent or not random.
        right: Whether that prediction was right.
        labels: The index of the row's class; -1 where ``confidence`` is NaN, or a run did not keep it.
        predictions: The index of the predicted class.
        likelihood: The probability of the row's class.
        groups: ``[rows]``: a number shared by the rows that were held out together.
        weights: What each row counts for among new rows with other class shares; None if the shares stay.
    """

    confidence: np.ndarray
    right: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    likelihood: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that are not None."""
        return {each.name: own for each in fields(self) if (own := getattr(self, each.name)) is not None}

    @cached_property
    def tasks(self) -> list["Answers"]:
        """Those of each task."""
        columns = {name: own for name, own in self.arrays().items() if own.ndim == 2}
        tasks = range(self.right.shape[1])
        return [replace(self, **{name: own[:, [t]] for name, own in columns.items()}) for t in tasks]

    @property
    def complete(self) -> bool:
        """Whether there are answers, and the class of every one is known."""
        return bool((self.labels >= 0).any() and (np.isnan(self.confidence) | (self.labels >= 0)).all())

    @property
    def row_weights(self) -> np.ndarray:
        """``[rows]``: the weights of the task whose class shares have changed most."""
        if self.weights is None:
            return np.ones(len(self.groups))
        return self.weights[:, self.weights.var(0).argmax()]

    def passes(self, predictions: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """``[rows, tasks]``: whether a prediction is too confident to hide much of some other class."""
        floors = self._floors
        return confidence > floors[np.minimum(predictions, len(floors) - 1), np.arange(floors.shape[1])[None]]

    @cached_property
    def _floors(self) -> np.ndarray:
        """``[classes + 1, tasks]``: each label's least confidence, which few of a class's errors exceed."""
        floors = np.zeros((self.predictions.max() + 2, self.right.shape[1]))
        for task, labels in enumerate(self.labels.T):
            errors = np.flatnonzero((labels >= 0) & ~self.right[:, task])
            errors = errors[np.argsort(-self.confidence[errors, task], kind="stable")]
            for classes, allowed in _allowances(np.bincount(labels[labels >= 0])):
                barred = errors[np.isin(labels[errors], classes)][allowed:]
                np.maximum.at(floors[:, task], self.predictions[barred, task], self.confidence[barred, task])
        return floors

    def curve(self) -> pd.DataFrame:
        """For each ``confidence`` threshold: the ``share`` of rows that it accepts, and their ``accuracy``.

        The tasks' confidences multiply, and all of a row's labels must be right. ``low`` is the accuracy's
        Clopper-Pearson lower bound, at the effective sample size ``worth``. Since ``passes`` was made to bar
        these very errors, it gets no credit for that: the accuracy is the lower of those with and without it.
        """
        confidence, right = self.confidence.astype(float).prod(1), self.right.min(1)
        used, weights = np.isfinite(confidence), self.row_weights
        order = np.argsort(-confidence, kind="stable")[: used.sum()]
        ends = np.flatnonzero(np.diff(confidence[order], append=-1))
        ends = ends[:: -(len(ends) // _MOST_POINTS + 1)][::-1]
        both = np.stack([weights, weights * self.passes(self.predictions, self.confidence).all(1)])
        total, hits, squares = (
            own[:, order].cumsum(1)[:, ends] for own in (both, both * right[None], both**2)
        )
        apart = _independence(right[used], self.groups[used])
        with np.errstate(invalid="ignore"):
            accuracy, worth = (hits / total).min(0), apart * total[1] ** 2 / squares[1]
        curve = {"confidence": confidence[order][ends], "share": total[1] / weights[used].sum()}
        return pd.DataFrame(curve | {"accuracy": accuracy, "low": _bound(accuracy, worth), "worth": worth})

    def promise(self, accuracy: float, rows: int | None = None) -> Promise:
        """The lowest threshold whose lower bound meets ``accuracy``. ``rows`` is how many have labels."""
        if (key := (accuracy, rows)) not in self._promises:
            self._promises[key] = _promise(self.curve(), accuracy, rows or len(self.groups))
        return self._promises[key]

    @cached_property
    def _promises(self) -> dict[Any, Promise]:
        return {}

    def flagging(self, task: int, label: int, recall: float) -> float:
        """The probability of a class from which to flag rows, in order to find ``recall`` of that class.

        It is 0 if the class has too few held-out rows to promise that.
        """
        own = self.labels[:, task] == label
        likelihood = self.likelihood[own, task]
        apart = _independence(likelihood, self.groups[own]) if self.complete else 0
        missed = most_misses(round(apart * own.sum()), 1 - recall)
        return float(np.sort(likelihood)[int(missed / apart)]) if missed >= 0 else 0.0


def answers_of(
    labels: np.ndarray,
    predictions: np.ndarray,
    confidence: np.ndarray,
    likelihood: np.ndarray,
    groups: np.ndarray | None,
    at_random: np.ndarray,
) -> Answers:
    """The answers that can back a promise: those of random rows. A confidence of 0 means no answer."""
    used, right = (confidence > 0) & at_random[:, None], (labels == predictions) & (likelihood > 0)
    groups = (np.arange(len(right)) if groups is None else groups).astype(np.int32)
    confidence, labels = np.where(used, confidence, np.float32(np.nan)), np.where(used, labels, -1)
    return Answers(confidence, right, labels.astype(np.int32), predictions, likelihood, groups)


def _promise(curve: pd.DataFrame, accuracy: float, rows: int) -> Promise:
    if len(met := curve[curve.low >= accuracy]):
        return Promise(met.confidence.iloc[-1], met.share.iloc[-1])
    not_luck = (curve.worth >= _MORE_THAN_LUCK) | (curve.share > 0.5)
    hopeful = curve[(curve.accuracy > accuracy) & not_luck]
    bounds = _bound(hopeful.accuracy.to_numpy(), np.outer(_GROWTHS, hopeful.worth))
    growths = _GROWTHS[(bounds >= accuracy).any(1)]
    return Promise(np.inf, 0.0, np.ceil(rows * growths[0]) if len(growths) else np.nan)


def _allowances(sizes: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Sets of classes, and how many of their held-out rows may be accepted under another label.

    That is half of any class, and few enough of a rare one that it loses at most a quarter of its new rows.
    Rare classes that are too small to judge alone are judged together.
    """
    rare, classes = rare_classes(sizes), np.arange(len(sizes))
    small = rare & (sizes < _MORE_THAN_LUCK)
    for label, size in enumerate(sizes):
        yield classes[[label]], max(size // 2, 1)
    for some in (classes[small], *classes[rare & ~small, None]):
        yield some, max(most_misses(sizes[some].sum(), _MOST_OF_RARE), 0)


def _independence(values: np.ndarray, groups: np.ndarray) -> float:
    """The effective sample size, as a share of the rows."""
    return 1 if len(np.unique(groups)) == len(groups) else effective_rows(values, groups) / len(groups)


def _bound(accuracy: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(betaincinv(accuracy * rows, (1 - accuracy) * rows + 1, 1 - _BOUND))
