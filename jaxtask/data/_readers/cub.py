"""Caltech-UCSD Birds-200-2011 (Wah et al. 2011)."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask.data._readers.release import (
    Release,
    check_values,
    damaged,
    join,
    read_lines,
    read_matrix,
    read_numbered,
    read_numbers,
)
from jaxtask.data.dataset import MISSING, NO_YES, Attributes, Dataset, nonempty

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
    image_ids, paths = read_numbered(CUB.file(folder, "images.txt"))
    class_list = CUB.file(folder, "classes.txt")
    class_ids, species = read_numbered(class_list)
    places = ("attributes.txt", "attributes/attributes.txt", "../attributes.txt")
    attribute_ids, names = read_numbered(CUB.file(folder, *places))

    label_file = CUB.file(folder, "image_class_labels.txt")
    classes = join(class_list, class_ids, _per_image(label_file, image_ids))
    split_file = CUB.file(folder, "train_test_split.txt")
    training = _per_image(split_file, image_ids)
    check_values(split_file, training, (0, 1))
    shares = read_matrix(CUB.file(folder, _MATRIX), (len(species), len(names)), (0, 100)) / 100
    present, visible = _answers(CUB.file(folder, _ANSWERS), image_ids, attribute_ids)

    pictured = np.bincount(classes, minlength=len(species)) > 0
    complete = pictured.all() and (present != MISSING).all()
    binary = _vote(present, visible, classes, shares >= 0.5) if complete else shares >= 0.5
    kept = binary.sum(axis=0) >= _FEWEST_CLASSES
    labelled = visible.any(axis=0)

    notes = []
    if unlisted := len(read_lines(label_file)) - len(paths):
        notes.append(f"Left out {unlisted:,} labelled images that images.txt does not list.")
    if not labelled.all():
        notes.append(f"Left out {(~labelled).sum()} of {len(names)} tasks: no image has a label for them.")
    if not pictured.all():
        notes.append(f"{(~pictured).sum()} of {len(species)} classes have no images and are in no split.")
    if not complete:
        notes.append("Class attributes are the class matrix at 50% or more: image labels are incomplete.")
    if not kept.any():
        kept[:] = True
        notes.append(f"No attribute is present in {_FEWEST_CLASSES} classes, so all are kept.")

    index = class_ids - 1
    class_splits = {"base": index % 2 == 0, "val": index % 4 == 1, "novel": index % 4 == 3}
    return Dataset(
        name=CUB.name,
        tasks=(*(names[i] for i in np.flatnonzero(labelled)), "species"),
        labels=np.column_stack([np.where(visible, present, MISSING)[:, labelled], classes]).astype(np.int32),
        label_names=(*[NO_YES] * labelled.sum(), tuple(species)),
        class_task="species",
        splits=nonempty({"train": np.flatnonzero(training == 1), "test": np.flatnonzero(training == 0)}),
        class_splits=nonempty({name: np.flatnonzero(held & pictured) for name, held in class_splits.items()}),
        attributes=Attributes(tuple(names[i] for i in np.flatnonzero(kept)), binary[:, kept].astype(float)),
        continuous_attributes=Attributes(tuple(names), shares),
        images=CUB.images(folder, paths),
        parts=_parts(folder / "parts" / "part_locs.txt", image_ids),
        notes=tuple(notes),
    )


def _per_image(path: Path, image_ids: np.ndarray) -> np.ndarray:
    table = read_numbers(path, np.int64, first=2)
    return table[join(path, table[:, 0], image_ids), 1]


def _listed(table: np.ndarray, image_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lines of a table whose image is in images.txt, and the row of that image."""
    rows = pd.Index(image_ids).get_indexer(table[:, 0].astype(image_ids.dtype))
    return (table, rows) if (rows >= 0).all() else (table[rows >= 0], rows[rows >= 0])


def _answers(path: Path, image_ids: np.ndarray, attribute_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per image and attribute: the answer (-1 if there is none), and whether the worker saw the part."""
    # Some lines of the official file have an extra field after the first four.
    table, rows = _listed(read_numbers(path, np.int32, first=4), image_ids)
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
    table, rows = _listed(read_numbers(path, np.float64, first=5), image_ids)
    part_ids, columns = np.unique(table[:, 1], return_inverse=True)
    if len(table) != len(image_ids) * len(part_ids):
        raise damaged(path, "it does not have a line for each part of each image")
    parts = np.full((len(image_ids), len(part_ids), 2), np.nan, np.float32)
    parts[rows, columns] = np.where(table[:, 4:] == 1, table[:, 2:4], np.nan)
    return parts
