"""Toy data and a toy probe for the tests of few-shot evaluation."""

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.data import layouts
from tests.models.test_pretrained import write_tiny


def write_birds(root):
    """CUB with 14 base and 7 novel classes. A third of the pictures change places, so that tasks differ."""
    folder = layouts.write_cub(root, classes=28, attributes=12, images=True)
    paths = np.random.default_rng(0).choice(sorted(folder.rglob("*.jpg")), 56, replace=False)
    for path, picture in zip(np.roll(paths, 1), [path.read_bytes() for path in paths], strict=True):
        path.write_bytes(picture)
    return folder


def write_probe(folder):
    """A ResNet of one block and four features, with random filters."""
    write_tiny(folder)
    rng, tensors = np.random.default_rng(0), load_file(folder / "model.safetensors")
    filters = {name: rng.normal(0, 0.1, x.shape).astype("f") for name, x in tensors.items() if x.ndim == 4}
    plain = {name: np.full_like(x, name.endswith(("weight", "var"))) for name, x in tensors.items()}
    save_file(plain | filters, folder / "model.safetensors")
