from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import BayesianRidge
from sklearn.neighbors import KNeighborsClassifier

from experiments.benchmarks import score_formulas
from jaxtask import h_score, knn_accuracy, leep, logme, nce, transrate
from jaxtask.metrics import scores

SCORES = (knn_accuracy, logme, h_score, transrate)
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [50, 20, 9, 1]))
each = partial(pytest.mark.parametrize, "score", ids=lambda score: score.__name__)


def features(width=12, labels=LABELS, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(len(labels), width)) + 0.5 * rng.normal(size=(4, width))[labels]).astype(
        np.float32
    )


def formula(score, *arguments):
    return pytest.approx(getattr(score_formulas, score.__name__)(*arguments), rel=1e-3)


@each(SCORES)
@pytest.mark.parametrize("width", [12, 100])
def test_scores_match_their_formulas(score, width):
    assert score(features(width), LABELS) == formula(score, features(width), LABELS)


@each(SCORES)
def test_labels_may_be_anything_and_features_integers(score):
    whole = np.rint(4 * features())
    for labels in (np.array(["d", "b", "a", "c"])[LABELS], 2**40 * LABELS - 7, list(LABELS + 0.5)):
        assert score(whole.astype(np.int8), labels) == formula(score, whole, LABELS)


@each(SCORES)
def test_traced_scores_agree_and_give_nan_for_bad_values(score):
    batch = np.stack([features(), features(seed=1), features() * np.nan])
    found = jax.jit(jax.vmap(score, (0, None)))(batch, 5 * LABELS - 3)
    assert list(found[:2]) == [formula(score, x, LABELS) for x in batch[:2]]
    assert np.isnan(found[2])


@each([logme, h_score, transrate])
def test_gradients_match_finite_differences_beside_dead_features(score):
    x, step = (np.pad(features(6, seed=seed), ((0, 0), (0, 2))).astype(float) for seed in (0, 1))
    reference = getattr(score_formulas, score.__name__)
    expected = (reference(x + 1e-4 * step, LABELS) - reference(x - 1e-4 * step, LABELS)) / 2e-4
    slope = jax.jit(jax.grad(lambda x: score(x, LABELS, num_classes=6)))(x)
    assert np.sum(slope * step) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("score", "scale"), [(logme, 300), (logme, 10_000), (h_score, 300), (h_score, 1e5)])
def test_features_whose_gram_matrix_defeats_float32(score, scale):
    """One direction, which says nothing of the labels, dwarfs the rest."""
    direction = np.random.default_rng(1).normal(size=12)
    x = (features() + scale * np.resize([-1, 1], 80)[:, None] * direction).astype(np.float32)
    assert score(x, LABELS) == formula(score, x, LABELS)


@pytest.mark.parametrize("width", [12, 100])
@pytest.mark.parametrize("scale", [1e4, 1e5, 1e6])
def test_h_score_with_one_large_column(width, scale):
    x = features(width)
    x[:, 3] += scale * np.resize([-1, 1], 80)
    assert h_score(x, LABELS) == formula(h_score, x, LABELS)


@each(SCORES)
def test_degenerate_features_get_finite_scores_in_the_right_order(score):
    perfect, constant = np.eye(12)[LABELS], np.zeros((80, 12))
    assert np.inf > score(perfect, LABELS) > score(constant, LABELS) > -np.inf


@each([knn_accuracy, h_score, transrate])
def test_scale_does_not_matter(score):
    for scale in (1e-25, 1e25):
        assert score(scale * features(), LABELS) == formula(score, features(), LABELS)


@each(SCORES)
def test_bad_input_is_refused(score):
    cases = {
        "NaN": (features() * np.inf, LABELS),
        "shape": (features(), LABELS[1:]),
        "one class": (features(), 0 * LABELS),
        "missing": (features(), np.where(LABELS == 3, np.nan, LABELS)),
    }
    for message, arguments in cases.items():
        with pytest.raises(ValueError, match=message):
            score(*arguments)


def test_a_label_outside_the_stated_count_is_caught():
    with pytest.raises(ValueError, match="label 3"):
        h_score(features(), LABELS, num_classes=3)
    assert np.isnan(jax.jit(partial(h_score, num_classes=3))(features(), LABELS))


def dense_logme(f, y):
    (n, d), a, b = f.shape, 1.0, 1.0
    s = np.linalg.eigvalsh(f.T @ f).clip(0)
    for _ in range(60):
        m = b * np.linalg.solve(a * np.eye(d) + b * f.T @ f, f.T @ y)
        g = np.sum(b * s / (a + b * s))
        a, b = g / (m @ m), (n - g) / np.sum((y - f @ m) ** 2)
    covariance = np.eye(n) / b + f @ f.T / a
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ np.linalg.solve(covariance, y)) / (2 * n)


