"""How an image of any shape becomes a network's square input."""

from typing import TYPE_CHECKING, NamedTuple

from jaxtask._core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

BILINEAR, BICUBIC = 2, 3
LARGEST_SIDE = 4096  # at which a photograph is wanted whole


class Framing(NamedTuple):
    """How an image is made square: stretched to ``size``, or resized to ``short_side`` and centre-cropped.

    ``short_side`` may also be a (width, height) pair, to which the image is stretched before the crop.
    ``resample`` is Pillow's number for the filter. A crop that cannot be centred lies half a pixel up or
    left, as in transformers, unless it ``rounds`` its corner to an even pixel, as in timm and torchvision.
    """

    size: int
    short_side: int | tuple[int, int] | None = None
    resample: int = BILINEAR
    rounds: bool = False

    @property
    def resized(self) -> int:
        """The short side before any crop."""
        return min(self.short_side) if isinstance(self.short_side, tuple) else self.short_side or self.size

    def at_least(self, size: int) -> "Framing":
        """This framing, with its crop enlarged to ``size`` if it is smaller."""
        larger = self._replace(size=max(size, self.size))
        if size <= self.resized or self.short_side is None:
            return larger
        return larger._replace(short_side=size if isinstance(self.short_side, int) else None)

    def check(self) -> None:
        """Refuses a size that is out of range."""
        if self.size < 1:
            raise InputError(f"The image size must be at least 1 pixel, not {self.size}.")
        if self.size > LARGEST_SIDE:
            raise InputError(f"The limit of the image size is {LARGEST_SIDE:,} pixels, not {self.size:,}.")

    def apply(self, image: "Image") -> "Image":
        """The image resized and cropped to a square."""
        if self.short_side is None:
            return image.resize((self.size, self.size), self.resample)
        if isinstance(self.short_side, tuple):
            width, height = self.short_side
        else:
            width, height = (self.short_side * side // min(image.size) for side in image.size)
        left, top = ((round if self.rounds else int)((side - self.size) / 2) for side in (width, height))
        if max(width, height) > 100 * self.size:  # Of a thin strip, only what is kept is enlarged.
            box = tuple(
                edge * min(image.size) / self.resized
                for edge in (left, top, left + self.size, top + self.size)
            )
            return image.resize((self.size, self.size), self.resample, box)  # type: ignore[arg-type]
        return image.resize((width, height), self.resample).crop(
            (left, top, left + self.size, top + self.size)
        )
