"""A folder of images or texts, with a folder for each class."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.files import own_names
from jaxtask._core.notes import Note
from jaxtask._core.reading import Reading
from jaxtask.data._tables import as_utf8
from jaxtask.data._tables.cells import name_key, require_within, word_keys
from jaxtask.data.dataset import MISSING, Dataset, Texts, nonempty, of_classes, require_images
from jaxtask.data.sources import SUFFIXES, ImageFiles
from jaxtask.data.splits import CLASS_SPLITS, SPLIT_WORDS, disjoint_class_splits, distinct_splits

Folder = tuple[str, ...]
Named = dict[Folder, str]
TEXT_SUFFIXES = frozenset({".txt"})
_BESIDE = re.compile(r"\.(txt|csv|tsv|jsonl?|xml|md|db|ini|yaml|xmp|aae|npy)")  # Passed over in silence.
_NO_ENDING = re.compile(r"\.?\d*|\.[0-9a-f]{32}")  # Archives of mail number their files, or add a hash.
_ABOUT = ("README", "LICENSE")
_HIDDEN = (".", "__MACOSX", "@eaDir")
_LIKE_A_SPLIT = re.compile(rf"(?i)(.*[\W_])?({'|'.join(SPLIT_WORDS)})([\W_]?(?:set|data|images?|\d+))?")
_UNSORTED = re.compile(
    r"(?i)(.*[\W_])?(images?|imgs?|photos|pictures|jpe?gs?|pngs?|files|data|all|un(known|labell?ed|sorted)"
    r"|test|train|val(id(ation)?)?)\d*"
)
_NO_CLASS = r"annotations?|thumbnails?|segmentations?|ground ?truths?|trimaps?"
_DERIVED = rf"{_NO_CLASS}|masks?|labels?|gt|segs?|segmented|thumbs?|previews?|overlays?|depths?"
_LIKE_MASKS = re.compile(rf"((?!no|with)\w+ )?({_DERIVED})( \w+)?")
_MARK = re.compile(rf"(?i)([ _.-]({_DERIVED})(_\d+)?)?\.\w+$")
_ORIGINALS = re.compile(r"((train|val|test)\w*|jpeg|raw|original)? ?(images?|imgs?)( (tr|val|test)\w*)?")
_UNLABELLED = re.compile(
    r"un(labell?ed|sorted|classified|categori[sz]ed)( \w+)?|to ?(label|sort)|no ?labels?|unsup"
)


def read_image_folder(path: Path, class_depth: int | None = None, wanted: Set[str] = SUFFIXES) -> Dataset:
    """Lists a folder's images, without opening them. A class is named by its path, as in ``birds/gull``.

    Folders ``train``, ``val`` and ``test`` divide the rows, and the classes too if they share none.
    """
    root, kind = Path(path).absolute(), "image" if wanted == SUFFIXES else "text"
    found, unread, notes = dict[Folder, list[str]](), [], list[str]()
    for folder, files in walk(root):
        for file in files:
            if (suffix := suffix_of(root, *folder, file)) in wanted:
                found.setdefault(folder, []).append(file)
            elif folder and not _BESIDE.fullmatch(suffix):
                unread.append("/".join((*folder, file)))
    if unread:
        passed = (
            f"Passed over {counted(len(unread), 'file')} of a kind that is not read: {listing(unread, 3)}."
        )
        usual = ".txt" if kind == "text" else ".jpg or .png"
        notes.append(Note(f"{passed} Save any {kind}s among them as {usual}.", "warning"))
    found = {f: ["/".join((*f, file)) for file in own] for f, own in _without_derived(found, notes).items()}
    class_of, split_of, remarks = _layout({folder: len(own) for folder, own in found.items()}, class_depth)
    if not (names := sorted(set(filter(None, class_of.values())))):
        expected = (
            "Expected files such as cat/1.jpg, train/cat/1.jpg or spam/1.txt, or a metadata.csv with the "
            "columns file_name and label."
        )
        remedy = f"None is at --class-depth {class_depth}." if class_depth and found else expected
        raise InputError(" ".join([f"{root} has no class folders with images or texts. {remedy}", *notes]))
    index, sizes = {name: i for i, name in enumerate(names)}, [len(found[folder]) for folder in class_of]
    classes = np.repeat([index.get(name, MISSING) for name in class_of.values()], sizes)
    row_splits = np.repeat([split_of.get(folder, "") for folder in class_of], sizes)
    order = dict.fromkeys([*CLASS_SPLITS, *split_of.values()])
    splits = nonempty({name: np.flatnonzero(row_splits == name) for name in order})
    if strays := [file for folder in found if folder not in class_of for file in found[folder]]:
        left = f"Left out {len(strays):,} unlabelled {kind}s, in no class's folder: {listing(strays, 3)}."
        notes.insert(0, left)
    if len(names) > 1 and all(name.endswith("/images") for name in names):
        names = [name.removesuffix("/images") for name in names]
    parts = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.items())
    summary = (
        f"The folders give {len(names):,} {'class' if len(names) == 1 else 'classes'} ({listing(names, 3)}) "
        f"and {counted(len(classes), kind)}{parts and f': {parts}'}."
    )
    images = ImageFiles(root, (file for folder in class_of for file in found[folder]))
    dataset = of_classes(
        root.resolve().name, names, classes, images=images, notes=(*notes, *remarks, summary)
    )
    return replace(dataset, splits=splits, class_splits=disjoint_class_splits(classes, splits))


def suffix_of(*parts: str | Path) -> str:
    """The ending of the file at this path, in lower case. It is ".txt" for a text that has none."""
    suffix = os.path.splitext(parts[-1])[1].lower()  # noqa: PTH122 (several times as fast)
    if not _NO_ENDING.fullmatch(suffix) or (path := Path(*parts)).name in _ABOUT or not path.is_file():
        return suffix
    with path.open("rb") as file:
        return ".txt" if re.fullmatch(rb"(?s)[^\0]+|\xff\xfe.+", file.read(512)) else suffix  # Or UTF-16.


def read_text_folder(path: Path, reading: Reading) -> Dataset | None:
    """Reads class folders with a .txt file per text; None unless there are at least two classes."""
    try:
        listed = read_image_folder(path, reading.class_depth, TEXT_SUFFIXES)
    except InputError:
        return None
    if len(listed.class_names) < 2:
        return None
    texts, notes = read_texts([*map(require_images(listed).name, listed.rows())], reading.encoding)
    return replace(listed, images=None, texts=texts, notes=(*listed.notes, *notes))


def read_texts(files: Sequence[str], encoding: str | None) -> tuple[Texts, list[str]]:
    """A text for each file, and notes. A file that is not text gives an empty one."""
    values, notes, failures, size = [], list[str](), [], 0
    for file in files:
        require_within("The text", size := size + Path(file).stat().st_size)
        try:
            content, guesses = as_utf8(Path(file).read_bytes(), file, encoding)
        except InputError as error:
            content, guesses = b"", []
            failures.append(error)
        values.append(content.decode().strip())
        notes += guesses
    if failures:
        notes.append(Note(f"{len(failures):,} of the files cannot be read. {failures[0]}", "warning"))
    return Texts(values, files=files), notes


def files_in(path: Path, notes: list[str]) -> list[Path]:
    """The files that ``walk`` finds under a folder, except masks and the like; or else the file itself."""
    if not path.is_dir():
        return [path]
    found = _without_derived({folder: names for folder, names in walk(path) if names}, notes)
    return [path.joinpath(*folder, name) for folder, names in found.items() for name in names]


def walk(path: Path, folder: Folder = (), above: tuple[Path, ...] = ()) -> Iterator[tuple[Folder, list[str]]]:
    """Yields each folder and its sorted files, except hidden ones and jaxtask's own. Link cycles are cut."""
    if (real := path.resolve()) in above:
        return
    entries = sorted((e.name, e.is_dir()) for e in os.scandir(path) if not e.name.startswith(_HIDDEN))
    if folder and ("run.json", False) in entries and ("checkpoints", True) in entries:
        return
    written = own_names(path)
    yield folder, [name for name, is_dir in entries if not is_dir and name not in written]
    for name in (name for name, is_dir in entries if is_dir):
        yield from walk(path / name, (*folder, name), (*above, real))


