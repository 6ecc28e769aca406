"""A model's features of a data set, as a file that other commands and programs can read."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError
from jaxtask._core.files import local, own_file
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.data import Dataset
from jaxtask.data.inputs import input_columns, without_text
from jaxtask.data.loading import load_unlabelled
from jaxtask.features.extraction import stream
from jaxtask.features.opening import Candidate, model_or_default, name_of
from jaxtask.features.precomputed import SUFFIX, Origins
from jaxtask.features.text import TfidfEncoder
from jaxtask.runs.opening import open_model, text_columns_of


@reported
class Embedding(NamedTuple):
    """The ``path`` that was written, its ``width``, and each ``row``'s ``file`` or ``text`` and ``error``."""

    path: str
    width: int
    rows: pd.DataFrame
    notes: tuple[Note, ...]


def embed(
    dataset: Any,
    model: Candidate | None,
    out: str | os.PathLike[str],
    *,
    image_size: int | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    precision: str = defaults.PRECISION,
    reading: Reading = GUESSING,
) -> Embedding:
    """Writes features to ``out`` as float32 ``[rows, width]``. A skipped row keeps its place, as NaN.

    A record of the rows and the encoder goes beside it, by which other commands find each row's features.
    """
    if (path := local(out)).suffix != ".npy":
        raise InputError(f"Features are written as a NumPy array. Give --out a name such as {path.stem}.npy.")
    if not isinstance(dataset, Dataset):
        dataset = load_unlabelled(dataset, reading, text_columns_of(model))
    model = model_or_default(model, dataset)
    encoder = open_model(model, dataset, image_size=image_size, seed=seed, precision=precision)
    rows, errors = dataset.rows(), dict[int, str]()
    with own_file(path) as scratch, own_file(Path(f"{path}{SUFFIX}")) as beside:
        chunks = stream(encoder, dataset, rows, errors if skip_unreadable else None)
        if not (width := _write(scratch, len(rows), chunks)):
            raise InputError(f"{name_of(model)} can read nothing in {dataset.name}. {errors[min(errors)]}")
        record = Origins.of(dataset, np.load(scratch, mmap_mode="r"), encoder.origin)
        beside.write_text(json.dumps(vars(record)))
    notes = [*dataset.notes, *encoder.input_notes(dataset, rows)]
    if empty := int(without_text(dataset, rows).sum()):
        notes.append(f"{empty:,} of {len(rows):,} rows have no text, and get the features of an empty one.")
    if isinstance(encoder, TfidfEncoder):
        notes.append(
            "The vocabulary is this data's own. To embed other data alike, give a run on tfidf as --model."
        )
    if errors:
        notes.append(
            Note(f"{len(errors):,} rows are unreadable, and are NaN. {errors[min(errors)]}", "warning")
        )
    inputs = input_columns(dataset, rows) or dict.fromkeys(["file"])
    table = pd.DataFrame({"row": rows, **inputs, "error": map(errors.get, rows)})
    return Embedding(str(path), width, table, as_notes(notes))


def _write(path: Path, count: int, chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> int:
    """Writes an .npy file with NaN for the rows that no chunk has, and returns its width.

    It is not mapped into memory, where a full disk is a bus error.
    """
    width = done = 0
    with path.open("wb") as file:
        for places, features in chunks:
            if not width:
                width = features.shape[1]
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
                np.lib.format.write_array_header_1_0(file, header)
            block = np.full((places[-1] + 1 - done, width), np.nan, "<f4")
            block[places - done], done = features, places[-1] + 1
            file.write(block.data)
        file.write(np.full((count - done) * width, np.nan, "<f4").data)
    return width
