"""A published BERT, RoBERTa or XLM-R as an encoder of text."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np

from jaxtask._core import defaults
from jaxtask._core.notes import Note
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.features.described import Described, as_array, token_notes
from jaxtask.models import hub
from jaxtask.models.architectures.description import describe, rebuild, rounded
from jaxtask.models.architectures.transformer import Bert
from jaxtask.models.hub.sentences import pooled, prompted, read_bert, read_recipe
from jaxtask.training.devices import Layout

_SHORTEST_ROW, _TOKENS_PER_CALL = 64, 1024

Places = dict[int, tuple[int, slice]]


@dataclass(frozen=True, eq=False, repr=False)
class Sentences(Described):
    """A text encoder in Flax that gives the same embeddings as sentence-transformers."""

    precision: str = defaults.PRECISION
    kind = "sentences"

    @classmethod
    def load(cls, source: hub.Source, config: Mapping[str, Any]) -> "Sentences":
        """Loads the model from a folder or a Hugging Face name."""
        network, variables, padding = read_bert(source, config)
        path, (recipe, dense) = hub.require_file(source, "tokenizer.json"), read_recipe(source, config)
        tokenizer = hub.read_tokenizer(path.read_bytes(), path)
        if tokenizer.get_vocab_size() > network.vocabulary:
            raise hub.unsupported(source, "its tokenizer.json has tokens that its weights lack")
        size = sum(x.size for x in jax.tree.leaves(variables))
        return cls(
            recipe | {"network": describe(network), "padding": padding, "parameters": size},
            {"network": variables, "dense": dense, "tokenizer": as_array(path.read_bytes())},
        )

    @property
    def identity(self) -> str:
        return f"{self.kind} {self.digest} {self.precision}"

    @cached_property
    def _tokenizer(self) -> Any:
        return hub.read_tokenizer(self.arrays["tokenizer"].tobytes(), "The tokenizer", self.settings["limit"])

    @cached_property
    def _states(self) -> Any:
        """For a number of local devices, the network as a function whose rows are divided among them."""
        network = rebuild(self.settings["network"] | {"dtype": self.precision})
        weights = rounded(self.arrays["network"], self.precision)

        @cache
        def on(devices: int) -> Any:
            layout = Layout(tuple(jax.local_devices()[:devices]), devices)
            variables = layout.replicate(weights)
            return lambda *inputs: _apply(network, variables, *layout.spread(inputs))

        return on

    def notes(self, texts: Sequence[str]) -> list[Note]:
        limit = self.settings["limit"]
        longer = hub.read_tokenizer(self.arrays["tokenizer"].tobytes(), "The tokenizer", limit + 1)
        found = [each.ids for each in longer.encode_batch(prompted(self.settings, texts))]
        return token_notes(found, limit, [longer.token_to_id(name) for name in ("[UNK]", "<unk>")])

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        texts = prompted(self.settings, require_texts(dataset).take(rows))
        tokens = [np.array(each.ids or [0]) for each in self._tokenizer.encode_batch(texts)]
        lengths, features = [len(own) for own in tokens], {}
        devices = jax.local_device_count() if sum(lengths) > 2 * _TOKENS_PER_CALL else 1
        batches, apply = list(packed(lengths, devices)), self._states(devices)
        # The device works on the next batch while this one is pooled.
        started = ((places, apply(*self._inputs(tokens, shape, places))) for shape, places in batches)
        for (places, states), _ in track(pairwise(chain(started, [({}, None)])), "Batches", len(batches)):
            states = np.asarray(states)
            for text, place in places.items():
                features[text] = pooled(self.settings, self.arrays["dense"], states[place])
        return np.array([features[text] for text in range(len(rows))])

    def _inputs(self, tokens: list[np.ndarray], shape: tuple[int, int], places: Places) -> np.ndarray:
        """Each token, its position, and a number for its text."""
        inputs, padding = np.zeros((3, *shape), np.int32), self.settings["padding"]
        for text, (row, span) in places.items():
            own = tokens[text]
            real = own != padding
            positions = np.arange(len(own)) if padding is None else padding + real.cumsum() * real
            inputs[:, row, span] = own, positions, np.full(len(own), text + 1)
        return inputs


@partial(jax.jit, static_argnums=0)
def _apply(network: Bert, variables: Mapping[str, Any], *inputs: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return network.apply(variables, *inputs)


def packed(lengths: Sequence[int], devices: int = 1) -> Iterator[tuple[tuple[int, int], Places]]:
    """The shape of each batch, and its texts' places in it. The longest texts go first.

    Rows are padded to a power of two, so that few programs compile, and shorter texts fill what is left.

    >>> list(packed([30, 50, 10]))
    [((16, 64), {1: (0, slice(0, 50, None)), 2: (0, slice(50, 60, None)), 0: (1, slice(0, 30, None))})]
    """
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    while waiting:
        size = max(_SHORTEST_ROW, 1 << (lengths[waiting[-1]] - 1).bit_length())
        rows, places = devices * max(_TOKENS_PER_CALL // size, 1), {}
        for row in range(rows):
            used = 0
            while fitting := bisect_right(waiting, size - used, key=lengths.__getitem__):
                text = waiting.pop(fitting - 1)
                places[text] = row, slice(used, used := used + lengths[text])
        yield (rows, size), places
