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
import jax.numpy as jnp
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
from jaxtask.models.hub.sentences import pooled, prompted, read_bert, read_recipe, tokenizer_changes
from jaxtask.training.devices import Layout

TEXTS_PER_ROW = 16
_SHORTEST_ROW, _USUAL_ROW = 16, 64
_TOKENS_ON_CPU, _TOKENS_ON_ACCELERATOR = 2**10, 2**14  # for each device, in one call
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
        if hub.read_tokenizer(path.read_bytes(), path).get_vocab_size() > network.vocabulary:
            raise hub.unsupported(source, "its tokenizer.json has tokens that its weights lack")
        if changes := tokenizer_changes(source, json.loads(path.read_bytes())):
            recipe["tokenizer"] = changes
        size = sum(x.size for x in jax.tree.leaves(variables))
        return cls(
            recipe | {"network": describe(network), "padding": padding, "parameters": size},
            {"network": variables, "dense": dense, "tokenizer": as_array(path.read_bytes())},
        )

    def with_options(self, image_size: int | None, precision: str) -> Self:
        return self if precision == self.precision else replace(self, precision=precision)

    @cached_property
    def _tokenizer(self) -> Any:
        """From a limit of tokens to the tokenizer, which takes far longer to read than to use."""
        content, changes = self.arrays["tokenizer"], self.settings.get("tokenizer", {})
        return cache(lambda limit: hub.read_tokenizer(content.tobytes(), "The tokenizer", limit, **changes))

    @cached_property
    def _weights(self) -> Any:
        """From a layout to the weights on its devices."""
        weights = {"network": rounded(self.arrays["network"], self.precision), "dense": self.arrays["dense"]}
        return cache(lambda layout: layout.replicate(weights))

    @property
    def hidden_size(self) -> int:
        """The width of its transformer."""
        return rebuild(self.settings["network"]).tower.hidden_size

    def tokenise(self, texts: Sequence[str], limit: int | None = None) -> list[list[int]]:
        """Each text's token ids, after any prompt, and cut to ``limit``, by default the model's."""
        tokenizer = self._tokenizer(limit or self.settings["limit"])
        return [each.ids or [0] for each in tokenizer.encode_batch(prompted(self.settings, texts))]

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        texts, limit = require_texts(dataset).take(rows), self.settings["limit"]
        if limit in map(len, found := self.tokenise(texts)):
            found = self.tokenise(texts, limit + 1)
        return token_notes(found, limit, [*map(self._tokenizer(limit).token_to_id, ("[UNK]", "<unk>"))])

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        tokens, devices = self.tokenise(require_texts(dataset).take(rows)), jax.local_devices()
        lengths, features = [len(own) for own in tokens], dict[int, np.ndarray]()
        budget = _TOKENS_ON_CPU if jax.default_backend() == "cpu" else _TOKENS_ON_ACCELERATOR
        count = len(devices) if sum(lengths) > 2 * budget else 1
        layout, batches = Layout(tuple(devices[:count]), count), list(packed(lengths, budget, count))
        embed = partial(_embed, json.dumps(self.settings), self.precision, self._weights(layout))
        started = (
            (members, embed(layout.spread(as_inputs(tokens, members, length, self.settings["padding"]))))
            for length, members in batches
        )
        # The devices are given the next batch before this one's features are fetched.
        for (members, found), _ in track(pairwise(chain[Any](started, [None])), "Batches", len(batches)):
            features.update(zip(members[members >= 0], np.asarray(found)[members >= 0], strict=True))
        return np.array([features[text] for text in range(len(rows))])


def packed(lengths: Sequence[int], budget: int, devices: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Each batch's length of row, and its ``members [rows, TEXTS_PER_ROW]``: indices of texts, then -1.

    The longest texts go first, and shorter ones fill what is left of a row. A device gets ``budget`` tokens,
    or fewer if all the texts need fewer. Lengths are powers of 2 and rows of 4, so that few programs compile.

    >>> [(length, members[:, :3].tolist()) for length, members in packed([30, 50, 10], 1024)]
    [(64, [[1, 2, -1]]), (64, [[0, -1, -1]])]
    """
    waiting, total = sorted(range(len(lengths)), key=lengths.__getitem__), sum(lengths)
    while waiting:
        length = 1 << (max(lengths[waiting[-1]], min(total, _USUAL_ROW), _SHORTEST_ROW) - 1).bit_length()
        needed = 4 ** ((total // (length * devices)).bit_length() // 2)
        yield length, filled_rows(waiting, lengths, length, devices * min(needed, max(budget // length, 1)))


def filled_rows(waiting: list[int], lengths: Sequence[int], length: int, rows: int) -> np.ndarray:
    """The members of so many rows. They leave ``waiting``, which lists texts from shortest to longest."""
    members = np.full((rows, TEXTS_PER_ROW), -1)
    for row in members:
        room = length
        for slot in range(TEXTS_PER_ROW):
            if not (fitting := bisect_right(waiting, room, key=lengths.__getitem__)):
                break
            row[slot] = text = waiting.pop(fitting - 1)
            room -= lengths[text]
    return members


def as_inputs(tokens: Sequence[Any], members: np.ndarray, length: int, padding: int | None) -> np.ndarray:
    """``[rows, 3, length]``: each token, its position in its text, and that text's slot from 1 on, or 0.

    A RoBERTa counts positions from its ``padding`` token.
    """
    inputs, used = np.zeros((len(members), 3, length), np.int32), [0] * len(members)
    for row, slot in np.argwhere(members >= 0).tolist():
        own = np.asarray(tokens[members[row, slot]])
        real, start, used[row] = own != padding, used[row], used[row] + len(own)
        positions = np.arange(len(own)) if padding is None else padding + real.cumsum() * real
        inputs[row, :, start : used[row]] = own, positions, np.full(len(own), slot + 1)
    return inputs


def embed_packed(settings: Mapping[str, Any], precision: str, weights: Any, inputs: jax.Array) -> jax.Array:
    """Features ``[rows, TEXTS_PER_ROW, width]`` of ``as_inputs``. ``weights`` has "network" and "dense"."""
    tokens, positions, slots = inputs.swapaxes(0, 1)
    network = rebuild(settings["network"] | {"dtype": precision, "parent": None})
    states = network.apply(weights["network"], tokens, positions, slots)
    member = slots[:, None, :] == jnp.arange(1, TEXTS_PER_ROW + 1)[None, :, None]
    return pooled(settings, weights["dense"], states, member)


@partial(jax.jit, static_argnums=(0, 1))
def _embed(settings: str, precision: str, weights: Any, inputs: jax.Array) -> jax.Array:
    """The settings are given as JSON, so that all encoders of one kind share their compiled programs."""
    with jax.default_matmul_precision("highest"):
        return embed_packed(json.loads(settings), precision, weights, inputs)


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
