"""A backbone as plain values, from which it is built again, and its variants for training."""

from dataclasses import fields
from typing import Any

import jax
from jax.typing import DTypeLike

from jaxtask._core.errors import InputError
from jaxtask.models.backbones import Backbone, Conv4, ResNet
from jaxtask.models.resnet12 import ResNet12
from jaxtask.models.transformer import Bert, Tower, VisionTransformer

AnyBackbone = Backbone | VisionTransformer

_KINDS: dict[str, Any] = {
    "conv4": Conv4,
    "resnet": ResNet,
    "resnet12": ResNet12,
    "transformer": VisionTransformer,
    "bert": Bert,
}
_NOT_STORED = ("parent", "name", "dtype", "axis_name")


def describe(backbone: AnyBackbone | Bert) -> dict[str, Any]:
    """A backbone's kind and sizes, as plain values for JSON.

    >>> rebuild(describe(ResNet(stages=(1, 2)))).stages
    (1, 2)
    """
    kind = next(name for name, known in _KINDS.items() if isinstance(backbone, known))
    sizes = {each.name: getattr(backbone, each.name) for each in fields(backbone)}
    return {"kind": kind} | {name: size for name, size in sizes.items() if name not in _NOT_STORED}


def rebuild(description: dict[str, Any]) -> Any:
    """Builds a backbone from what ``describe`` returned."""
    sizes: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in description.items()}
    try:
        if "tower" in sizes:
            sizes["tower"] = Tower(*sizes["tower"])
        return _KINDS[sizes.pop("kind")](**sizes)
    except (KeyError, TypeError) as error:
        raise InputError(f"its network is unknown ({error})") from None


def adapted(backbone: AnyBackbone, **use: Any) -> AnyBackbone:
    """A copy of the backbone with these fields set. Fields that it lacks are ignored."""
    return backbone.clone(**{each.name: use[each.name] for each in fields(backbone) if each.name in use})


def rounded(variables: Any, dtype: DTypeLike) -> Any:
    """The variables with their kernels cast to ``dtype``, so that no call has to convert them."""
    return jax.tree.map_with_path(
        lambda path, x: x.astype(dtype, copy=False) if path[-1].key == "kernel" else x, variables
    )


class _FixedResNet(ResNet):
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        return super().__call__(images, False)


class _FixedResNet12(ResNet12):
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        return super().__call__(images, False)


class _FixedConv4(Conv4):
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        return super().__call__(images, False)


def with_fixed_statistics(backbone: AnyBackbone) -> AnyBackbone:
    """A copy of the backbone whose BatchNorm uses its running statistics in training too."""
    fixed = {ResNet: _FixedResNet, ResNet12: _FixedResNet12, Conv4: _FixedConv4}.get(type(backbone))
    sizes = {each.name: getattr(backbone, each.name) for each in fields(backbone) if each.name != "parent"}
    return fixed(**sizes) if fixed else backbone
