from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxtask.data.sources import ImageArrays
from jaxtask.runs import Run
from jaxtask.studies.calibration import CalibrationSettings, calibrate, matched_classes
from jaxtask.studies.evaluation import EvaluationSettings, evaluate
from tests.studies import planted

SETTINGS = CalibrationSettings(
    EvaluationSettings(episodes=100), weights=[0.5], tuning_episodes=100, train_tasks=400, nearest_tasks=10
)


@pytest.fixture(scope="module")
def data():
    data = planted.colours()
    return planted.described(data, data.attributes.values[:, :3])


@pytest.fixture(scope="module")
def result(data):
    return calibrate(planted.run_on(data), SETTINGS)


def test_matched_classes_beat_the_controls_where_attributes_are_the_features(result):
    found = result.summary.set_index("mixture")
    assert found.weight[["none", "matched", "random"]].tolist() == [0, 0.5, 0]
    assert found.gain_low["matched"] > 0.01 and found.lead_low[["random", "all"]].min() > 0
    expected = stats.ttest_rel(result.episodes.matched, result.episodes.none).confidence_interval()
    assert found.loc["matched", ["gain_low", "gain_high"]].tolist() == pytest.approx(list(expected))


def test_weight_0_is_the_original_method(data, result):
    assert result.episodes.none.equals(evaluate(planted.run_on(data), SETTINGS.evaluation).details.accuracy)


def test_novel_images_do_not_change_the_tuning(data, result):
    pixels, novel = data.images.pixels.copy(), data.class_rows("novel")
    pixels[novel] = np.random.default_rng(0).permutation(pixels[novel])
    found = calibrate(planted.run_on(replace(data, images=ImageArrays(pixels))), SETTINGS)
    pd.testing.assert_frame_equal(found.tuning, result.tuning)
    assert found.summary.weight.equals(result.summary.weight) and found.summary.accuracy.max() < 0.4


def test_matches_are_scipys(data):
    rng, values, task = np.random.default_rng(0), data.attributes.values, np.array([60, 70, 65])
    train = np.array([rng.permutation(30)[:3] for _ in range(400)])
    costs = [cdist(values[task], values[other], "cityblock") for other in train]
    matches = [linear_sum_assignment(cost) for cost in costs]
    expected = np.zeros((3, len(values)))
    for near in np.argsort([cost[match].sum() for cost, match in zip(costs, matches, strict=True)])[:10]:
        expected[matches[near][0], train[near, matches[near][1]]] += 0.1
    found = matched_classes(data.attributes, task[None], train, replace(SETTINGS, base_classes=30))
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    best = matched_classes(data.attributes, task[None], train, replace(SETTINGS, base_classes=1))[0]
    assert (best * expected).sum(1) == pytest.approx(expected.max(1))


def test_what_cannot_be_calibrated_is_refused(data):
    maml = Run(**vars(planted.run_on(data, replace(planted.SETTINGS, method="maml"))))
    with pytest.raises(ValueError, match="maml has no prototypes"):
        calibrate(maml, SETTINGS)
    with pytest.raises(ValueError, match="tuned on 'val' classes"):
        calibrate(planted.run_on(planted.colours(val=0)), SETTINGS)
    with pytest.raises(ValueError, match="tested on others"):
        calibrate(planted.run_on(data), replace(SETTINGS, evaluation=EvaluationSettings("val")))
    with pytest.raises(ValueError, match="from 0 to 1"):
        CalibrationSettings(weights=[1.5])
