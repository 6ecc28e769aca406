"""Which rows should be labelled next?

They are chosen by Uncertainty Herding (Bae, Oliveira and Sutherland, arXiv 2412.20644).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, counted, listing
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING, Reading
from jaxtask.classify.classifier import fit_classifier
from jaxtask.classify.duplicates import equal_rows
from jaxtask.classify.neighbours import as_points, squared_distances
from jaxtask.classify.pilot import Pilot, embed_readable, labels_of, usual_tasks
from jaxtask.data import Dataset, ImageFiles, ImageSource
from jaxtask.data.dataset import RANDOM, REPRESENTATIVE, UNCERTAIN, without_labels
from jaxtask.data.inputs import at_depth, depth_of, input_columns
from jaxtask.data.loading import load_labelled, load_unlabelled
from jaxtask.features import Encoder
from jaxtask.features.opening import model_or_default, name_of
from jaxtask.features.precomputed import KEY_COLUMN, Precomputed, is_precomputed, open_features, row_keys
from jaxtask.runs.opening import open_for, text_columns_of
from jaxtask.settings.pilots import PickSettings
from jaxtask.studies.labels import chosen_tasks

__all__ = ["PickSettings", "Picks", "pick"]

_SAME = 1e-5  # the squared distance between two features of one input
_SHARPNESS = 1.5
_TARGETS = 4000
_AT_ONCE = 64
_MOST_DISCOUNT = 0.9  # of a row's weight, where a head that is always right is sure


@reported
class Picks(NamedTuple):
    """The result of ``pick``: a sheet of rows to label.

    Attributes:
        name: The name of the pool.
        rows: A row for each pick, in the order to label them: its ``row`` in the pool, its ``file`` or
            ``text``, an empty ``label`` (or one for each of several tasks), and the ``reason``.
        images: The pool's images, by ``row``.
        notes: What was left out or assumed.
        combined: The picks followed by the rows of ``labelled``, so that one table holds every label once
            it is filled in. None if there are no such rows, or a sheet cannot hold all that describes them.
    """

    name: str
    rows: pd.DataFrame
    images: ImageSource | None
    notes: tuple[Note, ...]
    combined: pd.DataFrame | None = None


def pick(pool: Any, settings: PickSettings, *, labelled: Any = None, reading: Reading = GUESSING) -> Picks:
    """Picks rows to label next: those that best cover the pool, favouring where a head is unsure.

    ``pool`` is data, or features as an array or a file. If only some of its rows have labels, those
    count as ``labelled``. ``reading`` is for both, if they are not read yet.
    """
    model = other_model = settings.model
    labelled = None if labelled is None else load_labelled(labelled, reading)
    if is_precomputed(pool) and not isinstance(pool, pd.DataFrame) and np.ndim(pool) < 3:
        if not (model is None or is_precomputed(model)):
            raise InputError(
                "The pool is features already. Leave out --model, or use it for the features of --labelled."
            )
        model = open_features(pool)
        other_model = model if other_model is None else other_model
        pool = without_labels("the pool", len(model.values), ())
    expected = labelled.texts.columns if labelled and labelled.texts else text_columns_of(model)
    pool = pool if isinstance(pool, Dataset) else load_unlabelled(pool, reading, expected)
    model, notes = model_or_default(model, pool), list[str](pool.notes)
    own_tasks, waiting = _blank_rows(pool, settings.tasks, labelled, notes)
    rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(waiting))
    if len(rows) > settings.max_rows:
        notes.append(
            f"The picks are from a sample of {settings.max_rows:,} of the {len(rows):,} rows; see --max-rows."
        )
    encoder = open_for(model, pool, rows := rows[: settings.max_rows], settings)
    rows, features = _read(encoder, pool, rows, notes)

    known = [_known(encoder, pool, np.flatnonzero(~waiting), own_tasks, notes)] if own_tasks else []
    if labelled is not None:
        asked = settings.tasks
        named = asked and (labelled.sheet is None or {*np.atleast_1d(asked)} <= {*labelled.tasks})
        tasks = chosen_tasks(labelled, asked) if named else usual_tasks(labelled)[0]
        reader = open_features(other_model) if is_precomputed(model) else encoder
        if isinstance(encoder, Precomputed) and isinstance(reader, Precomputed):
            encoder.require_comparable(reader)
        labelled = labelled if is_precomputed(model) else at_depth(labelled, depth_of(pool))
        known.append(_known(reader, labelled, labelled.rows(), tasks, notes))
        notes += [Note(f"In {labelled.name}: {note}", note.kind) for note in as_notes(labelled.notes)]
    if len({features.shape[1], *(each.features.shape[1] for each in known)}) > 1:
        raise InputError("The features of the pool and of the labelled rows differ in width. Use one model.")
    labels = pd.concat([pd.DataFrame(), *map(_label_names, known)], ignore_index=True)
    places, reasons = _choose(features, pool.texts and pool.texts.take(rows), known, labels, settings, notes)

    picked = rows[places]
    inputs = input_columns(pool, picked) or {"file": [str(row) for row in picked]}
    blanks = dict.fromkeys([*labels] or ["label"])
    sheet = pd.DataFrame({"row": picked, **inputs, **blanks, "reason": reasons})
    subjects = {name: own[picked] for name, own in pool.subjects.items() if name not in sheet}
    sheet = sheet.assign(**subjects)
    if not (pool.texts or isinstance(pool.images, ImageFiles)):  # The sheet itself cannot show its inputs.
        sheet = sheet.assign(**_keys(encoder, pool, picked))
    if pool.images is not None and not isinstance(pool.images, ImageFiles):
        notes.append(
            "These images have no files of their own. To use the filled sheet, save the pool's features "
            "with jaxtask embed, and give that file as --model along with the sheet."
        )
    notes.append(f"The picks were chosen with embeddings from {name_of(model)}.")
    combined = None
    if labelled is not None and not own_tasks:
        combined = _combined(sheet, labelled, known[-1])
        if combined is None:
            notes.append(f"To use all the labels, add the picks to {labelled.name}, with their 'reason'.")
    return Picks(pool.name, sheet, pool.images, as_notes(notes), combined)


def _keys(encoder: Encoder, pool: Dataset, picked: np.ndarray) -> dict[str, Any]:
    """A column by which the picks are found among the features of a pool that has changed, if possible."""
    if isinstance(encoder, Precomputed) and encoder.record and KEY_COLUMN in encoder.record.ids:
        return {KEY_COLUMN: np.array(encoder.record.ids[KEY_COLUMN])[encoder.places(pool, picked)]}
    return {KEY_COLUMN: row_keys(pool.subset(picked))} if pool.images else {}


def _combined(sheet: pd.DataFrame, labelled: Dataset, known: Pilot) -> pd.DataFrame | None:
    """The picks above the labelled rows, unless those would lose their splits, groups or inputs."""
    if labelled.splits or labelled.class_splits or (labelled.groups is not None and not labelled.subjects):
        return None
    if labelled.images is not None and not isinstance(labelled.images, ImageFiles):
        return None
    earlier = _label_names(known).assign(**input_columns(labelled, known.rows))
    if labelled.sheet is not None:
        places, reasons = (column[known.rows] for column in labelled.sheet)
        earlier = earlier.assign(row=pd.Series(places).where(places >= 0), reason=reasons)
        if sheet.columns[1] not in earlier and (places >= 0).all():  # Features are named by their row.
            earlier["file"] = places.astype(str)
    if sheet.columns[1] not in earlier:
        return None
    ids = {name: own for name, own in labelled.ids.items() if name in sheet} | {**labelled.subjects}
    earlier = earlier.assign(**{name: own[known.rows] for name, own in ids.items() if name not in earlier})
    return pd.concat([sheet, earlier], ignore_index=True).astype({"row": "Int64"})


def _blank_rows(
    pool: Dataset, named: Sequence[str] | None, labelled: Dataset | None, notes: list[str]
) -> tuple[list[str], np.ndarray]:
    """The pool's own tasks, and the rows that wait for a label. A column with no blank gives no pool."""
    usual = [pool.class_task] if pool.class_task else pool.tasks
    asked = [named] if isinstance(named, str) else named or usual
    tasks = [task for task in asked if task in pool.tasks]
    if labelled is None and (empty := [task for task in asked if task not in tasks]):
        text = f"{pool.name} has no labels in {listing(empty)}."
        notes.append(Note(text, "warning" if pool.tasks else "info"))
    blank = {task: own for task in tasks if (own := pool.labels[:, pool.task_index(task)] < 0).any()}
    waiting = np.all([np.ones(len(pool.labels), bool), *blank.values()], 0)
    if not waiting.any():
        raise InputError(f"No row of {pool.name} is blank in all of {listing(blank)}. Name one with --task.")
    if blank:
        notes.append(
            f"The pool is the {counted(waiting.sum(), 'row')} with a blank {listing(blank)}; see --task. "
            f"To use old and new labels together, copy the new ones into {pool.name}, with their 'reason'."
        )
    elif tasks:
        notes.append(
            f"Every row of {pool.name} already has a label for {listing(tasks)}. Those labels are ignored, "
            "and any row may be picked."
        )
    return list(blank), waiting


