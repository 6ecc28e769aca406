"""Animals with Attributes 2 (Xian et al. 2018)."""

from pathlib import Path

import numpy as np

from jaxtask.data._readers.release import (
    Release,
    check_values,
    damaged,
    first_file,
    join,
    read_lines,
    read_matrix,
    read_numbered,
)
from jaxtask.data.dataset import NO_YES, Attributes, Dataset, nonempty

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
    _, species = read_numbered(class_list)
    _, names = read_numbered(AWA2.file(folder, "predicates.txt"))
    shape = (len(species), len(names))
    binary = read_matrix(AWA2.file(folder, _BINARY), shape, (0, 1))
    check_values(folder / _BINARY, binary, (0, 1))
    percent = read_matrix(AWA2.file(folder, _CONTINUOUS), shape, (-1, 100))

    test_list = AWA2.file(folder, "testclasses.txt")
    novel = np.unique(_classes_named(test_list, read_lines(test_list), species))
    seen = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(species)), novel))
    val, base = np.split(seen, [len(seen) // 4])

    paths = _image_paths(folder, species)
    if paths:
        classes = join(class_list, species, [path.partition("/")[0] for path in paths])
        notes: tuple[str, ...] = ()
    else:
        classes = np.arange(len(species))
        notes = (
            f"Found neither JPEGImages/ nor {_FILE_NAMES}, so each class counts as one row. Distances are "
            f"exact, but entropies differ from those over images. Get the rest from {AWA2.home}",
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
        notes=notes,
    )


def _classes_named(path: Path, names: list[str], species: list[str]) -> np.ndarray:
    unknown = sorted(set(names) - set(species))
    if unknown:
        raise damaged(path, f"{unknown[0]!r} is not in classes.txt")
    return join(path, species, names)


def _image_paths(folder: Path, species: list[str]) -> list[str]:
    """The images' paths, sorted so that the list of names and the folder give the same rows and splits."""
    listed = first_file(folder, _FILE_NAMES, "AwA2-filenames.txt")
    if listed:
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
    for name, files in found.items():
        if not files:
            raise AWA2.missing(f"{root} has no images of {name}")
    return sorted(f"{name}/{file}" for name, files in found.items() for file in files)


def _split_rows(classes: np.ndarray) -> dict[str, np.ndarray]:
    """AwA2 divides only its classes. This holds out a seeded fifth of each class's images."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    test = np.sort(by_class[::5])
    return nonempty({"train": np.setdiff1d(by_class, test), "test": test})
