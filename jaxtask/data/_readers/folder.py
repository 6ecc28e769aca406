"""A folder of images or texts, with a folder for each class."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask._core.wording import counted, listing
from jaxtask.data._images.sources import SUFFIXES, ImageFiles
from jaxtask.data._readers import prose
from jaxtask.data._readers.layout import Folder, layout_of, without_images_folder
from jaxtask.data.dataset import MISSING, Dataset, nonempty, require_images
from jaxtask.data.splits import CLASS_SPLITS, disjoint_class_splits

_BESIDE = {
    ".txt",
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".xml",
    ".md",
    ".db",
    ".ini",
    ".yaml",
    ".xmp",
    ".aae",
    ".npy",
}


def read_text_folder(path: Path, reading: Reading) -> Dataset | None:
    """Reads class folders with a .txt file per text; None unless there are at least two classes."""
    try:
        listed = read_image_folder(path, reading.class_depth, prose.SUFFIXES)
    except InputError:
        return None
    if len(listed.class_names) < 2:
        return None
    files = [require_images(listed).name(row) for row in listed.rows()]
    texts, notes = prose.read_texts(files, reading.encoding)
    return replace(listed, images=None, texts=texts, notes=(*listed.notes, *notes))


def read_image_folder(
    path: str | os.PathLike[str], class_depth: int | None = None, suffixes: frozenset[str] | None = None
) -> Dataset:
    """Lists a folder's images, without opening them. A class is named by its path, as in ``birds/gull``.

    Folders ``train``, ``val`` and ``test`` divide the rows, and the classes too if they share none.
    """
    root, kind, wanted = Path(path).absolute(), "text" if suffixes else "image", suffixes or _image_suffixes()
    if not root.is_dir():
        raise MissingError(f"{root} is not a folder.")
    listed = dict(walk(root, None))
    found = {f: own for f, names in listed.items() if (own := [n for n in names if _suffix(n) in wanted])}
    layout = layout_of({folder: len(names) for folder, names in found.items()}, class_depth)
    unread = [
        "/".join((*folder, name))
        for folder, names in listed.items()
        for name in names
        if folder and _suffix(name) not in wanted and _suffix(name) not in _BESIDE
    ]
    notes: list[str] = [*_passed_over(unread, kind)]
    if not (names := sorted({name for name in layout.classes.values() if name})):
        expected = (
            "Expected files such as cat/1.jpg, train/cat/1.jpg or spam/1.txt, or a metadata.csv with the "
            "columns file_name and label."
        )
        remedy = f"None is at --class-depth {class_depth}." if class_depth and found else expected
        raise InputError(" ".join([f"{root} has no class folders with images or texts. {remedy}", *notes]))
    index = {name: number for number, name in enumerate(names)}
    sizes = [len(found[folder]) for folder in layout.classes]
    classes = np.repeat([index.get(name or "", MISSING) for name in layout.classes.values()], sizes)
    row_splits = np.repeat([layout.splits.get(folder, "") for folder in layout.classes], sizes)
    order = dict.fromkeys([*CLASS_SPLITS, *layout.splits.values()])
    splits = nonempty({name: np.flatnonzero(row_splits == name) for name in order})
    if strays := ["/".join((*f, name)) for f in found if f not in layout.classes for name in found[f]]:
        notes.insert(
            0, f"Left out {len(strays):,} unlabelled {kind}s, in no class's folder: {listing(strays, 3)}."
        )
    names, parts = (
        without_images_folder(names),
        ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items()),
    )
    summary = (
        f"The folders give {len(names):,} {'class' if len(names) == 1 else 'classes'} ({listing(names, 3)}) "
        f"and {counted(len(classes), kind)}{parts and f': {parts}'}."
    )
    return Dataset(
        name=root.resolve().name,
        tasks=("class",),
        labels=classes[:, None].astype(np.int32),
        label_names=(tuple(names),),
        class_task="class",
        splits=splits,
        class_splits=disjoint_class_splits(classes, splits),
        images=ImageFiles(root, ("/".join((*f, name)) for f in layout.classes for name in found[f])),
        notes=(*notes, *layout.notes, summary),
    )


def _image_suffixes() -> frozenset[str]:
    return SUFFIXES


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (several times as fast)


def _passed_over(files: list[str], kind: str) -> Iterator[Note]:
    if files:
        usual = ".txt" if kind == "text" else ".jpg or .png"
        text = (
            f"Passed over {counted(len(files), 'file')} of a kind that is not read: {listing(files, 3)}. "
            f"Save any {kind}s among them as {usual}."
        )
        yield Note(text, "warning")


def files_in(path: Path) -> list[Path]:
    """All the files under a folder, at any depth, except hidden ones."""
    return [path.joinpath(*folder, name) for folder, names in walk(path, None) for name in names]


def walk(
    path: Path, suffixes: frozenset[str] | None, folder: Folder = (), above: frozenset[Path] = frozenset()
) -> Iterator[tuple[Folder, list[str]]]:
    """Yields each folder and its sorted files with these suffixes (None for any). Link cycles are cut."""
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
