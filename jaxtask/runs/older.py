"""The one adapter for what earlier releases stored: their reading of the data, settings and heads."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask._core.wording import listing
from jaxtask.data import Dataset
from jaxtask.data.earlier import as_second_release, as_version_0_1
from jaxtask.data.inputs import at_depth
from jaxtask.methods import Variables
from jaxtask.metrics import Head
from jaxtask.metrics.heads.head import FORMS, HeldOut, Rule, Scaling
from jaxtask.runs.data import (
    Base,
    Copies,
    Data,
    DataSource,
    as_dataset,
    as_source,
    input_digests,
    label_digests,
    with_splits,
)
from jaxtask.runs.settings import TrainSettings, Unset
from jaxtask.training.checkpoint import Line

_DETAILS = ("mxnet_stem", "grid", "two_logits", "wide_scale", "test_inner_rate")
_EARLIER_RECIPES = {("cub", "hu"), ("sun", "hu"), ("standard", "mild")}
_log = logging.getLogger(__name__)


def as_begun(settings: TrainSettings, stored: Mapping[str, Any]) -> TrainSettings:
    """The settings, adjusted so that a run begun with an earlier preset for a paper resumes with it."""
    if settings.freeze and not stored.get("bfloat16"):  # Frozen runs of the second release ignored it.
        settings = replace(settings, bfloat16=False)
    if settings.two_logits and (stored.get("augmentation"), settings.augmentation) in _EARLIER_RECIPES:
        _log.warning("This was begun with an earlier recipe for the paper, and goes on with that.")
        settings = replace(settings, augmentation=stored["augmentation"], grid=stored.get("grid"))
    plain: dict[str, Any] = {name: getattr(TrainSettings, name) for name in _DETAILS}
    if any(stored.get(name, value) != value for name, value in plain.items()):
        return settings
    if (begun := replace(settings, **plain)) != settings:
        _log.warning("This was begun without the details of the paper's code, and goes on without them.")
    return begun


def with_released_optimiser(settings: TrainSettings, stored: TrainSettings) -> TrainSettings:
    """A transformer that was begun with Adam, as released ones were, goes on with it."""
    begun = isinstance(settings.optimiser, Unset) and stored.optimiser == settings.optimiser
    return replace(settings, optimiser=stored.optimiser) if begun else settings


def with_drawn_test(settings: TrainSettings) -> TrainSettings:
    """Gives a frozen classifier a test split, which earlier releases drew and comparisons need."""
    return (
        replace(settings, split=settings.split or "train")
        if settings.solved and not settings.few_shot
        else settings
    )


def released_head(variables: Variables, names: tuple[str, ...], line: Line) -> Head:
    """The linear head or the prototypes of a released frozen run. Its log's ``line`` has their accuracy."""
    prototypes = "prototypes" in variables
    stored = variables["prototypes"] if prototypes else variables["params"]["head"]
    weights, zeros, none = stored["kernel"], 0 * stored["kernel"][:, 0], np.zeros(0)
    return Head(
        np.int32(FORMS.index("prototypes" if prototypes else "linear")),
        Scaling(zeros, zeros + 1, np.float32(0 if prototypes else np.inf)),
        Rule(weights, zeros[None][:0], np.float32(1), weights[:0], stored["bias"]),
        HeldOut(none, none, none, line["accuracy"], line["loss"], 1.0, len(names), len(names), 0.0),
        names=names,
    )


class _Correction(Note): ...


def is_uncorrected(dataset: Dataset) -> bool:
    """Whether ``as_stored`` had to go back to the earlier reading."""
    return any(isinstance(note, _Correction) for note in dataset.notes)


def as_stored(data: Data, fits: Callable[[Dataset], bool]) -> Dataset:
    """The data as it reads today; or, if only that ``fits``, as an earlier release read it, with a warning.

    Labels and splits that were drawn from today's reading would put training rows among the test rows.
    """
    source, now, refusal = as_source(data), None, InputError()
    try:
        if fits(now := as_dataset(source)):
            return now
    except InputError as error:
        refusal = error
    for earlier in (as_second_release, as_version_0_1):
        with suppress(InputError):
            with earlier():
                before = _read_again(source)
            if before and fits(before):
                how = _changes(before, now) if now else f"it is now refused. {refusal}".rstrip(".")
                note = (
                    f"The reading of {before.name} has been corrected since this was stored: {how}. The "
                    "earlier reading is used, so its figures may mislead. To use the corrected reading, "
                    "train again in another folder."
                )
                return replace(before, notes=(*before.notes, _Correction(note, "warning")))
    if now is None:
        raise refusal
    return now


def stored_data(
    data: Data,
    settings: TrainSettings,
    digests: dict[str, str],
    base: Base | None,
    copies: Copies,
    bits: int | None,
) -> Dataset:
    """A run's data, read in the way that matches the run's stored digests."""

    def fits(dataset: Dataset) -> bool:
        dataset = with_splits(at_depth(dataset, bits), settings, copies)
        same = label_digests(dataset, settings).items() <= digests.items()
        if same and "images" in digests and getattr(dataset.images, "rescaled", False):
            return input_digests(dataset, settings, base, digests).items() <= digests.items()
        return same

    return at_depth(as_stored(data, fits), bits)


def _read_again(source: Dataset | DataSource) -> Dataset | None:
    if isinstance(source, Dataset):
        return source._reread and source._reread()
    return source.load()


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
