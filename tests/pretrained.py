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


def write_deep(root, bits, each=8):
    """Grey 16-bit files that use so many bits: "dark" at a tenth of it, and "light" at nine tenths."""
    rng = np.random.default_rng(0)
    for name, level in (("dark", 0.1), ("light", 0.9)):
        (root / name).mkdir(parents=True)
        for number in range(each):
            values = (level + rng.uniform(-0.05, 0.05, (16, 16))) * (2**bits - 1)
            Image.fromarray(values.astype(np.uint16)).save(root / name / f"{number}.png")
    return root


def scene(rng):
    """Smooth, as a photograph is, and like no other."""
    return Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((64, 64), Image.BICUBIC)


def write_scenes(root, photos=36, copies=3):
    """``CLASS/PHOTO-COPY.jpg``. The classes mean nothing. Copies are saved again, smaller, and cropped."""
    rng = np.random.default_rng(0)
    for number in range(photos):
        image, folder = scene(rng), root / "abc"[number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        for copy, own in enumerate(
            [image, image, image.resize((40, 40)), image.crop((2, 1, 63, 62))][: 1 + copies]
        ):
            own.save(folder / f"{number:02}-{copy}.jpg", quality=60 if copy else 95)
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
