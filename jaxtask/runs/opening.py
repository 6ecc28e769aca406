"""From a run folder to its ``Run``, and from any model, a run's folder too, to its features."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from flax.serialization import msgpack_restore

from jaxtask import legacy
from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note
from jaxtask.data import Dataset
from jaxtask.data.dataset import indices
from jaxtask.data.loading import Data, DataSource, as_dataset, as_source
from jaxtask.features import Encoder, StoredEncoder
from jaxtask.features.extraction import extract
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import Candidate, is_untrained, open_encoder, rebuild_encoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.runs.building import require_fitting_code
from jaxtask.runs.held_out import with_held_out
from jaxtask.runs.record import Record, edited_parts, is_run, read_record
from jaxtask.runs.run import OF_INPUTS, Run, with_notes
from jaxtask.settings.parts import CHANGED_CODE_ALLOWED, Factory, as_part, unpacked
from jaxtask.training.folder import REMEDY, Checkpoint, RunFolder

BACKBONE_FILE = "backbone.msgpack"
_log = logging.getLogger(__name__)


def open_run(
    folder: str | os.PathLike[str],
    data: Data | None = None,
    *,
    attributes: str | os.PathLike[str] | None = None,
    allow_changed_images: bool = False,
    encoder: Candidate | None = None,
    code: str | Factory | Sequence[str | Factory] = (),
    allow_changed_code: bool = False,
) -> Run:
    """Reopens a run, finished or not. Its data is read only when it is needed.

    Args:
        folder: The run folder.
        data: Its data, if that was in memory, or has moved and not together with the run.
        attributes: Its class table, if that has moved and not together with the data or the run.
        allow_changed_images: Use the data's images even if they are not those of training, with a warning.
        encoder: The function that it was trained on, which it could not keep, so that it can read images.
        code: Its method and backbone, if they are your own and this process has not named them yet: the
            functions, or "module:function". Nothing is imported that only the run's files name.
        allow_changed_code: Use that code even if it has been edited since training, with a warning.
    """
    for part in code if isinstance(code, list | tuple) else [code]:
        as_part(unpacked(part)[0])
    run = _read_run(RunFolder(folder))
    run = replace(run, data=_found_data(run, data, attributes))
    if edited := edited_parts(run, run.settings.code):
        fact = f"The code of {' and '.join(edited)} has changed since {run.folder} was trained"
        if not (allow_changed_code or CHANGED_CODE_ALLOWED.get()):
            raise InputError(
                f"{fact}, so its weights would be scored by code that did not train them. Train again, "
                "restore the code, or open it knowingly with --allow-changed-code."
            )
        run = with_notes(run, Note(f"{fact}.", "warning"))
    if encoder is not None:
        run = _with_encoder(run, open_encoder(encoder, image_size=run.settings.image_size))
    if allow_changed_images:
        run = replace(run, digests={name: x for name, x in run.digests.items() if name not in OF_INPUTS})
        text = f"The images may not be those that {run.folder} was trained on."
        run = with_notes(run, Note(text, "warning"))
    return run


def _read_run(store: RunFolder) -> Run:
    record, checkpoint = read_record(store), store.restore()
    own: Any = vars(record) | {"classes": np.array(record.classes), "base": read_base(record, store.path)}
    run = with_held_out(at_checkpoint(Run(**own, folder=store.path, data=None), checkpoint))
    if run.shapes:
        require_fitting_code(run.settings, run.model.method, run.shapes, run.model.variables)
    if run.step < (run.settings.steps or 0):
        text = f"{store.path} is unfinished: it has {run.step:,} of {run.settings.steps:,} steps."
        return with_notes(run, Note(text, "unfinished"))
    return run


def at_checkpoint(run: Run, checkpoint: Checkpoint) -> Run:
    """The run with this checkpoint's best weights and log."""
    step, log, variables = checkpoint.step, checkpoint.log, checkpoint.variables
    variables = legacy.upgrade_head(variables, log[-1]) if run.tasks else variables
    return replace(run, variables=variables, step=step, best_step=checkpoint.best_step, log=pd.DataFrame(log))


def read_base(record: Record, folder: Path) -> StoredEncoder | None:
    """The encoder that the run in ``folder`` is based on, if any. A tuned image network keeps no arrays."""
    if record.base_settings is None:
        return None
    try:
        base = rebuild_encoder(record.base_settings, record.settings.precision)
    except InputError as error:
        raise InputError(
            f"{folder / 'run.json'} is damaged, or from a later jaxtask: {error}. {REMEDY}"
        ) from None
    if isinstance(base, NetworkEncoder) and not record.settings.freeze:
        return replace(base, precision=defaults.PRECISION, known_digest=record.digests["weights"])
    with suppress(FileNotFoundError, KeyError, ValueError, TypeError, AttributeError):
        base = replace(base, arrays=msgpack_restore((folder / BACKBONE_FILE).read_bytes()))
        if base.digest == record.digests["weights"]:
            return base
    raise InputError(f"{folder / BACKBONE_FILE} is missing or damaged. {REMEDY}")


