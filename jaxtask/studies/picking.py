"""Which rows of an unlabelled pool should be labelled next?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, counted, listing, require_at_least, require_at_most
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.reading import GUESSING
from jaxtask.classify.classifier import usual_tasks
from jaxtask.classify.duplicates import equal_rows
from jaxtask.classify.herding import doubts, herd
from jaxtask.classify.neighbours import as_points, squared_distances
from jaxtask.classify.pilot import open_for
from jaxtask.data import Dataset, ImageFiles, ImageSource
from jaxtask.data.dataset import RANDOM, REPRESENTATIVE, UNCERTAIN
from jaxtask.data.inputs import at_depth, depth_of, input_columns, with_text
from jaxtask.data.unlabelled import load_or_list
from jaxtask.features import Encoder
from jaxtask.features.extraction import extract, text_notes
from jaxtask.features.opening import Candidate, name_of, open_encoder, usual_model
from jaxtask.features.precomputed import is_precomputed
from jaxtask.studies.labels import chosen_tasks

__all__ = ["PickSettings", "Picks", "pick"]

_MOST_PICKS, _MOST_ENTRIES = 5000, 2**28
_SAME = 1e-5  # the squared distance between two features of one input


@dataclass(frozen=True)
class PickSettings:
    """Settings for ``pick``.

    Attributes:
        count: How many rows to pick.
        model: The encoder, as for ``estimate``. If the pool is features, the labelled rows' features.
        tasks: The label columns; by default the classes.
        random_share: The share of picks drawn at random, on which accuracy can be measured without bias.
        max_rows: Pick from a random sample of this many rows, so that only these need embedding.
        image_size: Resize the whole image to this side, in place of the encoder's published preprocessing.
        seed: Seeds the samples.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
    """

    count: int
    model: Candidate = defaults.ENCODER
    tasks: Sequence[str] | None = None
    random_share: float = defaults.RANDOM_SHARE
    max_rows: int = defaults.POOL_ROWS
    image_size: int | None = None
    seed: int = 0
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        require_at_least(self, count=1, max_rows=self.count, image_size=1, seed=0)
        require_at_most(self, count=_MOST_PICKS, max_rows=_MOST_ENTRIES // max(2 * self.count, 4000))
        if not 0 <= self.random_share <= 1:
            raise InputError(f"--random-share is from 0 to 1, such as 0.2, not {self.random_share:g}.")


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


class _Known(NamedTuple):
    """Labelled rows. ``cover`` marks those that new picks keep away from: all but a sheet's random sample.

    If picks avoided that sample, it would have no labelled neighbours, and its accuracy would be too low.
    """

    rows: np.ndarray
    features: np.ndarray
    labels: pd.DataFrame
    texts: Sequence[str]
    cover: np.ndarray


def pick(
    pool: Dataset | pd.DataFrame | np.ndarray | str,
    settings: PickSettings,
    *,
    labelled: Dataset | None = None,
) -> Picks:
    """Picks rows to label next: those that best cover the pool, favouring where a head is unsure.

    ``pool`` is data, or features as an array or a file. If only some of its rows have labels, those
    count as ``labelled``.
    """
    model = other_model = settings.model
    if isinstance(pool, pd.DataFrame):
        pool = load_or_list(pool, GUESSING)
    if not isinstance(pool, Dataset):
        model = open_encoder(pool)
        other_model = _features_of_labelled(other_model) or model
        pool = Dataset("the pool", (), np.empty((len(model.values), 0), np.int8), ())  # type: ignore[attr-defined]
    model, notes = usual_model(model, pool), list[str](pool.notes)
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
        tasks = (
            chosen_tasks(labelled, settings.tasks)
            if _has(labelled, settings.tasks)
            else usual_tasks(labelled)[0]
        )
        reader = open_encoder(other_model) if is_precomputed(model) else encoder
        labelled = labelled if is_precomputed(model) else at_depth(labelled, depth_of(pool))
        known.append(_known(reader, labelled, labelled.rows(), tasks, notes))
        notes += [Note(f"In {labelled.name}: {note}", note.kind) for note in as_notes(labelled.notes)]
    if len({features.shape[1], *(each.features.shape[1] for each in known)}) > 1:
        raise InputError("The features of the pool and of the labelled rows differ in width. Use one model.")
    labels = pd.concat([pd.DataFrame(), *(each.labels for each in known)], ignore_index=True)
    places, reasons = _choose(features, pool.texts and pool.texts.take(rows), known, labels, settings, notes)

    picked = rows[places]
    inputs = input_columns(pool, picked) or {"file": [str(row) for row in picked]}
    sheet = pd.DataFrame(
        {"row": picked, **inputs, **dict.fromkeys([*labels] or ["label"]), "reason": reasons}
    )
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


def _combined(sheet: pd.DataFrame, labelled: Dataset, known: _Known) -> pd.DataFrame | None:
    """The picks above the labelled rows, unless those would lose their splits, groups or inputs."""
    if labelled.splits or labelled.class_splits or labelled.groups is not None:
        return None
    if labelled.images is not None and not isinstance(labelled.images, ImageFiles):
        return None
    earlier = known.labels.assign(**input_columns(labelled, known.rows))
    if labelled.sheet is not None:
        places, reasons = (column[known.rows] for column in labelled.sheet)
        earlier = earlier.assign(row=pd.Series(places).where(places >= 0), reason=reasons)
        if sheet.columns[1] not in earlier and (places >= 0).all():  # Features are named by their row.
            earlier["file"] = places.astype(str)
    if sheet.columns[1] not in earlier:
        return None
    return pd.concat([sheet, earlier], ignore_index=True).astype({"row": "Int64"})


def _features_of_labelled(model: Candidate) -> Encoder | None:
    if not (isinstance(model, defaults.Usual) or is_precomputed(model)):
        raise InputError(
            "The pool is features already. Leave out --model, or use it for the features of --labelled."
        )
    return open_encoder(model) if is_precomputed(model) else None


def _has(dataset: Dataset, tasks: Sequence[str] | None) -> bool:
    return bool(tasks) and (dataset.sheet is None or {*np.atleast_1d(tasks or ())} <= {*dataset.tasks})


def _blank_rows(
    pool: Dataset, named: Sequence[str] | None, labelled: Dataset | None, notes: list[str]
) -> tuple[list[str], np.ndarray]:
    """The pool's own tasks, and the rows that wait for a label. A column with no blank gives no pool."""
    asked = (
        [named] if isinstance(named, str) else named or ([pool.class_task] if pool.class_task else pool.tasks)
    )
    tasks = [task for task in asked if task in pool.tasks]
    if labelled is None and (empty := [task for task in asked if task not in tasks]):
        notes.append(
            Note(f"{pool.name} has no labels in {listing(empty)}.", "warning" if pool.tasks else "info")
        )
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
    tried, errors = (rows, {}) if is_precomputed(encoder) else with_text(dataset, rows)
    features = extract(encoder, dataset, tried, errors)
    read = ~np.isin(tried, list(errors))
    if errors:
        notes.append(
            Note(
                f"Left out {counted(len(errors), 'row')} of {dataset.name}. {errors[min(errors)]}", "warning"
            )
        )
    notes += text_notes(encoder, dataset, tried)
    return tried[read], features[read]


