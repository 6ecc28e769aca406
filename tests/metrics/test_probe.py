"""The probe against scikit-learn's ridge regression, fitted anew without each fold."""

import chex
import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge

from jaxtask import InputError, fit_head, probe
from jaxtask._core import sampling


def blobs(rows, width, classes, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    centres = gap * rng.normal(size=(classes, width)) / np.sqrt(width)
    return centres[labels] + rng.normal(size=(rows, width)) * rng.uniform(0.2, 1, width), labels


def ridge(features, labels, penalty, rows, new):
    """Scores less the class shares, after the standardising that suits these features."""
    points, new = ((x - features.mean(0)) / features.std(0) / np.sqrt(x.shape[1]) for x in (features, new))
    targets = np.eye(labels.max() + 1)[labels[rows]]
    return Ridge(float(penalty)).fit(points[rows], targets).predict(new) - targets.mean(0)


def assert_proportional(logits, scores):
    """With balanced classes, calibration only multiplies the scores."""
    logits = logits - logits.mean(1, keepdims=True)
    np.testing.assert_allclose(logits / logits.std(), scores / scores.std(), atol=0.01)


@pytest.mark.parametrize(("rows", "width", "classes"), [(132, 8, 4), (132, 150, 4), (60, 8, 12)])
def test_it_is_ridge_regression_on_raw_features(rows, width, classes):
    features, labels = blobs(rows, width, classes, gap=4)
    features = features * np.geomspace(1, 1e3, width) + 100
    features[:, -1] = np.random.default_rng(1).normal(0, 3e4, rows)  # Only standardising can overcome this.
    found, folds = probe(features, labels), sampling.folds(labels)
    whole = ridge(features, labels, found.penalty, folds >= 0, features)
    assert_proportional(features @ found.weights + found.bias, whole)
    held_out = np.empty_like(whole)
    for fold in np.unique(folds):
        held_out[folds == fold] = ridge(
            features, labels, found.penalty, folds != fold, features[folds == fold]
        )
    assert_proportional(np.log(found.probabilities), held_out)
    np.testing.assert_array_equal(found.predictions, found.probabilities.argmax(1))
    assert found.log_loss == pytest.approx(-np.log(found.probabilities[range(rows), labels]).mean(), abs=0.01)
    assert found.trained_share == pytest.approx(1 - 1 / len(set(folds)), abs=1e-3)


@pytest.mark.parametrize("rows", [6, 130])
def test_it_is_the_linear_head(rows):
    features, labels = blobs(rows, 8, 6)
    found, head = probe(features, labels), fit_head(features, labels, head="linear")
    np.testing.assert_equal(found.accuracy, head.accuracy)  # NaN with one row per class.
    probabilities = softmax(features @ found.weights + found.bias, 1)
    np.testing.assert_allclose(probabilities, head.probabilities(features), atol=1e-5, equal_nan=False)


def test_words_are_in_the_order_of_their_first_appearance():
    features, words = np.float32([[9], [0], [8], [1], [5]]), ["z", "a", "z", "a", None]
    found = probe(features, words)
    assert found.predictions.tolist() == words and found.probabilities[4].tolist() == [0, 0]
    assert (features[:4] @ found.weights + found.bias).argmax(1).tolist() == [0, 1, 0, 1]


def test_groups_are_held_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    labels, features = rng.integers(0, 2, 100)[groups], rng.normal(size=(100, 120))[groups]
    assert probe(features, labels, groups=np.arange(400)).accuracy > 0.95  # The features tell the subject.
    assert probe(features, labels, groups=[f"subject {group}" for group in groups]).accuracy < 0.65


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
