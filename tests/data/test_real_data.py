"""The published data sets give the published figures. Needs JAXTASK_DATA."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import jaxtask
from jaxtask.data import load

# Tran et al. 2019, Table 4, in the order of predicates.txt.
AWA2_HARDNESS = """
    0.669 0.693 0.251 0.643 0.690 0.303 0.089 0.315 0.656 0.562 0.263 0.507 0.524 0.692 0.601 0.630
    0.693 0.693 0.345 0.200 0.645 0.593 0.691 0.644 0.444 0.515 0.454 0.674 0.527 0.229 0.518 0.667
    0.205 0.693 0.057 0.284 0.433 0.181 0.429 0.501 0.675 0.582 0.439 0.672 0.444 0.324 0.570 0.693
    0.487 0.477 0.646 0.599 0.651 0.140 0.679 0.170 0.693 0.686 0.624 0.270 0.112 0.511 0.514 0.294
    0.408 0.392 0.125 0.585 0.692 0.667 0.678 0.526 0.580 0.391 0.381 0.433 0.450 0.243 0.661 0.617
    0.648 0.649 0.692 0.648 0.682
"""
# Tran et al. 2019, Table 5.
CUB_HARDNESS = {
    "has_shape::owl-like": 0.025,
    "has_bill_shape::specialized": 0.108,
    "has_tail_shape::forked_tail": 0.189,
    "has_shape::duck-like": 0.231,
    "has_bill_shape::cone": 0.590,
    "has_tail_shape::notched_tail": 0.666,
    "has_shape::perching-like": 0.693,
}


def hardness(labels):
    return float(jaxtask.hardness(labels, where=labels >= 0))


def sizes(splits):
    return {name: len(held) for name, held in splits.items()}


@pytest.fixture(scope="module")
def cub(real_data):
    return load(real_data / "CUB_200_2011")


def test_awa2(real_data):
    data = load(real_data / "Animals_with_Attributes2")
    assert data.labels.shape == (37322, 86)
    measured = [hardness(column) for column in data.labels.T[:85]]
    np.testing.assert_allclose(measured, np.array(AWA2_HARDNESS.split(), float), atol=0.0005, rtol=0)
    assert sizes(data.class_splits) == {"base": 30, "val": 10, "novel": 10}
    assert np.isnan(data.continuous_attributes.values[data.class_index("antelope"), :4]).all()
    listed = np.loadtxt(real_data / "Animals_with_Attributes2/Features/ResNet101/AwA2-labels.txt", int)
    np.testing.assert_array_equal(np.bincount(data.classes), np.bincount(listed - 1))


def test_cub_hardness(cub):
    assert sizes(cub.splits) == {"train": 5994, "test": 5794}
    measured = {task: hardness(cub.labels[cub.rows("train"), cub.task_index(task)]) for task in CUB_HARDNESS}
    assert measured == pytest.approx(CUB_HARDNESS, abs=0.0005)


def test_cub_attributes(cub):
    assert sizes(cub.class_splits) == {"base": 100, "val": 50, "novel": 50}
    assert cub.attributes.values.shape == (200, 108)
    novel, base = cub.attributes.values[[3, 7, 11, 15, 19]], cub.attributes.values[[0, 2, 4, 6, 8]]
    costs = cdist(novel, base, "cityblock") / 108
    assert costs[linear_sum_assignment(costs)].mean() == pytest.approx(0.122222, abs=1e-6)
    assert np.abs(novel.mean(axis=0) - base.mean(axis=0)).mean() == pytest.approx(0.107407, abs=1e-6)


def test_cub_sample(real_data, cub):
    sample = load(real_data / "cub-sample")
    assert sample.parts.shape == (7456, 15, 2)
    assert sizes(sample.class_splits) == {"base": 61, "val": 32, "novel": 34}
    np.testing.assert_equal(sample.attributes, cub.attributes)
    assert sample.class_names[sample.classes[-1]] in sample.images.name(7455)


def test_sun(real_data):
    data = load(real_data / "SUNAttributeDB")
    assert data.labels.shape == (14340, 103)
    assert np.bincount(data.classes).tolist() == [20] * 717
    assert "airport/airport" in data.class_names
    assert sizes(data.class_splits) == {"base": 430, "val": 215, "novel": 72}


def test_mini_imagenet(real_data):
    data = load(real_data / "miniImageNet")
    assert np.bincount(data.classes).tolist() == [600] * 100
    assert sizes(data.class_splits) == {"base": 64, "val": 16, "novel": 20}
