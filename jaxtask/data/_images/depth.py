"""How many bits 16-bit files use. Cameras store 10 or 12 in them, and a data set must have one scale."""

import copy
import logging
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from jaxtask.data._images.opening import deep_values

FULL = 16
_lock = threading.Lock()
_log = logging.getLogger(__name__)


def bits_of(source: Any) -> int | None:
    """The bit depth of a source's 16-bit images, as stated or as found in a sample; None if it has none."""
    while not hasattr(source, "bits") and getattr(source, "whole", None) is not None:
        source = source.whole
    with _lock:
        if not hasattr(source, "bits") and hasattr(source, "deep_sample"):
            source.bits = _sampled(source)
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
    return "" if (bits := bits_of(source)) in (None, FULL) else f"/{bits}"


def fewest_bits(top: Any) -> int:
    """The smallest common bit depth that holds the value ``top``."""
    return next((bits for bits in (8, 10, 12, 14) if top < 2**bits), FULL)


def _sampled(source: Any) -> int | None:
    from PIL.Image import DecompressionBombError

    tops = []
    for content in source.deep_sample():
        with suppress(
            OSError, ValueError, SyntaxError, EOFError, DecompressionBombError
        ):  # Decoding says why.
            tops += [] if (values := deep_values(content)) is None else [int(values.max())]
    if not tops:
        return None
    bits = fewest_bits(max(tops))
    if (usual := fewest_bits(np.quantile(tops, 0.9))) <= bits - 4:
        message = (
            "Most of the 16-bit images fit %d bits, but a few need %d, so the others look dark; see --bits."
        )
        _log.warning(message, usual, bits)
    if bits < FULL:
        _log.info(
            "The 16-bit images have values up to %d, so they are read as %d-bit; see --bits.", max(tops), bits
        )
    return bits
