"""Seeded few-shot episodes, as row indices."""

import os
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtask._core.errors import InputError, listing, require_at_least
from jaxtask._core.files import atomic, local, require_version
from jaxtask._core.sampling import joined
from jaxtask.data.dataset import Dataset

_FORMAT_VERSION = 1
_MOST_ROWS = 2**28
_ATTEMPTS = 200
_CONCENTRATION = 2.0


class Episodes(NamedTuple):
    """A batch of ``n`` few-shot episodes, as indices of classes and of rows.

    Within an episode, an image's label is its position along the ``way`` axis. Unbalanced queries are the
    exception: they only fill the same shape, and their classes are ``dataset.classes[query]``.

    Attributes:
        classes: Each episode's classes, ``[n, way]``.
        support: The rows to learn from, ``[n, way, shot]``.
        query: The rows to test on, ``[n, way, query]``.
    """

    classes: np.ndarray
    support: np.ndarray
    query: np.ndarray


class EpisodeSampler:
    """Draws few-shot episodes from one split of classes ("base", "val" or "novel"; None for all classes).

    Episode ``i`` depends only on the data, the settings, ``seed`` and ``i``, so a resumed run and another
    method get the same episodes. The constructor raises InputError if any class is too small. No image is
    in an episode twice, and no group or set of known duplicates (``dataset.copies``) is in both its support
    and its queries. Duplicates change only the episodes in which they would be.

    Attributes:
        classes: The split's classes, in ascending order.
        rows: The readable rows of those classes.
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
        self.way, self.shot, self.query, self.seed = way, shot, query, seed
        require_at_least(self, way=2, shot=1, query=1, seed=0)
        self.classes = _classes_of(dataset, split)
        if len(self.classes) < way:
            place = f" in its {split!r} split" if split else ""
            raise InputError(
                f"{way}-way episodes need {way} classes, but {dataset.name} has {len(self.classes)}{place}. "
                "Lower the way, or give a split with more classes."
            )
        self.rows = episode_rows(dataset, split, readable)
        self._groups, self._copies = dataset.groups, _copies_among(dataset, self.rows)
        self._linked = joined(self._groups, self._copies)
        self.labels = np.searchsorted(self.classes, dataset.classes[self.rows])
        sizes = class_sizes(dataset, self.rows)[self.classes]
        if len(short := self.classes[sizes < shot + query]):
            names, least = dataset.class_names, self.classes[sizes.argmin()]
            unit = "group" if self._copies is None else "group or set of duplicates"
            apart = "" if self._linked is None else f" if its largest {unit} counts as one"
            others = [names[index] for index in short if index != least]
            also = f"Too small as well: {listing(others)}. " if others else ""
            raise InputError(
                f"Class {names[least]!r} has {sizes.min()} images{apart}, but an episode needs "
                f"{shot + query} ({shot} shot + {query} query). {also}"
                "Lower --shot or --query, or remove such classes from the data."
            )
        ends = np.cumsum(np.bincount(self.labels))[:-1]
        self._members = np.split(self.rows[np.argsort(self.labels, kind="stable")], ends)

    def sample(self, start: int, count: int) -> Episodes:
        """Episodes ``start`` to ``start + count - 1``. Their classes do not depend on shot or query."""
        if _traced(start):
            return self._called_back(lambda first: self.sample(int(first), count), count, start)
        if start < 0 or count < 0:
            raise InputError(f"start and count cannot be negative; got {start} and {count}.")
        if count * self.way * (self.shot + self.query) > _MOST_ROWS:
            raise InputError(f"{count:,} episodes pass the limit of {_MOST_ROWS:,} images. Ask for fewer.")
        chosen = [self._rng(start + i, 0).choice(self.classes, self.way, replace=False) for i in range(count)]
        return self.sample_tasks(np.array(chosen, np.int32).reshape(count, self.way), start)

    def sample_tasks(self, classes: Any, start: int = 0, *, key: Any = None) -> Episodes:
        """Draws an episode for each row of ``classes`` ``[n, way]``. Another ``start`` draws other images.

        It gives the same episodes under ``jit`` and ``scan``, by calling back to the host. With a JAX ``key``
        in place of the seed, it draws on the device, and a traced class outside the split gets rows of -1.
        """
        if np.shape(classes)[1:] != (self.way,) or not (
            _traced(classes) or (np.isin(classes, self.classes).all() and np.diff(np.sort(classes)).all())
        ):
            raise InputError(f"Each task must be a row of {self.way} different classes of the split.")
        if key is not None:
            return self._on_device(classes, start, key)
        if _traced(classes, start):
            return self._called_back(self.sample_tasks, len(classes), classes, start)
        classes, start, need = np.asarray(classes), int(start), self.shot + self.query
        rows = np.empty((*classes.shape, need), np.int32)
        for i, task in enumerate(np.searchsorted(self.classes, classes)):
            rng, members = self._rng(start + i, 1), [self._members[label] for label in task]
            if self._groups is None:
                rows[i] = [rng.choice(own, need, replace=False) for own in members]
            else:
                rows[i] = self._apart(rng, members, self._groups)
            if _straddled(self._copies, rows[i, :, : self.shot], rows[i, :, self.shot :]):
                rows[i] = self._apart(rng, members, self._linked)
        return Episodes(classes.astype(np.int32), rows[..., : self.shot], rows[..., self.shot :])

    def unbalanced(self, episodes: Episodes) -> Episodes:
        """The same classes and support, with as many queries, whose class shares come from Dirichlet(2).

        A class that is too small for its share gives all that it has, and the others make up the rest.
        Veilleux et al., "Realistic evaluation of transductive few-shot learning", NeurIPS 2021.
        """
        query = np.empty_like(episodes.query)
        for i, task in enumerate(np.searchsorted(self.classes, episodes.classes)):
            rng, support = self._rng(i, 2), episodes.support[i]
            spare = [rng.permutation(self._members[label]) for label in task]
            shares = rng.dirichlet(np.full(self.way, _CONCENTRATION))
            # Taking the rows in this order rounds the shares to counts (Sainte-Laguë's method).
            spare = [own[self._apart_from(support, own)] for own in spare]
            turns = [(np.arange(len(own)) + 0.5) / share for own, share in zip(spare, shares, strict=True)]
            chosen = np.concatenate(spare)[np.argsort(np.concatenate(turns))[: query[i].size]]
            query[i] = rng.permutation(chosen).reshape(query[i].shape)
        return episodes._replace(query=query)

    def _apart_from(self, support: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Marks the rows that are not in the support, and share no group or duplicate with it."""
        links = [ids for ids in (self._groups, self._copies) if ids is not None]
        pairs = [(rows, support), *((ids[rows], ids[support]) for ids in links)]
        return np.all([own[:, None] != taken.ravel() for own, taken in pairs], axis=(0, 2))

    def _called_back(self, draw: Callable[..., Episodes], count: int, *arguments: Any) -> Episodes:
        import jax

        def on_host(*given: Any) -> Episodes:
            return draw(*map(np.asarray, given))

        sizes = (count, self.way), (count, self.way, self.shot), (count, self.way, self.query)
        shapes = Episodes._make(jax.ShapeDtypeStruct(size, np.int32) for size in sizes)
        return jax.pure_callback(on_host, shapes, *arguments, vmap_method="sequential")

    def _on_device(self, classes: Any, start: int, key: Any) -> Episodes:
        """Gives each of a class's rows a random score, and takes the highest."""
        import jax
        import jax.numpy as jnp

        if self._groups is not None or self._copies is not None:
            raise InputError("Data with groups or duplicates cannot be sampled on the device. Give no key.")
        most, classes = max(map(len, self._members)), jnp.asarray(classes)
        table = np.stack([np.pad(own, (0, most - len(own)), constant_values=-1) for own in self._members])
        members = jnp.asarray(table, np.int32)[jnp.searchsorted(self.classes, classes)]
        scores = jnp.where(members < 0, -1, jax.random.uniform(jax.random.fold_in(key, start), members.shape))
        rows: Any = jnp.take_along_axis(members, jax.lax.top_k(scores, self.shot + self.query)[1], axis=-1)
        rows = jnp.where(jnp.isin(classes, self.classes)[..., None], rows, -1)
        return Episodes(classes, rows[..., : self.shot], rows[..., self.shot :])

    def _apart(self, rng: np.random.Generator, members: list[np.ndarray], groups: Any) -> np.ndarray:
        """Draws an episode whose support and queries share no group.

        Retries pack the support into fewer groups, and the last into the smallest.
        """
        for attempt in range(_ATTEMPTS + 1):
            orders = [rng.permutation(own) for own in members]
            if attempt:
                ranks = rng.permutation(groups.max() + 1) if attempt < _ATTEMPTS else np.bincount(groups)
                orders = [own[np.argsort(ranks[groups[own]], kind="stable")] for own in orders]
            support = np.stack([own[: self.shot] for own in orders])
            rest = [own[~np.isin(groups[own], groups[support])] for own in members]
            if min(map(len, rest)) >= self.query:
                return np.hstack([support, [rng.choice(own, self.query, replace=False) for own in rest]])
        raise InputError(
            f"The classes share so many groups or duplicates that {self.query} queries cannot be kept apart "
            "from the support. Lower --query, --shot or --way."
        )

    def _rng(self, episode: int, stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(episode, stream)))


