"""The texts of a data set's rows."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note


class Texts(tuple[str, ...]):
    """A string for each row, empty where there is none, with the ``columns`` or ``files`` they came from."""

    columns: tuple[str, ...]
    files: tuple[str, ...]

    def __new__(
        cls, values: Iterable[object], columns: Sequence[str] = (), files: Sequence[str] = ()
    ) -> Self:
        if isinstance(values, str):
            raise InputError("Texts are a list of strings, with one for each row.")
        texts = super().__new__(cls, map(_as_text, values))
        texts.columns, texts.files = tuple(columns), tuple(files)
        return texts

    def __repr__(self) -> str:
        return f"<{len(self):,} texts>"

    def take(self, rows: np.ndarray) -> "Texts":
        """The texts of these rows."""
        return Texts(
            [self[row] for row in rows], self.columns, self.files and [self.files[row] for row in rows]
        )

    @property
    def filled(self) -> np.ndarray:
        """Marks the rows whose text is not blank."""
        return np.array([bool(text.strip()) for text in self], bool)


class UnclearInput(Note):
    """A note on where the texts or images may be, when none were read."""


def _as_text(value: object) -> str:
    """A value as valid text: empty if it is missing, and with "?" for half an emoji (a lone surrogate)."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    import pandas as pd

    if pd.isna(value) is not True:
        raise InputError(f"A text is a string, not {value!r:.60}.")
    return ""
