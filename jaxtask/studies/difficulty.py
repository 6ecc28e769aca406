"""Few-shot runs on the same episodes: which is better, and how accuracy falls with distance from training."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from jaxtask._core.cache import timed
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.sampling import some_of_each
from jaxtask.data import Attributes, Dataset, Episodes, load
from jaxtask.data.dataset import NO_YES
from jaxtask.data.episodes import is_unbalanced
from jaxtask.data.loading import Data, TableSource, as_dataset
from jaxtask.runs.run import Run, own_images
from jaxtask.settings.few_shot import DifficultySettings
from jaxtask.studies._classifiers import as_tested
from jaxtask.studies._intervals import mean_interval, paired_differences, student
from jaxtask.studies._tasks import Form, class_attributes, tad, training_tasks
from jaxtask.studies.evaluation import Evaluation, draw_episodes, evaluate, split_of
from jaxtask.studies.rivals import TIMES, measure_rivals

__all__ = ["Difficulty", "DifficultySettings", "measure_difficulty"]

_BINS = 9
_FEWEST_TASKS = 4
_log = logging.getLogger(__name__)


@reported
class Difficulty(NamedTuple):
    """The result of ``measure_difficulty``. Accuracies are from 0 to 1, intervals 95%. Tables may be empty.

    Attributes:
        summary: One row per run, as from ``evaluate``; with several, also its ``difference`` from the first.
        differences: For every two runs, the paired ``difference`` of the better ``run`` from the other.
        accuracies: A row for each episode, and a column for each run.
        distances: A row for each episode, and a column for each distance that could be measured: ``tad``,
            ``marginal_tad``, an APNet's ``d_theta``, and the rivals.
        effects: For each ``distance`` and ``run``: the ``change`` from all tasks to the farthest, the
            ``slope`` and ``intercept`` of accuracy on distance, and Pearson's ``r`` over tasks.
        bins: For each ``distance`` and ``run``, the mean ``accuracy`` in nine bins of equal width.
        times: The ``seconds`` that each ``distance`` took, and the ``feature_seconds`` that it needed first.
        episodes: The episodes on which every run was tested.
        classes: The episodes' class names, ``[episodes, way]``.
        settings: The settings used.
        notes: What was left out or assumed.
        confusion: The confusion table of ``evaluate``, for each ``run``.
        log: The first run's training log.
        unbalanced: If a run is transductive and the settings name no kind of episode: ``accuracies`` on the
            same support with unbalanced queries. ``summary`` then has their mean, ``unbalanced_accuracy``.
    """

    summary: pd.DataFrame
    differences: pd.DataFrame
    accuracies: pd.DataFrame
    distances: pd.DataFrame
    effects: pd.DataFrame
    bins: pd.DataFrame
    times: pd.DataFrame
    episodes: Episodes
    classes: np.ndarray
    settings: DifficultySettings
    notes: tuple[Note, ...]
    confusion: pd.DataFrame
    log: pd.DataFrame
    unbalanced: pd.DataFrame

    @property
    def tasks(self) -> pd.DataFrame:
        """Each episode's ``accuracy`` (``accuracy_RUN`` with several runs), distances and classes."""
        several = len(self.summary) > 1
        accuracies = self.accuracies.rename(columns=lambda run: f"accuracy_{run}" if several else "accuracy")
        unbalanced = self.unbalanced.rename(
            columns=lambda run: f"unbalanced_{run}" if several else "unbalanced"
        )
        table = accuracies.join([unbalanced, self.distances]).assign(classes=[*map(" | ".join, self.classes)])
        return table.rename_axis("episode").reset_index()


