"""The real data on which estimates are checked, as features of an encoder. Each set has two parts.

The design of the estimates is settled on the "design" part, and the "report" part gives the docs' figures.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtask.data import Dataset, load
from jaxtask.runs import extract_features

ENCODER = "facebook/dinov2-small"
FACES, TEST_FACES = 12_000, 4000


class Pool(NamedTuple):
    """Pilots are drawn from ``rows``. Other images are ``test``, or else the rest of ``rows``.

    ``shifted`` are CelebA's own test faces, in which some attributes are far more common.
    """

    dataset: Dataset
    features: np.ndarray
    rows: np.ndarray
    test: np.ndarray | None
    shifted: np.ndarray | None = None


def faces(folder):
    """The first training and test faces that are on disk, which need not be all of CelebA's."""
    data = load(folder)
    here = np.array([Path(data.images.name(row)).exists() for row in data.rows()])
    train, test = (rows[here[rows]] for rows in map(data.rows, ("train", "test")))
    return data.subset(np.concatenate([train[:FACES], test[:TEST_FACES]]))


def pool(name, root, part, model=ENCODER):
    """CelebA's parts are alternate attributes; those of CUB and Omniglot are different classes."""
    if name == "CelebA":
        data = faces(Path(root, "celeba"))
        features = extract_features(data, model, image_size=98).values
        columns = range(40) if part == "all" else range(part == "report", 40, 2)
        tasks, names = (tuple(each[i] for i in columns) for each in (data.tasks, data.label_names))
        return Pool(
            Dataset(name, tasks, data.labels[:, columns], names),
            features,
            *np.split(data.rows("train"), [-TEST_FACES]),
            data.rows("test"),
        )
    folder, size = {"CUB": ("cub-sample", 98), "Omniglot": ("omniglot", 56)}[name]
    data = load(Path(root, folder))
    data = data.subset(np.isin(data.rows(), data.class_rows("base")) == (part == "design"))
    features = extract_features(data, model, image_size=size).values
    classes = Dataset(name, ("class",), data.classes[:, None], (data.class_names,), "class")
    return Pool(classes, features, classes.rows(), None)
