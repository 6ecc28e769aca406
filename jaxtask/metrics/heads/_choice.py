"""Tries each form, scaling and penalty, and keeps for each task the one that predicts held-out rows best."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxtask._core.sampling import FOLDS, count_distinct
from jaxtask.metrics._checks import namespace, traced
from jaxtask.metrics._tiles import ceil_divide, round_up
from jaxtask.metrics.heads import forms
from jaxtask.metrics.heads.calibration import centred, fit_temperature
from jaxtask.metrics.heads.forms import LANDMARKS, Fits, Rule, in_pieces
from jaxtask.metrics.heads.scaling import Scaling, scalings

_MANY_ROWS = 20_000  # Fewer do not repay the compiling.
_ENTRIES_PER_DEVICE = 2**31


def fitted(
    form: Callable[..., Fits], points: Any, truth: Any, folds: Any, penalties: tuple[float, ...], *common: Any
) -> Fits:
    """``form`` of the other arguments. Many rows are divided among the accelerators, if they fit there."""
    count = len(points)
    devices = [] if count < _MANY_ROWS or traced(points, truth, folds) else _accelerators()
    if count * (6 * LANDMARKS + 60 * truth.shape[1]) > _ENTRIES_PER_DEVICE * len(devices):
        return form(points, truth, folds, penalties, *common)
    more = (0, round_up(ceil_divide(count, len(devices))) * len(devices) - count)
    rows = (
        np.pad(points, (more, (0, 0))),
        np.pad(truth, (more, (0, 0))),
        np.pad(folds, more, constant_values=-1),
    )
    rows = jax.device_put(rows, NamedSharding(Mesh(devices, ("rows",)), jax.P("rows")))
    fits = jax.device_get(jax.jit(form, static_argnums=3)(*rows, penalties, *common))
    return fits._replace(scores=fits.scores[:, :count])


def _accelerators() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform != "cpu"]


FORMS = ("linear", "kernel", "prototypes")

PENALTIES = {"linear": (0.03, 0.3, 3, 30), "kernel": (0.01, 0.1, 1)}
# The Brier score by which each candidate must beat the usual one. Choosing freely would find the luckiest.
_DOUBTS = {"linear": (1, 0.7, 0.7, 1), "kernel": (0.7, 0.4, 0.7, 0.4, 0, 0.7), "prototypes": (0.7,)}
_DOUBT_OF_STANDARDISING = 1.5
_MOST_CAUTION = 10  # Doubts grow with the rows per group, which may all repeat one piece of luck.
_ALIKE_COLUMNS = 0.5  # Above this, standardising changes too little to try the costlier forms again.
_ENTRIES_TO_CHOOSE_ON, _ROWS_TO_CHOOSE_ON = 2**18, (1000, 10_000)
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
        majority: The share of the commonest class.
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
    probabilities: Any
    candidate: Any


class _Task(NamedTuple):
    """What each trial needs of a task's labels.

    Attributes:
        truth: One-hot ``[rows, classes]``.
        offered: ``[rows, classes]``: the classes that are left to train on without each row's fold.
        tested: The rows whose own class is.
        prior: The logs of the classes' sizes, over the largest.
        some: The rows on which the choice is made.
        caution: The factor on all doubts.
    """

    truth: Any
    offered: Any
    tested: Any
    prior: Any
    some: Any
    caution: Any


class _Trial(NamedTuple):
    """``wanted`` says for each task whether this counts."""

    form: str
    scaling: Scaling
    doubt: float
    wanted: list[Any]


class _Best(NamedTuple):
    loss: Any
    form: Any
    scaling: Scaling
    rule: Rule
    logits: Any
    candidate: Any


def choose(
    features: Any, codes: Any, folds: Any, groups: Any, classes: Sequence[int], among: Sequence[str]
) -> list[Chosen]:
    """For tasks ``codes [rows, tasks]`` that share their folds, and so each factorisation."""
    tasks = [_task(codes[:, i], count, folds, groups, features.dtype) for i, count in enumerate(classes)]
    trials = _trials(features, folds >= 0, among, len(tasks))
    kernels = [trial for trial in trials if trial.form == "kernel"]
    if (
        len(kernels) > 1 and len(features) > 2 * forms.LANDMARKS
    ):  # It is costly, so a sample chooses its scaling.
        some = forms.some_rows(folds, forms.LANDMARKS)
        sample = choose(features[some], codes[some], folds[some], groups[some], classes, ["kernel"])
        standardised = [namespace(own).ptp(own.scaling.factor) > 0 for own in sample]
        kernels[0].wanted[:], kernels[1].wanted[:] = [~each for each in standardised], standardised

    best: list[Any] = [None] * len(tasks)
    for trial in trials:
        if traced(trial.wanted) or any(trial.wanted):
            best = list(map(_better, best, _tried(trial, features, tasks, folds)))
    return [
        Chosen(own.form, own.scaling, own.rule, *_held_out(own.logits, task, folds), own.candidate)
        for own, task in zip(best, tasks, strict=True)
    ]


def _trials(features: Any, used: Any, among: Sequence[str], tasks: int) -> list[_Trial]:
    """Each form with each scaling that may be worth trying."""
    trials, (whole, by_column, alike) = [], scalings(features, used)
    for form in among:
        plain, standard = whole, by_column
        if form == "prototypes":  # They compare the directions of the features as given, as episodes do.
            plain = Scaling(0 * whole.centre, whole.factor, 0 * whole.longest)
            standard = by_column._replace(longest=plain.longest)
        trials.append(_Trial(form, plain, 0, [True] * tasks))
        if traced(wanted := (alike < _ALIKE_COLUMNS) | (form == "linear")) or wanted:
            trials.append(_Trial(form, standard, _DOUBT_OF_STANDARDISING, [wanted] * tasks))
    return trials


def _tried(trial: _Trial, features: Any, tasks: list[_Task], folds: Any) -> Iterator[_Best]:
    """Each task's best candidate of one form and scaling."""
    xp, form, classes = namespace(features), trial.form, [task.truth.shape[1] for task in tasks]
    points = in_pieces(trial.scaling.__call__, features)
    truth = xp.concatenate([task.truth for task in tasks], 1)
    landmarks, most = points[:0].copy(), forms.most_landmarks(max(classes))
    if form == "linear":
        found = [fitted(forms.linear, points, truth, folds, PENALTIES[form])]
    else:
        found = [forms.prototypes(points, truth, folds, classes)]
    if form == "kernel":
        landmarks = points if len(points) <= 2 * most else points[forms.some_rows(folds, most)]
        found.append(fitted(forms.kernel, points, truth, folds, PENALTIES[form], landmarks))
    for task, wanted, end, count in zip(tasks, trial.wanted, np.cumsum(classes), classes, strict=True):
        own = [Fits._make(part[..., end - count : end] for part in fits) for fits in found]
        fits = _blended(own[1], own[0], task) if form == "kernel" else own[0]
        yield _best_of(fits, landmarks, task, form, trial.scaling, xp.where(wanted, trial.doubt, np.inf))


