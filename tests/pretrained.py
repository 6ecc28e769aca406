"""Photographs of colours, and the features that a published model gives them."""

import jax
import numpy as np
from PIL import Image

from jaxtask.models import load_encoder, normalise

COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 70), "red": (210, 50, 40)}


def write_photos(root, sizes=(10, 10, 10), seed=0, noise=25):
    rng = np.random.default_rng(seed)
    for (name, colour), size in zip(COLOURS.items(), sizes, strict=True):
        (root / name).mkdir(parents=True)
        for number in range(size):
            pixels = colour + rng.normal(0, noise, 3) + rng.normal(0, 20, (20, 28, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name / f"{number:02}.png")
    return root


def features_of(model, files, size=None):
    """By Pillow and the backbone alone: at its own framing, or stretched to ``size``."""
    backbone, variables, _, framing = load_encoder(model)
    images = [Image.open(file) for file in files]
    pixels = [
        image.resize((size, size), Image.BILINEAR) if size else framing.apply(image) for image in images
    ]
    embed = jax.jit(lambda x: backbone.pool(backbone.apply(variables, normalise(x), False)))
    return np.asarray(embed(np.stack(pixels)))


def unit(features):
    return features / np.linalg.norm(features, axis=-1, keepdims=True)
