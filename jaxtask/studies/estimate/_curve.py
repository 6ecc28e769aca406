"""How accuracy grows with labelled rows: the measured curve, and from it the accuracy at other sizes."""

import numpy as np
from scipy.special import ndtr, ndtri

from jaxtask.metrics import fit_head
from jaxtask.metrics.heads.growth import GROWTH, Growth, learned, probit
from jaxtask.metrics.heads.head import HeldOut, logits_of
from jaxtask.studies._shared.intervals import reachable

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
