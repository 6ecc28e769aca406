"""How version 0.1 merged labels and joined classes. Only its stored runs are read so."""

import re

from jaxtask.data._tables.cells import NO, YES, as_number, name_key, plain_numbers
from jaxtask.data._tables.columns import Column
from jaxtask.data.dataset import NO_YES


def merged(column: Column) -> Column:
    """With one spelling for each number, answer and word."""
    column = column.renamed([_number(value) for value in plain_numbers(column.values)])
    words = {value.casefold() for value in column.values}
    mixed = ("-1" in words and len(words & NO) > 1) or (words & {"y", "n"} and words & {"t", "f"})
    if words <= YES | NO and not mixed:
        return column.renamed([NO_YES[value.casefold() in YES] for value in column.values])
    between = re.compile(r"(?<=[^\W\d_]{2})[ _-](?=[^\W\d_]{2})")
    keys = [
        between.sub("", v.casefold()).rstrip(".") if len(v) > 2 or v.casefold() == "no" else v
        for v in column.values
    ]
    commonest = {key: value for _, value, key in sorted(zip(column.counts, column.values, keys, strict=True))}
    return column.renamed([commonest[key] for key in keys])


def _number(text: str) -> str:
    if (number := as_number(text)) is None or re.fullmatch(r"\d+([eE]\d+)?", text):
        return text
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def class_key(name: str) -> object:
    """What two names had to share to be joined."""
    return number if (number := as_number(name)) is not None else name_key(name).replace(" ", "") or name
