"""Which arguments each part's factory gets: the settings that it names, what the run offers, and options."""

import inspect
import re
from ast import literal_eval
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing, suggest
from jaxtask._core.files import typed
from jaxtask.models import BACKBONES, make_backbone
from jaxtask.runs.optimising import OPTIMISERS
from jaxtask.settings.parts import ROLES, Factory, Part, keywords_of, unpacked
from jaxtask.settings.training import TrainSettings, with_defaults

Arguments = tuple[tuple[str, Any], ...]

_OFFERED = {
    "method": ("classes", "attributes"),
    "backbone": ("dtype", "axis_name", "keep_resolution", "parent", "name"),
    "sampler": ("dataset",),
    "optimiser": (),
}
_REQUIRED = inspect.Parameter.empty
USUAL = vars(with_defaults(TrainSettings(backbone=defaults.BACKBONE)))


def factory_of(settings: TrainSettings, role: str) -> Factory | None:
    """The function that builds a part; None for uniform episodes and for a pretrained backbone."""
    if isinstance(name := getattr(settings, role), Part):
        return name.factory
    name = name or USUAL[role]
    if role == "backbone" and not settings.freeze and name in BACKBONES:
        network, sizes = unpacked(make_backbone(name))
        return partial(network, **sizes)
    return settings.recipe.build if role == "method" else OPTIMISERS[name] if role == "optimiser" else None


def arguments_of(settings: TrainSettings, role: str, **offered: Any) -> Arguments:
    """The keyword arguments of a part. A setting that is None leaves the factory its default."""
    known, keywords = vars(settings) | offered, _keywords(settings, role)
    found = {name: known[name] for name in keywords if name in known}
    found = {name: x for name, x in found.items() if x is not None or keywords[name] is _REQUIRED}
    for key, value in settings.options.items():
        if key.startswith(f"{role}."):
            if (name := key.partition(".")[2]) not in keywords:
                raise InputError(
                    f"{getattr(settings, role)} no longer takes {name!r}, an option of this run. Restore it."
                )
            found[name] = _plain(name, value)
    return tuple(found.items())


def _keywords(settings: TrainSettings, role: str) -> dict[str, Any]:
    """A factory's arguments and defaults, without a method's backbone or a sampler's episodes."""
    keywords = keywords_of(factory) if (factory := factory_of(settings, role)) else {}
    return dict([*keywords.items()][role in ("method", "sampler") :])


def open_options(settings: TrainSettings) -> dict[str, Any]:
    """The default of every option that these parts take, by "role.name"."""
    return {
        f"{role}.{name}": default
        for role in ROLES
        for name, default in _keywords(settings, role).items()
        if name not in USUAL and name not in ("parent", "name", "dataset", *_OFFERED["method"])
    }


def meanings(name: str, keys: Collection[str]) -> list[str]:
    """The keys that an option's name may stand for."""
    return [key for key in keys if name in (key, key.partition(".")[2])]


def own_defaults(settings: TrainSettings) -> dict[str, Any]:
    """The default options of the user's parts. A run records them, so that later edits do not change it."""
    found = {}
    for key, default in open_options(settings).items():
        role, _, name = key.partition(".")
        if isinstance(getattr(settings, role), Part) and name not in _OFFERED[role]:
            with suppress(InputError):
                found[key] = _plain(name, default)
    return found


def with_options(settings: TrainSettings) -> TrainSettings:
    """The settings with each option under its full name and in its type. Unknown options are refused."""
    settings = replace(settings)  # On a worker, this makes the parts known.
    usual, given = open_options(settings), {}
    for name, value in settings.options.items():
        if name in USUAL:
            raise InputError(
                f"{name} is a setting. Give it as --{name.replace('_', '-')}, and not as an option."
            )
        if not (keys := meanings(name, usual)):
            raise InputError(f"No part has an argument named {name!r}. {suggest(name, option_names(usual))}")
        if len(keys) > 1:
            raise InputError(f"Several parts take the option {name!r}. Write one of {listing(keys)}.")
        given[keys[0]] = _as_option(name, value, usual[keys[0]])
    for key, default in usual.items():
        role, _, name = key.partition(".")
        if default is _REQUIRED and key not in given and name not in _OFFERED[role]:
            raise InputError(
                f"{getattr(settings, role)} needs {name}. Give --option {name}=VALUE, or a default."
            )
    for role in (role for role in ROLES if isinstance(getattr(settings, role), Part)):
        _check_keywords(getattr(settings, role), role, _keywords(settings, role))
    return replace(settings, options=own_defaults(settings) | given)


def with_stored_options(settings: TrainSettings, stored: TrainSettings) -> TrainSettings:
    """Drops the defaults of arguments that a factory has gained since its run began."""
    usual = own_defaults(settings).items()
    kept = {key: x for key, x in settings.options.items() if key in stored.options or (key, x) not in usual}
    return replace(settings, options=kept)


def option_names(keys: Collection[str]) -> list[str]:
    """The names in "role.name" keys."""
    return [key.partition(".")[2] for key in keys]


def _check_keywords(part: Part, role: str, keywords: Mapping[str, Any]) -> None:
    if role == "optimiser" and "learning_rate" not in keywords:
        raise InputError(f"{part} must take learning_rate, which --learning-rate and the schedule set.")
    for name, default in keywords.items():
        if USUAL.get(name) is not None and default not in (_REQUIRED, None, USUAL[name]):
            raise InputError(
                f"{part} has the default {name}={default!r}, but {name} is one of jaxtask's settings, whose "
                "value it would get instead. Remove that default, or rename the argument."
            )


def as_kind(name: str, value: Any, kind: Any) -> Any:
    """A value as a type. Where that is not text, "none" is None, and "yes" and "no" are truth values."""
    if isinstance(value, str) and str not in (kind, *get_args(kind)):
        value = {"none": None, "yes": "true", "no": "false"}.get(value.lower(), value)
        value = re.sub(r"^\.", "0.", value) if value else value
    value = value.item() if isinstance(value, np.generic) else value
    return typed(value, kind, f"{value!r} is no value of {name}", "")


def _as_option(name: str, value: Any, default: Any) -> Any:
    """A whole number as a default does not forbid a fraction. Without a default, text is read as Python."""
    if isinstance(default, bool | int | float | str):
        return as_kind(name, value, (int | float if type(default) is int else type(default)) | None)
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = literal_eval(value.title() if value in ("true", "false", "none") else value)
    return _plain(name, value)


def _plain(name: str, value: Any) -> Any:
    """A value that a run can store, with tuples in place of lists."""
    if isinstance(value, list | tuple):
        return tuple(_plain(name, each) for each in value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool | int | float | str | None):
        return value
    raise InputError(
        f"The option {name} must be a number, text, a truth value or a list of them, which a run can store, "
        f"and not {value!r:.60}. Make it inside your factory."
    )
