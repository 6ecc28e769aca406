"""The classifiers' formulas against scikit-learn, PyTorch and EasyFSL."""

import importlib
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestCentroid

from jaxtask.data import Episodes
from jaxtask.methods import classifiers

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(10, 4, 1, 24)) + 2 * RNG.normal(size=(10, 4, 9, 24))  # episodes, way, shot + query
ROWS = (ROWS / np.linalg.norm(ROWS, axis=-1, keepdims=True)).astype(np.float32)
SUPPORT, QUERY, LABELS = ROWS[0, :, :3], ROWS[0, :, 3:].reshape(-1, 24), np.arange(4).repeat(3)
SHOWN = SUPPORT.reshape(-1, 24)

pytestmark = pytest.mark.usefixtures("full_precision")


@pytest.fixture
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def test_simpleshot_logistic_and_ridge_are_those_of_scikit_learn():
    nearest = NearestCentroid().fit(SHOWN, LABELS).predict(QUERY)
    np.testing.assert_array_equal(jax.jit(classifiers.simpleshot)(SUPPORT, QUERY).argmax(1), nearest)
    fitted = LogisticRegression(C=10, fit_intercept=False, tol=1e-8).fit(SHOWN.astype(float), LABELS)
    found = softmax(classifiers.logistic(SUPPORT, QUERY, penalty=0.1), axis=1)
    np.testing.assert_allclose(found, fitted.predict_proba(QUERY), atol=2e-3)
    expected = Ridge(0.5, fit_intercept=False).fit(SHOWN, np.eye(4)[LABELS]).predict(QUERY)
    np.testing.assert_allclose(
        classifiers.ridge(SUPPORT, QUERY, penalty=0.5, temperature=1), expected, atol=1e-5
    )


@pytest.mark.parametrize("alpha", [None, 3.0])
def test_both_tims_follow_their_papers_loss_in_pytorch(alpha):
    torch = pytest.importorskip("torch")
    shown, query, weights = map(torch.tensor, (SHOWN, QUERY, SUPPORT.mean(1)))
    optimiser = torch.optim.Adam([weights.requires_grad_()], lr=2e-3)

    def logits(rows):
        return -7.5 * torch.cdist(rows, weights) ** 2

    def entropy(p):
        return (1 - (p**alpha).sum(-1)) / (alpha - 1) if alpha else torch.special.entr(p).sum(-1)

    for _ in range(30):
        p = logits(query).softmax(1)
        loss = torch.nn.functional.cross_entropy(logits(shown), torch.tensor(LABELS))
        optimiser.zero_grad()
        (loss + (1 if alpha else 0.1) * entropy(p).mean() - entropy(p.mean(0))).backward()
        optimiser.step()
    function, own = (classifiers.alpha_tim, {"alpha": alpha}) if alpha else (classifiers.tim, {"weight": 0.1})
    found = function(SUPPORT, QUERY, temperature=15, rate=2e-3, iterations=30, **own)
    np.testing.assert_allclose(found, logits(query).detach(), atol=2e-3)


def test_ptmap_gives_each_class_an_equal_share_of_the_queries():
    shares = np.exp(jax.vmap(classifiers.ptmap)(ROWS[:, :, :3], ROWS[:, :2, 3:].reshape(10, -1, 24)))
    np.testing.assert_allclose(shares.sum(1), 3, rtol=1e-4)


@pytest.mark.parametrize("name", ["simpleshot", "bdcspn", "laplacianshot", "tim", "ptmap"])
def test_easyfsl_predicts_the_same(name, monkeypatch):
    pytest.importorskip("torch"), pytest.importorskip("easyfsl")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    beside = importlib.import_module("beside_easyfsl")
    rows, features = np.arange(360).reshape(10, 4, 9), ROWS.reshape(-1, 24)
    episodes = Episodes(rows[..., 0], rows[..., :1], rows[..., 1:])
    theirs = beside.their_answers(beside.peer(name), features, episodes)
    assert np.mean(beside.our_program(name)(features, episodes) == theirs) >= 0.98
