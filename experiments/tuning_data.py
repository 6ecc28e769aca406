"""Seven sets of labelled texts, two of images, and seeded draws from them.

DATA holds emotion/ (Saravia et al.), sst/, banking_data/, TREC.train.all, TREC.test.all, custrev.all,
EN_train.tsv, EN_test.tsv (Amazon counterfactual), CLINC's data_full.json, trashnet/ and omniglot/.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import jaxtask

TESTED = 700
"""At most so many rows test a model."""


def _spaced(path):
    lines = path.read_text("latin-1").splitlines()
    return pd.DataFrame([line.split(" ", 1) for line in lines if line[2:].strip()], columns=["label", "text"])


def _halves(table):
    shuffled = table.sample(frac=1, random_state=0)
    return shuffled[1000:], shuffled[:1000]


def _tables(root, pattern, columns, **options):
    paths = (root / pattern.format(split) for split in ("train", "test"))
    return [pd.read_csv(path, **options).iloc[:, :2].set_axis(columns, axis=1) for path in paths]


def _images(folder, classes):
    """The files of the first classes, each of which is a folder. A third are for testing."""
    files = [(str(path), str(path.parent)) for path in sorted(folder.rglob("*.[jp][pn]g"))]
    table = pd.DataFrame(files, columns=["image", "label"])
    table = table[table.label.isin(table.label.unique()[:classes])].sample(frac=1, random_state=0)
    return table[len(table) // 3 :], table[: len(table) // 3]


SETS = {
    "TrashNet": lambda root: _images(root / "trashnet", 6),
    "Omniglot": lambda root: _images(root / "omniglot" / "train", 40),
    "Emotion": lambda root: _tables(root, "emotion/{}.txt", ["text", "label"], sep=";"),
    "TREC": lambda root: [_spaced(root / f"TREC.{split}.all") for split in ("train", "test")],
    "Banking77": lambda root: _tables(root, "banking_data/{}.csv", ["text", "label"]),
    "CLINC": lambda root: [
        pd.DataFrame(json.loads((root / "data_full.json").read_text())[split], columns=["text", "label"])
        for split in ("train", "test")
    ],
    "Counterfactual": lambda root: _tables(root, "EN_{}.tsv", ["text", "label"], sep="\t", quoting=3),
    "Reviews": lambda root: _halves(_spaced(root / "custrev.all")),
    "SST-5": lambda root: _tables(
        root, "sst/sst_{}.txt", ["label", "text"], sep="\t", header=None, quoting=3
    ),
}


@cache
def _read(root, name):
    return [table.astype(str) for table in SETS[name](Path(root))]


def draw(root, name, size, seed, split):
    """Rows to learn from, and rows to score. A ``size`` such as "8/class" draws so many of each class.

    The split "val" is other training rows, on which settings are chosen, and "test" is the set's own.
    """
    train, test = _read(root, name)
    shuffled = train.sample(frac=1, random_state=seed)
    count, _, each = size.partition("/")
    learned = shuffled.groupby("label").head(int(count)) if each else shuffled[: int(count)]
    others = shuffled.drop(learned.index) if split == "val" else test.sample(frac=1, random_state=0)
    return learned, others[:TESTED]


def with_test_split(learned, scored):
    """Both as one data set, with the splits "train" and "test"."""
    table = pd.concat([learned, scored]).assign(
        split=np.repeat(["train", "test"], [len(learned), len(scored)])
    )
    return jaxtask.load(table.reset_index(drop=True), text=[*{"text"} & {*table}], class_column="label")
