"""How any image becomes an upright RGB square."""

import copy
import io
import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, UnreadableError
from jaxtask._core.framing import LARGEST_SIDE, Framing
from jaxtask.data.dataset import ImageSource

if TYPE_CHECKING:  # Work on labels alone does not load Pillow.
    from PIL import Image

PATHS = "Paths start beside the table. To look elsewhere, give a pattern such as --images 'photos/{COLUMN}'."
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF")
_HEIF = (b"ftyphe", b"ftypmif1", b"ftypmsf1")
_MOST_STORED, _MOST_DECODED = 10**9, 180 * 10**6  # pixels
_BITS, _ORIENTATION, _PLANAR = 258, 274, 284  # TIFF and EXIF tags
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError)  # What decoders raise for a bad file.
_FULL = 16  # bits
_SAMPLE = 100
# By EXIF orientation: whether to mirror x, mirror y, and then swap the axes.
_TURNS = np.array(
    [[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 0, 1]], bool
)
_lock = threading.Lock()
_log = logging.getLogger(__name__)


class Decoded(NamedTuple):
    """Upright uint8 pixels ``[size, size, 3]``, and the stored image's width, height and EXIF orientation."""

    pixels: np.ndarray
    geometry: tuple[int, int, int]

    @classmethod
    def blank(cls, size: int) -> "Decoded":
        """What stands in for an unreadable image."""
        return cls(np.zeros((size, size, 3), np.uint8), (0, 0, 0))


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
            if _in_planes(image) and (image.info.get("compression") == "raw" or depth_key(source)):
                raise InputError("its 16-bit colours are stored in planes; save it interleaved, or as PNG")
            image.load()
            stated = image.getexif().get(_ORIENTATION, 1)
            rgb = as_rgb(_rescaled(image, content, bits_of(source)))
            pixels = np.asarray(framing.apply(rgb) if framing else rgb)
    except FileNotFoundError as error:
        raise InputError(f"The image {source.name(row)} is missing.") from error
    except ImportError as error:
        raise ImportError(f"The image {source.name(row)} cannot be read. {error}") from error
    except Image.UnidentifiedImageError as error:
        cause = "it may be empty, or a web page saved by a failed download"
        raise InputError(f"{source.name(row)} is not an image: {cause}.") from error
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise InputError(f"The image {source.name(row)} cannot be read: {error}.") from error
    orientation = int(stated) if stated in range(1, 9) else 1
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


def open_image(content: bytes | np.ndarray) -> "Image.Image":
    """Opens an encoded file, or pixels, as a Pillow image. Only a file's header is read."""
    from PIL import Image

    if isinstance(content, np.ndarray):
        return Image.fromarray(content[..., 0] if content.shape[2:] == (1,) else content)
    Image.init()
    if content.startswith(b"\xff\xd8\xff"):  # Image.open would refuse it by its size before shrinking.
        return Image.OPEN["JPEG"][0](io.BytesIO(content), "")
    if content[4:12].startswith(_HEIF) and b"avif" not in content[16:32]:  # AVIF may have the same start.
        try:
            from pillow_heif import HeifImageFile
        except ImportError as error:  # No InputError, so that a sound file is never skipped as unreadable.
            raise ImportError("HEIC needs the extra pillow-heif: pip install 'jaxtask[heic]'.") from error
        return HeifImageFile(io.BytesIO(content))
    return Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])


def as_rgb(image: "Image.Image") -> "Image.Image":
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


