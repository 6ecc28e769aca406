"""The real data on which the head and the estimates are checked, as features of an encoder.

The design is settled on the "design" part, and the "report" part gives the docs' figures. Features are kept
in the data's folder, as ``features/NAME.npy``.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask.data import Dataset, load
from jaxtask.runs import extract_features

ENCODER = "facebook/dinov2-small"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FACES, TEST_FACES = 12_000, 4000
PARTS = {
    "design": ("CelebA", "CUB", "Omniglot", "Banking77", "TREC"),
    "report": ("CelebA", "CUB", "Omniglot", "miniImageNet", "CLINC", "Emotion"),
}


class Pool(NamedTuple):
    """Pilots are drawn from ``rows``. Other examples are ``test``, or else the rest of ``rows``.

    ``shifted`` are CelebA's own test faces, in which some attributes are far more common.
    """

    dataset: Dataset
    features: np.ndarray
    rows: np.ndarray
    test: np.ndarray | None = None
    shifted: np.ndarray | None = None


def pool(name, root, part):
    """CelebA's parts are alternate attributes, and those of CUB and Omniglot are different classes."""
    root = Path(root)
    if name == "CelebA":
        data = faces(root / "celeba")
        features = kept(root, name, lambda: extract_features(data, ENCODER, image_size=98).values)
        columns = range(40) if part == "all" else range(part == "report", 40, 2)
        tasks, names = (tuple(each[i] for i in columns) for each in (data.tasks, data.label_names))
        return Pool(
            Dataset(name, tasks, data.labels[:, columns], names),
            features,
            *np.split(data.rows("train"), [-TEST_FACES]),
            data.rows("test"),
        )
    if name in TEXTS:
        data = texts_of(name, root)
        features = kept(root, name, lambda: extract_features(data, TEXT_ENCODER).values)
        return Pool(
            classes(name, data.classes, data.class_names), features, *map(data.rows, ("train", "test"))
        )
    folder, size = {"CUB": ("cub-sample", 98), "Omniglot": ("omniglot", 56)}.get(name, (name, 98))
    data = load(root / folder)
    if name == "miniImageNet":
        data = data.subset(pd.Series(data.classes).groupby(data.classes).head(100).index)
    features = kept(root, name, lambda: extract_features(data, ENCODER, image_size=size).values)
    rows = data.rows()
    if name in PARTS["design"]:
        rows = rows[np.isin(rows, data.class_rows("base")) == (part == "design")]
    return Pool(classes(name, data.classes, data.class_names), features, rows)


def classes(name, codes, names):
    return Dataset(name, ("class",), codes[:, None], (tuple(map(str, names)),), "class")


def kept(root, name, compute):
    if not (path := root / "features" / f"{name}.npy").exists():
        path.parent.mkdir(exist_ok=True)
        np.save(path, compute())
    return np.load(path)


def features_of(texts):
    """By the encoder of text."""
    return extract_features(
        Dataset("texts", (), np.zeros((len(texts), 0), int), (), texts=texts), TEXT_ENCODER
    ).values


def faces(folder):
    """The first training and test faces that are on disk, which need not be all of CelebA's."""
    data = load(folder)
    here = np.array([Path(data.images.name(row)).exists() for row in data.rows()])
    train, test = (rows[here[rows]] for rows in map(data.rows, ("train", "test")))
    return data.subset(np.concatenate([train[:FACES], test[:TEST_FACES]]))


def banking(root):
    splits = (
        load(root / "banking_data" / f"{name}.csv", class_column="category") for name in ("train", "test")
    )
    return [list(zip(each.texts, np.array(each.class_names)[each.classes], strict=True)) for each in splits]


def clinc(root):
    splits = json.loads((root / "clinc" / "data_full.json").read_text())
    return splits["train"], splits["test"]


def trec(root):
    files = [root / "trec" / f"TREC.{split}.all" for split in ("train", "test")]
    return [[line.split(" ", 1)[::-1] for line in file.read_text("latin-1").splitlines()] for file in files]


def emotion(root):
    def lines(name):
        return (root / "emotion" / f"{name}.txt").read_text("utf-8").split("\n")[:-1]

    return [list(zip(lines(f"{s}_text"), lines(f"{s}_labels"), strict=True)) for s in ("train", "test")]


TEXTS = {"Banking77": banking, "CLINC": clinc, "TREC": trec, "Emotion": emotion}


def texts_of(name, root):
    """A set of messages, with its own splits."""
    train, test = TEXTS[name](Path(root))
    texts, labels = zip(*train, *test, strict=True)
    names, codes = np.unique(labels, return_inverse=True)
    splits = dict(zip(("train", "test"), np.split(np.arange(len(codes)), [len(train)]), strict=True))
    return replace(classes(name, codes, names), texts=texts, splits=splits)
