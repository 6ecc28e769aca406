"""From the sources' results to the tables that set prediction against outcome."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from jaxtask._core.errors import listing
from jaxtask._core.files import folder_name
from jaxtask._core.notes import Note, as_notes, reported
from jaxtask.data import Dataset
from jaxtask.studies.labels import pair_entropies
from jaxtask.studies.transfer import _best
from jaxtask.studies.transfer._sources import SourceResults

MANY_CLASSES = 20
_FEWEST_SOURCES = 4  # Three have too few orders for p < 0.05.
_SHUFFLES = 5040
_PAIRS = (
    "source target conditional_entropy hardness mutual_information test_error majority_error gain bound "
    "rows train_rows test_rows status svm seed_spread"
)


@reported
class Transfer(NamedTuple):
    """The result of ``measure_transfer``: predictions from the training labels, and test errors.

    Attributes:
        name: The name of the data set.
        pairs: Per source and target: the entropies, the SVM's ``test_error``, the ``majority_error`` of
            always giving the commonest training label, their difference ``gain``, Theorem 1's ``bound`` on
            the training log-likelihood, a ``status``, and the solver of the ``svm``. Errors are means over
            the seeds, with the standard deviation ``seed_spread``.
        sources: Per source: ``hardness`` and its own network's ``dedicated_error``; and over its targets,
            Pearson's ``r`` and ``p`` of conditional entropy against test error, of H(Y) alone against test
            error (``hardness_r``), and of mutual information against gain (``information_r``).
            ``mean_gain`` is over the commonest label, and ``mean_lead`` over the untrained network.
        hardness: One row: ``r`` and ``p`` of hardness against dedicated error, over the ``compared`` sources.
        unfinished: The sources that other jobs have yet to finish.
        notes: What was left out or assumed.
        best: Per target: the ``source`` with the highest ``accuracy``, and its ``lead`` over the
            ``untrained`` network. Their 95% intervals allow for that choice. ``ties`` counts, and ``tied``
            names, the other sources that are not clearly worse.
        seeds: How many times each source was trained.
    """

    name: str
    pairs: pd.DataFrame
    sources: pd.DataFrame
    hardness: pd.DataFrame
    unfinished: tuple[str, ...]
    notes: tuple[Note, ...]
    best: pd.DataFrame = pd.DataFrame()
    seeds: int = 1

    @property
    def choices(self) -> pd.DataFrame:
        """Each target's ``predicted`` source (lowest H(Y|Z)), its ``best``, and the best ``single`` source.

        ``lost``, ``single_lost`` and ``random_lost`` are each choice's error minus the best source's.
        """
        return choices(self.pairs)

    @property
    def within(self) -> pd.DataFrame:
        """One row with ``r`` and ``p`` of H(Y|Z) and error within a target, and the means of ``choices``."""
        return within_targets(self.pairs)


def summarise(
    dataset: Dataset,
    finished: Mapping[str, list[SourceResults]],
    untrained: list[SourceResults],
    targets: Sequence[str],
    unfinished: tuple[str, ...],
    notes: list[str],
) -> Transfer:
    """The result of the ``finished`` sources. They and the ``untrained`` network have results by seed."""
    if not finished:
        return Transfer(
            dataset.name, pd.DataFrame(), pd.DataFrame(), pd.DataFrame(), unfinished, as_notes(notes)
        )
    tasks = list(dict.fromkeys([*targets, *finished]))
    baselines = pd.DataFrame([_baseline(dataset, task) for task in tasks], tasks)
    entropies = pair_entropies(dataset, dataset.splits["train"], list(finished), tasks)
    entropies = entropies.drop(columns="majority_error").join(baselines, on="target")
    own = entropies[entropies.source == entropies.target].set_index("source")
    pairs = entropies[(entropies.source != entropies.target) & entropies.target.isin(targets)]
    outcomes = [_over_seeds(finished[pair.source], pair.target) for pair in pairs.itertuples()]
    pairs = pairs.join(pd.DataFrame(outcomes, pairs.index, [*_over_seeds([], "")]))
    pairs["gain"] = pairs.majority_error - pairs.test_error
    pairs["bound"] = pairs.source_log_likelihood - pairs.conditional_entropy
    pairs = pairs[_PAIRS.split()].reset_index(drop=True)

    lines, before = [], {target: _over_seeds(untrained, target)["test_error"] for target in targets}
    for source, by_seed in finished.items():
        results = pd.DataFrame(by_seed, columns=["dedicated_error", "log_likelihood"]).astype(float).mean()
        some = pairs[pairs.source == source].dropna(subset=["conditional_entropy", "test_error"])
        lines.append(
            {"source": source, "targets": len(some)}
            | _correlation(some.conditional_entropy, some.test_error)
            | _correlation(some.hardness, some.test_error, "hardness_")
            | _correlation(some.mutual_information, some.gain, "information_")
            | {"mean_gain": some.gain.mean(), "mean_lead": (some.target.map(before) - some.test_error).mean()}
            | {"classes": own.source_classes[source]}
            | {"hardness": own.hardness[source], "dedicated_error": results["dedicated_error"]}
            | {"majority_error": own.majority_error[source], "log_likelihood": results["log_likelihood"]}
            | {"network": folder_name(source)}
        )
    sources = pd.DataFrame(lines)
    # One task of very many classes would make any such correlation look perfect.
    sources["compared"] = (sources.classes <= MANY_CLASSES) & sources.dedicated_error.notna()
    some = sources[sources.compared]
    hardness = pd.DataFrame([_correlation(some.hardness, some.dedicated_error) | {"sources": len(some)}])
    notes = [*notes, *_warnings(pairs, sources)]
    best = [
        {"target": target, "majority": 1 - baselines.majority_error[target]}
        | _best.best_source(dataset, target, {name: finished[name] for name in some.source}, untrained)
        for target, some in pairs.dropna(subset="test_error").groupby("target", sort=False)
    ]
    table = pd.DataFrame(best, columns=_best.COLUMNS.split())
    return Transfer(dataset.name, pairs, sources, hardness, unfinished, as_notes(notes), table, len(by_seed))


def _over_seeds(by_seed: list[SourceResults], target: str) -> dict[str, Any]:
    """One source's results on a target: the means, and any status that is not "ok"."""
    found = [results["targets"][target] for results in by_seed]
    errors = pd.Series([each["test_error"] for each in found], dtype=float)
    return {
        "test_error": errors.mean(),
        "seed_spread": errors.std(),
        "source_log_likelihood": pd.Series([x["source_log_likelihood"] for x in found], dtype=float).mean(),
        "status": next((each["status"] for each in found if each["status"] != "ok"), "ok"),
        "svm": found[0]["svm"] if found else None,
    }


