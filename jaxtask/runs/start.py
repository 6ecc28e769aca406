"""From the name of a run's backbone to its weights, and to the settings that follow from them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, MissingError, suggest
from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract, text_notes
from jaxtask.features.function import FunctionEncoder
from jaxtask.features.network import NetworkEncoder, digest_of
from jaxtask.features.opening import at_precision, name_of
from jaxtask.features.precomputed import Precomputed
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.features.text import Described
from jaxtask.models import BACKBONES, Conv4, Framing, ResNet, VisionTransformer
from jaxtask.models.description import adapted
from jaxtask.runs.building import new_backbone
from jaxtask.runs.data import Base, stored_framing, training_rows
from jaxtask.runs.encoders import open_model
from jaxtask.runs.parts import Part
from jaxtask.runs.record import Record
from jaxtask.runs.run import Run
from jaxtask.runs.settings import TrainSettings, Unset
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
    notes = list[str]()
    if dataset.texts and settings.freeze and settings.backbone == defaults.BACKBONE:
        settings = replace(settings, backbone=defaults.TEXT_ENCODER)
        notes.append(f"The backbone for text is {settings.backbone}; see --model.")
    if isinstance(settings.backbone, Part) or (settings.backbone in BACKBONES and not settings.freeze):
        return Start(_chosen(_with_recipe(settings, None), settings.image_size), None, [])
    try:
        encoder = _open(dataset, settings)
    except (FileNotFoundError, ConnectionError):
        if (kept := _kept(settings, earlier)) is None:
            raise
        encoder = kept
    settings = replace(settings, backbone=name_of(settings.backbone))
    if not settings.pretrained:
        notes.append(
            Note(
                f"{settings.backbone} has random weights. For pretrained ones, give a --model such as "
                f"{defaults.ENCODER if settings.freeze else defaults.PROBE}.",
                "warning" if settings.freeze else "info",
            )
        )
    if settings.freeze:
        notes += _unused(settings)
        settings = replace(settings, augmentation="none", parts=False)
        encoder = at_precision(encoder, settings.precision)
    settings, size = _with_recipe(settings, encoder), settings.image_size
    own_size = getattr(encoder, "size", defaults.IMAGE_SIZE)
    framed = isinstance(size, Unset) or (settings.framed and size == own_size)
    settings = _chosen(replace(settings, framed=framed), own_size if framed else size)
    if isinstance(encoder, NetworkEncoder):
        framing = _framing(dataset, settings, encoder.framing)
        return Start(settings, replace(encoder, framing=framing, size=settings.image_size), notes)
    if not settings.freeze:
        cause = "runs in PyTorch" if isinstance(encoder, PyTorchEncoder) else "holds features"
        raise InputError(f"{settings.backbone} {cause}, and is no network to fine-tune. Add --freeze.")
    if isinstance(encoder, Described):
        notes += text_notes(encoder, dataset, training_rows(dataset, settings))
        return Start(
            settings, encoder, [*notes, encoder.needs] if isinstance(encoder, PyTorchEncoder) else notes
        )
    features = extract(encoder, dataset, dataset.rows(), {} if settings.skip_unreadable else None)
    base = Precomputed(features, settings.backbone)
    return Start(settings, base, notes, None if isinstance(encoder, Precomputed) else encoder)


def _with_recipe(settings: TrainSettings, encoder: Encoder | None) -> TrainSettings:
    """The defaults of fine-tuning, and those of AdamW. Another optimiser turns a transformer's recipe off."""
    tunes = settings.pretrained and not settings.freeze
    transformer = tunes and isinstance(getattr(encoder, "backbone", None), VisionTransformer)
    if settings.layer_decay is not None and not transformer:
        raise InputError("--layer-decay is for fine-tuning a transformer. Leave it out.")
    if transformer and isinstance(settings.optimiser, Unset):
        settings = replace(settings, optimiser="adamw")
    usual: dict[str, Any] = {"learning_rate": defaults.FINE_TUNING_RATE} if tunes else {}
    if settings.optimiser == "adamw":
        usual["weight_decay"] = defaults.WEIGHT_DECAY
    if settings.optimiser == "adamw" and transformer:
        usual |= {"learning_rate": defaults.TRANSFORMER_RATE, "layer_decay": defaults.LAYER_DECAY}
        usual["schedule"] = "constant" if settings.decay_epochs else "cosine"
    open_to = {name: x for name, x in usual.items() if isinstance(getattr(settings, name), Unset | None)}
    return replace(settings, **open_to)


def _chosen(settings: TrainSettings, size: int) -> TrainSettings:
    """The settings without the marks of ``Unset``."""
    rate = float(settings.learning_rate)
    return replace(settings, image_size=int(size), learning_rate=rate, optimiser=str(settings.optimiser))


def _open(dataset: Dataset, settings: TrainSettings) -> Encoder:
    model, name = settings.backbone, name_of(settings.backbone)
    if isinstance(model, str) and name.startswith("<"):
        raise MissingError(f"The backbone {name} was in memory. Give it again.")
    if (
        name.replace("-", "").isalnum()
        and name not in (*BACKBONES, defaults.TFIDF)
        and not Path(name).exists()
    ):
        raise MissingError(
            f"There is no backbone {name!r}. {suggest(name, BACKBONES)} A pretrained one is a Hugging Face "
            "name (owner/model), a folder of weights or a run, and your own is module:function."
        )
    learned = dataset.subset(training_rows(dataset, settings)) if dataset.texts else dataset
    encoder = open_model(f"untrained:{name}" if name in BACKBONES else model, learned, seed=settings.seed)
    if isinstance(encoder, PyTorchEncoder) and not (
        dataset.texts or isinstance(settings.image_size, Unset) or settings.framed
    ):
        raise InputError(f"{name} sizes images in its own way. Leave out --image-size.")
    if isinstance(encoder, FunctionEncoder) and not isinstance(settings.image_size, Unset):
        return replace(encoder, framing=Framing(settings.image_size))
    return _backbone_of(encoder) if isinstance(encoder, Run) else encoder


def _backbone_of(run: Run) -> Base:
    if isinstance(run.base, Precomputed):
        raise InputError(f"{run.folder} was trained on a file of features. Give that file as the backbone.")
    if run.base and run.settings.freeze:
        return at_precision(run.base, defaults.PRECISION)
    use = {"keep_resolution": run.settings.recipe.keep_resolution}
    backbone = (
        adapted(run.base.backbone, **use)
        if isinstance(run.base, NetworkEncoder)
        else new_backbone(run.settings, **use)
    )
    if type(backbone) not in (Conv4, ResNet, VisionTransformer) or "backbone" not in run.variables["params"]:
        raise InputError(
            f"Another run cannot keep the network of {run.folder}, which is your own. Write its features "
            "with jaxtask embed, and give that file as the backbone, with --freeze."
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
    names = ["augmentation"]
    if settings.solved:
        names += ["steps", "epochs", "batch_size", "optimiser", "learning_rate", "decay_epochs"]
        names += ["schedule", "weight_decay"]
    usual = TrainSettings()
    given = [name for name in names if getattr(settings, name) not in (getattr(usual, name), "none", 0)]
    return [f"With a frozen backbone, {settings.method} has no use for {', '.join(given)}."] if given else []


def _framing(dataset: Dataset, settings: TrainSettings, own: Framing) -> Framing:
    """How images are stored, with room for the augmentation. Part locations need the whole image."""
    size = AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.image_size)
    reads_parts = "parts" in settings.recipe.takes and settings.parts is not False
    if not settings.framed or (reads_parts and dataset.parts is not None):
        return Framing(size)
    return own.at_least(size)
