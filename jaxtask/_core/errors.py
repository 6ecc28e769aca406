"""Errors that the user can fix, and the parts of their messages. A bug is never caught and shown as one."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something given cannot be used: data, a setting or a stored file. The message has cause and remedy."""


class OptionError(InputError):
    """A value is not among an option's choices, or a needed option is absent. A command exits with 2."""


class KeywordError(OptionError, TypeError):
    """A function of the front door has no such keyword."""


class MissingError(InputError, FileNotFoundError):
    """A file that was named is not there."""


class OccupiedError(InputError, FileExistsError):
    """Writing would replace a file that jaxtask must not overwrite."""


class UnreadableError(InputError):
    """A row's input cannot be read. Only some commands can skip such rows, so the remedy is kept apart."""

    def __str__(self) -> str:
        remedy = "Replace it, or leave such rows out with --skip-unreadable (skip_unreadable=True)."
        return f"{self.args[0]} {remedy}"


def cause_of(error: BaseException) -> str | None:
    """The message to show for a user's mistake, a system fault or diverged training; None for a bug."""
    if isinstance(error, MemoryError) or getattr(error, "error_code_string", None) == "RESOURCE_EXHAUSTED":
        detail = str(error).partition("\n")[0]
        return f"Out of memory. Ask for less, such as a lower --batch-size or --image-size. {detail}".strip()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) if isinstance(error, InputError | OSError | FloatingPointError | ImportError) else None


def require_at_least(settings: object, **least: float) -> None:
    """Refuses a named field that is below its limit. None passes."""
    for name, limit in least.items():
        if (value := getattr(settings, name)) is not None and not value >= limit:
            raise InputError(f"{name} must be at least {limit}, not {value}.")


def require_at_most(settings: object, **most: int) -> None:
    """Refuses a named field that is above its limit. None passes."""
    for name, limit in most.items():
        if (value := getattr(settings, name)) is not None and value > limit:
            raise InputError(f"The limit of {name} is {limit:,}, and {value:,} is above it. Give less.")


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
