"""What held-out predictions can promise: the accuracy of accepted rows, and the recall of flagged ones."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, betainc, betaincinv

from jaxtask._core.sampling import effective_rows

LEVEL = 0.9
BY_TASK = "confidence", "right", "labels", "predictions", "likelihood"
_FIRST_START = 2.5  # times the fewest rows, which leaves room for two errors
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
        f"To promise a recall of {100 * recall:g}% takes at least {fewest_rows(recall):,} different "
        f"held-out rows of {name!r}. Label more of them and train again, or lower --recall."
    )


def fewest_rows(share: float) -> int:
    """How many held-out rows must all be right to promise that this share of new ones will be.

    >>> fewest_rows(0.95)
    45
    """
    return int(np.ceil(np.log(1 - LEVEL) / np.log(share)))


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
    _promises: dict[tuple[float, int | None], Promise] = field(default_factory=dict, init=False)

    @cached_property
    def tasks(self) -> list["Answers"]:
        """Those of each task."""
        columns = {name: own for name in (*BY_TASK, "weights") if (own := getattr(self, name)) is not None}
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
        """``[classes + 1, tasks]``: each label's least confidence, which few of a class's errors exceed.

        That is half of any class, and few enough of a rare one that it loses at most a quarter of its new
        rows. Rare classes that are too small to judge alone are judged together.
        """
        floors = np.zeros((self.predictions.max() + 2, self.right.shape[1]))
        for task, labels in enumerate(self.labels.T):
            errors = np.flatnonzero((labels >= 0) & ~self.right[:, task])
            errors = errors[np.argsort(-self.confidence[errors, task], kind="stable")]
            sizes = np.bincount(labels[labels >= 0])
            rare, small = rare_classes(sizes), sizes < _MORE_THAN_LUCK
            allowances = [(np.array(label), max(size // 2, 1)) for label, size in enumerate(sizes)]
            for some in (np.flatnonzero(rare & small), *np.flatnonzero(rare & ~small)):
                allowances.append((some, max(most_misses(sizes[some].sum(), _MOST_OF_RARE), 0)))
            for classes, allowed in allowances:
                barred = errors[np.isin(labels[errors], classes)][allowed:]
                np.maximum.at(floors[:, task], self.predictions[barred, task], self.confidence[barred, task])
        return floors

    def curve(self) -> pd.DataFrame:
        """For each ``confidence`` threshold: the ``share`` of rows that it accepts, and their ``accuracy``.

        The tasks' confidences multiply, and all of a row's labels must be right. ``low`` is the accuracy's
        Clopper-Pearson bound for that one threshold, at the effective sample size ``worth``. The accuracy is
        the lower of those with and without ``passes``, which was made to bar these very errors.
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
            accuracy, worth = (hits / total).min(0), np.nan_to_num(apart * total[1] ** 2 / squares[1])
        low = np.nan_to_num(betaincinv(accuracy * worth, (1 - accuracy) * worth + 1, 1 - LEVEL))
        curve = {"confidence": confidence[order][ends], "share": total[1] / weights[used].sum()}
        return pd.DataFrame(curve | {"accuracy": accuracy, "low": low, "worth": worth})

    def promise(self, accuracy: float, rows: int | None = None) -> Promise:
        """The lowest threshold that is shown to reach ``accuracy``. ``rows`` is how many have labels."""
        if (key := (accuracy, rows)) not in self._promises:
            self._promises[key] = _promise(self.curve(), accuracy, rows or len(self.groups))
        return self._promises[key]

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
    reached, worth = curve.accuracy.to_numpy(), curve.worth.to_numpy()
    if (last := _last_shown(reached, worth, accuracy)) >= 0:
        return Promise(curve.confidence[last], curve.share[last])
    hopeful = (reached > accuracy) & ((worth >= _MORE_THAN_LUCK) | (curve.share.to_numpy() > 0.5))
    for growth in _GROWTHS if hopeful.any() else ():
        if _last_shown(np.where(hopeful, reached, accuracy), growth * worth, accuracy) >= 0:
            return Promise(np.inf, 0.0, np.ceil(rows * growth))
    return Promise(np.inf, 0.0)


def _last_shown(reached: np.ndarray, rows: np.ndarray, accuracy: float) -> int:
    """The last of the falling thresholds whose ``rows`` pass a binomial test of this ``accuracy``, or -1.

    They are tested in order until one fails, from each of a few starts. The starts share the risk, and a
    sequence that reaches the next start hands its part on (the fallback procedure of Wiens 2003). So the
    chance that any threshold passes wrongly is at most ``1 - LEVEL``, however many there are.
    """
    if (most := rows.max(initial=0)) < (fewest := fewest_rows(accuracy)):
        return -1
    first = np.clip(most / 3, fewest, _FIRST_START * fewest)
    count = 1 if most < 4 * first else 1 + int(np.ceil(np.log2(most / first)))
    starts = np.unique(np.searchsorted(np.maximum.accumulate(rows), np.geomspace(first, most, count)))
    chances, last, risk = betainc(reached * rows, (1 - reached) * rows + 1, accuracy), -1, 0.0
    for start, own in zip(starts, np.split(chances, starts)[1:], strict=True):
        risk += (1 - LEVEL) / len(starts)
        passed = np.logical_and.accumulate(own <= risk)
        last = start + passed.sum() - 1 if passed[0] else last
        risk = risk if passed[-1] else 0
    return last


def _independence(values: np.ndarray, groups: np.ndarray) -> float:
    """The effective sample size, as a share of the rows."""
    return 1 if len(np.unique(groups)) == len(groups) else effective_rows(values, groups) / len(groups)