def _task(codes: Any, classes: int, folds: Any, groups: Any, dtype: Any) -> _Task:
    xp = namespace(codes, folds)
    truth = (codes[:, None] == xp.arange(classes)[None]).astype(dtype)
    in_fold = (xp.arange(FOLDS)[:, None] == folds[None]).astype(dtype) @ truth
    sizes = in_fold.sum(0)
    offered = (in_fold < sizes[None])[folds]
    tested = (truth * offered).sum(1) > 0
    most = int(np.clip(_ENTRIES_TO_CHOOSE_ON // classes, *_ROWS_TO_CHOOSE_ON))
    some = forms.some_rows(xp.where(tested, folds, -1), most)
    caution = xp.clip((folds >= 0).sum() / count_distinct(groups, folds >= 0), 1, _MOST_CAUTION).astype(dtype)
    return _Task(
        truth, offered, tested, xp.log(xp.maximum(sizes, 1) / xp.maximum(sizes.max(), 1)), some, caution
    )


def _to_choose_on(fits: Fits, task: _Task) -> tuple[Any, Any, Any]:
    """The scores, truth and offered classes of some rows, as ``fit_temperature`` takes them."""
    some, truth = task.some, task.truth[task.some] * task.tested[task.some, None]
    return fits.scores[:, some].swapaxes(1, 2).copy(), truth.T.copy(), task.offered[some].T.copy()


def _blended(kernel: Fits, means: Fits, task: _Task) -> Fits:
    """The kernel's candidates, and each again plus the nearness to class means, at an equal spread.

    That steadies the kernel where rows are few, and tells the unlikely classes apart, which it cannot.
    """
    xp = namespace(kernel)
    own, other = (centred(*_to_choose_on(fits, task))[2] for fits in (kernel, means))
    ratio = (own / other[0])[:, None, None]
    both = Fits(
        kernel.scores + ratio * means.scores,
        ratio * means.weights,
        kernel.coefficients,
        kernel.bias + ratio[:, 0] * means.bias,
    )
    return Fits._make(xp.concatenate(pair) for pair in zip(kernel, both, strict=True))


def _best_of(fits: Fits, landmarks: Any, task: _Task, form: str, scaling: Scaling, doubt: Any) -> _Best:
    """The best of the candidates of one form and scaling."""
    xp, dtype = namespace(fits), fits.scores.dtype
    found = fit_temperature(*_to_choose_on(fits, task), task.prior)
    losses = found.brier + task.caution * (doubt + np.array(_DOUBTS[form], dtype))
    best = xp.argmin(losses)
    scores, weights, coefficients, bias = (part[best] for part in fits)
    loss, slope = losses[best], found.slope[best]
    if form == "prototypes":  # With one row per class nothing is tested. They then win, and only rank.
        loss = xp.where(task.tested.any(), loss, doubt - 1)
        slope = xp.where(task.tested.any(), slope, _UNTESTED_SLOPE / (xp.sum(weights**2, 0).mean() + 1e-12))
    offsets = xp.where(task.truth.any(0), found.weight[best] * task.prior, -np.inf)
    sharpness = xp.asarray(forms.sharpness_for(len(weights)), dtype)
    rule = Rule(slope * weights, landmarks, sharpness, slope * coefficients, slope * bias + offsets)
    logits = xp.where(task.offered, slope * scores + offsets[None], -1e30)
    return _Best(loss, xp.asarray(FORMS.index(form), np.int32), scaling, rule, logits, best)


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


def _held_out(logits: Any, task: _Task, folds: Any) -> tuple[HeldOut, Any]:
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
    ), odds * (used / total)[:, None]
