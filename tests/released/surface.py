"""The public surface as plain data. At a release: ``python -m tests.released.surface > api-VERSION.json``."""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import pkgutil
import sys
import typing

import typer

import jaxtask
from jaxtask.cli import app

_DOCUMENTED = {"jaxtask.methods.base": ["Network"]}  # The manual names it, though no __all__ did.
_FLAX_FIELDS = ("parent", "name")


def modules():
    """Each public module's exported names."""
    found = [
        info.name for info in pkgutil.walk_packages(jaxtask.__path__, "jaxtask.") if "._" not in info.name
    ]
    exports = {name: getattr(importlib.import_module(name), "__all__", None) for name in ["jaxtask", *found]}
    return {name: names for name, names in exports.items() if names} | _DOCUMENTED


def plain(value):
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)


def parameters(function):
    """``position`` is None for one that only a keyword can give."""
    listed = [p for p in inspect.signature(function).parameters.values() if not p.name.startswith("_")]
    if dataclasses.is_dataclass(function) and hasattr(function, "apply"):
        listed = [p for p in listed if p.name not in _FLAX_FIELDS]
    return {
        p.name: {
            "position": None if p.kind is p.KEYWORD_ONLY else place,
            **({"required": True} if p.default is p.empty else {"default": plain(p.default)}),
        }
        for place, p in enumerate(listed)
        if p.kind is not p.VAR_POSITIONAL  # No caller has to give it.
    }


def describe(thing):
    if not inspect.isclass(thing):
        is_function = callable(thing) and hasattr(thing, "__name__") and not hasattr(thing, "__origin__")
        if is_function:
            return {"parameters": parameters(thing)}
        return {} if typing.get_origin(thing) else {"value": plain(thing)}
    ours = [vars(base) for base in thing.__mro__ if base.__module__.startswith("jaxtask")]
    names = {
        name for own in ours for name in own if not name.startswith("_") or name in ("__call__", "__len__")
    }
    members = {name: getattr(thing, name, None) for name in sorted(names - {"parent", "name", "scope"})}
    return {
        "parameters": {}
        if getattr(thing, "_is_protocol", False) or issubclass(thing, Exception) or not ours
        else parameters(thing),
        "fields": ", ".join(getattr(thing, "_fields", ())),  # Whole: programs unpack named tuples.
        "members": {
            name: {"parameters": parameters(member)} if inspect.isroutine(member) and callable(member) else {}
            for name, member in members.items()
        },
    }


def takes(annotation):
    """The types or the words that an option accepts."""
    if inner := typing.get_args(annotation):
        kinds = inner[:1] if typing.get_origin(annotation) is typing.Annotated else inner
        return [each for kind in kinds if kind is not type(None) for each in takes(kind)]
    return plain(list(annotation) if isinstance(annotation, enum.EnumType) else [annotation])


def commands():
    """Each command's arguments by position, and its options by every spelling."""
    root = typer.main.get_command(app)
    return {
        name: {
            "parameters": {
                spelling: {
                    "takes": takes(inspect.signature(command.callback).parameters[p.name].annotation),
                    "several": p.multiple or p.nargs < 0,
                    **({"required": True} if p.required else {"default": plain(p.default)}),
                }
                for place, p in enumerate(command.params)
                for spelling in (
                    [*p.opts, *p.secondary_opts] if p.param_type_name == "option" else [str(place)]
                )
            }
        }
        for name, command in {"jaxtask": root, **root.commands}.items()
    }


def of_module(module, names):
    loaded = importlib.import_module(module)
    return {name: describe(getattr(loaded, name)) for name in names if hasattr(loaded, name)}


def breaks(released, now, place=""):
    """What has gone or changed. Additions are no break, unless a caller would have to give them."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key in released:
            yield from (
                breaks(released[key], now[key], f"{place}/{key}")
                if key in now
                else [f"{place}/{key} is gone"]
            )
        if place.endswith("/parameters"):
            yield from (
                f"{place}/{key} is new and required"
                for key in now
                if key not in released and "required" in now[key]
            )
    elif isinstance(released, list) and isinstance(now, list):
        yield from (f"{place} has lost {each!r}" for each in released if each not in now)
    elif released != now:
        yield f"{place} was {released!r} and is {now!r}"


if __name__ == "__main__":
    surface = {name: of_module(name, names) for name, names in modules().items() if name != "jaxtask.metrics"}
    lines = [
        f"{json.dumps(f'{group} {name}')}: {json.dumps(entry)}"
        for group, entries in {**surface, "command": commands()}.items()
        for name, entry in entries.items()
    ]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
