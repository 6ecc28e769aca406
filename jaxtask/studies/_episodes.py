"""The episodes on which a run is tested. Every study draws them here."""

from dataclasses import replace

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import listing
from jaxtask._core.notes import Note
from jaxtask.classify.duplicates import count_copies, find_duplicates
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import class_sizes, episode_rows, smallest_class
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.runs.settings import fitting_query
from jaxtask.settings.few_shot import EvaluationSettings

_MANY = 0.02  # of the rows, above which a note on duplicates is a warning


def draw_episodes(
    run: Run, settings: EvaluationSettings, target: Dataset | None = None, *, repeats: int = 1
) -> tuple[Episodes, list[Note]]:
    """The episodes on which ``evaluate`` tests a run, and notes on them. Each task comes ``repeats`` times.

    No query is a duplicate of a support example, unless the run has ``keep_copies``.
    """
    require_few_shot(run)
    dataset, notes = target or run.dataset, list[Note]()
    split, readable = class_split(dataset, settings), run.images(target).readable
    way, shot = settings.way or run.settings.way, settings.shot or run.settings.shot
    if not run.settings.keep_copies:
        rows = episode_rows(dataset, split, readable)
        # No network's features play a part, so that every run gets the same episodes.
        dataset = find_duplicates(dataset, rows, None if run.takes_images else run.base)
        dataset, notes = _separable(dataset, rows, shot)
    spare = smallest_class(dataset, split, readable) - shot
    query = settings.query or fitting_query(run.settings, defaults.TEST_QUERY, spare)
    sampler = EpisodeSampler(
        dataset, split=split, way=way, shot=shot, query=query, seed=settings.seed, readable=readable
    )
    episodes = sampler.sample(0, settings.episodes)
    if repeats > 1:
        episodes = sampler.sample_tasks(episodes.classes.repeat(repeats, axis=0))
    return episodes, notes


def class_split(dataset: Dataset, settings: EvaluationSettings) -> str | None:
    """The split whose classes are tested; None for all classes."""
    return settings.split or ("novel" if "novel" in dataset.class_splits else None)


def _separable(dataset: Dataset, rows: np.ndarray, shot: int) -> tuple[Dataset, list[Note]]:
    """The data with its duplicates unmarked in classes that they would leave with no query, and notes."""
    if dataset.copies is None:
        return dataset, []
    notes, classes = [], np.unique(dataset.classes[rows])
    alike = classes[class_sizes(dataset, rows)[classes] <= shot]
    unshared = dataset.copies.max() + 1 + dataset.rows()
    copies = np.where(np.isin(dataset.classes, alike), unshared, dataset.copies)
    if count := count_copies(copies[rows]):
        text = (
            f"Of the {len(rows):,} rows that episodes are drawn from, {count:,} "
            f"{'is a duplicate' if count == 1 else 'are duplicates'} of another row, exactly or nearly. "
            "Duplicates are held together, so that no query repeats a support example. If new data will "
            "repeat these rows too, train with --keep-copies."
        )
        notes.append(Note(text, "warning" if count > _MANY * len(rows) else "info"))
    if len(alike):
        text = (
            f"The rows of {listing(dataset.class_names[label] for label in alike)} are mostly duplicates of "
            "one another, so their queries repeat the support and the accuracy is too high for new data. "
            "Add different examples."
        )
        notes.append(Note(text, "warning"))
    return replace(dataset, copies=copies), notes
