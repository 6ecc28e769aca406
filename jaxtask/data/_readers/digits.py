"""A small data set that needs no download."""

import numpy as np

from jaxtask.data.dataset import Attributes, Dataset
from jaxtask.data.sources import ImageArrays

_SEGMENTS = {
    "top stroke": "02356789",
    "upper left stroke": "045689",
    "upper right stroke": "01234789",
    "middle stroke": "2345689",
    "lower left stroke": "0268",
    "lower right stroke": "013456789",
    "bottom stroke": "0235689",
}
_SHAPES = {
    "has a loop": "0689",
    "upper loop": "89",
    "lower loop": "68",
    "only straight lines": "147",
    "only curves": "03689",
    "flat top": "57",
    "has a diagonal": "247",
    "same upside down": "018",
}
# The digits that have each label.
_TASKS = {
    "even": {"no": "13579", "yes": "02468"},
    "prime": {"no": "014689", "yes": "2357"},
    "five or more": {"no": "01234", "yes": "56789"},
    "square": {"no": "235678", "yes": "0149"},
    "is zero": {"no": "123456789", "yes": "0"},
    "has a loop": {"no": "123457", "yes": "0689"},
    "only straight lines": {"no": "0235689", "yes": "147"},
    "loops": {"none": "123457", "one": "069", "two": "8"},
    "size": {"small": "0123", "medium": "456", "large": "789"},
    "remainder by three": {"0": "0369", "1": "147", "2": "258"},
    "digit": {digit: digit for digit in "0123456789"},
}
_CLASS_SPLITS = {"base": [0, 1, 2, 3], "val": [4, 5, 6], "novel": [7, 8, 9]}


def digits() -> Dataset:
    """The 1,797 handwritten 8 x 8 digits that come with scikit-learn (Alpaydin and Kaynak 1998).

    The class task is "digit". Ten more tasks, and the class attributes, follow from the digit. Rows are
    split 60 / 10 / 30 at random; digits 0 to 3 are base classes, 4 to 6 validation and 7 to 9 novel.

    >>> digits().tasks[:3]
    ('even', 'prime', 'five or more')
    """
    from sklearn.datasets import load_digits

    source = load_digits()
    by_digit = np.zeros((10, len(_TASKS)), np.int32)
    for task, groups in enumerate(_TASKS.values()):
        for label, members in enumerate(groups.values()):
            by_digit[[int(digit) for digit in members], task] = label
    traits = _SEGMENTS | _SHAPES
    has_trait = [[str(digit) in members for members in traits.values()] for digit in range(10)]
    attributes = Attributes(tuple(traits), np.array(has_trait, float))
    tenth = np.random.default_rng(0).permutation(len(source.target)) % 10
    splits = {"train": tenth < 6, "val": tenth == 6, "test": tenth > 6}
    grey = np.rint(source.images * (255 / 16)).astype(np.uint8)
    return Dataset(
        name="digits",
        tasks=tuple(_TASKS),
        labels=by_digit[source.target],
        label_names=tuple(tuple(groups) for groups in _TASKS.values()),
        class_task="digit",
        splits={name: np.flatnonzero(held) for name, held in splits.items()},
        class_splits={name: np.array(classes) for name, classes in _CLASS_SPLITS.items()},
        attributes=attributes,
        continuous_attributes=attributes,
        images=ImageArrays(np.repeat(grey[..., None], 3, axis=-1)),
    )
