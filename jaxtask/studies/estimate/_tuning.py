"""What fine-tuning adds to an estimate: ordinary runs on folds of the pilot, within a budget."""

import logging
import os
import shutil
from contextlib import nullcontext
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxtask._core import cache, defaults, sampling
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError, cause_of
from jaxtask.classify.classifier import scored_rows
from jaxtask.classify.pilot import Pilot, has_sample
from jaxtask.data.dataset import Dataset, require_texts
from jaxtask.features import Encoder
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import is_untrained
from jaxtask.features.text import SentenceEncoder
from jaxtask.metrics.heads.growth import wilson
from jaxtask.runs import Run, TrainSettings, train
from jaxtask.settings.pilots import EstimateSettings
from jaxtask.settings.training import tuning_steps
from jaxtask.studies.estimate._measuring import LEVEL, Measured

_FOLDS = 5  # So a fold's run learns from as many rows as that of train, which sets a fifth aside.
_LEAST_ERROR = 0.1
# In floating-point operations, so that the result does not depend on the machine.
_BUDGET, _TO_START, _PER_MINUTE = 9e12, 1.5e12, 9e12
_IF_UNCOUNTED = 1e10  # for an image, as a small vision transformer takes
_FEWEST_STEPS = 100
_WORTH_OF_ROW = 0.6  # Another training gives another accuracy, which the held-out rows do not show.
_RISE = 0.005
_log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """Fine-tuning of one task: the ``steps`` of each of so many ``folds``, out of the ``usual`` steps."""

    steps: int
    usual: int
    folds: int
    minutes: float


def with_tuning(
    summary: pd.DataFrame,
    pilot: Pilot,
    encoder: Encoder,
    measured: dict[str, Measured],
    settings: EstimateSettings,
) -> tuple[pd.DataFrame, float | None]:
    """The summary with the tuned tasks' columns; or without, and the minutes that any tuning would take."""
    encoder = (encoder.frozen or encoder) if isinstance(encoder, Run) else encoder
    if cause := _obstacle(pilot, encoder, settings):
        if settings.tune:
            raise InputError(f"--tune cannot be used, since {cause}.")
        return summary, None
    step, tasks = _cost_of_step(pilot, encoder), summary.sort_values("accuracy", kind="stable")
    plans = {row.task: _plan(row.rows, step, whole=True) for row in tasks.itertuples()}
    hardest, minutes = tasks.iloc[0], sum(plan.minutes for plan in plans.values())
    if not settings.tune:
        plans = {hardest.task: (plan := _plan(hardest.rows, step, whole=False))}
        wanted = settings.tune is None and pilot.dataset.texts and 1 - hardest.accuracy >= _LEAST_ERROR
        if not wanted or plan.steps < _FEWEST_STEPS:
            return summary, minutes
    found = {}
    for row in tasks[tasks.task.isin(plans)].itertuples():
        so_far = f"{row.accuracy:.0%} on {row.task!r} (90% interval {row.low:.0%} to {row.high:.0%})"
        _log.info("With the frozen encoder, expect %s. Fine-tuning it now; --no-tune skips this.", so_far)
        frozen = measured[row.task].held_out.predictions
        try:
            found[row.task] = _tuned(pilot, row.task, encoder, frozen, plans[row.task], settings)
        except Exception as error:
            if settings.tune or not cause_of(error):
                raise
            _log.warning("Fine-tuning failed, so the estimate is for the frozen encoder. %s", cause_of(error))
            return summary, minutes
    return summary.join(pd.DataFrame(found.values(), [*found]).add_prefix("tuned_"), on="task"), None


def _obstacle(pilot: Pilot, encoder: Encoder, settings: EstimateSettings) -> str | None:
    if settings.shot or (has_sample(pilot.dataset) and not pilot.at_random.all()):
        return f"--{'shot' if settings.shot else 'calibration'} is for a frozen encoder. Leave out one"
    named = isinstance(settings.model, str | os.PathLike) and not is_untrained(settings.model)
    if not (named and encoder.identity and isinstance(encoder, SentenceEncoder | NetworkEncoder | Run)):
        return "the model is no pretrained network that runs in Flax. Leave out --model"
    return None


def _cost_of_step(pilot: Pilot, encoder: Encoder) -> float:
    """A step's operations: three passes over each example."""
    if isinstance(encoder, SentenceEncoder):
        tokens = np.mean([*map(len, encoder.tokenise(require_texts(pilot.dataset).take(pilot.rows[:2000])))])
        layers = encoder.arrays["network"]["params"]["encoder"]
        each = 2 * tokens * sum(x.size for x in jax.tree.leaves(layers))
    else:
        entry = cache.entry("tuning", encoder.identity)
        each = 1e9 * cache.cached(entry, lambda: encoder.cost(pilot.dataset)[1])[0]
    return 3 * defaults.TUNING_BATCH * float(np.nan_to_num(each, nan=_IF_UNCOUNTED))


