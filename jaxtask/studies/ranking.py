"""Which pretrained model should I start from?"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import kendalltau, rankdata

from jaxtask._core import defaults
from jaxtask._core.cache import timed
from jaxtask._core.errors import InputError, cause_of
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.sampling import by_turns
from jaxtask.classify.classifier import fit_classifier, right_rows, scored_rows, weak_heads
from jaxtask.classify.pilot import Pilot, choose_rows, make_pilot
from jaxtask.data import Dataset
from jaxtask.data.loading import Data, as_dataset
from jaxtask.features.opening import Candidate, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.metrics import Head, h_score, knn_accuracy, leep, logme, nce, transrate
from jaxtask.runs.learned import set_learned_apart
from jaxtask.runs.opening import Features, extract_features, model_notes, open_for
from jaxtask.settings.pilots import SCORES, RankingSettings

__all__ = ["SCORES", "Ranking", "RankingSettings", "rank_models", "score_features"]

_OF_FEATURES: dict[str, Callable[..., Any]] = {
    "knn": knn_accuracy,
    "logme": logme,
    "h_score": h_score,
    "transrate": transrate,
}
_OF_PROBABILITIES: dict[str, Callable[..., Any]] = {
    "leep": leep,
    "nce": lambda probabilities, labels: nce(source=probabilities.argmax(1), target=labels),
}
_SURE = 0.9
_log = logging.getLogger(__name__)


@reported
class Ranking(NamedTuple):
    """What ``rank_models`` found.

    Attributes:
        models: One row per model, best first: its ``rank``, each score, the share of subsamples in which it
            came ``first``, its ``best_rank`` and ``worst_rank`` in them, and the ``error`` if it failed.
            Its cost is in ``parameters`` and ``gflops`` per image. ``accuracy`` is the cross-validation
            accuracy of its ``head``, to compare with the ``majority_accuracy`` of the ``task``.
        subsamples: The deciding score of each ranked model on each subsample.
        scores: For each score, the model it prefers, its Kendall tau with the ranking, and its time.
        target: The task's name.
        rows: How many rows were scored.
        by: The name of the deciding score, by which the models are ranked.
        notes: What was left out, and warnings.
    """

    models: pd.DataFrame
    subsamples: pd.DataFrame
    scores: pd.DataFrame
    target: str
    rows: int
    by: str
    notes: tuple[Note, ...]


def score_features(
    name: str, features: Features, labels: np.ndarray, groups: np.ndarray | None = None
) -> float:
    """Computes the score ``name``, one of ``SCORES``. Only "knn" uses ``groups``.

    The result is NaN if the score needs class probabilities and the model has none.
    """
    if groups is not None and _OF_FEATURES.get(name) is knn_accuracy:
        return float(knn_accuracy(features.values, labels, groups=groups))
    if name in _OF_FEATURES:
        return float(_OF_FEATURES[name](features.values, labels))
    if features.probabilities is None:
        return np.nan
    return float(_OF_PROBABILITIES[name](features.probabilities, labels))


def rank_models(
    dataset: Data,
    models: Sequence[Candidate] | Mapping[str, Candidate],
    settings: RankingSettings | None = None,
) -> Ranking:
    """Scores each model on the same rows of a target task, without training anything.

    ``models`` are what ``extract_features`` takes, in a list or under names of your own. One that fails is
    marked and the rest are ranked; only if all fail is it an error. On text, tfidf is added as a baseline.
    """
    settings = settings or RankingSettings()
    dataset = as_dataset(dataset, settings.task)
    if isinstance(models, str) or not len(models):
        raise InputError("Give a list of one or more models to rank.")
    named = _named(models, dataset)
    dataset, split = set_learned_apart(named.values(), dataset, settings.split)
    settings = replace(settings, split=split)
    labelled, notes = _target(dataset, [*named.values()], settings)
    dataset, rows, (target,) = labelled.dataset, labelled.rows, labelled.tasks
    labels, halves = labelled.labels(target), _halves(labelled, settings)

    records: list[dict[str, Any]] = []
    trials, seconds = {}, []
    for name, model in named.items():
        _log.info("Scoring %s", name)
        try:
            encoder = open_for(model, dataset, rows, settings)
            features = extract_features(dataset, encoder, rows=rows, precision=settings.precision)
            pilot = make_pilot(dataset, rows, [target], encoder, features.values, settings.keep_copies)
            classifier, fitting = timed(partial(fit_classifier, pilot, settings.head, with_trust=False))
            head = classifier.heads[target]
            scores, times, trials[name] = _measure(features, head, labels, pilot.groups, halves, settings.by)
        except Exception as error:
            if (cause := cause_of(error)) is None:
                raise
            records.append({"model": name, "error": cause})
            continue
        scores |= zip(("parameters", "gflops"), encoder.cost(dataset), strict=True)
        width = features.values.shape[1]
        records.append({"model": name, "width": width, **scores, "error": None, "head": head.form})
        seconds.append(times | {"accuracy": fitting})
        notes += model_notes(name, model, encoder)
        own = [*encoder.input_notes(dataset, rows), *pilot.feature_notes(), *weak_heads(classifier.heads)]
        notes += [Note(f"{name}: {note}", note.kind) for note in own]
    failures = [f"{each['model']} was not ranked: {each['error']}" for each in records if each["error"]]
    if not trials:
        raise InputError("\n".join(["No model could be scored.", *failures]))

    subsamples = pd.DataFrame(trials)
    table = _order(pd.DataFrame(records), subsamples, settings.by)
    scored = labels[scored_rows(labels, labelled.at_random)]
    table = table.assign(majority_accuracy=np.bincount(scored).max() / len(scored), task=target)
    if table["first"].iloc[0] < _SURE:
        notes.append(
            f"The data does not settle first place for {target}: {table['model'].iloc[0]} leads in only "
            f"{table['first'].iloc[0]:.0%} of the subsamples. Use more rows, or train the leading models."
        )
    long = subsamples.reset_index(names="subsample").melt("subsample", var_name="model", value_name="score")
    agreement = _agreement(table, pd.DataFrame(seconds), settings.by)
    return Ranking(table, long, agreement, target, len(rows), settings.by, as_notes([*notes, *failures]))


def _named(
    models: Sequence[Candidate] | Mapping[str, Candidate], dataset: Dataset
) -> Mapping[str, Candidate]:
    """Names each model, and adds the baseline for text. Those in memory are told apart by their position."""
    if not isinstance(models, Mapping):
        models = {
            name_of(model) if isinstance(model, str | Path) else f"{name_of(model)} {place}": model
            for place, model in enumerate(models, 1)
        }
    has_baseline = defaults.TFIDF in [*models, *map(name_of, models.values())]
    if dataset.texts and not (has_baseline or all(map(is_precomputed, models.values()))):
        return {**models, defaults.TFIDF: defaults.TFIDF}
    return models


def _target(dataset: Dataset, models: list[Candidate], settings: RankingSettings) -> tuple[Pilot, list[str]]:
    """The rows that all the models share, as a pilot without features, and notes on them."""
    target = settings.task or dataset.class_task or (dataset.tasks[0] if len(dataset.tasks) == 1 else None)
    if target is None:
        raise InputError(f"{dataset.name} has {len(dataset.tasks)} tasks. Name the target with --task.")
    dataset, rows = choose_rows(dataset, [target], models, settings.max_rows, settings)
    pilot, notes = Pilot(dataset, rows, [target], np.zeros(0)), list[str](dataset.notes)
    sizes = np.unique_counts(pilot.labels(target)).counts
    if (sizes > 1).sum() < 2:
        raise InputError(f"Ranking needs two classes of {target} with two or more rows each.")
    if lone := (sizes == 1).sum():
        notes.append(
            f"Classes with only one row: {lone:,}. Such a row cannot be tested, and counts as wrong."
        )
    notes += pilot.label_notes()
    if pilot.groups is not None and settings.by not in ("knn", "accuracy"):
        text = (
            f"Only knn and the accuracy hold out whole groups; {settings.by} can favour a model that only "
            "recognises the group. Consider --rank-by accuracy."
        )
        notes.append(Note(text, "warning"))
    if len(rows) > defaults.MAX_ROWS and settings.by != "knn":
        notes.append(
            f"The knn score uses a sample of {defaults.MAX_ROWS:,} rows. With --rank-by knn, it uses all."
        )
    return pilot, notes


def _halves(pilot: Pilot, settings: RankingSettings) -> list[np.ndarray]:
    """Random halves of the rows that the deciding score counts. The accuracy counts no picked row."""
    labels, rng = pilot.labels(pilot.tasks[0]), np.random.default_rng(settings.seed)
    rows = np.flatnonzero(scored_rows(labels, pilot.at_random) if settings.by == "accuracy" else labels >= 0)
    groups = None if pilot.groups is None else pilot.groups[rows]
    halves = [
        np.sort(rows[by_turns(rng, labels[rows], groups)[: max(len(rows) // 2, 1)]])
        for _ in range(settings.subsamples)
    ]
    if len(rows) == len(labels) and any(len(np.unique(labels[half])) < 2 for half in halves):
        raise InputError(
            f"{pilot.tasks[0]} has too few rows outside its largest class to test the ranking. "
            "Label more of them."
        )
    return halves


def _measure(
    features: Features,
    head: Head,
    labels: np.ndarray,
    groups: np.ndarray | None,
    halves: list[np.ndarray],
    by: str,
) -> tuple[dict[str, float], dict[str, float], list[float]]:
    """Every score, the seconds it took, and the deciding score on each half. The head is not fitted again."""
    if by in _OF_PROBABILITIES and features.probabilities is None:
        raise InputError(f"It has no classifier, which {by} needs. Choose another score with --rank-by.")

    units = np.arange(len(labels)) if groups is None else groups

    def score(name: str, rows: np.ndarray | slice) -> float:
        values, probabilities = features
        own = Features(values[rows], None if probabilities is None else probabilities[rows])
        return score_features(name, own, labels[rows], units[rows])

    scores, seconds = {"accuracy": float(head.accuracy)}, {}
    sample = np.sort(by_turns(np.random.default_rng(0), labels, groups)[: defaults.MAX_ROWS])
    for name in SCORES:  # The time of k-NN grows with the square of the rows.
        scored = sample if name == "knn" != by else slice(None)
        scores[name], seconds[name] = timed(partial(score, name, scored))
    if by == "accuracy":
        right = right_rows(head.held_out, labels)
        return scores, seconds, [right[half].mean() for half in halves]
    trials = [score(by, half) for half in halves]
    if not np.isfinite([scores[by], *trials]).all():
        raise InputError(f"Its {by} score is not finite. Choose another score with --rank-by.")
    return scores, seconds, trials


def _order(table: pd.DataFrame, subsamples: pd.DataFrame, by: str) -> pd.DataFrame:
    """Sorts the models and adds their ranks. LogME breaks ties; on a subsample, tied models share first."""
    ranks = pd.DataFrame(rankdata(-subsamples, "min", axis=1), columns=subsamples.columns)
    firsts = (ranks == 1).div((ranks == 1).sum(axis=1), axis=0)
    stability = pd.DataFrame({"first": firsts.mean(), "best_rank": ranks.min(), "worst_rank": ranks.max()})
    table = table.join(stability, on="model").sort_values([by, "logme"], ascending=False, ignore_index=True)
    table["rank"] = (table.index + 1).where(table["error"].isna())
    table = table.astype(dict.fromkeys(("rank", "best_rank", "worst_rank", "width", "parameters"), "Int64"))
    stable = ["first", "best_rank", "worst_rank"]
    rest = ["width", "error", "parameters", "gflops", "accuracy", "head"]
    return table[["rank", "model", *SCORES, *stable, *rest]]


def _agreement(table: pd.DataFrame, seconds: pd.DataFrame, by: str) -> pd.DataFrame:
    records = []
    for name in ("accuracy", *SCORES):
        if len(scored := table.dropna(subset=name)):
            choice = scored["model"][scored[name].idxmax()]
            tau = kendalltau(scored[name], scored[by]).statistic if len(scored) > 1 else np.nan
            records.append((name, len(scored), choice, tau, seconds[name].sum()))
    return pd.DataFrame(records, columns=["score", "models", "choice", "tau", "seconds"])
