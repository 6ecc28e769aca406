"""The accuracy of a trained run on rows or episodes that it has not seen. Every study tests its runs here."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.sampling import effective_rows, first_of_group
from jaxtask.classify.classifier import scored_rows
from jaxtask.classify.duplicates import find_duplicates, for_episodes, repeats_training, shared_notes
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import episode_rows, is_unbalanced, smallest_class
from jaxtask.data.loading import Data, as_dataset
from jaxtask.metrics.heads import logits_of
from jaxtask.metrics.heads.growth import wilson
from jaxtask.runs import open_run
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.settings.training import fewest_queries, fitting_query
from jaxtask.studies._classifiers import WithClassifier, as_tested, learned_classes
from jaxtask.studies._intervals import mean_interval, reachable

__all__ = ["Evaluation", "EvaluationSettings", "evaluate"]

_CROSS_VALIDATED = (
    "No rows were set aside, so this is the cross-validated accuracy that jaxtask estimate gives."
)
_FOR_A_TEST = " To set test rows aside instead, train again with --split train."
_ON_TRAIN = "The run was trained on the 'train' split, so this accuracy is too high for new data."
_ON_VAL = "The weights were chosen on the 'val' split, so this accuracy is a little high for new data."
_SECONDS_WORTH_KEEPING = 10


@reported
class Evaluation(NamedTuple):
    """A run's accuracy.

    Attributes:
        summary: A row for each task: ``accuracy`` in 0..1, its 95% interval ``low`` to ``high``, and how it
            was measured.
        details: A row for each episode or, of a supervised run, for each label.
        episodes: The episodes; None for a supervised run.
        notes: What was left out or assumed.
        confusion: For each ``label`` and what was ``predicted`` for it: the ``count`` of rows or queries, and
            their ``share`` of the label's.
        log: The run's training log.
        units: For each independent ``unit`` of the test, how many ``predictions`` it has and how many are
            ``right``. A unit is an episode, or else a row or group, which is named by its first row.
    """

    summary: pd.DataFrame
    details: pd.DataFrame
    episodes: Episodes | None
    notes: tuple[Note, ...]
    confusion: pd.DataFrame
    log: pd.DataFrame
    units: pd.DataFrame


def evaluate(
    run: Run | str | os.PathLike[str],
    settings: EvaluationSettings | None = None,
    *,
    target: Data | None = None,
    episodes: Episodes | None = None,
) -> Evaluation:
    """Measures the accuracy of a run or its folder. A few-shot one can take other data, or ``episodes``.

    A frozen classifier that set no rows aside gives its cross-validated accuracy.
    The interval is Student's over episodes, or Wilson's over rows. It omits variation between training seeds.
    """
    run, settings = run if isinstance(run, Run) else open_run(run), settings or EvaluationSettings()
    run = as_tested(run, settings)
    if run.settings.few_shot:
        return _on_episodes(run, settings, None if target is None else as_dataset(target), episodes)
    if target is not None or episodes is not None:
        raise InputError(
            f"{run.folder} is a supervised run, so it is tested on rows of its own data. To score it on "
            f"other labelled rows, use jaxtask predict {run.folder} DATA."
        )
    return _on_rows(run, settings.split)


def _on_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None, episodes: Episodes | None
) -> Evaluation:
    dataset = target or run.dataset
    split = (class_split(dataset, settings) or "all") if episodes is None else "given"
    episodes, drawn = draw_episodes(run, settings, target) if episodes is None else (episodes, [])
    (count, way, shot), query = episodes.support.shape, episodes.query.shape[-1]
    if count < 2:
        raise InputError("An interval needs at least 2 episodes.")
    truth, called = (
        dataset.classes[episodes.query].reshape(count, -1),
        predict_episodes(run, episodes, target),
    )
    accuracies = pd.Series((called == truth).mean(1))
    interval = np.clip([*mean_interval("accuracy", accuracies).values()], 0, 1)
    shape = {"way": way, "shot": shot, "query": query, "episodes": count, "chance": 1 / way}
    shape["unbalanced"] = is_unbalanced(episodes, dataset)
    names = np.array(dataset.class_names, object)[episodes.classes]
    return Evaluation(
        pd.DataFrame([_summary(run, dataset, split, interval, shape)]),
        pd.DataFrame({"episode": range(count), "accuracy": accuracies, "classes": map(" | ".join, names)}),
        episodes,
        as_notes([*run.notes, *dataset.notes, *drawn, *_familiar_classes(run, episodes, target)]),
        _confusion(dataset.class_names, truth, called),
        run.log,
        pd.DataFrame({"unit": range(count), "predictions": way * query, "right": (called == truth).sum(1)}),
    )


def _familiar_classes(run: Run, episodes: Episodes, target: Dataset | None) -> list[str]:
    """Why accuracy on these episodes flatters the run, if it does."""
    if isinstance(run, WithClassifier):
        run = run.original
    if run.settings.fits_head:
        return []
    if target:
        met = sorted({target.class_names[label] for label in episodes.classes.flat} & {*run.class_names})
        text = f"{len(met)} of these classes share a name with a training class, so they may not be new"
        return [f"{text}: {listing(met)}."] if met else []
    if np.isin(episodes.classes, learned_classes(run)).any():
        text = f"The {run.settings.method} run was trained on classes of these episodes"
        return [Note(f"{text}, so its accuracy is too high for new ones.", "warning")]
    return [_ON_VAL] if split_of(run.dataset, episodes) == "val" and "validation" in run.log else []


def _on_rows(run: Run, split: str | None) -> Evaluation:
    """On the rows of a split; or, for a run that set none aside, on the held-out predictions of its heads."""
    dataset, images, tasks = run.dataset, run.images(), run.settings.tasks
    validated = split is None and "test" not in dataset.splits
    split = "train" if validated else split or "test"
    if split not in dataset.splits:
        raise InputError(
            f"{run.folder} has no {split!r} rows, only {listing(dataset.splits)}. Leave out --split."
        )
    labels = task_labels(dataset, run.settings)
    rows, train = (usable_rows(dataset.splits[name], labels, images) for name in (split, "train"))
    for task in np.array(tasks, object)[(labels[rows] < 0).all(0)]:
        raise InputError(f"No {split!r} row of {dataset.name} has a label for {task!r}.")
    notes = [*run.notes, *dataset.notes, *_row_notes(run, split, rows, validated)]
    groups, shared = dataset.groups_of(rows), np.zeros(len(rows), bool)
    if split != "train" and not run.settings.keep_copies:
        shared = repeats_training(find_duplicates(dataset, np.union1d(train, rows), run.frozen), rows)
    if validated:
        groups = trust.answers.groups if (trust := run.classifier.trust) else groups
        outputs = [head.held_out.predictions for head in run.heads.values()]
    elif run.heads:
        outputs = [each.argmax(1) for each in logits_of([*run.heads.values()], run.features(rows))]
    else:
        outputs = [run.model.classify(images, rows)]

    first_rows = rows if groups is None else rows[first_of_group(groups)]
    lines, details, confusions, units = [], {}, {}, {}
    for task, column, output in zip(tasks, labels.T, outputs, strict=True):
        classes, counts = np.unique_counts(column[train][column[train] >= 0])
        own = scored_rows(column[rows], dataset.sampled_at_random(rows))
        truth, called = column[rows][own], classes[output[own]]
        if unseen := int(np.isin(truth, classes, invert=True).sum()):
            notes.append(
                f"{unseen:,} rows have a label of {task!r} that training never saw. They count as errors."
            )
        correct, fresh = called == truth, ~shared[own]
        rest = f" Without them, {task!r} has {correct[fresh].mean():.1%}." if fresh.any() else ""
        notes += shared_notes(shared[own], split, rest)
        worth = effective_rows(correct, None if groups is None else groups[own])
        if validated:
            interval = reachable(run.heads[task].held_out, worth, 0.95)
        else:
            interval = correct.mean(), *wilson(correct.mean(), worth, 0.95)
        majority = np.mean(truth == classes[counts.argmax()])
        shape = {"task": task, "rows": len(truth), "majority_accuracy": majority}
        line = _summary(run, dataset, "cross-validation" if validated else split, interval, shape)
        lines.append(line | ({"head": run.heads[task].form} if run.heads else {}))
        names = dataset.label_names[dataset.task_index(task)]
        by_label = (
            pd.Series(correct).groupby(np.array(names, object)[truth]).agg(accuracy="mean", rows="size")
        )
        details[task] = by_label.reset_index(names="label").sort_values("accuracy", kind="stable")
        confusions[task] = _confusion(names, truth, called)
        by_unit = pd.Series(correct).groupby(first_rows[own]).agg(predictions="size", right="sum")
        units[task] = by_unit.reset_index(names="unit")
    return Evaluation(
        pd.DataFrame(lines),
        _by_task(details),
        None,
        as_notes(notes),
        _by_task(confusions),
        run.log,
        _by_task(units),
    )


def _row_notes(run: Run, split: str, rows: np.ndarray, validated: bool) -> list[str]:
    """Which of a split's rows are not scored, and why accuracy on the others flatters the run, if it does."""
    dataset, notes = run.dataset, list[str]()
    if skipped := len(dataset.splits[split]) - len(rows):
        notes.append(f"{skipped:,} {split!r} rows without a label or an image are left out.")
    if validated:
        return [*notes, _CROSS_VALIDATED + ("" if dataset.sheet else _FOR_A_TEST)]
    if split == "train":
        notes.append(Note(_ON_TRAIN, "warning"))
    if split == "val" and "validation" in run.log:
        notes.append(_ON_VAL)
    if 0 < (picked := int((~dataset.sampled_at_random(rows)).sum())) < len(rows):
        notes.append(
            f"{picked:,} of the {len(rows):,} {split!r} rows were picked, not drawn at random. Only the "
            "random ones are scored."
        )
    return notes