def _known(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, tasks: Sequence[str], notes: list[str]
) -> _Known:
    columns = [dataset.task_index(task) for task in tasks]
    rows, features = _read(encoder, dataset, rows[(dataset.labels[rows][:, columns] >= 0).any(1)], notes)
    labels = {
        task if len(tasks) > 1 else "label": np.array([*dataset.label_names[column], None], object)[
            dataset.labels[rows, column]
        ]
        for task, column in zip(tasks, columns, strict=True)
    }
    cover = np.ones(len(rows), bool) if dataset.sheet is None else dataset.sheet.reasons[rows] != RANDOM
    texts = dataset.texts.take(rows) if dataset.texts else [""] * len(rows)
    return _Known(rows, features, pd.DataFrame(labels), texts, cover)


def _choose(
    features: np.ndarray,
    texts: Sequence[str] | None,
    known: list[_Known],
    labels: pd.DataFrame,
    settings: PickSettings,
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the picks among rows that are in random order, and the reason for each."""
    joined, first = np.concatenate([*(each.features for each in known), features]), len(labels)
    points = as_points(joined)
    equal = equal_rows(len(joined), [joined], texts and [*(t for each in known for t in each.texts), *texts])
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
        notes.append(
            Note(f"The pool has only {counted(len(fresh), 'row')} to label, so all are picked.", "warning")
        )
        return fresh - first, np.full(len(fresh), RANDOM)

    random, rest = np.split(fresh, [int(np.ceil(settings.random_share * settings.count - 1e-9))])
    codes = (
        np.array([pd.factorize(own)[0] for _, own in labels.items()], int)
        .reshape(len(labels.columns), first)
        .T
    )
    weights, torn = doubts(joined[rest], joined[:first], codes)
    cover = np.concatenate([np.zeros(0, bool), *(each.cover for each in known)])
    herded = herd(points[rest], weights, points[:first][cover], settings.count - len(random))
    reasons = np.append(np.where(torn[herded], UNCERTAIN, REPRESENTATIVE), [RANDOM] * len(random))
    turns = np.concatenate([np.arange(len(part)) / len(part) for part in (herded, random)])
    order = np.argsort(turns, kind="stable")  # Whoever stops early has labelled a similar share of each.
    return np.append(rest[herded], random)[order] - first, reasons[order]
