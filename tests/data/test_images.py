import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from jaxtask.data import Dataset, ImageArrays, ImageFiles, load_images
from jaxtask.data.decoding import decode, place_parts

ORANGE = (200, 100, 50)


def decoded(tmp_path, image, file_format, size=8, **options):
    image.save(tmp_path / "a.jpg", file_format, **options)
    return decode(ImageFiles(tmp_path, ["a.jpg"]), 0, size)


@pytest.mark.parametrize(
    ("image", "file_format", "colour"),
    [
        (Image.new("L", (5, 9), 77), "PNG", (77, 77, 77)),
        (Image.new("1", (5, 9), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (5, 9), ORANGE).quantize(), "PNG", ORANGE),
        (Image.new("RGB", (5, 9), ORANGE).quantize(), "GIF", ORANGE),
        (Image.new("RGBA", (5, 9), (*ORANGE, 255)), "PNG", ORANGE),
        (Image.new("RGBA", (5, 9), (*ORANGE, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (5, 9), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("CMYK", (5, 9), (55, 155, 205, 0)), "JPEG", ORANGE),
        (Image.new("RGB", (300, 200), ORANGE), "JPEG", ORANGE),
        (Image.new("I;16", (5, 9), 257 * 100), "PNG", (100, 100, 100)),
        (Image.new("I;16B", (5, 9), 257 * 100), "TIFF", (100, 100, 100)),
        (Image.new("F", (5, 9), 0.2), "TIFF", (51, 51, 51)),
    ],
)
def test_every_kind_of_image_keeps_its_colour(tmp_path, image, file_format, colour):
    pixels, geometry = decoded(tmp_path, image, file_format)
    assert pixels.dtype == np.uint8
    assert geometry == (*image.size, 1)
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (8, 8, 3)), atol=2)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_and_their_parts_come_out_upright(tmp_path, orientation, file_format):
    stored = np.zeros((32, 64), np.uint8)
    stored[8:16, 8:24] = 255
    image = Image.fromarray(stored)
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image).resize((16, 16), Image.Resampling.BILINEAR))
    pixels, geometry = decoded(tmp_path, image, file_format, 16, exif=image.getexif())
    np.testing.assert_allclose(pixels[..., 0], expected, atol=12)
    if file_format != "TIFF":  # Pillow turns a TIFF as it opens it, so its parts count as upright.
        x, y = (place_parts(np.array([[[16.0, 12.0]]]), np.array([geometry]))[0, 0] * 16).astype(int)
        assert pixels[y, x, 0] > 200


def test_without_a_size_an_image_keeps_its_own(tmp_path):
    image = Image.new("L", (64, 32))
    image.getexif()[274] = 6
    assert decoded(tmp_path, image, "JPEG", None, exif=image.getexif()).pixels.shape == (64, 32, 3)


def test_parts_that_are_hidden_or_outside_are_nan():
    parts = np.array([[[5, 10], [np.nan, np.nan], [21, 1]], [[0, 0], [1, 1], [2, 2]]])
    placed = place_parts(parts, np.array([[20, 20, 1], [0, 0, 0]]))
    np.testing.assert_array_equal(placed[0, 0], [0.25, 0.5])
    assert np.isnan(placed.reshape(-1, 2)[1:]).all()


def half_of(file_format):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)).save(
        file, file_format
    )
    return file.getvalue()[: file.tell() // 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (half_of("JPEG"), "truncated"),
        (half_of("PNG"), "truncated"),
        (b"<html>404", "web page"),
        (b"", "empty"),
    ],
    ids=["jpeg", "png", "page", "empty"],
)
def test_a_damaged_image_is_named(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.jpg.*{cause}"):
        decode(ImageFiles(tmp_path, ["bad.jpg"]), 0, 8)


def test_values_of_unknown_scale_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"outside 0\.\.1"):
        decoded(tmp_path, Image.new("F", (4, 4), 30.0), "TIFF")


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_arrays_become_rgb(channels):
    source = ImageArrays(np.full((2, 4, 5, *channels), 255, np.uint8))
    np.testing.assert_array_equal(source.read(1), np.full((4, 5, 3), 255))
    assert source.fingerprint() != ImageArrays(source.pixels - 1).fingerprint()


@pytest.mark.parametrize("pixels", [np.zeros((2, 8, 8, 3)), np.zeros((2, 3, 8, 8), np.uint8)])
def test_floats_and_channels_first_are_refused(pixels):
    with pytest.raises(ValueError, match="uint8"):
        ImageArrays(pixels)


def test_a_photograph_of_200_megapixels_is_shrunk_as_it_is_decoded(tmp_path):
    Image.new("L", (16_000, 12_500), 90).save(tmp_path / "large.jpg")
    files = ImageFiles(tmp_path, ["large.jpg"])
    dataset = Dataset("large", ("a",), np.zeros((1, 1), int), (("x",),), images=files)
    np.testing.assert_allclose(load_images(dataset, size=8).pixels, 90, atol=1)
