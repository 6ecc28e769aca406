"""Tries each form, scaling and penalty, and keeps for each task the one that predicts held-out rows best."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask._core.sampling import FOLDS, scrambled
from jaxtask.metrics._checks import namespace, traced
from jaxtask.metrics.heads import _forms
from jaxtask.metrics.heads._forms import Fits, Rule
from jaxtask.metrics.heads.calibration import calibrate
from jaxtask.metrics.heads.scaling import Scaling, scalings

FORMS = ("linear", "kernel", "prototypes")

# Each penalty, and the nats by which it must beat the usual choice. Choosing freely would find the luckiest.
_DOUBTS: dict[str, dict[float, float]] = {
    "linear": {0.01: 3.0, 0.06: 2.0, 0.4: 1.0, 2.5: 1.0, 16: 1.5, 100: 2.0},
    "kernel": {0.01: 0.5, 0.1: 0.0, 1: 0.5},
    "prototypes": {0: 1.0},
}
_DOUBT_OF_STANDARDISING = 2.0
_ALIKE_COLUMNS = 0.7  # Above this, standardising changes too little to try the costlier forms again.
_ENTRIES_TO_CHOOSE_ON, _ROWS_TO_CHOOSE_ON = 2**19, (1000, 10_000)
_UNTESTED_SLOPE = 10


class HeldOut(NamedTuple):
    """What cross-validation found. Rows without a label have the class -1, and probabilities of 0.

    Attributes:
        predictions: ``[n]``: the place among the head's classes of each row's held-out prediction.
        confidence: ``[n]``: its probability.
        likelihood: ``[n]``: the probability of the row's own label; 0 only if no other fold has it.
        accuracy: The share of rows that are right. NaN if no class has a row in two folds.
        log_loss: The mean loss in nats, which is at most the log of rows x classes for any row.
        trained_share: The share of the rows that a held-out prediction was fitted to, on average.
        rows: How many have a label.
        classes: How many classes they have.
        majority: The share of the commonest.
    """

    predictions: Any
    confidence: Any
    likelihood: Any
    accuracy: Any
    log_loss: Any
    trained_share: Any
    rows: Any
    classes: Any
    majority: Any


class Chosen(NamedTuple):
    """One task's head: the place of its ``form`` in ``FORMS``, and the ``rule`` that gives its logits."""

    form: Any
    scaling: Scaling
    rule: Rule
    held_out: HeldOut


class _Task(NamedTuple):
    """``offered [rows, classes]`` marks the classes that are left to train on without each row's fold."""

    truth: Any
    offered: Any
    tested: Any
    prior: Any
    some: Any


class _Best(NamedTuple):
    loss: Any
    form: Any
    scaling: Scaling
    rule: Rule
    logits: Any


def choose(
    features: Any, codes: Any, folds: Any, classes: Sequence[int], forms: tuple[str, ...]
) -> list[Chosen]:
    """For tasks ``codes [rows, tasks]`` that share their folds, and so each factorisation."""
    xp, used = namespace(features), folds >= 0
    tasks = [_task(codes[:, i], count, folds, features.dtype) for i, count in enumerate(classes)]
    truth, ends = xp.concatenate([task.truth for task in tasks], 1), np.cumsum(classes)
    best: list[Any] = [None] * len(tasks)
    for form, scaling, doubt in _trials(features, used, forms):
        points, penalties = _forms.in_pieces(scaling.__call__, features), tuple(_DOUBTS[form])
        if form == "prototypes":
            found = (_forms.prototypes(points, task.truth, folds) for task in tasks)
        else:
            shared = (_forms.linear if form == "linear" else _forms.kernel)(points, truth, folds, penalties)
            found = (_columns(shared, end - count, end) for count, end in zip(classes, ends, strict=True))
        for i, fits in enumerate(found):
            best[i] = _better(best[i], _best_of(fits, tasks[i], form, scaling, doubt))
    return [
        Chosen(own.form, own.scaling, own.rule, _held_out(own.logits, task, folds))
        for own, task in zip(best, tasks, strict=True)
    ]


