"""The probe against scikit-learn's ridge regression, fitted anew without each row, fold or group."""

import chex
import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge

from jaxtask import InputError, probe


def blobs(rows, width, classes, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    centres = gap * rng.normal(size=(classes, width)) / np.sqrt(width)
    return centres[labels] + rng.normal(size=(rows, width)) * rng.uniform(0.2, 1, width), labels


def refitted(features, labels, folds, penalty):
    """Held-out scores, less the training rows' mean."""
    alpha, targets = float(penalty) * features.var(0).sum(), np.eye(labels.max() + 1)[labels]
    scores = np.empty_like(targets)
    for fold in np.unique(folds):
        kept = folds != fold
        scores[~kept] = Ridge(alpha).fit(features[kept], targets[kept]).predict(features[~kept]) - targets[
            kept
        ].mean(0)
    return scores


def calibrated(scores, labels):
    prior = np.log(np.bincount(labels) / len(labels))
    scores = scores / np.sqrt(np.mean(scores**2))

    def loss(p):
        logs = log_softmax(p[0] * scores + p[1] * prior, axis=1)
        return 0.01 * p[0] ** 2 + (p[1] - 1) ** 2 / 2 - logs[np.arange(len(labels)), labels].sum()

    slope, weight = minimize(loss, [1, 1], bounds=[(0.01, None), (0, None)]).x
    return softmax(slope * scores + weight * prior, axis=1)


def turns(labels):
    return np.array([np.sum(labels[:row] == labels[row]) for row in range(len(labels))])


@pytest.mark.parametrize("width", [8, 150])
def test_each_row_is_left_out_whether_rows_or_features_are_more(width):
    features, labels = blobs(130, width, 4)
    labels = labels.clip(max=2)  # Unbalanced.
    found = probe(features + 1000, labels)
    expected = calibrated(refitted(features, labels, np.arange(130), found.penalty), labels)
    np.testing.assert_allclose(found.probabilities, expected, atol=3e-3)
    np.testing.assert_array_equal(found.predictions, np.argmax(found.probabilities, 1))
    assert found.accuracy == pytest.approx(np.mean(found.predictions == labels))
    assert found.log_loss == pytest.approx(-np.log(expected[np.arange(130), labels]).mean(), abs=2e-3)


@pytest.mark.parametrize("width", [8, 150])
def test_with_few_rows_a_class_one_of_every_class_is_held_out_and_the_head_has_all(width):
    features, labels = blobs(60, width, 12, gap=3)
    found = probe(features, labels)
    expected = calibrated(refitted(features, labels, turns(labels), found.penalty), labels)
    np.testing.assert_allclose(found.probabilities, expected, atol=3e-3)
    assert found.trained_share == pytest.approx(0.8)
    ridge = Ridge(float(found.penalty) * features.var(0).sum()).fit(features, np.eye(12)[labels])
    new = blobs(50, width, 12, seed=1)[0]
    np.testing.assert_array_equal(
        np.argmax(new @ found.weights + found.bias[None], 1), ridge.predict(new).argmax(1)
    )


def test_groups_are_held_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    labels, features = rng.integers(0, 2, 100)[groups], rng.normal(size=(100, 120))[groups]
    assert probe(features, labels).accuracy > 0.95  # The features give the subject away.
    found = probe(features, labels, groups=[f"subject {group}" for group in groups])
    expected = calibrated(refitted(features, labels, groups % 10, found.penalty), labels)
    np.testing.assert_allclose(found.probabilities, expected, atol=3e-3)
    assert found.accuracy < 0.65


def test_several_tasks_with_missing_labels_equal_each_alone_on_its_rows():
    features, labels = blobs(130, 8, 4)
    tasks = np.stack([labels % 2, np.where(np.arange(130) % 3, 7 * (labels > 1), np.nan), labels < 3], 1)
    where = (np.arange(130) > 0)[:, None] & ~np.isnan(tasks)
    features[0] = np.nan  # What is left out is never read.
    found = probe(features, tasks, where=where)
    for task, rows in enumerate(where.T):
        alone = probe(features[rows], tasks[rows, task])
        np.testing.assert_array_equal(found.predictions[rows, task], alone.predictions)
        np.testing.assert_allclose(found.log_loss[task], alone.log_loss, atol=1e-4)


@pytest.mark.parametrize("case", ["plain", "few", "unpromised", "masked", "grouped"])
def test_jit_changes_nothing(case):
    features, labels = blobs(70, 5, 7 if case == "few" else 2)
    labels = np.stack([labels, labels % 2], 1) if case in ("few", "masked") else labels
    extra = {"masked": {"where": features[:, :2] > [-9, 0]}, "grouped": {"groups": np.arange(70) // 2}}.get(
        case, {}
    )
    classes = None if case == "unpromised" else labels.max() + 1
    with jax.numpy_rank_promotion("raise"):
        traced = jax.jit(probe, static_argnames="num_classes")(features, labels, num_classes=classes, **extra)
    found = probe(features, labels, **extra)
    np.testing.assert_array_equal(traced.predictions, found.predictions)
    chex.assert_trees_all_close(
        (traced.accuracy, traced.log_loss), (found.accuracy, found.log_loss), atol=1e-4
    )


@pytest.mark.parametrize(("rows", "classes"), [(60, 12), (130, 2)])
def test_noise_gives_chance(rows, classes):
    found = [probe(*blobs(rows, 150, classes, gap=0, seed=seed)) for seed in range(40)]
    assert np.mean([each.accuracy for each in found]) == pytest.approx(1 / classes, abs=0.02)
    assert np.mean([each.log_loss for each in found]) == pytest.approx(np.log(classes), abs=0.02)


def test_constant_features_give_the_majority_and_bad_input_is_refused():
    labels = np.arange(130) % 4 == 0
    assert probe(np.ones((130, 8)), labels).accuracy == pytest.approx(1 - labels.mean())
    with pytest.raises(InputError, match="NaN"):
        probe(np.full((130, 8), np.nan), labels)
    with pytest.raises(InputError, match="rows=130"):
        probe(np.ones((130, 8)), labels[1:])
    with pytest.raises(InputError, match="at most 8,192"):
        probe(np.broadcast_to(np.float32(0), (8193, 8193)), np.zeros(8193, int))
    bad = jax.jit(lambda x, y: probe(x, y, num_classes=2))(np.ones((9, 2)), np.arange(9))
    assert np.isnan(bad.accuracy)
