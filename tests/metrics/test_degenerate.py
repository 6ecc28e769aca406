"""Features that say nothing, or that repeat, get the accuracy that refitting and new rows give."""

import jax
import numpy as np
import pytest

import jaxtask
from jaxtask import fit_head, knn_accuracy, probe
from jaxtask._core import sampling
from jaxtask.metrics.heads.selection import PENALTIES

KINDS = {
    "constant": lambda rng, n, d: np.tile(rng.normal(size=d), (n, 1)),
    "two rows": lambda rng, n, d: rng.normal(size=(2, d))[np.arange(n) // 3 % 2],
    "five rows": lambda rng, n, d: rng.normal(size=(5, d))[rng.integers(0, 5, n)],
    "mostly equal": lambda rng, n, d: rng.permutation(np.r_[np.ones((n - 4, d)), rng.normal(size=(4, d))]),
    "low rank": lambda rng, n, d: rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)),
    "tiny spread": lambda rng, n, d: 1e4 + 1e-3 * rng.normal(size=(n, d)),
    "equidistant": lambda rng, n, d: np.eye(n),
}


def orders(rng, rows):
    return np.arange(rows) * 3 // rows, np.arange(rows) % 3, rng.permutation(rows) % 3


def best_of_refits(head, features, labels):
    """``[penalties, rows, classes]``: the classes that tie for first in float64 ridge without the fold."""
    points, truth, folds = np.float64(head.scaling(features)), np.eye(3)[labels], sampling.folds(labels)
    gram, scores = points @ points.T, np.zeros((len(PENALTIES["linear"]), len(labels), 3))
    for held in (folds == fold for fold in range(folds.max() + 1)):
        mean = gram[:, ~held].mean(1)
        centred = (gram - mean[:, None] - mean[None] + mean[~held].mean())[:, ~held]
        for own, penalty in zip(scores, PENALTIES["linear"], strict=True):
            duals = np.linalg.solve(centred[~held] + penalty * np.eye((~held).sum()), truth[~held])
            own[held] = centred[held] @ duals
    return scores > scores.max(2, keepdims=True) - 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_the_probe_predicts_what_refitting_does_and_ties_do_not_favour_the_label(kind):
    rng = np.random.default_rng(0)
    for rows, width in (30, 4), (30, 384), (150, 384):
        features = np.float32(KINDS[kind](rng, rows, width))
        for labels in orders(rng, rows):
            head, index = fit_head(features, labels, head="linear", groups=np.arange(rows)), np.arange(rows)
            best = best_of_refits(head, features, labels)
            expected = (best[:, index, labels] / best.sum(2)).mean(1)
            agrees = best[:, index, head.held_out.predictions].all(1)
            assert (abs(head.held_out.accuracy - expected[agrees]) < 0.1).any()
            assert probe(features, labels, groups=index).accuracy == head.accuracy


@pytest.mark.parametrize("form", ["auto", "linear", "kernel", "prototypes"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_form_gets_chance_with_labels_in_any_order(kind, form):
    rng, excess = np.random.default_rng(1), []
    for rows, width in (30, 384), (60, 4), (300, 40):
        features = KINDS[kind](rng, rows, width)
        for labels in orders(rng, rows):
            for groups in None, np.arange(rows):
                found = fit_head(features, labels, head=form, groups=groups).accuracy
                excess.append((found - 1 / 3) / np.sqrt(2 / 9 / rows))
                assert kind != "constant" or found == pytest.approx(1 / 3)
    # In binomial deviations. Cross-validation on plain noise varies a third more than those.
    assert np.mean(excess) < 1 and max(excess) < 4.5


def test_equal_rows_get_chance_under_jit():
    labels = np.arange(30) // 10
    found = jax.jit(lambda x: probe(x, labels, num_classes=3).accuracy)(np.ones((30, 40)))
    assert found == pytest.approx(1 / 3)


@pytest.mark.parametrize("keep_copies", [False, True])
def test_the_commands_expect_chance_of_equal_rows(keep_copies, tmp_path):
    features, labels = np.full((30, 40), 0.3), np.repeat(list("abc"), 10)
    found = jaxtask.estimate(features, labels, at=100, keep_copies=keep_copies)
    task = found.tasks.iloc[0]
    np.testing.assert_allclose([task.accuracy, task.projected, *found.curve.accuracy], 1 / 3, atol=1e-3)
    assert task.low < 1 / 3 < task.high and task.information < 1e-3
    ranked = jaxtask.rank(features, labels, keep_copies=keep_copies).models.iloc[0]
    assert ranked.accuracy == pytest.approx(1 / 3) and ranked.knn < 0.4
    run = jaxtask.train(features, labels, freeze=True, keep_copies=keep_copies, out=tmp_path / "run")
    assert run.classifier.heads["class"].accuracy == pytest.approx(1 / 3)


def test_new_rows_are_rounded_as_the_training_rows_were():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    features = 2.0**30 + 64 + np.c_[4 * labels - 2, 20 * np.ones(600)] + rng.normal(size=(600, 2))
    head = fit_head(features[:100], labels[:100])
    assert np.mean(head.predict(features[100:]) == labels[100:]) == pytest.approx(head.accuracy, abs=0.04)


@pytest.mark.parametrize(
    "accuracy",
    [
        lambda *given, **groups: fit_head(*given, **groups).accuracy,
        lambda *given, **groups: probe(*given, **groups).accuracy,
        lambda *given, **groups: jaxtask.HeadClassifier().fit(*given, **groups).head_.accuracy,
        knn_accuracy,
    ],
)
def test_equal_rows_are_held_out_together_unless_they_must_recur(accuracy):
    rng = np.random.default_rng(0)
    rows = rng.permutation(300) % 100
    features, labels = rng.normal(size=(100, 120))[rows], rng.integers(0, 2, 100)[rows]
    assert accuracy(features, labels) < 0.65 < 0.95 < accuracy(features, labels, groups=np.arange(300))
    answers = rng.choice([-1, 1], (300, 3))
    assert accuracy(answers, answers.sum(1) > 0) > 0.99
    assert accuracy(np.eye(20)[rows % 20], rows % 20) > 0.99


def test_keep_copies_makes_duplicates_independent():
    rng, rows = np.random.default_rng(0), np.arange(150) % 50
    given = rng.normal(size=(50, 60))[rows], rng.integers(0, 2, 50)[rows]
    assert jaxtask.estimate(*given, keep_copies=True).tasks.accuracy[0] > 0.95
    assert jaxtask.rank(*given, keep_copies=True).models[["accuracy", "knn"]].min(axis=None) > 0.95
