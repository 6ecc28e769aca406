import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from jaxtask.classify.acceptance import LEVEL, answers_of
from jaxtask.classify.trust import is_shifted, tail_of, trust_of
from jaxtask.studies.picking import herd


def answers(confidence, right, groups=None):
    """Of two classes, which take turns every 30 rows."""
    labels = np.arange(len(right))[:, None] // 30 % 2
    called, confidence = np.where(right[:, None], labels, 1 - labels), confidence[:, None]
    return answers_of(labels, called, confidence, confidence, groups, np.ones(len(right), bool))


def trust_in(features, groups=None):
    ones = np.ones(len(features), bool)
    return trust_of(features, answers(np.float32(0.9) * ones, ones, groups), ones)


def test_novelty_is_the_distance_to_two_neighbours_outside_the_group():
    rng, groups = np.random.default_rng(0), np.arange(60) // 3
    known, new = rng.normal(size=(60, 8)), rng.normal(size=(9, 8))
    held_out = np.sort(np.where(groups[:, None] == groups, np.inf, cdist(known, known)))[:, :2].mean(1)
    expected = np.sort(cdist(new, known))[:, :2].mean(1) / np.median(held_out)
    trust = trust_in(known, groups)
    np.testing.assert_allclose(trust.distances(new).mean(1), expected, rtol=1e-3)
    assert trust.alarm(0.05) == pytest.approx((np.sort(held_out)[-3] / np.median(held_out), 3 / 61), 1e-3)
    assert trust.alarm(0.01) == (np.inf, 0)


def test_alarms_and_warnings_come_at_their_rates_and_a_shift_is_seen():
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        trust, new, sure = (
            trust_in(rng.normal(size=(99, 16))),
            rng.normal(size=(200, 16)),
            np.full((200, 1), 0.9),
        )
        usual = trust.distances(new).mean(1)
        cases = (
            (usual, sure),
            (trust.distances(1.3 * new).mean(1), sure),
            (usual, sure / 2),
            (np.full(200, 1.3), sure),
        )
        shifted = [is_shifted(trust.oddness(*case), trust.tails(np.ones(99))) for case in cases]
        found.append([np.mean(usual > trust.alarm(0.05)[0]), *shifted])
    alarms, alike, wider, doubtful, one_row_repeated = np.mean(found, 0)
    assert abs(alarms - 0.05) < 0.01 and alike < 0.05 and wider == doubtful == 1 and one_row_repeated == 0


def test_the_chance_of_an_excess_is_beta_binomial():
    new = np.r_[np.full(7, 99.5), np.zeros(33)]
    found = tail_of(np.arange(99.0), 0.05, np.arange(99), np.ones(99)).chance_of(new)
    assert found == pytest.approx(stats.betabinom.sf(6, 40, 5, 95), rel=0.02)


def test_the_bound_is_clopper_and_pearsons_and_ties_stay_together():
    right = np.arange(100) % 10 > 0
    curve = answers(np.repeat([0.6, 0.9], [30, 70]), right, None).curve()
    expected = [
        stats.binomtest(k, n, alternative="greater").proportion_ci(0.98).low for k, n in ((63, 70), (90, 100))
    ]
    assert curve.share.tolist() == [0.7, 1] and curve.low.tolist() == pytest.approx(expected)
    tripled = answers(np.full(300, 0.9), right.repeat(3), np.arange(300) // 3).curve()
    assert tripled.low[0] == pytest.approx(expected[1], abs=0.002)


@pytest.mark.parametrize("least", [0.5, 0.85])
def test_promises_hold_as_often_as_stated(least):
    """With calibrated confidence that is even above ``least``, rows above t are right at (1 + t) / 2."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.uniform(least, 1, 5000)
        thresholds.append(answers(confidence, rng.random(5000) < confidence).promise(0.95, 5000).confidence)
    assert np.mean(np.array(thresholds) >= 0.9) >= LEVEL and np.median(thresholds) < 0.95


def test_a_small_pilot_says_how_many_rows_would_do_and_they_do():
    def promised(rows):
        return answers(np.ones(rows), np.arange(rows) % 40 > 0).promise(0.95, rows)

    enough = int(promised(40).enough)
    assert (
        promised(40).share == promised(enough * 3 // 4).share == 0
        and promised(40 * (enough // 40 + 1)).share == 1
    )
    assert np.isnan(answers(np.ones(40), np.arange(40) % 2 > 0).promise(0.95, 40).enough)


def test_herding_is_the_plain_greedy_choice():
    rng = np.random.default_rng(0)
    points, weights = np.float32(rng.normal(0, 0.4, (203, 6))), rng.uniform(0.1, 1, 200)
    kernel, chosen = np.exp(-1.5 * cdist(points, points[:200], "sqeuclidean")), [200, 201, 202]
    for _ in range(30):
        chosen.append(int((np.maximum(kernel[:200], kernel[chosen].max(0)) @ weights).argmax()))
    assert herd(points[:200], weights, points[200:], 30).tolist() == chosen[3:]