def measure_difficulty(
    runs: Sequence[Run],
    settings: DifficultySettings | None = None,
    *,
    target: Data | None = None,
    attributes: TableSource | Dataset | None = None,
    episodes: Episodes | None = None,
) -> Difficulty:
    """Tests few-shot runs on the same episodes, and relates accuracy to each task's distance from training.

    The 95% intervals cover only the sampling of episodes, not other classes or other training seeds. Slow
    steps are cached, so an interrupted call resumes where it stopped.

    Args:
        runs: One or more. The first gives the way and the shot, unless the settings do.
        settings: What to test on, and what to measure.
        target: Another data set to test on. TAD uses the attributes that both have, matched by name.
        attributes: A class table for the runs' data, in place of its own attributes. Its split is ignored.
        episodes: Episodes to test on, in place of new ones.
    """
    asked = settings or DifficultySettings()
    named, settings = _as_tested(_named(runs), asked), replace(asked, method=None)
    runs, target = [*named.values()], None if target is None else as_dataset(target)
    first, given = runs[0], episodes is not None
    apart = [name for name, run in named.items() if not _same_data(run, first)]
    if apart and target is None:
        raise InputError(
            f"{listing(apart)} and {first.folder.name!r} were trained on different data. "
            "Name the data to test them on with --test-data."
        )
    dataset = target or first.dataset
    for run in runs if target is None else ():
        own_images(run, dataset)
    episodes, drawn = draw_episodes(first, settings, target) if episodes is None else (episodes, [])
    if settings.rivals and is_unbalanced(episodes, dataset):
        raise InputError("The rivals need as many images of each class. Measure them on balanced episodes.")
    measured = _measure_distances(named, settings, target, episodes, attributes)

    results: dict[str, Evaluation] = {}
    for name, run in named.items():
        if len(runs) > 1:
            _log.info("Testing %s", name)
        results[name] = evaluate(run, settings, target=target, episodes=episodes)
    accuracies = pd.DataFrame({name: result.details.accuracy for name, result in results.items()})
    summary = pd.concat([result.summary for result in results.values()], ignore_index=True)
    summary = summary.assign(run=[*named], data=dataset.name, split=split_of(dataset, episodes))
    if len(runs) > 1:
        leads = accuracies.sub(accuracies.iloc[:, 0], axis=0)
        paired = pd.DataFrame(mean_interval("difference", leads[name]) for name in named)
        summary = pd.concat([summary.loc[:, :"high"], paired, summary.loc[:, "transductive":]], axis=1)
    unbalanced = pd.DataFrame(index=accuracies.index)
    if settings.unbalanced is None and not given and summary.transductive.any():
        others, drawn = draw_episodes(first, replace(settings, unbalanced=True), target)
        for name, run in named.items():
            unbalanced[name] = evaluate(run, settings, target=target, episodes=others).details.accuracy
        means = pd.DataFrame(mean_interval("unbalanced_accuracy", unbalanced[name]) for name in named)
        summary = summary.join(means.clip(0, 1))
    confusion = pd.concat({name: result.confusion for name, result in results.items()}, names=["run"])

    notes = [*(note for result in results.values() for note in result.notes), *drawn, *measured.notes]
    if len({(run.settings.way, run.settings.shot) for run in runs}) > 1:
        _, way, shot = episodes.support.shape
        notes.append(
            f"The runs were trained for different ways or shots. All are tested at {way}-way {shot}-shot."
        )
    distances = pd.DataFrame(measured.distances, index=accuracies.index)
    usable = distances.loc[:, (distances.count() >= _FEWEST_TASKS) & (distances.nunique() > 1)]
    if left := [name for name in distances if name not in usable]:
        notes.append(f"There are too few different tasks to set accuracy against {listing(left)}.")
    return Difficulty(
        summary=summary,
        differences=paired_differences(accuracies),
        accuracies=accuracies,
        distances=distances,
        effects=effects(accuracies, usable, settings.farthest),
        bins=binned_means(accuracies, usable),
        times=pd.DataFrame(measured.times, columns=TIMES),
        episodes=episodes,
        classes=np.array(dataset.class_names, object)[episodes.classes],
        settings=asked,
        notes=as_notes(notes),
        confusion=confusion.reset_index("run").reset_index(drop=True),
        log=first.log,
        unbalanced=unbalanced,
    )


def _named(runs: Sequence[Run]) -> dict[str, Run]:
    """Each run under as much of the end of its path as tells them all apart."""
    if not runs:
        raise InputError("There is no run to test. Give at least one.")
    for depth in range(1, max(len(run.folder.parts) for run in runs) + 1):
        named = {"/".join(run.folder.parts[-depth:]): run for run in runs}
        if len(named) == len(runs):
            return named
    raise InputError("A run is given twice. Give each once.")


