"""Reading as version 0.1 did, faults included, so that its runs find the rows that they were trained on."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxtask.data._corrected import substitutes
from jaxtask.data._readers import folder, hugging_face, join, label_table, prose, sheet, tfds
from jaxtask.data._tables import arrays, delimited, header, labels, quotes
from jaxtask.data._tables.cells import NO, YES, as_number, name_key, plain_numbers
from jaxtask.data._tables.columns import Column
from jaxtask.data.dataset import NO_YES, Dataset
from jaxtask.data.splits import SPLIT_NAMES


@contextmanager
def as_version_0_1() -> Iterator[None]:
    """Within it, ``load`` takes that version's steps."""
    steps: dict[Any, Callable[..., Any]] = {
        arrays._is_literal: lambda column: False,
        delimited._delimiter_beside_text: lambda *_: None,
        quotes.quoted_prose: lambda *_: None,
        quotes.without_open_quotes: lambda text, *_: text,
        folder._split_level: _split_level,
        folder._without_unsorted: lambda classes, splits: classes,
        folder._without_images_folder: lambda names: names,
        header._has_index: lambda first, below: False,
        header._heads_text: lambda *_: False,
        header._is_message: lambda *_: False,
        header._is_prose: lambda *_: False,
        hugging_face.read_with_metadata: lambda *_: None,
        join._class_key: _class_key,
        label_table._prefers_embedded: lambda dataset: not dataset.images,
        label_table._repeated_images: lambda paths: None,
        labels._merged: lambda column, notes: _merged(column),
        prose.likely_text: lambda *_: [],
        sheet.read_sheet: lambda *_: (None, []),
        tfds._without_repeats: _as_recorded,
    }
    token = substitutes.set(steps)
    try:
        yield
    finally:
        substitutes.reset(token)


def _split_level(folders: list[folder.Folder]) -> tuple[int, dict[str, str]]:
    """Only the top folders could be splits, under their plain names."""
    names = {path[0] for path in folders if path}
    splits = {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
    nested = any(len(path) > 1 and path[0] in splits for path in folders)
    return 0, splits if nested and (len(splits) == len(names) or len(splits) > 1) else {}


def _as_recorded(dataset: Dataset, same: Any) -> Dataset:
    """Repeated records stayed, and pixels of 0 and 1 were not scaled."""
    if dataset.images is not None:
        dataset.images.rescaled = False  # type: ignore[attr-defined]
    return dataset


def _merged(column: Column) -> Column:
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


def _class_key(name: str) -> object:
    """What two names had to share to be joined."""
    return number if (number := as_number(name)) is not None else name_key(name).replace(" ", "") or name
