"""Parts of messages."""

import difflib
from collections.abc import Iterable


def listing(names: Iterable[object], most: int = 8) -> str:
    """A few quoted names for a message, and how many more there are."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def counted(count: int, noun: str) -> str:
    """A number with its noun.

    >>> counted(1, "run"), counted(1200, "run")
    ('1 run', '1,200 runs')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(wanted: str, names: Iterable[str]) -> str:
    """A sentence that offers the names closest to a mistyped one, or else lists some."""
    folded = {name.casefold(): name for name in names}
    typed = str(wanted).casefold()
    containing = [name for name in folded if len(typed) > 2 and typed in name]
    close = containing[:3] or difflib.get_close_matches(typed, folded, n=3)
    if close:
        return f"Did you mean {' or '.join(repr(folded[name]) for name in close)}?"
    return f"Choose from {listing(folded.values())}."
