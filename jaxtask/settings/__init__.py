"""Every setting, declared once with its limits and its help. Importing these loads no heavy library."""

from collections.abc import Collection
from typing import Literal

from jaxtask._core.errors import InputError, OptionError, suggest

Precision = Literal["float32", "bfloat16"]


def require_choice(name: str, value: object, choices: Collection[str], advice: str = "") -> None:
    """Refuses a value that is not among the choices. None passes."""
    if value is not None and value not in choices:
        raise OptionError(f"There is no {name} {value!r}. {suggest(str(value), choices)}{advice}")


def require_share(name: str, value: float | None, example: float) -> None:
    """Refuses a value that is not strictly between 0 and 1, such as a percentage. None passes."""
    if value is not None and not 0 < value < 1:
        raise InputError(
            f"{name} must lie between 0 and 1, such as {example} for {example:.0%}, not {value:g}."
        )
