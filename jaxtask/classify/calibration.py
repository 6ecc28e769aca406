"""A calibration sample: labelled rows that were drawn at random from the real inputs.

It joins the pilot as the random rows of a sheet, so a head learns from all rows and is measured on these.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from jaxtask._core.digests import digest_bytes
from jaxtask._core.errors import InputError, listing
from jaxtask._core.notes import Note, as_notes
from jaxtask._core.reading import Reading
from jaxtask._core.sampling import joined
from jaxtask.classify.pilot import PILOT, learning_rows
from jaxtask.classify.scoring import labels_in, spelled_as
from jaxtask.data import Dataset, ImageFiles
from jaxtask.data.dataset import RANDOM, Sheet, Texts, require_images, require_texts
from jaxtask.data.inputs import at_depth, depth_of, input_keys, read_image, with_present_images
from jaxtask.data.loading import load, load_labelled
from jaxtask.data.sources import ImageList
from jaxtask.features.extraction import extract
from jaxtask.features.precomputed import Precomputed, is_precomputed, open_features
from jaxtask.metrics import Head, fit_head


def as_sample(dataset: Dataset) -> Dataset:
    """The data as its own calibration sample. Of a sheet, only the random rows count."""
    places = dataset.sheet.pool_rows if dataset.sheet else dataset.rows()
    return replace(dataset, sheet=Sheet(places, _reasons(dataset)))


def _reasons(sample: Dataset) -> np.ndarray:
    return np.where(sample.sampled_at_random(sample.rows()), RANDOM, PILOT).astype(object)


def load_sample(source: Any, pilot: Dataset, reading: Reading) -> Dataset:
    """Reads a sample as its pilot was read, or else as a sheet."""
    with suppress(InputError):
        text = pilot.texts.columns if pilot.texts else ()
        return load(source, reading=replace(reading, text=text), tasks=pilot.tasks)
    return load_labelled(source, reading)


def with_sample(pilot: Dataset, sample: Dataset, model: Any, features: Any) -> tuple[Dataset, Any]:
    """Both as one data set, and the model for that. If the ``model`` is features, so has the sample.

    A row that is in both counts once, in the sample.
    """
    if is_precomputed(model):
        known, values = _features(pilot, sample, open_features(model), features)
        keys = [[digest_bytes(row.tobytes()) for row in own] for own in values]
        pilot = replace(pilot, images=sample.images and pilot.images, texts=sample.texts and pilot.texts)
    elif features is not None:
        raise InputError("The calibration sample is features, and the data is not. Give both in one form.")
    else:
        pilot, sample = with_present_images(pilot), at_depth(sample, depth_of(pilot))
        (require_texts if pilot.texts else require_images)(sample)
        keys = [input_keys(each, each.rows()) for each in (pilot, sample)]
    unmatched, own = Counter(filter(None, keys[1])), np.ones(len(keys[0]), bool)
    for row, key in enumerate(keys[0]):
        unmatched[key] -= 1
        own[row] = unmatched[key] < 0
    if is_precomputed(model):
        model = replace(known, arrays={"features": np.vstack([values[0][own], values[1]])}, record=None)
    both = _joined(pilot, sample)
    return both.subset(np.append(own, sample.rows() >= 0)), model


def _features(pilot: Dataset, sample: Dataset, known: Precomputed, given: Any) -> tuple[Precomputed, Any]:
    """The features of both. Unless the sample's are ``given``, the ``known`` must end with them."""
    if given is None and len(known.values) == len(pilot.labels) + len(sample.labels):
        return known, np.split(known.values, [len(pilot.labels)])
    if given is None or (new := open_features(given)).values.shape[1] != known.values.shape[1]:
        raise InputError(
            f"The calibration sample needs {known.values.shape[1]:,} features per row, like {known.name}. "
            "Give them as --calibration-features; in Python, also as calibration=(features, labels)."
        )
    known.require_comparable(new)
    return known, [extract(own, data, data.rows(), {}) for own, data in ((known, pilot), (new, sample))]


