"""Marks the steps of reading that an earlier release took otherwise. ``earlier.py`` has its steps."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

substitutes: ContextVar[Mapping[Any, Callable[..., Any]]] = ContextVar("substitutes")


def corrected(step: Callable[P, T]) -> Callable[P, T]:
    """The step, unless data is being read as an earlier release read it."""

    @wraps(step)
    def current(*args: P.args, **kwargs: P.kwargs) -> T:
        return substitutes.get({}).get(current, step)(*args, **kwargs)

    return current
