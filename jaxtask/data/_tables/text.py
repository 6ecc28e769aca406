"""Text files as editors and spreadsheets save them, and the limits on any table."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxtask._core.errors import InputError

_LIMITS = {"bytes": 2**31, "rows": 50_000_000, "columns": 100_000, "cells": 500_000_000}
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252"


def require_within(origin: object, size: int = 0, *, rows: int = 0, columns: int = 0) -> None:
    """Refuses an unpacked ``size`` or a shape that is past the limits."""
    for (unit, most), found in zip(_LIMITS.items(), (size, rows, columns, rows * columns), strict=True):
        if found > most:
            raise InputError(f"{origin} passes the limit of {most:,} {unit}. Give fewer rows or columns.")


@contextmanager
def parsing(origin: object) -> Iterator[None]:
    """Turns any error in parsing a file into an InputError: each format's library has its own."""
    try:
        yield
    except (MemoryError, ImportError, PermissionError, InputError):
        raise
    except Exception as error:
        remedy = "It may be damaged or cut short: copy it again, or save it as CSV."
        raise InputError(f"{origin} cannot be read ({error}). {remedy}") from None


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is compressed."""
    from xopen import xopen

    require_within(path, path.stat().st_size)
    packed = io.BytesIO(path.read_bytes())
    with parsing(path), xopen(packed, "rb", threads=0) as file:
        file.seek(_LIMITS["bytes"])  # This keeps nothing of what it unpacks.
        require_within(f"Unpacked, {path}", _LIMITS["bytes"] + len(file.read(1)))
        file.seek(0)
        return file.read()


def as_utf8(content: bytes, origin: object, encoding: str | None = None) -> tuple[bytes, list[str]]:
    """Text as UTF-8, with plain line ends and no byte-order mark; and a note if its encoding is a guess."""
    content, notes = content.removesuffix(b"\x1a"), []
    if encoding or not content.isascii() or b"\0" in content:  # Plain ASCII is UTF-8 already.
        name = encoding or _encoding_of(content)
        try:
            content = content.decode(name).replace("\ufeff", "").replace("\0", "").encode()
        except UnicodeError:
            raise InputError(
                f"{origin} is not a table or text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it "
                "as 'CSV UTF-8', or name its encoding with --encoding."
            ) from None
        if not encoding and name == "Windows-1252" and not content.isascii():
            notes.append("Took the text for Windows-1252. If names look wrong, give --encoding.")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content, notes


def _encoding_of(content: bytes) -> str:
    import chardet  # It takes a tenth of a second to load.

    found = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS.split())
    return found["encoding"] or "utf-8"


def read_text(path: Path) -> bytes:
    """A text file as UTF-8."""
    return as_utf8(read_bytes(path), path)[0]
