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
from jaxtask.classify.duplicates import find_duplicates, repeats_training
from jaxtask.classify.pilot import Pilot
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
        return replace(run, held_out=kept) if kept["of"] == run.origin else run
    return run


def measure_held_out(run: Run, dataset: Dataset, images: Any, *, leads: bool) -> Run:
    """Calibrates a run on "val" rows that did not choose its weights, or else on "test" rows.

    Duplicates are found by their inputs alone, since tuning draws the features of a class together.
    """
    if (run := with_held_out(run)).held_out:
        return run
    chose = "validation" in run.log and run.log["validation"].count() > 1
    split = "test" if chose or "val" not in dataset.splits else "val"
    labels = task_labels(dataset, run.settings)
    learned, held = (usable_rows(dataset.splits[name], labels, images) for name in ("train", split))
    labelled, keeps = np.union1d(learned, held), run.settings.keep_copies
    dataset = dataset if keeps else find_duplicates(dataset, labelled)
    held = held[
        dataset.sampled_at_random(held) & ~repeats_training(dataset, held) & ~np.isin(held, run.learned)
    ]
    if not len(held):
        return run
    some = some_of_each(learned, labels[:, 0], max(_MOST_TRAINING_ROWS // len(run.classes), 2), seed=0)
    rows = np.union1d(some, np.random.default_rng(0).permutation(held)[: defaults.MAX_ROWS])
    features, tested = extract(run.frozen or run, dataset, rows), np.isin(rows, held)
    copies = None if dataset.copies is None else dataset.copies[rows]
    pilot = Pilot(dataset, rows, run.settings.tasks, features, copies, keeps)
    known = np.isin(labels[rows, 0], run.classes)  # A label that training never saw counts as an error.
    codes = np.where(known, np.searchsorted(run.classes, labels[rows, 0]), -1)
    slope, trust = calibrate_scores(run.classifier.logits(features)[0], codes, tested, pilot, ~tested)
    kept: dict[str, Any] = {"of": run.origin, "split": split, "rows": len(labelled)}
    kept |= {"slope": slope, "trust": trust_arrays(trust)}
    if leads:
        write_whole(run.folder / HELD_OUT_FILE, msgpack_serialize(kept))
    return replace(run, held_out=kept)
