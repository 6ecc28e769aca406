"""TAD's rivals for episodes: FID, EMD and Task2Vec, on the features of a pretrained ResNet."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask import metrics
from jaxtask._core.cache import cached, entry, timed
from jaxtask._core.digests import digest
from jaxtask._core.notes import reported
from jaxtask._core.progress import track
from jaxtask.data import Dataset, Episodes, EpisodeSampler
from jaxtask.data.loading import Data, as_dataset
from jaxtask.features.network import NetworkEncoder
from jaxtask.runs import extract_features
from jaxtask.settings.few_shot import RivalSettings
from jaxtask.studies.task2vec import open_probe, task2vec_embedder

__all__ = ["RivalSettings", "Rivals", "measure_rivals"]

TIMES = ["distance", "tasks", "seconds", "feature_seconds"]
_PIECE = 200
_TASK2VEC_PIECE = 10


@reported
class Rivals(NamedTuple):
    """Distances from training, and what they cost.

    Attributes:
        distances: A row for each episode: ``fid``, ``emd``, and ``task2vec`` with ``task2vec_norm``, which
            are NaN for the episodes that Task2Vec left out.
        times: For each ``distance``: its ``tasks``, its own ``seconds``, compiling included, and the
            ``feature_seconds`` that all share, for reading the images and running the probe.
    """

    distances: pd.DataFrame
    times: pd.DataFrame


def measure_rivals(
    dataset: Data,
    episodes: Episodes,
    *,
    training: Data,
    settings: RivalSettings | None = None,
    seed: int = 0,
) -> Rivals:
    """Measures FID, EMD and Task2Vec from each episode's images, support and query, to ``training``.

    FID is to all the training images. EMD moves the episode's class means to those of the training classes,
    weighted by their numbers of images. Task2Vec is the mean distance to a few training tasks.
    Finished pieces are cached with their times, so an interrupted call goes on where it stopped.

    Args:
        dataset: The data that the episodes were drawn from.
        episodes: The tasks to measure.
        training: Only the rows of the training classes, as ``data.subset(data.class_rows("base"))`` gives.
        settings: How to measure.
        seed: Seeds Task2Vec.
    """
    settings, training = settings or RivalSettings(), as_dataset(training)
    probe = open_probe(settings.probe, seed)
    rows = np.concatenate([episodes.support, episodes.query], axis=-1)
    used, tasks = np.unique(rows, return_inverse=True)
    tasks, sides = tasks.reshape(rows.shape), (as_dataset(dataset).subset(used), training)
    seen = [(side.images and side.images.fingerprint(), digest(side.classes)) for side in sides]
    key = (repr(probe.backbone), probe.digest, settings.image_size, seen)

    extract = partial(extract_features, model=probe, image_size=settings.image_size)
    (novel, base), seconds = timed(lambda: [extract(side).values for side in sides])
    feature_seconds = cached(entry("rivals", key, "seconds"), lambda: seconds)[0]  # Later calls reuse them.
    by_class = pd.DataFrame(base).groupby(training.classes)
    means, sizes = by_class.mean().to_numpy(), by_class.size().to_numpy()

    def fids(piece: np.ndarray) -> list[float]:
        return metrics.task_fids(novel, tasks=piece.reshape(len(piece), -1), reference=base).tolist()

    def emds(piece: np.ndarray) -> list[float]:
        return [float(metrics.emd(novel[task].mean(1), means, b_weights=sizes)) for task in piece]

    found = {
        "fid": _in_pieces("FID", key, fids, tasks, _PIECE),
        "emd": _in_pieces("EMD", key, emds, tasks, _PIECE),
    }
    distances = pd.DataFrame({name: values for name, (values, _) in found.items()})
    if settings.task2vec_tasks:
        own_key = key, settings.task2vec_samples, settings.task2vec_references, seed
        first = tasks[: settings.task2vec_tasks]
        measure = _task2vec(sides, tasks.shape[1:], probe, settings, seed)
        found["task2vec"] = _in_pieces("Task2Vec", own_key, measure, first, _TASK2VEC_PIECE)
        distances = distances.join(pd.DataFrame(found["task2vec"][0], columns=["task2vec", "task2vec_norm"]))
    times = [(name, len(values), seconds, feature_seconds) for name, (values, seconds) in found.items()]
    return Rivals(distances, pd.DataFrame(times, columns=TIMES))


def _in_pieces(
    name: str, key: object, measure: Callable[[np.ndarray], list], tasks: np.ndarray, size: int
) -> tuple[list, float]:
    values, total, starts = list[object](), 0.0, range(0, len(tasks), size)
    for start in track(starts, f"{name}, {size} tasks at a time", len(starts)):
        piece = tasks[start : start + size]
        found, seconds = cached(entry("rivals", key, name, digest(piece)), partial(measure, piece))
        values, total = values + found, total + seconds
    return values, total


def _task2vec(
    sides: tuple[Dataset, Dataset],
    shape: tuple[int, ...],
    probe: NetworkEncoder,
    settings: RivalSettings,
    seed: int,
) -> Callable[[np.ndarray], list]:
    """A function from tasks to their mean distances and norms. Nothing is embedded until it is called."""
    (novel, training), (way, images) = sides, shape
    size, samples = settings.image_size, settings.task2vec_samples
    embedder = cache(partial(task2vec_embedder, probe=probe, image_size=size, samples=samples, seed=seed))

    @cache
    def references() -> list[np.ndarray]:
        sizes = np.unique_counts(training.classes).counts
        classes, query = min(way, len(sizes)), min(images, sizes.min()) - 1
        sampler = EpisodeSampler(training, split=None, way=classes, shot=1, query=query, seed=seed)
        drawn = sampler.sample(0, settings.task2vec_references)
        return [embedder(training)(task.ravel()) for task in np.concatenate([drawn.support, drawn.query], -1)]

    def measure(task: np.ndarray) -> list[float]:
        embedding = embedder(novel)(task.ravel())
        distance = np.mean([metrics.task2vec_distance(embedding, other) for other in references()])
        return [float(distance), float(np.linalg.norm(embedding))]

    return lambda tasks: [measure(task) for task in tasks]
