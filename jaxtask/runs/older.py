"""The one adapter for what earlier releases stored: their reading of the data, settings and heads."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtask.methods import Variables
from jaxtask.metrics import Head
from jaxtask.metrics.heads.head import FORMS, HeldOut, Rule, Scaling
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
