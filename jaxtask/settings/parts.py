"""A user's own method, backbone, sampler or optimiser: a factory, which a run knows as ``module:function``.

Only a name that the user gives is imported. One that a run's files give is looked up, and else refused.
"""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import fields
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxtask._core.errors import InputError

ROLES = ("method", "backbone", "sampler", "optimiser")
ENTRY_POINTS = "jaxtask.parts"
CHANGED_CODE_ALLOWED = ContextVar("allow_changed_code", default=False)
"""Whether the command at work may open runs whose code has been edited."""

Factory = Callable[..., Any]

_NAME = re.compile(r"(?!untrained:)([\w.]+|.+\.py):\w+")
_MAIN = "__main__"
_given: dict[str, Factory] = {}  # All that the user has named in this process.


class Part(str):
    """The name of a factory. It carries that, to a worker too, unless the name comes from a run's files."""

    given: Factory | None = None

    @property
    def factory(self) -> Factory:
        """The function of this name. Raises InputError if the user has not vouched for it."""
        return factories_of([self])[0]


def factories_of(parts: Sequence[Part]) -> list[Factory]:
    """The parts' functions. One refusal lists all that are unknown."""
    found = [part.given or _vouched_for(part) for part in parts]
    if unknown := [part for part, factory in zip(parts, found, strict=True) if factory is None]:
        names = [name.replace(f"{_MAIN}:", "MODULE:") for name in unknown]
        raise InputError(
            f"This run needs the code {' and '.join(unknown)}, and jaxtask imports nothing that only a run's "
            f"files name. If you trust it, name it again with --code {' --code '.join(names)} (in Python, "
            f"open_run(folder, code={names})), or install it as an entry point of the group {ENTRY_POINTS!r}."
        )
    return [*filter(None, found)]


def _vouched_for(name: str) -> Factory | None:
    """The factory that the user has named in this process, or has installed as an entry point."""
    from importlib.metadata import entry_points  # Slow to import, and --help has no use for it.

    module, _, function = name.partition(":")
    if name in _given:
        return _given[name]
    if module == _MAIN and (alike := [known for known in _given if known.endswith(f":{function}")]):
        return _given[alike[-1]]  # A notebook's function has moved to a file.
    installed = any(point.value == name for point in entry_points(group=ENTRY_POINTS))
    return as_part(str(name)).given if installed else None


def is_part(value: object) -> bool:
    """Whether this is text of the form ``module:function``."""
    return isinstance(value, Part) or (isinstance(value, str) and bool(_NAME.fullmatch(value)))


def as_part(given: str | Factory) -> Part:
    """What the user has named, imported if it is text. Runs that need it can be opened from now on."""
    if isinstance(given, Part):
        if given.given:
            _given[str(given)] = given.given
        return given
    if isinstance(given, str):
        module, _, function = given.rpartition(":")
        name = f"{module.removesuffix('.py').removeprefix('./').replace('/', '.')}:{function}"
        factory = _imported(name)
    else:
        name, factory = name_of(given), given
    part = Part(name)
    part.given = _given[name] = factory
    return part


def name_of(factory: Factory) -> str:
    """The ``module:function`` by which another process could import a factory."""
    name, module = getattr(factory, "__name__", ""), getattr(factory, "__module__", _MAIN)
    if not callable(factory) or not name.isidentifier():
        raise InputError(
            f"A run must be able to name its parts and build them again, so {factory!r:.60} cannot be one. "
            "Give a function that is defined with def and returns it."
        )
    if module == _MAIN:
        main = sys.modules[_MAIN]
        script = getattr(main.__spec__, "name", None) or Path(getattr(main, "__file__", _MAIN)).stem
        module = script if re.fullmatch(r"[\w.]+", script) else _MAIN
    return f"{module}:{name}"


def _imported(name: str) -> Factory:
    module, _, function = name.partition(":")
    if not re.fullmatch(r"\w[\w.]*:\w+", name):
        raise InputError(f"Name your code as module:function, from the current folder, not as {name!r}.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        factory = getattr(import_module(module), function, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"There is no module {module!r} for {name}. Install it, or work in its folder."
        ) from None
    if not callable(factory):
        raise InputError(
            f"{sys.modules[module].__file__} has no function {function!r}. Check the name {name}."
        )
    return factory


def is_module(given: object) -> bool:
    """Whether this is an instance of a Flax module."""
    import flax.linen as nn

    return isinstance(given, nn.Module)


def unpacked(given: Any) -> tuple[Any, dict[str, Any]]:
    """A Flax module or a ``functools.partial`` is its factory and some options. Anything else has none."""
    if is_module(given):
        own = (each for each in fields(given) if each.name not in ("parent", "name"))
        return type(given), {each.name: x for each in own if (x := getattr(given, each.name)) != each.default}
    if isinstance(given, partial) and not given.args:
        return given.func, dict(given.keywords)
    return given, {}


def keywords_of(factory: Factory) -> dict[str, Any]:
    """The default of each argument that it takes by name; ``inspect.Parameter.empty`` where there is none."""
    return {
        name: each.default
        for name, each in inspect.signature(factory).parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
