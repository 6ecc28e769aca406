"""What few-shot runs are tested on, and which distances are measured."""

from dataclasses import dataclass

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least
from jaxtask.studies._shared.episodes import EvaluationSettings
from jaxtask.studies.rivals import RivalSettings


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
