"""Which pretrained model should I start from?"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import kendalltau, rankdata

from jaxtask._core import defaults
from jaxtask._core.errors import InputError, cause_of, require_at_least
from jaxtask._core.notes import Note, as_notes
from jaxtask.data import Dataset, ensure_class_splits, ensure_row_splits, load_images
from jaxtask.metrics import h_score, knn_accuracy, leep, logme, nce, transrate
from jaxtask.runs.data import label_digests
from jaxtask.runs.features import Candidate, Features, extract_features, is_untrained, open_model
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
_SURE = 0.9
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RankingSettings:
    """How to rank.

    Attributes:
        task: The target; by default the classes, or the only task.
        split: Use only these rows. Data that is not split is divided as ``train`` divides it.
        by: The one of ``SCORES`` that gives the recommended order.
        max_rows: More labelled rows than this are sampled, class by class.
        image_size: The side at which networks see images. A run keeps its own.
        subsamples: How many random halves of the rows the order is tried on.
        skip_unreadable: Leave out images that cannot be read.
        seed: Seeds the samples, and the weights of untrained backbones.
    """

    task: str | None = None
    split: str | None = None
    by: str = defaults.RANK_BY
    max_rows: int = defaults.MAX_ROWS
    image_size: int = defaults.PRETRAINED_SIZE
    subsamples: int = defaults.SUBSAMPLES
    skip_unreadable: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.by not in SCORES:
            raise InputError(f"There is no score {self.by!r}. Choose from {', '.join(SCORES)}.")
        require_at_least(self, max_rows=8, image_size=1, subsamples=1)


class Ranking(NamedTuple):
    """What ``rank_models`` found.

    Attributes:
        models: A row per model, best first: its ``rank``, each score, the share of subsamples in which it
            came ``first``, its ``best_rank`` and ``worst_rank`` there, and the ``error`` if it has no rank.
        subsamples: The deciding score of each ranked model on each subsample.
        scores: For each score, the model it prefers, its Kendall tau with the order, and its time.
        target: The task's name.
        rows: How many rows were scored.
        by: The deciding score.
        notes: What was left out, and warnings.
    """

    models: pd.DataFrame
    subsamples: pd.DataFrame
    scores: pd.DataFrame
    target: str
    rows: int
    by: str
    notes: tuple[Note, ...]


def score_features(name: str, features: Features, labels: np.ndarray) -> float:
    """One of ``SCORES``; NaN if it needs probabilities and the model has none."""
    if name in _OF_FEATURES:
        return float(_OF_FEATURES[name](features.values, labels))
    if features.probabilities is None:
        return np.nan
    return float(_OF_PROBABILITIES[name](features.probabilities, labels))


def rank_models(
    dataset: Dataset,
    models: Sequence[str | Path] | Mapping[str, Candidate],
    settings: RankingSettings | None = None,
) -> Ranking:
    """Scores each model on the same rows of a target task, without training anything.

    ``models`` are what ``extract_features`` takes, in a list or under names of your own. One that fails is
    marked and the rest are ranked; only if all fail is it an error.
    """
    settings = settings or RankingSettings()
    if isinstance(models, str) or not models:
        raise InputError("Give a list of one or more models to rank.")
    named = models if isinstance(models, Mapping) else {str(model): model for model in models}
    dataset = _with_split(dataset, settings.split)
    rng, notes = np.random.default_rng(settings.seed), list(dataset.notes)
    target, rows = _target_rows(dataset, settings, rng, notes)
    labels = dataset.labels[rows, dataset.task_index(target)]
    halves = [_sample(rng, labels, len(rows) // 2) for _ in range(settings.subsamples)]
    if any(len(np.unique(labels[half])) < 2 for half in halves):
        raise InputError(f"{target} has too few rows outside its largest class to test an order. Add rows.")

    records: list[dict[str, Any]] = []
    trials, seconds = {}, []
    for name, model in named.items():
        _log.info("Scoring %s", name)
        try:
            opened = open_model(model, seed=settings.seed)
            features = extract_features(dataset, opened, rows=rows, image_size=settings.image_size)
            scores, times, trials[name] = _measure(features, labels, halves, settings.by)
        except Exception as error:
            if (cause := cause_of(error)) is None:
                raise
            records.append({"model": name, "error": cause})
            continue
        records.append({"model": name, "width": features.values.shape[1], **scores, "error": None})
        seconds.append(times)
        notes += _warnings(name, model, opened, dataset, settings)
    failures = [
        f"{record['model']} was not ranked: {record['error']}" for record in records if record["error"]
    ]
    if not trials:
        raise InputError("\n".join(["No model could be scored.", *failures]))

    subsamples = pd.DataFrame(trials)
    table = _order(pd.DataFrame(records), subsamples, settings.by)
    if table["first"].iloc[0] < _SURE:
        notes.append(
            f"The data does not settle first place: {table['model'].iloc[0]} leads in only "
            f"{table['first'].iloc[0]:.0%} of the subsamples. Use more rows, or try the leading models."
        )
    long = subsamples.reset_index(names="subsample").melt("subsample", var_name="model", value_name="score")
    agreement = _agreement(table, pd.DataFrame(seconds), settings.by)
    return Ranking(table, long, agreement, target, len(rows), settings.by, as_notes([*notes, *failures]))


def _with_split(dataset: Dataset, split: str | None) -> Dataset:
    """Data that lacks the split is divided as ``train`` divides it, so that a run's rows can be held out."""
    if split in ("base", "novel") and split not in dataset.class_splits:
        return ensure_class_splits(dataset, val=False)
    if split in ("train", "test") and split not in dataset.splits:
        return ensure_row_splits(dataset, val=False)
    return dataset


