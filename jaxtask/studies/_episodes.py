"""The episodes on which a run is tested. Every study draws them here."""

from jaxtask._core import defaults
from jaxtask._core.notes import Note
from jaxtask.classify.duplicates import for_episodes
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import episode_rows, smallest_class
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.settings.training import fitting_query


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
        dataset, notes = for_episodes(dataset, rows, run.frozen, shot)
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
