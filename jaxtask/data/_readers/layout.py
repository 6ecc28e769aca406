"""Which folders of a data set are its splits, and which are its classes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data._tables.cells import name_key
from jaxtask.data.splits import distinct_splits, split_words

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
