import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import load_digits, load_wine, make_circles
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler, normalize
from sklearn.utils.estimator_checks import check_estimator

import jaxtask
from jaxtask import InputError, fit_head
from jaxtask._core import sampling
from jaxtask.metrics import _backend
from jaxtask.metrics.heads import forms
from jaxtask.metrics.heads.selection import fit_temperature


def blobs(labels, seed=0, width=20, signal=0.6):
    centres = np.random.default_rng(99).normal(size=(np.max(labels) + 1, width)) * signal
    return centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), width))


def on_new_rows(head, classes, change=lambda x: x):
    truth = np.arange(2000) % classes
    return np.mean(head.predict(change(blobs(truth, 1))) == truth)


@pytest.mark.parametrize("form", ["linear", "kernel"])
def test_many_rows_are_divided_among_the_accelerators_and_give_the_hosts_head(form, monkeypatch):
    labels = np.arange(403) % 3
    features, put, placed = np.float32(blobs(labels)), jax.device_put, []
    monkeypatch.setattr(forms, "LANDMARKS", 64)
    on_host = fit_head(features, labels, head=form)
    monkeypatch.setattr(_backend, "_ROWS_TO_SHARD", 400)
    monkeypatch.setattr(_backend, "_accelerators", lambda: jax.devices("cpu"))
    monkeypatch.setattr(jax, "device_put", lambda *given: placed.append(put(*given)) or placed[-1])
    divided = fit_head(features, labels, head=form)
    assert [shard.data.shape for shard in placed[0][0].addressable_shards] == [(112, 20)] * 4
    np.testing.assert_allclose(divided.held_out.confidence, on_host.held_out.confidence, atol=2e-3)
    np.testing.assert_allclose(divided.probabilities(features), on_host.probabilities(features), atol=2e-3)


def by_ridge(train, truth, new):
    return Ridge(0.3).fit(train, truth).predict(new)


def by_kernel_ridge(train, truth, new):
    centre = KernelCenterer().fit(gram := rbf_kernel(train, gamma=0.5))
    duals = np.linalg.solve(centre.transform(gram) + 0.3 * np.eye(len(train)), truth - truth.mean(0))
    return centre.transform(rbf_kernel(new, train, gamma=0.5)) @ duals + truth.mean(0)


@pytest.mark.parametrize(
    ("form", "rows"), [("linear", 45), ("linear", 600), ("kernel", 450), ("nystrom", 450)]
)
def test_held_out_scores_are_those_of_refitting_without_the_fold(form, rows):
    labels = np.random.default_rng(0).integers(0, 3, rows)
    points, truth, folds = (
        np.float32(blobs(labels, width=60) / 9),
        np.eye(3, dtype="f")[labels],
        sampling.folds(labels),
    )
    if form == "linear":
        fits, peer, own = forms.linear(points, truth, folds, [0.3]), by_ridge, points
    elif form == "kernel":
        fits, peer, own = forms.kernel(points, truth, folds, [0.3], points), by_kernel_ridge, points
    else:
        fits, peer = forms.kernel(points, truth, folds, [0.3], points[:100]), by_ridge
        own = Nystroem(gamma=0.5).fit(points[:100]).transform(points)
    for held in (folds == fold for fold in range(folds.max() + 1)):
        expected = peer(own[~held], truth[~held], own[held]) - truth[~held].mean(0)
        np.testing.assert_allclose(fits.scores[0, held], expected, atol=2e-3)
    near = rbf_kernel(points, points[: fits.coefficients.shape[1] or 1], gamma=0.5)[
        :, : fits.coefficients.shape[1]
    ]
    whole = points @ fits.weights[0] + near @ fits.coefficients[0] + fits.bias[0]
    np.testing.assert_allclose(whole, peer(own, truth, own) - truth.mean(0), atol=2e-3)


