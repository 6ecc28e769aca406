from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import softmax

from jaxtask._core.cache import KINDS, root
from jaxtask.data import ImageArrays, digits, load_images
from jaxtask.features import extraction
from jaxtask.features import network as networks
from jaxtask.models import Conv4, Pretrained, normalise
from jaxtask.models.hub.images import Head
from jaxtask.runs import extract_features
from jaxtask.training import Model

ROWS = np.arange(50)[::-1]


@pytest.fixture(scope="module")
def network():
    backbone = Conv4(width=4)
    variables = jax.jit(backbone.init, static_argnums=2)(jax.random.key(0), np.zeros((1, 16, 16, 3)), False)
    return Pretrained(backbone, variables, Head(np.arange(12.0).reshape(4, 3), np.zeros(3)))


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The size of each piece that is computed, with an empty cache and no rounding of products."""
    sizes, embed = [], Model.embed_batches
    monkeypatch.setenv("JAXTASK_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction, "_CHUNK", 20)
    monkeypatch.setattr(
        Model, "embed_batches", lambda self, count, read: sizes.append(count) or embed(self, count, read)
    )
    with jax.default_matmul_precision("highest"):
        yield sizes


def test_features_and_probabilities_are_the_network_s(network, embedded):
    backbone, variables, head = network
    pixels = load_images(digits(), size=16).pixels[ROWS]
    expected = jax.jit(lambda x: backbone.pool(backbone.apply(variables, normalise(x), False)))(pixels)
    found = extract_features(digits(), network, rows=ROWS, image_size=16)
    np.testing.assert_allclose(found.values, expected, atol=1e-3)
    np.testing.assert_allclose(found.probabilities, softmax(head(found.values), axis=1), atol=1e-6)


def test_only_what_is_new_or_lost_is_computed(network, embedded, tmp_path):
    def extract(network=network, rows=ROWS):
        embedded.clear()
        return extract_features(digits(), network, rows=rows, image_size=16).values

    first = extract()
    assert embedded == [20, 20, 10]
    (stored,) = tmp_path.glob("features/*")
    stored.write_bytes(stored.read_bytes().replace(first[25].tobytes(), bytes(first[25].nbytes)))
    np.testing.assert_allclose(extract(), first, atol=1e-6)
    assert embedded == [1]
    np.testing.assert_allclose(extract(rows=ROWS[::-1]), first[::-1], atol=1e-6)
    assert not np.allclose(
        extract(network._replace(variables=jax.tree.map(lambda x: 2 * x, network.variables))), first
    )


def test_features_are_kept_by_image(network, embedded, monkeypatch):
    data = digits()
    first = extract_features(data, network, rows=np.arange(30), image_size=16).values
    embedded.clear()
    other = replace(
        data.subset(np.arange(10, 35)), images=ImageArrays(data.images.pixels[10:35]), name="other"
    )
    np.testing.assert_array_equal(extract_features(other, network, image_size=16).values[:20], first[10:])
    assert embedded == [5] and not (root() / "images").exists()
    with monkeypatch.context() as patch:
        patch.setattr(networks, "read_images", None)  # Nothing is even decoded.
        extract_features(data, network, rows=np.array([34, 2]), image_size=16)
    for kind in ("features", "images"):
        embedded.clear()
        monkeypatch.setitem(KINDS, kind, KINDS[kind]._replace(version=99))
        extract_features(data, network, rows=np.array([34, 2]), image_size=16)
        assert embedded == [2]


def test_files_are_read_by_row(tmp_path):
    values = np.arange(1797 * 2).reshape(1797, 2)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "b.npz", values)
    np.savez(tmp_path / "c.npz", probabilities=values / 2, features=values)
    for name in ("a.npy", "b.npz", "c.npz"):
        found = extract_features(digits(), tmp_path / name, rows=ROWS)
        np.testing.assert_array_equal(found.values, values[ROWS])
    np.testing.assert_array_equal(found.probabilities, values[ROWS] / 2)


def test_bad_files_are_named(tmp_path):
    np.save(tmp_path / "short.npy", np.zeros((5, 2)))
    np.save(tmp_path / "objects.npy", np.full((1797, 2), None))
    np.savez(tmp_path / "unnamed.npz", np.zeros(2), np.zeros(2))
    (tmp_path / "page.npz").write_text("<html>")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=rf"{path.name}.*a row per example"):
            extract_features(digits(), path)
