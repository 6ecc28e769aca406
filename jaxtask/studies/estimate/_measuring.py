"""All the fitting of an estimate. It is cached, so that another projection or report refits nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, listing
from jaxtask._core.progress import track
from jaxtask._core.sampling import is_testable
from jaxtask.classify.classifier import fit_classifier
from jaxtask.classify.pilot import Pilot, shuffled
from jaxtask.metrics import fit_head
from jaxtask.metrics.heads import HeldOut, logits_of
from jaxtask.metrics.heads.forms import nearest_mean
from jaxtask.metrics.heads.growth import GROWTH, Growth, learned, probit, wilson
from jaxtask.settings.pilots import EstimateSettings
from jaxtask.studies._intervals import reachable

LEVEL = 0.9

_MOST_ENTRIES = 2**27  # rows x classes
_MOST_CLASSES = 5000
_ENTRIES_AT_ONCE = 2**23
_PARTS, _PARTS_OF_MANY, _MANY_ROWS = (8, 4, 2), (256, 64, 16), 20_000
_MOST_TESTED = 4000
_ROWS_TO_REPEAT = 1000  # A smaller pilot is drawn twice, since its luck matters more.
_QUERIES = 2**18
_EPISODES = 30, 2000


def smaller_pilots(
    features: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray | None,
    tested: np.ndarray,
    head: str,
) -> np.ndarray:
    """``[tasks, parts, 2]``: the rows and accuracy of heads that are fitted to parts of ``order``, or NaN.

    Accuracy is on other rows, among those that ``tested`` marks.
    """
    classes, units = int(labels.max()) + 1, np.arange(len(labels)) if groups is None else groups
    totals, counts = np.zeros((labels.shape[1], len(_PARTS), 2)), np.zeros((labels.shape[1], len(_PARTS), 1))
    for place, part in enumerate(_PARTS if len(order) < _MANY_ROWS else _PARTS_OF_MANY):
        size = len(order) // part // (2 * classes) * (2 * classes)
        for start in (0, size) if size <= _ROWS_TO_REPEAT else (0,):
            rows = order[start : start + size]
            rest = order[tested[order] & ~np.isin(units[order], units[rows])][-_MOST_TESTED:]
            tasks = [
                t for t, own in enumerate(labels.T) if _suffice(own[rows], units[rows], own[rest], classes)
            ]
            if not tasks:
                continue
            own = labels[rows][:, tasks]
            heads = fit_head(
                features[rows], own, head=head, num_classes=classes, where=own >= 0, groups=units[rows]
            )
            for task, fitted, logits in zip(tasks, heads, logits_of(heads, features[rest]), strict=True):
                truth = labels[rest, task]
                accuracy = np.mean(logits.argmax(1) == truth, where=truth >= 0)
                totals[task, place] += fitted.held_out.rows, accuracy
                counts[task, place] += 1
    return totals / np.where(counts > 0, counts, np.nan)


def _suffice(labels: np.ndarray, groups: np.ndarray, tested: np.ndarray, classes: int) -> bool:
    known = labels >= 0
    return bool(
        known.sum() >= 2 * classes and np.ptp(labels[known]) and np.ptp(groups[known]) and (tested >= 0).any()
    )


def projected(
    held_out: HeldOut, worth: float, curve: np.ndarray, rows: int, growth: Growth = GROWTH
) -> tuple[float, float, float]:
    """The accuracy and its interval for a head fitted to ``rows`` rows. ``curve`` is (rows, accuracy).

    Growth is partly the usual one of a task with so few rows per class, and partly the slope of its own
    curve, which is noisy and flattens. A rise from below chance does not count.
    """
    accuracy, *ends = reachable(held_out, worth, LEVEL, growth)
    pilot, halved = float(held_out.rows), growth.rows_to_halve * float(held_out.classes)
    measured = probit(np.append(curve[:, 1], accuracy).clip(1 / float(held_out.classes)), pilot)
    now, folds = probit(accuracy, pilot), np.log(rows / pilot)
    slope = np.polyfit(np.log([*curve[:, 0], pilot]), measured, 1)[0] if len(curve) else 0
    gain = learned(held_out) * growth.later * (folds - np.log((rows + halved) / (pilot + halved)))
    gain += growth.trust_in_slope * max(slope, 0) * 2 * (1 - np.exp(-folds / 2))
    doubt = ndtri((1 + LEVEL) / 2) * np.hypot(growth.doubt_of_gain * gain, growth.doubt_of_fold * folds)
    below, above = np.hypot(ndtri(ends) - now, doubt)
    middle, low, high = ndtr(now + gain + np.array([0, -below, above]))
    middle = float(np.clip(middle + accuracy - ndtr(now), min(accuracy, held_out.majority), 1))
    return middle, min(low, middle), max(high, middle)


class Episodic(NamedTuple):
    """The mean accuracy over classes, its interval, and ``confusion [K, K]``, whose rows sum to 1."""

    accuracy: float
    low: float
    high: float
    confusion: np.ndarray


def few_shot(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, shot: int, seed: int
) -> Episodic:
    """Few-shot accuracy for labels 0 to K - 1, of over ``shot`` rows each. No query is in a support group."""
    rng = np.random.default_rng(seed)
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    points = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    points, sizes = points - points.mean(0), np.bincount(labels)  # Distances stay, with less rounding.
    starts, episodes = sizes.cumsum() - sizes, int(np.clip(_QUERIES // len(labels), *_EPISODES))
    confusion = np.zeros((len(sizes),) * 2)
    as_query, as_support, supported = np.zeros((3, len(labels)))
    for _ in range(episodes):
        support, weight = _episode(labels, units, starts[:, None] + np.arange(shot), rng)
        weights, bias = nearest_mean(points[support].sum(1).T, np.full(len(sizes), shot, np.float32))
        called = np.argmax(points @ weights + bias, axis=1)
        np.add.at(confusion, (labels, called), weight / episodes)
        right = weight * (called == labels) / len(sizes)
        as_query += right / episodes
        as_support[support] += right.sum()
        supported[support] += 1
    accuracy = min(float(as_query.sum()), 1.0)
    # Each row moves the estimate both as a query and as a support, and groups are independent.
    influence = as_query + (as_support - supported * accuracy) / episodes
    spread = influence - (np.bincount(labels, influence) / sizes)[labels]
    members = np.bincount(np.unique([labels, units], axis=1)[0])[labels]
    variance = np.sum(np.bincount(units, spread * np.sqrt(members / (members - 1))) ** 2)
    varies = 1e-9 < accuracy < 1 - 1e-9 and variance
    worth = accuracy * (1 - accuracy) / variance if varies else units.max() + 1
    return Episodic(accuracy, *wilson(accuracy, min(worth, 4 * len(labels)), LEVEL), confusion)


def _episode(
    labels: np.ndarray, units: np.ndarray, places: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws the support, and gives each query's weight in its class. Retries draw from fewer groups."""
    for attempt in range(100):
        keys = rng.random(len(labels))
        support = np.lexsort((keys[units] if attempt else keys, labels))[places]
        asked = ~np.isin(units, units[support])
        if (counts := np.bincount(labels, asked)).all():
            return support, asked / counts[labels]
    raise InputError(
        "Some class has no row left to test outside the groups of its support. Lower --shot, or add groups."
    )


