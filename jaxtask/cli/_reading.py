"""The options for reading a table, which every command that reads one has."""

from collections.abc import Mapping
from typing import Annotated, Any

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.cli import options
from jaxtask.cli.options import option, switch


def _declared(
    literal: Annotated[bool, switch("--literal", "Read every cell of a table exactly as written.")] = False,
    missing: Annotated[
        str | None,
        option(
            "WORDS",
            "Comma-separated words that mean a missing label, or '' for none. Default: N/A and the like.",
        ),
    ] = None,
    blank: Annotated[
        str | None, option("VALUE", "The label to give an empty cell. Default: it counts as missing.")
    ] = None,
    tags: Annotated[
        list[str] | None, option("COLUMN", "A column of lists of tags. Each tag becomes a yes/no task.")
    ] = None,
    one_hot: Annotated[bool, switch("--one-hot", "Read each row's class from one-hot columns.")] = False,
    header: Annotated[
        bool | None,
        switch(
            "--header/--no-header", "Whether a table's first row holds the column names. Default: detected."
        ),
    ] = None,
    encoding: Annotated[
        str | None, option("NAME", "A table's text encoding, such as cp1251. Default: detected.")
    ] = None,
    columns: Annotated[str, option("A,B", "Use only these columns as tasks. Default: detected.")] = "",
    pattern: Annotated[
        str | None,
        option(
            "PATTERN",
            "The path of each row's image, with column names in braces, as in 'images/{id}.jpg'.",
            "--images",
        ),
    ] = None,
    group: Annotated[
        str | None,
        option(
            "COLUMN", "Keep rows with the same value in this column, such as a patient, in the same fold."
        ),
    ] = None,
    text: Annotated[
        list[str] | None,
        option("COLUMN", "The column that holds the text. Repeat it to join columns. Default: detected."),
    ] = None,
    class_depth: Annotated[
        int | None,
        option("N", "Which level of nested folders names the class: 1 is the outermost, -1 the innermost."),
    ] = None,
    bits: Annotated[
        int | None,
        option("N", "The number of bits that 16-bit images really use, such as 12. Default: detected."),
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


def require_table(reading: Reading, table: object, names: str) -> None:
    """For a command on a run, whose own data is read as it was in training."""
    if reading.flags() and not table:
        raise InputError(
            f"{', '.join(reading.flags())} would apply to {names}, which is not given. A run's own data is "
            "read with the options of its training."
        )


with_reading = options.expanded("reading", _declared, _reading)
