"""Choosing a head: each form, scaling and penalty is calibrated, and scored on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtask._core.sampling import FOLDS, count_distinct
from jaxtask.metrics import _backend as backend
from jaxtask.metrics._backend import namespace
from jaxtask.metrics.heads import forms
from jaxtask.metrics.heads.forms import Fits, Rule, Scaling, effective_width, in_own_units, scalings

PENALTIES = {"linear": (0.03, 0.3, 3, 30), "kernel": (0.01, 0.1, 1)}
# The Brier score by which each candidate must beat the default. Choosing freely would find the luckiest.
_MARGINS = {"linear": (1, 0.7, 0.7, 1), "kernel": (0.7, 0.4, 0.7, 0.4, 0, 0.7), "prototypes": (0.7,)}
_STANDARDISING_MARGIN = 1.5
_MOST_GROUP_SIZE = 10  # Margins grow with the rows per group, which may all repeat one piece of luck.
_ALIKE_COLUMNS = 0.5  # Above this, standardising changes too little to try the costlier forms again.
_ENTRIES_TO_CHOOSE_ON, _ROWS_TO_CHOOSE_ON = 2**18, (1000, 10_000)
_NEWTON_STEPS = 12
_LEAST_SLOPE, _UNTESTED_SLOPE, _MOST_UNTESTED_SLOPE = 0.01, 1.7, 10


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


class Candidate(NamedTuple):
    """One task's calibrated classifier.

    Attributes:
        form: Its place in ``FORMS``.
        scaling: How features are centred and scaled.
        rule: How scaled features become logits.
        variant: The place of its penalty among those of its form.
        loss: Its Brier score, plus its margin.
        logits: ``[rows, classes]``, held out.
    """

    form: Any
    scaling: Scaling
    rule: Rule
    variant: Any
    loss: Any
    logits: Any


class _Task(NamedTuple):
    """What each trial needs of a task's labels.

    Attributes:
        one_hot: ``[rows, classes]``.
        trained: ``[rows, classes]``: the classes that are left to train on without each row's fold.
        tested: The rows whose own class is.
        prior: The logs of the classes' sizes, over the largest.
        sample: The rows on which the choice is made.
        group_size: The rows per group, which is the factor on all margins.
    """

    one_hot: Any
    trained: Any
    tested: Any
    prior: Any
    sample: Any
    group_size: Any


class _Trial(NamedTuple):
    """A form and a scaling to try. ``wanted`` says for each task whether it may be chosen."""

    form: str
    scaling: Scaling
    margin: float
    wanted: list[Any]


def choose(
    features: Any, codes: Any, folds: Any, groups: Any, classes: Sequence[int], among: Sequence[str]
) -> list[tuple[Candidate, HeldOut]]:
    """The best head for each task of ``codes [rows, tasks]``. They share folds, and so each factorisation."""
    tasks = [_task(codes[:, i], count, folds, groups, features.dtype) for i, count in enumerate(classes)]
    trials = list(_trials(features, folds >= 0, among, tasks))
    kernels = [trial for trial in trials if trial.form == "kernel"]
    if len(kernels) > 1 and len(features) > 2 * forms.LANDMARKS:
        # The kernel is costly, so a sample of the rows chooses its scaling.
        rows = forms.sample_rows(folds, forms.LANDMARKS)
        sampled = choose(features[rows], codes[rows], folds[rows], groups[rows], classes, ["kernel"])
        standardised = [namespace(found).ptp(found.scaling.factor) > 0 for found, _ in sampled]
        kernels[0].wanted[:], kernels[1].wanted[:] = [~each for each in standardised], standardised

    best: list[Any] = [None] * len(tasks)
    for trial in trials:
        if backend.may_hold(trial.wanted):
            best = list(map(_better, best, _run(trial, features, tasks, folds)))
    return [(found, _held_out(found.logits, task, folds)) for found, task in zip(best, tasks, strict=True)]


def _task(codes: Any, classes: int, folds: Any, groups: Any, dtype: Any) -> _Task:
    xp, used = namespace(codes, folds), folds >= 0
    one_hot = (codes[:, None] == xp.arange(classes)[None]).astype(dtype)
    in_fold = (xp.arange(FOLDS)[:, None] == folds[None]).astype(dtype) @ one_hot
    sizes = in_fold.sum(0)
    trained = (in_fold < sizes[None])[folds]
    tested = (one_hot * trained).sum(1) > 0
    most = int(np.clip(_ENTRIES_TO_CHOOSE_ON // classes, *_ROWS_TO_CHOOSE_ON))
    return _Task(
        one_hot,
        trained,
        tested,
        prior=xp.log(xp.maximum(sizes, 1) / xp.maximum(sizes.max(), 1)),
        sample=forms.sample_rows(xp.where(tested, folds, -1), most),
        group_size=xp.clip(used.sum() / count_distinct(groups, used), 1, _MOST_GROUP_SIZE).astype(dtype),
    )


def _trials(features: Any, used: Any, among: Sequence[str], tasks: list[_Task]) -> Iterator[_Trial]:
    """Each form with each scaling that may be worth trying."""
    overall, by_column, alike = scalings(features, used)
    given = Scaling(0 * overall.centre, overall.factor, 0 * overall.longest)
    if backend.may_hold(untested := sum(task.tested.sum() for task in tasks) == 0):
        own, mixed = in_own_units(by_column)  # No held-out row can choose the scaling.
        both = own, own._replace(longest=given.longest)
        overall, given = backend.select(untested & mixed, both, (overall, given))
    for form in among:
        plain, standard = overall, by_column
        if form == "prototypes":  # They compare the directions of the features as given, as episodes do.
            plain = given
            standard = by_column._replace(longest=plain.longest)
        yield _Trial(form, plain, 0, [True] * len(tasks))
        if backend.may_hold(wanted := (alike < _ALIKE_COLUMNS) | (form == "linear")):
            yield _Trial(form, standard, _STANDARDISING_MARGIN, [wanted] * len(tasks))


def _run(trial: _Trial, features: Any, tasks: list[_Task], folds: Any) -> Iterator[Candidate]:
    """Each task's best candidate of one form and scaling."""
    xp, form, classes = namespace(features), trial.form, [task.one_hot.shape[1] for task in tasks]
    points = backend.map_chunks(trial.scaling.__call__, features)
    one_hot = xp.concatenate([task.one_hot for task in tasks], 1)
    landmarks, most = points[:0].copy(), forms.most_landmarks(max(classes))
    if form == "linear":
        found = [_fit_ridge(forms.linear, (points, one_hot, folds), PENALTIES[form])]
    else:
        found = [forms.prototypes(points, one_hot, folds, classes)]
    if form == "kernel":
        landmarks = points if len(points) <= 2 * most else points[forms.sample_rows(folds, most)]
        found.append(_fit_ridge(forms.kernel, (points, one_hot, folds), PENALTIES[form], landmarks))
    for task, wanted, end, count in zip(tasks, trial.wanted, np.cumsum(classes), classes, strict=True):
        own = [Fits._make(part[..., end - count : end] for part in fits) for fits in found]
        fits = _blend(own[1], own[0], task) if form == "kernel" else own[0]
        yield _best_of(fits, landmarks, task, trial, xp.where(wanted, trial.margin, np.inf))


