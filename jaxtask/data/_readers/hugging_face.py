"""Data sets as Hugging Face lays them out: Parquet shards, and image folders with a file of metadata."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.reading import Reading
from jaxtask.data._readers.folder import walk
from jaxtask.data._tables import read_table
from jaxtask.data._tables.cells import Column, Table, require_within
from jaxtask.data._tables.roles import class_column_of, split_column_of
from jaxtask.data.dataset import MISSING
from jaxtask.data.sources import SUFFIXES, ParquetImages
from jaxtask.data.splits import SPLIT_WORDS, distinct_splits

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SHARD = re.compile(r"(.+?)-\d+-of-(\d+)\b.*")


def read_metadata(root: Path, reading: Reading) -> Table | None:
    """The images that the folder's files of metadata list under ``file_name``; None if it has none."""
    tables = {}
    for path in (path for path in _files(root, "metadata.*") if path.name in _METADATA):
        if "file_name" not in (table := read_table(path, reading)).names:
            continue
        if (folder := path.parent) in tables:
            raise InputError(f"{folder} has several files of metadata. Keep one, or give it as the data.")
        files, inside = table.column("file_name"), folder.relative_to(root).as_posix()
        placed = files.renamed([str(PurePosixPath(inside, v.replace("\\", "/"))) for v in files.values])
        tables[folder] = table._replace(columns=[placed, *(c for c in table.columns if c is not files)])
    if not tables:
        return None
    table = _stacked(list(tables.values()), root)
    files = table.columns[0]
    listed, folders = set(files.values), [PurePosixPath(path).parts[:-1] for path in files.values]
    present = ("/".join((*folder, name)) for folder, names in walk(root) for name in names)
    if unlisted := [path for path in present if path not in listed and Path(path).suffix.lower() in SUFFIXES]:
        count = counted(len(unlisted), "image")
        note = f"Left out {count} that no file of metadata lists: {listing(unlisted, 3)}."
        table = table._replace(notes=(*table.notes, note))
    splits = [next(filter(None, (SPLIT_WORDS.get(part.lower()) for part in parts)), "") for parts in folders]
    table = _with_splits(table, replace(files, name="split").renamed(splits))
    names = ["/".join(part for part in parts if part.lower() not in SPLIT_WORDS) for parts in folders]
    classes = replace(files, name="class").renamed(names)
    if len(classes.values) > 1 and classes.filled == files.filled and not class_column_of(table.columns):
        return table._replace(columns=[*table.columns, classes])
    return table


def read_shards(root: Path, reading: Reading) -> Table | None:
    """All the Parquet files of a folder, each in the split that its name or folder gives; None if none."""
    if not (paths := _files(root, "*.parquet")):
        return None
    if len(configs := {p.parent.parent if _names_split(p.parent.name) else p.parent for p in paths}) > 1:
        raise InputError(f"{root} holds several data sets. Give one of {listing(sorted(configs))}.")
    tables = [read_table(path, reading) for path in paths]
    if len({frozenset(table.names) for table in tables}) > 1:
        raise InputError(f"The Parquet files of {root} have different columns. Give one of {listing(paths)}.")
    table, names, notes = _stacked(tables, root), _named_splits(paths, root), []
    for shard in filter(None, (_SHARD.fullmatch(path.stem) for path in paths)):
        if (here := sum(p.stem.startswith(f"{shard[1]}-") for p in paths)) < int(shard[2]):
            notes.append(f"Only {here:,} of the {int(shard[2]):,} shards of {shard[1]!r} are here.")
    if not any(names) and len({tuple(_words(path.stem)) for path in paths}) > 1:
        notes.append(f"{listing((path.name for path in paths), 3)} name no split, and are read as one table.")
    splits = Column.of("split", np.repeat(np.arange(len(paths)), [own.rows for own in tables]), names)
    first = tables[0].embedded
    embedded = ParquetImages(paths, first.column) if isinstance(first, ParquetImages) else None
    return _with_splits(table, splits)._replace(notes=(*table.notes, *notes), embedded=embedded)


def _files(root: Path, pattern: str) -> list[Path]:
    found = (path for depth in ("", "*/", "*/*/") for path in root.glob(depth + pattern))
    return sorted(path for path in found if not any(p.startswith(".") for p in path.relative_to(root).parts))


def _with_splits(table: Table, splits: Column) -> Table:
    """The table with this column of splits, unless that is empty or the table has its own."""
    if not splits.values or split_column_of(table.columns):
        return table
    return table._replace(columns=[*table.columns, splits])


def _words(name: str) -> list[str]:
    """The words of a file's name, without shard numbers or Hugging Face's mark "partial"."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"-\d+-of-\d+.*", "", name.lower()))
    return [word for word in words if word != "partial"]


def _names_split(name: str) -> bool:
    return not SPLIT_WORDS.keys().isdisjoint(_words(name))


def _named_splits(paths: list[Path], root: Path) -> list[str]:
    """Each file's split, from what sets its name or folder apart; all empty if none names a split."""
    telling = [p.parent.name if p.parent != root and _names_split(p.parent.name) else p.stem for p in paths]
    names = [_words(name) for name in telling]
    shared = set.intersection(*map(set, names)) - SPLIT_WORDS.keys()
    own = ["_".join(word for word in words if word not in shared) for words in names]
    if not any(map(_names_split, own)):
        return [""] * len(paths)
    splits = distinct_splits({name: SPLIT_WORDS.get(name, name) for name in own})
    return [splits[name] for name in own]


def _stacked(tables: Sequence[Table], root: Path) -> Table:
    """The tables' rows in one table. A table that lacks a column has empty cells in it."""
    held = [dict(zip(table.names, table.columns, strict=True)) for table in tables]
    names, columns = dict.fromkeys(name for own in held for name in own), []
    require_within(root, rows=sum(table.rows for table in tables), columns=len(names))
    for name in names:
        first = next(own[name] for own in held if name in own)
        blanks = (Column(name, np.broadcast_to(np.int8(MISSING), table.rows), []) for table in tables)
        pieces = [own.get(name, blank) for own, blank in zip(held, blanks, strict=True)]
        raw = _joined(first, [p.raw or p for p in pieces]) if any(p.raw for p in pieces) else None
        columns.append(replace(_joined(first, pieces), raw=raw))
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    return Table(str(root), columns, notes=notes, name=root.resolve().name, folder=root)


def _joined(like: Column, pieces: Sequence[Column]) -> Column:
    codes, texts = [], list[str]()
    for piece in pieces:
        codes.append(np.where(piece.codes < 0, MISSING, piece.codes + np.int32(len(texts))))
        texts += piece.values
    return replace(like, codes=np.concatenate(codes), values=texts, raw=None).renamed(texts)
