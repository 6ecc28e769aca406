"""From the name of a run's backbone to its weights, and to the settings that follow from them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, MissingError
from jaxtask._core.notes import Note
from jaxtask._core.wording import suggest
from jaxtask.data import Dataset
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract
from jaxtask.features.function import FunctionEncoder
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.opening import name_of
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods.table import METHODS
from jaxtask.models import BACKBONES, Framing
from jaxtask.models.architectures.description import adapted
from jaxtask.runs.data import Base, stored_framing
from jaxtask.runs.encoders import open_model
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run
from jaxtask.runs.settings import TrainSettings, Unset, named_backbone
from jaxtask.training import AUGMENTATIONS
from jaxtask.training.folder import RunFolder

_log = logging.getLogger(__name__)


class Start(NamedTuple):
    """Settings whose backbone, size and rate are final, and the base unless the backbone starts at random.

    ``encoder`` is one that cannot be kept, such as a function. The base then holds its features.
    """

    settings: TrainSettings
    base: Base | None
    notes: list[str]
    encoder: Encoder | None = None


def start_of(dataset: Dataset, settings: TrainSettings, earlier: Iterable[Path]) -> Start:
    """Opens the settings' backbone. If it is gone, one of the ``earlier`` runs on it stands in."""
    if settings.backbone in BACKBONES and not settings.freeze:
        return Start(_chosen(settings, settings.image_size, settings.learning_rate), None, [])
    try:
        encoder = _open(settings)
    except (FileNotFoundError, ConnectionError):
        if (kept := _kept(settings, earlier)) is None:
            raise
        encoder = kept
    settings, notes = replace(settings, backbone=name_of(settings.backbone)), list[str]()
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
    own_size = getattr(encoder, "size", defaults.IMAGE_SIZE)
    framed = isinstance(size, Unset) or (settings.framed and size == own_size)
    settings = _chosen(replace(settings, framed=framed), own_size if framed else size, rate)
    if isinstance(encoder, NetworkEncoder):
        framing = _framing(dataset, settings, encoder.framing)
        return Start(settings, replace(encoder, framing=framing, size=settings.image_size), notes)
    if not settings.freeze:
        raise InputError(f"{settings.backbone} holds features, and no network to fine-tune. Add --freeze.")
    features = extract(encoder, dataset, dataset.rows(), {} if settings.skip_unreadable else None)
    base = Precomputed(features, settings.backbone)
    return Start(settings, base, notes, None if isinstance(encoder, Precomputed) else encoder)


def _chosen(settings: TrainSettings, size: int, rate: float) -> TrainSettings:
    return replace(settings, image_size=int(size), learning_rate=float(rate))


def _open(settings: TrainSettings) -> Encoder:
    model, name = settings.backbone, name_of(settings.backbone)
    if isinstance(model, str) and name.startswith("<"):
        raise MissingError(f"The backbone {name} was in memory. Give it again.")
    if name.replace("-", "").isalnum() and name not in BACKBONES and not Path(name).exists():
        raise MissingError(
            f"There is no backbone {name!r}. {suggest(name, BACKBONES)} A pretrained one is a Hugging Face "
            "name (owner/model), a folder of weights or a run."
        )
    encoder = open_model(f"untrained:{name}" if name in BACKBONES else model, seed=settings.seed)
    if isinstance(encoder, FunctionEncoder) and not isinstance(settings.image_size, Unset):
        return replace(encoder, framing=Framing(settings.image_size))
    return _backbone_of(encoder) if isinstance(encoder, Run) else encoder


def _backbone_of(run: Run) -> NetworkEncoder:
    if isinstance(run.base, Precomputed):
        raise InputError(f"{run.folder} was trained on a file of features. Give that file as the backbone.")
    if run.base and run.settings.freeze:
        return run.base
    backbone = adapted(
        run.base.backbone if run.base else named_backbone(run.settings),
        keep_resolution=METHODS[run.settings.method].keep_resolution,
    )
    arrays = {name: layers["backbone"] for name, layers in run.variables.items() if "backbone" in layers}
    framing = stored_framing(run.settings, run.base)
    return NetworkEncoder(backbone, arrays, digest_of(arrays), framing, run.settings.image_size)


def _kept(settings: TrainSettings, earlier: Iterable[Path]) -> Base | None:
    for store in map(RunFolder, earlier):
        if store.has_checkpoint():
            record = Record.read(store)
            if record.settings.backbone == settings.backbone and (base := record.base(store.path)):
                _log.info("%s was not found. Going on with the weights in %s.", settings.backbone, store.path)
                return base
    return None


def _unused(settings: TrainSettings) -> list[str]:
    names = ["augmentation", "bfloat16"]
    if settings.solved:
        names += ["steps", "epochs", "batch_size", "optimiser", "learning_rate", "decay_epochs"]
    usual = TrainSettings()
    given = [name for name in names if getattr(settings, name) not in (getattr(usual, name), "none", 0)]
    return [f"With a frozen backbone, {settings.method} has no use for {', '.join(given)}."] if given else []


def _framing(dataset: Dataset, settings: TrainSettings, own: Framing) -> Framing:
    """With room for the augmentation. Part locations need the whole image."""
    size = AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.image_size)
    reads_parts = "parts" in METHODS[settings.method].takes and settings.parts is not False
    if not settings.framed or (reads_parts and dataset.parts is not None):
        return Framing(size)
    size = max(size, own.size)
    return Framing(size, own.short_side and max(own.short_side, size), own.resample)
