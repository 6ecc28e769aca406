"""Encoders of text: a published BERT, RoBERTa or XLM-R in Flax, and TF-IDF."""

import json
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from typing import Any, Self

import jax
import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note
from jaxtask._core.progress import track
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.features import StoredEncoder, as_array
from jaxtask.models import hub
from jaxtask.models.description import describe, rebuild, rounded
from jaxtask.models.hub.sentences import pooled, prompted, read_bert, read_recipe
from jaxtask.models.transformer import Bert
from jaxtask.training.devices import Layout

_SHORTEST_ROW, _TOKENS_PER_CALL = 64, 1024
_MOST_TERMS = 2048  # of each kind, since the head takes dense features
_KINDS = {
    "words": {"analyzer": "word", "ngram_range": [1, 2], "token_pattern": r"\w+"},
    "characters": {"analyzer": "char_wb", "ngram_range": [2, 5]},
}
_ENGLISH = "the of and to is it my you that for with was not this how what can on are have be from at but i"
_FOREIGN = (
    "de la le les des du une est pas je pour dans que el los las del una por para mi se en un il di che non "
    "sono um uma com meu der die das und ist nicht ich ein eine mit von zu den het een van niet ik och att "
    "det og ikke er jeg yang dan tidak saya ini ang ng sa na nie ja ei ya wa kwa bir ve hai ka ki nahi"
)
_WORDS = dict.fromkeys(_ENGLISH.split(), -1) | dict.fromkeys(_FOREIGN.split(), 1)
Places = dict[int, tuple[int, slice]]


def is_english(texts: Sequence[str]) -> bool:
    """Whether under a fifth of the texts show another language, by its letters or its commonest words.

    >>> is_english(["Where is the café?"]), is_english(["Wo ist meine Karte?"]), is_english(["卡丢了"])
    (True, False, False)
    """
    drawn = np.random.default_rng(0).permutation(len(texts))[:5000]
    sample, foreign = [texts[row] for row in drawn if texts[row].strip()], 0
    for text in sample:
        words = re.findall(r"[^\W\d_]+", re.sub(r"(http|www\.|@)[!-~]+", "", text[:500].lower()))
        foreign += sum(_WORDS.get(word, not word.isascii()) for word in words) > len(words) / 10
    return foreign <= len(sample) / 5


def token_notes(texts: Sequence[Sequence[int]], limit: int, unknown: Collection[int | None]) -> list[Note]:
    """Notes on texts as token ids: how many are past the limit, and whether many tokens are unknown."""
    notes = []
    if cut := sum(len(ids) > limit for ids in texts):
        text = f"{cut:,} of {len(texts):,} texts were cut to the model's limit of {limit:,} tokens."
        notes.append(Note(text))
    tokens = [token for ids in texts[:1000] for token in ids[1:-1]]
    if (share := sum(token in unknown for token in tokens) / max(len(tokens), 1)) > 0.1:
        text = (
            f"The model does not know {share:.0%} of these texts' tokens. Try tfidf, or a multilingual model "
            f"such as {defaults.MULTILINGUAL_ENCODER}."
        )
        notes.append(Note(text, "warning"))
    return notes


class SentenceEncoder(StoredEncoder):
    """A text encoder in Flax that gives the same embeddings as sentence-transformers."""

    kind = "sentences"

    @classmethod
    def load(cls, source: hub.Source, config: Mapping[str, Any]) -> "SentenceEncoder":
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

    def with_options(self, image_size: int | None, precision: str) -> Self:
        return self if precision == self.precision else replace(self, precision=precision)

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

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        texts, limit = require_texts(dataset).take(rows), self.settings["limit"]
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


class TfidfEncoder(StoredEncoder):
    """scikit-learn's TF-IDF of each kind of n-gram, side by side, with a fixed vocabulary."""

    kind = "tfidf"

    @property
    def identity(self) -> None:
        """None, since counting is quicker than the cache."""

    @classmethod
    def fit(cls, texts: Sequence[str]) -> "TfidfEncoder":
        """Keeps the commonest n-grams of these texts. It reads no label."""
        texts = [text for text in texts if text.strip()]
        if not any(re.search(r"\w", text) for text in texts):
            raise InputError("No text has a word in it. Check the column that --text names.")
        arrays = {}
        for name, options in _KINDS.items():
            fitted = _vectoriser(options).set_params(max_features=_MOST_TERMS).fit(texts)
            terms = json.dumps(fitted.get_feature_names_out().tolist())
            arrays[name] = {"terms": as_array(terms), "idf": fitted.idf_}
        return cls(_KINDS, arrays)

    @cached_property
    def _vectorisers(self) -> list[Any]:
        vectorisers = []
        for name in sorted(self.settings):
            terms = json.loads(self.arrays[name]["terms"].tobytes())
            vectorisers.append(_vectoriser(self.settings[name]).set_params(vocabulary=terms))
            vectorisers[-1].idf_ = self.arrays[name]["idf"]
        return vectorisers

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        if not (texts := [text for text in require_texts(dataset).take(rows) if text.strip()]):
            return []
        known = np.sum([each.transform(texts).getnnz(1) for each in self._vectorisers], 0)
        unknown = [texts[place][:40] for place in np.flatnonzero(known == 0)]
        note = f"tfidf knows no n-gram of {listing(dict.fromkeys(unknown), 3)}, so it can only guess."
        return [Note(note, "warning")] if unknown else []

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        texts = require_texts(dataset).take(rows)
        return np.hstack([each.transform(texts).toarray() for each in self._vectorisers]) * 0.5**0.5


def _vectoriser(options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    options = options | {"ngram_range": tuple(options["ngram_range"])}
    return TfidfVectorizer(**options, sublinear_tf=True, dtype=np.float32)
