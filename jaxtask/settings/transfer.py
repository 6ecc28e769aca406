"""The settings of a transfer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jaxtask._core.errors import InputError, require_at_least, require_at_most
from jaxtask.settings import require_choice
from jaxtask.settings.training import TrainSettings


@dataclass(frozen=True)
class TransferSettings:
    """Settings for ``measure_transfer``.

    Attributes:
        training: How each source's network is trained; ``jaxtask.runs.TRAN_2019`` follows the paper.
        sources: A task to train on. Default: all.
        targets: A task to transfer to. Default: all with at most 20 classes, as each class costs an SVM.
        svm: "jax" fits all targets at once. "sklearn" is the paper's ``LinearSVC``; its stored results are
            reused by either.
        seeds: Train each source N times, with seeds that count up from ``seed``, and average the results.
        max_rows: Use a sample of at most N rows, in which each split keeps its share. Default: all.
    """

    training: TrainSettings = field(default_factory=TrainSettings)
    sources: Sequence[str] | None = None
    targets: Sequence[str] | None = None
    svm: str = "jax"
    seeds: int = 1
    max_rows: int | None = None

    def __post_init__(self) -> None:
        require_choice("SVM", self.svm, ("jax", "sklearn"))
        if not isinstance(self.seeds, int):
            raise InputError(f"seeds is the number of seeds, such as 3, not {self.seeds!r}.")
        require_at_least(self, seeds=1, max_rows=20)
        require_at_most(self, seeds=100)
        if self.training.few_shot or self.training.task is not None or self.training.split:
            raise InputError(
                "Transfer trains supervised networks on its sources: leave method, task and split unset."
            )