def _found_data(run: Run, data: Data | None, attributes: Any) -> Dataset | DataSource | None:
    """A path keeps the class table and the options with which the run read its data."""
    if run.source is None or not isinstance(data, str | os.PathLike | None):
        return None if data is None else as_source(data, run.settings.task)
    (before, table, class_column), moved = run.source, (run.written_in, run.folder)
    path = _followed(before, moved) if data is None else str(Path(data).expanduser())
    table = table and _followed(table, (before, path), moved)
    if table and attributes and not Path(table).exists():
        table = os.fspath(attributes)
    return DataSource(path, table, class_column, run.reading)


def _followed(path: str, *moves: tuple[str | None, str | os.PathLike[str]]) -> str:
    """Where a file is now: in its place, or else beside one of the things that moved ``(from, to)``."""
    if not Path(path).is_absolute():
        return path
    places = [os.path.normpath(Path(to, os.path.relpath(path, start))) for start, to in moves if start]
    return next((place for place in (path, *places) if Path(place).exists()), path)


def _with_encoder(run: Run, encoder: Encoder) -> Run:
    """It must give some of the run's rows the features that the run kept."""
    if not isinstance(run.base, Precomputed):
        raise InputError(f"{run.folder} keeps its own network. Give it no encoder.")
    rows = np.flatnonzero(np.isfinite(run.base.values[:, 0]))[:4]
    try:
        found, kept = extract(encoder, run.dataset, rows), run.base.values[rows]
    except InputError as error:
        _log.warning("The encoder cannot be checked against the run's features. %s", error)
    else:
        if found.shape != kept.shape or np.abs(found - kept).max() > 0.01 * np.abs(kept).max():
            raise InputError(
                f"This encoder's features are not those of {run.folder}. Give the one it was trained on."
            )
    return replace(run, encoder=encoder)


def text_columns_of(model: Any) -> tuple[str, ...]:
    """The columns that a run read its text from; none for any other model."""
    record = read_record(RunFolder(model)) if is_run(model) else model
    return (record.text or ()) if isinstance(record, Record) else ()


def open_model(model: Any, dataset: Dataset | None = None, **options: Any) -> Encoder:
    """As ``open_encoder``, but also for the folder of a run, which keeps its own image size and precision."""
    return open_run(model) if is_run(model) else open_encoder(model, dataset, **options)


def open_for(model: Any, dataset: Dataset, rows: np.ndarray, settings: Any) -> Encoder:
    """The encoder for these rows and a study's settings. tfidf takes its vocabulary from them alone."""
    own = dataset.subset(rows) if dataset.texts else dataset
    options = {name: getattr(settings, name) for name in ("image_size", "seed", "precision")}
    return open_model(model, own, **options)


def model_notes(name: str, given: Any, opened: Encoder) -> list[str]:
    """Why a model's score may mislead."""
    if is_untrained(given) and "untrained" not in name:
        return [f"{name} has random weights. For ImageNet's, give a name such as {defaults.PROBE}."]
    return [note for note in opened.notes if note.kind == "unfinished"] if isinstance(opened, Run) else []


class Features(NamedTuple):
    """``values [rows, width]``, and ``probabilities [rows, classes]`` if the model has classes of its own."""

    values: np.ndarray
    probabilities: np.ndarray | None


def extract_features(
    dataset: Data,
    model: Candidate,
    *,
    rows: np.ndarray | None = None,
    image_size: int | None = None,
    seed: int = 0,
    precision: str = defaults.PRECISION,
) -> Features:
    """Extracts a model's pooled features of ``rows``, by default all. Only those inputs are read.

    ``model`` is a Hugging Face name, a folder of weights, a ``Run`` or its folder, ``untrained:BACKBONE``
    with random weights from ``seed``, what ``load_encoder`` or ``load_resnet`` returns, or a
    ``jaxtask.features.Encoder``. It may also be features, as an array or an .npy or .npz file; or a function
    from uint8 pixels ``[images, size, size, 3]``, or from a list of texts, to features. The
    vocabulary of "tfidf" comes from all of ``dataset``, so only features of one data set can be compared.

    A run preprocesses images as in its own evaluation. Other networks do so as published, unless
    ``image_size`` resizes them whole. A function gets them whole, by default at 224 px. With the
    ``precision`` "bfloat16", a Flax network is faster on devices that support it, and its features change
    by about 1%. A network's features are cached per input, so a repeated or interrupted call reuses them.
    """
    dataset = as_dataset(dataset)
    encoder = open_model(model, dataset, image_size=image_size, seed=seed, precision=precision)
    values = extract(encoder, dataset, rows := indices(dataset, rows))
    return Features(values, encoder.own_probabilities(dataset, rows, values))
