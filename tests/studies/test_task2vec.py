import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from sklearn.linear_model import LogisticRegression

from jaxtask import task2vec_distance
from jaxtask.data import digits
from jaxtask.models import Pretrained, ResNet, normalise
from jaxtask.studies import task2vec
from jaxtask.studies.task2vec import task2vec_embedder


@pytest.fixture(scope="module")
def probe():
    backbone = ResNet(stages=(1, 1), width=4)
    shapes = jax.eval_shape(lambda: backbone.init(jax.random.key(0), jnp.zeros((1, 16, 16, 3)), False))
    rng = np.random.default_rng(0)

    def draw(leaf):
        return (
            0.2 * rng.normal(size=leaf.shape) if leaf.ndim > 1 else rng.uniform(0.5, 1, leaf.shape)
        ).astype("f")

    return Pretrained(backbone, jax.tree.map(draw, shapes), None)


def test_the_shortcut_gives_each_image_s_own_gradient(probe):
    rng, (backbone, variables, _) = np.random.default_rng(0), probe
    pixels, slopes = (
        rng.integers(256, size=(10, 16, 16, 3), dtype=np.uint8),
        rng.normal(size=(10, 8)).astype("f"),
    )

    def likelihood(params, image, slope):
        features = backbone.apply({**variables, "params": params}, normalise(image[None]), False)
        return jnp.sum(backbone.pool(features)[0] * slope)

    with jax.default_matmul_precision("highest"):
        each = jax.jit(jax.vmap(jax.grad(likelihood), (None, 0, 0)))(variables["params"], pixels, slopes)
        found = task2vec._squared_gradients(backbone, variables, pixels, slopes)
    kernels = [np.asarray(slope) for path, slope in flatten_dict(each).items() if path[-1] == "kernel"]
    expected = np.concatenate([(slope**2).mean((1, 2, 3)).sum(0) for slope in kernels])
    np.testing.assert_allclose(np.sort(found), np.sort(expected), rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("way", [2, 3])
def test_random_signs_have_the_covariance_of_drawn_labels(way):
    rng = np.random.default_rng(0)
    labels = rng.integers(way, size=20_000)
    features = rng.normal(size=(20_000, 4)) + np.eye(4)[labels]
    head = LogisticRegression().fit(features, labels)
    p = head.predict_proba(features)
    weights = head.coef_ if way > 2 else np.concatenate([-head.coef_, head.coef_]) / 2
    fisher = sum(p[:, [y]] * ((np.eye(way)[y] - p) @ weights) ** 2 for y in range(way)).mean(0)
    np.testing.assert_allclose(
        (task2vec._feature_gradients(features, labels, rng) ** 2).mean(0), fisher, atol=0.01
    )


def test_a_then_b_then_a_gives_the_same_a_and_leaves_the_probe_alone(probe):
    dataset, before = digits(), jax.tree.map(np.array, probe.variables)
    a, b = (np.flatnonzero(np.isin(dataset.classes, classes))[:126] for classes in ([0, 1, 2], [4, 7, 9]))
    embed = task2vec_embedder(dataset, probe=probe, image_size=16)
    first, other, again, sibling = map(embed, [a[:63], b[:63], a[:63], a[63:]])
    np.testing.assert_allclose(first, again, rtol=1e-5)  # A GPU may add in any order.
    jax.tree.map(np.testing.assert_array_equal, before, probe.variables)
    assert task2vec_distance(first, sibling) < task2vec_distance(first, other)
    fewer = task2vec_embedder(dataset, probe=probe, image_size=16, samples=31)(a[:63])
    assert fewer.sum() == pytest.approx(first.sum(), rel=0.3)


def test_bad_tasks_and_probes_are_refused(probe):
    embed = task2vec_embedder(digits(), probe=probe, image_size=16)
    with pytest.raises(ValueError, match="two or more classes"):
        embed([0, 10])
    with pytest.raises(ValueError, match="rows of"):
        embed([0, -1])
    with pytest.raises(ValueError, match="pretrained ResNet"):
        task2vec_embedder(digits(), probe="features.npy")
