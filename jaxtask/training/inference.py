"""Applying trained weights to many images or episodes, on all local devices."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.progress import track
from jaxtask.data import Episodes, Images
from jaxtask.methods import Method, Variables
from jaxtask.models import normalise
from jaxtask.training.augmentation import centre_crop
from jaxtask.training.devices import Layout, fastest, fits, on_cpu, pmap, prefetch, row_loader

_PIXELS_PER_CALL = 2**17  # for each device; accelerators take more
_ACCELERATOR_FACTOR = 16
_IMAGES_PER_CALL = 256
_EPISODES_PER_CALL = 50
_QUERIES_PER_CALL = 32
_SIDE_BY_SIDE = 8  # episodes that convolve

Stage = Callable[["Model", Any], jax.Array]
Devices = Sequence[Any] | None


class Model(NamedTuple):
    """A method with its weights, for images of ``size`` pixels. Larger images are cropped at the centre.

    For a method on a frozen backbone, pass the result of ``Run.images`` in place of ``Images``.
    """

    method: Method
    variables: Variables
    size: int

    def embed(self, images: Images, rows: np.ndarray) -> np.ndarray:
        """The embeddings ``[rows, ...]`` that the method compares: maps for RelationNet, else vectors."""
        return self._of_rows(images, rows)

    def classify(self, images: Images, rows: np.ndarray, devices: Devices = None) -> np.ndarray:
        """The head's largest output for each row. Neither embeddings nor logits leave the ``devices``."""
        return self._of_rows(images, rows, _head_logits, _largest, devices=devices).astype(int)

    def _of_rows(self, images: Any, rows: np.ndarray, *then: Stage, **how: Any) -> Any:
        """The rows' embeddings, taken through further stages. ``how`` is as for ``_map``."""
        rows = np.arange(len(images.readable))[rows]  # indices, also from a mask
        if len(unreadable := rows[~images.readable[rows]]):
            raise InputError(f"The image of row {unreadable[0]} is unreadable. Leave it out.")
        columns, rows = (
            (images.pixels, rows) if isinstance(images, Images) else (images[rows], np.arange(len(rows)))
        )
        first: Stage = _project
        each = _IMAGES_PER_CALL
        if columns.ndim > 2:
            first, each, columns = _embed, self._images_per_call(len(rows)), self._inputs(images)
        load = row_loader(columns, _layout(how.get("devices")), len(rows))
        return self._map((first, *then), len(rows), each, lambda i: load(rows[i]), "Features", **how)

    def embed_batches(self, count: int, read: Callable[[np.ndarray], Images]) -> np.ndarray:
        """Embeds ``count`` images, calling ``read`` with their indices only as they are needed."""

        def take(places: np.ndarray) -> Any:
            columns = self._inputs(read(places.ravel()))
            return jax.tree.map(lambda x: x.reshape(*places.shape, *x.shape[1:]), columns)

        if count == 1:  # Someone may be waiting for it, so it is worth a program of its own.
            return self._map((_embed,), 1, 1, take, "Features", devices=jax.local_devices()[:1])
        return self._map((_embed,), count, self._images_per_call(count), take, "Features")

    def _inputs(self, images: Images) -> tuple[np.ndarray, np.ndarray | None]:
        if self.method.uses_parts and images.parts is None:
            raise InputError(
                "This model needs part locations, and these images have none. Train without parts."
            )
        return images.pixels, images.parts if self.method.uses_parts else None

    def _images_per_call(self, count: int) -> int:
        """For each device. An accelerator's batch shrinks fourfold while it would be mostly empty."""
        each = usual = int(np.clip(_PIXELS_PER_CALL // self.size**2, 4, _IMAGES_PER_CALL))
        if not on_cpu():
            each = _ACCELERATOR_FACTOR * usual
            while each > usual and each >= 4 * count:
                each //= 4
        return each

    def project(self, features: np.ndarray) -> np.ndarray:
        """Embeds a frozen encoder's features, for a method that was trained on them."""
        return self._map((_project,), len(features), _IMAGES_PER_CALL, features.__getitem__, "Features")

    def head(self, features: np.ndarray) -> np.ndarray:
        """``[rows, classes]`` logits of what ``embed`` returns, for a method that trains on plain batches."""
        if self.method.episodic:
            raise InputError("A method that trains on episodes has no classes of its own: give it episodes.")
        return self._map(
            (_head_logits,), len(features), 4 * _IMAGES_PER_CALL, features.__getitem__, "Classifying"
        )

    def episode_logits(self, images: Images, episodes: Episodes) -> np.ndarray:
        """Logits ``[episodes, way, query, way]``. Each image is embedded once if the method allows."""
        return self._of_episodes(images, episodes, None)

    def classify_episodes(self, images: Images, episodes: Episodes, devices: Devices = None) -> np.ndarray:
        """``[episodes, way, query]``: the place of each query's largest logit. Nothing else comes back."""
        return self._of_episodes(images, episodes, devices, _largest).astype(int)

    def _of_episodes(self, images: Images, episodes: Episodes, devices: Devices, *then: Stage) -> np.ndarray:
        wanted = episodes.support, episodes.query
        if self.method.adapts_backbone:
            table, places = images.pixels, wanted
        else:
            rows = np.unique(np.concatenate(wanted, axis=-1))
            table = self._of_rows(images, rows, devices=devices, keep=True)
            places = np.searchsorted(rows, wanted[0]), np.searchsorted(rows, wanted[1])
        load = row_loader(table, _layout(devices), wanted[0].size + wanted[1].size)

        def take(chosen: np.ndarray) -> list[Any]:
            return [load(place[chosen]) for place in places]

        return self.map_episodes(episodes, table.ndim == 2, take, *then, devices=devices)

    def map_episodes(
        self, episodes: Episodes, vectors: bool, take: Callable, *then: Stage, devices: Devices = None
    ) -> np.ndarray:
        """As ``episode_logits``, where ``take(indices)`` gives those episodes' embedded support and query."""
        stages = _adapted_logits if self.method.adapts_backbone else _episode_logits, *then
        count, way, query = episodes.query.shape

        def mapped(
            each: int, count: int = min(count, _SIDE_BY_SIDE * jax.local_device_count())
        ) -> np.ndarray:
            return self._map(stages, count, each, take, "Episodes", devices=devices)

        # Episodes that convolve are large. On a CPU they are slower under vmap than one by one.
        kind = self.method, self.size, episodes.support.shape, query
        sizes = (
            (_EPISODES_PER_CALL,) if vectors else (1, _SIDE_BY_SIDE) if count > _EPISODES_PER_CALL else (1,)
        )
        results = mapped(fastest(kind, sizes, mapped), count)
        return results.reshape(count, way, query, *results.shape[2:])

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

        logits = self._map((_adapted_logits if adapts else _episode_logits,), calls, 1, take, "Classifying")
        return logits.reshape(-1, len(support))[: len(query)]

    def _map(
        self,
        stages: tuple[Stage, ...],
        count: int,
        each: int,
        take: Callable,
        title: str,
        devices: Devices = None,
        keep: bool = False,
    ) -> Any:
        """Takes ``take(indices)`` through the stages for ``count`` items. A device gets ``each`` in a call.

        Calls have one shape, so they compile once: the last is filled with repeats, which are cut off.
        With ``keep``, the result stays on an accelerator that has room for it.
        """
        if not count:
            raise InputError("There is nothing to predict: no rows or episodes were given.")
        layout = _layout(devices)
        mapped = _compiled(stages, self.method, self.size, layout.devices)
        variables, stride = layout.replicate(self.variables), each * layout.shards

        def load(start: int) -> Any:
            return layout.spread(take(layout.split(np.minimum(np.arange(start, start + stride), count - 1))))

        results, starts = [], range(0, count, stride)
        for shard in track(prefetch(load, starts), title, count, each=stride):
            # By keyword: JAX misreads in_axes if there are no variables and the shard has two arrays.
            results.append(mapped(variables, shard=shard))
            if len(results) == 1:
                keep = keep and fits(2 * len(starts) * results[0].nbytes, layout.devices)
            if len(results) > 2:  # The host waits for the devices here.
                results[-3] = results[-3].block_until_ready() if keep else np.asarray(results[-3])
        joined, finite = _joined_on_device(results, count) if keep else _joined(results, count, np)
        if not finite:
            raise FloatingPointError("The model's outputs are not finite. Train it at a lower learning rate.")
        return joined


def _layout(devices: Devices) -> Layout:
    used = tuple(devices or jax.local_devices())
    return Layout(used, len(used))


def _joined(results: list[Any], count: int, xp: Any = jnp) -> tuple[Any, Any]:
    joined = xp.concatenate(results)
    joined = joined.reshape(-1, *joined.shape[2:])[:count]
    return joined, xp.isfinite(joined).all()


_joined_on_device = jax.jit(_joined, static_argnums=1)


def episode_accuracy(logits: np.ndarray) -> np.ndarray:
    """Each episode's accuracy, from logits ``[episodes, way, query, way]``.

    >>> episode_accuracy(np.array([[[[2.0, 1.0]], [[3.0, 0.0]]]]))
    array([0.5])
    """
    return (logits.argmax(-1) == np.arange(logits.shape[1])[:, None]).mean((1, 2))


@lru_cache(maxsize=64)
def _compiled(stages: tuple[Stage, ...], method: Method, size: int, devices: tuple[Any, ...]) -> Any:
    def staged(variables: Variables, shard: Any) -> Any:
        for stage in stages:
            shard = stage(Model(method, variables, size), shard)
        return shard

    return pmap(staged, devices, updates=False)


def _largest(model: Model, logits: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(logits).all(-1), logits.argmax(-1), jnp.nan)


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
