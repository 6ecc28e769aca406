"""All the fitting of an estimate. It is cached, so that another projection or report refits nothing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxtask._core.cache import cached, entry
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask.classify.pilot import shuffled
from jaxtask.metrics import fit_head
from jaxtask.metrics.heads.forms import nearest_mean
from jaxtask.metrics.heads.growth import GROWTH, Growth, learned, probit, wilson
from jaxtask.metrics.heads.head import FORMS, HeldOut, logits_of
from jaxtask.studies._intervals import reachable
from jaxtask.studies.estimate._tasks import Pilot, Task

LEVEL = 0.9

_PARTS, _PARTS_OF_MANY, _MANY_ROWS = (8, 4, 2), (256, 64, 16), 20_000
_MOST_TESTED = 4000
_ROWS_TO_REPEAT = 1000  # A smaller pilot is drawn twice, since its luck matters more.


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
                totals[task, place] += (
                    fitted.held_out.rows,
                    np.mean(logits.argmax(1) == truth, where=truth >= 0),
                )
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
    curve, which is noisy and flattens.
    """
    accuracy, *ends = reachable(held_out, worth, LEVEL, growth)
    pilot, halved = float(held_out.rows), growth.rows_to_halve * float(held_out.classes)
    measured = probit(np.append(curve[:, 1], accuracy), pilot)
    now, folds = measured[-1], np.log(rows / pilot)
    slope = np.polyfit(np.log([*curve[:, 0], pilot]), measured, 1)[0] if len(curve) else 0
    gain = learned(held_out) * growth.later * (folds - np.log((rows + halved) / (pilot + halved)))
    gain += growth.trust_in_slope * max(slope, 0) * 2 * (1 - np.exp(-folds / 2))
    doubt = ndtri((1 + LEVEL) / 2) * np.hypot(growth.doubt_of_gain * gain, growth.doubt_of_fold * folds)
    below, above = np.hypot(ndtri(ends) - now, doubt)
    middle, low, high = ndtr(now + gain + np.array([0, -below, above]))
    middle = float(np.clip(middle + accuracy - ndtr(now), min(accuracy, held_out.majority), 1))
    return middle, min(low, middle), max(high, middle)


_QUERIES = 2**18
_EPISODES = 30, 2000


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
    worth = (
        accuracy * (1 - accuracy) / variance if 1e-9 < accuracy < 1 - 1e-9 and variance else units.max() + 1
    )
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
    """One task's head, its ``curve`` of rows and accuracies, and its few-shot episodes if they are wanted."""

    form: str
    held_out: HeldOut
    curve: np.ndarray
    episodic: Episodic | None


def measure(
    features: np.ndarray,
    tasks: list[Task],
    pilot: Pilot,
    head: str,
    curve: bool,
    shot: int | None,
    seed: int,
) -> Iterator[tuple[Task, Measured]]:
    """Fits each task's head, curve and episodes. The tasks must have the same number of classes."""
    labels, groups = np.stack([task.labels for task in tasks], axis=1), pilot.groups
    tested = pilot.at_random if pilot.at_random.any() else ~pilot.at_random
    key = digest(features, labels, np.zeros(0) if groups is None else groups)

    def kept(compute: Callable[[], Any], *settings: object) -> list[np.ndarray]:
        path = entry("estimates", key, compute.__name__, settings)
        return cached(path, lambda: [np.asarray(array) for array in compute()])[0]

    def heads() -> Any:
        fitted = fit_head(features, labels, head=head, where=labels >= 0, groups=groups)
        return zip(*((each.choice, *each.held_out) for each in fitted), strict=True)

    def curves() -> Any:
        order = shuffled(labels, groups, np.random.default_rng(seed))
        found = np.zeros((len(tasks), 3, 2))
        for choice in np.unique(choices):
            alike = choices == choice
            found[alike] = smaller_pilots(features, labels[:, alike], order, groups, tested, FORMS[choice])
        return [found]

    def episodes() -> Any:
        found = (
            few_shot(features[used], own[used], None if groups is None else groups[used], shot or 0, seed)
            for own, used in zip(labels.T, labels.T >= 0, strict=True)
        )
        return zip(*found, strict=True)

    choices, *held_out = kept(heads, head)
    points = kept(curves, head, seed, digest(tested))[0] if curve else np.zeros((len(tasks), 0, 2))
    episodic = kept(episodes, shot, seed) if shot else None
    for i, task in enumerate(tasks):
        yield (
            task,
            Measured(
                FORMS[choices[i]],
                HeldOut(*(field[i] for field in held_out)),
                points[i][~np.isnan(points[i, :, 0])],
                Episodic(*(field[i] for field in episodic)) if episodic else None,
            ),
        )
