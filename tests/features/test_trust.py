from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from jaxtask.classify.acceptance import LEVEL, _last_shown, answers_of
from jaxtask.classify.monitor import Monitor, class_shares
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
        usual = trust.distances(new)
        cases = (
            (usual, sure),
            (trust.distances(1.3 * new), sure),
            (usual, sure / 2),
            (np.full((200, 2), 1.3), sure),
        )
        shifted = [is_shifted(trust.oddness(*case), trust.tails(np.ones(99))) for case in cases]
        found.append([np.mean(usual.mean(1) > trust.alarm(0.05)[0]), *shifted])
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
        stats.binomtest(k, n, alternative="greater").proportion_ci(0.9).low for k, n in ((63, 70), (90, 100))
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


@pytest.mark.parametrize("rows", [200, 1000, 5000])
def test_the_stated_confidence_holds_where_no_threshold_is_any_better(rows):
    """Every threshold falls just short of the target, so every promise is broken."""
    rng, counts = np.random.default_rng(0), np.arange(1.0, rows + 1)
    step = rows // 500 + 1
    reached = (rng.random((1000, rows)) < 0.8999).cumsum(1) / counts[None]
    assert (
        0.02 < np.mean([_last_shown(own[::step], counts[::step], 0.9) >= 0 for own in reached]) <= 1 - LEVEL
    )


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


def test_em_finds_the_likeliest_class_shares():
    def chances(share, rows=20_000):
        values = rng.normal(size=rows) + 2 * (rng.random(rows) < share)
        joint = np.stack([0.9 * stats.norm.pdf(values), 0.1 * stats.norm.pdf(values, 2)], 1)
        return joint / joint.sum(1, keepdims=True)

    rng, known = np.random.default_rng(0), np.array([9000, 1000])
    assert class_shares(chances(0.3), known)[0] == pytest.approx([0.7, 0.3], abs=0.01)
    assert (
        class_shares(chances(0.1), known)[1] < stats.chi2.isf(0.05, 1) < class_shares(chances(0.3), known)[1]
    )


def test_the_sequential_test_keeps_its_rate_however_small_the_sample():
    def ever_alarms(scale):
        trust = replace(trust_in(rng.normal(size=(60, 8))), calibrated=True)
        monitor, distances = Monitor(trust), trust.distances(scale * rng.normal(size=(2000, 8)))
        calls = [trust.oddness(own, np.full((len(own), 1), 0.9)) for own in np.split(distances, 50)]
        return any(monitor.observe(oddness, [np.full((40, 2), 0.5)])[1] for oddness in calls)

    rng = np.random.default_rng(0)
    assert sum(ever_alarms(1) for _ in range(60)) <= 1 and all(ever_alarms(1.4) for _ in range(5))


def test_a_threshold_for_recall_holds_as_often_as_stated():
    """With probabilities that are even from 0 to 1, a threshold t finds 1 - t of the class."""
    rng, ones = np.random.default_rng(0), np.ones(30, bool)
    thresholds = np.array([answers(rng.random(30), ones).flagging(0, 0, 0.75) for _ in range(1000)])
    assert np.mean(thresholds <= 0.25) == pytest.approx(stats.binom.sf(4, 30, 0.25), abs=0.03)
    assert answers(rng.random(21), ones[:21]).flagging(0, 0, 0.9) == 0


def test_different_rows_of_a_large_batch_are_not_taken_for_repeats():
    rng = np.random.default_rng(0)
    trust = trust_in(rng.normal(size=(50, 8)))
    assert (
        trust.oddness(trust.distances(rng.normal(size=(50_000, 8))), np.ones((50_000, 1))).shape[1] > 49_900
    )
