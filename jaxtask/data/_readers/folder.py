"""A folder of images or texts, with a folder for each class."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, MissingError, counted, listing
from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask.data._readers import inputs as prose
from jaxtask.data._tables.cells import name_key
from jaxtask.data.dataset import MISSING, Dataset, nonempty, require_images
from jaxtask.data.sources import SUFFIXES, ImageFiles
from jaxtask.data.splits import CLASS_SPLITS, disjoint_class_splits, distinct_splits, split_words

Folder = tuple[str, ...]
_UNSORTED = re.compile(
    r"(.*[\W_])?(images?|imgs?|photos|pictures|jpe?gs?|pngs?|files|data|all|un(known|labell?ed|sorted)"
    r"|test|train|val(id(ation)?)?)\d*",
    re.IGNORECASE,
)
_UNLABELLED = re.compile(
    r"un(labell?ed|sorted|classified|categori[sz]ed)( \w+)?|to ?(label|sort)|no ?labels?|unsup"
)


class Layout(NamedTuple):
    """The class (None if unlabelled) and the split of each folder that is read, with notes."""

    classes: dict[Folder, str | None]
    splits: dict[Folder, str]
    notes: list[str]


def layout_of(sizes: Mapping[Folder, int], class_depth: int | None) -> Layout:
    """Works out the classes and splits from the number of files in each folder that has any."""
    paths = _undoubled(sizes)
    depth, split_of = _split_level([*paths.values()])
    splits = {}
    if split_of := _with_other_splits([*paths.values()], depth, split_of):
        splits = {
            f: split_of[path[depth]] for f, path in paths.items() if path[depth:] and path[depth] in split_of
        }
        paths = {folder: paths[folder][:depth] + paths[folder][depth + 1 :] for folder in splits}
    waiting = [folder for folder, path in paths.items() if _waits_for_labels(path)]
    paths = {folder: path for folder, path in paths.items() if path and folder not in waiting}
    if class_depth:
        at = class_depth - (class_depth > 0)
        paths = {f: path[:-1] if path[1:][-1:] == ("images",) else path for f, path in paths.items()}
        names = {folder: path[at] for folder, path in paths.items() if len(path) >= abs(class_depth)}
    else:
        names = {folder: "/".join(path) for folder, path in _class_folders(paths, sizes).items()}
    names = _without_unsorted(names, splits) if splits else names

    notes = [] if class_depth else [*_nesting_notes(names, paths)]
    if waiting:
        count = sum(sizes[folder] for folder in waiting)
        notes.append(
            f"The {count:,} files in {listing(map('/'.join, waiting), 3)} have no label, and are no class."
        )
    if others := sorted(set(splits.values()) - set(split_words().values())):
        notes.append(f"{listing(others)} is not train, val or test, and is a split of its own.")
    classes = {folder: names.get(folder) for folder in sizes if folder in names or folder in waiting}
    return Layout(classes, splits, [*notes, *_spelling_notes(sorted(set(names.values())))])


def _undoubled(folders: Collection[Folder]) -> dict[Folder, Folder]:
    """Each folder's path with ``train/train`` as ``train``, unless it has a sibling such as ``train/bus``."""
    inner = Counter(
        path[:-1] for path in {folder[: end + 1] for folder in folders for end in range(len(folder))}
    )
    return {
        f: tuple(name for i, name in enumerate(f) if not (i and name == f[i - 1] and inner[f[:i]] == 1))
        for f in folders
    }


def without_images_folder(names: list[str]) -> list[str]:
    if len(names) > 1 and all(name.endswith("/images") for name in names):
        return [name.removesuffix("/images") for name in names]
    return names


def _split_level(folders: list[Folder]) -> tuple[int, dict[str, str]]:
    """The depth at which folders are splits, and the split of each; none if there is no such depth.

    Beside ``bus`` and ``car``, a lone ``train`` is a class. ``seg_train`` is a split beside ``seg_test``.
    """
    words = split_words()
    pattern = re.compile(rf"(.*[\W_])?({'|'.join(words)})([\W_]?(?:set|data|images?|\d+))?", re.IGNORECASE)
    for depth in range(max(map(len, folders), default=0)):
        names = {folder[depth] for folder in folders if len(folder) > depth}
        splits = {name: words[name.lower()] for name in names if name.lower() in words}
        nested = not depth and any(len(folder) > 1 and folder[0] in splits for folder in folders)
        if nested and (len(splits) == len(names) or len(splits) > 1):
            return depth, splits
        like = [found for name in names if (found := pattern.fullmatch(name))]
        splits = {found[0]: words[found[2].lower()] for found in like}
        alike = len({(found[1], found[3]) for found in like}) == 1 and 2 * len(like) > len(names)
        if alike and len(set(splits.values())) > 1:
            return depth, splits
    return 0, {}


