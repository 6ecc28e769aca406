"""A run's optimiser, and the schedule of its learning rate."""

import math
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import optax

from jaxtask._core.errors import InputError
from jaxtask.settings.parts import Factory, keywords_of

OPTIMISERS: dict[str, Factory] = {
    "adam": optax.adam,
    "adamw": optax.adam,
    "sgd": partial(optax.sgd, momentum=0.9),
}
_WARM_UP = 0.1  # of the steps
_HALF_LIFE = 2000  # steps


@lru_cache(maxsize=32)
def make_optimiser(
    kind: str | Factory,
    learning_rate: float,
    weight_decay: float | None = None,
    layer_decay: float | None = None,
    _version: str | None = None,  # of a user's code, which may be edited
    **options: Any,
) -> optax.GradientTransformation:
    """By name or by its factory. Equal settings give the same object, so that runs share their compiled step.

    Unless a factory takes the weight decay itself, that joins the gradient, and spares biases and norms.
    """
    factory = OPTIMISERS[kind] if isinstance(kind, str) else kind
    if weight_decay is not None and kind == "adamw":
        factory = partial(optax.adamw, mask=_kernels)
    if weight_decay is not None and "weight_decay" in keywords_of(factory):
        options["weight_decay"], weight_decay = weight_decay, None
    steps = [factory(learning_rate=learning_rate, **options)]
    if not isinstance(steps[0], optax.GradientTransformation):
        raise InputError(f"The optimiser's factory gave {steps[0]!r:.60}. It must return an optax optimiser.")
    if weight_decay is not None:
        steps.insert(0, optax.add_decayed_weights(weight_decay, _kernels))
    if layer_decay:
        steps.append(optax.stateless(lambda updates, _: _by_depth(updates, layer_decay)))
    return optax.chain(*steps) if len(steps) > 1 else steps[0]


@lru_cache(maxsize=32)
def at_unit_rate(name: str, decays: bool, layer_decay: float | None, **options: Any) -> Factory:
    """A named optimiser as a function of a traced weight decay. Its updates are proportional to its rate."""
    uncached = make_optimiser.__wrapped__
    return lambda decay: uncached(name, 1.0, decay if decays else None, layer_decay, **options)


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)


def _by_depth(updates: Any, decay: float) -> Any:
    """Each block of a transformer learns ``decay`` times as fast as the one above (Clark et al. 2020)."""
    names = jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), updates)
    blocks = len(set(re.findall(r"layers\.\d+", str(names))))

    def scaled(name: str, update: jax.Array) -> jax.Array:
        if block := re.search(r"layers\.(\d+)", name):
            return update * decay ** (blocks - int(block[1]))
        return update * decay ** (blocks + 1) if re.search("embeddings|pre_layrnorm", name) else update

    return jax.tree.map(scaled, names, updates)


def make_schedule(name: str | None, steps: int, tenfold: float) -> Callable[[int], float]:
    """The factor on the rate at each step, which also falls to a tenth every ``tenfold`` steps.

    >>> [round(make_schedule("cosine", 20, math.inf)(step), 2) for step in (0, 1, 2, 11, 19)]
    [0.5, 1.0, 1.0, 0.5, 0.01]
    """
    rising = math.ceil(_WARM_UP * steps)

    def cosine(step: int) -> float:
        if step < rising:
            return (step + 1) / rising
        return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2

    shapes = {"cosine": cosine, "halving": lambda step: 0.5 ** (step // _HALF_LIFE)}
    shape = shapes.get(str(name), lambda step: 1.0)
    return lambda step: 0.1 ** (step // tenfold) * shape(step)