def place_parts(parts: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """Turns ``[rows, parts, 2]`` stored pixels into fractions of the upright image; NaN if outside it."""
    turns = _TURNS[geometry[:, None, 2]]
    placed = parts / np.where(geometry[:, None, :2] > 0, geometry[:, None, :2], np.nan)
    placed = np.where(turns[..., :2], 1 - placed, placed)
    placed = np.where(turns[..., 2:], placed[..., ::-1], placed)
    inside = ((placed >= 0) & (placed <= 1)).all(axis=-1, keepdims=True)
    return np.where(inside, placed, np.nan).astype(np.float32)


def bits_of(source: Any) -> int | None:
    """The bit depth of a source's 16-bit images, as stated or as found in a sample; None if it has none."""
    while not hasattr(source, "bits") and getattr(source, "whole", None) is not None:
        source = source.whole
    with _lock:
        if not hasattr(source, "bits") and hasattr(source, "deep_sample"):
            source.bits = _sampled_bits(source)
    return getattr(source, "bits", None)


def with_bits(source: Any, bits: int | None) -> Any:
    """The image source with its bit depth set to ``bits``, unless that is None."""
    whole = source
    while getattr(whole, "whole", None) is not None:
        whole = whole.whole
    if bits is None or not hasattr(whole, "deep_sample"):
        return source
    source = copy.copy(source)
    object.__setattr__(source, "bits", bits)
    return source


def depth_key(source: Any) -> str:
    """A suffix for cache keys that records the bit depth, since that changes the decoded pixels."""
    return "" if (bits := bits_of(source)) in (None, _FULL) else f"/{bits}"


def may_be_deep(head: bytes) -> bool:
    """Whether a file may be 16-bit, by its first bytes: a 16-bit PNG, or any TIFF or PGM."""
    deep_png = head.startswith(b"\x89PNG") and head[24:25] == b"\x10"
    return deep_png or head.startswith((b"II", b"MM", b"P5", b"P2"))


def spread_over(count: int) -> list[int]:
    """An evenly spaced sample of ``count`` rows, from which the bit depth is judged."""
    return list(range(0, count, count // _SAMPLE + 1))


def _fewest_bits(top: Any) -> int:
    """The smallest common bit depth that holds the value ``top``."""
    return next((bits for bits in (8, 10, 12, 14) if top < 2**bits), _FULL)


def _sampled_bits(source: Any) -> int | None:
    from PIL.Image import DecompressionBombError

    tops = []
    for content in source.deep_sample():
        with suppress(*_DAMAGE, DecompressionBombError):  # Decoding says why.
            tops += [] if (values := _deep_values(content)) is None else [int(values.max())]
    if not tops:
        return None
    bits = _fewest_bits(max(tops))
    if (usual := _fewest_bits(np.quantile(tops, 0.9))) <= bits - 4:
        message = "Most of the 16-bit images fit %d bits, but a few need %d, so the others look dark"
        _log.warning(f"{message}; see --bits.", usual, bits)
    if bits < _FULL:
        message = "The 16-bit images have values up to %d, so they are read as %d-bit; see --bits."
        _log.info(message, max(tops), bits)
    return bits


def _rescaled(image: "Image.Image", content: bytes | np.ndarray, bits: int | None) -> "Image.Image":
    """A 16-bit image that uses only ``bits`` bits, scaled to 8 bits. Any other image is unchanged."""
    if bits is None or bits == _FULL or (values := _deep_values(content)) is None:
        return image
    if values.min() < 0 or values.max() >= 2**bits:
        raise InputError(
            f"it has a value of {values.max():,}, and the images are read as {bits}-bit. If they have "
            f"another scale, state it, as in --bits {_fewest_bits(values.max())}"
        )
    rescaled = open_image(np.rint(values * (255 / (2**bits - 1))).astype(np.uint8))
    if image.mode == "RGBA" and image.getchannel("A").getextrema() != (top := (2**bits - 1) >> 8, top):
        rescaled.putalpha(image.getchannel("A"))  # Unless it is opaque on the same smaller scale.
    return rescaled


def _deep_values(content: bytes | np.ndarray) -> np.ndarray | None:
    """The greys or colours of an image of 16 bits, as whole numbers; None for any other image."""
    with open_image(content) as image:
        if image.mode.startswith("I"):
            return np.asarray(image)
        args = next((tile.args for tile in getattr(image, "tile", ())), "")
        stored = str(args[0] if isinstance(args, tuple) and args else args)  # Its layout in the file.
        if not stored.startswith(("RGB;16", "RGBA;16", "LA;16")):
            return None
        high = np.asarray(image)[..., :3].astype(np.uint16) << 8
        if _in_planes(image):
            return high
    # Pillow keeps only the high bytes of these. Told another layout, it gives the low ones.
    other = "RGBA" if stored.startswith("LA") else stored[:-1] + ("L" if stored.endswith("B") else "B")
    with open_image(content) as image:
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile  # type: ignore[attr-defined]
        ]
        return high | np.asarray(image)[..., slice(1, 2) if other == "RGBA" else slice(3)]


def _in_planes(image: "Image.Image") -> bool:
    """Whether a TIFF stores several 16-bit channels one after the other."""
    tags = getattr(image, "tag_v2", {})
    return tags.get(_PLANAR) == 2 and tuple(tags.get(_BITS, ()))[:2] == (16, 16)
