"""``--config``: a command's options, from a TOML file."""

import csv
import io
import tomllib
from typing import Any

import click

from jaxtask._core.errors import OptionError, suggest
from jaxtask._core.files import local
from jaxtask._keywords import COMMA_LISTS


def config_option() -> click.Option:
    """The option. It is read before the others, and gives them their defaults."""
    text = "Read options from a TOML file, with lines such as seed = 1. Options that are typed win."
    return click.Option(
        ["--config"], metavar="FILE.toml", is_eager=True, expose_value=False, callback=_read, help=text
    )


def _read(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        given = tomllib.loads(local(path).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OptionError(f"{path} is not TOML in UTF-8: {error}. Put text in quotes: out = 'run'") from None
    known = {str(each.name).replace("_", "-"): each for each in context.command.params if each.expose_value}
    context.default_map = {}
    for key, value in given.items():
        if (option := known.get(key.replace("_", "-"))) is None:
            raise OptionError(
                f"{path} has {key!r}, which is no option of {context.info_name}. {suggest(key, known)}"
            )
        if option.multiple or option.nargs == -1:
            value = _repeated(value, str(option.name))
        elif isinstance(value, dict) or (isinstance(value, list) and option.name not in COMMA_LISTS):
            raise OptionError(f"{path} gives {key!r} several values, and it takes one.")
        else:
            value = _typed(value)
        context.default_map[str(option.name)] = value


def _repeated(value: Any, name: str) -> list[str]:
    """What would be typed after each repeat of an option. A table is NAME=VALUE for each of its keys."""
    if isinstance(value, dict):
        return [f"{key}={_typed(each) if name == 'vary' else each}" for key, each in value.items()]
    one = not isinstance(value, list) or (name in COMMA_LISTS and not any(isinstance(x, list) for x in value))
    return [*map(_typed, [value] if one else value)]


def _typed(value: Any) -> str:
    """A value as it would be typed, so that it gets the same checks. A list has commas between its items."""
    if not isinstance(value, list):
        return str(value)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()
