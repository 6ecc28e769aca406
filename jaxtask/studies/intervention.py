"""Do extra labels help most on the tasks that are far from training? After Hu et al., arXiv 2403.03535."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least
from jaxtask._core.notes import Note, reported
from jaxtask.runs.run import Run
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.studies._classifiers import as_tested
from jaxtask.studies._tasks import class_attributes, tad, training_tasks
from jaxtask.studies.evaluation import accuracies_of, draw_episodes

__all__ = ["Intervention", "InterventionSettings", "compare_interventions", "intervene"]

_RESAMPLES = 1000


@dataclass(frozen=True)
class InterventionSettings:
    """Settings for ``intervene``. The defaults are our choice, not the paper's.

    Attributes:
        evaluation: The test episodes. Their shot is what every task starts with.
        extra: Extra support images per class for a chosen task.
        share: The share of tasks that get extra images.
        worst: The share of episodes, the least accurate, that the "worst" outcome averages.
        train_tasks: How many training tasks a distance is averaged over.
    """

    evaluation: EvaluationSettings = EvaluationSettings(episodes=defaults.TASKS)  # noqa: RUF009 (it is frozen)
    extra: int = 4
    share: float = 0.2
    worst: float = 0.05
    train_tasks: int = defaults.TRAIN_TASKS

    def __post_init__(self) -> None:
        require_at_least(self, extra=1, train_tasks=1)
        if not (0 < self.share < 1 and 0 < self.worst < 1):
            raise InputError(f"share and worst must lie between 0 and 1, not {self.share}, {self.worst}.")


@reported
class Intervention(NamedTuple):
    """The result of ``intervene``: the accuracy gained from extra labels.

    Attributes:
        summary: For each ``score`` and ``outcome`` ("mean" or "worst"): the accuracy ``without`` extra
            labels, with them on ``random`` tasks and on the ``chosen`` ones, and the ``gain`` of the last
            over random tasks with its paired 95% interval, ``low`` to ``high``.
        episodes: Each episode's accuracy ``before`` and ``after``, and its scores.
        notes: What was left out or assumed.
    """

    summary: pd.DataFrame
    episodes: pd.DataFrame
    notes: tuple[Note, ...]


def intervene(
    run: Run,
    settings: InterventionSettings | None = None,
    *,
    scores: Mapping[str, Callable[[np.ndarray], np.ndarray]] | None = None,
) -> Intervention:
    """Gives extra support images to the tasks with the highest exact TAD, and to as many random tasks.

    Each episode is run with and without them, on the same queries. ``scores`` adds other ways to choose:
    each takes tasks ``[n, way]`` of class indices and returns a number for each, higher for harder.
    """
    settings = settings or InterventionSettings()
    run = as_tested(run, settings.evaluation)
    test, shot = settings.evaluation, settings.evaluation.shot or run.settings.shot
    more, notes = draw_episodes(run, replace(test, shot=shot + settings.extra))
    attributes, way = class_attributes(run.dataset), more.classes.shape[1]
    train = training_tasks(attributes, run.classes, way=way, count=settings.train_tasks, seed=test.seed)
    values = {"tad": tad(attributes, more.classes, train)}
    values |= {name: score(more.classes) for name, score in (scores or {}).items()}
    fewer = more._replace(support=more.support[..., :shot])
    before, after = (accuracies_of(run.episode_logits(each), each, run.dataset) for each in (fewer, more))
    summary = compare_interventions(before, after, values, settings)
    episodes = pd.DataFrame(values | {"before": before, "after": after})
    return Intervention(summary, episodes, (*run.notes, *notes))


def compare_interventions(
    before: np.ndarray,
    after: np.ndarray,
    scores: Mapping[str, np.ndarray],
    settings: InterventionSettings | None = None,
) -> pd.DataFrame:
    """Builds ``Intervention.summary`` from each episode's scores and its accuracy before and after.

    The random control is an expectation over all choices of tasks, so it adds no sampling noise.

    >>> before, after = np.array([0.2, 0.8] * 50), np.full(100, 0.8)
    >>> table = compare_interventions(before, after, {"own": -before}, InterventionSettings(share=0.5))
    >>> table.loc[0, ["without", "random", "chosen"]].astype(float).round(2).tolist()
    [0.5, 0.65, 0.8]
    """
    settings = settings or InterventionSettings()
    for name, values in [("before", before), ("after", after), *scores.items()]:
        if np.shape(values) != (len(before),) or len(before) < 2 or not np.isfinite(values).all():
            raise InputError(f"{name!r} must hold a finite number for each of 2 or more episodes.")
    both, everything = np.stack([before, after]), np.arange(len(before))
    resample = partial(bootstrap, n_resamples=_RESAMPLES, method="percentile", rng=settings.evaluation.seed)

    def gain(chosen: np.ndarray, share: float, episodes: np.ndarray) -> float:
        own, chance = both[:, episodes], chosen[episodes]
        return _lowest(own, chance, share) - _lowest(own, chance.mean(), share)

    rows = []
    for name, score in scores.items():
        chosen = _choose(np.asarray(score), settings.share)
        for outcome, share in ("mean", 1.0), ("worst", settings.worst):
            levels = (_lowest(both, chance, share) for chance in (0.0, settings.share, chosen))
            low, high = resample((everything,), partial(gain, chosen, share)).confidence_interval
            rows.append((name, outcome, *levels, gain(chosen, share, everything), low, high))
    columns = ["score", "outcome", "without", "random", "chosen", "gain", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


def _choose(score: np.ndarray, share: float) -> np.ndarray:
    """Each task's chance of the labels: 1 above the cut, and at the cut an equal part of what is left."""
    _, level, count = np.unique(-score.astype(float), return_inverse=True, return_counts=True)
    return np.clip((share * len(score) - (count.cumsum() - count)) / count, 0, 1)[level]


def _lowest(both: np.ndarray, chance: np.ndarray | float, share: float) -> float:
    """The mean of the lowest ``share`` of accuracies, where an episode gets extra labels with ``chance``."""
    chance = np.broadcast_to(chance, both.shape[1])
    values, mass = both.ravel(), np.concatenate([1 - chance, chance]) / len(chance)
    order = values.argsort() if share < 1 else slice(None)
    return float(values[order] @ np.diff(np.minimum(mass[order].cumsum(), share), prepend=0) / share)