def _joined(pilot: Dataset, sample: Dataset) -> Dataset:
    """The pilot's rows and then the sample's, which are for training, and may bring new classes."""
    first, columns, names = len(pilot.labels), [], []
    main, other = (each.class_task or (len(each.tasks) == 1 and each.tasks[0]) for each in (pilot, sample))
    for task, known in zip(pilot.tasks, pilot.label_names, strict=True):
        renamed = other and task == main and task not in sample.tasks and not pilot.tags
        given = spelled_as(labels_in(sample, str(other) if renamed else task, pilot.tags), known)
        names.append(tuple(dict.fromkeys([*known, *sorted(filter(None, given))])))
        columns.append(pd.Index(names[-1]).get_indexer(given))
    if (labels := np.stack(columns, 1)).max() < 0:
        raise InputError(f"{sample.name} has no labels of {listing(pilot.tasks, 3)}. Name its columns alike.")
    reasons = np.append([PILOT] * first, _reasons(sample))
    train = np.append(learning_rows(pilot, None), first + sample.rows())
    notes = [Note(f"In {sample.name}: {note}", note.kind) for note in as_notes(sample.notes)]
    return Dataset(
        f"{pilot.name} and {sample.name}",
        pilot.tasks,
        np.vstack([pilot.labels, labels]).astype(np.int32),
        tuple(names),
        pilot.class_task,
        splits={**pilot.splits, "train": train} if pilot.splits else {},
        images=pilot.images and _images(pilot, sample),
        texts=pilot.texts and Texts([*pilot.texts, *require_texts(sample)], pilot.texts.columns),
        notes=(*pilot.notes, *notes),
        groups=_groups(pilot, sample),
        sheet=Sheet(np.arange(len(reasons)), reasons),
        numbers={task: sample.numbers.get(task, {}) | own for task, own in pilot.numbers.items()},
        tags=pilot.tags,
        origin=pilot.origin,
    )


def _images(*parts: Dataset) -> ImageFiles | ImageList:
    rows = [(require_images(part), row) for part in parts for row in part.rows()]
    if all(isinstance(part.images, ImageFiles) for part in parts):
        return ImageFiles(".", [source.name(row) for source, row in rows])
    return ImageList(read_image(source, row, None, False) for source, row in rows)


def _groups(pilot: Dataset, sample: Dataset) -> np.ndarray | None:
    """The groups of each, joined where both have one subject, such as a patient."""
    first, second = (each.rows() if each.groups is None else each.groups for each in (pilot, sample))
    ids = {} if pilot.groups is None else {**sample.ids, **sample.subjects}
    shared = [np.append(own, ids[name]) for name, own in pilot.subjects.items() if name in ids]
    subjects = [pd.factorize(np.where(own == "", None, own))[0] for own in shared]  # type: ignore[call-overload]
    return joined(np.append(first, first.max() + 1 + second), *subjects)


def adapted_heads(features: Any, labels: Any, groups: Any, sampled: Any, form: str) -> list[Head]:
    """Heads for ``labels [rows, tasks]`` that count ``sampled`` rows twice, and are calibrated on them."""
    rows = np.append(np.arange(len(labels)), np.flatnonzero(sampled))
    own = labels[rows]
    heads = fit_head(features[rows], own, head=form, where=own >= 0, groups=groups[rows], with_logits=True)
    return [_recalibrated(head, own[:, task], sampled) for task, head in enumerate(heads)]


def _recalibrated(head: Head, labels: np.ndarray, sampled: np.ndarray) -> Head:
    """The head with its temperature and its class shares fitted to the held-out logits of ``sampled`` rows.

    ``labels`` go on with the repeated rows, which the result leaves out. A row's held-out prediction uses the
    shares of the other rows, so that its own label cannot help it.
    """
    from scipy.optimize import minimize

    one_hot, first = labels[:, None] == head.classes[None], slice(len(sampled))
    sizes, one_hot, logits = one_hot.sum(0), one_hot[first], head.held_out_logits[first]
    testable, counts = head.held_out.likelihood[first] > 0, one_hot[sampled].sum(0) + 0.5
    of_others = np.log((counts[None] - (one_hot & sampled[:, None])) / sizes[None])

    def log_chances(factors: Any, rows: Any) -> np.ndarray:
        scaled = factors[0] * logits[rows] + factors[1] * of_others[rows]
        return log_softmax(np.where(logits[rows] > -1e29, scaled, -1e30), axis=1)

    def brier(factors: np.ndarray) -> float:
        errors = np.exp(log_chances(factors, sampled & testable)) - one_hot[sampled & testable]
        return np.sum(errors**2) + 0.5 * np.sum((factors - 1) ** 2)

    slope, weight = factors = minimize(brier, np.ones(2), bounds=[(0.1, 4), (0, 2)]).x.tolist()
    adapted, labelled, rule = log_chances(factors, first).astype(np.float32), one_hot.any(1), head.rule
    held_out = head.held_out._replace(
        predictions=np.where(labelled, adapted.argmax(1), -1).astype(np.int32),
        confidence=labelled * np.exp(adapted.max(1)),
        likelihood=testable * np.maximum((np.exp(adapted) * one_hot).sum(1), 1e-30),
        rows=np.float32(labelled.sum()),
    )
    bias = (slope * rule.bias + weight * np.log(counts / sizes)).astype(rule.bias.dtype)
    rule = rule._replace(weights=slope * rule.weights, coefficients=slope * rule.coefficients, bias=bias)
    return replace(head, rule=rule, held_out=held_out, held_out_logits=adapted)
