"""The names of splits, and seeded splits for data sets that lack them."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.sampling import draw_share
from jaxtask.data.dataset import Dataset, nonempty

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The split that each usual name of a folder, a file or a cell stands for.
SPLIT_WORDS = {
    **SPLIT_NAMES,
    **dict.fromkeys(("dev", "devel", "development", "eval", "evaluation", "validate"), "val"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
}
CLASS_SPLITS = {"train": "base", "val": "val", "test": "novel"}


def distinct_splits(splits: Mapping[str, str]) -> dict[str, str]:
    """Resolves names that map to one split: the more common word gets it, and the others keep their names.

    >>> distinct_splits({"eval": "val", "val": "val", "train1": "train", "train2": "train"})
    {'eval': 'eval', 'val': 'val', 'train1': 'train', 'train2': 'train'}
    """
    keys = {name: re.sub(r"[\W\d_]", "", name.lower()) for name in splits}
    by_use = sorted(splits, key=lambda name: (keys[name] in SPLIT_NAMES, -len(name)))
    owners = {splits[name]: keys[name] for name in by_use}
    return {
        name: split if keys[name] in SPLIT_NAMES or keys[name] == owners[split] else name
        for name, split in splits.items()
    }


def disjoint_class_splits(classes: np.ndarray, splits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The classes of each split of rows, if several splits have classes and share none."""
    held = {CLASS_SPLITS[name]: classes[splits[name]] for name in CLASS_SPLITS if name in splits}
    groups = nonempty({name: np.unique(own[own >= 0]) for name, own in held.items()})
    if len(groups) < 2 or np.bincount(np.concatenate(list(groups.values()))).max() > 1:
        return {}
    return groups


def ensure_row_splits(dataset: Dataset, *, val: bool = True, test: bool = True, seed: int = 0) -> Dataset:
    """Adds any missing "train", "val" and "test" splits of the rows, with a note that says what was drawn.

    Unsplit data is divided 70 / 10 / 20% per class, keeping groups and known duplicates together. Existing
    test rows are kept, unless their group is in training. ``val=False`` or ``test=False`` skips that split.
    """
    dataset, rows = with_groups_apart(dataset), np.arange(len(dataset.labels))
    strata = dataset.classes if dataset.class_task else np.zeros_like(rows)
    shares = {"test": 0.2 if test else 0, "val": 0.125 if val else 0}
    splits, note = _complete(
        dataset.splits, rows, strata, dataset.groups_of(rows), ("train", "test"), shares, "rows", seed
    )
    return with_groups_apart(replace(dataset, splits=splits, notes=dataset.notes + note)) if note else dataset


def with_split(dataset: Dataset, split: str | None) -> Dataset:
    """The data set with this split. A missing one is drawn as training draws it, so the rows agree."""
    if split in ("base", "novel") and split not in dataset.class_splits:
        return ensure_class_splits(dataset, val=False)
    if split in ("train", "test") and split not in dataset.splits:
        return ensure_row_splits(dataset, val=False)
    return with_groups_apart(dataset) if split else dataset


def with_groups_apart(dataset: Dataset) -> Dataset:
    """The data set without any "val" or "test" rows whose group is in an earlier split."""
    if dataset.groups is None or "train" not in dataset.splits:
        return dataset
    splits, notes, met = dict(dataset.splits), [], dataset.groups[dataset.splits["train"]]
    for name in ("val", "test"):
        if len(rows := splits.get(name, met[:0])):
            if (seen := np.isin(dataset.groups[rows], met)).any():
                cause = f"{seen.sum():,} of the {len(rows):,} {name!r} rows share an image or a group with"
                notes.append(Note(f"{cause} an earlier split, and are left out.", "warning"))
            splits[name], met = rows[~seen], np.union1d(met, dataset.groups[rows[~seen]])
    return replace(dataset, splits=nonempty(splits), notes=(*dataset.notes, *notes)) if notes else dataset


def ensure_class_splits(dataset: Dataset, *, val: bool = True, seed: int = 0) -> Dataset:
    """Adds any missing "base", "val" and "novel" splits of the classes, with a note that says what was drawn.

    Unsplit classes are divided 60 / 20 / 20%. Existing novel classes are kept. ``val=False`` skips "val".
    """
    classes = np.unique(dataset.classes[dataset.classes >= 0])
    strata = np.zeros(len(dataset.class_names), int)
    shares = {"novel": 0.2, "val": (0.125 if "novel" in dataset.class_splits else 0.25) if val else 0}
    splits, note = _complete(
        dataset.class_splits, classes, strata, None, ("base", "novel"), shares, "classes", seed
    )
    if note and len(splits["base"]) < 2:
        raise InputError(
            f"The {len(classes)} classes of {dataset.name} were divided into base ones to learn from and "
            "novel ones to test on, which leaves one base class. Few-shot learning needs more classes. To "
            "tell just these apart, train without --method."
        )
    return replace(dataset, class_splits=splits, notes=dataset.notes + note) if note else dataset


def _complete(
    given: Mapping[str, np.ndarray],
    everything: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray | None,
    names: tuple[str, str],
    shares: Mapping[str, float],
    unit: str,
    seed: int,
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Draws each missing split as a share of what is then left for training."""
    train, test = names
    splits = {name: np.asarray(members) for name, members in given.items() if len(members)}
    changes = []
    if train not in splits:
        splits[train] = np.setdiff1d(everything, np.concatenate([everything[:0], *splits.values()]))
        if not len(splits[train]):  # One split holds everything, so it divides nothing.
            splits = {train: everything}
        changes.append(f"{train!r} is the rest")
    if test not in splits and "val" in splits:
        splits[test] = splits.pop("val")
        changes.append(f"its own 'val' {unit} serve as {test!r}")
    rng = np.random.default_rng(seed)
    for name, share in shares.items():
        if share and name not in splits:
            drawn = draw_share(
                rng, strata[splits[train]], None if groups is None else groups[splits[train]], share
            )
            if not drawn.any():
                what = unit if groups is None else f"groups of {unit} (see --group)"
                raise InputError(f"There are too few {what} to set some aside as {name!r}. Add more data.")
            splits[name], splits[train] = splits[train][drawn], splits[train][~drawn]
            changes.insert(0, f"{drawn.sum():,} {unit} were drawn as {name!r} (seed {seed})")
    note = f"The data set lacks a full split of its {unit}: {'; '.join(changes)}."
    return splits, (note,) if changes else ()
