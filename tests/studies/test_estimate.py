import itertools
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from jaxtask import InputError, fit_head
from jaxtask.data import Reading, load
from jaxtask.metrics.heads.growth import wilson
from jaxtask.report import estimate as plots
from jaxtask.studies.estimate import EstimateSettings, estimate
from jaxtask.studies.estimate._measuring import few_shot

CENTRES = np.random.default_rng(0).normal(size=(8, 40)) * 0.42


def blobs(each, seed):
    labels = np.arange(8 * each) % 8
    return CENTRES[labels] + np.random.default_rng(seed).normal(size=(len(labels), 40)), labels


@pytest.fixture
def estimated(tmp_path):
    def run(features, columns, **settings):
        np.save(tmp_path / "features.npy", features)
        return estimate(load(columns), EstimateSettings(tmp_path / "features.npy", **settings))

    return run


def on_new_rows(features, labels):
    new, truth = blobs(500, 999)
    return np.mean(fit_head(features, labels).predict(new) == truth)


def test_five_rows_a_class_give_an_unbiased_estimate_and_projection_whose_intervals_hold(estimated):
    found = []
    # One estimate is off by 9 points, so it takes hundreds to show a bias of 2.
    errors = [fit_head(*blobs(5, seed)).accuracy - on_new_rows(*blobs(5, seed)) for seed in range(240)]
    for seed in range(60):
        features, labels = blobs(5, seed)
        row = estimated(features, {"class": labels}, at=160).tasks.iloc[0]
        found.append([row.accuracy, row.low, row.high, on_new_rows(features, labels)])
        found.append([row.projected, row.projected_low, row.projected_high, on_new_rows(*blobs(20, seed))])
    now, later = np.array(found[::2]).T, np.array(found[1::2]).T
    np.testing.assert_allclose(now[0] - now[3], errors[:60], atol=1e-6)
    assert abs(np.mean(errors)) < 0.02
    assert abs(later[0] - later[3]).mean() < abs(now[0] - later[3]).mean()
    for _, low, high, truth in now, later:
        assert 0.8 < np.mean((low <= truth) & (truth <= high)) < 1


def test_the_tables_describe_the_held_out_predictions(estimated):
    features, labels = blobs(40, 0)
    rare = np.where(np.arange(320) % 5 == 0, None, labels == 0)
    result = estimated(features, {"class": labels, "rare": rare, "same": 0 * labels})
    assert result.tasks.task.tolist() == ["class", "rare"] and "No estimate for 'same'" in result.notes[-1]
    row, used = result.tasks.iloc[1], np.flatnonzero(np.arange(320) % 5)
    truth, head = labels[used] == 0, fit_head(features[used], labels[used] == 0).held_out
    assert (row.rows, row.majority_accuracy) == (256, 0.875)
    assert row.hardness == pytest.approx(stats.entropy([1, 7]))
    assert row.information == pytest.approx(row.hardness - float(head.log_loss), abs=1e-4)
    assert row.balanced_accuracy == pytest.approx(
        balanced_accuracy_score(truth, head.predictions) + row.accuracy - np.mean(truth == head.predictions)
    )

    shares = confusion_matrix(labels, fit_head(features, labels).held_out.predictions, normalize="true")
    counts = np.round(40 * shares * (1 - np.eye(8)))
    classes, pairs = (table[table.task == "class"] for table in (result.classes, result.pairs))
    assert classes.accuracy.tolist() == shares.diagonal()[classes.label.astype(int)].tolist()
    assert classes.errors.tolist() == sorted(counts.sum(1), reverse=True)
    assert pairs.errors.tolist() == counts[pairs.label.astype(int), pairs.taken_for.astype(int)].tolist()
    assert pairs.errors.tolist() == sorted(counts[counts > 0], reverse=True)
    curve = result.curve[result.curve.task == "class"]
    assert curve.rows.tolist() == [32, 80, 160, 320] and curve.accuracy.is_monotonic_increasing


def test_leaving_out_the_curve_changes_no_estimate_or_projection(estimated):
    features, labels = blobs(5, 0)
    whole, bare = (estimated(features, {"class": labels}, curve=curve) for curve in (True, False))
    assert bare.tasks.equals(whole.tasks) and bare.curve.rows.tolist() == [40] != whole.curve.rows.tolist()
    whole, bare = (estimated(features, {"class": labels}, at=160, curve=curve) for curve in (True, False))
    assert bare.tasks.equals(whole.tasks)


