"""Fine-tuning a text encoder in the one training loop, on packed sequences.

A compiled step needs one shape. So each place in a batch draws from its own range of lengths, and the places
are packed into rows once, as if each held its longest text. The token embeddings are not trained.
"""

import json
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.features.text import SentenceEncoder, as_inputs, embed_packed, filled_rows
from jaxtask.methods import Batch, Method, Variables, from_network
from jaxtask.methods._supervised import Classifier
from jaxtask.methods.base import unit
from jaxtask.training import AXIS
from jaxtask.training.loop import Sampler

_SCALE = 10  # from cosines to logits
_WORDS = "embeddings.word_embeddings"
_ATTENTION_LENGTH = 1000  # Roughly, a row of this length spends as long on attention as on all else.


class PackedText(nn.Module):
    """A backbone from tokens ``[batch, longest]``, then -1, to embeddings. Its weights must be given.

    Attributes:
        settings: Those of a ``SentenceEncoder``, as JSON.
        places: The most tokens that each place of a batch can hold, over all devices.
        width: That of an embedding.
        dtype: The type in which it multiplies.
    """

    settings: str
    places: tuple[int, ...]
    width: int
    dtype: DTypeLike = jnp.float32

    def __call__(self, tokens: jax.Array, train: bool) -> jax.Array:
        if self.is_initializing():
            return jnp.zeros((len(tokens), self.width))
        settings, places = json.loads(self.settings), np.reshape(self.places, (-1, len(tokens))).max(0)
        length, members = _packing(tuple(places.tolist()))
        indices = [place * tokens.shape[1] + np.arange(most) for place, most in enumerate(places)]
        index, position, slot = as_inputs(indices, members, length, None).swapaxes(0, 1)
        own, first = tokens.ravel()[index], 0 if settings["padding"] is None else settings["padding"] + 1
        inputs = jnp.stack([own.clip(0), first + position, jnp.where(own < 0, 0, slot)], 1)
        weights = _joined(self.variables["fixed"], self.variables["params"])
        features = embed_packed(settings, jnp.dtype(self.dtype).name, weights, inputs)
        return features[np.nonzero(members >= 0)][np.argsort(members[members >= 0])]

    @nn.nowrap
    def pool(self, features: jax.Array) -> jax.Array:
        return features


@lru_cache(maxsize=16)
def _packing(places: tuple[int, ...]) -> tuple[int, np.ndarray]:
    """The length of row that costs least, and the rows' members."""

    def packing(length: int) -> tuple[int, np.ndarray]:
        waiting = sorted(range(len(places)), key=places.__getitem__)
        members = filled_rows(waiting, places, length, len(places))
        return length, members[members[:, 0] >= 0]

    options = map(packing, range(max(places), 2 * max(places) + 1))
    return min(options, key=lambda own: len(own[1]) * own[0] * (_ATTENTION_LENGTH + own[0]))


class _Contrastive(Classifier):
    """Adds a loss that draws together the batch's texts of one class, over all devices.

    Khosla et al., "Supervised contrastive learning", NeurIPS 2020.
    """

    def objective(self, logits: jax.Array, labels: jax.Array, features: jax.Array, batch: Batch) -> jax.Array:
        loss, points = super().objective(logits, labels, features, batch), unit(features)
        if self.is_initializing():
            return loss
        count = len(self.backbone.places)  # Several hosts may hold the same share of the batch.
        others, theirs = (x[:count] for x in jax.lax.all_gather((points, labels), AXIS, tiled=True))
        own = jax.lax.axis_index(AXIS) * len(labels) % count + jnp.arange(len(labels))
        apart = own[:, None] != jnp.arange(count)[None]
        chances = jax.nn.log_softmax(jnp.where(apart, _SCALE * points @ others.T, -1e9))
        alike = apart & (labels[:, None] == theirs[None])
        return loss - jnp.mean((alike * chances).sum(1) / jnp.maximum(alike.sum(1), 1))


