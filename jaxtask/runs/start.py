"""From the name of a run's backbone to its weights, and to the settings that follow from them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.notes import Note
from jaxtask._core.wording import suggest
from jaxtask.data import Dataset
from jaxtask.methods.table import METHODS
from jaxtask.models import BACKBONES, Encoder, Framing
from jaxtask.models.architectures.description import adapted
from jaxtask.runs.base import Base, digest_of
from jaxtask.runs.data import stored_framing
from jaxtask.runs.feature_files import read_features
from jaxtask.runs.features import open_model
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run
from jaxtask.runs.settings import TrainSettings, Unset, named_backbone
from jaxtask.training import AUGMENTATIONS
from jaxtask.training.devices import to_host
from jaxtask.training.folder import RunFolder

_log = logging.getLogger(__name__)


class Start(NamedTuple):
    """Settings whose size and learning rate are final, and the base unless the backbone starts at random."""

    settings: TrainSettings
    base: Base | None
    notes: list[str]


def start_of(dataset: Dataset, settings: TrainSettings, earlier: Iterable[Path]) -> Start:
    """Opens the settings' backbone. If it is gone, one of the ``earlier`` runs on it stands in."""
    if settings.backbone in BACKBONES and not settings.freeze:
        return Start(_chosen(settings, settings.image_size, settings.learning_rate), None, [])
    try:
        base, own_size = _open(dataset, settings)
    except (FileNotFoundError, ConnectionError):
        if (kept := _kept(settings, earlier)) is None:
            raise
        base, own_size = kept
    notes: list[str] = []
    if not settings.pretrained:
        notes.append(
            Note(
                f"{settings.backbone} has random weights. For pretrained ones, give a --backbone such as "
                f"{defaults.PROBE}.",
                "warning" if settings.freeze else "info",
            )
        )
    if settings.freeze:
        notes += _unused(settings)
        settings = replace(settings, augmentation="none", parts=False, bfloat16=False)
    size, rate = settings.image_size, settings.learning_rate
    if isinstance(rate, Unset) and settings.pretrained and not settings.freeze:
        rate = defaults.FINE_TUNING_RATE
    framed = isinstance(size, Unset) or (settings.framed and size == own_size)
    settings = _chosen(replace(settings, framed=framed), own_size if framed else size, rate)
    return Start(settings, replace(base, framing=_framing(dataset, settings, base.framing)), notes)


def _chosen(settings: TrainSettings, size: int, rate: float) -> TrainSettings:
    return replace(settings, image_size=int(size), learning_rate=float(rate))


def _open(dataset: Dataset, settings: TrainSettings) -> tuple[Base, int]:
    """The base with its own framing, and the size that its network takes."""
    name = settings.backbone
    if name.replace("-", "").isalnum() and name not in BACKBONES and not Path(name).exists():
        raise MissingError(
            f"There is no backbone {name!r}. {suggest(name, BACKBONES)} A pretrained one is a Hugging Face "
            "name (owner/model), a folder of weights or a run."
        )
    opened = open_model(f"untrained:{name}" if name in BACKBONES else name, seed=settings.seed)
    if isinstance(opened, Encoder):
        arrays = to_host(opened.variables)
        return Base(opened.backbone, opened.framing, digest_of(arrays), arrays), opened.framing.size
    if isinstance(opened, Run):
        return _of_run(opened), opened.settings.image_size
    if not settings.freeze:
        raise InputError(f"{name} holds features, and no network to fine-tune. Add --freeze.")
    features = np.array(read_features(opened, dataset)[0], np.float32)
    if not (finite := np.isfinite(features).all(1)).all():
        raise InputError(f"Row {finite.argmin()} of {name} is not finite. Compute its features again.")
    arrays = {"features": features}
    return Base(None, Framing(defaults.IMAGE_SIZE), digest_of(arrays), arrays), defaults.IMAGE_SIZE


def _of_run(run: Run) -> Base:
    """Its backbone, without its head."""
    if not run.takes_images:
        raise InputError(f"{run.folder} was trained on a file of features. Give that file as the backbone.")
    if run.base and run.settings.freeze:
        return run.base
    network = adapted(
        (run.base and run.base.network) or named_backbone(run.settings),
        keep_resolution=METHODS[run.settings.method].keep_resolution,
    )
    arrays = {name: layers["backbone"] for name, layers in run.variables.items() if "backbone" in layers}
    return Base(network, stored_framing(run.settings, run.base), digest_of(arrays), arrays)


def _kept(settings: TrainSettings, earlier: Iterable[Path]) -> tuple[Base, int] | None:
    for store in map(RunFolder, earlier):
        if store.has_checkpoint():
            record = Record.read(store)
            if record.settings.backbone == settings.backbone and (base := record.base(store.path)):
                _log.info("%s was not found. Going on with the weights in %s.", settings.backbone, store.path)
                return base, record.settings.image_size
    return None


def _unused(settings: TrainSettings) -> list[str]:
    names = ["augmentation", "bfloat16"]
    if settings.solved:
        names += ["steps", "epochs", "batch_size", "optimiser", "learning_rate", "decay_epochs"]
    usual = TrainSettings()
    given = [name for name in names if getattr(settings, name) not in (getattr(usual, name), "none", 0)]
    return [f"With a frozen backbone, {settings.method} has no use for {', '.join(given)}."] * bool(given)


def _framing(dataset: Dataset, settings: TrainSettings, own: Framing) -> Framing:
    """With room for the augmentation. Part locations need the whole image."""
    size = AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.image_size)
    reads_parts = "parts" in METHODS[settings.method].takes and settings.parts is not False
    if not settings.framed or (reads_parts and dataset.parts is not None):
        return Framing(size)
    size = max(size, own.size)
    return Framing(size, own.short_side and max(own.short_side, size), own.resample)