class Measured(NamedTuple):
    """One task's head, its ``curve`` of rows and accuracies, and its few-shot episodes if they are wanted.

    It has the held-out ``logits`` only if a recall is wanted.
    """

    form: str
    held_out: HeldOut
    logits: np.ndarray | None
    curve: np.ndarray
    episodic: Episodic | None


def measure(pilot: Pilot, settings: EstimateSettings) -> dict[str, Measured]:
    """Fits each task. Those of equally many classes are fitted together, as far as memory allows."""
    counts, batches = {task: len(pilot.classes(task)[0]) for task in pilot.tasks}, []
    for count in {*counts.values()}:
        alike = [task for task in counts if counts[task] == count]
        each = max(_ENTRIES_AT_ONCE // (len(pilot.rows) * count), 1)
        batches += [alike[start : start + each] for start in range(0, len(alike), each)]
    return {
        task: measured
        for tasks in track(batches, "Fitting", len(batches))
        for task, measured in zip(tasks, _measure_alike(replace(pilot, tasks=tasks), settings), strict=True)
    }


def _measure_alike(pilot: Pilot, settings: EstimateSettings) -> list[Measured]:
    features, groups, shot, seed = pilot.features, pilot.groups, settings.shot, settings.seed
    labels, recalls = np.stack([pilot.classes(task)[1] for task in pilot.tasks], 1), bool(settings.recall)
    key = digest(features, labels, pilot.at_random, np.zeros(0) if groups is None else groups)

    def through_cache(compute: Callable[[], Any], *options: object) -> Any:
        return cached(entry("estimates", key, compute.__name__, options), compute)[0]

    def heads() -> list[tuple[str, HeldOut, Any]]:
        fitted = fit_classifier(pilot, settings.head, with_trust=False, with_logits=recalls).heads.values()
        return [(head.form, head.held_out, head.held_out_logits if recalls else None) for head in fitted]

    def curves() -> np.ndarray:
        order, found = shuffled(labels, groups, np.random.default_rng(seed)), np.zeros((len(forms), 3, 2))
        tested = pilot.at_random if pilot.at_random.any() else ~pilot.at_random
        for form in {*forms}:
            alike = np.array(forms) == form
            found[alike] = smaller_pilots(features, labels[:, alike], order, groups, tested, form)
        return found

    def episodes() -> list[Episodic]:
        return [
            few_shot(features[used], own[used], None if groups is None else groups[used], shot or 0, seed)
            for own, used in zip(labels.T, labels.T >= 0, strict=True)
        ]

    forms, *held_out = zip(*through_cache(heads, settings.head, recalls, pilot.calibrated), strict=True)
    wants_curves = settings.curve or settings.at
    points = through_cache(curves, settings.head, seed) if wants_curves else np.zeros((len(forms), 0, 2))
    episodic = through_cache(episodes, shot, seed) if shot else [None] * len(forms)
    return [*map(Measured, forms, *held_out, (own[~np.isnan(own[:, 0])] for own in points), episodic)]


def usable_tasks(pilot: Pilot, *, shot: int | None, named: bool) -> tuple[Pilot, list[str]]:
    """The pilot with the tasks that it can estimate, and notes on the rest. ``named`` ones must be usable."""
    tasks, obstacles = [], dict[str, list[str]]()
    for task in pilot.tasks:
        names, labels = pilot.classes(task)
        obstacle = _obstacle(names, np.bincount(labels[labels >= 0]), len(labels), shot)
        if not (obstacle or is_testable(labels, pilot.groups)):
            obstacle = "it takes two classes that each occur in two groups or more. Add some, or see --group"
        if obstacle is None:
            tasks.append(task)
            continue
        if pilot.holds_copies:
            obstacle += ". Duplicates count as one group, unless you give --keep-copies"
        obstacles.setdefault(obstacle, []).append(task)
    notes = [f"No estimate for {listing(names)}: {obstacle}." for obstacle, names in obstacles.items()]
    if not tasks or (notes and named):
        raise InputError(" ".join(notes))
    return replace(pilot, tasks=tasks), notes


def _obstacle(names: np.ndarray, sizes: np.ndarray, rows: int, shot: int | None) -> str | None:
    if np.sum(sizes > 1) < 2 or np.sum(sizes == 1) > sizes.sum() / 2:
        return "it takes two classes of two rows or more, with most rows in such classes. Label more rows"
    if len(sizes) > _MOST_CLASSES or len(sizes) * rows > _MOST_ENTRIES:
        return f"the limits are {_MOST_CLASSES:,} classes, and {_MOST_ENTRIES:,} rows x classes. " + (
            "Merge classes"
            if len(sizes) > _MOST_CLASSES
            else f"Give --max-rows {_MOST_ENTRIES // len(sizes)}, or merge classes"
        )
    if shot and len(short := names[sizes <= shot]):
        remedy = "Lower --shot" if sizes.min() > 1 else "Label more of them, or leave them out with --missing"
        return f"--shot {shot} takes {shot + 1} rows of each class, which {listing(short)} lack. {remedy}"
    return None
