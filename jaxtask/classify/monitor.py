"""Compares the rows of each call, and of all calls so far, with the labelled rows: class shares and shift."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxtask.classify.acceptance import Answers
from jaxtask.classify.trust import Tail, Trust, is_shifted

FEWEST_ROWS = 50
"""How many different rows make a batch that can be tested by itself."""
_POOLED = 100  # rows of smaller calls, from which their class shares are estimated
_STEPS = 100  # of EM
_POSSIBLE, _CLEAR = 0.3, 0.05  # The p-values at which changed class shares are allowed for, and reported.
_RISK = 0.005  # Of a false alarm over all calls; and again, of a sample that understates a tail.
_ODDS = np.array([1.5, 3, 10])  # the factors on a tail's odds that the sequential test bets on
_MEMORY = 5  # nats of evidence that are kept beyond an alarm
_LOCK = threading.Lock()  # Monitors share it, so that they can be pickled.


def class_shares(probabilities: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The class shares of new rows, by EM (Saerens et al. 2002), and the deviance of their change.

    ``known`` counts each class among the held-out rows, on which the ``probabilities`` are calibrated.
    """
    before = shares = (known + 0.5) / (known + 0.5).sum()
    ratios, prior = probabilities / before[None], len(known)
    for _ in range(_STEPS):
        shares = (shares * (1 / (ratios @ shares) @ ratios) + prior * before) / (len(ratios) + prior)
    return shares, max(2 * np.log(ratios @ shares).sum() / (1 + len(ratios) / known.sum()), 0)


class Reference(NamedTuple):
    """The held-out ``answers`` and their ``tails``, weighted to match the class ``shares`` of new rows.

    ``shares`` has each task whose shares have clearly changed, by its index, with the old and new ones.
    """

    answers: Answers
    tails: list[Tail]
    shares: dict[int, tuple[np.ndarray, np.ndarray]]


class Monitor:
    """Tests each batch for a shift. With a calibration sample, it also tests all calls together.

    That test is a mixture of test martingales, which bet that a tail's rate is above its ceiling. Call t
    begins new bets with a stake of 1 / (t (t + 1)), so a late shift is seen too. The stakes sum to 1, so by
    Ville's inequality the wealth ever reaches 1 / risk with a probability of at most that risk.
    """

    def __init__(self, trust: Trust):
        self._trust, self._calls, self._waiting = trust, 0, list[Sequence[np.ndarray]]()
        self._usual = self._latest = Reference(trust.answers, trust.tails(trust.answers.row_weights), {})
        self._log_wealth = np.full((len(self._usual.tails), len(_ODDS)), -np.inf)

    def observe(self, oddness: np.ndarray, probabilities: Sequence[np.ndarray]) -> tuple[Reference, bool]:
        """What to judge a call's rows by, and whether they have shifted by more than their class shares."""
        reference, shifted, testable = self._usual, False, oddness.shape[1] >= FEWEST_ROWS
        if testable:
            reference = self._matched_to(probabilities)
        if testable or not self._trust.calibrated:
            shifted = is_shifted(oddness, self._usual.tails, reference.tails)
        if self._trust.calibrated:
            with _LOCK:
                reference = reference if testable else self._pooled(probabilities)
                shifted |= self._bet(oddness, reference)
        return reference, shifted

    def _matched_to(self, probabilities: Sequence[np.ndarray]) -> Reference:
        """A batch tells its class shares only roughly, so the weights go one standard error beyond them."""
        answers, shares = self._trust.answers, {}
        weights = np.ones(answers.labels.shape)
        for task, (own, labels) in enumerate(zip(probabilities, answers.labels.T, strict=True)):
            known = np.bincount(labels[labels >= 0], minlength=own.shape[1])
            new, deviance = class_shares(own, known) if answers.complete and known.any() else (known, 0)
            if (chance := chdtrc(len(known) - 1, deviance)) < _POSSIBLE:
                factors = (new * known.sum() / np.maximum(known, 1)) ** (1 + deviance**-0.5)
                weights[labels >= 0, task] = factors[labels[labels >= 0]] * known.sum() / (factors @ known)
            if chance < _CLEAR:
                shares[task] = known / known.sum(), new
        if (weights == 1).all():
            return self._usual
        weighted = replace(answers, weights=weights)
        return Reference(weighted, self._trust.tails(weighted.row_weights), shares)

    def _pooled(self, probabilities: Sequence[np.ndarray]) -> Reference:
        """The reference for a small call, which is renewed whenever such calls add up to a batch."""
        self._waiting.append(probabilities)
        if sum(len(each[0]) for each in self._waiting) >= _POOLED:
            self._latest = self._matched_to([*map(np.concatenate, zip(*self._waiting, strict=True))])
            self._waiting = []
        return self._latest

    def _bet(self, oddness: np.ndarray, reference: Reference) -> bool:
        """Whether the wealth has reached the alarm. It is capped, so that ordinary rows can end an alarm."""
        self._calls += 1
        readings, wealth = zip(self._usual.tails, reference.tails, strict=True), self._log_wealth
        ceilings = np.array([[max(tail.ceiling(_RISK / len(wealth)) for tail in own)] for own in readings])
        counts = (oddness > np.array([[tail.threshold] for tail in reference.tails])).sum(1, keepdims=True)
        gains = counts * np.log(_ODDS)[None] - oddness.shape[1] * np.log1p(ceilings * (_ODDS - 1)[None])
        stake, alarm = -np.log(self._calls * (self._calls + 1.0) * wealth.size), -np.log(_RISK)
        self._log_wealth = np.minimum(np.logaddexp(wealth, stake) + gains, alarm + _MEMORY)
        return bool(np.logaddexp.reduce(self._log_wealth.ravel()) >= alarm)
