"""The accuracy of a trained run on data that it has not seen."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import stats

from jaxtask._core.cache import entry, kept
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask.data import Dataset, Episodes
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.episodes import EvaluationSettings, class_split, draw_episodes, episode_accuracy
from jaxtask.runs.run import Run
from jaxtask.studies._shared.intervals import mean_interval

__all__ = ["Evaluation", "EvaluationSettings", "evaluate"]

_SECONDS_WORTH_KEEPING = 10


class Evaluation(NamedTuple):
    """A run's accuracy.

    Attributes:
        summary: One row: ``accuracy`` in 0..1, its 95% interval ``low`` to ``high``, and how it was measured.
        details: A row for each episode or, of a supervised run, for each label.
        episodes: The episodes; None for a supervised run.
        notes: What was left out or assumed.
    """

    summary: pd.DataFrame
    details: pd.DataFrame
    episodes: Episodes | None
    notes: tuple[Note, ...]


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


def evaluate_once(
    run: Run, settings: EvaluationSettings, dataset: Dataset, episodes: Episodes
) -> tuple[dict[str, Any], list[float]]:
    """The summary, and each episode's accuracy. A slow evaluation is cached."""

    def test() -> tuple[dict[str, Any], list[float]]:
        result = evaluate(run, settings, target=dataset, episodes=episodes)
        return result.summary.to_dict("records")[0], result.details.accuracy.tolist()

    parts = () if dataset.parts is None else (dataset.parts,)
    tested = dataset.images and dataset.images.fingerprint(), digest(*episodes, *parts), settings.transductive
    model = run.settings, run.step, run.best_step, digest(*jax.tree.leaves(run.variables))
    return kept(entry("accuracies", tested, model), test, above=_SECONDS_WORTH_KEEPING)[0]


def _on_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None, episodes: Episodes | None
) -> Evaluation:
    dataset = target or run.dataset
    split = (class_split(dataset, settings) or "all") if episodes is None else "given"
    episodes = draw_episodes(run, settings, target) if episodes is None else episodes
    if len(episodes.classes) < 2:
        raise InputError("An interval needs at least 2 episodes.")
    images, run = run.images(target), run.in_mode(transductive=settings.transductive)
    accuracies = episode_accuracy(run.model.episode_logits(images, episodes))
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
    notes: tuple[str, ...] = (*run.notes, *(target.notes if target else split_notes(run, split)))
    if (target or split == "given") and (met := len(set(names.ravel()).intersection(run.class_names))):
        notes += (f"{met} of these classes share a name with a training class, so they may not be new.",)
    return Evaluation(summary, details, episodes, as_notes(notes))


def _on_rows(run: Run, split: str) -> Evaluation:
    dataset, notes = run.dataset, [*run.notes, *split_notes(run, split)]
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
    correct = run.classes[run.logits(rows).argmax(-1)] == labels[rows]
    interval = stats.binomtest(int(correct.sum()), len(rows)).proportion_ci(method="wilson")
    majority = np.mean(labels[rows] == np.bincount(labels[train]).argmax())
    shape = {"task": run.settings.task, "rows": len(rows), "majority_accuracy": majority}
    summary = _summary(run, dataset, split, (correct.mean(), interval.low, interval.high), shape)
    names = np.array(dataset.label_names[dataset.task_index(run.settings.task or "")], object)
    details = pd.Series(correct).groupby(names[labels[rows]]).agg(accuracy="mean", rows="size")
    details = (
        details.rename_axis("label").reset_index().sort_values("accuracy", kind="stable", ignore_index=True)
    )
    return Evaluation(summary, details, None, as_notes(notes))


def split_notes(run: Run, split: str) -> tuple[str, ...]:
    """Why accuracy on this split flatters the run, if it does."""
    if split in ("train", "base"):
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
        "image_size": run.settings.image_size,
        "steps": run.step,
        "best_step": run.best_step,
    }
    return pd.DataFrame([row])
