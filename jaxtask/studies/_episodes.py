"""The episodes on which a run is tested. Every study draws them here."""

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest
from jaxtask._core.notes import Note
from jaxtask.classify.duplicates import for_episodes
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import episode_rows, smallest_class
from jaxtask.runs.run import Run, require_few_shot
from jaxtask.settings.few_shot import EvaluationSettings
from jaxtask.settings.training import fitting_query

_SECONDS_WORTH_KEEPING = 10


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


def predict_episodes(run: Run, episodes: Episodes, target: Dataset | None) -> np.ndarray:
    """``[episodes, way * query]``: the class that the run gives each query. A slow result is cached."""
    dataset, images = target or run.dataset, run.images(target)

    def predict() -> np.ndarray:
        places = run.model.episode_logits(images, episodes).argmax(-1)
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
