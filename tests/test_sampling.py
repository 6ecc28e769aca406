import numpy as np
import pytest

from jaxtask._core import sampling


@pytest.mark.parametrize("seed", range(40))
def test_groups_stay_whole_and_two_of_them_give_two_folds(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, rng.integers(2, 30), 60)
    labels = np.where(groups % 3 < seed % 4, groups % 5, rng.integers(-1, 5, 60))
    folds, used = sampling.folds(labels, groups), labels >= 0
    assert (folds[~used] == -1).all() and len(set(folds[used])) >= 2
    assert len(set(zip(groups[used], folds[used], strict=True))) == len(set(groups[used]))
    np.testing.assert_array_equal(folds[used], sampling.folds(labels[used], groups[used]))
    assert np.count_nonzero(np.diff(groups[sampling.by_turns(rng, labels, groups)])) == len(set(groups)) - 1


def test_groups_that_hold_every_class_each_get_a_fold():
    groups = np.arange(4).repeat(8)
    assert sorted(sampling.folds((np.arange(32) + groups) % 4, groups)[::8]) == [0, 1, 2, 3]


def test_a_fold_of_few_rows_has_one_of_every_class():
    labels = np.random.default_rng(0).permutation(35) % 7
    folds = sampling.folds(labels)
    assert [sorted(labels[folds == fold]) for fold in range(5)] == [list(range(7))] * 5


@pytest.mark.parametrize("period", [2, 5, 10, 13])
def test_many_rows_share_their_folds_whatever_the_labels(period):
    rows = np.arange(1000)
    folds = sampling.folds(rows % period)
    np.testing.assert_array_equal(folds, sampling.folds(rows // 500))
    assert np.bincount(folds).tolist() == [100] * 10
    assert all(len(set(folds[rows % period == label])) == 10 for label in range(period))
