"""How well a trained few-shot model will do on classes of which only the attributes are known."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.data import Dataset, Episodes, ensure_class_splits
from jaxtask.features.precomputed import Precomputed
from jaxtask.runs.run import Run, own_images, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings, ForecastSettings
from jaxtask.studies._episodes import draw_episodes
from jaxtask.studies._tasks import different_tasks
from jaxtask.studies.forecast import _model as _confusion
from jaxtask.studies.forecast._model import fit_terms
from jaxtask.studies.forecast._unseen import Roles, assign_roles

__all__ = ["Forecast", "ForecastSettings", "forecast"]

_LEVEL, _CONFIDENCE = 0.9, 0.95  # of a task's intervals, and of the overall accuracy
_REPEATS = 3  # episodes of each validation task
_MOST_PAIRS = 10**7
_MOST_VALIDATION_PAIRS = 10**6


@reported
class Forecast(NamedTuple):
    """Tasks, the hardest first.

    Attributes:
        summary: One row: what was forecast, from what, and how it did on held-out validation classes: its
            correlation ``r`` with an episode's accuracy, and its ``error`` beside the ``constant_error`` of
            one answer for all, both root mean squares against the mean of a task's episodes. ``overall`` is
            the mean accuracy of the tasks, with a 95% interval from ``overall_low`` to ``overall_high``.
        tasks: A ``task`` number, its ``classes`` and their expected ``accuracy``. ``low`` to ``high`` is a
            90% interval for one episode, and ``mean_low`` to ``mean_high`` for its mean over many.
            ``confusion`` is the share of the queries of its ``confused_pair`` that are taken for each other.
        pairs: The ``confusion`` of a ``first`` and a ``second`` class, over the ``tasks`` that have both.
        members: ``[tasks, way]`` class indices, row for row with ``tasks``.
        validation: For each validation episode: its ``task``, the ``forecast`` of a fit without that task's
            classes, and the ``accuracy``.
        notes: What was left out or assumed.
    """

    summary: pd.DataFrame
    tasks: pd.DataFrame
    pairs: pd.DataFrame
    members: np.ndarray
    validation: pd.DataFrame
    notes: tuple[Note, ...]


def forecast(run: Run, settings: ForecastSettings | None = None, *, table: Dataset | None = None) -> Forecast:
    """Forecasts a few-shot run's accuracy on tasks of its novel classes, or of the classes of a ``table``.

    A ridge map, fitted on the base classes, places each class in the model's feature space by its attributes.
    The odds that one class is taken for another are fitted to the model's answers on the validation classes.
    No image of a class that is forecast is opened.
    """
    settings = settings or ForecastSettings()
    require_few_shot(run)
    divided = ensure_class_splits(
        run.dataset, val=False
    )  # A run that takes no steps may have needed no split.
    roles = assign_roles(divided, table, settings.named_tasks, trained=not run.settings.solved)
    tasks = _tasks(run, roles, settings)
    way, notes = tasks.shape[1], [*run.notes, *divided.notes[len(run.dataset.notes) :], *roles.notes]
    seen = run.dataset
    if not isinstance(run.base, Precomputed):  # Those have a row for each row of the whole data.
        seen = seen.subset(np.isin(seen.classes, np.concatenate([roles.base, roles.val])))
    own_images(run, seen)
    val_way = min(way, len(roles.val))
    test = EvaluationSettings(
        "val", settings.validation_tasks, val_way, settings.shot, settings.query, settings.seed
    )
    episodes, drawn = draw_episodes(
        run, test, replace(seen, class_splits={"val": roles.val}), repeats=_REPEATS
    )
    notes += drawn
    rows = np.flatnonzero(np.isin(seen.classes, roles.base) & run.images(seen).readable)
    terms = fit_terms(settings.terms, roles.own, seen.classes[rows], run.features(rows, seen), settings.seed)

    tried, answers = _answers(run, seen, episodes)
    known, new = _standardised(terms(roles.own, tried), terms(roles.unseen, tasks))
    choices = _confusion.Choices(tried, known, answers)
    weights = _confusion.fit_weights(choices, np.ones(tried.shape, bool))
    held_out = _confusion.held_out_accuracy(choices, weights)
    reaches = _confusion.reaches(choices, held_out, _LEVEL) if val_way == way else (np.inf, np.inf)
    if np.isinf(reaches).any():
        notes.append(
            f"The intervals are 0 to 1: {len(roles.val)} validation classes are too few to check a {way}-way "
            f"forecast, which takes {way + _confusion.FEWEST_CLASSES}. Treat the accuracies as rough."
        )
    else:  # All tasks share the error of the general level, so it does not average out over them.
        shift = _confusion.overall_reach(choices, weights, len(roles.val), _CONFIDENCE)
        reaches = _confusion.widened(reaches[0], shift, _LEVEL), _confusion.widened(reaches[1], shift, _LEVEL)

    confusion = _confusion.confusion_of(new, weights)
    order = np.argsort(_confusion.accuracy_of(confusion), kind="stable")
    found, pairs = _tables(
        np.array((table or seen).class_names, object), tasks[order], confusion[order], reaches
    )
    validation = pd.DataFrame(
        {
            "task": np.arange(1, len(tried) + 1).repeat(_REPEATS),
            "forecast": held_out.repeat(_REPEATS),
            "accuracy": choices.accuracy.ravel(),
        }
    )
    summary = {
        "run": run.folder.name,
        "method": run.settings.method,
        "data": (table or seen).name,
        "way": way,
        "shot": episodes.support.shape[-1],
        "query": episodes.query.shape[-1],
        "classes": len(roles.pool),
        "attributes": roles.own.shape[1],
        "base_classes": len(roles.base),
        "validation_classes": len(roles.val),
        "validation_way": val_way,
        **_skill(validation),
        **_overall(found, tasks, choices, weights, checked=np.isfinite(reaches).all()),
    }
    if summary["error"] >= summary["constant_error"]:
        notes.append(
            "On validation classes the attributes did not tell hard tasks from easy ones. Trust the general "
            "level and the intervals, but not the order of tasks or pairs."
        )
    return Forecast(pd.DataFrame([summary]), found, pairs, tasks[order], validation, as_notes(notes))


def _tasks(run: Run, roles: Roles, settings: ForecastSettings) -> np.ndarray:
    count, way = roles.named.shape if roles.named.size else (settings.tasks, settings.way)
    way = way or max(2, min(run.settings.way, len(roles.pool)))
    if way > len(roles.pool):
        raise InputError(
            f"A {way}-way task cannot be drawn from {len(roles.pool)} unseen classes. "
            "Lower --way, or name the classes with --classes."
        )
    if count * way**2 > _MOST_PAIRS or (
        settings.validation_tasks * min(way, len(roles.val)) ** 2 > _MOST_VALIDATION_PAIRS
    ):
        raise InputError(
            f"Too many pairs of classes: tasks x way x way may be {_MOST_PAIRS:,}, and for validation tasks "
            f"{_MOST_VALIDATION_PAIRS:,}. Lower --count, --validation-tasks or --way."
        )
    if roles.named.size:
        return roles.named
    return different_tasks(jax.random.key(settings.seed), roles.pool, way, count)


def _answers(run: Run, seen: Dataset, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """The validation tasks, and the confusion matrices of their episodes."""
    way, called = episodes.classes.shape[1], run.episode_logits(episodes, seen).argmax(-1)
    answers = (called[..., None] == np.arange(way)).mean(2)
    return episodes.classes[::_REPEATS], answers.reshape(-1, _REPEATS, way, way)


def _standardised(known: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """All terms on the scale of the validation pairs, after a constant. A term that did not vary is 0."""
    pairs = known[:, ~np.eye(known.shape[1], dtype=bool)]
    mean, spread = pairs.mean((0, 1)), pairs.std((0, 1))
    return [
        np.insert((x - mean) / np.where(spread > 1e-6, spread, np.inf), 0, 1, axis=-1) for x in (known, new)
    ]


def _tables(
    names: np.ndarray, tasks: np.ndarray, confusion: np.ndarray, reaches: tuple[float, float]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    i, j = np.triu_indices(tasks.shape[1], 1)
    mutual, accuracy = (confusion[:, i, j] + confusion[:, j, i]) / 2, _confusion.accuracy_of(confusion)
    couples = np.sort(np.stack([tasks[:, i], tasks[:, j]], axis=-1))
    ends = (end for reach in reaches for end in _confusion.interval(accuracy, reach))
    found = {
        "task": np.arange(1, len(tasks) + 1),
        "classes": map(", ".join, names[tasks]),
        "accuracy": accuracy,
        **dict(zip(("low", "high", "mean_low", "mean_high"), ends, strict=True)),
        "confused_pair": map(", ".join, names[couples[np.arange(len(tasks)), mutual.argmax(1)]]),
        "confusion": mutual.max(1),
    }
    pairs = pd.DataFrame(couples.reshape(-1, 2), columns=["first", "second"]).assign(confusion=mutual.ravel())
    pairs = pairs.groupby(["first", "second"], as_index=False).confusion.agg(confusion="mean", tasks="size")
    pairs = pairs.assign(first=names[pairs["first"]], second=names[pairs["second"]])
    return pd.DataFrame(found), pairs.sort_values(
        "confusion", ascending=False, kind="stable", ignore_index=True
    )


def _overall(
    found: pd.DataFrame, tasks: np.ndarray, choices: _confusion.Choices, weights: np.ndarray, *, checked: Any
) -> dict[str, Any]:
    mean, classes = np.mean(found.accuracy.to_numpy()), len(np.unique(tasks))
    reach = _confusion.overall_reach(choices, weights, classes, _CONFIDENCE) if checked else np.inf
    low, high = _confusion.interval(mean, reach)
    return {"overall": mean, "overall_low": low, "overall_high": high}


def _skill(validation: pd.DataFrame) -> dict[str, float]:
    means = validation.groupby("task").mean()
    varies = min(validation.forecast.std(), validation.accuracy.std()) > 1e-9 and means.forecast.notna().all()
    return {
        "validation_accuracy": validation.accuracy.mean(),
        "r": validation.forecast.corr(validation.accuracy) if varies else np.nan,
        "error": ((means.accuracy - means.forecast) ** 2).mean() ** 0.5,
        "constant_error": means.accuracy.std(ddof=0),
    }
