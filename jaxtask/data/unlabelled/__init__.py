"""Images or texts that have no labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxtask._core.errors import InputError
from jaxtask._core.reading import Reading
from jaxtask.data.dataset import Dataset
from jaxtask.data.loading import load
from jaxtask.data.unlabelled._images import list_images
from jaxtask.data.unlabelled._listed import Listed, Unlabelled
from jaxtask.data.unlabelled._texts import Typed, list_texts

__all__ = ["Listed", "Typed", "Unlabelled", "list_inputs", "load_or_list"]


def load_or_list(source: str, reading: Reading, expected: Sequence[str] = ()) -> Dataset:
    """As ``load``, but the rows need no labels. Text is first sought in the ``expected`` columns."""
    if expected and not reading.text:
        with suppress(InputError):
            return load_or_list(source, replace(reading, text=tuple(expected)))
    try:
        return load(source, reading=reading)
    except InputError:
        for text in [()] if reading.text else [None, ()]:
            with suppress(InputError):
                listed = list_inputs(source, reading, text)
                return replace(listed.as_dataset(), name=Path(source).name, notes=tuple(listed.notes))
        raise


def list_inputs(given: Unlabelled, reading: Reading, text: Sequence[str] | None) -> Listed:
    """Images if ``text`` is None. Otherwise texts, which a table is expected to hold in those columns."""
    if isinstance(given, Listed):
        return given
    if text is None and reading.text:
        raise InputError("This model labels images, not text. Leave out --text, or train on text.")
    return list_images(given, reading) if text is None else list_texts(given, reading, text)
