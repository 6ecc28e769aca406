"""How far predictions can be trusted: novel rows, a shift in the data, and which can go unchecked."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, betaln

from jaxtask._core.sampling import effective_rows, scrambled
from jaxtask.classify.neighbours import squared_distances
from jaxtask.metrics.heads.forms import Scaling, scalings

LEVEL = 0.9
_BOUND = 0.98  # Each threshold's bound is stricter than the level, since the lowest of many is taken.
_GROWTHS = 1.05 ** np.arange(300)
_MOST_POINTS = 500
_MORE_THAN_LUCK = 10  # rows
_NEIGHBOURS = 2
_MOST_ENTRIES, _MOST_MEASURED = 2**24, 5000
_SIGNIFICANCE = 0.005  # of each of three tests
_SLACK = 1.1  # On confidence, which differs a little between the whole head and those of the folds.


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


def fewest_rows(accuracy: float) -> int:
    """How many held-out rows must all be right to promise this accuracy.

    >>> fewest_rows(0.95)
    77
    """
    return int(np.ceil(np.log(1 - _BOUND) / np.log(accuracy)))


class Answers(NamedTuple):
    """The held-out predictions of a pilot's rows.

    Attributes:
        confidence: ``[rows, tasks]``: each prediction's confidence; NaN if it is absent or not random.
        right: ``[rows, tasks]``: whether that prediction was right.
        groups: ``[rows]``: a number shared by the rows that were held out together.
    """

    confidence: np.ndarray
    right: np.ndarray
    groups: np.ndarray

    def of_task(self, task: int) -> "Answers":
        """Those of one task, by its index."""
        return Answers(self.confidence[:, [task]], self.right[:, [task]], self.groups)

    def curve(self) -> pd.DataFrame:
        """For each ``confidence`` threshold: the ``share`` of rows that reach it, and their ``accuracy``.

        The tasks' confidences multiply, and all of a row's labels must be right. ``low`` is the accuracy's
        Clopper-Pearson lower bound, at the effective sample size ``worth``.
        """
        confidence = self.confidence.astype(float).prod(1)
        used = np.isfinite(confidence)
        confidence, right = confidence[used], self.right[used].all(1)
        order = np.argsort(-confidence, kind="stable")
        counts = 1 + np.flatnonzero(np.diff(confidence[order], append=-1))
        counts = counts[:: -(len(counts) // _MOST_POINTS + 1)][::-1]
        accuracy = right[order].cumsum()[counts - 1] / counts
        alone = len(np.unique(self.groups[used])) == len(right)
        worth = counts * (1 if alone else effective_rows(right, self.groups[used]) / len(right))
        curve = {"confidence": confidence[order][counts - 1], "share": counts / len(right)}
        return pd.DataFrame(curve | {"accuracy": accuracy, "low": _bound(accuracy, worth), "worth": worth})

    def promise(self, accuracy: float, rows: int | None = None) -> Promise:
        """The lowest threshold whose lower bound meets ``accuracy``. ``rows`` is how many have labels."""
        curve = self.curve()
        if len(met := curve[curve.low >= accuracy]):
            return Promise(met.confidence.iloc[-1], met.share.iloc[-1])
        not_luck = (curve.worth >= _MORE_THAN_LUCK) | (curve.share > 0.5)
        hopeful = curve[(curve.accuracy > accuracy) & not_luck]
        bounds = _bound(hopeful.accuracy.to_numpy(), np.outer(_GROWTHS, hopeful.worth))
        growths = _GROWTHS[(bounds >= accuracy).any(1)]
        enough = np.ceil((rows or len(self.groups)) * growths[0]) if len(growths) else np.nan
        return Promise(np.inf, 0.0, enough)


def answers_of(
    confidence: np.ndarray, right: np.ndarray, groups: np.ndarray | None, at_random: np.ndarray
) -> Answers:
    """The answers that can back a promise: those of random rows. A confidence of 0 means no answer."""
    confidence = np.where((confidence > 0) & at_random[:, None], confidence, np.float32(np.nan))
    return Answers(confidence, right, (np.arange(len(right)) if groups is None else groups).astype(np.int32))


def _bound(accuracy: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(betaincinv(accuracy * rows, (1 - accuracy) * rows + 1, 1 - _BOUND))


class Trust(NamedTuple):
    """What a run keeps of its labelled rows, to check new ones by.

    Attributes:
        scaling: Turns features into the points between which distances are measured.
        points: The labelled rows, or a sample if they are many.
        novelties: ``[rows]``: each row's novelty, ignoring its own group; NaN if unmeasured or not random.
        answers: Their held-out predictions.
    """

    scaling: Scaling
    points: np.ndarray
    novelties: np.ndarray
    answers: Answers

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Relative distances ``[rows, 2]`` to the two nearest labelled rows. Their mean is the novelty."""
        return _nearness(self.scaling(_flat(features)), self.points) / self._usual

    @property
    def measured(self) -> int:
        """How many held-out rows the alarms are set on."""
        return int(np.isfinite(self.novelties).sum())

    def alarm(self, false_alarms: float) -> tuple[float, float]:
        """The novelty threshold whose false-alarm rate is at most ``false_alarms``, and its exact rate."""
        threshold, rank = _conformal(self.novelties, false_alarms)
        return threshold / self._usual, rank / (self.measured + 1)

    def is_shifted(self, novelty: np.ndarray, confidence: np.ndarray) -> bool:
        """Whether more rows than chance allows are very novel, more novel than usual, or less sure.

        ``confidence`` is ``[rows, tasks]``. Rows that repeat each other count once.
        """
        distinct = np.unique(novelty.round(5), return_index=True)[1]
        novelty, doubt = novelty[distinct] * self._usual, -_SLACK * confidence[distinct].prod(1)
        tests = (
            (novelty, self.novelties, 0.05),
            (novelty, self.novelties, 0.5),
            (doubt, -self.answers.confidence.prod(1), 0.25),
        )
        chances = (_chance_of_excess(new, known, share, self.answers.groups) for new, known, share in tests)
        return any(chance < _SIGNIFICANCE for chance in chances)

    @property
    def _usual(self) -> float:
        apart = self.novelties[self.novelties > 0]
        return float(np.median(apart)) if len(apart) else 1.0


