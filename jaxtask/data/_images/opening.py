"""From an image's content to Pillow's image. The content decides the format."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # Work on labels alone does not load Pillow.
    from PIL import Image

_SAMPLE = 100
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")


def open_image(content: bytes | np.ndarray) -> "Image.Image":
    """Only its header is read."""
    from PIL import Image

    if isinstance(content, np.ndarray):
        return Image.fromarray(content[..., 0] if content.shape[2:] == (1,) else content)
    Image.init()
    if content.startswith(b"\xff\xd8\xff"):  # Image.open would refuse it by its size before shrinking.
        return Image.OPEN["JPEG"][0](io.BytesIO(content), "")
    if content[4:8] == b"ftyp" and content[8:11] != b"avi":
        from pi_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(content))
    return Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])


def may_be_deep(head: bytes) -> bool:
    """By the first bytes of a file: whether it is a PNG of 16 bits, a TIFF or a PGM."""
    return (
        head[24:25] == b"\x10"
        if head.startswith(b"\x89PNG")
        else head.startswith((b"II", b"MM", b"P5", b"P2"))
    )


def spread_over(count: int) -> list[int]:
    """The rows by which the depth of so many images is judged."""
    return list(range(0, count, count // _SAMPLE + 1))


def deep_values(content: bytes | np.ndarray) -> np.ndarray | None:
    """Those of an image that has more than 8 bits to a value, as whole numbers; None for any other."""
    with open_image(content) as image:
        if image.mode.startswith("I"):
            return np.asarray(image)
        modes = [
            tile.args[0] if isinstance(tile.args, tuple) else tile.args for tile in getattr(image, "tile", ())
        ]
        if image.mode != "RGB" or not modes or not str(modes[0]).startswith("RGB;16"):
            return None
        high = np.asarray(image).astype(np.uint16)
    # Of colours, Pillow keeps only the high bytes. Told the other byte order, it gives the low ones.
    other = "RGB;16L" if modes[0] == "RGB;16B" else "RGB;16B"
    with open_image(content) as image:
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return high << 8 | np.asarray(image)
