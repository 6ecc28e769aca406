import numpy as np
import pytest

from jaxtask.data import Dataset, ensure_class_splits, ensure_row_splits


def dataset(sizes, **fields):
    labels = np.repeat(np.arange(len(sizes)), sizes)[:, None]
    return Dataset("d", ("class",), labels, (tuple(map(str, range(len(sizes)))),), "class", **fields)


def sizes(splits, total):
    assert sorted(np.concatenate(list(splits.values()))) == list(range(total))
    return {name: len(members) for name, members in splits.items()}


def test_rows_are_divided_within_each_class():
    divided = ensure_row_splits(dataset([100, 50, 49, 1]))
    assert sizes(divided.splits, 200) == {"train": 140, "val": 20, "test": 40}
    np.testing.assert_allclose(np.bincount(divided.classes[divided.splits["test"]]), [20, 10, 10], atol=1)
    assert 199 in divided.splits["train"]
    assert "seed 0" in divided.notes[0]


def test_classes_are_divided_by_the_seed():
    first, again, other = (
        ensure_class_splits(dataset([2] * 50), seed=seed).class_splits for seed in (0, 0, 1)
    )
    assert sizes(first, 50) == {"base": 30, "val": 10, "novel": 10}
    np.testing.assert_equal(first, again)
    assert set(first["novel"]) != set(other["novel"])


def test_given_splits_are_kept_and_validation_comes_from_training():
    given = dataset([2] * 20, class_splits={"base": np.arange(16), "novel": np.arange(16, 20)})
    assert ensure_class_splits(given, val=False) is given
    completed = ensure_class_splits(given)
    assert sizes(completed.class_splits, 20) == {"base": 14, "val": 2, "novel": 4}
    assert list(completed.class_splits["novel"]) == [16, 17, 18, 19]
    assert ensure_class_splits(completed) is completed


def test_without_test_rows_the_validation_rows_are_held_out():
    divided = ensure_row_splits(dataset([20], splits={"train": np.arange(16), "val": np.arange(16, 20)}))
    assert list(divided.splits["test"]) == [16, 17, 18, 19]
    assert sizes(divided.splits, 20)["val"] == 2


def test_too_little_data_is_refused():
    with pytest.raises(ValueError, match="too few rows"):
        ensure_row_splits(dataset([1, 1, 1]))