def _as_tested(named: dict[str, Run], settings: DifficultySettings) -> dict[str, Run]:
    """Each run with the classifier of the settings; or with each of several, under the name RUN+METHOD."""
    if isinstance(settings.method, tuple):
        pairs = itertools.product(named, settings.method)
        return {f"{name}+{x}": as_tested(named[name], replace(settings, method=x)) for name, x in pairs}
    named = {name: as_tested(run, settings) for name, run in named.items()}
    if plain := [run.folder for run in named.values() if not run.settings.few_shot]:
        raise InputError(
            f"Supervised runs have no episodes. Evaluate {listing(plain)} alone, on its own rows, or put a "
            "classifier on its backbone with --method."
        )
    return named


def farthest(distance: pd.Series, share: float) -> pd.Index:
    """The farthest ``share`` of measured tasks, rounded up. Ties go to earlier tasks, in random order."""
    return distance.nlargest(math.ceil(round(share * distance.count(), 6))).index


def effects(accuracies: pd.DataFrame, distances: pd.DataFrame, share: float) -> pd.DataFrame:
    """For each distance and run: the farthest tasks' accuracy less that of all, and the fitted line."""
    rows = []
    for name, run in itertools.product(distances, accuracies):
        distance = distances[name].dropna()
        accuracy, chosen = accuracies[run][distance.index], farthest(distance, share)
        far, rest = accuracy[chosen], accuracy.drop(chosen)
        # The farthest tasks are among all, so the change is a multiple of their gap to the rest.
        error = len(rest) / len(accuracy) * math.hypot(far.sem(), rest.sem())
        change = student("change", far.mean() - accuracy.mean(), error, min(len(far), len(rest)) - 1)
        line = stats.linregress(distance, accuracy)
        rows.append(
            {"distance": name, "run": run, **change}
            | student("slope", line.slope, line.stderr, len(distance) - 2)
            | {"intercept": line.intercept, "r": line.rvalue if accuracy.nunique() > 1 else np.nan}
            | {"tasks": len(accuracy), "farthest_tasks": len(far)}
            | {"accuracy": accuracy.mean(), "farthest_accuracy": far.mean()}
        )
    return pd.DataFrame(rows)


def binned_means(accuracies: pd.DataFrame, distances: pd.DataFrame) -> pd.DataFrame:
    """For each distance and run, the means within nine bins of equal width. Empty bins are left out."""
    rows = []
    for name in distances:
        distance = distances[name].dropna()
        _, edges, numbers = stats.binned_statistic(distance, None, "count", _BINS)
        for run, (number, members) in itertools.product(accuracies, distance.groupby(numbers - 1)):
            accuracy = accuracies[run][members.index]
            place = {"start": edges[number], "end": edges[number + 1], "mean_distance": members.mean()}
            mean = mean_interval("accuracy", accuracy)
            rows.append({"distance": name, "run": run, **place, "tasks": len(members), **mean})
    return pd.DataFrame(rows)


class _Measured(NamedTuple):
    """The values of each distance, the rows of ``Difficulty.times``, and notes."""

    distances: dict[str, np.ndarray | pd.Series]
    times: list[tuple[str, int, float, float]]
    notes: list[str]


def _same_data(run: Run, other: Run) -> bool:
    """Whether two runs were trained on one data set, however they split it."""
    if run.digests["labels"] != other.digests["labels"]:
        return False
    return run.data == other.data or run.dataset.class_names == other.dataset.class_names


