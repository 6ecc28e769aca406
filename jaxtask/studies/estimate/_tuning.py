"""What fine-tuning adds to an estimate: ordinary runs on folds of the pilot, within a budget."""

import logging
import os
import shutil
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxtask._core import cache, defaults, sampling
from jaxtask._core.digests import digest
from jaxtask._core.errors import InputError
from jaxtask.classify.classifier import scored_rows
from jaxtask.classify.pilot import Pilot, has_sample
from jaxtask.data.dataset import require_texts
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
_FEWEST_STEPS = 100
_WORTH_OF_ROW = (
    0.6  # Another training on such rows gives another accuracy, which the held-out rows do not show.
)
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
    if cause := _obstacle(pilot, encoder, settings):
        if settings.tune:
            raise InputError(f"--tune cannot be used, since {cause}.")
        return summary, None
    step, tasks = _cost_of_step(pilot, encoder), summary.sort_values("accuracy", kind="stable")
    plans = {row.task: _plan(row.rows, step, whole=True) for row in tasks.itertuples()}
    if not settings.tune:
        hardest, minutes = tasks.iloc[0], sum(plan.minutes for plan in plans.values())
        plans = {hardest.task: (plan := _plan(hardest.rows, step, whole=False))}
        wanted = settings.tune is None and pilot.dataset.texts and 1 - hardest.accuracy >= _LEAST_ERROR
        if not wanted or plan.steps < _FEWEST_STEPS:
            return summary, minutes
    found = {}
    for row in tasks[tasks.task.isin(plans)].itertuples():
        found_so_far = f"{row.accuracy:.0%} on {row.task!r} (90% interval {row.low:.0%} to {row.high:.0%})"
        _log.info(
            "With the frozen encoder, expect %s. Fine-tuning it now; --no-tune skips this.", found_so_far
        )
        frozen = measured[row.task].held_out.predictions
        found[row.task] = _tuned(pilot, row.task, encoder, frozen, plans[row.task], settings)
    return summary.join(pd.DataFrame(found.values(), [*found]).add_prefix("tuned_"), on="task"), None


def _obstacle(pilot: Pilot, encoder: Encoder, settings: EstimateSettings) -> str | None:
    if settings.shot or has_sample(pilot.dataset):
        return (
            f"--{'shot' if settings.shot else 'calibration'} is for a frozen encoder. Leave out one of them"
        )
    if isinstance(encoder, Run):
        encoder = encoder.frozen or encoder
    named = isinstance(settings.model, str | os.PathLike) and not is_untrained(settings.model)
    if not (named and isinstance(encoder, SentenceEncoder | NetworkEncoder | Run)):
        return "the model is no pretrained network that runs in Flax. Leave out --model"
    return None


def _cost_of_step(pilot: Pilot, encoder: Encoder) -> float:
    """A step's operations: three passes over each example."""
    dataset = pilot.dataset
    if isinstance(own := getattr(encoder, "frozen", None) or encoder, SentenceEncoder):
        tokens = np.mean([*map(len, own.tokenise(require_texts(dataset).take(pilot.rows[:2000])))])
        each = 2 * tokens * sum(x.size for x in jax.tree.leaves(own.arrays["network"]["params"]["encoder"]))
    else:
        each = 1e9 * cache.cached(cache.entry("tuning", own.identity), lambda: own.cost(dataset)[1])[0]
    return 3 * defaults.TUNING_BATCH * float(np.nan_to_num(each, nan=_BUDGET))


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
    called, scored = np.full((2, len(codes)), -1), scored_rows(codes, pilot.at_random)
    for fold in np.unique(folds[scored])[: plan.folds]:
        splits = {
            "train": np.flatnonzero((folds >= 0) & (folds != fold)),
            "test": np.flatnonzero(folds == fold),
        }
        called[:, splits["test"]] = _predictions(
            pilot, encoder, splits, training, cut=plan.steps < plan.usual
        )
    used = scored & (called[0] >= 0)
    earlier, right = called[:, used] == labels[used]
    gains, groups = (
        right - 1.0 * (frozen == codes)[used],
        None if pilot.groups is None else pilot.groups[used],
    )
    low, high = wilson(right.mean(), _WORTH_OF_ROW * sampling.effective_rows(right, groups), LEVEL)
    # One more row that falls each way keeps a few lucky rows from looking certain.
    error = np.sqrt((gains.var() + 2 / len(gains)) / sampling.effective_rows(gains, groups))
    gain_low, gain_high = np.clip(gains.mean() + ndtri((1 + LEVEL) / 2) * error * np.array([-1, 1]), -1, 1)
    return {
        **{"accuracy": right.mean(), "low": low, "high": high, "rows": len(right)},
        **{
            "gain": gains.mean(),
            "gain_low": gain_low,
            "gain_high": gain_high,
            "better": gains.mean() > error,
        },
        "share": plan.steps / plan.usual,
        "rising": right.mean() - earlier.mean() > _RISE,
    }


def _predictions(
    pilot: Pilot, encoder: Encoder, splits: dict[str, np.ndarray], training: TrainSettings, *, cut: bool
) -> np.ndarray:
    """The test rows' labels ``[2, rows]``: two thirds into a run that is ``cut`` short, and at its end."""
    data = replace(pilot.dataset.subset(pilot.rows), splits=splits, class_splits={}, copies=None, sheet=None)
    inputs = encoder.origin, encoder.cache_keys(data, data.rows()), digest(data.labels, *splits.values())
    entry, kept = cache.entry("tuning", inputs, training, cut), {}

    def keep(step: int, variables: Any) -> None:
        if cut and 3 * step <= 2 * (training.steps or 0):
            kept["variables"] = variables

    def predict() -> np.ndarray:
        run = train(data, training, folder := cache.writable(entry).with_suffix(".partial"), callback=keep)
        runs = [replace(run, **kept), run] if kept else [run]
        outputs = [own.model.classify(own.images(data), splits["test"]) for own in runs]
        shutil.rmtree(folder)
        return run.classes[np.stack([outputs[0], outputs[-1]])]

    return cache.cached(entry, predict)[0]