def _fit_ridge(form: Callable[..., Fits], rows: tuple[Any, Any, Any], *settings: Any) -> Fits:
    """``form`` of the points, labels and folds. Many rows are divided among the accelerators."""
    sharded = backend.shard_rows(rows, (0, 0, -1), 6 * forms.LANDMARKS + 60 * rows[1].shape[1])
    if sharded is None:
        return form(*rows, *settings)
    fits = jax.device_get(jax.jit(form, static_argnums=3)(*sharded, *settings))
    return fits._replace(scores=fits.scores[:, : len(rows[0])])


def _sample(fits: Fits, task: _Task) -> tuple[Any, Any, Any]:
    """The scores, labels and trained classes of the task's sample, as `fit_temperature` takes them."""
    rows, one_hot = task.sample, task.one_hot[task.sample] * task.tested[task.sample, None]
    return fits.scores[:, rows].swapaxes(1, 2).copy(), one_hot.T.copy(), task.trained[rows].T.copy()


def _blend(kernel: Fits, means: Fits, task: _Task) -> Fits:
    """The kernel's candidates, and each again plus the nearness to class means, at an equal spread.

    That steadies the kernel where rows are few, and tells the unlikely classes apart, which it cannot.
    """
    kernel_spread, means_spread = (_centre(*_sample(fits, task))[2] for fits in (kernel, means))
    ratio = (kernel_spread / means_spread[0])[:, None, None]
    scores, bias = kernel.scores + ratio * means.scores, kernel.bias + ratio[:, 0] * means.bias
    blended = Fits(scores, ratio * means.weights, kernel.coefficients, bias)
    return Fits._make(map(namespace(kernel).concatenate, zip(kernel, blended, strict=True)))