def _task(codes: Any, classes: int, folds: Any, dtype: Any) -> _Task:
    xp = namespace(codes, folds)
    truth = (codes[:, None] == xp.arange(classes)[None]).astype(dtype)
    in_fold = (xp.arange(FOLDS)[:, None] == folds[None]).astype(dtype) @ truth
    sizes = in_fold.sum(0)
    offered = (in_fold < sizes[None])[folds]
    tested = (truth * offered).sum(1) > 0
    most = int(np.clip(_ENTRIES_TO_CHOOSE_ON // classes, *_ROWS_TO_CHOOSE_ON))
    some = xp.lexsort((scrambled(xp.cumsum(tested)), ~tested))[:most]
    return _Task(truth, offered, tested, xp.log(xp.maximum(sizes, 1) / xp.maximum(sizes.max(), 1)), some)


def _trials(features: Any, used: Any, forms: tuple[str, ...]) -> Iterator[tuple[str, Scaling, Any]]:
    """Each form with each scaling, and the doubt of that scaling."""
    xp = namespace(features)
    whole, by_column, alike = scalings(features, used)
    for form in forms:
        unit = {"longest": 0 * whole.longest} if form == "prototypes" else {}
        # Prototypes compare the directions of the features as they are, as few-shot episodes do.
        yield form, whole._replace(**unit, centre=0 * whole.centre) if unit else whole, 0
        worth_trying = (alike < _ALIKE_COLUMNS) | (form == "linear")
        if traced(alike) or worth_trying:
            yield form, by_column._replace(**unit), xp.where(worth_trying, _DOUBT_OF_STANDARDISING, np.inf)


def _columns(fits: Fits, start: int, stop: int) -> Fits:
    scores, weights, bias = (each[..., start:stop] for each in fits[:3])
    return Fits(scores, weights, bias, fits.landmarks)


def _best_of(fits: Fits, task: _Task, form: str, scaling: Scaling, doubt: Any) -> _Best:
    """Among the penalties of one form and scaling."""
    xp, dtype, some = namespace(fits), fits.scores.dtype, task.some
    found = calibrate(
        fits.scores[:, some].swapaxes(1, 2).copy(),
        (task.truth[some] * task.tested[some, None]).T.copy(),
        task.offered[some].T.copy(),
        task.prior,
    )
    losses = found.loss + doubt + np.array([*_DOUBTS[form].values()], dtype)
    best, any_tested = xp.argmin(losses), task.tested.any()
    weights, bias = fits.weights[best], fits.bias[best]
    # With one row per class nothing can be tested. Prototypes then win, with a slope that only ranks.
    untested = (
        _UNTESTED_SLOPE / xp.maximum(xp.sum(weights**2, 0).mean(), 1e-12) if form == "prototypes" else 1
    )
    slope = xp.where(any_tested, found.slope[best], untested).astype(dtype)
    loss = xp.where(any_tested | (form != "prototypes"), losses[best], doubt - 1)
    offsets = xp.where(task.truth.any(0), found.weight[best] * task.prior, -np.inf)
    width, nothing = len(scaling.centre), xp.zeros((0, len(bias)), dtype)
    sharpness, bias = xp.asarray(_forms.sharpness_for(width), dtype), slope * bias + offsets
    if fits.landmarks is None:
        rule = Rule(slope * weights, xp.zeros((0, width), dtype), sharpness, nothing, bias)
    else:
        rule = Rule(xp.zeros((width, len(bias)), dtype), fits.landmarks, sharpness, slope * weights, bias)
    logits = xp.where(task.offered, slope * fits.scores[best] + offsets[None], -1e30)
    return _Best(loss, xp.asarray(FORMS.index(form), np.int32), scaling, rule, logits)


def _better(first: _Best | None, second: _Best) -> _Best:
    if first is None:
        return second
    if not traced(first.loss, second.loss):
        return second if second.loss < first.loss else first

    def pick(a: Any, b: Any) -> Any:  # A form without landmarks has an empty array for them.
        shape = np.maximum(a.shape, b.shape).astype(int)
        a, b = (each if each.size else jax.numpy.zeros(shape, each.dtype) for each in (a, b))
        return jax.numpy.where(second.loss < first.loss, b, a)

    return jax.tree.map(pick, first, second)


def _held_out(logits: Any, task: _Task, folds: Any) -> HeldOut:
    xp, used = namespace(logits), folds >= 0
    count, odds = used.sum().astype(logits.dtype), xp.exp(logits - logits.max(1, keepdims=True))
    total, predictions = odds.sum(1), logits.argmax(1)
    likelihood = task.tested * xp.maximum((odds * task.truth).sum(1) / total, 1e-30)
    right = task.tested & (predictions == task.truth.argmax(1))
    classes = task.truth.any(0).sum().astype(count.dtype)
    losses = -xp.log(xp.maximum(likelihood, 1 / (count * classes)))
    shares = (xp.arange(FOLDS)[:, None] == folds[None]).sum(1).astype(count.dtype) / count
    return HeldOut(
        predictions=xp.where(used, predictions, -1).astype(np.int32),
        confidence=used / total,
        likelihood=likelihood,
        accuracy=xp.where(task.tested.any(), right.sum().astype(count.dtype) / count, np.nan),
        log_loss=xp.where(task.tested.any(), xp.sum(losses * used) / count, np.nan),
        trained_share=1 - xp.sum(shares**2),
        rows=count,
        classes=classes,
        majority=task.truth.sum(0).max() / count,
    )
