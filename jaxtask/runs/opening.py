"""From a run folder to its ``Run``."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError
from jaxtask._core.notes import Note, as_notes
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, DataSource, as_source
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract
from jaxtask.features.opening import Candidate, open_encoder
from jaxtask.features.precomputed import Precomputed
from jaxtask.methods import Variables
from jaxtask.runs.data import Base, followed
from jaxtask.runs.parts import Factory, as_part, unpacked
from jaxtask.runs.record import Record
from jaxtask.runs.run import OF_INPUTS, Run
from jaxtask.runs.vetting import require_fitting_code
from jaxtask.training.checkpoint import Line
from jaxtask.training.folder import RunFolder

_log = logging.getLogger(__name__)


def open_run(
    folder: str | os.PathLike[str],
    data: Data | None = None,
    *,
    attributes: str | os.PathLike[str] | None = None,
    allow_changed_images: bool = False,
    encoder: Candidate | None = None,
    code: str | Factory | Sequence[str | Factory] = (),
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
    """
    for part in code if isinstance(code, list | tuple) else [code]:
        as_part(unpacked(part)[0])
    store = RunFolder(folder)
    record, checkpoint = Record.read(store), store.restore()
    if (source := record.data) and not isinstance(data, Dataset | DataSource):
        path = followed(source.path, (record.folder, store.path)) if data is None else os.fspath(data)
        table = source.attributes and followed(
            source.attributes, (source.path, path), (record.folder, store.path)
        )
        if table and attributes and not Path(table).exists():
            table = os.fspath(attributes)
        data = DataSource(path, table, source.class_column, source.reading)
    run = as_run(
        record,
        store.path,
        None if data is None else as_source(data),
        checkpoint.variables,
        checkpoint.best_step,
        checkpoint.log,
        record.base(store.path),
    )
    if record.shapes:
        require_fitting_code(run.settings, run.model.method, record.shapes, run.variables)
    if encoder is not None:
        run = _with_encoder(run, open_encoder(encoder, image_size=run.settings.image_size))
    if checkpoint.step < run.step:
        note = Note(
            f"{store.path} is unfinished: it has {checkpoint.step:,} of {run.step:,} steps.", "unfinished"
        )
        run = replace(run, step=checkpoint.step, notes=(*run.notes, note))
    if allow_changed_images:
        note = Note(f"The images may not be those that {store.path} was trained on.", "warning")
        digests = {name: value for name, value in run.digests.items() if name not in OF_INPUTS}
        run = replace(run, digests=digests, notes=(*run.notes, note))
    return run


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


def as_run(
    record: Record,
    folder: Path,
    data: Dataset | DataSource | None,
    variables: Variables,
    best_step: int,
    log: Sequence[Line],
    base: Base | None,
) -> Run:
    """A finished run, from its record and what it learned."""
    return Run(
        folder=folder,
        settings=record.settings,
        data=data,
        classes=np.array(record.classes),
        class_names=record.class_names,
        attribute_names=record.attribute_names,
        variables=variables,
        step=record.settings.steps,
        best_step=best_step,
        log=pd.DataFrame(log),
        notes=as_notes(record.notes),
        digests=record.digests,
        class_digests=record.class_digests,
        base=base,
        heads=record.heads(variables, log),
        text=record.text,
        copies=record.copies,
        bits=record.bits,
    )