def _target_rows(
    dataset: Dataset, settings: RankingSettings, rng: np.random.Generator, notes: list[str]
) -> tuple[str, np.ndarray]:
    target = settings.task or dataset.class_task or (dataset.tasks[0] if len(dataset.tasks) == 1 else None)
    if target is None:
        raise InputError(f"{dataset.name} has {len(dataset.tasks)} tasks. Name the target with --task.")
    labels, rows = dataset.labels[:, dataset.task_index(target)], dataset.rows(settings.split)
    if unlabelled := (labels[rows] < 0).sum():
        notes.append(f"Left out {unlabelled:,} rows with no label for {target}.")
    rows = rows[labels[rows] >= 0]
    if len(rows) > settings.max_rows:
        notes.append(f"Scored a sample of {settings.max_rows:,} of the {len(rows):,} rows; see --max-rows.")
        rows = rows[_sample(rng, labels[rows], settings.max_rows)]
    if settings.skip_unreadable and dataset.images is not None:
        readable = load_images(dataset.subset(rows), size=settings.image_size, skip_unreadable=True).readable
        notes += [f"Left out {(~readable).sum():,} unreadable images."] * (not readable.all())
        rows = rows[readable]
    sizes = np.unique(labels[rows], return_counts=True)[1]
    if (sizes > 1).sum() < 2:
        raise InputError(f"Ranking needs two classes of {target} with two or more rows each.")
    if lone := (sizes == 1).sum():
        notes.append(
            f"{lone:,} classes have one row, which no neighbour can match: k-NN accuracy is lowered."
        )
    return target, rows


def _sample(rng: np.random.Generator, labels: np.ndarray, count: int) -> np.ndarray:
    """Places of ``count`` rows: a like share of each class, in pairs so that a row keeps a neighbour."""
    order = np.lexsort((rng.random(len(labels)), labels))
    _, starts, classes, sizes = np.unique(labels[order], True, True, True)
    pair = (np.arange(len(labels)) - starts[classes]) // 2
    turn = (pair + rng.random(len(sizes))[classes]) / np.ceil(sizes / 2)[classes]
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])


def _measure(
    features: Features, labels: np.ndarray, halves: list[np.ndarray], by: str
) -> tuple[dict[str, float], dict[str, float], list[float]]:
    """Every score, the seconds it took, and the deciding score on each half."""
    if by in _OF_PROBABILITIES and features.probabilities is None:
        raise InputError(f"It has no classifier, which {by} needs. Rank by another score.")
    scores, seconds = {}, {}
    for name in SCORES:
        start = time.perf_counter()
        scores[name] = score_features(name, features, labels)
        seconds[name] = time.perf_counter() - start
    values, probabilities = features
    trials = [
        score_features(
            by, Features(values[i], None if probabilities is None else probabilities[i]), labels[i]
        )
        for i in halves
    ]
    if not np.isfinite([scores[by], *trials]).all():
        raise InputError(f"Its {by} score is not finite.")
    return scores, seconds, trials


def _warnings(
    name: str, given: Candidate, opened: Any, dataset: Dataset, settings: RankingSettings
) -> list[str]:
    if is_untrained(given) and "untrained" not in name:
        return [f"{name} has random weights. For ImageNet's, give a name such as {defaults.PROBE}."]
    if not isinstance(opened, Run):
        return []
    notes: list[str] = [note for note in opened.notes if note.kind == "unfinished"]
    with suppress(InputError):  # Data without the run's task is not its data.
        unseen = "novel" if opened.settings.few_shot else "test"
        if (
            label_digests(dataset, opened.settings)["labels"] == opened.digests["labels"]
            and settings.split != unseen
        ):
            notes.append(
                Note(f"{name} was trained on this data, which flatters it. Give --split {unseen}.", "warning")
            )
    return notes


def _order(table: pd.DataFrame, subsamples: pd.DataFrame, by: str) -> pd.DataFrame:
    """Ties go to LogME. On a subsample, tied models share first place."""
    ranks = pd.DataFrame(rankdata(-subsamples, "min", axis=1), columns=subsamples.columns)
    firsts = (ranks == 1).div((ranks == 1).sum(axis=1), axis=0)
    stability = pd.DataFrame({"first": firsts.mean(), "best_rank": ranks.min(), "worst_rank": ranks.max()})
    table = table.join(stability, on="model").sort_values([by, "logme"], ascending=False, ignore_index=True)
    table["rank"] = (table.index + 1).where(table["error"].isna())
    table = table.astype(dict.fromkeys(("rank", "best_rank", "worst_rank", "width"), "Int64"))
    return table[["rank", "model", *SCORES, "first", "best_rank", "worst_rank", "width", "error"]]


def _agreement(table: pd.DataFrame, seconds: pd.DataFrame, by: str) -> pd.DataFrame:
    records = []
    for name in SCORES:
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
