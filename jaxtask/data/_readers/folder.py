"""A folder of images with a class per leaf folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.wording import listing
from jaxtask.data._corrected import corrected
from jaxtask.data._images.sources import SUFFIXES, ImageFiles
from jaxtask.data._readers import prose
from jaxtask.data.dataset import Dataset, require_images
from jaxtask.data.splits import CLASS_SPLITS, SPLIT_NAMES, disjoint_class_splits

Folder = tuple[str, ...]
_UNSORTED = re.compile(
    r"(.*[\W_])?(images?|imgs?|photos|pictures|jpe?gs?|pngs?|files|data|all|un(known|labell?ed|sorted)"
    r"|test|train|val(id(ation)?)?)\d*",
    re.IGNORECASE,
)
_SPLIT = re.compile(rf"(.*[\W_])?({'|'.join(SPLIT_NAMES)})([\W_]?(?:set|data|images?|\d+))?", re.IGNORECASE)


def read_text_folder(path: Path, encoding: str | None) -> Dataset | None:
    """The same layouts with a .txt file for each text; None unless there are two such classes."""
    try:
        listed = read_image_folder(path, prose.SUFFIXES, "texts")
    except InputError:
        return None
    if len(listed.class_names) < 2:
        return None
    texts, notes = prose.read_texts([require_images(listed).name(row) for row in listed.rows()], encoding)
    return replace(listed, images=None, texts=texts, notes=(*listed.notes, *notes))


def read_image_folder(
    path: str | os.PathLike[str], suffixes: frozenset[str] = SUFFIXES, kind: str = "images"
) -> Dataset:
    """Lists a folder's images, without opening them. A class is named by its path, as in ``birds/gull``.

    Folders ``train``, ``val`` and ``test`` divide the rows, and the classes too if they share none.
    """
    root = Path(path).absolute()
    if not root.is_dir():
        raise MissingError(f"{root} is not a folder.")
    found = dict(walk(root, suffixes))
    parents = {folder[:depth] for folder in found for depth in range(len(folder))}
    depth, split_of = _split_level(list(found))
    leaves = {
        folder: "/".join(folder[:depth] + folder[depth + 1 :] if split_of else folder)
        for folder in found
        if folder not in parents and (not split_of or "".join(folder[depth : depth + 1]) in split_of)
    }
    leaves = {folder: name for folder, name in leaves.items() if name}
    if split_of:
        leaves = _without_unsorted(leaves, {folder: split_of[folder[depth]] for folder in leaves})
    if not leaves:
        raise InputError(
            f"{root} has no class folders with images or texts. Expected files such as cat/1.jpg, "
            "train/cat/1.jpg or spam/1.txt, or a metadata.csv with the columns file_name and label."
        )
    names = sorted(set(leaves.values()))
    index = {name: number for number, name in enumerate(names)}
    sizes = [len(found[folder]) for folder in leaves]
    classes = np.repeat([index[name] for name in leaves.values()], sizes).astype(np.int32)
    splits = {}
    if split_of:
        row_splits = np.repeat([split_of[folder[depth]] for folder in leaves], sizes)
        splits = {name: np.flatnonzero(row_splits == name) for name in CLASS_SPLITS if name in row_splits}
    notes = []
    if strays := [
        "/".join((*folder, name)) for folder in found if folder not in leaves for name in found[folder]
    ]:
        notes.append(
            f"Left out {len(strays):,} unlabelled {kind}, in no class's folder: {listing(strays, 3)}."
        )
    return Dataset(
        name=root.resolve().name,
        tasks=("class",),
        labels=classes[:, None],
        label_names=(tuple(_without_images_folder(names)),),
        class_task="class",
        splits=splits,
        class_splits=disjoint_class_splits(classes, splits),
        images=ImageFiles(root, ("/".join((*folder, name)) for folder in leaves for name in found[folder])),
        notes=tuple(notes),
    )


@corrected
def _without_images_folder(names: list[str]) -> list[str]:
    if len(names) > 1 and all(name.endswith("/images") for name in names):
        return [name.removesuffix("/images") for name in names]
    return names


@corrected
def _split_level(folders: list[Folder]) -> tuple[int, dict[str, str]]:
    """The depth at which folders are splits, and the split of each; none if there is no such depth.

    Beside ``bus`` and ``car``, a lone ``train`` is a class. ``seg_train`` is a split beside ``seg_test``.
    """
    for depth in range(max(map(len, folders), default=0)):
        names = {folder[depth] for folder in folders if len(folder) > depth}
        splits = {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
        nested = not depth and any(len(folder) > 1 and folder[0] in splits for folder in folders)
        if nested and (len(splits) == len(names) or len(splits) > 1):
            return depth, splits
        like = [found for name in names if (found := _SPLIT.fullmatch(name))]
        splits = {found[0]: SPLIT_NAMES[found[2].lower()] for found in like}
        alike = len({(found[1], found[3]) for found in like}) == 1 and 2 * len(like) > len(names)
        if alike and len(set(splits.values())) > 1:
            return depth, splits
    return 0, {}


@corrected
def _without_unsorted(classes: dict[Folder, str], splits: dict[Folder, str]) -> dict[Folder, str]:
    """A split's only folder is no class if it is named like ``val/images`` or ``test/unknown``."""
    held = {split: {classes[f] for f in classes if splits[f] == split} for split in set(splits.values())}
    known = set().union(*(names for names in held.values() if len(names) > 1))
    lone = set(classes.values()) - known
    unsorted = {name for name in lone if _UNSORTED.fullmatch(name.rpartition("/")[2])}
    return {folder: name for folder, name in classes.items() if name not in unsorted}


def files_in(path: Path) -> list[Path]:
    """All that are not hidden, at any depth."""
    return [path.joinpath(*folder, name) for folder, names in walk(path, None) for name in names]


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
