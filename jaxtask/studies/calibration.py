"""Does mixing prototypes with the base classes matched to them help? After Hu et al., arXiv 2403.03535."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least
from jaxtask._core.notes import Note, reported
from jaxtask._core.progress import track
from jaxtask.data import Attributes, Episodes
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.studies._classifiers import as_tested
from jaxtask.studies._intervals import mean_interval
from jaxtask.studies._tasks import class_attributes, training_tasks
from jaxtask.studies.evaluation import accuracies_of, draw_episodes

__all__ = ["Calibration", "CalibrationSettings", "calibrate"]

_TASKS_PER_CALL = 200


@dataclass(frozen=True)
class CalibrationSettings:
    """Settings for ``calibrate``. The defaults are our choice, not the paper's.

    Attributes:
        evaluation: The test episodes. Tuning episodes have the same shape.
        weights: The mixing weights to try on the validation classes. 0 is always tried.
        tuning_episodes: How many episodes of validation classes choose the weight.
        train_tasks: How many training tasks to search.
        nearest_tasks: How many of the nearest training tasks each test task is matched to.
        base_classes: How many of its most often matched base classes each class is mixed with.
    """

    evaluation: EvaluationSettings = EvaluationSettings(episodes=defaults.TASKS)  # noqa: RUF009 (it is frozen)
    weights: Sequence[float] = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
    tuning_episodes: int = defaults.EPISODES
    train_tasks: int = defaults.TRAIN_TASKS
    nearest_tasks: int = 200
    base_classes: int = 5

    def __post_init__(self) -> None:
        require_at_least(self, train_tasks=1, nearest_tasks=1, base_classes=1)
        if not all(0 <= weight <= 1 for weight in self.weights):
            raise InputError(f"The weights must be from 0 to 1, not {self.weights}.")


@reported
class Calibration(NamedTuple):
    """The result of ``calibrate``, for mixtures of "matched", "random" or "all" base classes.

    Attributes:
        summary: For each ``mixture``, and first for "none": its tuned ``weight``, its ``accuracy``, its
            ``gain`` over none and the ``lead`` of "matched" over it, each with a paired 95% interval.
        tuning: The ``accuracy`` on validation classes of each ``mixture`` and ``weight``.
        episodes: Each episode's accuracy, a column for each mixture.
        notes: What was left out or assumed.
    """

    summary: pd.DataFrame
    tuning: pd.DataFrame
    episodes: pd.DataFrame
    notes: tuple[Note, ...]


def calibrate(run: Run, settings: CalibrationSettings | None = None) -> Calibration:
    """Tests moving each support feature to ``(1 - weight) * feature + weight * mixture of base prototypes``.

    The method then predicts as usual. Each mixture gets the weight that does best on the validation classes.
    It needs the attributes of the novel classes at test time, which the plain methods do not.
    """
    settings = settings or CalibrationSettings()
    test, run = settings.evaluation, as_tested(run, settings.evaluation)
    require_few_shot(run)
    if run.model.method.adapts_backbone:
        raise InputError(f"{run.settings.method} has no prototypes to mix: it adapts its whole network.")
    if "val" not in run.dataset.class_splits or test.split == "val":
        raise InputError(
            "Calibration is tuned on 'val' classes and tested on others. Train on data whose classes are "
            "split into base, val and novel, and test on the novel ones."
        )
    tested, notes = draw_episodes(run, test)
    tuned, _ = draw_episodes(run, replace(test, split="val", episodes=settings.tuning_episodes))
    attributes, way = class_attributes(run.dataset), tested.classes.shape[1]
    train = training_tasks(attributes, run.classes, way=way, count=settings.train_tasks, seed=test.seed)
    images, base = run.images(), np.unique(train)
    readable = np.flatnonzero(images.readable)
    features = run.model.embed(images, readable)
    prototypes = np.stack([features[run.dataset.classes[readable] == label].mean(0) for label in base])

    def accuracy_of(episodes: Episodes, shares: np.ndarray, weight: float) -> np.ndarray:
        support, query = (np.searchsorted(readable, rows) for rows in (episodes.support, episodes.query))

        def take(i: np.ndarray) -> list[np.ndarray]:
            mixture = np.expand_dims(np.tensordot(shares[i], prototypes, 1), i.ndim + 1)
            return [(1 - weight) * features[support[i]] + weight * mixture, features[query[i]]]

        return accuracies_of(
            run.model.map_episodes(episodes, features.ndim == 2, take), episodes, run.dataset
        )

    def mixtures(episodes: Episodes) -> dict[str, np.ndarray]:
        matched = matched_classes(attributes, episodes.classes, train, settings)[..., base]
        random = np.random.default_rng(test.seed).permuted(matched, axis=-1)
        return {"matched": matched, "random": random, "all": np.full_like(matched, 1 / len(base))}

    grid = itertools.product(mixtures(tuned).items(), sorted({0.0, *settings.weights}))
    trials = [(name, weight, accuracy_of(tuned, shares, weight).mean()) for (name, shares), weight in grid]
    tuning = pd.DataFrame(trials, columns=["mixture", "weight", "accuracy"])
    best = tuning.loc[tuning.groupby("mixture").accuracy.idxmax()].set_index("mixture").weight
    weights, shares = {"none": 0.0, **best.to_dict()}, mixtures(tested)
    shares = {"none": shares["all"], **shares}
    accuracy = pd.DataFrame({name: accuracy_of(tested, shares[name], weights[name]) for name in shares})
    rows = [
        {"mixture": name, "weight": weights[name], "accuracy": own.mean()}
        | mean_interval("gain", own - accuracy["none"])
        | mean_interval("lead", accuracy["matched"] - own)
        for name, own in accuracy.items()
    ]
    return Calibration(pd.DataFrame(rows), tuning, accuracy, (*run.notes, *notes))


def matched_classes(
    attributes: Attributes, tasks: np.ndarray, train: np.ndarray, settings: CalibrationSettings | None = None
) -> np.ndarray:
    """``[tasks, way, classes]``: each class's shares of the base classes most often matched to it.

    They are counted over the training tasks that are nearest to its task.

    >>> attributes = Attributes(("flies", "swims"), np.array([[1.0, 0], [0, 1], [0, 0.9], [0.9, 0]]))
    >>> matched_classes(attributes, np.array([[2, 3]]), np.array([[0, 1]])).tolist()
    [[[0.0, 1.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0]]]
    """
    settings = settings or CalibrationSettings()
    if train.shape[1] < tasks.shape[1]:
        raise InputError(f"{tasks.shape[1]}-way tasks need as many base classes to match. Lower the way.")
    values, known, found = attributes.values, attributes.known, []
    for start in track(starts := range(0, len(tasks), _TASKS_PER_CALL), "Matching", len(starts)):
        some = tasks[start : start + _TASKS_PER_CALL]
        distances = metrics.task_distance_matrix(values, novel_tasks=some, train_tasks=train, where=known)
        count = min(settings.nearest_tasks, len(train))
        for task, near in zip(some, np.argpartition(distances, count - 1)[:, :count], strict=True):
            why = metrics.explain_task_distance(values, novel_task=task, train_tasks=train[near], where=known)
            found.append(np.asarray(why.matched))
    shares = np.stack(found)
    np.put_along_axis(shares, np.argsort(-shares, kind="stable")[..., settings.base_classes :], 0, axis=-1)
    return shares / shares.sum(-1, keepdims=True)
