"""The settings of the commands on a frozen encoder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least, require_at_most
from jaxtask.settings import Precision, require_choice, require_share

if TYPE_CHECKING:
    from jaxtask.features.opening import Candidate

SCORES = ("knn", "logme", "h_score", "transrate", "leep", "nce")
_MOST_PICKS, _MOST_ENTRIES = 5000, 2**28


def recalls_of(given: Any) -> dict[str, float]:
    """Each class's recall, from a dict, or from one or more texts.

    >>> recalls_of(["fraud=0.9", "a=b=.5"]), recalls_of({1: 0.8})
    ({'fraud': 0.9, 'a=b': 0.5}, {'1': 0.8})
    """
    texts = [f"{name}={share}" for name, share in given.items()] if isinstance(given, Mapping) else given
    recalls = {}
    for text in texts if isinstance(texts, list | tuple) else [texts]:
        if not (found := re.fullmatch(r"(?s)(.+)=\s*(\d*\.?\d+)", str(text))):
            raise InputError(f"--recall takes a class and a share, as in fraud=0.9, not {text!r}.")
        recalls[found[1].strip()] = share = float(found[2])
        require_share("--recall", share, 0.9)
    return recalls


@dataclass(frozen=True)
class EstimateSettings:
    """Settings for ``estimate``.

    Attributes:
        model: The encoder: a Hugging Face name[@revision], a folder of weights, a run, an .npy or .npz file
            of embeddings, tfidf or untrained:BACKBONE. Default: facebook/dinov2-small, or
            sentence-transformers/all-MiniLM-L6-v2 for English text, or a multilingual model for other text.
            In Python, also an array or a function, as for ``extract_features``.
        tasks: A label column to estimate. Default: all with enough labels.
        split: Use only the train, val or test rows, the rows of the base or novel classes, or all. Data that
            lacks the split is divided as for training. Default: all rows that the data does not set aside.
        image_size: Resize the whole image to this many pixels a side. Default: the model's own size and crop.
        max_rows: Use a sample of at most N rows. Default: 5000, or all for a file of embeddings.
        at: Also project the accuracy to N labelled rows.
        shot: Estimate few-shot accuracy instead, with K examples per class.
        skip_unreadable: Skip unreadable images instead of stopping.
        seed: The random seed, for samples and for untrained backbones.
        curve: Also measure the learning curve, which takes about half of the time. ``at`` implies it.
        head: The classifier to fit on frozen embeddings: linear, kernel, prototypes, or auto to choose by
            cross-validation.
        accuracy: Also report the share of predictions that need no review to reach this accuracy, such as
            0.95.
        keep_copies: Treat duplicates as independent rows, instead of keeping them in the same fold.
        precision: The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs.
        recall: Also report the share of rows to review in order to find this share of a class, as in
            fraud=0.9. In Python, also a dict.
        tune: Also fine-tune the encoder, and measure what that gains. Default: for text, if the frozen head
            leaves 10 points of error or more, for about a minute.
    """

    model: "Candidate | None" = None
    tasks: Sequence[str] | None = None
    split: str | None = None
    image_size: int | None = None
    max_rows: int | None = None
    at: int | None = None
    shot: int | None = None
    skip_unreadable: bool = False
    seed: int = 0
    curve: bool = True
    head: str = defaults.HEAD
    accuracy: float | None = None
    keep_copies: bool = False
    precision: Precision = "float32"
    recall: Sequence[str] | Mapping[Any, float] = ()
    tune: bool | None = None

    def __post_init__(self) -> None:
        require_at_least(self, image_size=1, max_rows=4, at=2, shot=1, seed=0)
        require_choice("head", self.head, defaults.HEADS)
        require_share("--accuracy", self.accuracy, 0.95)
        if (recalls_of(self.recall) or self.at or self.accuracy) and self.shot:
            flag = "--at projects" if self.at else f"--{'accuracy' if self.accuracy else 'recall'} is for"
            raise InputError(f"{flag} the head, and --shot replaces it. Give one of them.")


@dataclass(frozen=True)
class RankingSettings:
    """Settings for ``rank_models``.

    Attributes:
        task: The target; by default the classes, or the only task.
        split: Use only the train, val or test rows, the rows of the base or novel classes, or all. Data that
            lacks the split is divided as for training. Default: all rows that the data does not set aside.
        by: The score to rank by: accuracy, knn, logme, h_score, transrate, leep or nce.
        max_rows: Use a sample of at most N labelled rows, drawn class by class.
        image_size: Resize the whole image to this many pixels a side. A run keeps its own size. Default: the
            model's own size and crop.
        subsamples: Check the ranking's stability on N random halves of the rows.
        skip_unreadable: Skip unreadable images instead of stopping.
        seed: The random seed, for samples and for untrained backbones.
        head: The classifier to fit on frozen embeddings: linear, kernel, prototypes, or auto to choose by
            cross-validation.
        keep_copies: Treat duplicates as independent rows, instead of keeping them in the same fold.
        precision: The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs.
    """

    task: str | None = None
    split: str | None = None
    by: str = "accuracy"
    max_rows: int = defaults.MAX_ROWS
    image_size: int | None = None
    subsamples: int = 20
    skip_unreadable: bool = False
    seed: int = 0
    head: str = defaults.HEAD
    keep_copies: bool = False
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        require_choice("score", self.by, ("accuracy", *SCORES))
        require_at_least(self, max_rows=8, image_size=1, subsamples=1)
        require_choice("head", self.head, defaults.HEADS)


@dataclass(frozen=True)
class PickSettings:
    """Settings for ``pick``.

    Attributes:
        count: The number of rows to pick.
        model: The encoder: a Hugging Face name[@revision], a folder of weights, a run, an .npy or .npz file
            of embeddings, tfidf or untrained:BACKBONE. Default: facebook/dinov2-small, or
            sentence-transformers/all-MiniLM-L6-v2 for English text, or a multilingual model for other text.
            In Python, if the pool is features, the labelled rows' features.
        tasks: A label column to pick for. Default: the class column, or the folder names.
        random_share: The share of rows to pick at random, so that accuracy can be measured fairly.
        max_rows: Pick from a random sample of at most N rows, so that only these need embedding.
        image_size: Resize the whole image to this many pixels a side. Default: the model's own size and crop.
        seed: The random seed.
        precision: The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs.
    """

    count: int
    model: "Candidate | None" = None
    tasks: Sequence[str] | None = None
    random_share: float = 0.2
    max_rows: int = 20_000
    image_size: int | None = None
    seed: int = 0
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        require_at_least(self, count=1, max_rows=self.count, image_size=1, seed=0)
        require_at_most(self, count=_MOST_PICKS, max_rows=_MOST_ENTRIES // max(2 * self.count, 4000))
        if not 0 <= self.random_share <= 1:
            raise InputError(f"--random-share is from 0 to 1, such as 0.2, not {self.random_share:g}.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    """Settings for ``predict``.

    Attributes:
        image_size: Resize the whole image to this many pixels a side. Default: the model's own size and crop.
        tasks: A label column of ``support`` to learn. Default: the class column, or the folder names.
        head: The classifier to fit on frozen embeddings: linear, kernel, prototypes, or auto to choose by
            cross-validation.
        accuracy: Mark the predictions that need no review to reach this accuracy, such as 0.95.
        false_alarms: The share of ordinary rows that may be wrongly marked as an unknown class.
        keep_copies: Treat duplicates as independent rows, instead of keeping them in the same fold.
        precision: The network's precision. bfloat16 is faster on GPUs, TPUs and new CPUs. A run keeps its
            own.
        recall: Flag the rows to review in order to find this share of a class, as in fraud=0.9. In Python,
            also a dict.
        probabilities: Add a column p_CLASS with the probability of each class.
    """

    image_size: int | None = None
    tasks: Sequence[str] | None = None
    head: str = defaults.HEAD
    accuracy: float | None = None
    false_alarms: float = defaults.FALSE_ALARMS
    keep_copies: bool = False
    precision: Precision = "float32"
    recall: Sequence[str] | Mapping[Any, float] = ()
    probabilities: bool = False

    def __post_init__(self) -> None:
        recalls_of(self.recall)
        require_choice("head", self.head, defaults.HEADS)
        require_at_least(self, image_size=4)
        if isinstance(self.tasks, str):
            vars(self)["tasks"] = [self.tasks]
        require_share("--accuracy", self.accuracy, 0.95)
        require_share("--false-alarms", self.false_alarms, defaults.FALSE_ALARMS)
