"""The settings of the commands on a frozen encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least, require_at_most
from jaxtask.settings import require_choice, require_share

if TYPE_CHECKING:
    from jaxtask.features.opening import Candidate

SCORES = ("knn", "logme", "h_score", "transrate", "leep", "nce")
_MOST_PICKS, _MOST_ENTRIES = 5000, 2**28


@dataclass(frozen=True)
class EstimateSettings:
    """Settings for ``estimate``.

    Attributes:
        model: The encoder, as ``extract_features`` takes it. By default DINOv2-small, or MiniLM for text.
        tasks: The label columns to estimate. By default, every one with enough labelled rows.
        split: The rows to use, or "all". By default, all that the data does not set aside as "val" or "test".
            Data that lacks a split of this name is divided as ``train`` divides it.
        image_size: Resize the whole image to this side, in place of the encoder's published preprocessing.
        max_rows: Sample this many rows if there are more. By default 5,000, or all of a features file.
        at: Also project the accuracy to this many labelled rows.
        shot: Report few-shot accuracy (class prototypes of this many rows each), in place of the head's.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        curve: Also measure the learning curve, which takes about half of the time. ``at`` implies it.
        head: The form of the head, as for ``jaxtask.fit_head``.
        accuracy: Also give the share of rows that could be accepted unchecked at this accuracy.
        keep_copies: Treat duplicates as independent rows. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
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
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_at_least(self, image_size=1, max_rows=4, at=2, shot=1, seed=0)
        require_choice("head", self.head, defaults.HEADS)
        require_share("--accuracy", self.accuracy, 0.95)
        if self.shot and (self.at or self.accuracy):
            flag = "--at projects" if self.at else "--accuracy is for"
            raise InputError(f"{flag} the head, and --shot replaces it. Give one of them.")


@dataclass(frozen=True)
class RankingSettings:
    """Settings for ``rank_models``.

    Attributes:
        task: The target; by default the classes, or the only task.
        split: The rows to use, or "all". By default, all that the data does not set aside as "val" or "test".
            Data that lacks a split of this name is divided as ``train`` divides it.
        by: The score to rank by: the head's "accuracy", or one of ``SCORES``.
        max_rows: Sample this many labelled rows, class by class, if there are more.
        image_size: Resize the whole image to this side, in place of a network's published preprocessing.
            A run keeps its own size.
        subsamples: How many random halves of the rows to rank again, to test the ranking's stability.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        head: The form of the head, as for ``jaxtask.fit_head``.
        keep_copies: Treat duplicates as independent rows. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
    """

    task: str | None = None
    split: str | None = None
    by: str = defaults.RANK_BY
    max_rows: int = defaults.MAX_ROWS
    image_size: int | None = None
    subsamples: int = defaults.SUBSAMPLES
    skip_unreadable: bool = False
    seed: int = 0
    head: str = defaults.HEAD
    keep_copies: bool = False
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_choice("score", self.by, ("accuracy", *SCORES))
        require_at_least(self, max_rows=8, image_size=1, subsamples=1)
        require_choice("head", self.head, defaults.HEADS)


@dataclass(frozen=True)
class PickSettings:
    """Settings for ``pick``.

    Attributes:
        count: How many rows to pick.
        model: The encoder, as for ``estimate``. If the pool is features, the labelled rows' features.
        tasks: The label columns; by default the classes.
        random_share: The share of picks drawn at random, on which accuracy can be measured without bias.
        max_rows: Pick from a random sample of this many rows, so that only these need embedding.
        image_size: Resize the whole image to this side, in place of the encoder's published preprocessing.
        seed: Seeds the samples.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
    """

    count: int
    model: "Candidate | None" = None
    tasks: Sequence[str] | None = None
    random_share: float = defaults.RANDOM_SHARE
    max_rows: int = defaults.POOL_ROWS
    image_size: int | None = None
    seed: int = 0
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_at_least(self, count=1, max_rows=self.count, image_size=1, seed=0)
        require_at_most(self, count=_MOST_PICKS, max_rows=_MOST_ENTRIES // max(2 * self.count, 4000))
        if not 0 <= self.random_share <= 1:
            raise InputError(f"--random-share is from 0 to 1, such as 0.2, not {self.random_share:g}.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    """Settings for ``predict``.

    Attributes:
        image_size: Stretch images to this side, in place of the encoder's published preprocessing.
        tasks: The support's columns to learn; by default its classes.
        head: The form of the head that is fitted to the support, as for ``jaxtask.fit_head``.
        accuracy: Mark as ``accepted`` the rows that can go unchecked at this accuracy.
        false_alarms: The share of ordinary rows that may be wrongly marked ``unknown``.
        keep_copies: Treat the support's duplicates as independent. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``. A run keeps its own.
    """

    image_size: int | None = None
    tasks: Sequence[str] | None = None
    head: str = defaults.HEAD
    accuracy: float | None = None
    false_alarms: float = defaults.FALSE_ALARMS
    keep_copies: bool = False
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_choice("head", self.head, defaults.HEADS)
        require_at_least(self, image_size=4)
        if isinstance(self.tasks, str):
            vars(self)["tasks"] = [self.tasks]
        require_share("--accuracy", self.accuracy, 0.95)
        require_share("--false-alarms", self.false_alarms, defaults.FALSE_ALARMS)
