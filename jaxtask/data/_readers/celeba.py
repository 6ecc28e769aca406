"""CelebA (Liu et al. 2015), as its authors publish it and as Kaggle does."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.reading import Reading
from jaxtask.data._readers.release import Release, damaged, first_file, join
from jaxtask.data._tables.cells import Column, as_matrix, is_file_name, plain_numbers
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data._tables.text import read_text
from jaxtask.data.dataset import NO_YES, Dataset, nonempty
from jaxtask.data.sources import PartialFiles


def _places(stem: str, folder: str) -> tuple[str, ...]:
    return tuple(f"{parent}{stem}.{ending}" for ending in ("txt", "csv") for parent in ("", f"{folder}/"))


_ATTRIBUTES = _places("list_attr_celeba", "Anno")
_IDENTITIES = _places("identity_CelebA", "Anno")
_PARTITION = _places("list_eval_partition", "Eval")

CELEBA = Release(
    name="CelebA",
    home="https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html",
    folders=("CelebA",),
    marks=_ATTRIBUTES + _IDENTITIES + _PARTITION,
    expected=(
        "list_attr_celeba.txt (or .csv) and, for identities and splits, identity_CelebA.txt and "
        "list_eval_partition.txt, in one folder or under Anno/ and Eval/"
    ),
    image_folder="img_align_celeba",
)


def read_celeba(folder: Path) -> Dataset:
    """A task for each attribute and, where the copy has them, one for the identities."""
    path = CELEBA.file(folder, *_ATTRIBUTES)
    files, columns = _read(path)
    if len(files.values) != len(files.codes) or not columns:
        raise damaged(path, "it does not have one line for each image, with its name and attributes")
    with path.open("rb") as file:
        stated = file.readline(100).strip()
    if stated.isdigit() and int(stated) != len(files.codes):
        raise damaged(path, f"it announces {int(stated):,} images but lists {len(files.codes):,}")
    names = files.cells()
    tasks = {column.name: _decode(path, column, {"-1": 0, "0": 0, "1": 1}) for column in columns}
    label_names: list[tuple[str, ...]] = [NO_YES] * len(tasks)

    splits, notes = {}, []
    if identities := first_file(folder, *_IDENTITIES):
        column = _joined(identities, names)
        people = sorted(filter(str.isdecimal, column.values), key=int)
        tasks["identity"] = _decode(identities, column, {person: i for i, person in enumerate(people)})
        label_names.append(tuple(people))
    else:
        notes.append(f"There is no identity task: {_IDENTITIES[0]} is absent.")
    if partition := first_file(folder, *_PARTITION):
        part = _decode(partition, _joined(partition, names), {"0": 0, "1": 1, "2": 2})
        splits = {name: np.flatnonzero(part == i) for i, name in enumerate(("train", "val", "test"))}
    else:
        notes.append(f"The rows are not split: {_PARTITION[0]} is absent.")
    return Dataset(
        name=CELEBA.name,
        tasks=tuple(tasks),
        labels=as_matrix(list(tasks.values())),
        label_names=tuple(label_names),
        class_task="identity" if identities else None,
        splits=nonempty(splits),
        images=CELEBA.images(
            folder / "Img" if (folder / "Img" / CELEBA.image_folder).is_dir() else folder, names, PartialFiles
        ),
        notes=tuple(notes),
    )


def _read(path: Path) -> tuple[Column, list[Column]]:
    """The column of file names, and the others. A line of data is one that names an image."""
    text = read_text(path)
    first = re.search(rb"(?m)^.*\d\.[A-Za-z]{3}", text)
    above = text[: first.start() if first else 0].strip().split(b"\n")[-1].decode()
    body = text[first.start() :].rstrip() + b"\n" if first else b""
    if official := _aligned(body, above.split()) if above else _paired(body):
        return official
    titled = bool(above) and text.strip().startswith(above.encode())
    columns = read_delimited(text, str(path), Reading(header=titled if titled or not above else None)).columns
    files = next((column for column in columns if any(map(is_file_name, column.values[:1]))), columns[0])
    return files, [column.renamed(plain_numbers(column.values)) for column in columns if column is not files]


def _aligned(body: bytes, names: list[str]) -> tuple[Column, list[Column]] | None:
    """The authors' list of attributes, whose answers take three characters each; None for any other form."""
    body = body.replace(b".jpg 1", b".jpg  1")
    width = body.find(b"\n") + 1
    start = width - 1 - 3 * len(names)
    if not names or start < 1 or len(body) % width:
        return None
    lines = np.frombuffer(body, np.uint8).reshape(-1, width)
    yes = lines[:, start + 1 : -1 : 3] == ord(" ")
    expected = np.tile(np.frombuffer(b" -1" * len(names) + b"\n", np.uint8), (len(lines), 1))
    expected[:, 1:-1:3] -= yes * np.uint8(ord("-") - ord(" "))
    files = lines[:, : start + 1].tobytes().decode(errors="replace").split()
    if not np.array_equal(lines[:, start:], expected) or len(set(files)) != len(lines):
        return None
    answers = zip(names, np.ascontiguousarray(yes.T).view(np.int8), strict=True)
    return Column("", np.arange(len(lines)), files), [Column(*each, ("-1", "1")) for each in answers]


def _paired(body: bytes) -> tuple[Column, list[Column]] | None:
    """The authors' lists of an image and a number a line; None for any other form."""
    if not re.fullmatch(rb"(?:\d+\.\w+ \d+\n)++", body):
        return None
    words = np.array(body.decode().split(), object)
    (files, names), (codes, numbers) = pd.factorize(words[::2]), pd.factorize(words[1::2])
    return Column("", files, names.tolist()), [Column("column 2", codes, numbers.tolist())]


def _joined(path: Path, names: list[str]) -> Column:
    """The value for each image in a file of names and values."""
    files, columns = _read(path)
    if len(columns) != 1:
        raise damaged(path, "its lines are not a file name and a number")
    listed = files.cells()
    return columns[0] if listed == names else columns[0].take(join(path, listed, names))


def _decode(path: Path, column: Column, meanings: dict[str, int]) -> np.ndarray:
    wrong = [value for value in column.values if value not in meanings]
    if wrong or column.filled < len(column.codes):
        raise damaged(path, f"{column.name!r} holds {repr(wrong[0]) if wrong else 'an empty cell'}")
    numbers = [meanings[value] for value in column.values]
    return column.codes if numbers == [0, 1] else np.array(numbers, np.int32)[column.codes]
