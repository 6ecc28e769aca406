"""Seeded few-shot episodes, as row indices."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.files import atomic, local, require_version
from jaxtask._core.wording import listing
from jaxtask.data.dataset import Dataset

_FORMAT_VERSION = 1


class Episodes(NamedTuple):
    """Classes ``[n, way]``, and their support ``[n, way, shot]`` and query ``[n, way, query]`` rows.

    Within an episode, an image's label is its position along the ``way`` axis.
    """

    classes: np.ndarray
    support: np.ndarray
    query: np.ndarray


class EpisodeSampler:
    """Draws episodes from one split of classes ("base", "val" or "novel"; None for all classes).

    Episode ``i`` depends only on the data, the settings, ``seed`` and ``i``, so a resumed run and another
    method meet the same tasks. A request that some class cannot meet raises InputError here.

    Attributes:
        classes: The split's classes, in ascending order.
        rows: Their readable rows.
        labels: For each of ``rows``, the position of its class in ``classes``: the labels for a head.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        split: str | None,
        way: int,
        shot: int,
        query: int,
        seed: int = 0,
        readable: np.ndarray | None = None,
    ):
        for name, value, least in (
            ("way", way, 2),
            ("shot", shot, 1),
            ("query", query, 1),
            ("seed", seed, 0),
        ):
            if value < least:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        self.way, self.shot, self.query, self.seed = way, shot, query, seed
        self.classes = _classes_of(dataset, split)
        if len(self.classes) < way:
            place = f" in its {split!r} split" if split else ""
            raise InputError(
                f"{way}-way episodes need {way} classes, but {dataset.name} has {len(self.classes)}{place}. "
                "Lower the way, or give a split with more classes."
            )
        usable = np.isin(dataset.classes, self.classes)
        self.rows = np.flatnonzero(usable if readable is None else usable & readable)
        self.labels = np.searchsorted(self.classes, dataset.classes[self.rows])
        sizes = np.bincount(self.labels, minlength=len(self.classes))
        if len(short := self.classes[sizes < shot + query]):
            names, least = dataset.class_names, self.classes[sizes.argmin()]
            others = [names[index] for index in short if index != least]
            raise InputError(
                f"Class {names[least]!r} has {sizes.min()} images, but an episode needs {shot + query} "
                f"({shot} shot + {query} query). {f'Too small as well: {listing(others)}. ' * bool(others)}"
                "Lower --shot or --query, or remove such classes from the data."
            )
        self._members = np.split(self.rows[np.argsort(self.labels, kind="stable")], np.cumsum(sizes)[:-1])

    def sample(self, start: int, count: int) -> Episodes:
        """Episodes ``start`` to ``start + count - 1``. Their classes do not depend on shot or query."""
        if start < 0 or count < 0:
            raise InputError(f"start and count cannot be negative; got {start} and {count}.")
        chosen = [self._rng(start + i, 0).choice(self.classes, self.way, replace=False) for i in range(count)]
        return self.sample_tasks(np.array(chosen, np.int32).reshape(count, self.way), start)

    def sample_tasks(self, classes: np.ndarray, start: int = 0) -> Episodes:
        """An episode for each task ``[n, way]`` of class indices. Another ``start`` draws other images."""
        classes = np.asarray(classes)
        shaped = classes.shape[1:] == (self.way,) and np.isin(classes, self.classes).all()
        if not shaped or not np.diff(np.sort(classes)).all():
            raise InputError(
                f"Each task must be a row of {self.way} different classes of the sampler's split."
            )
        need = self.shot + self.query
        rows = np.empty((*classes.shape, need), np.int32)
        for i, task in enumerate(np.searchsorted(self.classes, classes)):
            rng = self._rng(start + i, 1)
            rows[i] = [rng.choice(self._members[label], need, replace=False) for label in task]
        return Episodes(classes.astype(np.int32), rows[..., : self.shot], rows[..., self.shot :])

    def _rng(self, episode: int, stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(episode, stream)))


def _classes_of(dataset: Dataset, split: str | None) -> np.ndarray:
    if split is None:
        return np.unique(dataset.classes[dataset.classes >= 0])
    if split not in dataset.class_splits:
        raise InputError(
            f"{dataset.name} has no {split!r} classes; its class splits are {list(dataset.class_splits)}. "
            "Name one of those, or draw the missing ones with jaxtask.data.ensure_class_splits."
        )
    return np.unique(dataset.class_splits[split])


def save_episodes(path: str | os.PathLike[str], episodes: Episodes) -> None:
    """Writes episodes to an ``.npz`` file, whole or not at all."""
    with atomic(local(path)) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, version=_FORMAT_VERSION, **episodes._asdict())


def load_episodes(path: str | os.PathLike[str], dataset: Dataset | None = None) -> Episodes:
    """Reads what ``save_episodes`` wrote. Given a data set, checks that they were drawn from it."""
    try:
        with Path(path).open("rb") as file:
            stored = np.load(file)
            version = int(stored["version"])
            if version == _FORMAT_VERSION:
                episodes = Episodes(*(stored[name] for name in Episodes._fields))
    except (KeyError, IndexError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or is not a file of episodes. Sample and save them again."
        ) from error
    require_version(path, version, _FORMAT_VERSION)
    if dataset is not None:
        rows = np.concatenate([episodes.support, episodes.query], axis=-1)
        if (rows >= len(dataset.labels)).any() or (
            dataset.classes[rows] != episodes.classes[..., None]
        ).any():
            raise InputError(f"The episodes in {path} were not drawn from {dataset.name}. Sample them again.")
    return episodes
