import numpy as np
import pytest
from sklearn.datasets import load_digits

from jaxtask.data import Attributes, digits, load


@pytest.fixture(scope="module")
def data():
    return digits()


def digits_with(data, task, label):
    column = data.task_index(task)
    return set(data.classes[data.labels[:, column] == data.label_names[column].index(label)].tolist())


def test_digit_tasks_follow_from_arithmetic(data):
    np.testing.assert_array_equal(data.classes, load_digits().target)
    assert digits_with(data, "even", "yes") == {d for d in range(10) if d % 2 == 0}
    assert digits_with(data, "prime", "yes") == {d for d in range(2, 10) if all(d % k for k in range(2, d))}
    assert digits_with(data, "square", "yes") == {k * k for k in range(4)}
    assert digits_with(data, "five or more", "no") == set(range(5))
    assert digits_with(data, "remainder by three", "2") == {d for d in range(10) if d % 3 == 2}
    assert digits_with(data, "loops", "none") == digits_with(data, "has a loop", "no")


def test_digits_have_images_attributes_and_both_splits(data):
    assert data.images.read(0).shape == (8, 8, 3)
    assert data.attributes.values[:, :7].sum(axis=1).tolist() == [6, 2, 5, 5, 4, 5, 6, 3, 7, 6]
    assert len(np.unique(data.attributes.values, axis=0)) == 10
    assert sorted(np.concatenate(list(data.splits.values()))) == list(range(1797))
    assert sorted(np.concatenate(list(data.class_splits.values()))) == list(range(10))
    assert min(map(len, data.class_splits.values())) == 3


def test_rows_of_either_kind_of_split(data):
    assert len(data.rows()) == 1797
    assert set(data.classes[data.rows("novel")]) == {7, 8, 9}
    np.testing.assert_array_equal(data.rows("val"), data.splits["val"])
    assert set(data.classes[data.class_rows("val")]) == {4, 5, 6}


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda data: data.task_index("Evn"), "no task 'Evn'. Did you mean 'even'"),
        (lambda data: data.task_index("loop"), "'has a loop' or 'loops'"),
        (lambda data: data.task_index("zzz"), "Choose from 'even', .* and 3 more"),
        (lambda data: data.class_index("ten"), "no class 'ten'"),
        (lambda data: data.rows("trian"), "Did you mean 'train'"),
        (lambda data: data.class_rows("test"), "no class split 'test'"),
        (lambda data: data.subset([1797]), "out of bounds"),
        (lambda data: data.subset([0.5]), "indices or a mask"),
        (lambda data: data.subset([[0]]), "list of indices"),
        (lambda _: load({"a": [0, 1]}).rows("train"), "not split"),
        (lambda _: load({"a": [0, 1]}).classes, "no column of classes"),
    ],
)
def test_mistakes_get_a_remedy(data, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(data)


def test_a_subset_keeps_rows_images_and_splits_together(data):
    rows = [data.splits["test"][0], *data.splits["train"][[5, 0]]]
    part = data.subset(rows)
    np.testing.assert_array_equal(part.labels, data.labels[rows])
    np.testing.assert_array_equal(part.images.read(1), data.images.read(rows[1]))
    assert {name: held.tolist() for name, held in part.splits.items()} == {"train": [1, 2], "test": [0]}
    assert part.images.fingerprint() != data.subset(rows[::-1]).images.fingerprint()
    late = data.subset(data.classes > 7)
    assert {name: held.tolist() for name, held in late.class_splits.items()} == {"novel": [8, 9]}
    assert len(data.subset([]).labels) == 0


def test_distributions_as_plain_columns():
    values = np.array([[[0.25, 0.75, 0], [0, 0, 1]], [[1, 0, 0], [np.nan] * 3]])
    attributes = Attributes(("flies", "colour"), values, (("no", "yes"), ("blue", "green", "red")))
    assert attributes.known.tolist() == [[True, True], [True, False]]
    plain = attributes.one_hot()
    assert plain.names == ("flies", "colour=blue", "colour=green", "colour=red")
    np.testing.assert_array_equal(plain.values, [[0.75, 0, 0, 1], [0, np.nan, np.nan, np.nan]])
