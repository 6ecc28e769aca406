"""Applying trained weights to many images or episodes, on all local devices."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.progress import track
from jaxtask.data import Episodes, Images
from jaxtask.methods import Method, Variables
from jaxtask.models import normalise
from jaxtask.training.augmentation import centre_crop
from jaxtask.training.devices import Layout, pmap, prefetch, take_rows

_PIXELS_PER_CALL = 2**17  # for each device; accelerators take more
_ACCELERATOR_FACTOR = 16
_IMAGES_PER_CALL = 256
_EPISODES_PER_CALL = 50
_QUERIES_PER_CALL = 32


class Model(NamedTuple):
    """A method with its weights, for images of ``size`` pixels. Larger images are cropped at the centre.

    For a method on a frozen backbone, pass the result of ``Run.images`` in place of ``Images``.
    """

    method: Method
    variables: Variables
    size: int

    def embed(self, images: Images, rows: np.ndarray) -> np.ndarray:
        """The embeddings ``[rows, ...]`` that the method compares: maps for RelationNet, else vectors."""
        rows = np.arange(len(images.readable))[rows]  # indices, also from a mask
        if len(unreadable := rows[~images.readable[rows]]):
            raise InputError(f"The image of row {unreadable[0]} is unreadable. Leave it out.")
        if not isinstance(images, Images):
            return self.project(images[rows])
        if images.pixels.ndim == 2:
            return self.project(images.pixels[rows])
        return self.embed_batches(len(rows), lambda places: take_rows(images, rows[places]))

    def embed_batches(self, count: int, read: Callable[[np.ndarray], Images]) -> np.ndarray:
        """Embeds ``count`` images, calling ``read`` with their indices only as they are needed."""

        def take(places: np.ndarray) -> Any:
            pixels, parts, _ = read(places.ravel())
            if self.method.uses_parts and parts is None:
                raise InputError(
                    "This model needs part locations, and these images have none. Train without parts."
                )
            columns = pixels, parts if self.method.uses_parts else None
            return jax.tree.map(lambda x: x.reshape(*places.shape, *x.shape[1:]), columns)

        pixels = _PIXELS_PER_CALL * (1 if jax.local_devices()[0].platform == "cpu" else _ACCELERATOR_FACTOR)
        each = int(np.clip(pixels // self.size**2, 4, _IMAGES_PER_CALL))
        return self._map(_embed, count, each, take, "Features")

    def project(self, features: np.ndarray) -> np.ndarray:
        """Embeds a frozen encoder's features, for a method that was trained on them."""
        return self._map(_project, len(features), _IMAGES_PER_CALL, features.__getitem__, "Features")

    def head(self, features: np.ndarray) -> np.ndarray:
        """``[rows, classes]`` logits of what ``embed`` returns, for a method that trains on plain batches."""
        if self.method.episodic:
            raise InputError("A method that trains on episodes has no classes of its own: give it episodes.")
        return self._map(
            _head_logits, len(features), 4 * _IMAGES_PER_CALL, features.__getitem__, "Classifying"
        )

    def episode_logits(self, images: Images, episodes: Episodes) -> np.ndarray:
        """Logits ``[episodes, way, query, way]``. Each image is embedded once if the method allows."""
        wanted = episodes.support, episodes.query
        if self.method.adapts_backbone:
            table, places = images.pixels, wanted
        else:
            rows = np.unique(np.concatenate(wanted, axis=-1))
            table = self.embed(images, rows)
            places = np.searchsorted(rows, wanted[0]), np.searchsorted(rows, wanted[1])
        return self.map_episodes(episodes, table.ndim == 2, lambda i: [table[place[i]] for place in places])

    def map_episodes(self, episodes: Episodes, vectors: bool, take: Callable) -> np.ndarray:
        """As ``episode_logits``, where ``take(indices)`` gives those episodes' embedded support and query."""
        function = _adapted_logits if self.method.adapts_backbone else _episode_logits
        # Episodes that convolve are large, and slower under vmap than one by one.
        each, (count, way, query) = _EPISODES_PER_CALL if vectors else 1, episodes.query.shape
        return self._map(function, count, each, take, "Episodes").reshape(count, way, query, way)

    def task_logits(self, support: Sequence[np.ndarray], query: np.ndarray) -> np.ndarray:
        """One task's logits ``[queries, way]``, from embeddings, or pixels if the backbone is adapted.

        ``support`` has an array for each class. Smaller classes are padded with their mean features, which
        leaves a prototype unchanged, or by repeating their images.
        """
        shot, adapts = max(map(len, support)), self.method.adapts_backbone

        def pad(rows: np.ndarray) -> np.ndarray:
            if adapts:
                return np.resize(rows, (shot, *rows.shape[1:]))
            return np.concatenate([rows, rows.mean(0, keepdims=True).repeat(shot - len(rows), 0)])

        padded, calls = np.stack([pad(rows) for rows in support]), math.ceil(len(query) / _QUERIES_PER_CALL)
        groups = np.resize(query, (calls, 1, _QUERIES_PER_CALL, *query.shape[1:]))

        def take(i: np.ndarray) -> list[np.ndarray]:
            return [np.broadcast_to(padded, (*i.shape, *padded.shape)), groups[i]]

        logits = self._map(_adapted_logits if adapts else _episode_logits, calls, 1, take, "Classifying")
        return logits.reshape(-1, len(support))[: len(query)]

    def _map(self, function: Callable, count: int, each: int, take: Callable, title: str) -> np.ndarray:
        """``function(self, take(indices))`` for ``count`` items, of which a device gets ``each`` in a call.

        Calls have one shape, so they compile once: the last is filled with repeats, which are cut off.
        """
        if not count:
            raise InputError("There is nothing to predict: no rows or episodes were given.")
        layout = Layout(tuple(jax.local_devices()), jax.local_device_count())
        mapped = _compiled(function, self.method, self.size, layout.devices)
        variables, stride = layout.replicate(self.variables), each * layout.shards

        def load(start: int) -> Any:
            return layout.spread(take(layout.split(np.minimum(np.arange(start, start + stride), count - 1))))

        pending: deque[jax.Array] = deque()
        results = []
        for shard in track(prefetch(load, range(0, count, stride)), title, count, each=stride):
            # By keyword: JAX misreads in_axes if there are no variables and the shard has two arrays.
            pending.append(mapped(variables, shard=shard))
            if len(pending) > 2:
                results.append(np.asarray(pending.popleft()))
        joined = np.concatenate([*results, *map(np.asarray, pending)])
        joined = joined.reshape(-1, *joined.shape[2:])[:count]
        if not np.isfinite(joined).all():
            raise FloatingPointError("The model's outputs are not finite. Train it at a lower learning rate.")
        return joined


