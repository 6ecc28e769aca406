"""Text files as editors and spreadsheets save them."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from jaxtask._core.errors import InputError

_PACKED: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh91AY": bz2.decompress,
    b"\xfd7zXZ\x00": lzma.decompress,
}
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is compressed."""
    content = path.read_bytes()
    for signature, unpack in _PACKED.items():
        if content.startswith(signature):
            try:
                return unpack(content)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    return content


def as_utf8(content: bytes, origin: object) -> bytes:
    """Text in any common encoding as UTF-8, with plain line ends and no byte-order mark."""
    if not content.isascii() or b"\0" in content:
        content = _decode(content, origin).replace("\ufeff", "").encode()
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.removesuffix(b"\x1a")


def read_text(path: Path) -> bytes:
    """A text file as UTF-8."""
    return as_utf8(read_bytes(path), path)


def _decode(content: bytes, origin: object) -> str:
    encodings = [encoding for mark, encoding in _MARKS.items() if content.startswith(mark)][:1]
    # Without a mark, UTF-16 shows as a zero in every other byte.
    fewer, more = sorted((content[:200:2].count(0), content[1:200:2].count(0)))
    if not encodings and more > 8 * fewer and 5 * more > len(content[:200]):
        encodings = ["utf-16-le" if content[1:200:2].count(0) == more else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if not _CONTROL.search(text, endpos=2000):
            return text.replace("\0", "")
    raise InputError(
        f"{origin} is not a table or text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'."
    )
