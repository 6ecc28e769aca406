"""miniImageNet (Vinyals et al. 2016), in the lists of Ravi and Larochelle (2017)."""

import re
from pathlib import Path

import numpy as np

from jaxtask._core.reading import Reading
from jaxtask.data._readers.release import Release, damaged
from jaxtask.data._tables.formats import read_table
from jaxtask.data._tables.text import read_text
from jaxtask.data.dataset import Dataset
from jaxtask.data.splits import disjoint_class_splits

_SPLITS = ("train", "val", "test")


class _Lists(Release):
    def is_in(self, folder: Path) -> bool:
        """Whether the folder's lists name WordNet classes, since many other folders have a train.csv too."""
        heads = [read_text(folder / mark)[:200] for mark in self.marks if (folder / mark).is_file()]
        return any(re.search(rb"\n\W*n\d{8}", head) and b"filename" in head.lower() for head in heads)


MINI_IMAGENET = _Lists(
    name="miniImageNet",
    home="https://github.com/twitter-research/meta-learning-lstm",
    folders=("miniImageNet", "mini-imagenet"),
    marks=tuple(f"{split}.csv" for split in _SPLITS),
    expected="train.csv, val.csv and test.csv, each with the columns filename and label",
    image_folder="images",
)


def read_mini_imagenet(folder: Path) -> Dataset:
    """The class of each image. The three lists are the base, validation and novel classes."""
    paths: list[str] = []
    labels, splits = [], {}
    for split in _SPLITS:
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
    return Dataset(
        name=MINI_IMAGENET.name,
        tasks=("class",),
        labels=codes[:, None].astype(np.int32),
        label_names=(tuple(names.tolist()),),
        class_task="class",
        splits=splits,
        class_splits=class_splits,
        images=MINI_IMAGENET.images(folder, paths),
    )
