"""A bilinear function whose two transposes are written out, and which JAX can still transform freely.

``jax.custom_vjp`` would lose forward derivatives. A primitive loses none: the function and its transposes
each give one of three arrays from the other two, so their derivatives are again these three.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Form = Callable[[jax.Array, jax.Array], jax.Array]


@dataclass(frozen=True)
class Bilinear:
    """``z = plain(x, y)``, for arrays of one type whose ``shapes`` are those of x, y and z.

    ``faster`` holds the CPU's forms of ``(y, dz) -> dx``, ``(x, dz) -> dy`` and ``(x, y) -> z``.
    Where one is None, on other devices and under ``vmap``, JAX derives it from ``plain``.
    """

    plain: Form
    faster: tuple[Form | None, Form | None, Form | None]
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if any(map(_is_divided, (x, y))):
            return self.plain(x, y)
        return _third.bind(x, y, function=self, wanted=2)


def _is_divided(x: jax.Array) -> bool:
    """Whether its type says how it is divided among devices, which only JAX's own operations pass on."""
    kind = jax.typeof(x)
    return any(kind.sharding.spec) or bool(kind.manual_axis_type.varying)


def _derived(a: jax.Array, b: jax.Array, *, function: Bilinear, wanted: int) -> jax.Array:
    if wanted == 2:
        return function.plain(a, b)
    linear = partial(function.plain, a) if wanted else lambda x: function.plain(x, a)
    return jax.vjp(linear, jnp.zeros_like(b, shape=function.shapes[wanted]))[1](b)[0]


def _fastest(a: jax.Array, b: jax.Array, *, function: Bilinear, wanted: int) -> jax.Array:
    form = function.faster[wanted]
    return form(a, b) if form else _derived(a, b, function=function, wanted=wanted)


def _transpose(cotangent: Any, *operands: Any, function: Bilinear, wanted: int) -> list[jax.Array | None]:
    arrays = [*operands[:wanted], ad.instantiate_zeros(cotangent), *operands[wanted:]]
    return [
        _third.bind(*arrays[:place], *arrays[place + 1 :], function=function, wanted=place)
        if ad.is_undefined_primal(array)
        else None
        for place, array in enumerate(arrays)
        if place != wanted
    ]


def _batch(operands: Any, axes: Any, *, function: Bilinear, wanted: int) -> tuple[jax.Array, int]:
    return jax.vmap(partial(_derived, function=function, wanted=wanted), tuple(axes))(*operands), 0


_third = Primitive("jaxtask_bilinear")
_third.def_impl(jax.jit(_derived, static_argnames=("function", "wanted")))
_third.def_abstract_eval(
    lambda a, b, function, wanted: a.update(
        shape=function.shapes[wanted], sharding=a.sharding.update(spec=jax.P()), weak_type=False
    )
)
ad.defjvp(
    _third,
    lambda dot, a, b, **which: _third.bind(dot, b, **which),
    lambda dot, a, b, **which: _third.bind(a, dot, **which),
)
ad.primitive_transposes[_third] = _transpose
batching.primitive_batchers[_third] = _batch
mlir.register_lowering(_third, mlir.lower_fun(_derived, multiple_results=False))
mlir.register_lowering(_third, mlir.lower_fun(_fastest, multiple_results=False), platform="cpu")
