"""From an image's content to Pillow's image. The content decides the format."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # Work on labels alone does not load Pillow.
    from PIL import Image

_SAMPLE = 100
_BITS, _PLANAR = 258, 284  # TIFF tags
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")


def open_image(content: bytes | np.ndarray) -> "Image.Image":
    """Opens an encoded file, or pixels, as a Pillow image. Only a file's header is read."""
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
    """Whether a file may be 16-bit, by its first bytes: a 16-bit PNG, or any TIFF or PGM."""
    return (
        head[24:25] == b"\x10"
        if head.startswith(b"\x89PNG")
        else head.startswith((b"II", b"MM", b"P5", b"P2"))
    )


def spread_over(count: int) -> list[int]:
    """An evenly spaced sample of ``count`` rows, from which the bit depth is judged."""
    return list(range(0, count, count // _SAMPLE + 1))


def deep_values(content: bytes | np.ndarray) -> np.ndarray | None:
    """The greys or colours of an image of 16 bits, as whole numbers; None for any other image."""
    with open_image(content) as image:
        if image.mode.startswith("I"):
            return np.asarray(image)
        stored = str(next((_raw_mode(tile) for tile in getattr(image, "tile", ())), ""))
        if not stored.startswith(("RGB;16", "RGBA;16", "LA;16")):
            return None
        high = np.asarray(image)[..., :3].astype(np.uint16) << 8
        if in_planes(image):
            return high
    # Pillow keeps only the high bytes of these. Told another layout, it gives the low ones.
    other = "RGBA" if stored.startswith("LA") else stored[:-1] + ("L" if stored.endswith("B") else "B")
    with open_image(content) as image:
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return high | np.asarray(image)[..., slice(1, 2) if other == "RGBA" else slice(3)]


def in_planes(image: "Image.Image") -> bool:
    """Whether a TIFF stores several 16-bit channels one after the other."""
    tags = getattr(image, "tag_v2", {})
    return tags.get(_PLANAR) == 2 and tuple(tags.get(_BITS, ()))[:2] == (16, 16)


def _raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
