"""3 x 3 convolution at stride 1 with a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

Each 6 x 6 tile and the kernel become values at 36 points, where convolving is one product over channels.
Lavin and Gray, "Fast algorithms for convolutional neural networks", CVPR 2016.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask.models.layers.parts import Part, join_parts, sum_products

_STEP = 4
_TILE = 6
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # and infinity; they round less than 0, ±1, ±2
_TILES_A_PART = 400


def _evaluation(terms: int) -> np.ndarray:
    """From the coefficients of a polynomial in two variables to its values at each pair of points."""
    one = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(one, one)


_IMAGE, _KERNEL, _RESULT = np.linalg.inv(_evaluation(_TILE)).T, _evaluation(3), _evaluation(_STEP)


def tile_count(shape: tuple[int, ...]) -> int:
    """How many tiles cover one image of a batch of this shape."""
    return -(-shape[1] // _STEP) * -(-shape[2] // _STEP)


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """``x`` convolved with a border of one."""
    height, width = x.shape[1:3]
    rows, columns = -(-height // _STEP), -(-width // _STEP)
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    values = _tiles(x, _TILE, _IMAGE)

    def part(first: jax.Array | int, count: int) -> jax.Array:
        tiles = _transform(_RESULT.T, values(first, count) @ weights)
        tiles = tiles.reshape(_STEP, _STEP, count, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
        return tiles.reshape(count, rows * _STEP, columns * _STEP, -1)[:, :height, :width]

    return join_parts(part, x, most=_TILES_A_PART // tile_count(x.shape))


def input_gradient(kernel: jax.Array, slope: jax.Array) -> jax.Array:
    """The gradient of ``x``, given that of the result."""
    return convolve(slope, kernel[::-1, ::-1].swapaxes(2, 3))


def kernel_gradient(x: jax.Array, slope: jax.Array) -> jax.Array:
    """The gradient of the kernel, given that of the result."""
    most = _TILES_A_PART // tile_count(x.shape)
    total = sum_products(_tiles(x, _TILE, _IMAGE), _tiles(slope, _STEP, _RESULT), len(x), most=most)
    return _transform(_KERNEL.T, total).reshape(3, 3, *total.shape[1:])


def _transform(matrix: np.ndarray, values: jax.Array) -> jax.Array:
    return (matrix.astype(values.dtype) @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _tiles(x: jax.Array, side: int, matrix: np.ndarray) -> Part:
    """Transformed tiles ``[36, tiles, channels]``. XLA vectorises a masked gather, but not padding."""
    _, height, width, channels = x.shape
    pixels, offsets = x.reshape(-1, channels), np.arange(side) - (side - _STEP) // 2

    def part(first: jax.Array | int, count: int) -> jax.Array:
        i, j, image, top, left = np.ix_(
            offsets, offsets, np.arange(count), np.arange(0, height, _STEP), np.arange(0, width, _STEP)
        )
        image, row, column = (each.ravel() for each in np.broadcast_arrays(image, top + i, left + j))
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        places = np.where(inside, (image * height + row) * width + column, 0) + first * height * width
        tiles = pixels.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
        tiles = tiles if inside.all() else jnp.where(inside[:, None], tiles, 0)
        return _transform(matrix, tiles.reshape(side**2, -1, channels))

    return part