@lru_cache(maxsize=16)
def contrastive(backbone: PackedText, classes: int) -> Method:
    """The supervised method as it fine-tunes text. It has the same weights, and predicts alike."""
    return from_network(_Contrastive(backbone, classes))


class TextTraining(NamedTuple):
    """What ``fit`` needs: each row's ``tokens``, the ``backbone``, its ``initial`` variables, and batches."""

    tokens: np.ndarray
    backbone: PackedText
    initial: Variables
    sample: Sampler


def text_training(
    base: SentenceEncoder, dataset: Dataset, rows: np.ndarray, batch: int, seed: int
) -> TextTraining:
    """Prepares to learn from these rows. The run's state holds the embeddings of their tokens alone."""
    texts = base.tokenise(require_texts(dataset).take(rows))
    lengths, (vocabulary, codes) = np.array([*map(len, texts)]), np.unique_inverse(np.concatenate(texts))
    tokens = np.full((len(dataset.labels), lengths.max()), -1, np.int32)
    place, position = np.nonzero(np.arange(lengths.max())[None] < lengths[:, None])
    tokens[rows[place], position] = codes
    sample, places = by_length(rows, lengths, batch, seed)

    layers = dict(base.arrays["network"]["params"])
    trained = {"encoder": layers.pop("encoder")}
    layers[_WORDS] = {"embedding": np.asarray(layers[_WORDS]["embedding"])[vocabulary]}
    settings = base.settings | {"network": base.settings["network"] | {"vocabulary": len(vocabulary)}}
    fixed = {"network": {"params": layers}, "dense": base.arrays["dense"]}
    width = base.encode(dataset, rows[:1], {}).shape[1]
    backbone = PackedText(json.dumps(settings), places, width, getattr(jnp, base.precision))
    return TextTraining(
        tokens, backbone, {"params": {"backbone": trained}, "fixed": {"backbone": fixed}}, sample
    )


def by_length(
    rows: np.ndarray, lengths: np.ndarray, batch: int, seed: int
) -> tuple[Sampler, tuple[int, ...]]:
    """Batches with a row from each of ``batch`` ranges of length, and the longest that each place can hold.

    An epoch has every row once, and random ones again to fill its last batch. The places alternate between
    short and long, so that any share of a batch for one of several devices has both.
    """
    steps, order = math.ceil(len(rows) / batch), sorted(range(batch), key=lambda place: f"{place:032b}"[::-1])

    @lru_cache(maxsize=2)
    def epoch(number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        drawn = np.resize(rng.permutation(len(rows)), steps * batch)
        ranges = drawn[np.argsort(lengths[drawn], kind="stable")].reshape(batch, steps)
        return rows[rng.permuted(ranges, axis=1)[order].T]

    longest = np.sort(lengths)[np.minimum(steps * np.arange(1, batch + 1), len(rows)) - 1]
    return lambda step: epoch(step // steps)[step % steps], tuple(longest[order].tolist())


def mean_head(features: np.ndarray, labels: np.ndarray) -> Variables:
    """A linear head of the centred class means. Unlike a probe, it leaves the encoder something to learn."""
    means = np.stack([features[labels == label].mean(0) for label in range(labels.max() + 1)])
    centre, length = means.mean(0), lambda rows: np.linalg.norm(rows, axis=1).mean() + np.float32(1e-9)
    kernel = (means - centre).T * (_SCALE / length(means - centre) / length(features))
    return {"kernel": kernel, "bias": -centre @ kernel}


def tuned_encoder(base: SentenceEncoder, variables: Variables) -> SentenceEncoder:
    """The encoder with the layers that a run has trained, which its published ``source`` does not have."""
    settings = {name: value for name, value in base.settings.items() if name != "source"}
    return replace(base, settings=settings, arrays=_joined(base.arrays, variables["params"]["backbone"]))


def _joined(fixed: Any, trained: Any) -> dict[str, Any]:
    return {**fixed, "network": {"params": {**fixed["network"]["params"], **trained}}}
