"""The episodes on which a run is tested."""

from dataclasses import dataclass

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, require_at_least, require_at_most
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.episodes import smallest_class
from jaxtask.runs.run import Run
from jaxtask.runs.settings import fitting_query


@dataclass(frozen=True)
class EvaluationSettings:
    """What to test on. The defaults follow Chen et al. (2019). All but ``split`` are for few-shot runs.

    Attributes:
        split: By default the "test" rows, or the "novel" classes; of a target without those, all classes.
        episodes: The number of test episodes.
        way: Classes per episode; by default the run's.
        shot: Support examples per class; by default the run's.
        query: Queries per class. By default 15, or fewer for a small class: at least 5, or 1 if frozen.
        seed: Runs tested with the same seed on the same data get the same episodes.
        transductive: Whether MAML and RelationNet normalise queries together; by default as trained.
    """

    split: str | None = None
    episodes: int = defaults.EPISODES
    way: int | None = None
    shot: int | None = None
    query: int | None = None
    seed: int = 0
    transductive: bool | None = None

    def __post_init__(self) -> None:
        if self.episodes < 2:
            raise InputError(f"An interval needs at least 2 episodes, not {self.episodes}.")
        require_at_most(self, episodes=defaults.MOST_EPISODES)
        require_at_least(self, way=2, shot=1, query=1, seed=0)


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
