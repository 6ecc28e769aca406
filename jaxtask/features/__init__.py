"""From examples to features: one interface, a module for each kind of encoder, and cached extraction."""

import json
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxtask._core import defaults
from jaxtask._core.digests import digest
from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.data.inputs import input_keys

__all__ = ["Encoder"]


class Encoder:
    """Turns examples into features. Networks, runs, functions and files of features are all encoders.

    One of your own needs only ``encode`` and ``identity``, and need not inherit from this class.
    """

    @property
    def identity(self) -> str | None:
        """A cache key that changes whenever an input's features would. With None, they are not cached."""
        return None

    @property
    def origin(self) -> str | None:
        """Equal for encoders whose features are comparable, whatever their precision; None if unknown."""
        return self.identity

    def encode(self, dataset: Dataset, rows: np.ndarray, errors: dict[int, str]) -> np.ndarray:
        """Features ``[rows, width]``. An unreadable row gets any values, and a message in ``errors``."""
        raise NotImplementedError

    @property
    def reads_inputs(self) -> bool:
        """False if its features exist already, so that it reads neither images nor texts."""
        return True

    def cache_keys(self, dataset: Dataset, rows: np.ndarray) -> list[str]:
        """For each row, a digest of all that it reads of that row."""
        return input_keys(dataset, rows)

    def input_notes(self, dataset: Dataset, rows: np.ndarray) -> list[Note]:
        """Notes on what it cannot read in these rows, such as the ends of long texts."""
        return []

    def own_probabilities(self, dataset: Dataset, rows: np.ndarray, features: Any) -> np.ndarray | None:
        """``[rows, classes]`` for the classes on which it was trained; None if it has no such classifier."""
        return None

    def cost(self, dataset: Dataset) -> tuple[float, float]:
        """Its number of weights, and its GFLOPs per image. Either is NaN if it is unknown."""
        return np.nan, np.nan

    def with_options(self, image_size: int | None, precision: str) -> Self:
        """A copy that sees whole images at ``image_size``, if given, and multiplies in ``precision``."""
        return self


@dataclass(frozen=True, eq=False, repr=False)
class StoredEncoder(Encoder):
    """An encoder that a run can keep, since plain ``settings`` and a tree of ``arrays`` define it.

    For a model from Hugging Face, the setting ``source`` is its name with the commit that was read.
    """

    settings: dict[str, Any]
    arrays: dict[str, Any]
    precision: str = defaults.PRECISION
    kind: ClassVar[str]

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what is made on first use, such as tokenizers and copies on devices."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def digest(self) -> str:
        """A digest of the settings and the arrays, by which a run recognises it."""
        settings = {name: value for name, value in self.settings.items() if name != "source"}
        return digest_of({"settings": as_array(json.dumps(settings, sort_keys=True)), **self.arrays})

    @property
    def identity(self) -> str | None:
        return f"{self.kind} {self.digest} {self.precision}"

    @property
    def origin(self) -> str | None:
        return self.digest

    @property
    def size(self) -> int | None:
        """The side of the images that it takes, if that is jaxtask's to choose."""
        return self.settings.get("size")

    def cost(self, dataset: Dataset) -> tuple[float, float]:
        return self.settings.get("parameters", np.nan), np.nan


def digest_of(arrays: dict[str, Any]) -> str:
    """A digest of a tree of arrays."""
    return digest(*jax.tree.leaves(arrays))


def as_array(text: str | bytes) -> np.ndarray:
    """Text in a form that a tree of arrays can hold."""
    return np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8)
