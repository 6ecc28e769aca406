"""The SUN attribute database (Patterson and Hays 2012)."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask.data._readers.release import Release, damaged
from jaxtask.data.dataset import NO_YES, Attributes, Dataset, nonempty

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
    paths = _strings(SUN.file(folder, "images.mat"), "images")
    names = _strings(SUN.file(folder, "attributes.mat"), "attributes")
    votes = _variable(SUN.file(folder, _VOTES), "labels_cv")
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


def _variable(path: Path, name: str) -> np.ndarray:
    from scipy.io import loadmat

    try:
        return loadmat(path)[name]
    except Exception as error:  # SciPy raises half a dozen types for a damaged file.
        raise damaged(path, f"its variable {name!r} cannot be read ({error})") from None


def _strings(path: Path, name: str) -> tuple[str, ...]:
    return tuple(str(np.squeeze(cell)).strip() for cell in _variable(path, name).ravel())
