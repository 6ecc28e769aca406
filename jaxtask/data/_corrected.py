"""Marks the steps of reading that have changed between releases. ``earlier.py`` has the old versions."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

substitutes: ContextVar[Mapping[Any, Callable[..., Any]]] = ContextVar("substitutes")


def corrected(step: Callable[P, T]) -> Callable[P, T]:
    """Decorates a step, so that its old version runs when data is read as an earlier release read it."""

    @wraps(step)
    def current(*args: P.args, **kwargs: P.kwargs) -> T:
        return substitutes.get({}).get(current, step)(*args, **kwargs)

    return current
