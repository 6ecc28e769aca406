"""The confidence and the trust checks of a fine-tuned run, from rows that did not tune it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from jaxtask._core import defaults
from jaxtask._core.files import write_whole
from jaxtask._core.sampling import some_of_each
from jaxtask.classify.classifier import calibrate_scores, trust_arrays
from jaxtask.classify.duplicates import repeats_training
from jaxtask.classify.pilot import make_pilot
from jaxtask.data import Dataset
from jaxtask.features.extraction import extract
from jaxtask.runs.data import task_labels, usable_rows
from jaxtask.runs.run import Run

HELD_OUT_FILE = "held-out.msgpack"
_MOST_TRAINING_ROWS = 1000  # to measure novelty by


def with_held_out(run: Run) -> Run:
    """The run with what its folder keeps for these weights. Repeating its training command writes that."""
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        kept = msgpack_restore((run.folder / HELD_OUT_FILE).read_bytes())
        return replace(run, held_out=kept) if kept["step"] == run.step else run
    return run


def measure_held_out(run: Run, dataset: Dataset, images: Any, *, leads: bool) -> Run:
    """Calibrates a run on its "val" rows, or without any on its "test" rows. No predicted label changes."""
    if (run := with_held_out(run)).held_out:
        return run
    labels, split, seed = task_labels(dataset, run.settings), "val" if "val" in dataset.splits else "test", 0
    learned, held = (usable_rows(dataset.splits[name], labels, images) for name in ("train", split))
    learned = some_of_each(learned, labels[:, 0], max(_MOST_TRAINING_ROWS // len(run.classes), 2), seed)
    rows = np.union1d(learned, np.random.default_rng(seed).permutation(held)[: defaults.MAX_ROWS])
    features = extract(encoder := run.frozen or run, dataset, rows)
    pilot = make_pilot(dataset, rows, run.settings.tasks, encoder, features, run.settings.keep_copies)
    tested = np.isin(rows, held) & pilot.at_random & ~repeats_training(pilot.dataset, rows)
    if not tested.any():
        return run
    known = np.isin(labels[rows, 0], run.classes)  # A label that training never saw counts as an error.
    codes = np.where(known, np.searchsorted(run.classes, labels[rows, 0]), -1)
    slope, trust = calibrate_scores(run.classifier.logits(features)[0], codes, tested, pilot, tested)
    kept = {"step": run.step, "split": split, "slope": slope, "trust": trust_arrays(trust)}
    if leads:
        write_whole(run.folder / HELD_OUT_FILE, msgpack_serialize(kept))
    return replace(run, held_out=kept)
