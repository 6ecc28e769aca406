"""How many bits 16-bit files use. Cameras store 10 or 12 in them, and a data set must have one scale."""

import copy
import logging
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from jaxtask.data._images.opening import deep_values

FULL = 16
_SAMPLE = 64
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".heic")
_lock = threading.Lock()
_log = logging.getLogger(__name__)


def bits_of(source: Any) -> int | None:
    """Those that were set, or else the fewest that hold a sample; None if that has no 16-bit image."""
    while not hasattr(source, "bits") and getattr(source, "whole", None) is not None:
        source = source.whole
    with _lock:
        if not hasattr(source, "bits") and getattr(source, "may_be_deep", False):
            source.bits = _sampled(source)
    return getattr(source, "bits", None)


def with_bits(source: Any, bits: int | None) -> Any:
    """The same images at this depth, if one is given."""
    whole = source
    while getattr(whole, "whole", None) is not None:
        whole = whole.whole
    if bits is None or not getattr(whole, "may_be_deep", False):
        return source
    source = copy.copy(source)
    object.__setattr__(source, "bits", bits)
    return source


def depth_key(source: Any) -> str:
    """What a digest of the files needs beside it, to stand for their pixels."""
    return "" if (bits := bits_of(source)) in (None, FULL) else f"/{bits}"


def _sampled(source: Any) -> int | None:
    from PIL.Image import DecompressionBombError

    tops = []
    for row in np.unique(np.linspace(0, len(source) - 1, _SAMPLE).astype(int)).tolist():
        with suppress(
            OSError, ValueError, SyntaxError, EOFError, DecompressionBombError
        ):  # Decoding names it.
            named = source.name(row).lower().endswith(_NEVER_DEEP)
            if not named and (values := deep_values(source.read(row))) is not None:
                tops.append(int(values.max()))
    if not tops:
        return None
    bits = next((bits for bits in (8, 10, 12, 14) if max(tops) < 2**bits), FULL)
    if bits < FULL:
        _log.info(
            "The 16-bit images have values up to %d, so they are read as %d-bit; see --bits.", max(tops), bits
        )
    return bits
