"""Writes settings as the command that a user would type."""

import csv
import io
import shlex
from collections.abc import Iterable, Mapping
from itertools import chain, count, starmap
from pathlib import Path
from typing import Any


def changed(settings: object, names: Iterable[str]) -> dict[str, Any]:
    """Those of these fields of a dataclass that differ from their defaults."""
    given, usual = vars(settings), vars(type(settings)())
    return {name: given[name] for name in names if given[name] != usual[name]}


def free_folder(stem: str) -> str:
    """This name, or the first of STEM-2, STEM-3 and so on that does not exist."""
    return next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if not Path(name).exists())


def data_arguments(source: Any) -> list[str]:
    """The path of a ``DataSource``, and the options that read it in the same way."""
    finding = {"attributes": source.attributes, "class_column": source.class_column}
    options = changed(source.reading, vars(source.reading)) | finding
    return [source.path, *chain(*starmap(_words, options.items()))]


def train_command(data: Iterable[str], options: Mapping[str, Any]) -> str:
    """The command that trains with these ``data_arguments`` and options."""
    return shlex.join(["jaxtask", "train", *data, *chain(*starmap(_words, options.items()))])


def _words(name: str, value: Any) -> list[str]:
    """An option as it is typed.

    >>> _words("header", False), _words("columns", ("a", "b, c")), _words("tags", ("x", "y"))
    (['--no-header'], ['--columns', 'a,"b, c"'], ['--tags', 'x', '--tags', 'y'])
    """
    flag = f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    if isinstance(value, bool):
        return [flag]
    if name in ("columns", "missing"):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        return [flag, line.getvalue()]
    values = value if isinstance(value, list | tuple) else [value]
    return [word for each in values if each is not None for word in (flag, str(each))]