def test_logme_of_wide_features_is_the_dense_formula_and_ignores_zero_columns():
    x = features(100).astype(float)
    expected = np.mean([dense_logme(x, 1.0 * (c == LABELS)) for c in range(4)])
    assert logme(x, LABELS) == pytest.approx(expected, abs=1e-4)
    assert logme(np.pad(features(), ((0, 0), (0, 88))), LABELS) == pytest.approx(
        float(logme(features(), LABELS)), abs=1e-5
    )


def test_the_formulas_agree_with_scikit_learn():
    x, priors = features().astype(float), dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), 0)
    ridge = BayesianRidge(fit_intercept=False, compute_score=True, tol=1e-9, **priors)
    evidence = [ridge.fit(x, (LABELS > 0) == c).scores_[-1] / 80 for c in (0, 1)]
    assert score_formulas.logme(x, LABELS > 0) == pytest.approx(np.mean(evidence), rel=1e-5)
    shrunk, a = ledoit_wolf(x)
    between = np.cov(np.array([x[c == LABELS].mean(0) for c in LABELS]).T, bias=True)
    assert score_formulas.h_score(x, LABELS) == pytest.approx(
        (1 - a) * np.trace(np.linalg.solve(shrunk, between))
    )


def test_h_score_tells_wide_features_from_noise():
    noise = np.random.default_rng(0).normal(size=(80, 100))
    assert h_score(noise, LABELS) < h_score(features(100), LABELS) < 2.9


def test_neighbours_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(scores, "_KNN_BLOCK", 16)
    x, labels = features()[:77], LABELS[:77] > 0
    expected = KNeighborsClassifier(5, metric="cosine").fit(x, labels).predict(None) == labels
    assert knn_accuracy(x, labels, k=5) == pytest.approx(expected.mean())


def test_a_gram_matrix_in_blocks_is_right():
    labels = np.arange(600) % 4
    assert h_score(features(515, labels), labels) == formula(h_score, features(515, labels), labels)


def test_leep_by_hand_with_and_without_an_unused_class():
    probabilities = np.array([[0.9, 0.1, 0], [0.2, 0.8, 0]])
    assert leep(probabilities[:, :2], [0, 1]) == pytest.approx(-0.291055, abs=1e-6)
    value, slope = jax.jit(jax.value_and_grad(leep))(probabilities, np.array([3, 9]))
    assert value == pytest.approx(-0.291055, abs=1e-6)
    assert np.isfinite(slope).all()


def test_leep_matches_its_formula_and_is_nce_when_certain():
    probabilities = softmax(features(), axis=1)
    assert leep(probabilities, LABELS) == formula(leep, probabilities, LABELS)
    predicted = probabilities.argmax(1)
    for found in (leep(np.eye(12)[predicted], LABELS), nce(source=predicted, target=LABELS)):
        assert found == formula(nce, probabilities, LABELS)


@pytest.mark.parametrize("wrong", [[[2.0, -1.0], [0.5, 3.0]], [[0.9, 0.8], [0.2, 0.1]]])
def test_leep_refuses_what_are_not_probabilities(wrong):
    with pytest.raises(ValueError, match=r"logits|sum to 1"):
        leep(wrong, [0, 1])
    assert np.isnan(jax.jit(leep)(np.array(wrong), np.arange(2)))


def test_knn_keeps_its_digits_under_a_shared_offset():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 200)
    features = np.float32(rng.normal(size=(200, 16)) + rng.normal(size=(3, 16))[labels] * 0.7 + 10_000)
    units = features / np.linalg.norm(features.astype(float), axis=1, keepdims=True)
    distances = np.linalg.norm(units[:, None] - units, axis=2) + np.diag(np.full(200, np.inf))
    assert knn_accuracy(features, labels) == pytest.approx(np.mean(labels[distances.argmin(1)] == labels))


@pytest.mark.parametrize("k", [1, 3])
def test_the_order_of_rows_breaks_no_tie_of_knn(k):
    rng = np.random.default_rng(0)
    features, labels = rng.integers(0, 2, (60, 3)), np.array(list("abc"), object)[rng.integers(0, 3, 60)]
    orders = [rng.permutation(60) for _ in range(8)]
    assert len({float(knn_accuracy(features[order], labels[order], k=k)) for order in orders}) == 1


def test_knn_looks_outside_a_rows_group():
    features, labels = [[1, 0], [1, 0.01], [1, 0.2], [0, 1]], [0, 0, 1, 1]
    assert knn_accuracy(features, labels) == 0.75
    assert knn_accuracy(features, labels, groups=["a", "a", None, None]) == 0.25
    with pytest.raises(ValueError, match="fewer than 2 other rows"):
        knn_accuracy(features, labels, groups=[0, 0, 0, 1], k=2)
