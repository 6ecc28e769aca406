import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls
from sklearn.svm import LinearSVC

import jaxtask
from jaxtask import InputError, linear_svm

RNG = np.random.default_rng(0)
TALL, WIDE = RNG.normal(size=(300, 12)).astype(np.float32), RNG.normal(size=(30, 80)).astype(np.float32)


def answers(x, noise=1.0, quantile=0.5):
    scores = x @ RNG.normal(size=(x.shape[1], 3)) / x.shape[1] ** 0.5 + noise * RNG.normal(size=(len(x), 3))
    return scores > np.quantile(scores, quantile, axis=0)


LABELS, SEPARABLE, WIDE_LABELS = answers(TALL), answers(TALL, noise=0), answers(WIDE)
CASES = {
    "plain": (TALL, LABELS),
    "large": (1e6 * TALL, LABELS),
    "small": (1e-4 * TALL, LABELS),
    "uneven columns": (TALL * np.logspace(-3, 4, 12, dtype=np.float32), LABELS),
    "offset": (TALL + 1000, LABELS),
    "separable": (TALL, SEPARABLE),
    "separable and large": (30 * TALL, SEPARABLE),
    "unbalanced": (TALL, answers(TALL, quantile=0.995)),
    "constant and repeated columns": (
        100 * np.c_[TALL[:, :5], TALL[:, :5], TALL[:, :2] * 0 + [0, 1]],
        LABELS,
    ),
    "wide": (WIDE, WIDE_LABELS),
    "wide and offset": (WIDE + 100, WIDE_LABELS),
    "wide and large": (1000 * WIDE, WIDE_LABELS),
}


def signed_rows(x, y):
    return np.c_[x.astype(float), np.ones(len(x))] * (2.0 * y - 1)[:, None]


def objective(x, y, w):
    return w @ w / 2 + (np.maximum(1 - signed_rows(x, y) @ w, 0) ** 2).sum()


def optimum(x, y):
    """The dual problem is a non-negative least squares, which SciPy solves exactly."""
    rows = signed_rows(x, y)
    system = np.r_[rows.T, np.eye(len(x)) / 2**0.5]
    return rows.T @ nnls(system, np.r_[np.zeros(rows.shape[1]), np.full(len(x), 2**0.5)], maxiter=10**5)[0]


def columns(svm):
    return np.c_[svm.weights.T, svm.bias].astype(float)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES)
def test_the_objective_is_as_low_as_scikit_learns_and_the_duals(case):
    x, labels = CASES[case]
    svm = linear_svm(x, labels)
    assert svm.converged.all()
    for w, y in zip(columns(svm), labels.T, strict=True):
        peer = LinearSVC(random_state=0).fit(x, y)
        candidates = np.r_[peer.coef_[0], peer.intercept_], optimum(x, y)
        best = min(candidates, key=lambda other: objective(x, y, other))
        assert objective(x, y, w) <= 1.0005 * objective(x, y, best)
        assert np.mean((signed_rows(x, y) @ w > 0) == (signed_rows(x, y) @ best > 0)) >= 0.99


@pytest.mark.parametrize("cost", [0.01, 1, 20])
def test_classes_are_fitted_against_the_rest_as_in_scikit_learn(cost):
    classes = (TALL[:, :3] + RNG.normal(size=(300, 3))).argmax(1)
    svm = linear_svm(TALL, classes, num_classes=3, cost=cost, tolerance=1e-6)
    peer = LinearSVC(C=cost, tol=1e-8).fit(TALL.astype(float), classes)
    np.testing.assert_allclose(columns(svm), np.c_[peer.coef_, peer.intercept_], atol=2e-3)


def test_a_target_of_one_class_has_its_optimum_and_one_of_no_rows_is_zero():
    labels = np.tile([0, 1, np.nan], (300, 1))
    svm = linear_svm(TALL, labels, tolerance=1e-5)
    expected = [optimum(TALL, labels[:, 0]), optimum(TALL, labels[:, 1]), np.zeros(13)]
    np.testing.assert_allclose(columns(svm), expected, atol=2e-3)
    assert svm.converged.all()
    assert not columns(linear_svm(TALL, LABELS, where=np.zeros(300, bool))).any()


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_what_is_left_out_is_never_read(transform):
    where = np.random.default_rng(1).random(LABELS.shape) < 0.6
    x, labels = np.where(where.any(1)[:, None], TALL, np.nan), np.where(where, LABELS, 7)
    fit = transform(lambda x, labels, where: linear_svm(x, labels, where=where, tolerance=1e-6))
    expected = [optimum(TALL[rows], y[rows]) for rows, y in zip(where.T, LABELS.T, strict=True)]
    np.testing.assert_allclose(columns(fit(x, labels, where)), expected, atol=2e-3)
    np.testing.assert_allclose(columns(fit(x, np.where(where, labels, np.nan), None)), expected, atol=2e-3)
    np.testing.assert_allclose(columns(fit(x, labels[:, :1], where[:, 0])), expected[:1], atol=2e-3)