def _without_unsorted(classes: dict[Folder, str], splits: dict[Folder, str]) -> dict[Folder, str]:
    """The classes, less a split's only folder if it is named like ``val/images`` or ``test/unknown``."""
    held = {split: {classes[f] for f in classes if splits[f] == split} for split in set(splits.values())}
    known = set().union(*(names for names in held.values() if len(names) > 1))
    lone = set(classes.values()) - known
    unsorted = {name for name in lone if _UNSORTED.fullmatch(name.rpartition("/")[2])}
    return {folder: name for folder, name in classes.items() if name not in unsorted}


def _with_other_splits(folders: list[Folder], depth: int, splits: dict[str, str]) -> dict[str, str]:
    """A folder that holds the classes of "train" beside it is a split, whatever its name."""
    inside: dict[str, set[Folder]] = {}
    for folder in (folder for folder in folders if len(folder) > depth + 1):
        inside.setdefault(folder[depth], set()).add(folder[depth + 1 :])
    names = {folder[depth] for folder in folders if folder[depth:]}
    if not splits:
        named = {name: split_words().get(re.sub(r"[\W_]?\d+$", "", name.lower())) for name in names}
        splits = {name: split for name, split in named.items() if split and "train" in named.values()}
        splits = splits if 2 * len(splits) > len(names) else {n: s for n, s in splits.items() if n in inside}
    known = set().union(*(inside.get(name, ()) for name in splits))
    others = {
        name: name for name, own in inside.items() if name not in splits and 2 * len(own & known) > len(own)
    }
    if len(set(splits.values())) < 2 and not others and (names != set(splits) or not inside):
        return {}
    return distinct_splits(splits) | others


def _waits_for_labels(path: Folder) -> bool:
    return any(_UNLABELLED.fullmatch(name_key(name)) for name in path)


def _class_folders(paths: dict[Folder, Folder], sizes: Mapping[Folder, int]) -> dict[Folder, Folder]:
    """Each folder's class: the outermost folder on its path that holds files, ignoring a cover picture."""
    own, below, inner = Counter[Folder](), Counter[Folder](), Counter[Folder]()
    for folder, path in paths.items():
        own[path] += sizes[folder]
        below.update({path[:end]: sizes[folder] for end in range(1, len(path))})
    inner.update(path[:-1] for path in {*own, *below})
    holds = {path for path in own if inner[path] < 2 or own[path] > max(1, below[path] / 20)}
    outer = {
        f: [path[:end] for end in range(1, len(path) + 1) if path[:end] in holds] for f, path in paths.items()
    }
    return {folder: found[0] for folder, found in outer.items() if found}


def _nesting_notes(names: dict[Folder, str], paths: dict[Folder, Folder]) -> Iterator[str]:
    if inner := ["/".join(folder) for folder, name in names.items() if name != "/".join(paths[folder])]:
        yield (
            f"Folders within a class belong to it: {listing(inner, 3)}. If they are classes themselves, give "
            "--class-depth -1."
        )
    nested = sorted({name for name in names.values() if name.rpartition("/")[2] != "images"})
    ends = Counter(name.rpartition("/")[2] for name in nested)
    if (end := max(ends, key=ends.__getitem__, default="")) and ends[end] > 1:
        alike = listing((name for name in nested if name.rpartition("/")[2] == end), 2)
        yield (
            f"{alike} are separate classes. If the innermost folders name the classes, give --class-depth "
            "-1, or 1 if the outermost do."
        )


def _spelling_notes(names: list[str]) -> Iterator[Note]:
    first: dict[str, str] = {}
    for name in (n for n in names if n.isdecimal() or sum(map(str.isalpha, n.rpartition("/")[2])) > 2):
        if (other := first.setdefault(re.sub(r"^0+|[\s_-]", "", name.casefold()), name)) != name:
            yield Note(
                f"{other!r} and {name!r} are two classes. If they are one, rename a folder.", "warning"
            )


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
        listed = read_image_folder(path, reading.class_depth, prose.TEXT_SUFFIXES)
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
    """All the files under a folder, at any depth, except hidden ones; or else the file itself."""
    if not path.is_dir():
        return [path]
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