def episode_accuracy(logits: np.ndarray) -> np.ndarray:
    """Each episode's accuracy, from logits ``[episodes, way, query, way]``.

    >>> episode_accuracy(np.array([[[[2.0, 1.0]], [[3.0, 0.0]]]]))
    array([0.5])
    """
    return (logits.argmax(-1) == np.arange(logits.shape[1])[:, None]).mean((1, 2))


@lru_cache(maxsize=32)
def _compiled(function: Callable[..., Any], method: Method, size: int, devices: tuple[Any, ...]) -> Any:
    return pmap(
        lambda variables, shard: function(Model(method, variables, size), shard), devices, updates=False
    )


def _embed(model: Model, shard: Any) -> jax.Array:
    images, parts = centre_crop(*shard, size=model.size)
    return model.method.embed(model.variables, normalise(images), parts)


def _project(model: Model, features: jax.Array) -> jax.Array:
    return model.method.embed(model.variables, features, None)


def _head_logits(model: Model, features: jax.Array) -> jax.Array:
    return model.method.predict(model.variables, features, None)


def _episode_logits(model: Model, shard: Any) -> jax.Array:
    def one(support: jax.Array, query: jax.Array) -> jax.Array:
        return model.method.predict(model.variables, query.reshape(-1, *query.shape[2:]), support)

    support, query = shard
    return one(support[0], query[0])[None] if len(support) == 1 else jax.vmap(one)(support, query)


def _adapted_logits(model: Model, shard: Any) -> jax.Array:
    return _episode_logits(
        model, [normalise(centre_crop(pixels, None, size=model.size)[0]) for pixels in shard]
    )
