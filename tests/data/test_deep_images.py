"""Files of 16 bits, and those of phones."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxtask.data import Reading, load, load_images
from jaxtask.runs import TrainSettings, extract_features, open_run, train
from jaxtask.studies.prediction import predict
from tests.pretrained import write_deep

FIXTURES = Path(__file__).parents[1] / "fixtures"


def means(dataset):
    return load_images(dataset, size=16).pixels.mean((1, 2, 3))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_data_set_has_one_scale_that_fills_the_range(tmp_path, bits):
    dataset = load(write_deep(tmp_path, bits))
    np.testing.assert_allclose(means(dataset), np.repeat([25.5, 229.5], 8), atol=2)
    np.testing.assert_allclose(means(load(tmp_path).subset(range(8))), 25.5, atol=2)


def test_the_depth_can_be_stated_and_cached_features_follow_it(tmp_path):
    usual, stated = (load(write_deep(tmp_path / "a", 12)), load(tmp_path / "a", reading=Reading(bits=13)))
    np.testing.assert_allclose(means(stated), means(usual) / 2, atol=1)
    first, second = (
        extract_features(each, "untrained:conv4", image_size=16).values for each in (usual, stated)
    )
    assert np.abs(first - second).max() > 0.1 * np.abs(first).max()
    with pytest.raises(ValueError, match="--bits 12"):
        means(load(tmp_path / "a", reading=Reading(bits=10)))


def test_dark_new_images_are_read_on_the_scale_of_training(tmp_path):
    data = write_deep(tmp_path / "data", 12)
    train(data, TrainSettings(backbone="untrained:conv4", image_size=16, freeze=True), tmp_path / "run")
    assert set(open_run(tmp_path / "run").predict(data / "dark").label) == {"dark"}
    wide = write_deep(tmp_path / "wide", 16, 1)
    assert "--bits 16" in predict(tmp_path / "run", wide).rows.error[1]
    assert predict(tmp_path / "run", wide, reading=Reading(bits=16)).rows.label.tolist() == ["dark", "light"]
    assert set(predict("untrained:conv4", data / "dark", support=data, image_size=16).rows.label) == {"dark"}


@pytest.mark.parametrize(
    ("kind", "channels", "opaque"), [(2, 3, None), (6, 3, 65535), (6, 3, 1023), (4, 1, 65535)]
)
def test_colours_keep_their_low_bits(tmp_path, kind, channels, opaque):
    """Pillow cannot write such a PNG."""
    values = np.random.default_rng(0).integers(0, 1024, (16, 16, channels))
    stored = np.dstack([values, np.full((16, 16), opaque)] if opaque else [values]).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in stored))
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, kind, 0, 0, 0), b"IDAT" + rows, b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    Image.new("RGB", (16, 16), (9, 8, 7)).save(tmp_path / "a/2.png")
    deep, plain = load_images(load(tmp_path), size=16).pixels
    assert (deep == np.rint(values / 1023 * 255)).all() and (plain == (9, 8, 7)).all()


def test_one_bright_file_that_darkens_the_rest_brings_a_warning(tmp_path, caplog):
    Image.fromarray(np.full((4, 4), 60_000, np.uint16)).save(write_deep(tmp_path, 12) / "light/hot.png")
    assert means(load(tmp_path))[:8].max() < 3 and "Most of the 16-bit images fit 12 bits" in caplog.text


def test_heic_is_read_upright_and_a_cut_file_is_named(tmp_path):
    """The fixture is stored on its side. Upright, its upper half is red and its lower half blue."""
    (tmp_path / "a").mkdir()
    content = (FIXTURES / "turned.heic").read_bytes()
    (tmp_path / "a/IMG_1.HEIC").write_bytes(content)
    (pixels,) = load_images(load(tmp_path), size=16).pixels
    np.testing.assert_allclose(pixels[[2, 13], 8], [[255, 0, 0], [0, 0, 255]], atol=12)
    for length in (20, len(content) - 60):  # Its last 36 bytes are only EXIF.
        (tmp_path / "a/IMG_1.HEIC").write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"IMG_1\.HEIC"):
            load_images(load(tmp_path), size=16)
