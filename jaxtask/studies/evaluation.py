"""The accuracy of a trained run on data that it has not seen."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxtask._core.cache import entry, kept
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask.data import Dataset, Episodes
from jaxtask.data.groups import effective_rows
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.episodes import EvaluationSettings, class_split, draw_episodes, episode_accuracy
from jaxtask.runs.run import Run
from jaxtask.studies._shared.confusion import COLUMNS, confusion_table
from jaxtask.studies._shared.intervals import mean_interval, wilson

__all__ = ["Evaluation", "EvaluationSettings", "evaluate"]

_SECONDS_WORTH_KEEPING = 10

_Kept = tuple[dict[str, Any], list[float], dict[str, list[Any]]]


class _Fields(NamedTuple):
    summary: pd.DataFrame
    details: pd.DataFrame
    episodes: Episodes | None
    notes: tuple[Note, ...]


class Evaluation(_Fields):
    """A run's accuracy.

    Attributes:
        summary: One row: ``accuracy`` in 0..1, its 95% interval ``low`` to ``high``, and how it was measured.
        details: A row for each episode or, of a supervised run, for each label.
        episodes: The episodes; None for a supervised run.
        notes: What was left out or assumed.
        confusion: For each ``label`` and what was ``predicted`` for it: the ``count`` of rows or queries, and
            their ``share`` of the label's. It is not one of the tuple's fields.
    """

    confusion = pd.DataFrame(columns=COLUMNS)


def evaluate(
    run: Run,
    settings: EvaluationSettings | None = None,
    *,
    target: Dataset | None = None,
    episodes: Episodes | None = None,
) -> Evaluation:
    """Tests a run. A few-shot run may be given another data set as ``target``, and the episodes to meet.

    The interval is Student's over episodes, or Wilson's over rows. It leaves out the spread between seeds.
    """
    settings = settings or EvaluationSettings()
    if run.settings.few_shot:
        return _on_episodes(run, settings, target, episodes)
    if target is not None or episodes is not None:
        raise InputError(f"{run.folder} is a supervised run, so it is tested on rows of its own data.")
    return _on_rows(run, settings.split or "test")


def evaluate_once(run: Run, settings: EvaluationSettings, dataset: Dataset, episodes: Episodes) -> _Kept:
    """The summary, each episode's accuracy, and the columns of the confusion. A slow evaluation is cached."""

    def test() -> _Kept:
        result = evaluate(run, settings, target=dataset, episodes=episodes)
        return (
            result.summary.to_dict("records")[0],
            result.details.accuracy.tolist(),
            result.confusion.to_dict("list"),
        )

    parts = () if dataset.parts is None else (dataset.parts,)
    tested = dataset.images and dataset.images.fingerprint(), digest(*episodes, *parts), settings.transductive
    model = run.settings, run.step, run.best_step, digest(*jax.tree.leaves(run.variables))
    base = run.base and (run.base.digest, run.base.framing)
    return kept(
        entry("accuracies", tested, model, base, dataset.class_names), test, above=_SECONDS_WORTH_KEEPING
    )[0]


def _on_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None, episodes: Episodes | None
) -> Evaluation:
    dataset = target or run.dataset
    split = (class_split(dataset, settings) or "all") if episodes is None else "given"
    episodes = draw_episodes(run, settings, target) if episodes is None else episodes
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
    notes: tuple[str, ...] = (*run.notes, *dataset.notes, *(() if target else split_notes(run, split)))
    met = 0 if run.settings.solved else len(set(names.ravel()).intersection(run.class_names))
    if met and (target or split == "given"):
        notes += (f"{met} of these classes share a name with a training class, so they may not be new.",)
    result = Evaluation(summary, details, episodes, as_notes(notes))
    called = np.take_along_axis(episodes.classes, logits.argmax(-1).reshape(count, -1), 1)
    result.confusion = confusion_table(dataset.class_names, episodes.classes.repeat(query, 1), called)
    return result


def _on_rows(run: Run, split: str) -> Evaluation:
    dataset, notes = run.dataset, [*run.notes, *run.dataset.notes, *split_notes(run, split)]
    if split not in dataset.splits:
        raise InputError(f"{dataset.name} has no {split!r} rows. Its splits are {', '.join(dataset.splits)}.")
    labels, images = task_labels(dataset, run.settings), run.images()
    rows, train = (usable_rows(dataset.splits[name], labels, images) for name in (split, "train"))
    if not len(rows):
        raise InputError(f"No {split!r} row of {dataset.name} has a label for {run.settings.task!r}.")
    if skipped := len(dataset.splits[split]) - len(rows):
        notes.append(f"{skipped:,} {split!r} rows without a label or an image are left out.")
    if unseen := int(np.isin(labels[rows], run.classes, invert=True).sum()):
        notes.append(f"{unseen:,} rows have a label that training never saw. They count as errors.")
    called = run.classes[run.logits(rows).argmax(-1)]
    correct = called == labels[rows]
    interval = wilson(correct.mean(), effective_rows(correct, dataset.groups_of(rows)), 0.95)
    majority = np.mean(labels[rows] == np.bincount(labels[train]).argmax())
    shape = {"task": run.settings.task, "rows": len(rows), "majority_accuracy": majority}
    summary = _summary(run, dataset, split, (correct.mean(), *interval), shape)
    names = np.array(dataset.label_names[dataset.task_index(run.settings.task or "")], object)
    details = pd.Series(correct).groupby(names[labels[rows]]).agg(accuracy="mean", rows="size")
    details = (
        details.rename_axis("label").reset_index().sort_values("accuracy", kind="stable", ignore_index=True)
    )
    result = Evaluation(summary, details, None, as_notes(notes))
    result.confusion = confusion_table(names.tolist(), labels[rows], called)
    return result


def split_notes(run: Run, split: str) -> tuple[str, ...]:
    """Why accuracy on this split flatters the run, if it does."""
    if split == "train" or (split == "base" and not run.settings.solved):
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
