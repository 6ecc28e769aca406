"""Data sets as Hugging Face lays them out: Parquet shards, and image folders with a file of metadata."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.reading import Reading
from jaxtask.data._readers.folder import walk
from jaxtask.data._readers.label_table import as_dataset, with_class_column
from jaxtask.data._tables.cells import Column, Table
from jaxtask.data._tables.formats import read_table
from jaxtask.data._tables.roles import class_column_of, split_column_of
from jaxtask.data._tables.text import require_within
from jaxtask.data.dataset import MISSING, Dataset
from jaxtask.data.sources import SUFFIXES, ParquetImages
from jaxtask.data.splits import distinct_splits, split_words

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
SHARD = re.compile(r"(.+?)-\d+-of-(\d+)\b.*")


def _files(root: Path, pattern: str) -> list[Path]:
    found = (path for depth in ("", "*/", "*/*/") for path in root.glob(depth + pattern))
    return sorted(path for path in found if not any(p.startswith(".") for p in path.relative_to(root).parts))


def read_with_metadata(root: Path, class_column: str | None, reading: Reading) -> Dataset | None:
    """The images that the folder's files of metadata list under ``file_name``; None if it has none."""
    reading, tables = with_class_column(reading, class_column), {}
    for path in (path for path in _files(root, "metadata.*") if path.name in _METADATA):
        table = read_table(path, reading)
        if files := next((column for column in table.columns if column.name == "file_name"), None):
            if path.parent in tables:
                raise InputError(
                    f"{path.parent} has several files of metadata. Keep one, or give it as the data."
                )
            inside = path.parent.relative_to(root).as_posix()
            placed = files.renamed([str(PurePosixPath(inside, v.replace("\\", "/"))) for v in files.values])
            tables[path.parent] = table._replace(
                columns=[placed, *(c for c in table.columns if c is not files)]
            )
    if not tables:
        return None
    table = _stacked(list(tables.values()), root)
    files, columns = table.columns[0], list(table.columns)
    folders = [PurePosixPath(path).parts[:-1] for path in files.values]
    listed = set(files.values)
    present = ("/".join((*folder, name)) for folder, names in walk(root, SUFFIXES) for name in names)
    if unlisted := [path for path in present if path not in listed]:
        count = counted(len(unlisted), "image")
        note = f"Left out {count} that no file of metadata lists: {listing(unlisted, 3)}."
        table = table._replace(notes=(*table.notes, note))
    splits = replace(files, name="split").renamed([_split_of(parts) for parts in folders])
    classes = replace(files, name="class").renamed(
        ["/".join(part for part in parts if not _split_of([part])) for parts in folders]
    )
    if splits.values and not split_column_of(columns):
        columns.append(splits)
    if len(classes.values) > 1 and classes.filled == files.filled and not class_column_of(columns):
        columns.append(classes)
    return as_dataset(table._replace(columns=columns), root.resolve().name, root, class_column, reading)


def read_shards(root: Path, class_column: str | None, reading: Reading, labelled: bool) -> Dataset | None:
    """All the Parquet files of a folder, each in the split that its name or folder gives; None if none."""
    if not (paths := _files(root, "*.parquet")):
        return None
    if len(configs := {p.parent.parent if _names_split(p.parent.name) else p.parent for p in paths}) > 1:
        raise InputError(f"{root} holds several data sets. Give one of {listing(sorted(configs))}.")
    reading = with_class_column(reading, class_column)
    tables = [read_table(path, reading) for path in paths]
    if len({frozenset(column.name for column in table.columns) for table in tables}) > 1:
        raise InputError(f"The Parquet files of {root} have different columns. Give one of {listing(paths)}.")
    table, names, notes = _stacked(tables, root), _named_splits(paths, root), []
    for shard in filter(None, (SHARD.fullmatch(path.stem) for path in paths)):
        if (here := sum(p.stem.startswith(f"{shard[1]}-") for p in paths)) < int(shard[2]):
            notes.append(f"Only {here:,} of the {int(shard[2]):,} shards of {shard[1]!r} are here.")
    if not any(names) and len({tuple(_words(path.stem)) for path in paths}) > 1:
        notes.append(f"{listing((path.name for path in paths), 3)} name no split, and are read as one table.")
    splits = Column.of(
        "split", np.repeat(np.arange(len(paths)), [len(t.columns[0].codes) for t in tables]), names
    )
    if splits.values and not split_column_of(table.columns):
        table = table._replace(columns=[*table.columns, splits])
    table = table._replace(notes=(*table.notes, *notes))
    dataset = as_dataset(table, root.resolve().name, root, class_column, reading, labelled)
    embedded = None if reading.images or reading.text else tables[0].embedded
    return replace(dataset, images=ParquetImages(paths, embedded)) if embedded else dataset


def _words(name: str) -> list[str]:
    """The words of a file's name, without shard numbers or Hugging Face's mark "partial"."""
    return [
        word
        for word in re.findall(r"[^\W\d_]+", re.sub(r"-\d+-of-\d+.*", "", name.lower()))
        if word != "partial"
    ]


def _names_split(name: str) -> bool:
    return not split_words().keys().isdisjoint(_words(name))


def _named_splits(paths: list[Path], root: Path) -> list[str]:
    """Each file's split, from what sets its name or folder apart; all empty if none names a split."""
    names = [
        _words(p.parent.name if p.parent != root and _names_split(p.parent.name) else p.stem) for p in paths
    ]
    shared = set.intersection(*map(set, names)) - split_words().keys()
    own = ["_".join(word for word in words if word not in shared) for words in names]
    if not any(map(_names_split, own)):
        return [""] * len(paths)
    splits = distinct_splits({name: split_words().get(name, name) for name in own})
    return [splits[name] for name in own]


def _split_of(parts: Sequence[str]) -> str:
    return next(filter(None, (split_words().get(part.lower()) for part in parts)), "")


def _stacked(tables: Sequence[Table], root: Path) -> Table:
    """The tables' rows in one table. A table that lacks a column has empty cells in it."""
    first = {column.name: column for table in reversed(tables) for column in table.columns}
    names = dict.fromkeys(column.name for table in tables for column in table.columns)
    require_within(root, rows=sum(len(table.columns[0].codes) for table in tables), columns=len(names))
    columns = []
    for name in names:
        pieces = [
            next((column for column in table.columns if column.name == name), None)
            or Column(name, np.full(len(table.columns[0].codes), MISSING), [])
            for table in tables
        ]
        raw = _joined(first[name], [p.raw or p for p in pieces]) if any(p.raw for p in pieces) else None
        columns.append(replace(_joined(first[name], pieces), raw=raw))
    return Table(str(root), columns, notes=tuple(dict.fromkeys(note for t in tables for note in t.notes)))


def _joined(like: Column, pieces: Sequence[Column]) -> Column:
    codes, texts = [], list[str]()
    for piece in pieces:
        codes.append(np.where(piece.codes < 0, MISSING, piece.codes + np.int32(len(texts))))
        texts += piece.values
    return replace(like, codes=np.concatenate(codes), values=texts, raw=None).renamed(texts)