def _measure_distances(
    runs: dict[str, Run],
    settings: DifficultySettings,
    target: Dataset | None,
    episodes: Episodes,
    table: TableSource | Dataset | None,
) -> _Measured:
    """Measures every distance it can. A failure is an error if that distance was asked for, else a note."""
    found, first, (count, way) = _Measured({}, [], []), next(iter(runs.values())), episodes.classes.shape
    try:
        if not all(_same_data(x, first) and np.array_equal(x.classes, first.classes) for x in runs.values()):
            raise InputError(
                "The runs were trained on different classes: evaluate each alone for its distances."
            )
        source = first.dataset
        if target is None and first.settings.fits_head and not source.class_splits:
            raise InputError("The run took no steps, and its data has no base classes to stand for training.")
    except InputError as reason:
        if table is not None or settings.rivals:
            raise
        return found._replace(notes=[f"No distance from training was measured. {reason}"])
    if table is not None:
        described = load(source, attributes=table)
        found.notes.extend(described.notes[len(source.notes) :])
        source = replace(source, attributes=described.attributes)
    dataset = target or source

    def add(name: str, attributes: Attributes, form: Form, feature_seconds: float = 0) -> None:
        """The rows of ``attributes`` are the classes of the source, and then those of the episodes' data."""
        base, tasks = first.classes, episodes.classes + len(source.class_names)
        train = training_tasks(attributes, base, way=way, count=settings.train_tasks, seed=settings.seed)
        found.distances[name], seconds = timed(partial(tad, attributes, tasks, train, form))
        found.times.append((name, count, seconds, feature_seconds))

    try:
        attributes = _shared_attributes(source, dataset, episodes.classes)
        add("tad", attributes, "exact")
        add("marginal_tad", attributes, "marginal")
        if target or source.attributes is None:
            found.notes.append(f"TAD uses {len(attributes.names):,} attributes: {listing(attributes.names)}.")
    except InputError as reason:
        if table is not None:
            raise
        if source.attributes or dataset.attributes:
            found.notes.append(f"TAD was not measured. {reason}")

    apnets = {name: run for name, run in runs.items() if run.attribute_names}
    for name, run in apnets.items():
        own_images(run, source)
        sides = (source, first.classes), (dataset, episodes.classes)
        predicted, seconds = timed(partial(_predicted_attributes, run, sides, settings.images_per_class))
        add("d_theta" if len(apnets) == 1 else f"d_theta_{name}", predicted, "exact", seconds)

    if settings.rivals:
        own_images(first, source)
        rows = _class_sample(first, source, first.classes, settings.images_per_class)
        rivals = measure_rivals(
            dataset, episodes, training=source.subset(rows), settings=settings.rivals, seed=settings.seed
        )
        found.distances.update(rivals.distances.items())
        found.times.extend(rivals.times.itertuples(index=False, name=None))
    return found


def _shared_attributes(source: Dataset, target: Dataset, novel: np.ndarray) -> Attributes:
    """The attributes that both have, by name: a row for each class of the source, and then of the target."""
    first, second = class_attributes(source), class_attributes(target)
    ours, theirs = _by_name(first), _by_name(second)
    joined = {name: _stacked(ours[name], theirs[name]) for name in ours if name in theirs}
    if not joined:
        raise InputError(
            f"{source.name} and {target.name} have no attribute of the same name. Describe both alike, "
            "as jaxtask annotate does, and give the tables with --attributes and --test-attributes."
        )
    width = max(table.shape[1] for table in joined.values())
    if first.values.ndim == second.values.ndim == 2:
        values = np.stack([table["yes"] for table in joined.values()], axis=1)
    else:
        values = np.stack([np.pad(t, ((0, 0), (0, width - t.shape[1]))) for t in joined.values()], axis=1)
        values[np.isnan(values).any(axis=-1)] = np.nan
    attributes = Attributes(tuple(joined), values)
    known = attributes.known[len(source.class_names) :]
    if blank := [target.class_names[label] for label in np.unique(novel) if not known[label].any()]:
        raise InputError(f"No attribute of {listing(blank)} is known. Add some to the class table.")
    return attributes


def _predicted_attributes(run: Run, sides: Sequence[tuple[Dataset, np.ndarray]], most: int) -> Attributes:
    """For the classes of each data set in turn: APNet's mean over images of the given ones, and else NaN."""
    means = []
    for dataset, classes in sides:
        rows = _class_sample(run, dataset, classes, most)
        by_image = pd.DataFrame(run.predicted_attributes(rows, dataset), dtype=float)
        means.append(by_image.groupby(dataset.classes[rows]).mean().reindex(range(len(dataset.class_names))))
    return Attributes(run.attribute_names, np.concatenate(means))


def _class_sample(run: Run, dataset: Dataset, classes: np.ndarray, most: int) -> np.ndarray:
    """The rows of these classes that the run can read, at most ``most`` of each."""
    rows = np.flatnonzero(np.isin(dataset.classes, classes) & run.images(dataset).readable)
    return some_of_each(rows, dataset.classes, most, seed=0)


def _by_name(attributes: Attributes) -> dict[str, pd.DataFrame]:
    """For each attribute, the classes' distributions over its named values."""
    names, values, labels = attributes
    if values.ndim == 2:
        values, labels = np.stack([1 - values, values], axis=-1), (NO_YES,) * len(names)
    return {
        name: pd.DataFrame(values[:, i, : len(labels[i])], columns=labels[i]) for i, name in enumerate(names)
    }


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    values = first.columns.union(second.columns, sort=False)
    return pd.concat([table.reindex(columns=values, fill_value=0.0) for table in (first, second)])