def _best_of(fits: Fits, landmarks: Any, task: _Task, trial: _Trial, margin: Any) -> Candidate:
    """The best of the candidates of one form and scaling."""
    xp, dtype = namespace(fits), fits.scores.dtype
    found = fit_temperature(*_sample(fits, task), task.prior)
    losses = found.brier + task.group_size * (margin + np.array(_MARGINS[trial.form], dtype))
    best = xp.argmin(losses)
    scores, weights, coefficients, bias = (part[best] for part in fits)
    loss, slope = losses[best], found.slope[best]
    if trial.form == "prototypes":  # With one row per class nothing is tested. They then win.
        loss = xp.where(task.tested.any(), loss, margin - 1)
        slope = xp.where(task.tested.any(), slope, _untested_slope(weights, task))
    offsets = xp.where(task.one_hot.any(0), found.weight[best] * task.prior, -np.inf)
    sharpness = xp.asarray(forms.sharpness_for(len(weights)), dtype)
    rule = Rule(slope * weights, landmarks, sharpness, slope * coefficients, slope * bias + offsets)
    logits = xp.where(task.trained, slope * scores + offsets[None], -1e30)
    return Candidate(
        xp.asarray(forms.FORMS.index(trial.form), np.int32), trial.scaling, rule, best, loss, logits
    )


def _untested_slope(means: Any, task: _Task) -> Any:
    """The slope that is usually calibrated for so many classes, whose centred ``means`` span such a width."""
    xp, classes = namespace(means), task.one_hot.any(0).sum().astype(means.dtype)
    variances = xp.sum(means**2, 1) / classes
    slope = _UNTESTED_SLOPE * xp.log(classes) ** 0.5 * effective_width(variances) ** 0.25
    return xp.minimum(slope, _MOST_UNTESTED_SLOPE) / (variances.sum() + 1e-12)


def _better(first: Candidate | None, second: Candidate) -> Candidate:
    return second if first is None else backend.select(second.loss < first.loss, second, first)


def softmax(logits: Any) -> Any:
    """Probabilities along the second axis."""
    odds = namespace(logits).exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def _held_out(logits: Any, task: _Task, folds: Any) -> HeldOut:
    xp, used, tested = namespace(logits), folds >= 0, task.tested.any()
    count, chances, predictions = used.sum().astype(logits.dtype), softmax(logits), logits.argmax(1)
    likelihood = task.tested * xp.maximum((chances * task.one_hot).sum(1), 1e-30)
    right = task.tested & (predictions == task.one_hot.argmax(1))
    classes = task.one_hot.any(0).sum().astype(count.dtype)
    losses = -xp.log(xp.maximum(likelihood, 1 / (count * classes)))
    shares = (xp.arange(FOLDS)[:, None] == folds[None]).sum(1).astype(count.dtype) / count
    return HeldOut(
        predictions=xp.where(used, predictions, -1).astype(np.int32),
        confidence=used * chances.max(1),
        likelihood=likelihood,
        accuracy=xp.where(tested, right.sum().astype(count.dtype) / count, np.nan),
        log_loss=xp.where(tested, xp.sum(losses * used) / count, np.nan),
        trained_share=1 - xp.sum(shares**2),
        rows=count,
        classes=classes,
        majority=task.one_hot.sum(0).max() / count,
    )


