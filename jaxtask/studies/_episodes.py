"""The episodes on which a run is tested."""

from jaxtask._core import defaults
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import smallest_class
from jaxtask.runs.run import Run
from jaxtask.runs.settings import fitting_query
from jaxtask.settings.few_shot import EvaluationSettings


def draw_episodes(run: Run, settings: EvaluationSettings, target: Dataset | None = None) -> Episodes:
    """The episodes on which ``evaluate`` tests a run."""
    dataset = target or run.dataset
    split, readable = class_split(dataset, settings), run.images(target).readable
    way = run.settings.way if settings.way is None else settings.way
    shot = run.settings.shot if settings.shot is None else settings.shot
    spare = smallest_class(dataset, split, readable) - shot
    query = settings.query or fitting_query(run.settings, defaults.TEST_QUERY, spare)
    sampler = EpisodeSampler(
        dataset, split=split, way=way, shot=shot, query=query, seed=settings.seed, readable=readable
    )
    return sampler.sample(0, settings.episodes)


def class_split(dataset: Dataset, settings: EvaluationSettings) -> str | None:
    """The split whose classes are tested; None for all classes."""
    return settings.split or ("novel" if "novel" in dataset.class_splits else None)