def _read(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be read, and their features."""
    rows, features, errors = embed_readable(encoder, dataset, rows)
    if errors:
        text = f"Left out {counted(len(errors), 'row')} of {dataset.name}. {errors[min(errors)]}"
        notes.append(Note(text, "warning"))
    notes += encoder.input_notes(dataset, rows)
    return rows, features


def _known(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, tasks: Sequence[str], notes: list[str]
) -> Pilot:
    rows, features = _read(encoder, dataset, rows[(labels_of(dataset, tasks)[rows] >= 0).any(1)], notes)
    return Pilot(dataset, rows, tasks, features)


def _label_names(known: Pilot) -> pd.DataFrame:
    """The rows' labels under the names that the sheet gives their columns."""
    columns = {task: np.append(known.names(task), [None])[known.labels(task)] for task in known.tasks}
    return pd.DataFrame(columns if len(columns) > 1 else {"label": columns[known.tasks[0]]})


def _to_avoid(known: Pilot) -> np.ndarray:
    """Marks the labelled rows that new picks keep away from: all but a sheet's random sample.

    If picks avoided that sample, it would have no labelled neighbours, and its accuracy would be too low.
    """
    sheet = known.dataset.sheet
    return np.ones(len(known.rows), bool) if sheet is None else sheet.reasons[known.rows] != RANDOM


def _as_pilot(labels: pd.DataFrame, features: np.ndarray) -> Pilot:
    """One pilot of the labelled rows of both the pool and other data."""
    coded = [pd.factorize(own) for _, own in labels.items()]
    codes = np.array([own for own, _ in coded], int).reshape(len(coded), len(labels)).T
    dataset = Dataset("the labelled rows", tuple(labels), codes, tuple(tuple(names) for _, names in coded))
    return Pilot(dataset, dataset.rows(), dataset.tasks, features)


def _choose(
    features: np.ndarray,
    texts: Sequence[str] | None,
    known: list[Pilot],
    labels: pd.DataFrame,
    settings: PickSettings,
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the picks among rows that are in random order, and the reason for each."""
    joined, first = np.concatenate([*(each.features for each in known), features]), len(labels)
    points = as_points(joined)
    earlier = [each.dataset.texts[row] if each.dataset.texts else "" for each in known for row in each.rows]
    equal = equal_rows(len(joined), [joined], texts and [*earlier, *texts])
    fresh = np.sort(np.unique(equal, return_index=True)[1])
    fresh = fresh[fresh >= first]
    if first and len(fresh):
        nearest = [squares.min(1) for _, squares in squared_distances(points[fresh], points[:first])]
        fresh = fresh[np.concatenate(nearest) > _SAME]
    if not len(fresh):
        raise InputError("Every row of the pool is among the labelled rows, so there is nothing to pick.")
    if passed := len(features) - len(fresh):
        notes.append(f"Passed over {counted(passed, 'row')} of the pool, as already labelled or duplicated.")
    if len(fresh) <= settings.count:
        text = f"The pool has only {counted(len(fresh), 'row')} to label, so all are picked."
        notes.append(Note(text, "warning"))
        return fresh - first, np.full(len(fresh), RANDOM)

    random, rest = np.split(fresh, [int(np.ceil(settings.random_share * settings.count - 1e-9))])
    weights, torn = doubts(joined[rest], _as_pilot(labels, joined[:first]))
    cover = np.concatenate([np.zeros(0, bool), *map(_to_avoid, known)])
    herded = herd(points[rest], weights, points[:first][cover], settings.count - len(random))
    reasons = np.append(np.where(torn[herded], UNCERTAIN, REPRESENTATIVE), [RANDOM] * len(random))
    turns = np.concatenate([np.arange(len(part)) / len(part) for part in (herded, random)])
    order = np.argsort(turns, kind="stable")  # Whoever stops early has labelled a similar share of each.
    return np.append(rest[herded], random)[order] - first, reasons[order]


def doubts(points: np.ndarray, known: Pilot) -> tuple[np.ndarray, np.ndarray]:
    """Each point's weight, and whether a head that is fitted to the ``known`` rows is uncertain of it.

    The weight falls as the margin between the two likeliest classes grows, more so for an accurate head.
    """
    weights, torn = [], np.zeros(len(points), bool)
    known = replace(known, tasks=[task for task in known.tasks if len(known.classes(task)[0]) > 1])
    for head in fit_classifier(known, "kernel", with_trust=False).heads.values() if known.tasks else ():
        second, first = np.partition(head.probabilities(points), -2, 1)[:, -2:].T
        weights.append(1 - _MOST_DISCOUNT * np.nan_to_num(head.accuracy) * (first - second))
        torn |= (first - second < 0.5) & np.isfinite(head.accuracy)
    return np.mean(weights, 0) if weights else np.ones(len(points)), torn


def herd(points: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> np.ndarray:
    """Picks ``count`` of the scaled points and returns their indices, the most useful first.

    Each is the c that most raises ``sum_i weights[i] * max_s k(i, s)`` when it joins the s that are chosen or
    ``covered``, for a Gaussian k. The sum is over the first few thousand points, which must be random.
    """
    targets = points[: max(_TARGETS, 2 * count)]
    weights = weights[: len(targets)].astype(np.float32)
    reach, best = np.empty((len(points), len(targets)), np.float32), np.zeros(len(targets), np.float32)
    for _, squares in squared_distances(covered, targets):
        best = np.maximum(best, weights * np.exp(-_SHARPNESS * squares.min(0)))
    gains = np.empty(len(points))
    for block, squares in squared_distances(points, targets):
        reach[block] = weights * np.exp(-_SHARPNESS * squares)
        gains[block] = np.maximum(reach[block] - best, 0).sum(1)
    chosen: list[int] = []
    while len(chosen) < count:  # Gains only fall, so just the leading ones need be brought up to date.
        leading = np.argsort(-gains)[: min(_AT_ONCE, len(gains) - len(chosen))]
        gains[leading] = np.maximum(reach[leading] - best, 0).sum(1)
        if gains[place := leading[gains[leading].argmax()]] >= gains.max():
            chosen.append(place)
            best, gains[place] = np.maximum(best, reach[place]), -1
    return np.array(chosen, int)
