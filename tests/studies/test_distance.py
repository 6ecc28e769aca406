from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest

from jaxtask.data import load, load_class_table
from jaxtask.studies.distance import DistanceSettings, load_classes, measure_distance

NAMES = list("abcdefghi")
VALUES = np.random.default_rng(0).random((9, 4)).round(2)
TABLE = pd.DataFrame(VALUES, columns=["wings", "fur", "fins", "horns"]).assign(**{"class": NAMES})
GAPS = np.abs(VALUES[:, None] - VALUES).mean(-1)


@pytest.fixture(scope="module")
def dataset():
    return load_class_table(TABLE.assign(split=["base"] * 4 + ["novel"] * 5))


def indices(classes):
    return [NAMES.index(name) for name in classes.split(", ")]


def brute_force(task, base):
    trains = combinations(base, len(task))
    return np.mean([min(GAPS[task, list(order)].mean() for order in permutations(train)) for train in trains])


def test_all_tasks_of_few_classes_agree_with_brute_force(dataset):
    result = measure_distance(dataset, DistanceSettings(way=3))
    assert len(result.tasks) == result.tasks.classes.nunique() == 10
    assert result.tasks.distance.is_monotonic_decreasing
    for found in result.tasks.itertuples():
        task = indices(found.classes)
        assert found.distance == pytest.approx(brute_force(task, range(4)), abs=1e-6)
        own = GAPS[np.ix_(task, task)] + np.eye(3)
        assert found.closeness == pytest.approx(1 - own.min(1).mean(), abs=1e-6)
        assert GAPS[tuple(indices(found.closest_pair))] == own.min()
    for parts in result.classes, result.attributes:
        assert parts.groupby("task").share.sum().tolist() == pytest.approx([1] * 5, abs=1e-5)


def test_a_named_task_is_placed_among_the_sampled_and_explained(dataset):
    farthest = measure_distance(dataset, DistanceSettings(way=3)).tasks.classes[0]
    result = measure_distance(dataset, DistanceSettings(named_tasks=[farthest.split(", ")]))
    assert result.tasks[["classes", "distance_percentile"]].values.tolist() == [[farthest, 90]]
    wings = result.attributes.set_index("attribute").loc["wings"]
    expected = [VALUES[indices(farthest), 0].mean(), VALUES[:4, 0].mean()]
    assert [wings.in_task, wings.in_training] == pytest.approx(expected)
    for name, nearest in zip(result.classes["class"], result.classes.nearest_training_class, strict=True):
        assert nearest == NAMES[GAPS[NAMES.index(name), :4].argmin()]


def test_a_long_job_in_parts_gives_the_same_and_an_absurd_one_is_refused(dataset, monkeypatch):
    whole = measure_distance(dataset, DistanceSettings(way=3)).tasks
    monkeypatch.setattr("jaxtask.studies._tasks._WORK_AT_ONCE", 400)  # Ten tasks in three parts of four.
    pd.testing.assert_frame_equal(measure_distance(dataset, DistanceSettings(way=3)).tasks, whole)
    monkeypatch.setattr("jaxtask.studies._tasks.MAX_PAIRS", 39)
    with pytest.raises(ValueError, match="--train-tasks"):
        measure_distance(dataset, DistanceSettings(way=3))


def test_without_a_split_the_unnamed_classes_train():
    result = measure_distance(load_class_table(TABLE), DistanceSettings(named_tasks=[["a", "b", "c"]]))
    assert result.tasks.distance[0] == pytest.approx(brute_force([0, 1, 2], range(3, 9)), abs=1e-6)


def test_examples_give_their_classes_shares_of_each_value():
    examples = {
        "class": ["fox"] * 4 + ["crow"] * 2,
        "colour": ["red", "red", "grey", "black", "black", "black"],
        "flies": ["no", "no", None, "no", "yes", "no"],
    }
    result = measure_distance(load(examples), DistanceSettings(named_tasks=[["fox"]]))
    assert result.tasks.distance[0] == pytest.approx((0.75 + 0.5) / 2)
    assert result.attributes.iloc[0].tolist() == [1, "colour", pytest.approx(0.6), "red", 0.5, 0]


def test_a_file_is_read_as_classes_or_as_examples(tmp_path):
    TABLE.to_csv(tmp_path / "classes.csv", index=False)
    (tmp_path / "examples.csv").write_text("animal,flies\nfox,no\nfox,no\ncrow,yes\n")
    assert load_classes(tmp_path / "classes.csv").attributes.values == pytest.approx(VALUES)
    assert len(load_classes(tmp_path / "examples.csv", class_column="animal").labels) == 3
    with pytest.raises(ValueError, match="--class-column"):
        load_classes(tmp_path / "examples.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"way": 6}, "--way 5"),
        ({"tasks": 10**9}, "tasks must be"),
        ({"named_tasks": [["e", "z"]]}, "no class 'z'"),
        ({"named_tasks": [["e", "e"]]}, "different class names"),
        ({"named_tasks": [["e", "f"], ["g"]]}, "agree in size"),
        ({"split": "test"}, "no class split"),
        ({"train_classes": NAMES}, "others for tasks"),
    ],
)
def test_mistakes_are_named(dataset, settings, message):
    with pytest.raises(ValueError, match=message):
        measure_distance(dataset, DistanceSettings(**settings))


def test_the_known_distances_on_cub(real_data):
    cub = load(real_data / "CUB_200_2011")
    novel, base = ([cub.class_names[i] for i in task] for task in ((3, 7, 11, 15, 19), (0, 2, 4, 6, 8)))
    for method, known in ("exact", 0.122222), ("marginal", 0.107407):
        settings = DistanceSettings(named_tasks=[novel], train_classes=base, tasks=10, method=method)
        assert measure_distance(cub, settings).tasks.distance[0] == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize("form", ["path", "table", "dict"])
def test_any_data_and_the_command_s_options_give_the_same(dataset, tmp_path, form):
    table = TABLE.assign(split=["base"] * 4 + ["novel"] * 5)
    table.to_csv(tmp_path / "classes.csv", index=False)
    data = {"path": tmp_path / "classes.csv", "table": table, "dict": table.to_dict("list")}[form]
    settings = DistanceSettings(named_tasks=[["e", "f"]], tasks=4, method="marginal")
    found = measure_distance(data, DistanceSettings([["e", "f"]], tasks=4, method="marginal"))
    pd.testing.assert_frame_equal(found.tasks, measure_distance(dataset, settings).tasks)
    assert len(found.sampled) == 4 and found.description.startswith("Marginal")
