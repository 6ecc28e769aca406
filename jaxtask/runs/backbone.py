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
from jaxtask.features import Encoder, StoredEncoder
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import as_begun, model_or_default, name_of
from jaxtask.features.precomputed import Precomputed
from jaxtask.features.pytorch import PyTorchEncoder
from jaxtask.features.text import SentenceEncoder
from jaxtask.models import BACKBONES, Conv4, Framing, ResNet, ResNet12, VisionTransformer
from jaxtask.models.description import adapted
from jaxtask.runs.building import new_backbone
from jaxtask.runs.data import stored_framing, training_rows
from jaxtask.runs.opening import open_model, read_base
from jaxtask.runs.options import USUAL
from jaxtask.runs.record import Record, is_run, read_record
from jaxtask.runs.run import Run
from jaxtask.settings.parts import Part
from jaxtask.settings.training import TrainSettings, with_defaults
from jaxtask.training import AUGMENTATIONS
from jaxtask.training.folder import RunFolder

_OF_STEPS = "steps epochs batch_size optimiser learning_rate decay_epochs schedule weight_decay"
_log = logging.getLogger(__name__)


class Backbone(NamedTuple):
    """Settings whose backbone, size and rate are final, and the base unless the backbone starts at random.

    ``encoder`` is one that cannot be kept, such as a function. The base then holds its features.
    """

    settings: TrainSettings
    base: StoredEncoder | None
    encoder: Encoder | None
    notes: list[str]


def open_backbone(dataset: Dataset, asked: TrainSettings, earlier: Iterable[Path]) -> Backbone:
    """Opens the settings' backbone. If it is gone, one of the ``earlier`` runs on it stands in."""
    pretrained = asked.freeze or dataset.texts
    model = model_or_default(asked.backbone, dataset) if pretrained else asked.backbone or defaults.BACKBONE
    if isinstance(model, Part) or (model in BACKBONES and not asked.freeze):
        if dataset.texts:
            raise InputError(f"{model} reads images, and {dataset.name} holds text. Leave out --model.")
        return Backbone(with_defaults(replace(asked, backbone=model)), None, None, [])
    settings = replace(asked, backbone=(name := name_of(model)))
    folder, begun = _begun(name, earlier)
    if begun and begun.base_settings and not is_run(model):
        model = begun.base_settings.get("source", model)
    try:
        encoder = _open(model, dataset, settings)
    except (FileNotFoundError, ConnectionError):
        if begun is None or (kept := read_base(begun, folder)) is None:
            raise
        _log.info("%s was not found. Going on with the weights that the run keeps.", name)
        encoder = kept
    if begun and begun.base_settings:
        encoder = as_begun(encoder, begun.base_settings, begun.digests["weights"])
    notes = _notes(settings, dataset, chosen=asked.backbone is None)
    width = encoder.hidden_size if isinstance(encoder, SentenceEncoder) else None
    tunes_text = bool(width) and not settings.freeze
    if settings.freeze or tunes_text:
        settings = replace(settings, augmentation="none", parts=False)
    size = getattr(encoder, "size", None) or defaults.IMAGE_SIZE
    own_framing = asked.image_size is None or (asked.own_framing and asked.image_size == size)
    settings = replace(settings, own_framing=own_framing, image_size=asked.image_size or size)
    transformer = tunes_text or isinstance(getattr(encoder, "backbone", None), VisionTransformer)
    settings = with_defaults(settings, transformer, width if tunes_text else None)
    precision = settings.precision if settings.freeze or tunes_text else defaults.PRECISION
    encoder = encoder.with_options(None if own_framing else settings.size, precision)
    if isinstance(encoder, NetworkEncoder):
        framing = _framing(dataset, settings, encoder.framing)
        return Backbone(settings, encoder.with_framing(framing, settings.size), None, notes)
    if not (settings.freeze or tunes_text):
        cause = "runs in PyTorch" if isinstance(encoder, PyTorchEncoder) else "only gives features"
        raise InputError(f"{name} {cause}, and is no network to fine-tune. Add --freeze.")
    if isinstance(encoder, StoredEncoder) and encoder.reads_inputs:
        notes += encoder.input_notes(dataset, training_rows(dataset, settings))
        notes += [encoder.needs] if isinstance(encoder, PyTorchEncoder) else []
        return Backbone(settings, encoder, None, notes)
    features = extract(encoder, dataset, dataset.rows(), {} if settings.skip_unreadable else None)
    base = Precomputed.of(features, name, encoder.origin)
    base.settings["columns"] = encoder.settings.get("columns", []) if isinstance(encoder, Precomputed) else []
    return Backbone(settings, base, encoder if encoder.reads_inputs else None, notes)


