"""How any image becomes an upright RGB square."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, UnreadableError
from jaxtask._core.framing import LARGEST_SIDE, Framing
from jaxtask.data._images.depth import FULL, bits_of, depth_key, fewest_bits
from jaxtask.data._images.opening import deep_values, in_planes, open_image
from jaxtask.data.dataset import ImageSource

if TYPE_CHECKING:  # Work on labels alone does not load Pillow.
    from PIL import Image

PATHS = "Paths start beside the table. To look elsewhere, give a pattern such as --images 'photos/{COLUMN}'."
_MOST_STORED, _MOST_DECODED = 10**9, 180 * 10**6  # pixels

# By EXIF orientation: whether to mirror x, mirror y, and then swap the axes.
_TURNS = np.array(
    [[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 0, 1]], bool
)


class Decoded(NamedTuple):
    """Upright uint8 pixels ``[size, size, 3]``, and the stored image's width, height and EXIF orientation."""

    pixels: np.ndarray
    geometry: tuple[int, int, int]


def decode(source: ImageSource, row: int, size: Framing | int | None) -> Decoded:
    """Reads one image and, given a size or a framing, makes it a square. Its content decides its format."""
    from PIL import Image

    framing = size if size is None or isinstance(size, Framing) else Framing(size)
    try:
        with open_image(content := source.read(row)) as image:
            width, height = image.size
            if framing:
                least = 2 * framing.resized
                image.draft(None, (least, least))  # JPEG skips the detail that resizing would drop.
            else:
                image.draft(None, (min(width, LARGEST_SIDE), min(height, LARGEST_SIDE)))
            if width * height > _MOST_STORED or image.width * image.height > _MOST_DECODED:
                raise InputError(f"{width:,} x {height:,} pixels are past the limit; save it smaller")
            # Pillow misreads such a file if it is uncompressed, and otherwise gives only its high bytes.
            if in_planes(image) and (image.info.get("compression") == "raw" or depth_key(source)):
                raise InputError("its 16-bit colours are stored in planes; save it interleaved, or as PNG")
            image.load()
            orientation = _orientation(image)
            rgb = _rgb(_rescaled(image, content, bits_of(source)))
            pixels = np.asarray(framing.apply(rgb) if framing else rgb)
    except FileNotFoundError as error:
        raise InputError(f"The image {source.name(row)} is missing.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(
            f"{source.name(row)} is not an image: it may be empty, or a web page saved by a failed download."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"The image {source.name(row)} cannot be read: {error}.") from error
    mirror_x, mirror_y, swap = _TURNS[orientation]
    pixels = pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    return Decoded(pixels.swapaxes(0, 1) if swap else pixels, (width, height, orientation))


def decode_or_skip(source: ImageSource, row: int, size: Framing | int | None, skip: bool) -> Decoded | None:
    """As ``decode``, but an unreadable image is None if it may be skipped."""
    try:
        return decode(source, row, size)
    except InputError as error:
        if skip:
            return None
        raise unreadable(source, str(error)) from error


def unreadable(source: ImageSource | None, cause: str) -> InputError:
    """The error for a row's image. If no file is there at all, skipping rows would not help."""
    if source is not None and getattr(source, "none_exists", bool)():
        return InputError(f"{cause} So are all the other images. {PATHS}")
    return UnreadableError(cause)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Grey, RGB or RGBA pixels as RGB."""
    return np.asarray(_rgb(open_image(pixels)))


def place_parts(parts: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """Turns ``[rows, parts, 2]`` stored pixels into fractions of the upright image; NaN if outside it."""
    turns = _TURNS[geometry[:, None, 2]]
    placed = parts / np.where(geometry[:, None, :2] > 0, geometry[:, None, :2], np.nan)
    placed = np.where(turns[..., :2], 1 - placed, placed)
    placed = np.where(turns[..., 2:], placed[..., ::-1], placed)
    inside = ((placed >= 0) & (placed <= 1)).all(axis=-1, keepdims=True)
    return np.where(inside, placed, np.nan).astype(np.float32)


def _rescaled(image: "Image.Image", content: bytes | np.ndarray, bits: int | None) -> "Image.Image":
    """A 16-bit image that uses only ``bits`` bits, scaled to 8 bits. Any other image is unchanged."""
    if bits is None or bits == FULL or (values := deep_values(content)) is None:
        return image
    if values.min() < 0 or values.max() >= 2**bits:
        raise InputError(
            f"it has a value of {values.max():,}, and the images are read as {bits}-bit. If they have "
            f"another scale, state it, as in --bits {fewest_bits(values.max())}"
        )
    rescaled = open_image(np.rint(values * (255 / (2**bits - 1))).astype(np.uint8))
    if image.mode == "RGBA" and image.getchannel("A").getextrema() != (top := (2**bits - 1) >> 8, top):
        rescaled.putalpha(image.getchannel("A"))  # Unless it is opaque on the same smaller scale.
    return rescaled


def _orientation(image: "Image.Image") -> int:
    from PIL import ExifTags

    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1


def _rgb(image: "Image.Image") -> "Image.Image":
    """The image as RGB. Pillow's conversion would clip 16-bit values, and ignore transparency."""
    from PIL import Image

    if image.mode.startswith(("I", "F")):
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not ((values >= 0) & (values <= top)).all():
            raise InputError(f"its values lie outside 0..{top}; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
