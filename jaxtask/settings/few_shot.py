"""The settings of the studies that test runs, and of those on few-shot tasks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing, require_at_least, require_at_most

if TYPE_CHECKING:
    from jaxtask.models import Pretrained


@dataclass(frozen=True)
class EvaluationSettings:
    """What to test on. The defaults follow Chen et al. (2019). All but ``split`` are for few-shot runs.

    Attributes:
        split: The split to test on. Default: the test rows, or the novel classes for a few-shot run; all
            classes of other data that has no novel ones.
        episodes: The number of test episodes.
        way: The number of classes in a test episode. Default: the run's own.
        shot: The number of support images per class in a test episode. Default: the run's own.
        query: The number of query images per class. Default: 15, or fewer for small classes.
        seed: The random seed. Runs that are tested with one seed on the same data get the same episodes.
        transductive: Whether a transductive method sees an episode's queries together. Default: as trained.
        unbalanced: Whether the classes' shares of the queries are drawn at random, from Dirichlet(2).
            Default: balanced, but a table with a transductive method shows both kinds.
        method: A classifier to put on the run's backbone: simpleshot, logistic, ridge, bdcspn, laplacianshot,
            tim, alpha-tim or ptmap. Several are compared. Default: the run's own method.
    """

    split: str | None = None
    episodes: int = defaults.EPISODES
    way: int | None = None
    shot: int | None = None
    query: int | None = None
    seed: int = 0
    transductive: bool | None = None
    unbalanced: bool | None = None
    method: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.method, list | tuple):
            methods = tuple(dict.fromkeys(self.method))
            vars(self)["method"] = methods if len(methods) > 1 else next(iter(methods), None)
        if self.episodes < 2:
            raise InputError(f"An interval needs at least 2 episodes, not {self.episodes}.")
        require_at_most(self, episodes=defaults.MOST_EPISODES)
        require_at_least(self, way=2, shot=1, query=1, seed=0)


@dataclass(frozen=True)
class RivalSettings:
    """Settings for ``measure_rivals``. The defaults are our choice; Hu et al.'s probe is a ResNet-101.

    Attributes:
        probe: The pretrained ResNet for ``rivals``, by its name or folder.
        image_size: The image size for ``rivals``, in pixels.
        task2vec_tasks: The number of episodes that Task2Vec measures, which is slow; 0 for none.
        task2vec_samples: The number of images per episode that Task2Vec takes gradients on. Default: all.
        task2vec_references: How many training tasks Task2Vec compares each episode with.
    """

    probe: "str | os.PathLike[str] | Pretrained" = defaults.PROBE
    image_size: int = defaults.PRETRAINED_SIZE
    task2vec_tasks: int = 200
    task2vec_samples: int | None = None
    task2vec_references: int = 10

    def __post_init__(self) -> None:
        require_at_least(self, image_size=4, task2vec_tasks=0, task2vec_samples=1, task2vec_references=1)


@dataclass(frozen=True)
class DifficultySettings(EvaluationSettings):
    """Settings for ``measure_difficulty``: those of ``EvaluationSettings``, and the distances to measure.

    Attributes:
        train_tasks: How many training tasks TAD averages over; all of them if there are no more.
        farthest: The share of tasks, farthest first, whose accuracy is compared with that of all.
        images_per_class: The most images per class for d_theta, and per training class for the rivals.
        rivals: If given, FID, EMD and Task2Vec are measured too.
    """

    train_tasks: int = defaults.TRAIN_TASKS
    farthest: float = 0.05
    images_per_class: int = 100
    rivals: RivalSettings | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.farthest <= 0.5:
            raise InputError(f"farthest is a share of the tasks, above 0 and up to 0.5, not {self.farthest}.")
        require_at_least(self, train_tasks=1, images_per_class=2)


_MOST_TASKS = 10**6


def check_tasks(named: Sequence[Sequence[str]], way: int | None, **counts: int) -> None:
    """Refuses named tasks, a way and counts of tasks that are out of range or do not agree."""
    for name, value in {"way": way, **counts}.items():
        if value is not None and not 1 <= value <= _MOST_TASKS:
            raise InputError(f"{name} must be from 1 to {_MOST_TASKS:,}, not {value}.")
    for task in named:
        if isinstance(task, str) or not task or len(set(task)) < len(task):
            raise InputError(f"A task is a list of different class names, which {task!r} is not.")
    if len(ways := {len(task) for task in named} | ({way} if way else set())) > 1:
        raise InputError(
            f"The tasks and the way must agree in size, not be {sorted(ways)}. Score each size separately."
        )


@dataclass(frozen=True)
class DistanceSettings:
    """Which tasks to score. The defaults are Hu et al.'s sizes.

    Attributes:
        named_tasks: Score the task made of these classes. Default: sampled tasks. In Python, a list of such
            lists.
        train_classes: The training classes. Default: the base split, or else those not in ``classes``, or
            else a random half.
        split: The split whose classes the tasks are sampled from.
        way: The number of classes in a sampled task. Default: 5, or all if there are fewer.
        tasks: The number of different tasks to sample, or all if there are no more.
        train_tasks: The number of training tasks to average each distance over, or all if there are no more.
        method: The form of the distance: exact matches two tasks' classes one to one, and marginal compares
            their mean attributes.
        continuous: Use continuous attribute values, without the papers' thresholding.
        explain: How many of the farthest sampled tasks to break down by class and attribute.
        seed: The random seed.
    """

    named_tasks: Sequence[Sequence[str]] = ()
    train_classes: Sequence[str] = ()
    split: str = "novel"
    way: int | None = None
    tasks: int = defaults.TASKS
    train_tasks: int = defaults.TRAIN_TASKS
    method: Literal["exact", "marginal"] = "exact"
    continuous: bool = False
    explain: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        check_tasks(self.named_tasks, self.way, tasks=self.tasks, train_tasks=self.train_tasks)


TERMS = ("map", "attributes", "closeness", "tad")
"""A pair's distance after the ridge map, or by its attributes; its task's closeness, or its task's TAD."""