def known_labels(dataset: Dataset, task: str, split: str) -> np.ndarray:
    """The labels that a task has in a split."""
    labels = dataset.labels[dataset.splits[split], dataset.task_index(task)]
    return labels[labels >= 0]


def _baseline(dataset: Dataset, task: str) -> dict[str, float]:
    """The test error of always giving the task's commonest training label."""
    train, test = known_labels(dataset, task, "train"), known_labels(dataset, task, "test")
    error = np.mean(test != np.bincount(train).argmax()) if len(train) and len(test) else np.nan
    return {"majority_error": error, "train_rows": len(train), "test_rows": len(test)}


def _correlation(x: pd.Series, y: pd.Series, prefix: str = "") -> dict[str, Any]:
    """Pearson's r and p; NaN for fewer than three points, or if either side differs only by rounding."""
    both = x.notna() & y.notna()
    flat = both.sum() < 3 or min(np.ptp(x[both]), np.ptp(y[both])) < 1e-5
    r, p = (np.nan, np.nan) if flat else pearsonr(x[both], y[both])
    return {f"{prefix}r": float(r), f"{prefix}p": float(p)}


def _warnings(pairs: pd.DataFrame, sources: pd.DataFrame) -> list[str]:
    notes = []
    for status, some in pairs[pairs.status != "ok"].groupby("status"):
        if status == "not converged":
            notes.append(f"{len(some):,} of {len(pairs):,} SVMs did not converge. Their errors are included.")
        else:
            notes.append(f"The targets {listing(some.target.unique())} have no test error: {status}.")
    if len(weak := sources.source[sources.dedicated_error >= sources.majority_error]):
        notes.append(
            f"The networks of {listing(weak)} do no better on their own task than its majority class."
        )
    if len(unseen := sources.source[sources.dedicated_error.isna()]):
        notes.append(
            f"{listing(unseen)} have no dedicated error (on their own task): no test row has a class seen in "
            "training."
        )
    return notes


