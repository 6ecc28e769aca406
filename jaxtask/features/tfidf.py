"""Word and character n-grams as an encoder of text. It needs no download."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.data.dataset import require_texts
from jaxtask.features.described import Described, as_array

_MOST_TERMS = 2048  # of each kind, since the head takes dense features
_KINDS = {
    "words": {"analyzer": "word", "ngram_range": [1, 2], "token_pattern": r"\w+"},
    "characters": {"analyzer": "char_wb", "ngram_range": [2, 5]},
}


class Tfidf(Described):
    """scikit-learn's TF-IDF of each kind of n-gram, side by side, with a fixed vocabulary."""

    kind = "tfidf"
    identity = None  # Counting is quicker than the cache.

    @classmethod
    def fit(cls, texts: Sequence[str]) -> "Tfidf":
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

    def notes(self, texts: Sequence[str]) -> list[Note]:
        if not (texts := [text for text in texts if text.strip()]):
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