def _traced(*values: Any) -> bool:
    import jax  # Work on labels alone does not load it.

    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_unbalanced(episodes: Episodes, dataset: Dataset) -> bool:
    """Whether some query is not of the class of its place."""
    return bool((dataset.classes[episodes.query] != episodes.classes[..., None]).any())


def smallest_class(dataset: Dataset, split: str | None, readable: np.ndarray) -> int:
    """The usable size of a split's smallest class: the most that shot and query may add up to."""
    return int(
        class_sizes(dataset, episode_rows(dataset, split, readable))[_classes_of(dataset, split)].min()
    )


def episode_rows(dataset: Dataset, split: str | None, readable: np.ndarray | None) -> np.ndarray:
    """A split's readable rows, with each image once per class. Held-out classes omit base classes' images."""
    usable = np.isin(dataset.classes, _classes_of(dataset, split))
    rows = np.flatnonzero(usable if readable is None else usable & readable)
    if dataset.groups is None or dataset.images is None:
        return rows
    held_out = split not in (None, "base") and "base" in dataset.class_splits
    trained = dataset.class_rows("base") if held_out else rows[:0]
    seen, firsts = {os.path.normpath(dataset.images.name(row)) for row in trained}, dict[object, int]()
    for row, label in zip(rows.tolist(), dataset.classes[rows].tolist(), strict=True):
        if (name := os.path.normpath(dataset.images.name(row))) not in seen:
            firsts.setdefault((name, label), row)
    return np.array(list(firsts.values()), int)