class LogitScaling(NamedTuple):
    """Logits are ``slope * scores + weight * log(class shares)``, with this summed ``brier`` score."""

    slope: Any
    weight: Any
    brier: Any


def fit_temperature(scores: Any, one_hot: Any, trained: Any, prior: Any) -> LogitScaling:
    """The likeliest slope and weight for each of ``scores [candidates, classes, rows]``, by Newton's method.

    ``one_hot`` and ``trained`` are ``[classes, rows]``: each row's label, if it counts, and the classes that
    its head was trained on. ``prior [classes]`` are the logs of the shares. One more row counts as wrong, so
    that few rows never give certainty. The slope stays positive, so that no chance pattern is read backwards.
    """
    xp, dtype = namespace(scores, one_hot), scores.dtype
    counted, choices = one_hot.sum(0), xp.maximum(trained.sum(0), 1).astype(dtype)
    count, (scores, top, _) = counted.sum(), _centre(scores, one_hot, trained)
    scores, barred = scores / top[:, None, None], xp.where(trained, 0, -1e30).astype(dtype)
    smoothed = one_hot + (trained * (counted / choices)[None] - one_hot) * 2 / (count + 2)
    target_a, target_b = xp.einsum("pkn,kn->p", scores, smoothed), prior @ smoothed.sum(1)

    def chances_at(slope: Any, weight: Any) -> Any:
        logits = slope[:, None, None] * scores + (weight[:, None] * prior[None])[..., None] + barred[None]
        odds = xp.exp(xp.maximum(logits - logits.max(1, keepdims=True), -30))  # Denormal numbers are slow.
        return odds / odds.sum(1, keepdims=True)

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        """The gradient and Hessian are the means and covariances of the scores, a, and the prior, b."""
        (slope, weight), chances = state, chances_at(*state)
        tilted = chances * scores
        mean_a, mean_b = tilted.sum(1), xp.einsum("pkn,k->pn", chances, prior)
        aa = xp.maximum(xp.einsum("pkn,pkn->pn", tilted, scores) - mean_a**2, 0) @ counted + 1e-3
        ab = (xp.einsum("pkn,k->pn", tilted, prior) - mean_a * mean_b) @ counted
        bb = xp.maximum(xp.einsum("pkn,k->pn", chances, prior**2) - mean_b**2, 0) @ counted + 1
        pull_a, pull_b = target_a - mean_a @ counted, target_b - mean_b @ counted - (weight - 1)
        move = (bb * pull_a - ab * pull_b) / xp.maximum(aa * bb - ab**2, 1e-6)
        move = xp.clip(move, xp.maximum(-0.7 * slope, _LEAST_SLOPE - slope), slope / 2 + 0.5)
        return slope + move, xp.maximum(weight + xp.clip((pull_b - ab * move) / bb, -0.5, 0.5), 0)

    start = xp.log(choices.max() + 1) * xp.ones_like(top), xp.ones_like(top)
    slope, weight = backend.iterate(
        step, start, _NEWTON_STEPS, lambda a, b: abs(np.subtract(b, a)).max() < 0.01
    )
    brier = ((chances_at(slope, weight) - one_hot[None]) ** 2).sum(1) @ counted
    return LogitScaling(slope / top, weight, brier)


def _centre(scores: Any, one_hot: Any, trained: Any) -> tuple[Any, Any, Any]:
    """Scores minus each row's mean over trained classes; and each candidate's mean top score and spread."""
    xp, counted = namespace(scores, one_hot), one_hot.sum(0)
    shares = trained / xp.maximum(trained.sum(0), 1).astype(scores.dtype)[None]
    scores = (scores - xp.einsum("pkn,kn->pn", scores, shares)[:, None]) * trained[None]
    sizes = scores.max(1) @ counted, xp.sqrt(xp.einsum("pkn,pkn->pn", scores, scores) @ counted)
    top, spread = (xp.where(size > 1e-12, size / xp.maximum(counted.sum(), 1), 1) for size in sizes)
    return scores, top, spread
