"""The options for reading a table, which every command that reads one has."""

import csv
import io
from collections.abc import Mapping
from typing import Annotated, Any

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.cli import options
from jaxtask.cli.options import option, switch


def _declared(
    literal: Annotated[bool, switch("--literal", "Table: take every cell exactly as written.")] = False,
    missing: Annotated[
        str | None, option("WORDS", "Table: the words for a missing label; '' for none.")
    ] = None,
    blank: Annotated[str | None, option("VALUE", "Table: the label of an empty cell.")] = None,
    tags: Annotated[list[str] | None, option("COLUMN", "Table: a task for each tag that it lists.")] = None,
    one_hot: Annotated[bool, switch("--one-hot", "Table: one-hot columns give the class.")] = False,
    header: Annotated[
        bool | None, switch("--header/--no-header", "Table: whether row one has names.")
    ] = None,
    encoding: Annotated[str | None, option("NAME", "Table: the encoding of its text.")] = None,
    columns: Annotated[str, option("A,B", "Table: only these columns are tasks.")] = "",
    pattern: Annotated[
        str | None, option("PATTERN", "Table: each row's image, as 'images/{id}.jpg'.", "--images")
    ] = None,
    group: Annotated[str | None, option("COLUMN", "Hold out together the rows that share its value.")] = None,
    text: Annotated[
        list[str] | None, option("COLUMN", "Table: each row's text; repeat it to join columns.")
    ] = None,
    class_depth: Annotated[
        int | None, option("N", "Folders: the one that names the class; 1 is outermost, -1 innermost.")
    ] = None,
    bits: Annotated[
        int | None, option("N", "16-bit images: the bits in use, such as 12; as a sample shows.")
    ] = None,
) -> None:
    """The fields of ``Reading``."""


def _reading(given: Mapping[str, Any]) -> Reading:
    fields = {
        **given,
        "tags": given["tags"] or (),
        "text": given["text"] or (),
        "columns": options.names(given["columns"]),
    }
    fields["missing"] = given["missing"] and options.names(given["missing"])
    return Reading(images=fields.pop("pattern"), **fields)


def as_options(reading: Reading) -> list[str]:
    """The words that give this reading again.

    >>> as_options(Reading(header=False, columns=("a", "b, c"), tags=("x", "y")))
    ['--tags', 'x', '--tags', 'y', '--no-header', '--columns', 'a,"b, c"']
    """
    words = []
    for flag in reading.flags():
        value = getattr(reading, flag.removeprefix("--").removeprefix("no-").replace("-", "_"))
        if flag in ("--tags", "--text"):
            words += [word for column in value for word in (flag, column)]
        elif isinstance(value, tuple):
            csv.writer(text := io.StringIO(), lineterminator="").writerow(value)
            words += [flag, text.getvalue()]
        else:
            words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return words


def require_table(reading: Reading, table: object, names: str) -> None:
    """For a command on a run, whose own data is read as it was in training."""
    if reading.flags() and not table:
        raise InputError(
            f"{', '.join(reading.flags())} would apply to {names}, which is not given. A run's own data is "
            "read with the options of its training."
        )


with_reading = options.expanded("reading", _declared, _reading)
