"""The one kind of error that is the user's to mend. A bug is never caught and shown as one."""


class InputError(ValueError):
    """Something given cannot be used: data, a setting or a stored file. The message has cause and remedy."""


class MissingError(InputError, FileNotFoundError):
    """A file that was named is not there."""


class OccupiedError(InputError, FileExistsError):
    """A file that is not ours to replace is in the way."""


def require_at_least(settings: object, **least: float) -> None:
    """Refuses a named field that is below its limit. None passes."""
    for name, limit in least.items():
        if (value := getattr(settings, name)) is not None and not value >= limit:
            raise InputError(f"{name} must be at least {limit}, not {value}.")
