"""What the two uses of TAD share: training tasks, and intervals over the same episodes."""

from collections.abc import Callable

import jax
import numpy as np

from jaxtask.data import Attributes
from jaxtask.studies._classes import with_marginals
from jaxtask.studies._run import Run
from jaxtask.studies._tasks import random_tasks

_RESAMPLES = 1000


def training_tasks(run: Run, *, way: int, count: int, seed: int) -> tuple[Attributes, np.ndarray]:
    """The attributes of a few-shot run's data, and tasks of the classes that it was trained on."""
    require_few_shot(run)
    attributes = with_marginals(run.dataset).attributes
    assert attributes is not None
    base = run.classes[attributes.known[run.classes].any(axis=1)]
    if not len(base):
        raise ValueError(f"No attribute of a base class of {run.dataset.name} is known. Add some.")
    return attributes, random_tasks(jax.random.key(seed), base, way, count)


def require_few_shot(run: Run) -> None:
    """Refuses a supervised run."""
    if not run.settings.few_shot:
        raise ValueError(
            f"{run.folder} is a supervised run, which cannot learn new classes. "
            "Train a few-shot method, such as --method protonet."
        )


def resampled(statistic: Callable[[np.ndarray], float], count: int, seed: int) -> tuple[float, float, float]:
    """A statistic of episodes ``0..count-1``, given their indices, and its 95% bootstrap interval."""
    rng = np.random.default_rng(seed)
    low, high = np.quantile(
        [statistic(rng.integers(count, size=count)) for _ in range(_RESAMPLES)], [0.025, 0.975]
    )
    return statistic(np.arange(count)), float(low), float(high)
