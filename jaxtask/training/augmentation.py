"""Random changes to training images, as a pure function of a key. Part locations follow their image."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

_LUMA = (0.299, 0.587, 0.114)
_ROTATION_PROBABILITY = 0.6


@dataclass(frozen=True)
class Augmentation:
    """A recipe of random changes to training images. The default changes nothing.

    Attributes:
        margin: Images are stored this many times larger than the network takes them. Evaluation crops the
            centre; training samples from the whole.
        area: The smallest share of the image that a random crop keeps.
        aspect: The largest ratio of a random crop's sides.
        shift: The largest shift, as a share of the side. It is by whole pixels, and repeats the edge.
        rotation: The largest rotation, in degrees.
        flip: Mirror half of the images.
        jitter: Brightness, contrast and saturation are multiplied by factors within this of 1.
        zoom: If given, use Hu et al.'s single warp. The view's side is scaled by a normal draw of mean 1 and
            this standard deviation, clipped at one deviation. 60% of images are rotated by a normal draw of
            deviation ``rotation``, clipped at two. What lies outside the image is black.
    """

    margin: float = 1.0
    area: float = 1.0
    aspect: float = 1.0
    shift: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    jitter: float = 0.0
    zoom: float = 0.0

    def stored_size(self, size: int) -> int:
        """The side at which to load images for a network that takes ``size``."""
        return int(size * self.margin)


AUGMENTATIONS = {
    "none": Augmentation(),
    "shift": Augmentation(shift=0.08),
    "shift-flip": Augmentation(shift=0.125, flip=True),
    "crop-flip": Augmentation(margin=1.15, area=0.5, aspect=4 / 3, flip=True),
    "standard": Augmentation(margin=1.15, area=0.08, aspect=4 / 3, flip=True, jitter=0.4),
    "mild": Augmentation(margin=1.15, area=0.5, aspect=4 / 3, flip=True, jitter=0.4),
    "hu": Augmentation(zoom=0.25, rotation=30, flip=True, jitter=0.4),
    # Earlier releases began runs of the papers' presets with these.
    "cub": Augmentation(margin=1.15, area=0.08, aspect=4 / 3, flip=True, jitter=0.4, rotation=30),
    "sun": Augmentation(margin=1.15, area=0.5, flip=True),
}


def augment(key: jax.Array, image: jax.Array, parts: Any, recipe: Augmentation, size: int) -> tuple[Any, Any]:
    """One square image in 0..255 as ``[size, size, 3]`` floats, and its parts ``[parts, 2]`` (or None).

    A part that leaves the picture becomes NaN. Use ``jax.vmap`` for a batch.
    """
    if recipe == Augmentation():
        return centre_crop(image, parts, size=size)
    draws = jax.random.uniform(key, (11,), jnp.float32, minval=-1)
    view = _view(draws[:8], recipe, size)
    image = _resample(image, view, size, black=bool(recipe.zoom))
    if recipe.jitter:
        image = _jitter(image, 1 + recipe.jitter * draws[8:])
    return image, None if parts is None else _move_parts(parts, view)


def centre_crop(images: jax.Array, parts: Any, *, size: int) -> tuple[jax.Array, Any]:
    """The central ``size`` pixels of square images ``[..., side, side, 3]``, and their parts in the crop."""
    side = images.shape[-2]
    start = (side - size) // 2
    crop = images[..., start : start + size, start : start + size, :].astype(jnp.float32)
    return crop, None if parts is None else _hide_outside((parts * side - start) / size)


# The centre, signed width and height, and angle of a rectangle, in an image whose side is 1.
_View = tuple[jax.Array, jax.Array, jax.Array]


def _view(draws: jax.Array, recipe: Augmentation, size: int) -> _View:
    area = 1 - (1 - recipe.area) * (draws[0] + 1) / 2
    stretch = jnp.exp(draws[1] * math.log(recipe.aspect) / 2)
    sides = jnp.minimum(jnp.sqrt(area) * jnp.stack([stretch, 1 / stretch]), 1)
    reach = round(recipe.shift * size)
    shift = jnp.clip(jnp.round(draws[4:6] * (reach + 0.5)), -reach, reach) / size
    mirror = jnp.array([jnp.where(recipe.flip & (draws[6] < 0), -1, 1), 1])
    centre, angle = 0.5 + draws[2:4] * (1 - sides) / 2 + shift, draws[7]
    if recipe.zoom:
        normal = math.sqrt(2) * jax.lax.erf_inv(draws)
        sides *= 1 + recipe.zoom * normal[0].clip(-1, 1)
        angle = jnp.where((draws[1] + 1) / 2 < _ROTATION_PROBABILITY, normal[7].clip(-2, 2), 0)
    return centre, sides * mirror, angle * math.radians(recipe.rotation)


def _rotate(x: jax.Array, y: jax.Array, angle: jax.Array) -> tuple[jax.Array, jax.Array]:
    return x * jnp.cos(angle) - y * jnp.sin(angle), x * jnp.sin(angle) + y * jnp.cos(angle)


def _resample(image: jax.Array, view: _View, size: int, black: bool) -> jax.Array:
    """Bilinear samples of the view. Gathering whole pixels is far quicker than a channel at a time."""
    (centre, sides, angle), side = view, len(image)
    grid = (jnp.arange(size, dtype=jnp.float32) + 0.5) / size - 0.5
    x, y = _rotate(grid[None, :] * sides[0], grid[:, None] * sides[1], angle)
    x, y = x + centre[0], y + centre[1]
    inside = jnp.maximum(abs(x - 0.5), abs(y - 0.5)) <= 0.5
    x, y = (jnp.clip(z * side - 0.5, 0, side - 1) for z in (x, y))
    # XLA may compute this twice and round differently, so whole pixels must not lie on the step of the floor.
    left, top = (jnp.minimum((z + 1e-3).astype(jnp.int32), side - 2) for z in (x, y))
    across, down = (x - left)[..., None], (y - top)[..., None]
    pixels = jnp.asarray(image).reshape(side * side, -1)

    def row(first: jax.Array) -> jax.Array:
        a, b = (pixels.at[i].get(mode="promise_in_bounds").astype(jnp.float32) for i in (first, first + 1))
        return a + (b - a) * across

    upper, lower = row(top * side + left), row((top + 1) * side + left)
    sampled = upper + (lower - upper) * down
    return sampled * inside[..., None] if black else sampled


def _move_parts(parts: jax.Array, view: _View) -> jax.Array:
    centre, sides, angle = view
    x, y = _rotate(parts[:, 0] - centre[0], parts[:, 1] - centre[1], -angle)
    return _hide_outside(jnp.stack([x / sides[0], y / sides[1]], axis=-1) + 0.5)


def _hide_outside(parts: jax.Array) -> jax.Array:
    return jnp.where((jnp.abs(parts - 0.5) <= 0.5 + 1e-6).all(-1, keepdims=True), parts, jnp.nan)


def _jitter(image: jax.Array, factors: jax.Array) -> jax.Array:
    """Brightness, contrast, then saturation: each moves the image away from a plainer one, as Pillow does."""

    def grey(image: jax.Array) -> jax.Array:
        return jnp.sum(image * jnp.array([[_LUMA]], jnp.float32), axis=-1, keepdims=True)

    def enhance(image: jax.Array, plain: jax.Array | float, factor: jax.Array) -> jax.Array:
        return jnp.clip(plain + factor * (image - plain), 0, 255)

    image = enhance(image, 0.0, factors[0])
    image = enhance(image, grey(image).mean(), factors[1])
    return enhance(image, grey(image), factors[2])