def _by_task(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenates the tasks' tables, with a ``task`` column if there are several."""
    return pd.concat(tables, names=["task"]).reset_index("task", drop=len(tables) == 1).reset_index(drop=True)


def _confusion(names: Sequence[str], truth: np.ndarray, called: np.ndarray) -> pd.DataFrame:
    """A row for each pair that occurs: its ``count``, and the ``share`` that this is of the label's examples.

    >>> _confusion(["cat", "dog"], np.array([0, 0, 1]), np.array([0, 1, 1])).values.tolist()
    [['cat', 'cat', 1, 0.5], ['cat', 'dog', 1, 0.5], ['dog', 'dog', 1, 1.0]]
    """
    pairs, counts = np.unique_counts(truth.astype(np.int64) * len(names) + called)
    label, predicted = np.divmod(pairs, len(names))
    text, shares = np.array(names, object), counts / np.bincount(truth.ravel())[label]
    return pd.DataFrame(
        {"label": text[label], "predicted": text[predicted], "count": counts, "share": shares}
    )


def _summary(run: Run, dataset: Dataset, split: str, interval: Any, shape: dict[str, Any]) -> dict[str, Any]:
    method = run.model.method
    return {
        "run": run.folder.name,
        "method": run.settings.method,
        **dict(zip(("accuracy", "low", "high"), map(float, interval), strict=True)),
        "transductive": method.transductive,
        "uses_parts": method.uses_parts,
        "data": dataset.name,
        "split": split,
        **shape,
        "backbone": run.settings.backbone,
        "image_size": run.settings.image_size if run.takes_images else None,
        "steps": run.step,
        "best_step": run.best_step,
    }


def draw_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None = None, *, repeats: int = 1
) -> tuple[Episodes, list[Note]]:
    """The episodes on which ``evaluate`` tests a run, and notes on them. Each task comes ``repeats`` times.

    No query is a duplicate of a support example, unless the run has ``keep_copies``.
    """
    require_few_shot(run := as_tested(run, settings))
    dataset, notes = target or run.dataset, list[Note]()
    split, readable = class_split(dataset, settings), run.images(target).readable
    way, shot = settings.way or run.settings.way, settings.shot or run.settings.shot
    if run.learned and target is None:
        readable = readable & ~np.isin(dataset.rows(), run.learned)
        if smallest_class(dataset, split, readable) < shot + (settings.query or fewest_queries(run.settings)):
            raise InputError(
                f"Without the rows that {run.settings.backbone} was trained on, a class is too small for an "
                "episode. Lower --shot or --query, or give other examples with --test-data."
            )
    if not run.settings.keep_copies:
        rows = episode_rows(dataset, split, readable)
        dataset, notes = for_episodes(dataset, rows, run.frozen, shot)
    spare = smallest_class(dataset, split, readable) - shot
    query = settings.query or fitting_query(run.settings, defaults.TEST_QUERY, spare)
    sampler = EpisodeSampler(
        dataset, split=split, way=way, shot=shot, query=query, seed=settings.seed, readable=readable
    )
    episodes = sampler.sample(0, settings.episodes)
    if repeats > 1:
        episodes = sampler.sample_tasks(episodes.classes.repeat(repeats, axis=0))
    if settings.unbalanced and spare < 2 * query:
        text = f"One class can spare only {spare} queries, which limits how unbalanced an episode can be"
        notes.append(Note(f"{text}. A lower --query gives more room."))
    return sampler.unbalanced(episodes) if settings.unbalanced else episodes, notes


