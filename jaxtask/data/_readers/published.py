"""The published data sets, each in its publisher's layout: AwA2, CUB, SUN, CelebA and miniImageNet."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.reading import Reading
from jaxtask.data._readers import release
from jaxtask.data._readers.release import Release, check_values, damaged, first_file, join, read_lines
from jaxtask.data._tables import read_table, read_text
from jaxtask.data._tables.cells import Column, as_matrix, is_file_name, plain_numbers
from jaxtask.data._tables.delimited import read_delimited
from jaxtask.data.dataset import MISSING, NO_YES, Attributes, Dataset, nonempty, of_classes
from jaxtask.data.sources import PartialFiles
from jaxtask.data.splits import CLASS_SPLITS, disjoint_class_splits

_BINARY = "predicate-matrix-binary.txt"
_CONTINUOUS = "predicate-matrix-continuous.txt"
_FILE_NAMES = "Features/ResNet101/AwA2-filenames.txt"
_LABELS = "Features/ResNet101/AwA2-labels.txt"

AWA2 = Release(
    name="AwA2",
    home="https://cvml.ista.ac.at/AwA2/",
    folders=("Animals_with_Attributes2", "AwA2"),
    marks=(_BINARY, _CONTINUOUS, "predicates.txt", _LABELS),
    expected=(
        f"classes.txt, testclasses.txt, predicates.txt, {_BINARY} and {_CONTINUOUS}, with JPEGImages/ or "
        f"{_FILE_NAMES} to list the images"
    ),
    image_folder="JPEGImages",
)


def read_awa2(folder: Path) -> Dataset:
    """A task for each attribute, which an image inherits from its class, and one for the species."""
    class_list = AWA2.file(folder, "classes.txt")
    _, species = release.read_numbered(class_list)
    _, names = release.read_numbered(AWA2.file(folder, "predicates.txt"))
    shape = (len(species), len(names))
    binary = release.read_matrix(AWA2.file(folder, _BINARY), shape, (0, 1))
    check_values(folder / _BINARY, binary, (0, 1))
    percent = release.read_matrix(AWA2.file(folder, _CONTINUOUS), shape, (-1, 100))

    test_list = AWA2.file(folder, "testclasses.txt")
    novel = np.unique(_classes_named(test_list, read_lines(test_list), species))
    seen = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(species)), novel))
    val, base = np.split(seen, [len(seen) // 4])

    paths = _image_paths(folder, species)
    classes = join(class_list, species, [path.partition("/")[0] for path in paths] or species)
    without_images = (
        f"Found neither JPEGImages/ nor {_FILE_NAMES}, so each class counts as one row. Distances are "
        f"exact, but entropies differ from those over images. Get the rest from {AWA2.home}"
    )
    return Dataset(
        name=AWA2.name,
        tasks=(*names, "species"),
        labels=np.column_stack([binary[classes], classes]).astype(np.int32),
        label_names=(*[NO_YES] * len(names), tuple(species)),
        class_task="species",
        splits=_split_rows(classes) if paths else {},
        class_splits=nonempty({"base": np.sort(base), "val": np.sort(val), "novel": novel}),
        attributes=Attributes(tuple(names), binary),
        continuous_attributes=Attributes(tuple(names), np.where(percent < 0, np.nan, percent / 100)),
        images=AWA2.images(folder, paths) if paths else None,
        notes=() if paths else (without_images,),
    )


def _classes_named(path: Path, names: list[str], species: list[str]) -> np.ndarray:
    if unknown := sorted(set(names) - set(species)):
        raise damaged(path, f"{unknown[0]!r} is not in classes.txt")
    return join(path, species, names)


def _image_paths(folder: Path, species: list[str]) -> list[str]:
    """The images' paths, sorted so that the list of names and the folder give the same rows and splits."""
    if listed := first_file(folder, _FILE_NAMES, "AwA2-filenames.txt"):
        files = read_lines(listed)
        owners = [file.rpartition("_")[0] for file in files]
        _classes_named(listed, owners, species)
        if (folder / _LABELS).is_file() and len(read_lines(folder / _LABELS)) != len(files):
            raise damaged(listed, f"its {len(files):,} lines do not match AwA2-labels.txt")
        return sorted(f"{owner}/{file}" for owner, file in zip(owners, files, strict=True))
    root = folder / AWA2.image_folder
    if not root.is_dir():
        return []
    found = {name: [file.name for file in (root / name).glob("[!.]*.[jJ][pP][gG]")] for name in species}
    if empty := [name for name, files in found.items() if not files]:
        raise AWA2.missing(f"{root} has no images of {empty[0]}")
    return sorted(f"{name}/{file}" for name, files in found.items() for file in files)