def test_tables_with_gaps_are_read():
    labels = pd.DataFrame(LABELS).astype("boolean")
    labels.iloc[:100] = pd.NA
    expected = linear_svm(TALL, LABELS, where=np.arange(300) >= 100)
    np.testing.assert_allclose(columns(linear_svm(pd.DataFrame(TALL), labels)), columns(expected), atol=1e-6)


def test_the_flag_is_false_short_of_the_optimum():
    assert not linear_svm(TALL, SEPARABLE, max_steps=2).converged.any()
    for x, labels in [(1e7 * TALL, SEPARABLE), (TALL + 3e6, LABELS), (1e30 * TALL, LABELS)]:
        svm = linear_svm(x, labels)
        for w, y in zip(columns(svm)[svm.converged], labels.T[svm.converged], strict=True):
            assert objective(x, y, w) <= 1.0005 * objective(x, y, optimum(x, y))


def test_targets_in_several_tiles_keep_their_order(monkeypatch):
    monkeypatch.setattr(jaxtask.metrics.svm, "tile_size", lambda **_: 2 * 299)
    svm = linear_svm(TALL[1:], LABELS[1:], tolerance=1e-6)
    np.testing.assert_allclose(columns(svm), [optimum(TALL[1:], y) for y in LABELS[1:].T], atol=2e-3)


def test_many_rows_are_read_a_block_at_a_time():
    x = np.random.default_rng(3).normal(size=(9000, 3)) * [1, 10, 0.1] + 5
    y = x[:, 0] + np.random.default_rng(4).normal(size=9000) > 5
    peer = LinearSVC(tol=1e-10).fit(x, y)
    expected = np.c_[peer.coef_, peer.intercept_]
    np.testing.assert_allclose(columns(linear_svm(x, y[:, None], tolerance=1e-7)), expected, atol=2e-3)


def test_each_member_of_a_batch_has_its_own_fit_or_nan():
    x, labels = np.stack([TALL, TALL + 1, TALL, TALL]), np.stack([LABELS, SEPARABLE, 2 * LABELS, LABELS])
    x[3, 0, 0] = np.inf
    svms = jax.vmap(lambda x, labels: linear_svm(x, labels, tolerance=1e-6))(x, labels)
    for member in (0, 1):
        expected = [optimum(x[member], y)[:-1] for y in labels[member].T]
        np.testing.assert_allclose(svms.weights[member].T, expected, atol=5e-3)
    assert np.isnan(svms.weights[2:]).all() and np.isnan(svms.bias[2:]).all()
    assert svms.converged.tolist() == [[True] * 3] * 2 + [[False] * 3] * 2


@pytest.mark.parametrize("case", ["plain", "wide"])
def test_the_gradient_is_that_of_the_optimum(case):
    x, labels = CASES[case]
    rng = np.random.default_rng(2)
    change, mix = rng.normal(size=x.shape), rng.normal(size=x.shape[1])
    slope = jax.grad(lambda x: linear_svm(x, labels, tolerance=1e-6).weights[:, 0] @ mix)(x)
    up, down = (optimum(x + step * change, labels[:, 0])[:-1] @ mix for step in (1e-6, -1e-6))
    assert (slope * change).sum() == pytest.approx((up - down) / 2e-6, rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": LABELS[:, 0]}, "num_classes"),
        ({"labels": LABELS[1:]}, "rows=300"),
        ({"labels": 2 * LABELS - 1}, "Give 0 or 1"),
        ({"labels": LABELS / 2}, "Give 0 or 1"),
        ({"labels": np.arange(300), "num_classes": 3}, "Number the classes"),
        ({"features": TALL * np.nan}, "NaN"),
        ({"features": TALL[:, 0]}, "width"),
        ({"where": np.arange(300)}, "mask"),
        ({"where": LABELS[:, :2]}, "targets=3"),
        ({"cost": 0}, "cost"),
        ({"tolerance": -1}, "tolerance"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        linear_svm(**{"features": TALL, "labels": LABELS, **change})
