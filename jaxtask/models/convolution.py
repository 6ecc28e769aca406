"""Convolution with PyTorch's padding, in the form that is fastest on the device at hand.

Accelerators get XLA's own convolution. On a CPU its gradients are slow, so a large convolution that is
differentiated becomes matrix products, a chunk of images at a time. At 3 x 3 and stride 1 these follow
Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications: each 6 x 6 tile and the kernel become
values at 36 points, where convolving is one product over channels. Lavin and Gray, "Fast algorithms for
convolutional neural networks", CVPR 2016.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike

Form = Callable[[jax.Array, jax.Array], jax.Array]
Chunk = Callable[[jax.Array | int, int], jax.Array]
"""A function of the first image and the number of images. It gathers them itself: slicing first is slow."""

_HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
_LEAST_PRODUCTS = 2**25  # Below so many multiplications, a faster form saves less than it takes to compile.
_WINOGRAD_CHANNELS = 32
_WINOGRAD_TILES = 0.25  # for each channel
_VALUES_PER_CHUNK = 2**20
_TILES_PER_CHUNK = 400
_STEP, _TILE = 4, 6
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # and infinity; they round less than 0, ±1, ±2


class Convolution(nn.Module):
    """A convolution of odd ``size`` without bias, padded equally ("SAME" is lopsided at stride 2)."""

    features: int
    size: int
    stride: int = 1
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", _HE_NORMAL, shape, jnp.float32).astype(self.dtype)
        # Only a matter of speed: each form is right on any device.
        convolve = _on_cpu if jax.default_backend() == "cpu" else _plain
        return convolve(x.astype(self.dtype), kernel, self.stride)


def _plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def _on_cpu(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if not all(isinstance(side, int) for side in x.shape):  # as jax.export allows
        return _plain(x, kernel, stride)
    if min(x.shape[1:3]) <= 2 * stride:
        return _small(x, kernel, stride)
    if math.prod(x.shape[:3]) * kernel.size < _LEAST_PRODUCTS * stride**2:
        return _plain(x, kernel, stride)
    return _large(x, kernel, stride)


def _small(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolution for very small outputs. It skips the kernel's rows and columns that meet only padding."""
    pad = len(kernel) // 2
    count, height, width, channels = x.shape
    rows, columns = (
        range(max(0, pad - (side - 1) // stride * stride), min(len(kernel), pad + side))
        for side in (height, width)
    )
    padded = _pad(x, len(kernel))
    shifted = [
        lax.slice(padded, (0, i, j, 0), (count, i + height, j + width, channels), (1, stride, stride, 1))
        for i, j in itertools.product(rows, columns)
    ]
    patches = jnp.concatenate(shifted, -1)
    used = kernel[rows.start : rows.stop, columns.start : columns.stop].reshape(patches.shape[-1], -1)
    return (patches.reshape(-1, len(used)) @ used).reshape(*patches.shape[:-1], -1)


def _pad(x: jax.Array, size: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _large(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """XLA's own convolution for inference, and products wherever it is differentiated."""
    return _plain(x, kernel, stride)


@_large.defjvp
def _large_jvp(
    stride: int, primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, jnp.float32)  # The transforms would magnify bfloat16's rounding.
        products = _by_products(x.shape, kernel.shape, stride)
        return products(x.astype(wide), kernel.astype(wide)).astype(x.dtype)

    return jax.jvp(convolve, primals, tangents)


@lru_cache(maxsize=256)
def _by_products(shape: tuple[int, ...], kernel: tuple[int, ...], stride: int) -> Form:
    """A convolution as matrix products. Equal layers get the same object, so that JAX lowers it once."""
    (count, height, width, channels), size, features = shape, kernel[0], kernel[-1]
    plain = partial(_plain, stride=stride)
    shapes = shape, kernel, (count, -(-height // stride), -(-width // stride), features)
    if (
        (size, stride) == (3, 1)
        and min(channels, features) >= _WINOGRAD_CHANNELS  # to pay for transforming the images
        and count * _tile_count(shape) >= _WINOGRAD_TILES * max(channels, features)  # and the kernel
    ):
        return _Bilinear(plain, (_winograd_input_gradient, _winograd_kernel_gradient, _winograd), shapes)
    return _Bilinear(plain, (None, partial(_patches_kernel_gradient, size=size, stride=stride), None), shapes)


def _patches_kernel_gradient(x: jax.Array, dz: jax.Array, *, size: int, stride: int) -> jax.Array:
    """The gradient of the kernel, given that of the result, as a product with the patches of ``x``."""
    channels, features = x.shape[-1], dz.shape[-1]
    padded = _pad(x, size)
    height, lines = padded.shape[1], padded.reshape(-1, padded.shape[2] * channels)
    tops, lefts = (range(0, side, stride) for side in x.shape[1:3])

    def patches(first: jax.Array | int, count: int) -> jax.Array:
        image, top, left = np.ix_(range(count), tops, lefts)
        line, start = (each.ravel() for each in np.broadcast_arrays(image * height + top, left * channels))
        corners = jnp.stack([line + first * height, start], -1)
        windows = lax.GatherDimensionNumbers((1, 2), (), (0, 1))
        runs = lax.gather(lines, corners, windows, (size, size * channels), mode="promise_in_bounds")
        return runs.reshape(len(corners), -1)

    def gradients(first: jax.Array | int, count: int) -> jax.Array:
        return lax.dynamic_slice_in_dim(dz, first, count).reshape(-1, features)

    most = _VALUES_PER_CHUNK // (len(tops) * len(lefts) * max(size**2 * channels, features))
    return _sum_products(patches, gradients, len(x), most=most).reshape(size, size, channels, features)


def _vandermonde(terms: int) -> np.ndarray:
    """From the coefficients of a polynomial in two variables to its values at each pair of points."""
    one = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(one, one)


_IMAGE, _KERNEL, _RESULT = np.linalg.inv(_vandermonde(_TILE)).T, _vandermonde(3), _vandermonde(_STEP)


def _tile_count(shape: tuple[int, ...]) -> int:
    """How many tiles cover one image of a batch of this shape."""
    return -(-shape[1] // _STEP) * -(-shape[2] // _STEP)


def _winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """``x`` convolved with a 3 x 3 kernel at stride 1, with a border of one."""
    height, width = x.shape[1:3]
    rows, columns = -(-height // _STEP), -(-width // _STEP)
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    values = _tiles(x, _TILE, _IMAGE)

    def chunk(first: jax.Array | int, count: int) -> jax.Array:
        tiles = _transform(_RESULT.T, values(first, count) @ weights)
        tiles = tiles.reshape(_STEP, _STEP, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
        return tiles.reshape(count, rows * _STEP, columns * _STEP, -1)[:, :height, :width]

    return _map_chunks(chunk, x, most=_TILES_PER_CHUNK // _tile_count(x.shape))


def _winograd_input_gradient(kernel: jax.Array, dz: jax.Array) -> jax.Array:
    """The gradient of ``x``, given that of the result."""
    return _winograd(dz, kernel[::-1, ::-1].swapaxes(2, 3))


def _winograd_kernel_gradient(x: jax.Array, dz: jax.Array) -> jax.Array:
    """The gradient of the kernel, given that of the result."""
    most = _TILES_PER_CHUNK // _tile_count(x.shape)
    total = _sum_products(_tiles(x, _TILE, _IMAGE), _tiles(dz, _STEP, _RESULT), len(x), most=most)
    return _transform(_KERNEL.T, total).reshape(3, 3, *total.shape[1:])


def _transform(matrix: np.ndarray, values: jax.Array) -> jax.Array:
    return (matrix.astype(values.dtype) @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _tiles(x: jax.Array, side: int, matrix: np.ndarray) -> Chunk:
    """Transformed tiles ``[36, tiles, channels]``. XLA vectorises a masked gather, but not padding."""
    _, height, width, channels = x.shape
    pixels, offsets = x.reshape(-1, channels), np.arange(side) - (side - _STEP) // 2

    def chunk(first: jax.Array | int, count: int) -> jax.Array:
        i, j, image, top, left = np.ix_(
            offsets, offsets, np.arange(count), np.arange(0, height, _STEP), np.arange(0, width, _STEP)
        )
        image, row, column = (each.ravel() for each in np.broadcast_arrays(image, top + i, left + j))
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        places = np.where(inside, (image * height + row) * width + column, 0) + first * height * width
        tiles = pixels.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
        tiles = tiles if inside.all() else jnp.where(inside[:, None], tiles, 0)
        return _transform(matrix, tiles.reshape(side**2, -1, channels))

    return chunk


def _map_chunks(chunk: Chunk, x: jax.Array, *, most: int) -> jax.Array:
    """The results for all images of ``x``, at most ``most`` at a time."""
    chunks, size = _chunking(len(x), most)
    if chunks == 1:
        return chunk(0, size)

    def write(number: jax.Array, results: jax.Array) -> jax.Array:
        first = jnp.minimum(number * size, len(x) - size)
        return lax.dynamic_update_slice_in_dim(results, chunk(first, size), first, 0)

    # Any value will do. With a constant, XLA would set aside every layer's results at the start.
    blank = jnp.full((len(x), *jax.eval_shape(lambda: chunk(0, size)).shape[1:]), x[(0,) * x.ndim])
    return lax.fori_loop(0, chunks, write, blank)


def _sum_products(left: Chunk, right: Chunk, count: int, *, most: int) -> jax.Array:
    """The sum of ``left' right`` over ``count`` images. Each gives ``[..., images * places, channels]``."""
    chunks, size = _chunking(count, most)

    def product(number: jax.Array | int) -> jax.Array:
        first = jnp.minimum(number * size, count - size)
        a, b = left(first, size), right(first, size)
        if count % size:
            image = lax.broadcasted_iota(first.dtype, b.shape, b.ndim - 2) // (b.shape[-2] // size)
            b = jnp.where(first + image < number * size, 0, b)
        return jnp.einsum("...pi,...po->...io", a, b)

    if chunks == 1:
        return product(0)
    zeros = jnp.zeros_like(jax.eval_shape(product, 0))
    return lax.fori_loop(0, chunks, lambda number, total: total + product(number), zeros)


def _chunking(count: int, most: int) -> tuple[int, int]:
    """The number of chunks and their size. The last chunk overlaps the one before, as little as it can."""
    most = max(1, min(most, count))
    size = min(range(most, most // 2, -1), key=lambda size: -count % size)
    return -(-count // size), size


@dataclass(frozen=True)
class _Bilinear:
    """``z = plain(x, y)``, for arrays of one type whose ``shapes`` are those of x, y and z.

    ``faster`` holds the CPU's forms of ``(y, dz) -> dx``, ``(x, dz) -> dy`` and ``(x, y) -> z``.
    Where one is None, on other devices and under ``vmap``, JAX derives it from ``plain``.

    ``jax.custom_vjp`` would lose forward derivatives, but a primitive loses none: the function and its
    transposes each give one of three arrays from the other two, so their derivatives are again these three.
    """

    plain: Form
    faster: tuple[Form | None, Form | None, Form | None]
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if any(map(_is_sharded, (x, y))):
            return self.plain(x, y)
        return _bilinear_p.bind(x, y, function=self, wanted=2)


def _is_sharded(x: jax.Array) -> bool:
    """Whether its type says how it is divided among devices, which only JAX's own operations pass on."""
    kind = jax.typeof(x)
    return any(kind.sharding.spec) or bool(kind.manual_axis_type.varying)


def _derived(a: jax.Array, b: jax.Array, *, function: _Bilinear, wanted: int) -> jax.Array:
    if wanted == 2:
        return function.plain(a, b)
    linear = partial(function.plain, a) if wanted else lambda x: function.plain(x, a)
    return jax.vjp(linear, jnp.zeros_like(b, shape=function.shapes[wanted]))[1](b)[0]


def _fastest(a: jax.Array, b: jax.Array, *, function: _Bilinear, wanted: int) -> jax.Array:
    form = function.faster[wanted]
    return form(a, b) if form else _derived(a, b, function=function, wanted=wanted)


def _transpose(cotangent: Any, *operands: Any, function: _Bilinear, wanted: int) -> list[jax.Array | None]:
    arrays = [*operands[:wanted], ad.instantiate_zeros(cotangent), *operands[wanted:]]
    return [
        _bilinear_p.bind(*arrays[:place], *arrays[place + 1 :], function=function, wanted=place)
        if ad.is_undefined_primal(array)
        else None
        for place, array in enumerate(arrays)
        if place != wanted
    ]


def _batch(operands: Any, axes: Any, *, function: _Bilinear, wanted: int) -> tuple[jax.Array, int]:
    return jax.vmap(partial(_derived, function=function, wanted=wanted), tuple(axes))(*operands), 0


_bilinear_p = Primitive("jaxtask_bilinear")
_bilinear_p.def_impl(jax.jit(_derived, static_argnames=("function", "wanted")))
_bilinear_p.def_abstract_eval(
    lambda a, b, function, wanted: a.update(
        shape=function.shapes[wanted], sharding=a.sharding.update(spec=jax.P()), weak_type=False
    )
)
ad.defjvp(
    _bilinear_p,
    lambda dot, a, b, **which: _bilinear_p.bind(dot, b, **which),
    lambda dot, a, b, **which: _bilinear_p.bind(a, dot, **which),
)
ad.primitive_transposes[_bilinear_p] = _transpose
batching.primitive_batchers[_bilinear_p] = _batch
mlir.register_lowering(_bilinear_p, mlir.lower_fun(_derived, multiple_results=False))
mlir.register_lowering(_bilinear_p, mlir.lower_fun(_fastest, multiple_results=False), platform="cpu")