def accuracies_of(logits: np.ndarray, episodes: Episodes, dataset: Dataset) -> np.ndarray:
    """Each episode's accuracy, balanced or not, from logits ``[episodes, way, query, way]``."""
    called = np.take_along_axis(episodes.classes[:, None], logits.argmax(-1), axis=-1)
    return (called == dataset.classes[episodes.query]).mean((1, 2))


def predict_episodes(run: Run, episodes: Episodes, target: Dataset | None) -> np.ndarray:
    """``[episodes, way * query]``: the class that the run gives each query. A slow result is cached."""
    dataset, images = target or run.dataset, run.images(target)

    def predict() -> np.ndarray:
        places = run.model.classify_episodes(images, episodes)
        return np.take_along_axis(episodes.classes, places.reshape(len(places), -1), 1)

    if (identity := run.identity) is None:
        return predict()
    parts = () if dataset.parts is None else (dataset.parts,)
    key = identity, dataset.images and dataset.images.fingerprint(), digest(*episodes, *parts)
    return cached(entry("accuracies", key), predict, above=_SECONDS_WORTH_KEEPING)[0]


def split_of(dataset: Dataset, episodes: Episodes) -> str:
    """The split that has all the episodes' classes, or else "all"."""
    inside = (name for name, held in dataset.class_splits.items() if np.isin(episodes.classes, held).all())
    return next(inside, "all")


def class_split(dataset: Dataset, settings: EvaluationSettings) -> str | None:
    """The split whose classes are tested; None for all classes."""
    return settings.split or ("novel" if "novel" in dataset.class_splits else None)
