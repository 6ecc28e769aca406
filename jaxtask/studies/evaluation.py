"""The accuracy of a trained run on data that it has not seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.classify.classifier import scored_rows
from jaxtask.classify.duplicates import find_duplicates, repeats_training, shared_notes
from jaxtask.data import Dataset, Episodes
from jaxtask.data.groups import effective_rows
from jaxtask.metrics.heads.growth import wilson
from jaxtask.metrics.heads.head import logits_of
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.run import Run
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.studies._episodes import class_split, draw_episodes
from jaxtask.studies._intervals import mean_interval, reachable
from jaxtask.training.inference import episode_accuracy

COLUMNS = ["label", "predicted", "count", "share"]


def confusion_table(names: Sequence[str], truth: np.ndarray, called: np.ndarray) -> pd.DataFrame:
    """A row for each pair that occurs: its ``count``, and the ``share`` that this is of the label's examples.

    >>> confusion_table(["cat", "dog"], np.array([0, 0, 1]), np.array([0, 1, 1])).values.tolist()
    [['cat', 'cat', 1, 0.5], ['cat', 'dog', 1, 0.5], ['dog', 'dog', 1, 1.0]]
    """
    pairs, counts = np.unique_counts(truth.astype(np.int64) * len(names) + called)
    label, predicted = np.divmod(pairs.ravel(), len(names))
    text, shares = np.array(names, object), counts / np.bincount(truth.ravel())[label]
    return pd.DataFrame(dict(zip(COLUMNS, (text[label], text[predicted], counts, shares), strict=True)))


__all__ = ["Evaluation", "EvaluationSettings", "evaluate"]

_SECONDS_WORTH_KEEPING = 10
_CROSS_VALIDATED = (
    "No rows were set aside, so this is the cross-validated accuracy that jaxtask estimate gives."
)
_FOR_A_TEST = " To set test rows aside instead, train again with --split train."

_OWN_DATA = (
    "{0} is a supervised run, so it is tested on rows of its own data. To score it on other labelled rows, "
    "use jaxtask predict {0} DATA."
)

_Kept = tuple[dict[str, Any], list[float], dict[str, list[Any]]]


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
    """

    summary: pd.DataFrame
    details: pd.DataFrame
    episodes: Episodes | None
    notes: tuple[Note, ...]
    confusion: pd.DataFrame
    log: pd.DataFrame


def evaluate(
    run: Run,
    settings: EvaluationSettings | None = None,
    *,
    target: Dataset | None = None,
    episodes: Episodes | None = None,
) -> Evaluation:
    """Measures a run's accuracy. A few-shot run can take another data set as ``target``, or ``episodes``.

    A frozen classifier that set no rows aside gives its cross-validated accuracy.
    The interval is Student's over episodes, or Wilson's over rows. It omits variation between training seeds.
    """
    settings = settings or EvaluationSettings()
    if run.settings.few_shot:
        return _on_episodes(run, settings, target, episodes)
    if target is not None or episodes is not None:
        raise InputError(_OWN_DATA.format(run.folder))
    return _on_rows(run, settings.split)


def evaluate_once(run: Run, settings: EvaluationSettings, dataset: Dataset, episodes: Episodes) -> _Kept:
    """The summary, each episode's accuracy, and the columns of the confusion. A slow evaluation is cached."""

    def test() -> _Kept:
        result = evaluate(run, settings, target=dataset, episodes=episodes)
        return (
            result.summary.to_dict("records")[0],
            result.details.accuracy.tolist(),
            result.confusion.to_dict("list"),
        )

    if run.settings.code:  # A user's code may have changed since.
        return test()
    parts = () if dataset.parts is None else (dataset.parts,)
    tested = dataset.images and dataset.images.fingerprint(), digest(*episodes, *parts), settings.transductive
    model = run.settings, run.step, run.best_step, digest(*jax.tree.leaves(run.variables))
    base = run.base and (run.base_settings, run.base.digest)
    return cached(
        entry("accuracies", tested, model, base, dataset.class_names), test, above=_SECONDS_WORTH_KEEPING
    )[0]


def _on_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None, episodes: Episodes | None
) -> Evaluation:
    dataset = target or run.dataset
    split = (class_split(dataset, settings) or "all") if episodes is None else "given"
    episodes, drawn = draw_episodes(run, settings, target) if episodes is None else (episodes, [])
    if len(episodes.classes) < 2:
        raise InputError("An interval needs at least 2 episodes.")
    images, run = run.images(target), run.in_mode(transductive=settings.transductive)
    logits = run.model.episode_logits(images, episodes)
    accuracies = episode_accuracy(logits)
    count, way, query = episodes.query.shape
    mean, low, high = mean_interval("accuracy", pd.Series(accuracies)).values()
    shape = {
        "way": way,
        "shot": episodes.support.shape[-1],
        "query": query,
        "episodes": count,
        "chance": 1 / way,
    }
    summary = _summary(run, dataset, split, (mean, max(low, 0), min(high, 1)), shape)
    names = np.array(dataset.class_names, object)[episodes.classes]
    details = pd.DataFrame(
        {"episode": range(count), "accuracy": accuracies, "classes": map(" | ".join, names)}
    )
    notes: tuple[str, ...] = (
        *run.notes,
        *dataset.notes,
        *drawn,
        *(() if target else split_notes(run, split)),
    )
    met = 0 if run.settings.fits_head else len(set(names.ravel()).intersection(run.class_names))
    if met and (target or split == "given"):
        notes += (f"{met} of these classes share a name with a training class, so they may not be new.",)
    called = np.take_along_axis(episodes.classes, logits.argmax(-1).reshape(count, -1), 1)
    confusion = confusion_table(dataset.class_names, episodes.classes.repeat(query, 1), called)
    return Evaluation(summary, details, episodes, as_notes(notes), confusion, run.log)


