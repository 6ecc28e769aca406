"""Stored work whose data is read differently since it was stored."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.reading import GUESSING, Uncorrected
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.runs.base import Base
from jaxtask.runs.data import (
    Data,
    DataSource,
    as_dataset,
    as_source,
    label_digests,
    pixel_digest,
    stored_images,
    with_splits,
)
from jaxtask.runs.settings import TrainSettings


class _Correction(Note): ...


def is_uncorrected(dataset: Dataset) -> bool:
    """Whether ``as_stored`` had to go back to the earlier reading."""
    return any(isinstance(note, _Correction) for note in dataset.notes)


def as_stored(data: Data, fits: Callable[[Dataset], bool]) -> Dataset:
    """The data as it reads today; or, if only that ``fits``, as version 0.1 read it, with a warning.

    Labels and splits that were drawn from today's reading would put training rows among the test rows.
    """
    source, now, refusal = as_source(data), None, InputError()
    try:
        if fits(now := as_dataset(source)):
            return now
    except InputError as error:
        refusal = error
    with suppress(InputError):
        if (before := _uncorrected(source)) and fits(before):
            how = _changes(before, now) if now else f"it is now refused. {refusal}".rstrip(".")
            note = (
                f"The reading of {before.name} has been corrected since this was stored: {how}. The earlier "
                "reading is used, so its figures may mislead. Train in another folder for the corrected one."
            )
            return replace(before, notes=(*before.notes, _Correction(note, "warning")))
    if now is None:
        raise refusal
    return now


def stored_data(data: Data, settings: TrainSettings, digests: dict[str, str], base: Base | None) -> Dataset:
    """That of a run with these digests."""

    def fits(dataset: Dataset) -> bool:
        dataset = with_splits(dataset, settings)
        same = label_digests(dataset, settings).items() <= digests.items()
        if same and "images" in digests and getattr(dataset.images, "rescaled", False):
            return pixel_digest(stored_images(dataset, settings, base)) == digests["images"]
        return same

    return as_stored(data, fits)


def _uncorrected(source: Dataset | DataSource) -> Dataset | None:
    if isinstance(source, Dataset):
        return source._uncorrected and source._uncorrected()
    return source._replace(reading=Uncorrected()).load() if source.reading == GUESSING else None


def _changes(before: Dataset, now: Dataset) -> str:
    names = dict(zip(now.tasks, now.label_names, strict=True))
    found = [
        f"{task!r} had the labels {listing(old)} and now has {listing(names.get(task, ())) or 'none'}"
        for task, old in zip(before.tasks, before.label_names, strict=True)
        if len(names.get(task, ())) != len(old)
    ]
    if len(before.labels) != len(now.labels):
        found.append(f"it had {len(before.labels):,} rows and now has {len(now.labels):,}")
    if now.groups is not None:
        found.append("rows of one image could be on both sides of a split, and are now held out together")
    return "; ".join(found) or "its classes, splits or pixels differ"
