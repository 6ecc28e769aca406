"""The class attributes of the zero-shot benchmark (Xian et al. 2018): ``att_splits.mat``."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask.data._readers.release import damaged, read_lines
from jaxtask.data._tables.text import parsing
from jaxtask.data.dataset import Attributes, Dataset, nonempty


def is_att_splits(source: object) -> bool:
    """Whether the source is a ``.mat`` file, which is assumed to be ``att_splits.mat``."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".mat"


def read_att_splits(path: Path) -> Dataset:
    """Reads a row per class. The file's splits list images, so they need labels or class lists beside it."""
    stored = _load(path)
    if not {"original_att", "allclasses_names"} <= stored.keys():
        raise InputError(f"{path} lacks original_att or allclasses_names. Give att_splits.mat, or a CSV.")
    names = [str(np.squeeze(name)).strip() for name in stored["allclasses_names"].ravel()]
    values, notes = np.asarray(stored["original_att"]).T, []
    if values.dtype.kind not in "biuf" or len(values) != len(names) or len(set(names)) < len(names):
        raise damaged(path, "original_att does not have a column of numbers for each different class")
    values = np.where(values == -1, np.nan, values)
    if (values > 1).any():
        values, notes = values / 100, ["original_att is read as percentages, with -1 as unknown."]
    if ((values < 0) | (values > 1)).any():
        raise damaged(path, "original_att holds neither probabilities nor percentages")
    splits = _class_splits(path, stored, names)
    if "test_unseen_loc" in stored and not splits:
        notes.append("The classes are not split: that takes res101.mat or testclasses.txt beside the file.")
    attributes = Attributes(tuple(f"attribute {i + 1}" for i in range(values.shape[1])), values)
    labels = np.arange(len(names), dtype=np.int32)[:, None]
    return Dataset(
        path.stem,
        ("class",),
        labels,
        (tuple(names),),
        "class",
        {},
        splits,
        attributes,
        attributes,
        notes=tuple(notes),
    )


def _load(path: Path, *names: str) -> dict[str, Any]:
    from scipy.io import loadmat

    with path.open("rb") as file, parsing(path):
        return loadmat(file, variable_names=names or None)


def _class_splits(path: Path, stored: dict[str, Any], names: list[str]) -> dict[str, np.ndarray]:
    if "labels" not in stored and (features := path.with_name("res101.mat")).is_file():
        stored = stored | _load(features, "labels")
    held = {}
    for split, images, listed in (
        ("val", "val_loc", "valclasses1.txt"),
        ("novel", "test_unseen_loc", "testclasses.txt"),
    ):
        if images in stored and "labels" in stored:
            if stored[images].max(initial=0) > stored["labels"].size:
                raise damaged(path, f"{images} numbers more images than there are labels")
            held[split] = (
                np.unique(stored["labels"].ravel()[stored[images].ravel().astype(int) - 1]).astype(int) - 1
            )
        elif path.with_name(listed).is_file():
            held[split] = np.flatnonzero(np.isin(names, read_lines(path.with_name(listed))))
    if not len(held.get("novel", ())):
        return {}
    return nonempty({"base": np.setdiff1d(np.arange(len(names)), np.concatenate([*held.values()])), **held})