def _plan(rows: int, step: float, *, whole: bool) -> Plan:
    """As many folds as the budget allows. One that exceeds it is cut short, unless it must be ``whole``."""
    usual = tuning_steps(rows - rows // _FOLDS)
    steps = usual if whole else min(usual, int((_BUDGET - _TO_START) / step))
    folds = int(np.clip(_BUDGET // (each := _TO_START + steps * step), 1, _FOLDS))
    return Plan(steps, usual, folds, folds * each / _PER_MINUTE)


def _tuned(
    pilot: Pilot, task: str, encoder: Encoder, frozen: np.ndarray, plan: Plan, settings: EstimateSettings
) -> dict[str, Any]:
    """The tuned accuracy, and its gain over the ``frozen`` head's held-out predictions of the same rows."""
    labels, codes = pilot.labels(task), pilot.classes(task)[1]
    folds = np.where(codes < 0, -1, sampling.folds(codes, pilot.groups) % _FOLDS)
    training = TrainSettings(
        backbone=settings.model,  # type: ignore[arg-type]
        task=task,
        steps=plan.steps,
        batch_size=defaults.TUNING_BATCH,
        image_size=settings.image_size,
        bfloat16=settings.precision == "bfloat16",
        seed=settings.seed,
        keep_copies=True,  # The folds keep them together.
    )
    rows = replace(pilot.dataset.subset(pilot.rows), class_splits={}, copies=None, sheet=None)
    called, scored = np.full((2, len(codes)), -1), scored_rows(codes, pilot.at_random)
    for fold in np.unique(folds[scored])[: plan.folds]:
        learned, held = np.flatnonzero((folds >= 0) & (folds != fold)), np.flatnonzero(folds == fold)
        data = replace(rows, splits={"train": learned, "test": held})
        if len(known := np.unique(labels[learned])) == 1:  # The fold has all the rows of the other classes.
            called[:, held] = known[0]
        else:
            called[:, held] = _predictions(data, encoder, training, plan, resumes=bool(settings.tune))
    used = scored & (called[0] >= 0)
    earlier, right = called[:, used] == labels[used]
    gains = right - 1.0 * (frozen == codes)[used]
    groups = None if pilot.groups is None else pilot.groups[used]
    low, high = wilson(right.mean(), _WORTH_OF_ROW * sampling.effective_rows(right, groups), LEVEL)
    # One more row that falls each way keeps a few lucky rows from looking certain.
    error = np.sqrt((gains.var() + 2 / len(gains)) / sampling.effective_rows(gains, groups))
    gain_low, gain_high = np.clip(gains.mean() + ndtri((1 + LEVEL) / 2) * error * np.array([-1, 1]), -1, 1)
    return {
        **{"accuracy": right.mean(), "low": low, "high": high, "rows": len(right)},
        **{"gain": gains.mean(), "gain_low": gain_low, "gain_high": gain_high},
        "share": plan.steps / plan.usual,
        "rising": right.mean() - earlier.mean() > _RISE,
    }


def _predictions(
    data: Dataset, encoder: Encoder, training: TrainSettings, plan: Plan, *, resumes: bool
) -> np.ndarray:
    """The test rows' labels ``[2, rows]``: two thirds into a run that is cut short, and at its end.

    Only a whole run ``resumes``, since no checkpoint has the earlier weights.
    """
    inputs = encoder.cache_keys(data, data.rows()), digest(data.labels, *data.splits.values())
    entry, kept = cache.entry("tuning", encoder.origin, inputs, training, plan.usual), {}

    def keep(step: int, variables: Any) -> None:
        if plan.steps < plan.usual and 3 * step <= 2 * plan.steps:
            kept["variables"] = variables

    def predict() -> np.ndarray:
        partial = cache.writable(entry).with_suffix(".partial")
        with nullcontext(str(partial)) if resumes else TemporaryDirectory(prefix="jaxtask-") as folder:
            run = train(data, training, folder, callback=keep)
            shutil.rmtree(folder)
        runs = [replace(run, **kept), run] if kept else [run]
        outputs = [own.model.classify(own.images(data), data.splits["test"]) for own in runs]
        return run.classes[np.stack([outputs[0], outputs[-1]])]

    return cache.cached(entry, predict)[0]
