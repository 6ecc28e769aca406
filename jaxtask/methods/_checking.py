"""The check that every method must pass, ours and a user's."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from jaxtask._core.errors import InputError
from jaxtask.methods.base import Batch, Method, Outcome, Variables, loss_and_gradient, merge_leading, with_key
from jaxtask.methods.table import spec_of
from jaxtask.models import Conv4

_WAY, _SHOT, _QUERY, _SIDE, _ATTRIBUTES, _PARTS = 3, 2, 4, 16, 5, 2
_STEPS, _RATE = 20, 3e-3
_log = logging.getLogger(__name__)


def check_method(factory: Callable[..., Method], **options: Any) -> None:
    """Tries a method on a small Conv4 and one generated episode, and raises InputError at its first fault.

    It checks the shapes, that ``shot`` is used, that the gradient is finite, that the loss falls when the
    episode is repeated, and that no query's logits depend on its place, or on the other queries unless the
    method is transductive.

    Args:
        factory: As ``train`` takes it: a function from a backbone to a ``Method``. If it takes them, it is
            given ``way``, ``shot``, ``query``, and the numbers of ``classes`` and ``attributes``.
        options: Its other arguments.
    """
    _require(callable(factory), "Give the function that builds the method from a backbone, as for train.")
    spec = spec_of(factory)
    offered = {"way": _WAY, "shot": _SHOT, "query": _QUERY, "classes": _WAY, "attributes": _ATTRIBUTES}
    _require(not offered.keys() & options, f"The check chooses {', '.join(offered)} itself. Leave them out.")
    backbone = Conv4(width=8, keep_resolution=spec.keep_resolution)
    options |= {name: offered[name] for name in spec.takes if name in offered}
    try:
        inspect.signature(factory).bind(backbone, **options)
    except TypeError as error:
        raise InputError(f"The factory cannot be called: {error}. Give check_method its options.") from None
    method = factory(backbone, **options)
    _require(isinstance(method, Method), "The factory must return a Method, as from_network does.")
    _require(method.episodic == spec.episodic, "A factory takes shot if and only if its method is episodic.")
    for shot in (_SHOT, _SHOT + 1) if method.episodic else ():
        require_shot(factory(backbone, **options | {"shot": shot}), shot)
    episode = _episode(method.uses_parts)
    batch = episode if method.episodic else jax.tree.map(merge_leading, episode)
    with jax.default_matmul_precision("highest"):
        variables = _check_training(method, batch)
    if not check_predictions(method, variables, episode, _SHOT if spec.few_shot else None):
        _log.warning(
            "The logits depend on the order of the classes. That is usual for an LSTM or a learned head. "
            "Otherwise, check that the support is read as [way, shot, ...]."
        )


def require_shot(method: Method, shot: int) -> None:
    """Refuses a method that would divide its episodes at another shot than it was given."""
    _require(
        method.shot in (None, shot),
        f"The factory was given shot={shot}, but its method takes {method.shot} of each class's images as "
        "the support. Pass the argument on, as in from_network(network, shot=shot).",
    )


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise InputError(fault)


def _episode(with_parts: bool) -> Batch:
    rng, shape = np.random.default_rng(0), (_WAY, _SHOT + _QUERY)
    labels = np.indices(shape, np.int32)[0]
    images = rng.normal(size=(*shape, _SIDE, _SIDE, 3)) + 0.3 * rng.normal(size=(_WAY, 1, _SIDE, _SIDE, 3))
    parts = rng.random((*shape, _PARTS, 2), np.float32) if with_parts else None
    attributes = rng.random((_WAY, _ATTRIBUTES), np.float32)[labels]
    return Batch(images.astype(np.float32), labels, parts, attributes)


def _check_training(method: Method, batch: Batch) -> Variables:
    """Checks ``init`` and ``loss`` by training on one batch, and returns the trained variables."""
    variables, optimiser = jax.jit(method.init)(jax.random.key(0), batch), optax.adam(_RATE)
    _require({"params", "batch_stats"} <= variables.keys(), "init must give 'params' and 'batch_stats'.")
    key = jax.random.key(1)  # One key throughout, so that dropout cannot hide the fall of the loss.
    shapes = jax.eval_shape(method.loss, with_key(variables, key), batch)
    _require(
        isinstance(shapes, tuple)
        and isinstance(shapes[-1], Outcome)
        and shapes[0].shape == shapes[1].accuracy.shape == (),
        "loss must give one number, the mean over the queries, and an Outcome with one accuracy.",
    )

    @jax.jit
    def step(variables: Variables, moments: Any) -> Any:
        (loss, outcome), gradient = loss_and_gradient(method, variables, batch, key)
        updates, moments = optimiser.update(gradient, moments)
        params = optax.apply_updates(variables["params"], updates)
        changed = {"params": params, "batch_stats": outcome.batch_stats}
        return variables | changed, moments, loss, optax.tree.norm(gradient)

    moments, losses = optimiser.init(variables["params"]), []
    for _ in range(_STEPS):
        variables, moments, loss, norm = step(variables, moments)
        _require(
            np.isfinite([loss, norm]).all(),
            "The loss or its gradient is not finite. Look for a root, a norm or a logarithm of zero.",
        )
        losses.append(float(loss))
    _require(
        min(losses[-5:]) < losses[0] - 0.02 * abs(losses[0]),
        f"The loss went from {losses[0]:.3g} to {losses[-1]:.3g} in {_STEPS} steps on one episode. It should "
        "fall: look for an argmax or a stop_gradient between the weights and the loss.",
    )
    return variables


@jax.default_matmul_precision("highest")
def check_predictions(method: Method, variables: Variables, episode: Batch, shot: int | None) -> bool:
    """Checks ``embed`` and ``predict``, and says whether the order of the classes makes no difference."""
    (way, each), embed, predict = episode.images.shape[:2], jax.jit(method.embed), jax.jit(method.predict)
    images, parts = jax.tree.map(merge_leading, (episode.images, episode.parts))
    features = np.asarray(embed(variables, images, parts))
    _require(features.ndim > 1 and len(features) == len(images), "embed must give a row for each image.")
    _require(
        _same(embed(variables, _others_changed(images), parts)[0], features[0]),
        "An image's features depend on the other images. Call the backbone with train=False in embed.",
    )
    compared: Any = images if method.adapts_backbone else features
    compared = compared.reshape(way, each, *compared.shape[1:])
    support, query = compared[:, :shot] if shot else None, merge_leading(compared[:, shot:])
    logits = np.asarray(predict(variables, query, support))
    _require(
        logits.shape == (len(query), way) and np.isfinite(logits).all(),
        f"predict must give finite logits [queries, way], here {[len(query), way]}, not {[*logits.shape]}.",
    )
    order = np.random.default_rng(0).permutation(len(query))
    _require(
        _same(predict(variables, query[order], support), logits[order]),
        "A query's logits depend on its place among the queries, which gives its class away.",
    )
    _require(
        method.transductive or _same(predict(variables, _others_changed(query), support)[0], logits[0]),
        "A query's logits depend on the other queries. If you mean that, set transductive=True.",
    )
    return support is None or _same(predict(variables, query, np.roll(support, 1, 0)), np.roll(logits, 1, 1))


def _others_changed(rows: Any) -> np.ndarray:
    return np.concatenate([rows[:1], 2 * rows[-1:].repeat(len(rows) - 1, 0) + 1])


def _same(found: Any, expected: np.ndarray) -> bool:
    return bool(np.abs(found - expected).max() <= 1e-3 * np.abs(expected).max() + 1e-6)
