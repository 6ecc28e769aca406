"""How well a trained few-shot model will do on classes of which only the attributes are known."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeCV

from jaxtask import metrics
from jaxtask._core.errors import InputError, listing, suggest
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Attributes, Dataset, ensure_class_splits, load, load_class_table
from jaxtask.data.loading import Data, TableSource
from jaxtask.features.precomputed import Precomputed
from jaxtask.runs import open_run
from jaxtask.runs.run import Run, own_images, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings, ForecastSettings
from jaxtask.studies import _choices, _tasks
from jaxtask.studies._choices import FEWEST_CLASSES, Choices
from jaxtask.studies.evaluation import draw_episodes

__all__ = ["Forecast", "ForecastSettings", "forecast"]

_LEVEL, _CONFIDENCE = 0.9, 0.95  # of a task's intervals, and of the overall accuracy
_REPEATS = 3  # episodes of each validation task
_MOST_PAIRS = 10**7
_MOST_VALIDATION_PAIRS = 10**6
_TRAIN_TASKS = 2000
_PENALTIES = np.logspace(-3, 1.5, 19)  # times the attributes' total variance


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


def forecast(
    run: Run | str | os.PathLike[str],
    settings: ForecastSettings | None = None,
    *,
    table: TableSource | Dataset | None = None,
    attributes: TableSource | Dataset | None = None,
    data: Data | None = None,
    allow_changed_images: bool = False,
    reading: Reading = GUESSING,
) -> Forecast:
    """Forecasts a few-shot run's accuracy on tasks of its novel classes, or of the classes of a ``table``.

    A ridge map, fitted on the base classes, places each class in the model's feature space by its attributes.
    The odds that one class is taken for another are fitted to the model's answers on the validation classes.
    No image of a class that is forecast is opened.

    Args:
        run: A run, or its folder.
        settings: Which tasks to forecast.
        table: A class table of the new classes.
        attributes: A class table for the run's own classes. Its split is ignored.
        data: As for ``open_run``, if ``run`` is a folder. So is ``allow_changed_images``.
        reading: How to read the two tables.
    """
    settings = settings or ForecastSettings()
    if table is None and attributes is None:
        reading.refuse("--table or --attributes")
    if not isinstance(run, Run):
        moved = attributes if isinstance(attributes, str | os.PathLike) else None
        run = open_run(run, data, attributes=moved, allow_changed_images=allow_changed_images)
    require_few_shot(run)
    if attributes is not None:
        described = load(run.dataset, attributes=attributes, reading=reading)
        run = replace(run, data=replace(described, class_splits=run.dataset.class_splits))
    if table is not None and not isinstance(table, Dataset):
        table = load_class_table(table, reading=reading)
    return _forecast(run, settings, table)


def _forecast(run: Run, settings: ForecastSettings, table: Dataset | None) -> Forecast:
    roles, source = _assign_roles(run, table, settings.named_tasks), table or run.dataset
    tasks = _chosen_tasks(run, roles, settings)
    way, val_way = tasks.shape[1], min(tasks.shape[1], len(roles.val))
    seen = run.dataset
    if not isinstance(run.base, Precomputed):  # Those have a row for each row of the whole data.
        seen = seen.subset(np.isin(seen.classes, [*roles.base, *roles.val]))
    seen = replace(seen, class_splits={"val": roles.val})
    rows = np.flatnonzero(np.isin(seen.classes, roles.base) & own_images(run, seen).readable)
    placement = _fit_map(roles.own, seen.classes[rows], run.features(rows, seen))

    count, shot, query = settings.validation_tasks, settings.shot, settings.query
    test = EvaluationSettings("val", count, val_way, shot, query, settings.seed)
    episodes, drawn = draw_episodes(run, test, seen, repeats=_REPEATS)
    tried, called = episodes.classes[::_REPEATS], run.episode_logits(episodes, seen).argmax(-1)
    answers = (called[..., None] == np.arange(val_way)).mean(2).reshape(-1, _REPEATS, val_way, val_way)
    known, new = _standardised(
        _terms(placement, roles.own, tried, settings), _terms(placement, roles.unseen, tasks, settings)
    )
    choices, notes = Choices(tried, known, answers), [*run.notes, *roles.notes, *drawn]
    weights = _choices.fit_weights(choices, np.ones(tried.shape, bool))
    held_out = _choices.held_out_accuracy(choices, weights)
    if val_way < way or np.isnan(held_out).any():
        reaches, overall_reach = [np.inf, np.inf], np.inf
        notes.append(
            f"The intervals are 0 to 1: {len(roles.val)} validation classes are too few to check a {way}-way "
            f"forecast, which takes {way + FEWEST_CLASSES}. Treat the accuracies as rough."
        )
    else:  # All tasks share the error of the general level, so it does not average out over them.
        counts = np.array([len(roles.val), len(np.unique(tasks))])
        shift, overall_reach = _choices.overall_reach(choices, weights, counts, _CONFIDENCE)
        reaches = _choices.task_reaches(choices, held_out, _LEVEL)
        reaches = [_choices.widened(reach, shift, _LEVEL) for reach in reaches]

    confusion = _choices.confusion_of(new, weights)
    order = np.argsort(_choices.accuracy_of(confusion), kind="stable")
    found, pairs = _tables(np.array(source.class_names, object), tasks[order], confusion[order], reaches)
    task, accuracy = np.arange(len(tried)).repeat(_REPEATS), choices.accuracy.ravel()
    validation = pd.DataFrame({"task": task + 1, "forecast": held_out[task], "accuracy": accuracy})
    overall = found.accuracy.mean()
    low, high = _choices.interval(overall, overall_reach)
    summary = {
        "run": run.folder.name,
        "method": run.settings.method,
        "data": source.name,
        "way": way,
        "shot": episodes.support.shape[-1],
        "query": episodes.query.shape[-1],
        "classes": len(roles.pool),
        "attributes": roles.own.shape[1],
        "base_classes": len(roles.base),
        "validation_classes": len(roles.val),
        "validation_way": val_way,
        **_skill(validation),
        "overall": overall,
        "overall_low": low,
        "overall_high": high,
    }
    if summary["error"] >= summary["constant_error"]:
        notes.append(
            "On validation classes the attributes did not tell hard tasks from easy ones. Trust the general "
            "level and the intervals, but not the order of tasks or pairs."
        )
    return Forecast(pd.DataFrame([summary]), found, pairs, tasks[order], validation, as_notes(notes))


class _Roles(NamedTuple):
    """Classes by their part in a forecast. None of ``pool`` is among ``base`` or ``val``.

    Attributes:
        base: The run's classes whose prototypes the map is fitted to.
        val: The run's classes on whose episodes the forecast is fitted and checked.
        pool: The classes to forecast: the table's, or else the run's.
        named: ``[tasks, way]`` of the pool; empty if tasks are to be sampled.
        own: ``[the run's classes, attributes]``, without gaps.
        unseen: ``[the table's classes, attributes]``, or ``own`` again.
        notes: What was left out or assumed.
    """

    base: np.ndarray
    val: np.ndarray
    pool: np.ndarray
    named: np.ndarray
    own: np.ndarray
    unseen: np.ndarray
    notes: list[str]


def _assign_roles(run: Run, table: Dataset | None, named_tasks: Sequence[Sequence[str]]) -> _Roles:
    """Divides the classes of a run's data, and of a class table if there is one."""
    dataset = ensure_class_splits(run.dataset, val=False)  # A run that takes no steps may have no split.
    source, splits = _tasks.with_marginals(table) if table else dataset, dataset.class_splits
    notes = [*dataset.notes[len(run.dataset.notes) :], *(source.notes if table else ())]
    own, unseen, left_out = _shared_attributes(dataset, table)
    notes += left_out
    names, known = np.array(source.class_names, object), ~np.isnan(unseen)
    named = _tasks.named_tasks(source, named_tasks, np.flatnonzero(known.any(axis=1)))
    pool = np.unique(named) if named.size else _pool(dataset, source)
    if len(blank := pool[~known[pool].any(axis=1)]):
        notes.append(f"Left out {listing(names[blank])}: none of their attributes is known.")
        pool = np.setdiff1d(pool, blank)
    if "val" not in splits and table is None and not named.size and len(pool) >= FEWEST_CLASSES + 2:
        # The rest stand in for validation classes.
        pool = np.sort(np.random.default_rng(0).permutation(pool)[max(FEWEST_CLASSES, len(pool) // 2) :])
    if len(partly := pool[~known[pool].all(axis=1)]):
        notes.append(
            f"Unknown attributes of {listing(names[partly])} are taken to be the base classes' mean. "
            "The intervals do not widen for that."
        )

    asked = np.isin(np.array(dataset.class_names, object), names[pool])
    usable = ~asked & ~np.isnan(own).all(axis=1)
    if not run.settings.fits_head and len(seen := splits["base"][asked[splits["base"]]]):
        notes.append(
            f"The run was trained on {listing(dataset.class_names[i] for i in seen)}. "
            "The forecast treats them as unseen, so it is likely too low."
        )
    base, val = (held[usable[held]] for held in (splits["base"], splits.get("val", splits["novel"])))
    if "val" not in splits and len(val) < FEWEST_CLASSES:
        raise InputError(
            "A forecast is fitted on classes that the run was not trained on, and this run has no 'val' "
            f"classes and too few novel ones to spare {FEWEST_CLASSES}. Give a table of new classes "
            "(--table), or train again with a class table whose 'split' column has 'val'."
        )
    if "val" not in splits:
        notes.append(
            f"The run has no 'val' classes, so the {len(val)} other novel classes stand in for them."
        )
    if min(len(base), len(val)) < FEWEST_CLASSES:
        raise InputError(
            f"A forecast needs {FEWEST_CLASSES} base and {FEWEST_CLASSES} validation classes with "
            f"attributes, apart from those that it is for. There are {len(base)} and {len(val)}. "
            "Train with more classes."
        )
    usual = np.ma.masked_invalid(own[base]).mean(axis=0)
    own, unseen = (np.where(np.isnan(x), usual.data, x)[:, ~np.ma.getmaskarray(usual)] for x in (own, unseen))
    if not np.ptp(own[base], axis=0).any():
        raise InputError("The base classes do not differ in any attribute. Add some that tell them apart.")
    return _Roles(base, val, pool, named, own, unseen, notes)


def _pool(dataset: Dataset, source: Dataset) -> np.ndarray:
    """The novel classes; of a table without them, all but those that the run learned from."""
    if "novel" in source.class_splits:
        return source.class_splits["novel"]
    used = {dataset.class_names[i] for split in ("base", "val") for i in dataset.class_splits.get(split, ())}
    return np.array([i for i, name in enumerate(source.class_names) if name not in used], int)


def _is_binary(values: np.ndarray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _shared_attributes(dataset: Dataset, table: Dataset | None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The attributes that both have, in one order, and as coarse for the fit as for the forecast."""
    own, notes = _tasks.class_attributes(dataset, continuous=True).one_hot(), []
    if table is None:
        return own.values, own.values, []
    new = _tasks.class_attributes(table, continuous=True).one_hot()
    if _is_binary(new.values) and not _is_binary(own.values):
        own = _tasks.class_attributes(dataset).one_hot()
        own = own._replace(values=np.floor(own.values + 0.5))
        notes.append(f"{table.name} holds only yes and no, so the run's attributes are read that way too.")
    shared = [name for name in own.names if name in new.names]
    if not shared:
        raise InputError(
            f"{table.name} has none of the attributes of {dataset.name}, so rename its columns. "
            f"For {new.names[0]!r}: {suggest(new.names[0], own.names)}"
        )
    if extra := [name for name in new.names if name not in shared]:
        notes.append(f"Left out {listing(extra)} of {table.name}: the run's classes lack them.")
    if len(shared) < len(own.names):
        notes.append(
            f"The forecast is fitted on the {len(shared)} of {len(own.names)} attributes in {table.name}."
        )
    first, second = (x.values[:, [x.names.index(name) for name in shared]] for x in (own, new))
    return first, second, notes


def _chosen_tasks(run: Run, roles: _Roles, settings: ForecastSettings) -> np.ndarray:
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
    return _tasks.different_tasks(jax.random.key(settings.seed), roles.pool, way, count)


class _Map(NamedTuple):
    """The attributes of the ``base`` classes, and the ``ridge`` map from those to their prototypes."""

    base: np.ndarray
    ridge: RidgeCV


def _fit_map(attributes: np.ndarray, labels: np.ndarray, features: np.ndarray) -> _Map:
    classes = np.unique(labels)
    prototypes = np.stack([features[labels == label].mean(0, float) for label in classes])
    # A rotation that keeps every distance, and leaves no more columns than classes.
    axes, lengths, _ = np.linalg.svd(prototypes - prototypes.mean(0), full_matrices=False)
    base = attributes[classes]
    return _Map(base, RidgeCV(base.var(0).sum() * _PENALTIES).fit(base, axes * lengths / (lengths[0] or 1)))


def _terms(fitted: _Map, attributes: np.ndarray, tasks: np.ndarray, settings: ForecastSettings) -> np.ndarray:
    """``[tasks, way, way, terms]``: what the odds of mistaking one class for another may depend on."""
    way, terms = tasks.shape[1], {}
    if "map" in settings.terms:
        places = fitted.ridge.predict(attributes)
        terms["map"] = np.stack([cdist(places[task], places[task]) for task in tasks])
    if "attributes" in settings.terms:
        terms["attributes"] = np.stack([cdist(attributes[t], attributes[t], "cityblock") for t in tasks])
    if "closeness" in settings.terms:
        terms["closeness"] = np.asarray(metrics.task_closeness(attributes, tasks=tasks))[:, None, None]
    if "tad" in settings.terms:
        both, base = Attributes((), np.vstack([fitted.base, attributes])), np.arange(len(fitted.base))
        train = _tasks.training_tasks(both, base, way=way, count=_TRAIN_TASKS, seed=settings.seed)
        terms["tad"] = _tasks.tad(both, tasks + len(base), train)[:, None, None]
    by_pair = [np.broadcast_to(terms[name], (*tasks.shape, way)) for name in settings.terms]
    return np.stack(by_pair, -1, dtype=float)


def _standardised(known: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """All terms on the scale of the validation pairs, after a constant. A term that did not vary is 0."""
    pairs = known[:, ~np.eye(known.shape[1], dtype=bool)]
    mean, spread = pairs.mean((0, 1)), pairs.std((0, 1))
    return [
        np.insert((x - mean) / np.where(spread > 1e-6, spread, np.inf), 0, 1, axis=-1) for x in (known, new)
    ]


def _tables(
    names: np.ndarray, tasks: np.ndarray, confusion: np.ndarray, reaches: Sequence[float]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    i, j = np.triu_indices(tasks.shape[1], 1)
    mutual, accuracy = (confusion[:, i, j] + confusion[:, j, i]) / 2, _choices.accuracy_of(confusion)
    couples = np.sort(np.stack([tasks[:, i], tasks[:, j]], axis=-1))
    ends = (end for reach in reaches for end in _choices.interval(accuracy, reach))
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
    pairs = pairs.sort_values("confusion", ascending=False, kind="stable", ignore_index=True)
    return pd.DataFrame(found), pairs


def _skill(validation: pd.DataFrame) -> dict[str, float]:
    means = validation.groupby("task").mean()
    varies = min(validation.forecast.std(), validation.accuracy.std()) > 1e-9 and means.forecast.notna().all()
    return {
        "validation_accuracy": validation.accuracy.mean(),
        "r": validation.forecast.corr(validation.accuracy) if varies else np.nan,
        "error": ((means.accuracy - means.forecast) ** 2).mean() ** 0.5,
        "constant_error": means.accuracy.std(ddof=0),
    }
