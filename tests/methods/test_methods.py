import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.signal import correlate
from scipy.special import expit, log_softmax, softmax

from jaxtask import methods
from jaxtask.methods import Batch
from jaxtask.methods._baseline import _batches, _fit_head
from jaxtask.models import make_backbone
from tests.training import toy

KEY = jax.random.key(0)
EPISODE = Batch(np.random.default_rng(0).normal(size=(3, 4, 6, 6, 3)).astype("f4"))


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


class Pixels(nn.Module):
    """An image is its own feature map."""

    dtype: type = np.float32

    def __call__(self, images, train):
        return images

    pool = staticmethod(toy.Tiny.pool)


def points(values):
    """Vectors as images of one pixel."""
    return np.array(values, "f4")[..., None, None, :]


def start(method, batch):
    return jax.device_get(jax.jit(method.init)(KEY, batch))


def loss(method, variables, batch):
    return float(jax.jit(method.loss)(variables, batch)[0])


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_supervised_by_hand():
    variables = {"params": {"head": {"kernel": np.eye(2), "bias": np.array([0.0, 1])}}, "batch_stats": {}}
    value, outcome = methods.supervised(Pixels(), classes=2).loss(
        variables, Batch(points([[3, 0], [0, 0]]), np.array([0, 0]))
    )
    assert value == pytest.approx((np.log(1 + np.e**-2) + np.log(1 + np.e)) / 2)
    assert outcome.accuracy == 0.5


@pytest.mark.parametrize(("scaled", "divisor"), [(False, 1), (True, 2)])
def test_protonet_by_hand(scaled, divisor):
    # Prototypes 1 and 4, in the first of four features. The queries' squared distances are 1, 4 and 9, 0.
    episode = Batch(points(np.array([[[0], [2], [2]], [[3], [5], [4]]]) * [1, 0, 0, 0]))
    value = loss(
        methods.protonet(Pixels(), shot=2, scaled=scaled), {"params": {}, "batch_stats": {}}, episode
    )
    assert value == pytest.approx(np.log(1 + np.exp(np.array([-3, -9]) / divisor)).mean(), rel=1e-5)


def test_matchingnet_against_the_recipe():
    x = 1 + 0.1 * np.random.default_rng(0).normal(size=(2, 4, 3))
    method = methods.matchingnet(Pixels(), shot=2)
    variables = start(method, Batch(points(x)))

    def lstm(name, x, h, c):
        p = variables["params"][name]
        i, f, g, o = (
            x @ p[f"i{k}"]["kernel"] + h @ p[f"h{k}"]["kernel"] + p[f"h{k}"]["bias"] for k in "ifgo"
        )
        c = expit(f) * c + expit(i) * np.tanh(g)
        return expit(o) * np.tanh(c), c

    support, query = x[:, :2].reshape(4, 3), x[:, 2:].reshape(4, 3)
    memory = support.copy()
    for name, order in (("forward", range(4)), ("backward", range(3, -1, -1))):
        h = c = np.zeros(3)
        for i in order:
            h, c = lstm(name, support[i], h, c)
            memory[i] += h
    h, c = query, np.zeros_like(query)
    for _ in range(4):
        h, c = lstm("reader", np.hstack([query, softmax(h @ memory.T, axis=1) @ memory]), h, c)
        h = h + query
    shares = softmax(100 * np.maximum(unit(h) @ unit(memory).T, 0), axis=1).reshape(4, 2, 2).sum(-1)
    expected = -np.log(shares[range(4), [0, 0, 1, 1]]).mean()
    assert loss(method, variables, Batch(points(x))) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("side", "mode"), [(4, "same"), (10, "valid")])