@pytest.mark.parametrize("shot", [1, 4])
def test_prototypes_are_the_nearest_mean_of_unit_features(shot):
    labels, new = np.arange(5 * shot) % 5, blobs(np.arange(200) % 5, 1) + 1
    head = fit_head(blobs(labels) + 1, labels, head="prototypes" if shot > 1 else "auto")
    means = np.stack([normalize(blobs(labels) + 1)[labels == label].mean(0) for label in range(5)])
    expected = NearestCentroid().fit(means.repeat(2, 0) + [[1e-6], [-1e-6]] * 5, np.arange(10) // 2)
    np.testing.assert_array_equal(head.predict(new), expected.predict(normalize(new)))
    assert head.form == "prototypes" and np.isnan(head.accuracy) == (shot == 1)


@pytest.mark.parametrize(("classes", "signal"), [(2, 0.7), (2, 9), (30, 0.5), (30, 6)])
def test_the_calibration_is_the_likeliest(classes, signal):
    rng = np.random.default_rng(0)
    truth = np.eye(classes)[:, rng.integers(0, classes, (2, 300)).min(0)]
    scores, prior = rng.normal(size=truth.shape) + signal * truth, np.log(truth.sum(1) + 1)
    wanted = truth * 300 / 302 + 2 / 302 / classes

    def loss(found):
        logs = log_softmax(found[0] * scores + found[1] * prior[:, None], axis=0)
        return (found[1] - 1) ** 2 / 2 - np.sum(wanted * logs)

    found = fit_temperature(scores[None], truth, truth >= 0, prior)
    np.testing.assert_allclose([found.slope[0], found.weight[0]], minimize(loss, [1, 1]).x, atol=0.02)


def test_confidence_on_new_rows_is_their_accuracy():
    labels, truth = np.arange(400) % 20, np.arange(4000) % 20
    heads = [fit_head(blobs(labels, seed), labels) for seed in range(2, 8)]
    chances = np.stack([head.probabilities(blobs(truth, 1)) for head in heads])
    np.testing.assert_allclose(chances.sum(2), 1, atol=1e-5)
    assert chances.max(2).mean() == pytest.approx(np.mean(chances.argmax(2) == truth), abs=0.03)


@pytest.mark.parametrize("rows", [300, 2 * forms.LANDMARKS + 100])
def test_a_curved_boundary_gets_the_kernel(rows):
    features, labels = make_circles(rows + 500, noise=0.06, factor=0.6, random_state=0)
    head = fit_head(features[:rows], labels[:rows])
    assert head.form == "kernel" and np.mean(head.predict(features[rows:]) == labels[rows:]) > 0.98
    assert len(head.rule.landmarks) == min(rows, forms.LANDMARKS)
    assert fit_head(features[:rows], labels[:rows], head="linear").accuracy < 0.6


def test_many_classes_get_more_landmarks_and_their_companions_do_not(monkeypatch):
    monkeypatch.setattr(forms, "LANDMARKS", 100)
    labels = np.arange(1240) % 40
    heads = fit_head(blobs(labels), np.stack([labels, labels % 2], 1), head="kernel")
    assert [len(head.rule.landmarks) for head in heads] == [200, 100]


def test_small_classes_neither_starve_nor_swallow_the_rest():
    labels = np.repeat(np.arange(20), [2, 2, 20, 20] * 5)
    called = fit_head(blobs(labels, width=200, signal=0.4), labels, head="prototypes").predict(
        blobs(np.arange(2000) % 20, 1, width=200, signal=0.4)
    )
    assert 0.3 < np.mean(called % 4 < 2) < 0.6
    tail = np.r_[np.zeros(90, int), np.ones(70, int), 2:42]
    for form in "auto", "prototypes":
        head = fit_head(blobs(tail, signal=0.1), tail, head=form)
        assert np.mean(head.predict(blobs(tail, 1, signal=0.1)) > 1) < 0.02


def noisy_column(x):
    return np.c_[x, np.random.default_rng(len(x)).normal(0, 1e4, len(x))]


@pytest.mark.parametrize(
    "change",
    [
        noisy_column,
        lambda x: x * np.geomspace(1e-4, 1e4, 20),
        lambda x: x + 1e4,
        lambda x: x * 1e-30,
        lambda x: x * 1e30,
    ],
)
def test_the_scale_of_the_features_costs_nothing(change):
    labels = np.arange(200) % 4
    clean = on_new_rows(fit_head(blobs(labels), labels), 4)
    assert on_new_rows(fit_head(change(blobs(labels)), labels), 4, change) > clean - 0.015 > 0.8


@pytest.mark.parametrize("value", [1e3, 1e6, -3e38])
def test_a_wild_cell_costs_nothing(value):
    labels = np.arange(200) % 4
    clean, features = fit_head(blobs(labels), labels), blobs(labels)
    features[7, 3] = value
    head = fit_head(features, labels)
    assert on_new_rows(head, 4) > on_new_rows(clean, 4) - 0.01
    assert head.accuracy == pytest.approx(on_new_rows(head, 4), abs=0.02)


def test_raw_wine_does_as_well_as_standardised_ridge():
    features, labels = load_wine(return_X_y=True)
    gaps = []
    for seed in range(10):
        train, test = np.array_split(np.random.default_rng(seed).permutation(178), 2)
        peer = make_pipeline(StandardScaler(), RidgeClassifierCV()).fit(features[train], labels[train])
        ours = fit_head(features[train], labels[train]).predict(features[test]) == labels[test]
        gaps.append(ours.mean() - peer.score(features[test], labels[test]))
    assert np.mean(gaps) > -0.005


def one_shot(features, labels, classes):
    """The accuracy and confidence of heads on one row per class, and the accuracy of a standardised peer."""
    rng, found, asked = np.random.default_rng(0), [], labels < classes
    for _ in range(40):
        rows = [rng.choice(np.flatnonzero(labels == label)) for label in range(classes)]
        chances = fit_head(features[rows], labels[rows]).probabilities(features[asked])
        peer = make_pipeline(StandardScaler(), KNeighborsClassifier(1)).fit(features[rows], labels[rows])
        accuracy = np.mean(chances.argmax(1) == labels[asked])
        found.append([accuracy, chances.max(1).mean(), peer.score(features[asked], labels[asked])])
    return np.mean(found, 0)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("classes", [2, 3])
def test_with_one_row_per_class_mixed_units_cost_nothing(classes):
    features, labels = load_wine(return_X_y=True)
    accuracy, confidence, standardised = one_shot(features, labels, classes)
    assert accuracy > standardised
    assert confidence == pytest.approx(accuracy, abs=0.06)


def test_with_one_row_per_class_confidence_is_near_the_accuracy():
    accuracy, confidence, _ = one_shot(*load_digits(return_X_y=True), 10)
    assert confidence == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("kind", ["rows", "subjects", "raters"])
def test_noise_gives_chance(kind):
    rng, rows, found = np.random.default_rng(0), np.arange(80), []
    groups = {"rows": rows, "subjects": rows // 4, "raters": rows // 20}[kind]
    labels = groups % 4 if kind == "subjects" else (rows + rows // 20) % 4
    for _ in range(40):
        features = rng.normal(size=(80, 16))[groups] + 0.3 * rng.normal(size=(80, 16))
        found.append(fit_head(features, labels, groups=groups).accuracy)
    assert np.mean(found) == pytest.approx(0.25, abs=0.03)
    assert np.isfinite(jaxtask.probe(features, labels, groups=groups).log_loss)


def test_labels_come_back_as_given_and_missing_ones_are_left_out():
    codes = np.arange(60) % 3
    features, plain = blobs(codes), fit_head(blobs(codes)[6:], codes[6:])
    for names in ["ant", "bee", "cat"], [-5, 2, 2**60], [0.5, 1.5, 2.5], [1, "a", 2.5]:
        labels = [None] * 3 + [names[code] for code in codes[3:]]
        head = fit_head(
            np.where(np.arange(60)[:, None] < 6, np.nan, features), labels, where=np.arange(60) > 5
        )
        assert head.classes.tolist() == names and head.accuracy == plain.accuracy
        assert head.predict(features).tolist() == [names[code] for code in plain.predict(features)]
        assert head.held_out.predictions.tolist() == [-1] * 6 + plain.held_out.predictions.tolist()
    assert fit_head(features, np.array(["z", "m", "a"])[codes]).classes.tolist() == ["a", "m", "z"]


def test_a_task_is_the_same_alone_and_in_company():
    codes = np.arange(200) % 8
    features, labels = blobs(codes), np.stack([codes, codes % 2, codes > 2, codes // 4], 1)
    where = np.ones(labels.shape, bool)
    where[:30, 3] = False
    for column, used, head in zip(labels.T, where.T, fit_head(features, labels, where=where), strict=True):
        alone = fit_head(features[used], column[used])
        assert (head.form, head.accuracy) == (alone.form, alone.accuracy)
        np.testing.assert_allclose(head.probabilities(features), alone.probabilities(features), atol=1e-4)


def test_it_is_the_same_under_jit_and_its_result_is_a_pytree():
    codes, groups, where = np.arange(60) % 3, np.arange(60) // 2, np.arange(60) > 4
    features, labels = np.float32(blobs(codes)), 10 * codes + 5
    eager = fit_head(features, labels, groups=groups, where=where)
    fit = jax.jit(lambda x, y, groups, where: fit_head(x, y, groups=groups, where=where))
    head = fit(features, labels, groups, where)
    assert head.form == eager.form and head.accuracy == pytest.approx(eager.accuracy, abs=1e-5)
    np.testing.assert_array_equal(jax.jit(jaxtask.Head.predict)(head, features), eager.predict(features))
    np.testing.assert_allclose(
        head.probabilities(features).max(1), eager.probabilities(features).max(1), atol=5e-3
    )
    assert np.isnan(fit(features * np.nan, labels, groups, where).accuracy)

    words = fit_head(features, np.array(list("abc"))[codes])
    chances = jax.jit(jaxtask.Head.probabilities)(words, features)
    np.testing.assert_allclose(chances, words.probabilities(features), atol=1e-5)
    assert np.isfinite(jax.grad(lambda x: words.probabilities(x)[0, 0])(features)).all()


def test_it_maps_over_features_and_shares_a_traced_fit_between_tasks():
    codes = np.arange(64) % 4
    features, labels = (
        np.float32([blobs(codes, seed) for seed in (0, 1)]),
        np.stack([codes % 2, codes // 2], 1),
    )
    found = jax.vmap(lambda x: [h.accuracy for h in fit_head(x, labels, head="linear", num_classes=2)])(
        features
    )
    expected = [[fit_head(x, column, head="linear").accuracy for x in features] for column in labels.T]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"labels": np.zeros(8)}, "two classes"),
        ({"groups": np.zeros(8)}, "two groups"),
        ({"head": "kernal"}, "Did you mean 'kernel'"),
        ({"features": np.full((8, 2), np.inf)}, "infinity"),
        ({"labels": np.arange(7)}, "shape"),
        ({"num_classes": 1}, "label 1"),
    ],
)
def test_bad_input_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        fit_head(**{"features": np.eye(8), "labels": np.arange(8) % 2} | given)


def test_new_rows_are_checked_and_features_that_say_nothing_give_the_majority():
    head = fit_head(np.ones((9, 4)), [0, 1, 1] * 3)
    assert head.predict(np.eye(4)).tolist() == [1] * 4
    for bad, cause in (np.ones((2, 3)), "width=4"), (np.full((2, 4), np.nan), "NaN"):
        with pytest.raises(InputError, match=cause):
            head.predict(bad)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_classifier_passes_scikit_learn_s_checks():
    check_estimator(jaxtask.HeadClassifier())


@pytest.mark.parametrize("scale", [1, 1 / 7000, 1e9])
def test_weights_shift_the_probabilities_as_they_shift_the_classes(scale):
    labels = np.arange(90) % 3
    fit = jaxtask.HeadClassifier().fit
    chances = fit(np.zeros((90, 1)), labels, scale * np.array([1, 3, 0])[labels]).predict_proba([[0]])
    np.testing.assert_allclose(chances[0], [0.25, 0.75, 0], atol=0.02)
    noise, weights = np.random.default_rng(0).normal(size=(90, 50)), scale * (1 + np.arange(90) % 5)
    assert fit(noise, labels, weights).head_.accuracy < 0.5  # A row's repeats are held out with it.