def test_changed_labels_are_the_most_disputed(estimated):
    features, labels = blobs(40, 0)
    features += CENTRES[labels]
    labels[:16] = (labels[:16] + 1) % 8
    first = estimated(features, {"class": labels}).disputed.head(16)
    assert sorted(first.row) == list(range(16))
    assert first.suggested.tolist() == [str(row % 8) for row in first.row]


def test_a_poor_head_doubts_no_label(estimated):
    features, labels = blobs(40, 0)
    result = estimated(features[:, :4], {"class": labels})
    assert result.pairs.errors.sum() > 150 and result.disputed.empty


def test_every_task_has_a_matrix_that_shows_every_error(estimated):
    labels = np.r_[np.arange(200) % 2, np.arange(120) // 3 + 2]
    features = np.eye(42)[labels] * (labels[:, None] > 1) + np.random.default_rng(0).normal(
        0, 0.25, (320, 42)
    )
    result = estimated(features, {"class": labels, "odd": labels % 2, "low": labels < 9}, curve=False)
    classes, pairs = (table[table.task == "class"] for table in (result.classes, result.pairs))
    matrix = plots.confusion_matrix(classes, pairs)
    assert set(matrix.index[:2]) == set(classes.label[:2]) == {"0", "1"} and matrix.shape == (26, 26)
    assert matrix.to_numpy().sum() - matrix.to_numpy().diagonal()[:25].sum() == classes.errors.sum()
    titles = []
    for figure in plots.confusions(result.tasks, result.classes, result.pairs):
        figure.draw(canvas := Figure())
        titles += [axes.get_title() for axes in canvas.axes]
    assert sorted(titles) == ["class", "low", "odd"]


def test_another_projection_refits_nothing(estimated, monkeypatch):
    features, labels = blobs(5, 123)
    first = estimated(features, {"class": labels})
    monkeypatch.setattr("jaxtask.metrics.heads.choose", None)
    again = estimated(features, {"class": labels}, at=100)
    assert again.curve.equals(first.curve) and again.tasks.projected[0] > first.tasks.accuracy[0]
    for changed, settings in (features + 1, {}), (features, {"head": "linear"}):
        with pytest.raises(TypeError):
            estimated(changed, {"class": labels}, **settings)


def test_four_groups_that_each_hold_every_class_give_chance_on_noise(tmp_path):
    groups = np.arange(4).repeat(100)
    data = load({"class": (np.arange(400) + groups) % 4, "day": groups}, reading=Reading(group="day"))
    (row,) = estimate(
        data, EstimateSettings(np.random.default_rng(0).normal(size=(400, 9)))
    ).tasks.itertuples()
    assert row.low < 0.25 < row.high and row.balanced_accuracy == pytest.approx(0.25, abs=0.05)


def test_few_shot_accuracy_is_that_of_every_support_set():
    features, labels = blobs(3, 0)
    features, labels = features[labels < 3] + 1, labels[labels < 3]
    points, right = features / np.linalg.norm(features, axis=1, keepdims=True), []
    for support in itertools.product(
        *(itertools.combinations(np.flatnonzero(labels == c), 2) for c in range(3))
    ):
        queries = np.setdiff1d(np.arange(9), support)
        distances = np.linalg.norm(points[queries, None] - points[np.array(support)].mean(1), axis=-1)
        right.append(np.mean(distances.argmin(1) == labels[queries]))
    found = few_shot(features, labels, None, 2, 0)
    assert found.accuracy == pytest.approx(np.mean(right), abs=0.015) and 0.4 < found.accuracy < 1
    np.testing.assert_allclose(found.confusion.sum(1), 1)


def test_the_interval_is_wilsons():
    expected = stats.binomtest(30, 40).proportion_ci(0.9, method="wilson")
    assert wilson(0.75, 40, 0.9) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shot": 5}, "takes 6 rows of each class"),
        ({"tasks": ["class", "same"]}, "No estimate for 'same'"),
        ({"tasks": ["clas"]}, "Did you mean 'class'"),
        ({"at": 100, "shot": 1}, "one of them"),
        ({"tasks": ["class"], "max_rows": 3}, "at least 4"),
    ],
)
def test_what_cannot_be_estimated_is_refused(estimated, settings, message):
    features, labels = blobs(5, 0)
    with pytest.raises(InputError, match=message):
        estimated(features, {"class": labels, "same": 0 * labels}, **settings)


def test_too_many_classes_are_refused_before_any_features(tmp_path):
    data = replace(load({"class": np.arange(10_002) // 2}), name="many")
    with pytest.raises(InputError, match="the limits are 5,000 classes"):
        estimate(data, EstimateSettings(tmp_path / "absent.npy"))