def test_relationnet_against_the_recipe(side, mode):
    x = np.random.default_rng(0).normal(size=(2, 4, side, side, 3)).astype("f4")
    method = methods.relationnet(Pixels(), shot=2)
    variables = start(method, Batch(x))
    p = variables["params"]

    def block(maps, kernel):
        maps = np.pad(maps, [(0, 0), *[(int(mode == "same"),) * 2] * 2, (0, 0)])
        y = np.concatenate([correlate(maps, kernel[None, ..., o], "valid") for o in range(3)], -1)
        y = np.maximum((y - y.mean((0, 1, 2))) / np.sqrt(y.var((0, 1, 2)) + 1e-5), 0)
        return y.reshape(8, y.shape[1] // 2, 2, -1, 2, 3).max((2, 4))

    queries = x[:, 2:].reshape(4, side, side, 3)
    pairs = np.array([np.dstack([mean, query]) for query in queries for mean in x[:, :2].mean(1)])
    y = block(
        block(pairs, np.concatenate([p["support"]["kernel"], p["query"]["kernel"]], 2)), p["joint"]["kernel"]
    )
    scores = expit(np.maximum(y.reshape(8, -1) @ p["hidden"]["kernel"], 0) @ p["relation"]["kernel"])
    expected = np.mean((scores.reshape(4, 2) - np.eye(2)[[0, 0, 1, 1]]) ** 2)
    assert loss(method, variables, Batch(x)) == pytest.approx(expected, rel=1e-5)


def test_maml_by_hand():
    # From a zero head, one step at rate 2 on supports 1 and -1 gives the weights (1, -1).
    method = methods.maml(Pixels(), way=2, shot=1, inner_steps=1, inner_rate=2)
    variables = {
        "params": {"head": {"kernel": np.zeros((1, 2), "f4"), "bias": np.zeros(2, "f4")}},
        "batch_stats": {},
    }
    value = loss(method, variables, Batch(points([[[1], [2]], [[-1], [1]]])))
    assert value == pytest.approx((np.log(1 + np.e**-4) + np.log(1 + np.e**2)) / 2, rel=1e-5)


@pytest.mark.parametrize("transductive", [True, False])
def test_maml_gradient_against_finite_differences(transductive):
    with jax.enable_x64():
        backbone, episode = toy.Tiny(dtype=np.float64), Batch(EPISODE.images.astype("f8"))
        method = methods.maml(
            backbone, way=3, shot=2, inner_steps=2, inner_rate=0.3, transductive=transductive
        )
        variables = jax.tree.map(lambda x: x.astype("f8"), start(method, episode))
        flat, unflatten = ravel_pytree(variables["params"])
        both = jax.jit(
            jax.value_and_grad(lambda w: method.loss({**variables, "params": unflatten(w)}, episode)[0])
        )
        for direction in np.random.default_rng(0).normal(size=(3, len(flat))):
            difference = (both(flat + 1e-6 * direction)[0] - both(flat - 1e-6 * direction)[0]) / 2e-6
            np.testing.assert_allclose(both(flat)[1] @ direction, difference, rtol=1e-6)


def test_first_order_maml_takes_the_gradient_at_the_adapted_weights():
    x = np.random.default_rng(0).normal(size=(2, 2, 3))
    method = methods.maml(Pixels(), way=2, shot=1, inner_steps=2, inner_rate=0.5, first_order=True)
    variables = start(method, Batch(points(x)))
    weights = np.vstack([variables["params"]["head"]["kernel"], variables["params"]["head"]["bias"]])

    def slope(weights, x):
        x = np.hstack([x, np.ones((2, 1))])
        return x.T @ (softmax(x @ weights, axis=1) - np.eye(2)) / 2

    for _ in range(2):
        weights = weights - 0.5 * slope(weights, x[:, 0])
    head = jax.jit(jax.grad(lambda v: method.loss(v, Batch(points(x)))[0]))(variables)["params"]["head"]
    np.testing.assert_allclose(np.vstack([head["kernel"], head["bias"]]), slope(weights, x[:, 1]), atol=1e-6)


def test_inductive_maml_normalises_by_the_support_set():
    modes = [
        methods.maml(toy.Tiny(), way=3, shot=2, inner_steps=1, transductive=mode) for mode in (True, False)
    ]
    variables, support = start(modes[0], EPISODE), EPISODE.images[:, :2]
    logits = [jax.jit(method.predict)(variables, support.reshape(6, 6, 6, 3), support) for method in modes]
    np.testing.assert_allclose(*logits, atol=1e-5)


@pytest.mark.parametrize("momentum", [0.5, 0.99])
def test_inductive_maml_suits_any_momentum(momentum):
    class Normalised(Pixels):
        @nn.compact
        def __call__(self, images, train):
            return nn.BatchNorm(not train, momentum=momentum, epsilon=0)(images)

    x = 3 + np.random.default_rng(0).normal(size=(2, 4, 3))
    method = methods.maml(Normalised(), way=2, shot=2, inner_steps=0, transductive=False)
    variables, support = start(method, Batch(points(x))), x[:, :2].reshape(4, 3)
    head = variables["params"]["head"]
    expected = (x[0, 2:] - support.mean(0)) / support.std(0) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(
        method.predict(variables, points(x[0, 2:]), points(x[:, :2])), expected, atol=1e-4
    )
    (running,) = method.loss(variables, Batch(points(x)))[1].batch_stats["backbone"].values()
    np.testing.assert_allclose(running["mean"], (1 - momentum) * support.mean(0), rtol=1e-4)


def test_baseline_by_hand():
    # Cosines 0.6 and 0.8, norms 1 and 2, scale 2: logits 1.2 and 3.2.
    head = {"direction": np.array([[5.0, 0], [0, 7]]), "norm": np.array([1.0, 2])}
    method = methods.baseline_plus_plus(Pixels(), classes=2)
    value = loss(
        method, {"params": {"head": head}, "batch_stats": {}}, Batch(points([[3, 4]]), np.array([0]))
    )
    assert value == pytest.approx(np.log(1 + np.e**2), rel=1e-5)


def test_baseline_fits_its_head_by_dampened_sgd():
    rng = np.random.default_rng(0)
    x, v, g = unit(rng.normal(size=(5, 4))), rng.normal(size=(5, 4)), np.ones(5)
    batches = np.asarray(_batches(KEY, 5))
    assert (np.sort(batches.reshape(100, 8)) == [-1, -1, -1, 0, 1, 2, 3, 4]).all()
    head = _fit_head({"direction": v, "norm": g}, jax.numpy.asarray(x), jax.numpy.arange(5), batches)
    velocity = None
    for rows in batches:
        rows = rows[rows >= 0]
        by_weight = (
            2 * (softmax(2 * x[rows] @ (g[:, None] * unit(v)).T, axis=1) - np.eye(5)[rows]).T @ x[rows]
        )
        by_norm = (by_weight * unit(v)).sum(1, keepdims=True)
        by_direction = (by_weight - by_norm * unit(v)) * (g / np.linalg.norm(v, axis=1))[:, None]
        slope = np.hstack([by_direction, by_norm]) / len(rows) + 1e-3 * np.hstack([v, g[:, None]])
        velocity = slope if velocity is None else 0.9 * velocity + 0.1 * slope
        v, g = v - 0.01 * velocity[:, :4], g - 0.01 * velocity[:, 4]
    np.testing.assert_allclose(head["direction"], v, atol=1e-4)
    np.testing.assert_allclose(head["norm"], g, atol=1e-4)


def test_apnet_by_hand():
    logits = np.array([[[1, 0], [3, 4]], [[0, 1], [0, 2]]], "f4")
    attributes = np.array([[[1, np.nan]] * 2, [[0, 1]] * 2], "f4")
    variables = {"params": {"head": {"kernel": np.eye(2), "bias": np.zeros(2)}}, "batch_stats": {}}
    method, episode = (
        methods.apnet(Pixels(), shot=1, attributes=2),
        Batch(points(logits), attributes=attributes),
    )
    classes = -(log_softmax([0.6 / 0.2, 0.8 / 0.2])[0] + log_softmax([0, 1 / 0.2])[1]) / 2
    known = -np.log(expit(np.array([1, 3, 0, 1, 0, 2]))).mean()
    value, gradient = jax.jit(jax.value_and_grad(lambda v: method.loss(v, episode)[0]))(variables)
    assert value == pytest.approx(classes + 0.6 * known, rel=1e-5)
    assert np.isfinite(ravel_pytree(gradient)[0]).all()


def test_apnet_reads_features_at_the_parts():
    method = methods.apnet(Pixels(), shot=1, attributes=4, parts=True)
    variables = {"params": {"head": {"kernel": np.eye(4), "bias": np.zeros(4)}}}
    image = np.array([[1, 2], [3, 10]], "f4").reshape(1, 2, 2, 1)
    parts = np.array([[[0.9, 0.1], [0.25, 0.5], [np.nan, np.nan]]])  # top right, midway down the left, hidden
    np.testing.assert_allclose(jax.jit(method.embed)(variables, image, parts), [[2, 2, 4, 4]])


@pytest.mark.parametrize(
    "method",
    [
        methods.protonet(toy.Tiny(), shot=1),
        methods.matchingnet(toy.Tiny(), shot=1),
        methods.apnet(toy.Tiny(), shot=1, attributes=5),
        methods.baseline_plus_plus(toy.Tiny(), classes=3),
        *(methods.relationnet(toy.Tiny(), shot=1, transductive=mode) for mode in (False, True)),
        *(
            methods.maml(toy.Tiny(), way=3, shot=1, inner_steps=1, transductive=mode)
            for mode in (False, True)
        ),
    ],
    ids=["protonet", "matchingnet", "apnet", "baseline", "relation", "relation-t", "maml", "maml-t"],
)
def test_only_transductive_logits_depend_on_companions(method):
    batch = EPISODE._replace(attributes=np.ones((3, 4, 5)))
    variables = start(method, batch if method.episodic else Batch(EPISODE.images[:, 0], np.arange(3)))

    @jax.jit
    def logits(images):
        x = images if method.adapts_backbone else method.embed(variables, images, None)
        return method.predict(variables, x[3:], x[:3, None])

    images = EPISODE.images.reshape(12, 6, 6, 3)
    others = np.concatenate([images[:4], 3 * images[4:] + 1])
    assert np.allclose(logits(images)[0], logits(others)[0], atol=1e-5) != method.transductive


@pytest.mark.parametrize("name", ["protonet", "matchingnet", "relationnet", "maml", "apnet"])
@pytest.mark.parametrize(("backbone", "size"), [("conv4", 84), ("resnet18", 32)])
def test_methods_fit_the_real_backbones(name, backbone, size):
    network = make_backbone(backbone, dtype=jax.numpy.bfloat16, keep_resolution=name == "relationnet")
    extra = {
        "maml": {"way": 2, "inner_steps": 1, "first_order": True},
        "apnet": {"attributes": 5, "parts": True},
    }
    method = getattr(methods, name)(network, shot=1, **extra.get(name, {}))
    episode = Batch(np.zeros((2, 2, size, size, 3), "f4"), None, np.zeros((2, 2, 3, 2)), np.zeros((2, 2, 5)))
    variables = jax.eval_shape(method.init, KEY, episode)
    value, outcome = jax.eval_shape(method.loss, variables, episode)
    assert (value.shape, value.dtype) == ((), np.float32)
    assert jax.tree.structure(outcome.batch_stats) == jax.tree.structure(variables["batch_stats"])
    assert {leaf.dtype for leaf in jax.tree.leaves((variables, outcome))} == {np.dtype("f4")}