def trust_of(features: np.ndarray, answers: Answers, at_random: np.ndarray) -> Trust:
    """Measures how novel the labelled rows are to each other, and keeps enough of them to compare with."""
    features, groups, order = _flat(features), answers.groups, np.argsort(scrambled(np.arange(len(features))))
    scaling = scalings(features, order >= 0)[0]
    sample = order[: max(_MOST_ENTRIES // features.shape[1], 100)]
    points, measured = scaling(features[sample]).astype(np.float16), order[at_random[order]][:_MOST_MEASURED]
    distances = _nearness(scaling(features[measured]), points, groups[measured], groups[sample])
    novelties = np.full(len(features), np.nan, np.float32)
    novelties[measured] = distances.mean(1)
    return Trust(scaling, points, novelties, answers)


def _flat(features: np.ndarray) -> np.ndarray:
    return features.reshape(len(features), -1).astype(np.float32, copy=False)


def _nearness(rows: np.ndarray, points: np.ndarray, *groups: np.ndarray) -> np.ndarray:
    """Each row's distances to its nearest points, outside its own group if given; NaN if too few are left."""
    found = np.empty((len(rows), _NEIGHBOURS))
    for block, squares in squared_distances(rows, points.astype(np.float32)):
        if groups:
            squares[groups[0][block, None] == groups[1][None]] = np.nan
        found[block] = np.sqrt(np.partition(squares, _NEIGHBOURS - 1, 1)[:, :_NEIGHBOURS])
    return found


def _conformal(held_out: np.ndarray, share: float) -> tuple[float, int]:
    """A threshold and its rank k from the top of n: a new value exceeds it with probability k / (n + 1)."""
    ordered = np.sort(held_out[np.isfinite(held_out)])
    rank = int(share * (len(ordered) + 1) + 1e-9)
    return float(ordered[-rank]) + 1e-6 if rank else np.inf, rank


def _chance_of_excess(new: np.ndarray, held_out: np.ndarray, share: float, groups: np.ndarray) -> float:
    """The beta-binomial probability that at least so many new values exceed the threshold for ``share``."""
    (threshold, rank), used = _conformal(held_out, share), np.isfinite(held_out)
    if not rank:
        return 1
    worth = effective_rows(held_out[used], groups[used]) / used.sum()
    a, b, n = worth * rank, worth * (used.sum() + 1 - rank), len(new)
    counts = np.arange((new > threshold).sum(), n + 1)
    ways = -np.log(n + 1) - betaln(counts + 1, n - counts + 1)
    return float(np.exp(ways + betaln(counts + a, n - counts + b) - betaln(a, b)).sum())
