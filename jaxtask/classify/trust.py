"""What a classifier keeps of its labelled rows, and how unlike them new rows are: novelty, and shift."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, betaln

from jaxtask._core.sampling import effective_rows, scrambled
from jaxtask.classify.acceptance import Answers
from jaxtask.classify.neighbours import squared_distances
from jaxtask.metrics.heads.forms import Scaling, scalings

_NEIGHBOURS = 2
_MOST_ENTRIES, _MOST_MEASURED = 2**24, 5000
_TAILS = (
    0.05,
    0.5,
    0.25,
)  # The shares of held-out rows that are very novel, more novel than usual, and unsure.
_SIGNIFICANCE = 0.005  # of each of these three tests
_SLACK = 1.1  # On confidence, which differs a little between the whole head and those of the folds.


@dataclass(frozen=True, eq=False)
class Trust:
    """What a run keeps of its labelled rows, to check new ones by.

    Attributes:
        scaling: Turns features into the points between which distances are measured.
        points: The labelled rows, or a sample if they are many.
        novelties: ``[rows]``: each row's novelty, ignoring its own group; NaN if unmeasured or not random.
        answers: Their held-out predictions.
        calibrated: Whether the measured rows are a calibration sample, and so stand for the real inputs.
        rows: How many rows have labels, if ``answers`` has only some of them.
    """

    scaling: Scaling
    points: np.ndarray
    novelties: np.ndarray
    answers: Answers
    calibrated: bool = False
    rows: int | None = None

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Relative distances ``[rows, 2]`` to the two nearest labelled rows. Their mean is the novelty."""
        return _nearness(self.scaling(_flat(features)), self._points) / self._usual

    @property
    def measured(self) -> int:
        """How many held-out rows the alarms are set on."""
        return int(np.isfinite(self.novelties).sum())

    def alarm(self, false_alarms: float) -> tuple[float, float]:
        """The novelty threshold whose false-alarm rate is at most ``false_alarms``, and its exact rate."""
        threshold, beyond = _conformal(self.novelties, false_alarms)
        return threshold / self._usual, len(beyond) / (self.measured + 1)

    def tails(self, weights: np.ndarray) -> list["Tail"]:
        """The tails of the held-out rows, with these weights, for the three kinds of ``oddness``."""
        held_out = self.novelties, self.novelties, -self.answers.confidence.prod(1)
        return [tail_of(*each, self.answers.groups, weights) for each in zip(held_out, _TAILS, strict=True)]

    def oddness(self, distances: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """``[3, rows]``: the values whose tails a shift fills. Rows that repeat each other count once."""
        distinct = np.unique(distances.round(5) @ [1, 1j], return_index=True)[1]
        novelty = distances[distinct].mean(1) * self._usual
        return np.stack([novelty, novelty, -_SLACK * confidence[distinct].prod(1)])

    @cached_property
    def _points(self) -> np.ndarray:
        return self.points.astype(np.float32)

    @cached_property
    def _usual(self) -> float:
        apart = self.novelties[self.novelties > 0]
        return float(np.median(apart)) if len(apart) else 1.0


class Tail(NamedTuple):
    """A ``threshold``, and the beta distribution of the share of new values above it, if nothing shifts."""

    threshold: float
    above: float
    below: float

    def chance_of(self, new: np.ndarray) -> float:
        """The beta-binomial probability that at least so many new values exceed the threshold."""
        (threshold, a, b), n = self, len(new)
        counts = np.arange((new > threshold).sum(), n + 1)
        ways = -np.log(n + 1) - betaln(counts + 1, n - counts + 1)
        return float(np.exp(ways + betaln(counts + a, n - counts + b) - betaln(a, b)).sum())

    def ceiling(self, risk: float) -> float:
        """A share that the true one exceeds with this probability."""
        return float(betaincinv(self.above, self.below, 1 - risk))


def tail_of(held_out: np.ndarray, share: float, groups: np.ndarray, weights: np.ndarray) -> Tail:
    """The tail that holds a ``share`` of the held-out values. With too few of them, nothing can enter it."""
    (threshold, beyond), used = _conformal(held_out, share), np.isfinite(held_out)
    if not len(beyond):
        return Tail(np.inf, 1, 1)
    total, above = weights[used].sum(), weights[beyond].sum()
    worth = effective_rows(held_out[used], groups[used]) / used.sum() * total / (weights[used] ** 2).sum()
    return Tail(threshold, worth * above, worth * (total + 1 - above))


def is_shifted(oddness: np.ndarray, *readings: list[Tail]) -> bool:
    """Whether a batch has more rows in one of the tails than chance allows, on every reading of that tail."""
    tests = zip(oddness, *readings, strict=True)
    return any(all(tail.chance_of(new) < _SIGNIFICANCE for tail in tails) for new, *tails in tests)


def trust_of(
    features: np.ndarray,
    answers: Answers,
    at_random: np.ndarray,
    calibrated: bool = False,
    learned: np.ndarray | None = None,
) -> Trust:
    """Measures how novel the labelled rows are to all or to the ``learned`` ones, of which it keeps some."""
    features, groups, order = _flat(features), answers.groups, np.argsort(scrambled(np.arange(len(features))))
    scaling = scalings(features, order >= 0)[0]
    sample = (order if learned is None else order[learned[order]])[
        : max(_MOST_ENTRIES // features.shape[1], 100)
    ]
    points, measured = scaling(features[sample]).astype(np.float16), order[at_random[order]][:_MOST_MEASURED]
    distances = _nearness(scaling(features[measured]), _flat(points), groups[measured], groups[sample])
    novelties = np.full(len(features), np.nan, np.float32)
    novelties[measured] = distances.mean(1)
    return Trust(scaling, points, novelties, answers, calibrated)


def _flat(features: np.ndarray) -> np.ndarray:
    return features.reshape(len(features), -1).astype(np.float32, copy=False)


def _nearness(rows: np.ndarray, points: np.ndarray, *groups: np.ndarray) -> np.ndarray:
    """Each row's distances to its nearest points, outside its own group if given; NaN if too few are left."""
    found = np.empty((len(rows), _NEIGHBOURS))
    for block, squares in squared_distances(rows, points):
        if groups:
            squares[groups[0][block, None] == groups[1][None]] = np.nan
        found[block] = np.sqrt(np.partition(squares, _NEIGHBOURS - 1, 1)[:, :_NEIGHBOURS])
    return found


def _conformal(held_out: np.ndarray, share: float) -> tuple[float, np.ndarray]:
    """A threshold, and the top k of n rows, down to it. A new value exceeds it with a chance k / (n + 1)."""
    known = int(np.isfinite(held_out).sum())
    beyond = np.argsort(-held_out)[: int(share * (known + 1) + 1e-9)]
    return float(held_out[beyond[-1]]) + 1e-6 if len(beyond) else np.inf, beyond
