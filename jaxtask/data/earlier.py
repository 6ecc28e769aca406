"""Reading as earlier releases did, faults included, so that their runs find the same rows."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from jaxtask.data import loading
from jaxtask.data._corrected import substitutes
from jaxtask.data._images.sources import HEIF_SUFFIXES, SUFFIXES
from jaxtask.data._readers import folder, hugging_face, join, label_table, layout, prose, sheet, tfds
from jaxtask.data._tables import arrays, conventions, delimited, header, labels, quotes, roles
from jaxtask.data._tables.cells import NO, YES, as_number, name_key, plain_numbers
from jaxtask.data._tables.columns import Column
from jaxtask.data.dataset import NO_YES, Dataset
from jaxtask.data.splits import SPLIT_NAMES, distinct_splits, split_words

_SECOND_RELEASE: dict[Any, Callable[..., Any]] = {
    conventions._listed_cell: lambda value: None,
    conventions.one_row_each: lambda table, *_: table,
    conventions._refuse_objects: lambda column: None,
    delimited._quoted_blanks: lambda *_: [],
    distinct_splits: dict,
    folder._image_suffixes: lambda: SUFFIXES - HEIF_SUFFIXES,
    hugging_face._named_splits: lambda paths, root: _shard_splits(paths),
    layout._class_folders: lambda paths, sizes: _leaves(paths, sizes),
    layout._undoubled: lambda folders: {folder: folder for folder in folders},
    layout._waits_for_labels: lambda path: False,
    layout._with_other_splits: lambda folders, depth, splits: splits,
    loading._stated_bits: lambda reading: 16,
    roles._marks_split: lambda column: None,
    sheet.read_sheet: lambda *_: (None, []),
    split_words: lambda: SPLIT_NAMES,
}


@contextmanager
def _taking(steps: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    token = substitutes.set(steps)
    try:
        yield
    finally:
        substitutes.reset(token)


def as_second_release() -> AbstractContextManager[None]:
    """Within it, ``load`` takes the steps of the release that first wrote run folders of format 2."""
    return _taking(_SECOND_RELEASE)


def as_version_0_1() -> AbstractContextManager[None]:
    """Within it, ``load`` reads data as version 0.1 did."""
    steps: dict[Any, Callable[..., Any]] = {
        arrays._is_literal: lambda column: False,
        delimited._delimiter_beside_text: lambda *_: None,
        quotes.quoted_prose: lambda *_: None,
        quotes.without_open_quotes: lambda text, *_: text,
        layout._split_level: _split_level,
        layout._without_unsorted: lambda classes, splits: classes,
        layout.without_images_folder: lambda names: names,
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
        tfds._without_repeats: _as_recorded,
    }
    return _taking(_SECOND_RELEASE | steps)


def _leaves(paths: dict[layout.Folder, layout.Folder], sizes: Any) -> dict[layout.Folder, layout.Folder]:
    """Only folders with none inside were classes."""
    parents = {folder[:depth] for folder in sizes for depth in range(len(folder))}
    return {folder: path for folder, path in paths.items() if folder not in parents}


def _shard_splits(paths: list[Path]) -> list[str]:
    """Only a file's folder or the first word of its name could be a split. Other files were in none."""
    names = []
    for path in paths:
        words = [word.lower() for word in (path.parent.name, re.split(r"[\W_]", path.stem)[0])]
        shard = hugging_face.SHARD.fullmatch(path.stem)
        names.append(next((SPLIT_NAMES[w] for w in words if w in SPLIT_NAMES), shard[1] if shard else ""))
    return names if set(names) & set(SPLIT_NAMES) else [""] * len(paths)


def _split_level(folders: list[layout.Folder]) -> tuple[int, dict[str, str]]:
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
