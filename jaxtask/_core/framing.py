"""How an image of any shape becomes a network's square input."""

from typing import TYPE_CHECKING, NamedTuple

from jaxtask._core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

BILINEAR, BICUBIC = 2, 3
LARGEST_SIDE = 4096  # at which a photograph is wanted whole


class Framing(NamedTuple):
    """The whole image stretched to ``size``; or, given a ``short_side``, resized to that and cropped.

    ``resample`` is Pillow's number for the filter.
    """

    size: int
    short_side: int | None = None
    resample: int = BILINEAR

    def check(self) -> None:
        """Refuses a size that is out of range."""
        if self.size < 1:
            raise InputError(f"The image size must be at least 1 pixel, not {self.size}.")
        if self.size > LARGEST_SIDE:
            raise InputError(f"The limit of the image size is {LARGEST_SIDE:,} pixels, not {self.size:,}.")

    def apply(self, image: "Image") -> "Image":
        """The framed image."""
        if self.short_side is None:
            return image.resize((self.size, self.size), self.resample)
        width, height = (self.short_side * side // min(image.size) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        if max(width, height) > 100 * self.size:  # Of a thin strip, only what is kept is enlarged.
            box = tuple(
                edge * min(image.size) / self.short_side
                for edge in (left, top, left + self.size, top + self.size)
            )
            return image.resize((self.size, self.size), self.resample, box)  # type: ignore[arg-type]
        return image.resize((width, height), self.resample).crop(
            (left, top, left + self.size, top + self.size)
        )