def _split_rows(classes: np.ndarray) -> dict[str, np.ndarray]:
    """AwA2 divides only its classes. This holds out a seeded fifth of each class's images."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    test = np.sort(by_class[::5])
    return nonempty({"train": np.setdiff1d(by_class, test), "test": test})


_ANSWERS = "attributes/image_attribute_labels.txt"
_MATRIX = "attributes/class_attribute_labels_continuous.txt"
_NOT_VISIBLE = 1
_FEWEST_CLASSES = 10

CUB = Release(
    name="CUB",
    home="https://www.vision.caltech.edu/datasets/cub_200_2011/",
    folders=("CUB_200_2011", "CUB"),
    marks=("image_class_labels.txt", _ANSWERS, _MATRIX),
    expected=(
        f"images.txt, classes.txt, image_class_labels.txt, train_test_split.txt, {_ANSWERS} and {_MATRIX} "
        "in CUB_200_2011/, and attributes.txt beside that folder or in attributes/"
    ),
    image_folder="images",
)


def read_cub(folder: Path) -> Dataset:
    """A task for each attribute and one for the species, with the class attributes of Hu et al."""
    image_ids, paths = release.read_numbered(CUB.file(folder, "images.txt"))
    class_list = CUB.file(folder, "classes.txt")
    class_ids, species = release.read_numbered(class_list)
    places = ("attributes.txt", "attributes/attributes.txt", "../attributes.txt")
    attribute_ids, names = release.read_numbered(CUB.file(folder, *places))

    label_file = CUB.file(folder, "image_class_labels.txt")
    classes = join(class_list, class_ids, _per_image(label_file, image_ids))
    split_file = CUB.file(folder, "train_test_split.txt")
    training = _per_image(split_file, image_ids)
    check_values(split_file, training, (0, 1))
    shares = release.read_matrix(CUB.file(folder, _MATRIX), (len(species), len(names)), (0, 100)) / 100
    present, visible = _answers(CUB.file(folder, _ANSWERS), image_ids, attribute_ids)

    has_images = np.bincount(classes, minlength=len(species)) > 0
    complete = has_images.all() and (present != MISSING).all()
    binary = _vote(present, visible, classes, shares >= 0.5) if complete else shares >= 0.5
    kept = binary.sum(axis=0) >= _FEWEST_CLASSES
    labelled = visible.any(axis=0)

    notes = []
    if unlisted := len(read_lines(label_file)) - len(paths):
        notes.append(f"Left out {unlisted:,} labelled images that images.txt does not list.")
    if not labelled.all():
        notes.append(f"Left out {(~labelled).sum()} of {len(names)} tasks: no image has a label for them.")
    if not has_images.all():
        notes.append(f"{(~has_images).sum()} of {len(species)} classes have no images and are in no split.")
    if not complete:
        notes.append("Class attributes are the class matrix at 50% or more: image labels are incomplete.")
    if not kept.any():
        kept[:] = True
        notes.append(f"No attribute is present in {_FEWEST_CLASSES} classes, so all are kept.")

    index = class_ids - 1
    held = {"base": index % 2 == 0, "val": index % 4 == 1, "novel": index % 4 == 3}
    return Dataset(
        name=CUB.name,
        tasks=(*(names[i] for i in np.flatnonzero(labelled)), "species"),
        labels=np.column_stack([np.where(visible, present, MISSING)[:, labelled], classes]).astype(np.int32),
        label_names=(*[NO_YES] * labelled.sum(), tuple(species)),
        class_task="species",
        splits=nonempty({"train": np.flatnonzero(training == 1), "test": np.flatnonzero(training == 0)}),
        class_splits=nonempty({name: np.flatnonzero(own & has_images) for name, own in held.items()}),
        attributes=Attributes(tuple(names[i] for i in np.flatnonzero(kept)), binary[:, kept].astype(float)),
        continuous_attributes=Attributes(tuple(names), shares),
        images=CUB.images(folder, paths),
        parts=_parts(folder / "parts" / "part_locs.txt", image_ids),
        notes=tuple(notes),
    )


def _per_image(path: Path, image_ids: np.ndarray) -> np.ndarray:
    table = release.read_numbers(path, np.int64, first=2)
    return table[join(path, table[:, 0], image_ids), 1]


def _listed(table: np.ndarray, image_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lines of a table whose image is in images.txt, and the row of that image."""
    rows = pd.Index(image_ids).get_indexer(table[:, 0].astype(image_ids.dtype))
    return (table, rows) if (rows >= 0).all() else (table[rows >= 0], rows[rows >= 0])


