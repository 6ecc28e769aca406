"""What encoders of text, and those that run in PyTorch, have in common."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.features.network import digest_of


@dataclass(frozen=True, eq=False, repr=False)
class Described:
    """An encoder defined entirely by plain ``settings`` and a tree of ``arrays``, which a run stores."""

    settings: dict[str, Any]
    arrays: dict[str, Any]
    kind: ClassVar[str]

    @cached_property
    def digest(self) -> str:
        """A digest of the settings and the arrays."""
        return digest_of({"settings": as_array(json.dumps(self.settings, sort_keys=True)), **self.arrays})

    @property
    def identity(self) -> str | None:
        return f"{self.kind} {self.digest}"

    @property
    def parameters(self) -> float:
        """How many weights its network has."""
        return self.settings.get("parameters", np.nan)

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        raise NotImplementedError

    def notes(self, texts: Sequence[str]) -> list[Note]:
        """Notes on what the encoder cannot read in these texts."""
        return []


def as_array(text: str | bytes) -> np.ndarray:
    """Text in a form that a tree of arrays can hold."""
    return np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)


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
            "such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
        )
        notes.append(Note(text, "warning"))
    return notes
