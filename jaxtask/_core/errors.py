"""Errors that the user can fix. A bug is never caught and shown as one."""


class InputError(ValueError):
    """Something given cannot be used: data, a setting or a stored file. The message has cause and remedy."""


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