@dataclass(frozen=True)
class ForecastSettings:
    """Which tasks to forecast.

    Attributes:
        named_tasks: Forecast the task made of these classes. Default: sampled tasks. In Python, a list of
            such lists.
        tasks: The number of different tasks to sample, or all if there are no more.
        way: The number of classes in a test episode. Default: the run's own.
        shot: The number of support images per class in a test episode. Default: the run's own.
        query: The number of query images per class. Default: 15, or fewer for small classes.
        validation_tasks: The number of validation tasks to fit the forecast on, with three episodes each.
        terms: What the odds of a mistake may depend on: "map", "attributes", "closeness" or "tad".
        seed: The random seed.
    """

    named_tasks: Sequence[Sequence[str]] = ()
    tasks: int = defaults.TASKS
    way: int | None = None
    shot: int | None = None
    query: int | None = None
    validation_tasks: int = 400
    terms: Sequence[str] = ("map",)
    seed: int = 0

    def __post_init__(self) -> None:
        check_tasks(self.named_tasks, self.way, tasks=self.tasks)
        if self.way == 1 or any(len(task) == 1 for task in self.named_tasks):
            raise InputError("A task needs 2 or more classes. Give their names with commas between them.")
        if self.validation_tasks < 20:
            raise InputError(f"An interval needs at least 20 validation tasks, not {self.validation_tasks}.")
        if not self.terms or not set(self.terms) <= set(TERMS):
            raise InputError(f"The terms must be some of {listing(TERMS)}, not {self.terms!r}.")


ATTRIBUTES = (
    *("spotted", "striped"),
    *("long", "round", "rectangular", "square"),
    *("furry", "smooth", "rough", "shiny", "metallic", "vegetation", "wooden", "wet"),
)
"""The patterns, shapes and textures of Hu et al.'s supplement, Table 5."""


COLOURS = ("black", "blue", "brown", "gray", "green", "orange", "pink", "red", "violet", "white", "yellow")
"""The colours of that table. The paper omits them from its distances, as CLIP sees too many colours."""


class Prompt(NamedTuple):
    """An attribute's name, a caption of an image that has it, and a caption of one that does not."""

    attribute: str
    present: str
    absent: str


@dataclass(frozen=True)
class AnnotationSettings:
    """Settings for ``annotate``.

    Attributes:
        model: The CLIP model, as a Hugging Face name or a folder.
        attributes: Prompts, or words that complete "a photo of something that is ..." and "... is not ...".
        per_class: Use at most N images per class, drawn at random. Default: all.
        seed: The random seed.
        skip_unreadable: Skip unreadable images instead of stopping.
    """

    model: str | os.PathLike[str] = defaults.CLIP
    attributes: Sequence[str | Prompt] = ATTRIBUTES
    per_class: int | None = None
    seed: int = 0
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, per_class=1)
