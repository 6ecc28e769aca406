"""CelebA (Liu et al. 2015), as its authors publish it and as Kaggle does."""

from pathlib import Path

import numpy as np

from jaxtask.data._images.sources import PartialFiles
from jaxtask.data._readers.release import Release, damaged, first_file, join
from jaxtask.data._tables.cells import is_file_name, plain_numbers
from jaxtask.data._tables.columns import Column
from jaxtask.data._tables.formats import read_table
from jaxtask.data.dataset import NO_YES, Dataset, nonempty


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
        labels=np.stack(list(tasks.values())).T.astype(np.int32, order="C"),
        label_names=tuple(label_names),
        class_task="identity" if identities else None,
        splits=nonempty(splits),
        images=CELEBA.images(
            folder / "Img" if (folder / "Img" / CELEBA.image_folder).is_dir() else folder, names, PartialFiles
        ),
        notes=tuple(notes),
    )


def _read(path: Path) -> tuple[Column, list[Column]]:
    """The column of file names, and the others."""
    columns = read_table(path).columns
    files = next((column for column in columns if any(map(is_file_name, column.values[:1]))), columns[0])
    return files, [column.renamed(plain_numbers(column.values)) for column in columns if column is not files]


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
    return np.array([meanings[value] for value in column.values], np.int32)[column.codes]
