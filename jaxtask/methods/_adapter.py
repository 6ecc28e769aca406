"""Makes a method of a classifier that needs no training."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from jaxtask._core.errors import InputError
from jaxtask.methods.base import Method, Network, Variables, from_network, head_init, unit
from jaxtask.methods.classifiers import simpleshot

_MOMENTUM = 0.9


class _Backbone(Network):
    """Learns through a linear head on batches, or through ``classify`` on episodes, and tracks its mean."""

    classify: Callable[[jax.Array, jax.Array, Any], jax.Array]
    classes: int

    @nn.compact
    def score(self, query: jax.Array, support: Any, train: bool) -> jax.Array:
        centre = self.variable("batch_stats", "centre", jnp.zeros, query.shape[-1:], jnp.float32)
        if train and not self.is_initializing():
            centre.value = _MOMENTUM * centre.value + (1 - _MOMENTUM) * query.mean(0)
        if support is None:
            return nn.Dense(self.classes, kernel_init=head_init, name="head")(query)
        return self.classify(support, query, query.mean(0))


def from_classifier(
    classify: Callable[..., jax.Array], *, centred: bool, together: bool = False, episodic: bool = False
) -> Callable[..., Method]:
    """The factory of a method that gives ``classify`` its features, at length one, and its own options.

    Args:
        classify: A function like those of ``jaxtask.methods.classifiers``.
        centred: The default of the option to subtract the base classes' mean, ``batch_stats["centre"]``.
        together: It is transductive. Where a run may not be, it gives way to the nearest prototype.
        episodic: A backbone is trained through it. Otherwise that is trained as an ordinary classifier.
    """

    def build(
        backbone: nn.Module,
        *,
        shot: int | None = None,
        classes: int = 0,
        transductive: bool = True,
        centred: bool = centred,
        **options: Any,
    ) -> Method:
        for name, value in options.items():
            least = 1 if name == "alpha" else 0
            if not isinstance(value, bool | None) and not least < value < math.inf:
                raise InputError(f"The option {name} must be a number above {least}, not {value}.")
        rule = simpleshot if together and not transductive else partial(classify, **options)

        def on_features(support: jax.Array, query: jax.Array, centre: Any) -> jax.Array:
            if centred and centre is not None:
                support, query = support - centre[None, None], query - centre[None]
            return rule(unit(support), unit(query))

        def predict(variables: Variables, query: jax.Array, support: Any) -> jax.Array:
            if support is None:
                return trained.predict(variables, query, None)
            # On a CPU, episodes are up to three times faster one by one, since each stays in the cache.
            each = sequential_vmap(on_features) if jax.default_backend() == "cpu" else on_features
            return each(support, query, variables.get("batch_stats", {}).get("centre"))

        trained = from_network(_Backbone(backbone, on_features, classes), shot=shot)
        return trained._replace(predict=predict, transductive=together and transductive)

    # A run reads a factory's signature for its settings and options.
    own = dict(inspect.signature(build).parameters)
    names = [
        "backbone",
        "shot" if episodic else "classes",
        *(["transductive"] if together else []),
        "centred",
    ]
    theirs = [*inspect.signature(classify).parameters.values()][2:]
    vars(build)["__signature__"] = inspect.Signature([*map(own.__getitem__, names), *theirs])
    return build