def _without_derived(found: dict[Folder, list[str]], notes: list[str]) -> dict[Folder, list[str]]:
    """Each folder's files, less the masks, thumbnails and the like of other files.

    A folder ``masks`` may be a class, unless it lies beside ``images`` or has a file for each one beside it.
    """
    suspects, plain, gone = defaultdict(list), defaultdict(list), set[Folder]()
    for folder, files in found.items():
        if at := next((i for i, name in enumerate(folder, 1) if _LIKE_MASKS.fullmatch(name_key(name))), 0):
            suspects[folder[:at]].append(folder)
        for end in range(0 if at else len(folder) + 1):
            plain[folder[:end]].append(folder)
        if re.search(_DERIVED, " ".join(files).lower()):
            stems = {file.rpartition(".")[0] for file in files if "." in file}
            gone |= {(*folder, f) for f in files if f.rpartition(".")[0] != _MARK.sub("", f) in stems}
    for place, own in suspects.items():
        beside = plain[place[:-1]]
        kinds = {tuple(p for p in f[len(place) - 1 :] if p.lower() not in SPLIT_WORDS) for f in beside}
        ours, theirs = (Counter(_MARK.sub("", n) for f in side for n in found[f]) for side in (own, beside))
        paired = ours == theirs if len(kinds) > 1 else kinds == {()} and ours.total() <= theirs.total()
        originals = any(_ORIGINALS.fullmatch(name_key(kind[0])) for kind in kinds if kind)
        if beside and (paired or originals or re.fullmatch(_NO_CLASS, name_key(place[-1]))):
            gone |= {(*folder, file) for folder in own for file in found[folder]}
    if not gone:
        return found
    names = listing(map("/".join, sorted(gone)), 3)
    notes.append(f"Left out {counted(len(gone), 'file')} named as masks, thumbnails or the like: {names}.")
    return {f: kept for f, own in found.items() if (kept := [n for n in own if (*f, n) not in gone])}


