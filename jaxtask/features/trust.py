"""Compares new rows with the labelled ones, to find novel rows and distribution shift."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from jaxtask._core.sampling import scrambled
from jaxtask.data.groups import effective_rows
from jaxtask.features.automation import Promise, acceptance_curve, promise
from jaxtask.features.neighbours import squared_distances
from jaxtask.metrics.heads.scaling import Scaling, scalings

_NEIGHBOURS = 2
_MOST_ENTRIES, _MOST_MEASURED = 2**24, 5000
_SIGNIFICANCE = 0.005  # of each of three tests
_SLACK = 1.1  # On confidence, which differs a little between the whole head and those of the folds.


class Trust(NamedTuple):
    """What a run keeps of its labelled rows, to judge new ones by.

    Attributes:
        scaling: Turns features into the points between which distances are measured.
        points: The labelled rows, or a sample if they are many.
        novelties: ``[rows]``: each row's novelty, ignoring its own group; NaN if unmeasured or not random.
        confidence: ``[rows, tasks]``: each held-out prediction's confidence; NaN if absent or not random.
        right: ``[rows, tasks]``: whether that prediction was right.
        groups: ``[rows]``: a number shared by the rows that were held out together.
    """

    scaling: Scaling
    points: np.ndarray
    novelties: np.ndarray
    confidence: np.ndarray
    right: np.ndarray
    groups: np.ndarray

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

    def promise(self, accuracy: float) -> Promise:
        """The threshold for all tasks together: confidences multiply, and every label must be right."""
        confidence = self.confidence.astype(float).prod(1)
        used = np.isfinite(confidence)
        curve = acceptance_curve(confidence[used], self.right[used].all(1), self.groups[used])
        return promise(curve, accuracy, len(used))

    def is_shifted(self, novelty: np.ndarray, confidence: np.ndarray) -> bool:
        """Whether more rows than chance allows are very novel, more novel than usual, or less sure.

        ``confidence`` is ``[rows, tasks]``. Rows that repeat each other count once.
        """
        distinct = np.unique(novelty.round(5), return_index=True)[1]
        novelty, doubt = novelty[distinct] * self._usual, -_SLACK * confidence[distinct].prod(1)
        tests = (
            (novelty, self.novelties, 0.05),
            (novelty, self.novelties, 0.5),
            (doubt, -self.confidence.prod(1), 0.25),
        )
        return any(
            _chance_of_excess(new, held, share, self.groups) < _SIGNIFICANCE for new, held, share in tests
        )

    @property
    def _usual(self) -> float:
        apart = self.novelties[self.novelties > 0]
        return float(np.median(apart)) if len(apart) else 1.0


def trust_of(
    features: np.ndarray,
    held_out: Sequence[tuple[np.ndarray, np.ndarray]],
    groups: np.ndarray | None,
    at_random: np.ndarray,
) -> Trust:
    """Builds a ``Trust`` from features and each task's held-out confidence (0 if none) and correctness."""
    features, rows = _flat(features), np.arange(len(features))
    groups, order = rows if groups is None else groups, np.argsort(scrambled(rows))
    scaling, kept = scalings(features, rows >= 0)[0], order[: max(_MOST_ENTRIES // features.shape[1], 100)]
    points, measured = scaling(features[kept]).astype(np.float16), order[at_random[order]][:_MOST_MEASURED]
    novelties = np.full(len(rows), np.nan, np.float32)
    novelties[measured] = _nearness(scaling(features[measured]), points, groups[measured], groups[kept]).mean(
        1
    )
    confidence, right = (np.stack(each, 1) for each in zip(*held_out, strict=True))
    confidence = np.where((confidence > 0) & at_random[:, None], confidence, np.float32(np.nan))
    return Trust(scaling, points, novelties, confidence, right, groups.astype(np.int32))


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
