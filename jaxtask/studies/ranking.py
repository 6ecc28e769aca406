"""Which pretrained model should I start from?"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.stats import kendalltau, rankdata

from jaxtask._core import defaults
from jaxtask._core.cache import timed
from jaxtask._core.errors import InputError, cause_of, require_at_least
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask._core.sampling import by_turns
from jaxtask.classify.classifier import accuracy_notes, fit_tasks, scored_rows, sheet_notes, wild_notes
from jaxtask.classify.duplicates import copy_notes, find_duplicates, held_together
from jaxtask.classify.pilot import model_notes, open_for, pilot_rows
from jaxtask.data import Dataset
from jaxtask.features import Encoder
from jaxtask.features.extraction import text_notes
from jaxtask.features.network import NetworkEncoder
from jaxtask.features.opening import Candidate, name_of
from jaxtask.features.precomputed import is_precomputed
from jaxtask.features.text import Described
from jaxtask.metrics import Head, h_score, knn_accuracy, leep, logme, nce, transrate
from jaxtask.metrics.heads.head import forms_of
from jaxtask.runs.encoders import Features, extract_features
from jaxtask.runs.run import Run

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
SCORES = (*_OF_FEATURES, *_OF_PROBABILITIES)
_ORDERS = ("accuracy", *SCORES)
_SURE = 0.9
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankingSettings:
    """Settings for ``rank_models``.

    Attributes:
        task: The target; by default the classes, or the only task.
        split: Use only these rows. Data that is not split is divided as ``train`` divides it.
        by: The score to rank by: the head's "accuracy", or one of ``SCORES``.
        max_rows: Sample this many labelled rows, class by class, if there are more.
        image_size: Resize the whole image to this side, in place of a network's published preprocessing.
            A run keeps its own size.
        subsamples: How many random halves of the rows to rank again, to test the ranking's stability.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
        head: The form of the head, as for ``jaxtask.fit_head``.
        keep_copies: Treat duplicates as independent rows. By default they are held out together.
        precision: "bfloat16" makes a network faster, as for ``extract_features``.
    """

    task: str | None = None
    split: str | None = None
    by: str = defaults.RANK_BY
    max_rows: int = defaults.MAX_ROWS
    image_size: int | None = None
    subsamples: int = defaults.SUBSAMPLES
    skip_unreadable: bool = False
    seed: int = 0
    head: str = defaults.HEAD
    keep_copies: bool = False
    precision: str = defaults.PRECISION

    def __post_init__(self) -> None:
        if self.by not in _ORDERS:
            raise InputError(f"There is no score {self.by!r}. Choose from {', '.join(_ORDERS)}.")
        require_at_least(self, max_rows=8, image_size=1, subsamples=1)
        forms_of(self.head)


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
    dataset: Dataset,
    models: Sequence[Candidate] | Mapping[str, Candidate],
    settings: RankingSettings | None = None,
) -> Ranking:
    """Scores each model on the same rows of a target task, without training anything.

    ``models`` are what ``extract_features`` takes, in a list or under names of your own. One that fails is
    marked and the rest are ranked; only if all fail is it an error. On text, tfidf is added as a baseline.
    """
    settings = settings or RankingSettings()
    if isinstance(models, str) or not len(models):
        raise InputError("Give a list of one or more models to rank.")
    named = models if isinstance(models, Mapping) else _named(models)
    if dataset.texts and not all(map(is_precomputed, named.values())):
        named = _with_baseline(named)
    dataset, target, rows = _target_rows(dataset, [*named.values()], settings)
    rng, notes = np.random.default_rng(settings.seed), [*dataset.notes, *sheet_notes(dataset, rows)]
    labels, groups = dataset.labels[rows, dataset.task_index(target)], dataset.groups_of(rows)
    if groups is not None and settings.by not in ("knn", "accuracy"):
        others = (
            f"Only knn and the accuracy hold out whole groups; {settings.by} can favour a model that only "
            "recognises the group. Consider --rank-by accuracy."
        )
        notes.append(Note(others, "warning"))
    if len(rows) > defaults.MAX_ROWS and settings.by != "knn":
        notes.append(
            f"The knn score uses a sample of {defaults.MAX_ROWS:,} rows. With --rank-by knn, it uses all."
        )
    halves = [np.sort(by_turns(rng, labels, groups)[: len(rows) // 2]) for _ in range(settings.subsamples)]
    if any(len(np.unique(labels[half])) < 2 for half in halves):
        raise InputError(
            f"{target} has too few rows outside its largest class to test the ranking. Label more of them."
        )

    records: list[dict[str, Any]] = []
    trials, seconds = {}, []
    for name, model in named.items():
        _log.info("Scoring %s", name)
        try:
            encoder = open_for(model, dataset, rows, settings)
            features = extract_features(dataset, encoder, rows=rows)
            own = dataset
            if not settings.keep_copies:
                own = held_together(find_duplicates(dataset, rows, model, features.values), rows, [target])
            heads, fitting = timed(partial(fit_tasks, own, rows, features.values, [target], settings.head))
            scores, times, trials[name] = _measure(
                features, heads[target], labels, own.groups_of(rows), halves, settings.by
            )
        except Exception as error:
            if (cause := cause_of(error)) is None:
                raise
            records.append({"model": name, "error": cause})
            continue
        records.append(
            {"model": name, "width": features.values.shape[1], **scores, "error": None}
            | {"head": heads[target].form, **_cost(encoder, dataset.parts)}
        )
        seconds.append(times | {"accuracy": fitting})
        notes += model_notes(name, model, encoder, dataset, settings.split)
        found = [
            *text_notes(encoder, dataset, rows),
            *as_notes(own.notes[len(dataset.notes) :]),
            *copy_notes(own, rows),
            *wild_notes(dataset, rows, features.values),
            *accuracy_notes(heads),
        ]
        notes += [Note(f"{name}: {note}", note.kind) for note in found]
    failures = [
        f"{record['model']} was not ranked: {record['error']}" for record in records if record["error"]
    ]
    if not trials:
        raise InputError("\n".join(["No model could be scored.", *failures]))

    subsamples = pd.DataFrame(trials)
    table = _order(pd.DataFrame(records), subsamples, settings.by)
    scored = labels[scored_rows(labels, dataset.sampled_at_random(rows))]
    table = table.assign(majority_accuracy=np.bincount(scored).max() / len(scored), task=target)
    if table["first"].iloc[0] < _SURE:
        notes.append(
            f"The data does not settle first place for {target}: {table['model'].iloc[0]} leads in only "
            f"{table['first'].iloc[0]:.0%} of the subsamples. Use more rows, or train the leading models."
        )
    long = subsamples.reset_index(names="subsample").melt("subsample", var_name="model", value_name="score")
    agreement = _agreement(table, pd.DataFrame(seconds), settings.by)
    return Ranking(table, long, agreement, target, len(rows), settings.by, as_notes([*notes, *failures]))


def _named(models: Sequence[Candidate]) -> dict[str, Candidate]:
    """Names each model. Models in memory are told apart by their position, from 1."""
    return {
        name_of(model) if isinstance(model, str | Path) else f"{name_of(model)} {place}": model
        for place, model in enumerate(models, 1)
    }


def _with_baseline(named: Mapping[str, Candidate]) -> Mapping[str, Candidate]:
    names = [*named, *map(name_of, named.values())]
    return named if defaults.TFIDF in names else {**named, defaults.TFIDF: defaults.TFIDF}


def _target_rows(
    dataset: Dataset, models: list[Candidate], settings: RankingSettings
) -> tuple[Dataset, str, np.ndarray]:
    target = settings.task or dataset.class_task or (dataset.tasks[0] if len(dataset.tasks) == 1 else None)
    if target is None:
        raise InputError(f"{dataset.name} has {len(dataset.tasks)} tasks. Name the target with --task.")
    dataset, rows = pilot_rows(
        dataset,
        [target],
        models,
        split=settings.split,
        most=settings.max_rows,
        skip_unreadable=settings.skip_unreadable,
        seed=settings.seed,
        keep_copies=settings.keep_copies,
    )
    sizes = np.unique_counts(dataset.labels[rows, dataset.task_index(target)]).counts
    if (sizes > 1).sum() < 2:
        raise InputError(f"Ranking needs two classes of {target} with two or more rows each.")
    if lone := (sizes == 1).sum():
        note = f"Classes with only one row: {lone:,}. Such a row cannot be tested, and counts as wrong."
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return dataset, target, rows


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

    def score(name: str, rows: np.ndarray | slice) -> float:
        values, probabilities = features
        own = Features(values[rows], None if probabilities is None else probabilities[rows])
        return score_features(name, own, labels[rows], None if groups is None else groups[rows])

    scores, seconds = {"accuracy": float(head.accuracy)}, {}
    sample = np.sort(by_turns(np.random.default_rng(0), labels, groups)[: defaults.MAX_ROWS])
    for name in SCORES:  # The time of k-NN grows with the square of the rows.
        scores[name], seconds[name] = timed(
            partial(score, name, sample if name == "knn" != by else slice(None))
        )
    if by == "accuracy":
        right = np.unique(labels)[head.held_out.predictions] == labels
        return scores, seconds, [right[half].mean() for half in halves]
    trials = [score(by, half) for half in halves]
    if not np.isfinite([scores[by], *trials]).all():
        raise InputError(f"Its {by} score is not finite. Choose another score with --rank-by.")
    return scores, seconds, trials


def _cost(encoder: Encoder, parts: np.ndarray | None) -> dict[str, float]:
    """A network's parameters and GFLOPs. They are counted, not timed, so the machine does not matter."""
    if isinstance(encoder, Run) and encoder.base and encoder.settings.freeze:
        encoder = encoder.base
    if not isinstance(encoder, Run | NetworkEncoder):
        return {
            "parameters": encoder.parameters if isinstance(encoder, Described) else np.nan,
            "gflops": np.nan,
        }
    method, variables, size = encoder.model
    some = parts[:1] if method.uses_parts and parts is not None else None
    program = jax.jit(method.embed).trace(variables, np.zeros((1, size, size, 3), np.float32), some)
    flops = (program.lower().cost_analysis() or {}).get("flops", np.nan)
    return {
        "parameters": sum(x.size for x in jax.tree.leaves(variables.get("params"))),
        "gflops": flops / 1e9,
    }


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
    for name in _ORDERS:
        scored = table.dropna(subset=name)
        if len(scored):
            records.append(
                {
                    "score": name,
                    "models": len(scored),
                    "choice": scored["model"][scored[name].idxmax()],
                    "tau": kendalltau(scored[name], scored[by]).statistic if len(scored) > 1 else np.nan,
                    "seconds": seconds[name].sum(),
                }
            )
    return pd.DataFrame(records)
