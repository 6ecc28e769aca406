"""Model-agnostic meta-learning."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtask._core import defaults
from jaxtask.methods._supervised import Classifier
from jaxtask.methods.base import (
    Batch,
    Method,
    Outcome,
    Variables,
    accuracy,
    cross_entropy,
    episode_labels,
    from_network,
    merge_leading,
)


def _logits(network: Classifier, images: jax.Array, train: bool) -> jax.Array:
    return network.score(network.embed(images, None, train), None, train)


def _with_way(params: Any, way: int) -> Any:
    """For another way than that of training, every class starts from the mean of the learned head."""
    if len(params["head"]["bias"]) == way:
        return params
    head = jax.tree.map(lambda x: x.mean(-1, keepdims=True).repeat(way, -1), params["head"])
    return {**params, "head": head}


def _batch_statistics(update: Callable[[Any], Any], running: Any) -> tuple[Any, Any]:
    """A batch's own statistics and the updated running ones, whatever momentum each layer has.

    An update is ``momentum * old + (1 - momentum) * own``: its slope is the momentum, and from zero it gives
    the rest. A layer that never updates keeps its statistics.
    """
    momentum = jax.jvp(update, (running,), (jax.tree.map(jnp.ones_like, running),))[1]
    from_zero = update(jax.tree.map(lambda m, old: jnp.where(m < 1, 0, old), momentum, running))
    own = jax.tree.map(lambda m, new: new / jnp.where(m < 1, 1 - m, 1), momentum, from_zero)
    return own, jax.tree.map(lambda m, old, new: m * old + (1 - m) * new, momentum, running, own)


def maml(
    backbone: nn.Module,
    *,
    way: int,
    shot: int,
    inner_steps: int = defaults.INNER_STEPS,
    inner_rate: float = defaults.INNER_RATE,
    first_order: bool = False,
    transductive: bool = True,
    test_inner_rate: float | None = None,
) -> Method:
    """MAML: weights from which a few gradient steps on the support set classify the queries.

    BatchNorm uses the current batch. If ``transductive`` the queries are normalised by their own statistics;
    if not, by the support set's, in training too. ``first_order`` holds the inner gradients constant.
    Outside training the inner rate is ``test_inner_rate``, if that is given. With another number of classes,
    each starts from the mean of the learned classifier's weights, which is our choice.
    Finn, Abbeel and Levine, "Model-agnostic meta-learning for fast adaptation of deep networks", ICML 2017.
    """
    plain = from_network(Classifier(backbone, way))

    def forward(params: Any, statistics: Any, images: jax.Array, train: bool = True) -> tuple[jax.Array, Any]:
        network = Classifier(backbone, len(params["head"]["bias"]))
        variables = {"params": params, "batch_stats": statistics}
        logits, changed = network.apply(variables, images, train, method=_logits, mutable=["batch_stats"])
        return logits, changed["batch_stats"]

    def classify(
        variables: Variables, query: jax.Array, support: jax.Array, rate: float
    ) -> tuple[jax.Array, Any]:
        params, running = _with_way(variables["params"], len(support)), variables["batch_stats"]
        images, labels = merge_leading(support), episode_labels(support)
        inner = jax.jit(jax.grad(lambda params: cross_entropy(forward(params, running, images)[0], labels)))
        for _ in range(inner_steps):  # not a scan: on a CPU, convolutions' gradients are far slower in one
            gradient = inner(jax.lax.stop_gradient(params) if first_order else params)
            params = jax.tree.map(lambda weight, g: weight - rate * g, params, gradient)
        if transductive:
            return forward(params, running, query)
        own, running = _batch_statistics(lambda start: forward(params, start, images)[1], running)
        return forward(params, own, query, train=False)[0], running

    def init(key: jax.Array, batch: Batch) -> Variables:
        return plain.init(key, Batch(merge_leading(batch.images), episode_labels(batch.images)))

    def loss(variables: Variables, batch: Batch) -> tuple[jax.Array, Outcome]:
        support, query = batch.images[:, :shot], batch.images[:, shot:]
        logits, statistics = classify(variables, merge_leading(query), support, inner_rate)
        labels = episode_labels(query)
        return cross_entropy(logits, labels), Outcome(statistics, accuracy(logits, labels))

    def predict(variables: Variables, query: jax.Array, support: jax.Array) -> jax.Array:
        return classify(variables, query, support, test_inner_rate or inner_rate)[0]

    method = Method(init, loss, predict, plain.embed, episodic=True, shot=shot)
    return method._replace(adapts_backbone=True, transductive=transductive)