def _compared(pairs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Entropies and errors ``[sources, targets]``, of the targets that have a choice of sources."""
    known = pairs.reindex(columns=["source", "target", "conditional_entropy", "test_error"]).dropna()
    known = known[known.groupby("target").source.transform("size") > 1]
    entropy, error = (
        known.pivot(index="source", columns="target", values=name) for name in known.columns[2:]
    )
    return entropy, error


def choices(pairs: pd.DataFrame) -> pd.DataFrame:
    """For each target, the error by which each way of choosing a source exceeds the best source's."""
    entropy, error = _compared(pairs)
    lost = error - error.min()
    if lost.empty:
        return pd.DataFrame(
            columns=["target", "predicted", "best", "single", "lost", "single_lost", "random_lost"]
        )
    # A source cannot serve its own task, for which the next best on average stands in.
    single = lost.loc[lost.mean(axis=1).sort_values(kind="stable").index].notna().idxmax()
    table = pd.DataFrame({"predicted": entropy.idxmin(), "best": error.idxmin(), "single": single})
    return table.assign(
        lost=[lost.at[source, target] for target, source in table.predicted.items()],
        single_lost=[lost.at[source, target] for target, source in table.single.items()],
        random_lost=lost.mean(),
    ).reset_index()


def residuals(pairs: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    """The entropies and errors of ``_compared``, minus least-squares effects of source and target."""
    tables = _compared(pairs)
    known = tables[0].notna().to_numpy()
    normal = np.block([[np.diag(known.sum(1)), known], [known.T, np.diag(known.sum(0))]])
    effects = (np.linalg.lstsq(normal, np.r_[each.sum(axis=1), each.sum()])[0] for each in tables)
    return tuple(
        each - own[: len(known), None] - own[len(known) :] for each, own in zip(tables, effects, strict=True)
    )


def within_targets(pairs: pd.DataFrame) -> pd.DataFrame:
    """One row: the residuals' correlation, its p-value, and the means of ``choices``.

    Pairs share sources and targets, so p comes from shuffling whole sources and, apart, whole targets. It is
    the larger of the two, and one-sided.
    """
    x, y = (table.fillna(0).to_numpy(float) for table in residuals(pairs))
    row = {"sources": len(x), "targets": x.shape[1], "r": np.nan, "p": np.nan}
    if len(x) >= _FEWEST_SOURCES and x.shape[1] > 2 and min(np.abs(x).max(), np.abs(y).max()) > 1e-5:
        row["r"] = np.sum(x * y) / np.sqrt(np.sum(x * x) * np.sum(y * y))
        row["p"] = max(_share_as_large(x @ y.T), _share_as_large(x.T @ y))
    return pd.DataFrame([row | choices(pairs).filter(like="lost").mean().to_dict()])


def _share_as_large(products: np.ndarray) -> float:
    """The share of row permutations of a square matrix whose trace is at least its own."""
    own = np.arange(len(products))
    if math.factorial(len(own)) <= _SHUFFLES:
        orders = np.array(list(permutations(own)))
    else:
        orders = np.vstack([own, np.random.default_rng(0).permuted(np.tile(own, (_SHUFFLES - 1, 1)), axis=1)])
    traces = products[orders, own].sum(1)
    return float(np.mean(traces >= traces[0] - 1e-12))
