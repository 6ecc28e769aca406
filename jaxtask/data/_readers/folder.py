"""A folder of images with a class per leaf folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.wording import listing
from jaxtask.data._images.sources import SUFFIXES, ImageFiles
from jaxtask.data.dataset import Dataset
from jaxtask.data.splits import CLASS_SPLITS, SPLIT_NAMES, disjoint_class_splits

Folder = tuple[str, ...]


def read_image_folder(path: str | os.PathLike[str]) -> Dataset:
    """Lists a folder's images, without opening them. A class is named by its path, as in ``birds/gull``.

    Top folders ``train``, ``val`` and ``test`` divide the rows, and the classes too if they share none.
    """
    root = Path(path).absolute()
    if not root.is_dir():
        raise MissingError(f"{root} is not a folder.")
    found = dict(walk(root, SUFFIXES))
    divided = _is_divided(list(found))
    parents = {folder[:depth] for folder in found for depth in range(len(folder))}
    leaves = {
        folder: "/".join(folder[divided:])
        for folder in found
        if folder not in parents
        and len(folder) > divided
        and (not divided or folder[0].lower() in SPLIT_NAMES)
    }
    if not leaves:
        raise InputError(
            f"{root} has no class folders with images. Expected files such as cat/1.jpg or train/cat/1.jpg."
        )
    names = sorted(set(leaves.values()))
    index = {name: number for number, name in enumerate(names)}
    sizes = [len(found[folder]) for folder in leaves]
    classes = np.repeat([index[name] for name in leaves.values()], sizes).astype(np.int32)
    splits = {}
    if divided:
        row_splits = np.repeat([SPLIT_NAMES[folder[0].lower()] for folder in leaves], sizes)
        splits = {name: np.flatnonzero(row_splits == name) for name in CLASS_SPLITS if name in row_splits}
    notes = []
    if strays := [
        "/".join((*folder, name)) for folder in found if folder not in leaves for name in found[folder]
    ]:
        notes.append(f"Left out the images that are not in a class's leaf folder: {listing(strays, 3)}.")
    return Dataset(
        name=root.resolve().name,
        tasks=("class",),
        labels=classes[:, None],
        label_names=(tuple(names),),
        class_task="class",
        splits=splits,
        class_splits=disjoint_class_splits(classes, splits),
        images=ImageFiles(root, ("/".join((*folder, name)) for folder in leaves for name in found[folder])),
        notes=tuple(notes),
    )


def _is_divided(folders: list[Folder]) -> bool:
    """Whether the top folders are splits. Beside ``bus`` and ``car``, a lone ``train`` is a class."""
    tops = {folder[0].lower() for folder in folders if folder}
    named = tops & SPLIT_NAMES.keys()
    nested = any(len(folder) > 1 and folder[0].lower() in named for folder in folders)
    return nested and (named == tops or len(named) > 1)


def walk(
    path: Path, suffixes: frozenset[str] | None, folder: Folder = (), above: frozenset[Path] = frozenset()
) -> Iterator[tuple[Folder, list[str]]]:
    """Each folder with such files, or any, and their sorted names. Links are followed, not in circles."""
    if (real := path.resolve()) in above:
        return
    with os.scandir(path) as listing:
        entries = sorted(
            (e.name, e.is_dir()) for e in listing if not e.name.startswith((".", "__MACOSX", "@eaDir"))
        )
    files = [name for name, is_dir in entries if not is_dir]
    if wanted := [name for name in files if suffixes is None or Path(name).suffix.lower() in suffixes]:
        yield folder, wanted
    for name, is_dir in entries:
        if is_dir:
            yield from walk(path / name, suffixes, (*folder, name), above | {real})
