import jax
import numpy as np
import pytest

from jaxtask.data import Episodes, Images
from jaxtask.methods import Method
from jaxtask.models import normalise
from jaxtask.training import Model
from tests.training import toy

IMAGES = Images(toy.examples().images, toy.examples().parts, np.ones(48, bool))
NORMALISED = toy.examples()._replace(images=np.asarray(normalise(IMAGES.pixels)))


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def model(name):
    method = toy.method(name)
    rows = toy.episodes(1)(0)[0] if method.episodic else np.arange(4)
    return Model(
        method, jax.jit(method.init)(jax.random.key(0), jax.tree.map(lambda x: x[rows], NORMALISED)), 6
    )


@pytest.mark.parametrize("count", [1, 1024, 1025])
def test_a_last_partial_batch_is_counted_once(count):
    supervised, rows = model("supervised"), np.random.default_rng(0).integers(0, 48, count)
    expected = supervised.method.embed(supervised.variables, NORMALISED.images, None)
    features = supervised.embed(IMAGES, rows)
    np.testing.assert_allclose(features, np.asarray(expected)[rows], atol=1e-5)
    head = supervised.variables["params"]["head"]
    np.testing.assert_allclose(supervised.head(features), features @ head["kernel"] + head["bias"], atol=1e-5)


@pytest.mark.parametrize("name", ["apnet", "relationnet", "maml"])
def test_episodes_of_another_shape_are_each_predicted_alone(name):
    trained, rng = model(name), np.random.default_rng(0)
    classes = np.array([rng.permutation(6)[:4] for _ in range(5)])
    rows = 8 * classes[..., None] + rng.permutation(8)[:5]
    logits = trained.episode_logits(IMAGES, Episodes(classes, rows[..., :2], rows[..., 2:]))
    method, variables, _ = trained
    table = NORMALISED.images
    table = (
        table if method.adapts_backbone else np.asarray(jax.jit(method.embed)(variables, table, IMAGES.parts))
    )
    predict = jax.jit(method.predict)
    expected = [predict(variables, table[episode[:, 2:].ravel()], table[episode[:, :2]]) for episode in rows]
    np.testing.assert_allclose(logits, np.reshape(expected, (5, 4, 3, 4)), atol=1e-4)


def test_what_cannot_be_predicted_is_refused():
    apnet = model("apnet")
    with pytest.raises(ValueError, match="needs part locations"):
        apnet.embed(IMAGES._replace(parts=None), [0])
    with pytest.raises(ValueError, match="row 7 is unreadable"):
        apnet.embed(IMAGES._replace(readable=np.arange(48) != 7), [0, 7])
    with pytest.raises(ValueError, match="nothing to predict"):
        apnet.embed(IMAGES, [])
    with pytest.raises(ValueError, match="no classes of its own"):
        apnet.head(np.zeros((1, 5)))


def test_a_model_without_weights():
    def nearest(variables, query, support):
        return -abs(query[:, None] - support.mean(1)[None]).sum(-1)

    colours = Method(None, None, nearest, lambda variables, images, parts: images.mean((1, 2)), episodic=True)
    rows = np.arange(48).reshape(2, 3, 8)
    logits = Model(colours, {}, 6).episode_logits(
        IMAGES, Episodes(rows[..., 0] // 8, rows[..., :2], rows[..., 2:])
    )
    assert (logits.argmax(-1) == np.arange(3)[:, None]).all()