def _answers(path: Path, image_ids: np.ndarray, attribute_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per image and attribute: the answer (-1 if there is none), and whether the worker saw the part."""
    # Some lines of the official file have an extra field after the first four.
    table, rows = _listed(release.read_numbers(path, np.int32, first=4), image_ids)
    check_values(path, table[:, 2], (0, 1))
    check_values(path, table[:, 3], (1, 2, 3, 4))
    columns = pd.Index(attribute_ids).get_indexer(table[:, 1].astype(attribute_ids.dtype))
    if (columns < 0).any():
        raise damaged(path, f"attribute {table[np.argmin(columns), 1]} is not in attributes.txt")
    present = np.full((len(image_ids), len(attribute_ids)), MISSING, np.int8)
    visible = np.zeros(present.shape, bool)
    present[rows, columns] = table[:, 2]
    visible[rows, columns] = table[:, 3] != _NOT_VISIBLE
    unanswered = (present == MISSING).all(axis=1)
    if unanswered.any():
        raise damaged(path, f"it has no line for image {image_ids[unanswered][0]}")
    return present, visible


def _vote(present: np.ndarray, visible: np.ndarray, classes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """Each class's majority answer, or ``default`` without votes. "Not visible" is not a no; a tie is yes."""
    yes = pd.DataFrame(present == 1).groupby(classes).sum().to_numpy()
    no = pd.DataFrame((present == 0) & visible).groupby(classes).sum().to_numpy()
    return np.where(yes + no > 0, yes >= no, default)


def _parts(path: Path, image_ids: np.ndarray) -> np.ndarray | None:
    if not path.is_file():
        return None
    table, rows = _listed(release.read_numbers(path, np.float64, first=5), image_ids)
    part_ids, columns = np.unique(table[:, 1], return_inverse=True)
    if len(table) != len(image_ids) * len(part_ids):
        raise damaged(path, "it does not have a line for each part of each image")
    parts = np.full((len(image_ids), len(part_ids), 2), np.nan, np.float32)
    parts[rows, columns] = np.where(table[:, 4:] == 1, table[:, 2:4], np.nan)
    return parts


_VOTES = "attributeLabels_continuous.mat"
_BASE, _VAL, _CLASSES = 430, 215, 717

SUN = Release(
    name="SUN",
    home="https://cs.brown.edu/~gmpatter/sunattributes.html",
    folders=("SUNAttributeDB", "SUN"),
    marks=(_VOTES, "attributes.mat"),
    expected=f"images.mat, attributes.mat and {_VOTES}",
    image_folder="images",
)


def read_sun(folder: Path) -> Dataset:
    """A task for each attribute, present if most of an image's voters saw it, and one for the scene."""
    paths = release.strings(release.read_mat(SUN.file(folder, "images.mat"), "images")["images"])
    names = release.strings(release.read_mat(SUN.file(folder, "attributes.mat"), "attributes")["attributes"])
    votes = release.read_mat(SUN.file(folder, _VOTES), "labels_cv")["labels_cv"]
    if votes.shape != (len(paths), len(names)) or not ((votes >= 0) & (votes <= 1)).all():
        raise damaged(folder / _VOTES, f"it is not {len(paths)} x {len(names)} shares between 0 and 1")
    scenes, classes = np.unique(["/".join(path.split("/")[1:-1]) for path in paths], return_inverse=True)
    shares = pd.DataFrame(votes).groupby(classes).mean().to_numpy()

    shuffled = np.random.default_rng(0).permutation(len(scenes))
    groups = np.split(shuffled, [len(scenes) * _BASE // _CLASSES, len(scenes) * (_BASE + _VAL) // _CLASSES])
    # The images are a separate download, which unpacks beside the labels' folder.
    beside = not (folder / "images").is_dir() and (folder / ".." / "images" / paths[0]).is_file()
    return Dataset(
        name=SUN.name,
        tasks=(*names, "scene"),
        labels=np.column_stack([votes > 0.5, classes]).astype(np.int32),
        label_names=(*[NO_YES] * len(names), tuple(scenes.tolist())),
        class_task="scene",
        class_splits=nonempty(dict(zip(("base", "val", "novel"), map(np.sort, groups), strict=True))),
        attributes=Attributes(names, (shares > shares.mean()).astype(float)),
        continuous_attributes=Attributes(names, shares),
        images=SUN.images(folder.resolve().parent if beside else folder, paths),
        notes=("An image has an attribute if more than half of its votes say so.",),
    )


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
    files, columns = _celeba_list(path)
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
        column = _celeba_values(identities, names)
        people = sorted(filter(str.isdecimal, column.values), key=int)
        tasks["identity"] = _decode(identities, column, {person: i for i, person in enumerate(people)})
        label_names.append(tuple(people))
    else:
        notes.append(f"There is no identity task: {_IDENTITIES[0]} is absent.")
    if partition := first_file(folder, *_PARTITION):
        part = _decode(partition, _celeba_values(partition, names), {"0": 0, "1": 1, "2": 2})
        splits = {name: np.flatnonzero(part == i) for i, name in enumerate(CLASS_SPLITS)}
    else:
        notes.append(f"The rows are not split: {_PARTITION[0]} is absent.")
    above_images = folder / "Img" if (folder / "Img" / CELEBA.image_folder).is_dir() else folder
    return Dataset(
        name=CELEBA.name,
        tasks=tuple(tasks),
        labels=as_matrix(list(tasks.values())),
        label_names=tuple(label_names),
        class_task="identity" if identities else None,
        splits=nonempty(splits),
        images=CELEBA.images(above_images, names, PartialFiles),
        notes=tuple(notes),
    )


def _celeba_list(path: Path) -> tuple[Column, list[Column]]:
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


def _celeba_values(path: Path, names: list[str]) -> Column:
    """The value for each image in a file of names and values."""
    files, columns = _celeba_list(path)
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


class _Lists(Release):
    def is_in(self, folder: Path) -> bool:
        """Whether the folder's lists name WordNet classes, since many other folders have a train.csv too."""
        heads = [read_text(folder / mark)[:200] for mark in self.marks if (folder / mark).is_file()]
        return any(re.search(rb"\n\W*n\d{8}", head) and b"filename" in head.lower() for head in heads)


MINI_IMAGENET = _Lists(
    name="miniImageNet",
    home="https://github.com/twitter-research/meta-learning-lstm",
    folders=("miniImageNet", "mini-imagenet"),
    marks=tuple(f"{split}.csv" for split in CLASS_SPLITS),
    expected="train.csv, val.csv and test.csv, each with the columns filename and label",
    image_folder="images",
)


def read_mini_imagenet(folder: Path) -> Dataset:
    """The class of each image. The three lists are the base, validation and novel classes."""
    paths, labels, splits = list[str](), [], {}
    for split in CLASS_SPLITS:
        path = MINI_IMAGENET.file(folder, f"{split}.csv")
        columns = {column.name.lower(): column for column in read_table(path, Reading(header=True)).columns}
        files, classes = columns.get("filename"), columns.get("label")
        if not files or not classes or min(files.filled, classes.filled) < len(files.codes):
            raise damaged(path, "it does not have a filename and a label in each row")
        splits[split] = len(paths) + np.arange(len(files.codes))
        paths += files.cells()
        labels += classes.cells()
    names, codes = np.unique(labels, return_inverse=True)
    class_splits = disjoint_class_splits(codes, splits)
    if not class_splits:
        raise damaged(folder, "its three lists share classes")
    name, images = MINI_IMAGENET.name, MINI_IMAGENET.images(folder, paths)
    return of_classes(name, names.tolist(), codes, splits=splits, class_splits=class_splits, images=images)


READERS = {
    AWA2: read_awa2,
    CELEBA: read_celeba,
    CUB: read_cub,
    MINI_IMAGENET: read_mini_imagenet,
    SUN: read_sun,
}