def _copies_among(dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    """A number for each row of the data, shared by the duplicates among ``rows``; None if there are none."""
    if dataset.copies is None:
        return None
    return joined(np.where(np.isin(dataset.rows(), rows), dataset.copies, -1))


def _straddled(groups: np.ndarray | None, support: np.ndarray, query: np.ndarray) -> bool:
    """Whether an episode has a group in both its support and its queries."""
    return groups is not None and bool(np.isin(groups[support], groups[query]).any())


def class_sizes(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """How many of ``rows`` each class has, counting its largest group as one: the support may use it up.

    Duplicates count as groups only where they are most of a class. Elsewhere the support can avoid them.
    """
    labels, groups = dataset.classes[rows], dataset.groups
    sizes = np.bincount(labels, minlength=len(dataset.class_names))
    if (copies := _copies_among(dataset, rows)) is not None:
        repeated = np.bincount(labels, np.bincount(copies)[copies[rows]] > 1, len(sizes))
        groups = joined(groups, np.where((repeated > sizes / 2)[dataset.classes], copies, -1))
    largest = np.ones_like(sizes)
    if groups is not None:
        (owners, _), counts = np.unique([labels, groups[rows]], axis=1, return_counts=True)
        np.maximum.at(largest, owners, counts)
    return sizes - largest + 1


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
    """Reads the episodes that ``save_episodes`` wrote, and checks that they fit ``dataset``, if given."""
    try:
        with Path(path).open("rb") as file:
            stored = np.load(file)
            if (version := int(stored["version"])) == _FORMAT_VERSION:
                episodes = Episodes(*(stored[name] for name in Episodes._fields))
    except (KeyError, IndexError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not a file of episodes. Sample them again.") from error
    require_version(path, version, _FORMAT_VERSION)
    if dataset is None:
        return episodes
    if max(episodes.support.max(), episodes.query.max()) >= len(dataset.labels) or not (
        (dataset.classes[episodes.support] == episodes.classes[..., None]).all()
        and (dataset.classes[episodes.query][..., None] == episodes.classes[:, None, None]).any(-1).all()
    ):
        raise InputError(f"The episodes in {path} were not drawn from {dataset.name}. Sample them again.")
    if any(map(partial(_straddled, dataset.groups), episodes.support, episodes.query)):
        raise InputError(f"Episodes in {path} have a group in both support and queries. Sample them again.")
    return episodes
