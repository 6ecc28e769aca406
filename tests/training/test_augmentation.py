from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from jaxtask.training import AUGMENTATIONS, Augmentation
from jaxtask.training.augmentation import _jitter, augment, centre_crop

IMAGE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def draw(recipe, image, parts=None, size=16, count=200):
    one = partial(augment, image=image, parts=parts, recipe=recipe, size=size)
    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))


def test_none_changes_nothing():
    assert (draw(AUGMENTATIONS["none"], IMAGE)[0] == IMAGE).all()


def test_shifts_and_flips_move_whole_pixels_and_reach_every_offset():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)), mode="edge")
    views = np.array(
        [padded[y : y + 16, x : x + 16][:, ::way] for way in (1, -1) for y, x in np.ndindex(5, 5)]
    )
    images = draw(AUGMENTATIONS["shift-flip"], IMAGE, count=500)[0]
    errors = np.abs(images[:, None] - views[None]).max((2, 3, 4))
    assert errors.min(1).max() < 0.01
    assert len(set(errors.argmin(1))) == 50


@pytest.mark.parametrize("name", ["none", "shift-flip", "sun", "cub", "hu"])
def test_parts_follow_the_image(name):
    """The image holds its own coordinates, so the output's value at a part says where that part came from."""
    from scipy.ndimage import map_coordinates

    recipe = Augmentation(**{**vars(AUGMENTATIONS[name]), "jitter": 0})
    side = recipe.stored_size(32)
    y, x = (np.mgrid[:side, :side].astype("f4") + 0.5) / side
    parts = np.array([[0.3, 0.6], [0.5, 0.5], [0.92, 0.1], [np.nan, np.nan]], "f4")
    images, moved = draw(recipe, 255 * np.stack([x, y, x], -1), parts, 32, 50)
    assert np.isnan(moved[:, 3]).all()
    assert np.isnan(moved[:, 2]).any() == (name != "none"), "a part near the edge is sometimes cut off"
    inner = np.argwhere((np.abs(moved - 0.5) < 0.48).all(-1))
    assert len(inner) > 50
    for i, part in inner:
        at = moved[i, part, ::-1, None] * 32 - 0.5
        found = [map_coordinates(images[i, ..., channel], at, order=1)[0] / 255 for channel in (0, 1)]
        np.testing.assert_allclose(found, parts[part], atol=1e-3)


def test_jitter_agrees_with_pillow():
    image, factors = Image.fromarray(IMAGE), (1.3, 0.7, 1.4)
    for kind, factor in zip(
        (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True
    ):
        image = kind(image).enhance(factor)
    np.testing.assert_allclose(_jitter(IMAGE.astype("f4"), np.array(factors)), np.asarray(image), atol=3)


def test_the_key_alone_decides():
    first, second = (draw(AUGMENTATIONS["standard"], IMAGE, size=14)[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == len(first)
    assert 0 <= first.min() <= first.max() <= 255


def test_the_centre_crop_moves_parts():
    image, parts = centre_crop(IMAGE, np.array([[0.5, 0.25], [0.05, 0.5]]), size=12)
    np.testing.assert_array_equal(image, IMAGE[2:14, 2:14])
    np.testing.assert_allclose(parts, [[0.5, 1 / 6], [np.nan, np.nan]], atol=1e-6)


def test_hus_warp_has_the_distribution_of_their_code():
    """Two parts on a level line show each view's zoom and angle."""
    recipe = Augmentation(**{**vars(AUGMENTATIONS["hu"]), "jitter": 0, "flip": False})
    parts = np.array([[0.5, 0.5], [0.6, 0.5]], "f4")
    images, moved = draw(recipe, np.full_like(IMAGE, 255), parts, count=3000)
    x, y = (moved[:, 1] - moved[:, 0]).T
    side, angle = 0.1 / np.hypot(x, y), np.degrees(np.arctan2(y, x))
    rng, shares = np.random.default_rng(0), np.linspace(0.02, 0.98, 25)
    zoom, turn = rng.normal(size=(2, 100_000))
    np.testing.assert_allclose(
        np.quantile(side, shares), np.quantile(np.clip(1 + zoom / 4, 0.75, 1.25), shares), atol=0.02
    )
    turned = np.clip(30 * turn, -60, 60) * (rng.random(len(turn)) < 0.6)
    np.testing.assert_allclose(np.quantile(angle, shares), np.quantile(turned, shares), atol=4)
    assert not images[side > 1.1, 0, 0].any() and (images[:, 8, 8] == 255).all()