def _layout(sizes: Mapping[Folder, int], class_depth: int | None) -> tuple[Named, Named, list[str]]:
    """The class ("" if unlabelled) and the split of each folder that is read, and notes.

    They are worked out from the number of files in each folder that has any.
    """
    paths = _undoubled(sizes)
    depth, split_of = _split_level([*paths.values()])
    split_of = _with_other_splits([*paths.values()], depth, split_of)
    splits = {f: split_of[p[depth]] for f, p in paths.items() if p[depth:] and p[depth] in split_of}
    if split_of:
        paths = {folder: paths[folder][:depth] + paths[folder][depth + 1 :] for folder in splits}
    waiting = [f for f, path in paths.items() if any(_UNLABELLED.fullmatch(name_key(part)) for part in path)]
    paths = {folder: path for folder, path in paths.items() if path and folder not in waiting}
    if class_depth:
        at = class_depth - (class_depth > 0)
        paths = {f: path[:-1] if path[1:][-1:] == ("images",) else path for f, path in paths.items()}
        names = {folder: path[at] for folder, path in paths.items() if len(path) >= abs(class_depth)}
    else:
        names = _class_folders(paths, sizes)
    names = _without_unsorted(names, splits) if splits else names

    notes = [] if class_depth else [*_nesting_notes(names, paths)]
    if waiting:
        count, places = sum(sizes[folder] for folder in waiting), listing(map("/".join, waiting), 3)
        notes.append(f"The {count:,} files in {places} have no label, and are no class.")
    if others := sorted(set(splits.values()) - set(SPLIT_WORDS.values())):
        notes.append(f"{listing(others)} is not train, val or test, and is a split of its own.")
    notes += _one_spelling(names, splits)
    classes = {folder: names.get(folder, "") for folder in sizes if folder in names or folder in waiting}
    return classes, splits, notes