def _open(model: Any, dataset: Dataset, settings: TrainSettings) -> Encoder:
    name = name_of(model)
    if isinstance(model, str) and name.startswith("<"):
        raise MissingError(f"The backbone {name} was in memory. Give it again.")
    is_word = name.replace("-", "").isalnum()
    if is_word and name not in (*BACKBONES, defaults.TFIDF) and not Path(name).exists():
        raise MissingError(
            f"There is no backbone {name!r}. {suggest(name, BACKBONES)} A pretrained one is a Hugging Face "
            "name (owner/model), a folder of weights or a run, and your own is module:function."
        )
    learned = dataset.subset(training_rows(dataset, settings)) if dataset.texts else dataset
    encoder = open_model(f"untrained:{name}" if name in BACKBONES else model, learned, seed=settings.seed)
    return _backbone_of(encoder) if isinstance(encoder, Run) else encoder


def _backbone_of(run: Run) -> StoredEncoder:
    if isinstance(run.base, Precomputed):
        raise InputError(f"{run.folder} was trained on a file of features. Give that file as the backbone.")
    if run.base and run.settings.freeze:
        return run.base
    if run.tuned:
        return run.tuned
    use = {"keep_resolution": run.settings.recipe.keep_resolution}
    network = run.base.backbone if isinstance(run.base, NetworkEncoder) else None
    backbone = adapted(network, **use) if network else new_backbone(run.settings, **use)
    if (
        type(backbone) not in (Conv4, ResNet, ResNet12, VisionTransformer)
        or "backbone" not in run.variables["params"]
    ):
        raise InputError(
            f"Another run cannot keep the network of {run.folder}, which is your own. Write its features "
            "with jaxtask embed, and give that file as the backbone, with --freeze."
        )
    arrays = {name: layers["backbone"] for name, layers in run.variables.items() if "backbone" in layers}
    framing = stored_framing(run.settings, run.base)
    return NetworkEncoder.of(backbone, arrays, None, framing).with_framing(framing, run.settings.size)


def _begun(name: str, earlier: Iterable[Path]) -> tuple[Path, Record | None]:
    """The folder and record of an earlier run on this pretrained backbone, if there is one."""
    for store in (store for store in map(RunFolder, earlier) if store.has_checkpoint()):
        record = read_record(store)
        if record.settings.backbone == name and record.base_settings:
            return store.path, record
    return Path(), None


def _notes(settings: TrainSettings, dataset: Dataset, *, chosen: bool) -> list[str]:
    """Which backbone was ``chosen`` for the user, why it may mislead, and what is left unused."""
    inputs, notes = "text" if dataset.texts else "images", list[str]()
    if chosen:
        notes.append(f"The backbone for {inputs} is {settings.backbone}; see --model.")
    if not settings.pretrained:
        text = (
            f"{settings.backbone} has random weights. For pretrained ones, give a --model such as "
            f"{defaults.ENCODER if settings.freeze else defaults.PROBE}."
        )
        notes.append(Note(text, "warning" if settings.freeze else "info"))
    names = ["augmentation", *_OF_STEPS.split()] if settings.fits_head else ["augmentation"]
    given = [name for name in names if getattr(settings, name) not in (USUAL[name], None, "none", 0)]
    if settings.freeze and given:
        notes.append(f"With a frozen backbone, {settings.method} has no use for {', '.join(given)}.")
    return notes


def _framing(dataset: Dataset, settings: TrainSettings, own: Framing) -> Framing:
    """How images are stored, with room for the augmentation. Part locations need the whole image."""
    size = AUGMENTATIONS[settings.augmentation or "none"].stored_size(settings.size)
    reads_parts = "parts" in settings.recipe.takes and settings.parts is not False
    if not settings.own_framing or (reads_parts and dataset.parts is not None):
        return Framing(size)
    return own.at_least(size)