def _on_rows(run: Run, split: str | None) -> Evaluation:
    """On the rows of a split; or, for a run that set none aside, on the held-out predictions of its heads."""
    dataset, images = run.dataset, run.images()
    validated = split is None and "test" not in dataset.splits
    split = "train" if validated else split or "test"
    if split not in dataset.splits:
        raise InputError(
            f"{run.folder} has no {split!r} rows, only {listing(dataset.splits)}. Leave out --split."
        )
    labels, notes = task_labels(dataset, run.settings), [*run.notes, *dataset.notes]
    rows, train = (usable_rows(dataset.splits[name], labels, images) for name in (split, "train"))
    for task in np.array(run.settings.tasks, object)[(labels[rows] < 0).all(0)]:
        raise InputError(f"No {split!r} row of {dataset.name} has a label for {task!r}.")
    if skipped := len(dataset.splits[split]) - len(rows):
        notes.append(f"{skipped:,} {split!r} rows without a label or an image are left out.")
    notes += (
        [_CROSS_VALIDATED + ("" if dataset.sheet else _FOR_A_TEST)] if validated else split_notes(run, split)
    )
    if not validated and 0 < (picked := int((~dataset.sampled_at_random(rows)).sum())) < len(rows):
        notes.append(
            f"{picked:,} of the {len(rows):,} {split!r} rows were picked, not drawn at random. Only the "
            "random ones are scored."
        )
    groups, shared = dataset.groups_of(rows), np.zeros(len(rows), bool)
    if split != "train" and not run.settings.keep_copies:
        shared = repeats_training(find_duplicates(dataset, np.union1d(train, rows), run.frozen), rows)
    if validated:
        groups = trust.answers.groups if (trust := run.classifier.trust) else groups
        outputs = [head.held_out.predictions for head in run.heads.values()]
    else:
        logits = logits_of([*run.heads.values()], run.features(rows)) if run.heads else [run.logits(rows)]
        outputs = [each.argmax(1) for each in logits]

    tables = []
    for task, column, output in zip(run.settings.tasks, labels.T, outputs, strict=True):
        classes, counts = np.unique_counts(column[train][column[train] >= 0])
        own = scored_rows(column[rows], dataset.sampled_at_random(rows))
        truth, called = column[rows][own], classes[output[own]]
        if unseen := int(np.isin(truth, classes, invert=True).sum()):
            notes.append(
                f"{unseen:,} rows have a label of {task!r} that training never saw. They count as errors."
            )
        correct, fresh = called == truth, ~shared[own]
        worth = effective_rows(correct, None if groups is None else groups[own])
        rest = f" Without them, {task!r} has {correct[fresh].mean():.1%}." if fresh.any() else ""
        notes += shared_notes(shared[own], split, rest)
        if validated:
            accuracy = reachable(run.heads[task].held_out, worth, 0.95)
        else:
            accuracy = correct.mean(), *wilson(correct.mean(), worth, 0.95)
        shape = {
            "task": task,
            "rows": len(truth),
            "majority_accuracy": np.mean(truth == classes[counts.argmax()]),
        }
        names = np.array(dataset.label_names[dataset.task_index(task)], object)
        details = pd.Series(correct).groupby(names[truth]).agg(accuracy="mean", rows="size")
        details = details.rename_axis("label").reset_index().sort_values("accuracy", kind="stable")
        summary = _summary(run, dataset, "cross-validation" if validated else split, accuracy, shape)
        tables.append((summary, details, confusion_table(names.tolist(), truth, called)))
    summary, details, confusion = (_joined(parts, run.settings.tasks) for parts in zip(*tables, strict=True))
    if run.heads:
        summary["head"] = [head.form for head in run.heads.values()]
    return Evaluation(summary, details, None, as_notes(notes), confusion, run.log)


def _joined(tables: tuple[pd.DataFrame, ...], tasks: tuple[str, ...]) -> pd.DataFrame:
    """Concatenates the tasks' tables, with a ``task`` column if there are several."""
    if len(tasks) == 1 or "task" in tables[0]:
        return pd.concat(tables, ignore_index=True)
    return pd.concat(tables, keys=tasks, names=["task"]).reset_index("task").reset_index(drop=True)


def split_notes(run: Run, split: str) -> tuple[str, ...]:
    """Why accuracy on this split flatters the run, if it does."""
    if split == "train" or (split == "base" and not run.settings.fits_head):
        return (
            Note(
                f"The run was trained on the {split!r} split, so this accuracy is too high for new data.",
                "warning",
            ),
        )
    if split == "val" and "validation" in run.log:
        return (
            "The weights were chosen on the 'val' split, so this accuracy is a little high for new data.",
        )
    return ()


def _summary(
    run: Run, dataset: Dataset, split: str, accuracy: tuple[float, float, float], shape: dict[str, object]
) -> pd.DataFrame:
    method = run.model.method
    row = {
        "run": run.folder.name,
        "method": run.settings.method,
        **dict(zip(("accuracy", "low", "high"), map(float, accuracy), strict=True)),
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
    return pd.DataFrame([row])