def _undoubled(folders: Collection[Folder]) -> dict[Folder, Folder]:
    """Each folder's path with ``train/train`` as ``train``, unless it has a sibling such as ``train/bus``."""
    ancestors = {folder[: end + 1] for folder in folders for end in range(len(folder))}
    inner = Counter(path[:-1] for path in ancestors)
    return {
        f: tuple(name for i, name in enumerate(f) if not (i and name == f[i - 1] and inner[f[:i]] == 1))
        for f in folders
    }


def _split_level(folders: list[Folder]) -> tuple[int, dict[str, str]]:
    """The depth at which folders are splits, and the split of each; none if there is no such depth.

    Beside ``bus`` and ``car``, a lone ``train`` is a class. ``seg_train`` is a split beside ``seg_test``.
    """
    for depth in range(max(map(len, folders), default=0)):
        names = {folder[depth] for folder in folders if len(folder) > depth}
        splits = {name: SPLIT_WORDS[name.lower()] for name in names if name.lower() in SPLIT_WORDS}
        nested = not depth and any(len(folder) > 1 and folder[0] in splits for folder in folders)
        if nested and (len(splits) == len(names) or len(splits) > 1):
            return depth, splits
        like = [found for name in names if (found := _LIKE_A_SPLIT.fullmatch(name))]
        splits = {found[0]: SPLIT_WORDS[found[2].lower()] for found in like}
        alike = len({(found[1], found[3]) for found in like}) == 1 and 2 * len(like) > len(names)
        if alike and len(set(splits.values())) > 1:
            return depth, splits
    return 0, {}


def _without_unsorted(classes: Named, splits: Named) -> Named:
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
        named = {name: SPLIT_WORDS.get(re.sub(r"[\W_]?\d+$", "", name.lower())) for name in names}
        splits = {name: split for name, split in named.items() if split and "train" in named.values()}
        splits = splits if 2 * len(splits) > len(names) else {n: s for n, s in splits.items() if n in inside}
    known = set().union(*(inside.get(name, ()) for name in splits))
    others = {
        name: name for name, own in inside.items() if name not in splits and 2 * len(own & known) > len(own)
    }
    if len(set(splits.values())) < 2 and not others and (names != set(splits) or not inside):
        return {}
    return distinct_splits(splits) | others


def _class_folders(paths: dict[Folder, Folder], sizes: Mapping[Folder, int]) -> Named:
    """Each folder's class: the outermost folder on its path that holds files, ignoring a cover picture."""
    own, below, inner = Counter[Folder](), Counter[Folder](), Counter[Folder]()
    for folder, path in paths.items():
        own[path] += sizes[folder]
        below.update({path[:end]: sizes[folder] for end in range(1, len(path))})
    inner.update(path[:-1] for path in {*own, *below})
    holds = {path for path in own if inner[path] < 2 or own[path] > max(1, below[path] / 20)}
    outer = {f: [p[:end] for end in range(1, len(p) + 1) if p[:end] in holds] for f, p in paths.items()}
    return {folder: "/".join(found[0]) for folder, found in outer.items() if found}


def _nesting_notes(names: Named, paths: dict[Folder, Folder]) -> Iterator[str]:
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


def _one_spelling(names: Named, splits: Named) -> Iterator[str]:
    """Gives each class one spelling, as in a table: that of "train" if it has one. Yields notes."""
    first: dict[str, str] = {}
    for folder, name in sorted(names.items(), key=lambda item: splits.get(item[0]) != "train"):
        if name.isdecimal() or sum(map(str.isalpha, name.rpartition("/")[2])) > 2:
            key = name.lstrip("0") if splits and name.isdecimal() else "/".join(word_keys(name.split("/")))
            names[folder] = first.setdefault(key, name)
            if names[folder] != name:
                yield f"{name!r} is read as the class {names[folder]!r}. If it is another, rename its folder."
